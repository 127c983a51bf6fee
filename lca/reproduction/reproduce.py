"""`lca reproduce`: training and scoring whatever the chosen tables need."""

import json
import logging
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
import xxhash

from lca.checkpoint import BEST
from lca.evaluation.evaluate import Named, evaluate, name_paths
from lca.evaluation.outcome import parquet_file, to_parquet
from lca.evaluation.summary import STOCK
from lca.hardware import choose_hardware
from lca.reproduction.studies import Model, study_for
from lca.reproduction.tables import Table, parameter_table, score_table, table_file
from lca.settings import DEFAULT_BACKBONE, DEFAULT_EPOCHS, METHODS, TrainSettings
from lca.training.selection import select_rows
from lca.training.train import train
from plap.errors import require, require_choice
from plap.files import user_path
from plap.grouping import grouped
from plap.options import Words, one_or_several, split_words
from plap.progress import Progress, silent
from plap.shards.reader import Shards, open_shards

log = logging.getLogger("lca")

TABLES = ("2", "3", "4", "5", "9", "10")
BUDGETS = {"quick": (30, 256, 32), "full": (None, 1024, None)}
"""Steps of each run (None for the default epochs), image size, and images scored."""


def reproduce(
    shards: Shards | Sequence[Shards],
    val_shards: Shards,
    *,
    out: str | Path = "runs/reproduce",
    tables: Words = TABLES,
    budget: str = "quick",
    steps: int | None = None,
    image_size: int | None = None,
    limit: int | None = None,
    results: Named = (),
    protocol: str = "standard",
    backbone: str | Path = DEFAULT_BACKBONE,
    seed: int = 0,
    device: str | None = None,
    precision: str = "auto",
    workers: int | None = None,
    progress: Progress = silent,
) -> list[Table]:
    """Train and score what the tables need, skipping what an earlier call finished, and save each as JSON."""
    require_choice("--budget", budget, BUDGETS)
    numbers = split_words(tables)
    for number in numbers:
        require_choice("--tables", number, TABLES)
    require(not results or "2" in numbers, "--results would have no effect without Table 2.")
    usual_steps, usual_size, usual_limit = BUDGETS[budget]
    steps, size, limit = steps or usual_steps, image_size or usual_size, limit or usual_limit
    length = f"{steps} steps" if steps else f"{DEFAULT_EPOCHS} epochs"
    folder = user_path(out) / f"{protocol}-{length.replace(' ', '-')}-seed-{seed}"
    validation = open_shards(val_shards, "val")
    require(validation.manifest.severities, f"{validation} has no variants, and every table scores them.")
    sets = [open_shards(location, "train") for location in one_or_several(shards)]
    select_rows(sets, validation, TrainSettings())  # refuses an overlap before anything is trained
    hardware = choose_hardware(device, precision, distributed=True)
    shared: dict[str, Any] = {"protocol": protocol, "backbone": backbone, "seed": seed, "progress": progress}
    shared |= {"device": device, "precision": precision, "workers": workers}

    studies = {number: study_for(number, size, validation.manifest.dataset) for number in numbers if number != "9"}
    models = list(dict.fromkeys(model for study in studies.values() for model in study.models.values()))
    files = {Model(name, size): user_path(path) for name, path in name_paths(results, {STOCK, *METHODS}).items()}
    trained = [model for model in models if model.method != STOCK]
    for place, model in enumerate(trained, 1):
        log.info("Run %d of %d: %s", place, len(trained), model.name)
        # Not given the validation set, so that no checkpoint is chosen on what is scored.
        settings = {"method": model.method, "image_size": model.image_size, "steps": steps, **dict(model.changes)}
        train(shards, out=folder / model.name, **settings, **shared)

    sources = {model: folder / model.name / BEST if model in trained else None for model in models} | files
    scored = _score_files(
        sources, folder, [validation.identity, limit, protocol, str(backbone), seed, str(hardware.dtype)]
    )
    pending = [model for model, path in scored.items() if not path.exists()]
    for group in grouped(pending, lambda model: model.image_size):
        instances = evaluate(
            val_shards,
            {model.name: folder / model.name for model in group if model in trained},
            results={model.name: files[model] for model in group if model in files},
            image_size=group[0].image_size,
            prompt="box+point",
            limit=limit,
            **shared,
        ).instances
        if hardware.is_first:
            for model in group:
                scores = instances.filter(pc.field("model") == (STOCK if model.method == STOCK else model.name))
                parquet_file(scored[model]).save(to_parquet(scores))
        hardware.gather(None)

    if "2" in studies:
        studies["2"].models.update({model.method: model for model in files})
    method = f"mIoU × 100, box+point, {protocol} protocol, {size} px, {length} a run"
    made = [
        score_table(studies[number], scored, seed, method) if number != "9" else parameter_table(backbone)
        for number in numbers
    ]
    if hardware.is_first:
        for number, table in zip(numbers, made, strict=True):
            table_file(folder / f"table-{number}-{size}px.json").save(json.dumps(asdict(table), indent=2).encode())
    return made


def _score_files(sources: dict[Model, Path | None], folder: Path, settings: list[Any]) -> dict[Model, Path]:
    """Named for all that the scores depend on, so that stale ones are never read."""
    files = {}
    for model, source in sources.items():
        digest = xxhash.xxh3_64_hexdigest(repr(settings).encode() + (source.read_bytes() if source else b""))
        files[model] = folder / "scores" / f"{model.name}-{digest}.parquet"
    return files
