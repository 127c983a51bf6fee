"""`lca reproduce`: the paper's tables, run from shards and shown beside the paper's own figures."""

import json
import logging
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash

from lca import paper_tables as paper
from lca.checkpoint import BEST
from lca.evaluation.evaluator import Named, evaluate, name_paths
from lca.evaluation.outcome import to_parquet
from lca.evaluation.summary import STOCK, summarise
from lca.hardware import choose_hardware
from lca.modeling.loading import load_backbone
from lca.modeling.segmenter import Segmenter
from lca.settings import DEFAULT_BACKBONE, DEFAULT_EPOCHS, METHODS, TrainSettings
from lca.training.data import select_rows
from lca.training.run import train
from lca.training.trainer import additions_for
from plap.errors import require, require_choice
from plap.progress import Progress, silent
from plap.records import CLEAN
from plap.saving import save_file
from plap.shards.reader import open_shards

log = logging.getLogger("lca")

TABLES = ("2", "3", "4", "5", "9", "10")
BUDGETS = {"quick": (30, 256, 32), "full": (None, 1024, None)}
"""Steps of each run (None for the default epochs), image size, and images scored."""

VARIANT = "variant"


@dataclass(frozen=True)
class Table:
    title: str
    method: str
    header: list[str]
    rows: list[list[str]]


class _Model(NamedTuple):
    """Equal settings are one run, however many tables show it."""

    method: str
    image_size: int
    changes: tuple[tuple[str, Any], ...] = ()

    @property
    def name(self) -> str:
        return "-".join([self.method, f"{self.image_size}px", *(f"{key}={value}" for key, value in self.changes)])


class _Study(NamedTuple):
    title: str
    baseline: str
    models: dict[str, _Model]
    reported: dict[str, tuple[float, float]]


def reproduce(
    shards: str | Path | Sequence[str | Path],
    val_shards: str | Path,
    *,
    out: str | Path = "runs/reproduce",
    tables: str | Iterable[int] = ",".join(TABLES),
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
    numbers = [str(number).strip() for number in (tables.split(",") if isinstance(tables, str) else tables)]
    for number in numbers:
        require_choice("--tables", number, TABLES)
    usual_steps, usual_size, usual_limit = BUDGETS[budget]
    steps, size, limit = steps or usual_steps, image_size or usual_size, limit or usual_limit
    length = f"{steps} steps" if steps else f"{DEFAULT_EPOCHS} epochs"
    folder = Path(out, f"{protocol}-{length.replace(' ', '-')}-seed-{seed}").expanduser()
    validation = open_shards(val_shards)
    require(validation.manifest.severities, f"{val_shards} has no variants, and every table scores them.")
    sets = [open_shards(location) for location in ([shards] if isinstance(shards, str | Path) else shards)]
    select_rows(sets, validation, TrainSettings())  # refuses an overlap before anything is trained
    hardware = choose_hardware(device, precision, distributed=True)
    shared: dict[str, Any] = {"protocol": protocol, "backbone": backbone, "seed": seed, "progress": progress}
    shared |= {"device": device, "precision": precision, "workers": workers}

    studies = {number: _study(number, size, validation.manifest.dataset) for number in numbers if number != "9"}
    models = list(dict.fromkeys(model for study in studies.values() for model in study.models.values()))
    files = {_Model(name, size): Path(path) for name, path in name_paths(results, {STOCK, *METHODS}).items()}
    trained = [model for model in models if model.method != STOCK]
    for place, model in enumerate(trained, 1):
        log.info("Run %d of %d: %s", place, len(trained), model.name)
        # Not given the validation set, so that no checkpoint is chosen on what is scored.
        settings = {"method": model.method, "image_size": model.image_size, "steps": steps, **dict(model.changes)}
        train(shards, out=folder / model.name, **settings, **shared)

    def scores_file(model: _Model) -> Path:
        made_from = files.get(model) or (folder / model.name / BEST if model in trained else None)
        digest = xxhash.xxh3_64(repr([validation.identity, limit, protocol, str(backbone), seed]).encode())
        digest.update(made_from.read_bytes() if made_from else b"")
        return folder / "scores" / f"{model.name}-{digest.hexdigest()}.parquet"

    scored = {model: scores_file(model) for model in (*models, *files)}
    pending = [model for model, path in scored.items() if not path.exists()]
    for side in sorted({model.image_size for model in pending}):
        group = [model for model in pending if model.image_size == side]
        instances = evaluate(
            val_shards,
            {model.name: folder / model.name for model in group if model in trained},
            results={model.name: files[model] for model in group if model in files},
            image_size=side,
            prompt="box+point",
            limit=limit,
            **shared,
        ).instances
        for model in group if hardware.is_first else ():
            scores = instances.filter(pc.field("model") == (STOCK if model.method == STOCK else model.name))
            save_file(scored[model], to_parquet(scores))
        hardware.gather(None)

    if "2" in studies:
        studies["2"].models.update({model.method: model for model in files})
    method = f"mIoU × 100, box+point, {protocol} protocol, {size} px, {length} a run"
    made = [
        _table(studies[number], scored, seed, method) if number != "9" else _parameters(backbone) for number in numbers
    ]
    for number, table in zip(numbers, made, strict=True) if hardware.is_first else ():
        save_file(folder / f"table-{number}-{size}px.json", json.dumps(asdict(table), indent=2).encode())
    return made


def _study(number: str, size: int, dataset: str) -> _Study:
    defaults = TrainSettings()

    def ablation(title: str, setting: str, reported: dict[Any, tuple[float, float]], **fixed: Any) -> _Study:
        usual = getattr(defaults, setting)
        models = {
            str(value): _Model("lca", size, (*fixed.items(), *([] if value == usual else [(setting, value)])))
            for value in reported
        }
        return _Study(title, str(usual), models, {str(value): pair for value, pair in reported.items()})

    match number:
        case "2":
            column = dataset if dataset in paper.COMPARISON else "coco"
            models = {method: _Model(method, size) for method in (STOCK, "decoder", "lca", "lca+decoder")}
            return _Study(f"Table 2: comparison (the paper's on {column})", STOCK, models, paper.COMPARISON[column])
        case "3":
            sizes = [*(side for side in paper.SIZES if side < size), size]
            reported = {str(side): pair for side, pair in paper.SIZES.items()}
            return _Study(
                "Table 3: input size", str(size), {str(side): _Model("lca", side) for side in sizes}, reported
            )
        case "4":
            return ablation("Table 4: adapter versions", "adapter", paper.VERSIONS, blocks=paper.COUNTED_BLOCKS)
        case "5":
            return ablation("Table 5: consistency weight", "consistency_weight", paper.CONSISTENCY)
    return ablation("Table 10: clean stream's weight", "clean_weight", paper.BLEND)


def _table(study: _Study, scored: dict[_Model, Path], seed: int, method: str) -> Table:
    parts = []
    for label, model in study.models.items():
        scores = pq.read_table(scored[model], columns=["prompt", "condition", "sample", "iou"])
        pooled = pc.if_else(pc.equal(scores["condition"], CLEAN), CLEAN, VARIANT)
        parts.append(
            scores.drop_columns("condition")
            .append_column("condition", pooled)
            .append_column("model", pa.repeat(label, len(scores)))
        )
    results = {
        (r.model, r.condition): r for r in summarise(pa.concat_tables(parts), [CLEAN, VARIANT], seed, study.baseline)
    }
    rows = []
    for label in dict.fromkeys([*study.reported, *study.models]):
        clean, variant = results.get((label, CLEAN)), results.get((label, VARIANT))
        ours = [f"{100 * result.miou:.1f}" if result else "-" for result in (clean, variant)]
        theirs = [f"{100 * miou:.1f}" for miou in study.reported.get(label, ())] or ["-", "-"]
        rows.append([label, *ours, variant.shown("gain") if variant else "", *theirs])
    return Table(
        study.title,
        f"{method}, {results[study.baseline, CLEAN].images} images.",
        ["", "clean", "variant", f"variant − {study.baseline}", "paper clean", "paper variant"],
        rows,
    )


def _parameters(source: str | Path) -> Table:
    backbone = load_backbone(source, 1024, choose_hardware("cpu", "float32"))
    rows = []
    for method, reported in paper.PARAMETERS.items():
        trainable = added = 0
        if method != STOCK:
            model = Segmenter(
                backbone, additions_for(TrainSettings(method=method, blocks=paper.COUNTED_BLOCKS), backbone)
            )
            trainable, added = (
                sum(weights.numel() for weights in part.parameters()) for part in (model, model.adapters)
            )
        rows.append(
            [method, f"{backbone.stock_size + added:,}", f"{trainable:,}", *(f"{count:.1f}M" for count in reported)]
        )
    return Table(
        "Table 9: parameters",
        f"With {paper.COUNTED_BLOCKS} adapters.",
        ["", "all", "trainable", "paper all", "paper trainable"],
        rows,
    )
