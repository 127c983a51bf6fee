"""`plap ingest-pairs`: labelled photographs, with photographs of the same scenes under other light."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from plap.errors import bullets, require
from plap.files import user_path
from plap.options import take
from plap.shards.reader import ShardSet
from plap.sources.base import Source, tidy_name
from plap.sources.opening import open_dataset
from plap.sources.options import SourceOptions
from plap.sources.pairs.counterparts import Counterpart, PairOptions, with_counterparts
from plap.sources.pairs.matching import Match, References, match_csv, match_folder, variant_level
from plap.writing.output import Output

log = logging.getLogger("plap")


def ingest_pairs(
    dataset: str | None = None,
    *,
    variants: Mapping[str, str | Path] | Iterable[tuple[str, str | Path]] = (),
    csv: str | Path | None = None,
    check_alignment: bool = True,
    **options: Any,
) -> dict[str, ShardSet]:
    """`variants` maps a level to a folder of photographs named as the references are; `csv` lists pairs.

    With neither, the labelled set is stored alone. `options` are the fields of `SourceOptions` and `Output`.
    Returns the shard sets by split.
    """
    output = take(Output, options)
    source_options = SourceOptions(**options, count=output.limit, progress=output.progress)
    pairing = PairOptions(trust_rotation=source_options.exif_masks == "upright", check_alignment=check_alignment)
    named = variants.items() if isinstance(variants, Mapping) else variants
    folders = [(variant_level(name), user_path(location).resolve()) for name, location in named]
    with open_dataset(dataset, source_options, has_counterparts=True) as source, output.start_workers() as workers:
        paired = _paired(source, folders, csv, pairing)
        return output.write(paired, {"producer": "ingest-pairs", "severity": paired.severities}, workers)


def _paired(source: Source, folders: list[tuple[str, Path]], csv: str | Path | None, pairing: PairOptions) -> Source:
    if source.dataset == "folder":
        source = _outside(source, [folder for _, folder in folders])
    references = References(source)
    matches = [match for level, folder in folders for match in match_folder(references, level, folder)]
    if csv:
        matches += match_csv(references, user_path(csv).absolute())
        require(matches, f"{csv} lists no pairs.")
    levels = list(dict.fromkeys(match.level for match in matches))
    _warn_of_gaps(source, matches, levels)
    unmatched = Counter({"photograph without a reference": sum(not match.ids for match in matches)})
    source = replace(source, dropped=source.dropped + unmatched)

    return with_counterparts(source, _by_sample(matches, source), levels, pairing)


def _warn_of_gaps(source: Source, matches: list[Match], levels: list[str]) -> None:
    for level in levels:
        paired = {sample_id for match in matches if match.level == level for sample_id in match.ids}
        if lacking := sorted({item.id for item in source.items} - paired):
            log.warning("%d images are stored without a %s photograph:%s", len(lacking), level, bullets(lacking, 5))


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
