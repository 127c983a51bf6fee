"""Which labelled image a photograph shows under other light: by its name, or by a CSV file."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from plap.errors import PlapError, bullets, require
from plap.lighting.levels import level_name
from plap.records import CLEAN
from plap.sources.base import IMAGE_SUFFIXES, Source, find_images, tidy_name
from plap.text_files import read_text

_COLUMNS = ("reference", "variant", "severity")


class Match(NamedTuple):
    ids: list[str]
    """The ids of its reference, if it has one. There are several if the image is listed once for each labeller."""
    level: str
    path: Path


def variant_level(name: str) -> str:
    level = level_name(name)
    require(level != CLEAN, f"{name!r} is the labelled set's own level. Give the other light another name.")
    return level


class References:
    """The labelled images, found by their path in the set or, where that is unambiguous, their file name."""

    def __init__(self, source: Source) -> None:
        self.by_id: dict[str, list[str]] = defaultdict(list)
        self.by_stem: dict[str, set[str]] = defaultdict(set)
        for item in source.items:
            self.by_id[item.image_name].append(item.id)
            self.by_stem[tidy_name(item.files[0].stem)].add(item.image_name)

    def named(self, written: str) -> list[str]:
        path = PurePosixPath(tidy_name(written).replace("\\", "/"))
        bare = path.with_suffix("") if path.suffix.lower() in IMAGE_SUFFIXES else path
        for start in range(len(path.parts)):
            for name in ("/".join(path.parts[start:]), "/".join(bare.parts[start:])):
                if name in self.by_id:
                    return self.by_id[name]
        names = sorted(self.by_stem.get(bare.name, ())) if len(path.parts) == 1 else []
        require(len(names) < 2, f"{written} could be any of these references. Use their folders:{bullets(names)}")
        return self.by_id[names[0]] if names else []


def match_folder(references: References, level: str, folder: Path) -> list[Match]:
    require(folder.is_dir(), f"{folder} is not a folder.")
    matches = [Match(references.named(name), level, path) for name, path in find_images(folder).items()]
    require(
        any(match.ids for match in matches),
        f"No file in {folder} is named like a reference image. List the pairs with --csv, or rename them "
        f"after these:{bullets(references.by_id, 3)}",
    )
    claimed: dict[str, Path] = {}
    for ids, _, path in matches:
        other = claimed.setdefault(ids[0], path) if ids else path
        require(
            other.parent == path.parent, f"{other} and {path} are named like one reference. List the pairs with --csv."
        )
    return matches


def match_csv(references: References, listing: Path) -> Iterator[Match]:
    for place, reference, path, level in _read_csv(listing):
        ids = references.named(reference)
        require(ids, f"{place} names the reference {reference!r}, which is not in the labelled set.")
        yield Match(ids, variant_level(level), path)


def _read_csv(path: Path) -> Iterator[tuple[str, str, Path, str]]:
    """Each row's place, reference, variant file and level."""
    text = read_text(path)
    for delimiter in ",;\t":
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        cells = ([cell.strip() for cell in row] for row in rows)
        header = next((names for row in cells if set(_COLUMNS) <= set(names := [c.lower() for c in row])), None)
        if header:
            break
    else:
        raise PlapError(f"{path} needs a header row with the columns {', '.join(_COLUMNS)}.")
    for row in cells:
        if any(row) and [cell.lower() for cell in row] != header:
            place = f"{path}, line {rows.line_num},"
            reference, variant, level = (dict(zip(header, row, strict=False)).get(name, "") for name in _COLUMNS)
            require(reference and variant and level, f"{place} needs a reference, a variant and a severity.")
            yield place, reference, path.parent / variant.replace("\\", "/"), level
