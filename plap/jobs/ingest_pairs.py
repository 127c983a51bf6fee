"""`plap ingest-pairs`: labelled photographs, with photographs of the same scenes under other light."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from plap.errors import bullets, require
from plap.files import user_path
from plap.shards.reader import ShardSet
from plap.sources.base import Source, tidy_name
from plap.sources.coco.dataset import Crowds
from plap.sources.formats import open_dataset
from plap.sources.orientation import ExifMasks
from plap.sources.pairs.counterparts import Counterpart, write_pairs
from plap.sources.pairs.matching import Match, References, match_csv, match_folder, variant_level
from plap.writing.output import Output, OutputOptions

log = logging.getLogger("plap")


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
    check_alignment: bool = True,
    **output: Unpack[OutputOptions],
) -> dict[str, ShardSet]:
    """`variants` maps a level to a folder of photographs named as the references are; `csv` lists pairs.

    With neither, the labelled set is stored alone. Returns the shard sets by split.
    """
    writing = Output(**output)
    source = open_dataset(
        dataset,
        root=root,
        annotations=annotations,
        images=images,
        split=split,
        crowds=crowds,
        # Without masks, the option only vouches for the counterparts' rotations.
        exif_masks=exif_masks if dataset in ("coco", "voc", "masks") else None,
    )
    named = variants.items() if isinstance(variants, Mapping) else variants
    folders = [(variant_level(name), user_path(location).resolve()) for name, location in named]
    if dataset == "folder":
        source = _outside(source, [folder for _, folder in folders])
    references = References(source)
    matches = [match for level, folder in folders for match in match_folder(references, level, folder)]
    matches += match_csv(references, user_path(csv).absolute()) if csv else []
    require(matches or not csv, f"{csv} lists no pairs.")

    counterparts, levels = _by_sample(matches, source), list(dict.fromkeys(match.level for match in matches))
    for level in levels:
        paired = {sample_id for match in matches if match.level == level for sample_id in match.ids}
        if lacking := sorted({item.id for item in source.items} - paired):
            log.warning("%d images are stored without a %s photograph:%s", len(lacking), level, bullets(lacking, 5))
    unmatched = Counter({"photograph without a reference": sum(not match.ids for match in matches)})
    with writing.start_workers() as workers:
        return write_pairs(
            replace(source, dropped=source.dropped + unmatched),
            counterparts,
            writing,
            workers,
            trust_rotation=exif_masks == "upright",
            check_alignment=check_alignment,
            settings={"producer": "ingest-pairs"},
            levels=levels,
        )


def _outside(source: Source, folders: list[Path]) -> Source:
    """A folder of references may hold the folders of their counterparts."""
    items = [item for item in source.items if not any(map(item.files[0].resolve().is_relative_to, folders))]
    return replace(source, items=items)


def _by_sample(matches: list[Match], source: Source) -> dict[str, list[Counterpart]]:
    reference_files = {item.id: item.files[0].resolve() for item in source.items}
    counterparts = defaultdict(list)
    for ids, level, path in matches:
        for sample_id in ids:
            require(
                path.resolve() != reference_files[sample_id],
                f"{path} is the reference itself, not another lighting of it.",
            )
            counterparts[sample_id].append(Counterpart(level, path, {"file_name": tidy_name(path.name)}))
    return counterparts
