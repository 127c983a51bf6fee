"""`lca reproduce`: training and scoring whatever the chosen tables need."""

import json
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
import xxhash

from lca.checkpoint import BEST
from lca.data.detections import annotation_file
from lca.evaluation.evaluate import evaluate
from lca.evaluation.plan import name_paths
from lca.evaluation.score_files import parquet_file, to_parquet
from lca.evaluation.summary import STOCK
from lca.hardware import choose_hardware
from lca.reproduction.studies import Model, study_for
from lca.reproduction.tables import Table, parameter_table, score_table, table_file
from lca.settings import METHODS, HardwareOptions, Named, ReproduceSettings, TrainSettings
from lca.training.selection import select_rows
from lca.training.train import train
from plap.errors import require
from plap.files import user_path
from plap.grouping import grouped
from plap.options import one_or_several, take
from plap.progress import Progress, silent
from plap.shards.reader import Shards, ShardSet, open_shards

log = logging.getLogger("lca")

_COMPARISON, _PARAMETERS = "2", "9"  # These are the numbers of two of the paper's tables.


def reproduce(
    shards: Shards | Sequence[Shards],
    val_shards: Shards,
    *,
    results: Named = (),
    progress: Progress = silent,
    **options: Any,
) -> list[Table]:
    """Train and score what the tables need, skipping what an earlier call finished, and save each as JSON.

    `options` are the fields of `ReproduceSettings` and `HardwareOptions`.
    """
    hardware_options = take(HardwareOptions, options)
    settings = ReproduceSettings(**options)
    numbers, size = settings.table_numbers, settings.chosen_budget.image_size
    require(not results or _COMPARISON in numbers, "--results would have no effect without Table 2.")
    validation = open_shards(val_shards, "val")
    require(validation.manifest.severities, f"{validation} has no variants, and every table scores them.")
    sets = [open_shards(location, "train") for location in one_or_several(shards)]
    select_rows(sets, validation, TrainSettings())  # This refuses an overlap before anything is trained.

    dataset = validation.manifest.dataset
    studies = {number: study_for(number, size, dataset) for number in numbers if number != _PARAMETERS}
    models = list(dict.fromkeys(model for study in studies.values() for model in study.models.values()))
    files = {Model(name, size): annotation_file(path) for name, path in name_paths(results, {STOCK, *METHODS}).items()}
    for path in files.values():
        require(path.is_file(), f"{path} is not a results file.")
    if files:
        studies[_COMPARISON].models.update({model.method: model for model in files})

    runs = _Runs(sets, validation, settings, hardware_options, progress)
    checkpoints = runs.train([model for model in models if model.method != STOCK])
    scores = runs.score(models, checkpoints, files)
    method = f"mIoU × 100, box+point, {settings.protocol} protocol, {size} px, {settings.chosen_budget.length} a run"
    tables = [
        score_table(studies[number], scores, settings.seed, method)
        if number in studies
        else parameter_table(settings.backbone)
        for number in numbers
    ]
    if runs.hardware.is_first:
        for number, table in zip(numbers, tables, strict=True):
            table_file(runs.folder / f"table-{number}-{size}px.json").save(json.dumps(asdict(table), indent=2).encode())
    return tables


@dataclass
class _Runs:
    """The folder of one budget's runs and scores."""

    sets: list[ShardSet]
    validation: ShardSet
    settings: ReproduceSettings
    hardware_options: HardwareOptions
    progress: Progress

    def __post_init__(self) -> None:
        settings = self.settings
        self.budget = settings.chosen_budget
        length = self.budget.length.replace(" ", "-")
        self.folder = user_path(settings.out) / f"{settings.protocol}-{length}-seed-{settings.seed}"
        self.hardware = choose_hardware(**vars(self.hardware_options), distributed=True)
        self.shared_options: dict[str, Any] = vars(self.hardware_options) | {
            "protocol": settings.protocol,
            "backbone": settings.backbone,
            "seed": settings.seed,
            "progress": self.progress,
        }

    def train(self, models: list[Model]) -> dict[Model, Path]:
        """Returns their checkpoints. No run sees the validation set, so none is chosen on what is scored."""
        checkpoints = {}
        for place, model in enumerate(models, 1):
            log.info("Run %d of %d: %s", place, len(models), model.name)
            options = {"method": model.method, "image_size": model.image_size, **dict(model.changes)}
            run = train(
                self.sets, out=self.folder / model.name, steps=self.budget.steps, **options, **self.shared_options
            )
            checkpoints[model] = run / BEST
        return checkpoints

    def score(self, models: list[Model], checkpoints: dict[Model, Path], files: dict[Model, Path]) -> dict[Model, Path]:
        """Returns each model's file of per-object scores, and makes those that are missing."""
        sources = checkpoints | files
        paths = {model: self._scores_path(model, sources.get(model)) for model in [*models, *files]}
        missing = [model for model, path in paths.items() if not path.exists()]
        for group in grouped(missing, lambda model: model.image_size):
            evaluation = evaluate(
                self.validation,
                {model.name: checkpoints[model] for model in group if model in checkpoints},
                results={model.name: files[model] for model in group if model in files},
                image_size=group[0].image_size,
                prompt="box+point",
                limit=self.budget.images,
                **self.shared_options,
            )
            for model in group if self.hardware.is_first else []:
                name = STOCK if model.method == STOCK else model.name
                parquet_file(paths[model]).save(to_parquet(evaluation.instances.filter(pc.field("model") == name)))
            self.hardware.gather(None)
        return paths

    def _scores_path(self, model: Model, source: Path | None) -> Path:
        """The name holds a digest of all that the scores depend on, so that stale ones are never read."""
        settings = self.settings
        conditions = [self.validation.identity, self.budget.images, settings.protocol, str(settings.backbone)]
        conditions += [settings.seed, str(self.hardware.dtype), version("plap-lca")]
        digest = xxhash.xxh3_64_hexdigest(repr(conditions).encode() + (source.read_bytes() if source else b""))
        return self.folder / "scores" / f"{model.name}-{digest}.parquet"
