"""`plap export`: shard sets as one ordinary YOLO or COCO dataset."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from plap.errors import bullets, require, require_choice
from plap.exporting.coco import write_coco
from plap.exporting.ledger import Ledger, entry_for, write_file
from plap.exporting.names import file_stems, variant_separator
from plap.exporting.samples import ExportTask, Written, write_samples
from plap.exporting.yolo import DATA_YAML, PolygonLoss, class_names, data_yaml
from plap.files import MANIFEST, user_path
from plap.options import Words, one_or_several
from plap.progress import Progress, silent
from plap.records import Category, number_categories
from plap.shards.reader import Shards, ShardSet, choose_conditions, open_shards
from plap.shards.storage import Folder
from plap.sources.split_names import split_in
from plap.writing.workers import Workers

log = logging.getLogger("plap")

FORMATS = ("yolo", "coco")
_MARK = ".plap-export"
_SAMPLES_PER_TASK = 64


@dataclass(frozen=True)
class Exported:
    """It stands for its folder wherever a path is wanted."""

    folder: Path
    images: dict[str, int]
    """By split, variants included."""
    dropped: dict[str, int]
    polygon_loss: PolygonLoss

    def __fspath__(self) -> str:
        return str(self.folder)


def export(
    shards: Shards | Sequence[Shards],
    *,
    format: str,
    out: str | Path,
    severity: Words | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    progress: Progress = silent,
) -> Exported:
    """Each set becomes the split that it is. `severity` chooses the variants that go beside the clean pictures."""
    require_choice("--format", format, FORMATS)
    require("://" not in str(out), f"An export must be on a local or mounted disk, not at {out}.")
    sets = _by_split(shards)
    categories = _categories(list(sets.values()))
    require(categories, "These sets have no labels to export.")
    _refuse_shared_images(sets)
    from_yolo = all(shard_set.manifest.dataset == "yolo" for shard_set in sets.values())
    classes = class_names(categories, from_yolo=from_yolo) if format == "yolo" else None
    levels = choose_conditions(list(sets.values()), severity)[1:]
    ledger = Ledger(user_path(out), _MARK, "an earlier export")
    inputs = [Path(shard_set.folder.root) for shard_set in sets.values() if shard_set.folder.is_local]
    destination = ledger.destination(["images", "labels", "annotations", DATA_YAML], inputs, overwrite)

    written, total = Written(), sum(map(len, sets.values()))
    with destination.draft() as draft, Workers(workers) as pool:
        tasks = [task for split, shard_set in sets.items() for task in _tasks(shard_set, split, levels, classes, draft)]
        for part in pool.map(write_samples, tasks):
            written.add(part)
            progress("Exporting", len(written.entries), total)
        if classes is None:
            for split, shard_set in sets.items():
                entries = [written.entries[split, position] for position in range(len(shard_set))]
                name = f"annotations/instances_{split}.json"
                write_coco(draft / name, entries, categories, shard_set.manifest.credit)
                written.hashes |= entry_for(draft, name)
        else:
            infos = [shard_set.manifest.credit.get("info") for shard_set in sets.values()]
            description = next((str(info.get("description", "")) for info in infos if isinstance(info, dict)), None)
            text = data_yaml(classes, {split: f"images/{split}" for split in sets}, description)
            written.hashes |= write_file(draft, DATA_YAML, text)
        ledger.write(draft, written.hashes)
    if classes is not None and not {"train", "val"} <= sets.keys():
        log.warning("YOLO trains only with both a train and a val split. `plap generate --val-fraction` makes them.")
    images: Counter[str] = Counter()
    for (split, _), entry in sorted(written.entries.items()):
        images[split] += len(entry.file_names)
    return Exported(ledger.folder, dict(images), dict(+written.dropped), written.loss)


def _by_split(shards: Shards | Sequence[Shards]) -> dict[str, ShardSet]:
    sets = [shard_set for given in one_or_several(shards) for shard_set in _sets_in(given)]
    splits = [
        split_in(shard_set.manifest.split) or re.sub(r"[^\w-]", "_", shard_set.manifest.split) for shard_set in sets
    ]
    require(sets, "Name at least one shard set.")
    require(
        len({split.casefold() for split in splits}) == len(sets),
        f"These sets are the splits {', '.join(splits)}. An export takes one set for each split.",
    )
    return dict(zip(splits, sets, strict=True))


def _sets_in(given: Shards) -> list[ShardSet]:
    """A set, or the two that `--val-fraction` writes into one folder."""
    if isinstance(given, Mapping):
        return list(given.values())
    if isinstance(given, str | os.PathLike):
        folder = Folder(os.fspath(given))
        if not folder.is_file(MANIFEST) and folder.is_file(f"train/{MANIFEST}"):
            return [open_shards(f"{folder}/{split}") for split in ("train", "val") if split in folder.sizes()]
    return [open_shards(given)]


def _refuse_shared_images(sets: dict[str, ShardSet]) -> None:
    first_seen: dict[str, str] = {}
    keys = [(split, key) for split, shard_set in sets.items() for key in shard_set.index()]
    shared = [f"{split}: {key.id}" for split, key in keys if first_seen.setdefault(key.image_sha256, split) != split]
    require(
        not shared,
        f"These images are in another split too, so scores would mislead:{bullets(shared)}\n"
        "Split one source with `plap generate --val-fraction`.",
    )


def _categories(sets: list[ShardSet]) -> list[Category]:
    """Those of all the sets. They keep their ids unless the sets disagree on them."""
    categories = list(dict.fromkeys(category for shard_set in sets for category in shard_set.manifest.categories))
    names, ids = [category.name for category in categories], [category.id for category in categories]
    if len(set(names)) == len(set(ids)) == len(categories):
        return categories
    log.warning("The sets number their classes differently, so they are numbered anew.")
    return [replace(category, source_ids=(str(category.id - 1),)) for category in number_categories(names)]


def _tasks(
    shards: ShardSet, split: str, levels: list[str], classes: list[str] | None, draft: Path
) -> Iterator[ExportTask]:
    stems = file_stems([key.id for key in shards.index()])
    separator = variant_separator(stems, levels)
    for start in range(0, len(stems), _SAMPLES_PER_TASK):
        stems_by_position = dict(enumerate(stems[start : start + _SAMPLES_PER_TASK], start))
        yield ExportTask(shards, split, stems_by_position, separator, levels, classes, draft)
