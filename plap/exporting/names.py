"""File names for an export. They are the user's own, as far as every file system allows."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from plap.pictures.codecs import Picture

_SUFFIXES = {"jpeg": (".jpg", ".jpeg"), "png": (".png",)}


def file_stems(ids: Sequence[str]) -> list[str]:
    """Each id as a relative path. No two are alike, even where case does not count."""
    stems, taken = [], set()
    for sample_id in ids:
        parts = [re.sub(r'[\x00-\x1f<>:"\\|?*]|^\.', "_", part) for part in sample_id.split("/") if part]
        # YOLO finds a label file by replacing the last folder called `images`.
        parts[:-1] = [f"{part}_" if part.lower() == "images" else part for part in parts[:-1]]
        stem = wanted = "/".join(parts) or "_"
        copies = 1
        while stem.casefold() in taken:
            copies += 1
            stem = f"{wanted}-{copies}"
        taken.add(stem.casefold())
        stems.append(stem)
    return stems


def variant_separator(stems: Sequence[str], levels: Sequence[str]) -> str:
    """One underscore, or as many as keep a variant from taking an image's name."""
    ending = re.compile(rf"(_+)(?:{'|'.join(map(re.escape, levels))})-\d+$", re.IGNORECASE)
    return "_" * (1 + max((len(match[1]) for match in map(ending.search, stems) if match), default=0))


def suffix_for(picture: Picture, file_name: object) -> str:
    """The source's own spelling, if the picture is still of that format."""
    original = PurePosixPath(str(file_name)).suffix
    return original if original.lower() in _SUFFIXES[picture.format] else f".{picture.suffix}"
