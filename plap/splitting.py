"""Dividing one source into train and val so that nothing leaks across."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from plap.errors import PlapError, bullets, require
from plap.seeding import Draws
from plap.sources.base import Item, Source


def split_source(source: Source, val_fraction: float, group_by: str | None = None) -> list[Source]:
    """The train and val sources. The seed plays no part, so sets made with other seeds agree."""
    groups = _groups(source.items, _pattern_key(source.items, group_by) if group_by else lambda item: item.scene)
    require(len(groups) > 1, "All the images belong to one scene or group, so they cannot be split.")
    wanted = val_fraction * len(source.items)
    val: list[Item] = []
    train: list[Item] = []
    shuffled = sorted(groups, key=lambda name: Draws("split", name).bits())
    for name in shuffled:
        closer = len(val) + len(groups[name]) / 2 <= wanted
        must_train = name == shuffled[-1] and not train
        must_validate = name == shuffled[-1] and not val
        (val if (closer and not must_train) or must_validate else train).extend(groups[name])
    return [replace(source, split="train", items=train), replace(source, split="val", items=val, dropped=Counter())]


def _pattern_key(items: Sequence[Item], pattern: str) -> Callable[[Item], str]:
    try:
        matches = {item.id: re.search(pattern, item.id) for item in items}
    except re.error as error:
        raise PlapError(f"--group-by {pattern!r} is not a regular expression: {error}.") from error
    unmatched = sorted(name for name, match in matches.items() if not match)
    require(not unmatched, f"--group-by {pattern!r} does not match these ids:{bullets(unmatched)}")
    keys = {name: str(match.groups() or match[0]) for name, match in matches.items() if match}
    return lambda item: keys[item.id]


def _groups(items: Sequence[Item], key: Callable[[Item], str]) -> dict[str, list[Item]]:
    """Items by key, with groups joined wherever they hold copies of one picture."""
    joined: dict[str, str] = {}

    def leader(name: str) -> str:
        while name in joined:
            name = joined[name]
        return name

    for copies in _copies(items):
        first, *others = sorted({leader(key(item)) for item in copies})
        joined |= dict.fromkeys(others, first)
    groups = defaultdict(list)
    for item in items:
        groups[leader(key(item))].append(item)
    return groups


def _copies(items: Sequence[Item]) -> list[list[Item]]:
    by_size, by_content = defaultdict(list), defaultdict(list)
    for item in items:
        with suppress(OSError, IndexError):
            by_size[item.files[0].stat().st_size].append(item)
    for same_size in by_size.values():
        for item in same_size if len(same_size) > 1 else ():
            with suppress(OSError):
                by_content[hashlib.sha256(item.files[0].read_bytes()).digest()].append(item)
    return list(by_content.values())
