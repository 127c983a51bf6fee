"""Choosing among the splits that a dataset's folder holds."""

import logging
import re
from pathlib import Path

from plap.errors import PlapError, bullets

log = logging.getLogger("plap")

SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
    "trainval": "trainval",
}


def split_in(name: str) -> str | None:
    """The split that a file's relative path names, if any."""
    words = re.findall("[a-z]+", name.lower())
    return next((SPLIT_NAMES[word] for word in reversed(words) if word in SPLIT_NAMES), None)


def choose_split(root: Path, candidates: list[Path], split: str | None, advice: str) -> tuple[Path, str]:
    """The one candidate file that holds `split` (by default, train or the only one), and the split's name."""
    names = {path: path.relative_to(root).as_posix() for path in candidates}
    only = candidates[0] if len(candidates) == 1 else None
    if only and not (split and split_in(names[only])):
        if split:
            log.warning("%s has no splits, so all of it is called %s. --val-fraction divides it.", root, split)
        return only, split or split_in(names[only]) or "train"

    wanted = (split or "train").lower()
    whole_word = rf"(?<![a-z0-9]){re.escape(wanted)}(?![a-z0-9])"
    matches = [path for path in candidates if path.stem.lower() == wanted] or [
        path
        for path, name in names.items()
        if split_in(name) == SPLIT_NAMES.get(wanted, "") or re.search(whole_word, name.lower())
    ]
    if len(matches) != 1:
        problem = "Several files hold" if matches else "No file holds"
        raise PlapError(
            f"{problem} the split {wanted!r} under {root}. Choose one with {advice}:"
            + bullets([names[path] for path in matches or candidates], 30)
        )
    if split is None:
        others = ", ".join(name for path, name in names.items() if path != matches[0])
        log.info("Reading %s. Choose another with --split: %s", names[matches[0]], others)
    return matches[0], split or "train"


def choose_named_split(root: Path, names: list[str], split: str | None) -> tuple[str, str]:
    """As `choose_split`, among names. The name '' stands for a dataset that has no splits."""
    chosen, split = choose_split(root, [root / (name or "all") for name in names], split, "--split")
    return (chosen.name if chosen.name in names else ""), split


def split_named(folder_name: str) -> str | None:
    """The split of a folder such as `valid` or `train2017`, but not of `test_track`."""
    return SPLIT_NAMES.get(folder_name.lower().rstrip("0123456789_-"))


def choose_files(root: Path, paths: list[Path], split: str | None) -> tuple[list[Path], str, int]:
    """The paths whose folders say that they are in the split; its name; and how many paths are in no split at all."""
    by_split: dict[str, list[Path]] = {}
    for path in paths:
        folders = path.relative_to(root).parts[:-1]
        name = split if split in folders else next(filter(None, map(split_named, folders)), None)
        by_split.setdefault(name or "", []).append(path)
    outside = by_split.pop("", [])
    if not by_split:
        return outside, choose_named_split(root, [""], split)[1], 0
    # Beside a folder called `test` or `val`, whatever is in no split is what one trains on.
    if outside and "train" not in by_split:
        by_split["train"], outside = outside, []
    name, split = choose_named_split(root, list(by_split), split)
    return by_split[name], split, len(outside)
