"""`plap ingest-pairs`: labelled photographs, with photographs of the same scenes under other light."""

import csv as csv_module
import io
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Unpack

from plap.counterparts import Counterpart, write_pairs
from plap.errors import PlapError, bullets, require
from plap.lighting.levels import level_name
from plap.output import Output, OutputOptions
from plap.records import CLEAN
from plap.shards.reader import ShardSet
from plap.sources.base import IMAGE_SUFFIXES, Source, find_images, tidy_name
from plap.sources.coco import Crowds
from plap.sources.datasets import open_dataset
from plap.sources.orientation import ExifMasks
from plap.text_files import read_text

log = logging.getLogger("plap")

_COLUMNS = ("reference", "variant", "severity")


def ingest_pairs(
    dataset: str,
    *,
    root: str | Path | None = None,
    annotations: str | Path | None = None,
    images: str | Path | None = None,
    split: str | None = None,
    crowds: Crowds = "auto",
    exif_masks: ExifMasks | None = None,
    variants: Mapping[str, str | Path] | Iterable[tuple[str, str | Path]] = (),
    csv: str | Path | None = None,
    **output: Unpack[OutputOptions],
) -> dict[str, ShardSet]:
    """`variants` maps a level to a folder of photographs named as the references are; `csv` lists pairs.

    With neither, the labelled set is stored alone. Returns the shard sets by split.
    """
    writing = Output(**output)
    source = open_dataset(
        dataset, root=root, annotations=annotations, images=images, split=split, crowds=crowds, exif_masks=exif_masks
    )
    named = variants.items() if isinstance(variants, Mapping) else variants
    folders = [(_variant_level(name), Path(location).expanduser().resolve()) for name, location in named]
    if dataset == "folder":  # whose root may hold the other folders
        others = [folder for _, folder in folders]
        source = replace(
            source, items=[i for i in source.items if not any(map(i.files[0].resolve().is_relative_to, others))]
        )
    references = _References(source)
    own_files = {item.id: item.files[0].resolve() for item in source.items}
    counterparts: dict[str, list[Counterpart]] = defaultdict(list)
    dropped = Counter(source.dropped)
    levels = []

    def pair(ids: list[str], level: str, path: Path) -> None:
        levels.append(level)
        for sample_id in ids:
            require(
                path.resolve() != own_files[sample_id], f"{path} is the reference itself, not another lighting of it."
            )
            counterparts[sample_id].append(Counterpart(level, path, {"file_name": tidy_name(path.name)}))

    for level, folder in folders:
        require(folder.is_dir(), f"{folder} is not a folder.")
        found = [(references.named(name), path) for name, path in find_images(folder).items()]
        require(
            any(ids for ids, _ in found),
            f"No file in {folder} is named like a reference image. List the pairs with --csv, or rename them "
            f"after these:{bullets(references.by_id, 3)}",
        )
        claimed: dict[str, Path] = {}
        for ids, path in found:
            other = claimed.setdefault(ids[0], path) if ids else path
            require(
                other.parent == path.parent,
                f"{other} and {path} are named like one reference. List the pairs with --csv.",
            )
            pair(ids, level, path)
            dropped["photograph without a reference"] += not ids
    for place, reference, path, level in _read_csv(Path(csv).expanduser().absolute()) if csv else ():
        ids = references.named(reference)
        require(ids, f"{place} names the reference {reference!r}, which is not in the labelled set.")
        pair(ids, _variant_level(level), path)
    require(levels or not csv, f"{csv} lists no pairs.")

    for level in dict.fromkeys(levels):
        lacking = [i.id for i in source.items if all(other.severity != level for other in counterparts.get(i.id, ()))]
        if lacking:
            log.warning(
                "%d images are stored without a %s photograph:%s", len(lacking), level, bullets(sorted(lacking), 5)
            )
    with writing.start_workers() as workers:
        return write_pairs(
            replace(source, dropped=dropped),
            counterparts,
            writing,
            workers,
            trust_rotation=exif_masks == "upright",
            settings={"producer": "ingest-pairs"},
            levels=levels,
        )


def _variant_level(name: str) -> str:
    level = level_name(name)
    require(level != CLEAN, f"{name!r} is the labelled set's own level. Give the other light another name.")
    return level


class _References:
    """The labelled images, found by their path in the set or, where that is unambiguous, their file name."""

    def __init__(self, source: Source) -> None:
        self.by_id: dict[str, list[str]] = defaultdict(list)
        self.by_stem: dict[str, set[str]] = defaultdict(set)
        for item in source.items:
            name = item.id if item.id.endswith(tidy_name(item.files[0].stem)) else item.id.rsplit("#", 1)[0]
            self.by_id[name].append(item.id)
            self.by_stem[tidy_name(item.files[0].stem)].add(name)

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


def _read_csv(path: Path) -> Iterator[tuple[str, str, Path, str]]:
    """Each row's place, reference, variant file and level."""
    text = read_text(path)
    for delimiter in ",;\t":
        rows = csv_module.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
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
