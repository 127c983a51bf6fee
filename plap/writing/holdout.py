"""Dividing one source into train and val so that nothing leaks across."""

import hashlib
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from plap.errors import PlapError, bullets, require
from plap.grouping import grouped
from plap.progress import Progress
from plap.seeding import Draws
from plap.sources.base import Item, Source
from plap.writing.near_duplicates import near_duplicates
from plap.writing.workers import Workers

log = logging.getLogger("plap")


def split_source(
    source: Source, val_fraction: float, group_by: str | None, workers: Workers, progress: Progress
) -> list[Source]:
    """The train and val sources. The seed plays no part, so sets made with other seeds agree."""
    groups = _inseparable(source.items, group_by, workers, progress)
    wanted = val_fraction * len(source.items)
    val: list[Item] = []
    train: list[Item] = []
    shuffled = sorted(groups, key=lambda name: Draws("split", name).bits())
    for name in shuffled:
        closer = len(val) + len(groups[name]) / 2 <= wanted
        must_train = name == shuffled[-1] and not train
        must_validate = name == shuffled[-1] and not val
        if must_validate or (closer and not must_train):
            val += groups[name]
        else:
            train += groups[name]
    return [replace(source, split="train", items=train), replace(source, split="val", items=val, dropped=Counter())]


def _inseparable(
    items: Sequence[Item], group_by: str | None, workers: Workers, progress: Progress
) -> dict[str, list[Item]]:
    links = [*grouped(items, lambda item: item.scene), *_copies(items)]
    if group_by:
        links += grouped(items, _pattern_key(items, group_by))
    stated = _groups(items, links)
    require(
        len(stated) > 1,
        "All the images belong to one scene, video or group, so they cannot be split. Add another, or check "
        "--group-by. For Unity, give "
        "several captures or say what names a scene with --scene-field.",
    )
    groups = _groups(items, links + near_duplicates(items, workers, progress))
    if len(groups) == 1:
        require(
            group_by,
            "The images look like frames of one video or one fixed camera, so any split would score what was trained "
            "on. Add another recording, or say what may be split with --group-by, such as the day in each name.",
        )
        log.warning("All the images look alike, so only --group-by divides them, and val will resemble train.")
        return stated
    if len(groups) < len(stated):
        largest = max(map(len, groups.values()))
        log.info("Near-duplicates stay together: %d groups, the largest of %d images.", len(groups), largest)
    return groups


def _pattern_key(items: Sequence[Item], pattern: str) -> Callable[[Item], str]:
    try:
        matches = {item.id: re.search(pattern, item.id) for item in items}
    except re.error as error:
        raise PlapError(f"--group-by {pattern!r} is not a regular expression: {error}.") from error
    unmatched = sorted(name for name, match in matches.items() if not match)
    require(not unmatched, f"--group-by {pattern!r} does not match these ids:{bullets(unmatched)}")
    keys = {name: str(match.groups() or match[0]) for name, match in matches.items() if match}
    return lambda item: keys[item.id]


def _groups(items: Sequence[Item], links: list[list[Item]]) -> dict[str, list[Item]]:
    """The items that links hold together, directly or through others, under the first of their ids."""
    joined: dict[str, str] = {}

    def root(item: Item) -> str:
        name = item.id
        while name in joined:
            joined[name] = joined.get(joined[name], joined[name])  # Halving the path keeps a long video quick.
            name = joined[name]
        return name

    for link in links:
        first, *others = sorted(set(map(root, link)))
        joined |= dict.fromkeys(others, first)
    return {root(group[0]): group for group in grouped(items, root)}


def _copies(items: Sequence[Item]) -> list[list[Item]]:
    by_size, by_content = defaultdict(list), defaultdict(list)
    for item in items:
        with suppress(OSError, IndexError):
            by_size[item.files[0].stat().st_size].append(item)
    suspects = [item for same_size in by_size.values() if len(same_size) > 1 for item in same_size]
    for item in suspects:
        with suppress(OSError):
            by_content[hashlib.sha256(item.files[0].read_bytes()).digest()].append(item)
    return list(by_content.values())
