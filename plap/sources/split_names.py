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


def split_folder(root: Path, split: str | None) -> tuple[Path, str]:
    """The subfolder that holds the split, or the root if none is named like a split; and the split's name."""
    names = [path.name for path in sorted(root.iterdir()) if path.is_dir()]
    if split and split in names:
        return root / split, split
    name, split = choose_named_split(root, [name for name in names if name.lower() in SPLIT_NAMES] or [""], split)
    return root / name, split
