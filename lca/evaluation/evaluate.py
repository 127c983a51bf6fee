"""`lca evaluate`: the stock model beside each trained one, on the same prompts."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, overload

import pyarrow as pa
import pyarrow.compute as pc

from lca.data.targets import TargetSource, labels_of
from lca.evaluation.ap_table import average_precisions
from lca.evaluation.caveats import list_caveats
from lca.evaluation.detection.evaluate import evaluate_detectors
from lca.evaluation.detection.outcome import DetectorEvaluation
from lca.evaluation.outcome import DARK_LUMA, Evaluation
from lca.evaluation.plan import Plan, make_plan
from lca.evaluation.samples import Scoring
from lca.evaluation.score_files import ScoreFiles, check_score_files, to_parquet
from lca.evaluation.scoring import score_models
from lca.evaluation.summary import BRIGHTENED, FULL_SIZE_STOCK, STOCK, summarise
from lca.evaluation.teacher import label
from lca.hardware import Hardware, choose_hardware, explaining_memory
from lca.modeling.backbones.base import Backbone
from lca.modeling.backbones.loading import load_backbone
from lca.modeling.segmenter import Segmenter
from lca.settings import DEFAULT_BACKBONE, FULL_SIZE, EvalSettings, HardwareOptions, Named
from plap.errors import refuse_unused, require
from plap.options import take
from plap.progress import Progress, silent
from plap.records import CLEAN
from plap.shards.reader import Shards, open_shards

log = logging.getLogger("lca")


@overload
def evaluate(shards: Shards, models: Named = (), *, detector: None = None, **options: Any) -> Evaluation: ...
@overload
def evaluate(shards: Shards, models: Named = (), *, detector: Named, **options: Any) -> DetectorEvaluation: ...


@explaining_memory("Score fewer models at a time, or use a smaller --image-size.")
def evaluate(
    shards: Shards, models: Named = (), *, results: Named = (), progress: Progress = silent, **options: Any
) -> Evaluation | DetectorEvaluation:
    """Score the stock backbone, each run in `models` and each COCO file in `results`; or else each `detector`.

    `options` are the fields of `EvalSettings` and `HardwareOptions`.
    """
    hardware_options = take(HardwareOptions, options)
    settings = EvalSettings(**options)
    files = check_score_files(settings)
    scored = open_shards(shards, "val")
    hardware = choose_hardware(**vars(hardware_options), distributed=True)
    if settings.detector:
        refuse_unused("--detector", results=bool(results))
        return evaluate_detectors(scored, models, settings, files, hardware, progress)
    return _evaluate_prompted(make_plan(scored, models, results, settings), settings, files, hardware, progress)


def _evaluate_prompted(
    plan: Plan, settings: EvalSettings, files: ScoreFiles, hardware: Hardware, progress: Progress
) -> Evaluation:
    backbone = _load_backbone(plan, settings.backbone, settings.image_size, hardware)
    segmenters = {STOCK: Segmenter(backbone), BRIGHTENED: Segmenter(backbone, {"brighten": True})}
    segmenters |= {name: checkpoint.attach(backbone) for name, checkpoint in plan.checkpoints.items()}
    plan, targets_of = _choose_targets(plan, backbone, hardware, progress)
    caveats = list_caveats(plan, settings, backbone.image_size, hardware, progress)
    for caveat in caveats:
        log.warning("%s", caveat)

    scoring = Scoring(
        plan.shards,
        backbone.framing(settings.protocol_spec),
        settings.protocol_spec,
        seed=settings.seed,
        severities=plan.conditions,
        kinds=plan.prompt_kinds,
        keep_masks=settings.ap or bool(settings.report),
        targets_of=targets_of,
    )
    scores = _score(segmenters, scoring, plan, hardware, progress)
    if not _has_dark_pictures(scores):
        scores = scores.filter(pc.field("model") != BRIGHTENED)
    tables = [scores, *(file.score(name, scores, scoring, hardware) for name, file in plan.results_files.items())]
    if settings.full_size and backbone.image_size < FULL_SIZE:
        full_size = _load_backbone(plan, settings.backbone, FULL_SIZE, hardware)
        rescaled = replace(scoring, framing=full_size.framing(scoring.protocol))
        full_size_scores = _score({FULL_SIZE_STOCK: Segmenter(full_size)}, rescaled, plan, hardware, progress)
        tables.append(_with_luma_of(scores, full_size_scores))
    evaluation = _summarise(
        pa.concat_tables(tables), plan, scoring, _describe(plan, scoring, backbone, hardware, caveats)
    )

    if hardware.is_first:
        if files.json:
            files.json.save(evaluation.to_json())
        if files.instances:
            files.instances.save(to_parquet(evaluation.instances))
        if files.report:
            from lca.evaluation.report.page import render_report  # Plotting is slow to import.

            files.report.save(render_report(evaluation, scoring, segmenters, hardware).encode())
    return evaluation


def _load_backbone(plan: Plan, source: str | Path | None, image_size: int | None, hardware: Hardware) -> Backbone:
    """The one backbone that all the models share."""
    checkpoints = list(plan.checkpoints.values())
    if not checkpoints:
        return load_backbone(source or DEFAULT_BACKBONE, image_size or FULL_SIZE, hardware)
    sizes = sorted({checkpoint.description.image_size for checkpoint in checkpoints})
    require(image_size or len(sizes) == 1, f"The models were trained at sizes {sizes}. Choose one with --image-size.")
    return checkpoints[0].load_backbone(hardware, source, image_size)


def _choose_targets(plan: Plan, scored: Backbone, hardware: Hardware, progress: Progress) -> tuple[Plan, TargetSource]:
    """With a teacher, the plan loses the pictures in which it finds nothing, and gains the teacher's full name."""
    if plan.teacher is None:
        return plan, labels_of
    teacher = load_backbone(plan.teacher, FULL_SIZE, hardware)
    require(
        teacher.base.digest != scored.base.digest,
        f"{teacher.base.name} is the model being scored, so it would mark its own work. Choose another --teacher.",
    )
    require(
        type(teacher) is not type(scored) or teacher.stock_size >= scored.stock_size,
        f"{teacher.base.name} is smaller than {scored.base.name}, so it cannot judge it. Choose another --teacher.",
    )
    targets = label(plan.shards, plan.positions, Segmenter(teacher), hardware, progress)
    ids = [key.id for key in plan.shards.index()]
    positions = [position for position in plan.positions if targets.counts[ids[position]]]
    require(positions, f"{teacher.base.name} is sure of no object in the clean pictures of {plan.shards}.")
    return replace(plan, positions=positions, teacher=teacher.base.name), targets


def _has_dark_pictures(scores: pa.Table) -> bool:
    """Whether some picture is dark, or brightening changed a mask all the same."""
    stock, brightened = (scores.filter(pc.field("model") == name) for name in (STOCK, BRIGHTENED))
    return pc.min(stock["luma"]).as_py() < DARK_LUMA or not stock["score"].equals(brightened["score"])


def _score(
    models: dict[str, Segmenter], scoring: Scoring, plan: Plan, hardware: Hardware, progress: Progress
) -> pa.Table:
    backbone = next(iter(models.values())).backbone
    images = len(plan.positions)
    log.info("Scoring %d images with %s at %d px on %s.", images, backbone.base.name, backbone.image_size, hardware)
    return score_models(models, scoring, plan.positions, hardware, progress)


def _with_luma_of(reference: pa.Table, scores: pa.Table) -> pa.Table:
    """An image's luma differs a little with its size, and every model must find the same images dark."""
    luma = reference["clean_luma"].take(pc.index_in(scores["sample"], reference["sample"]))
    return scores.set_column(scores.schema.get_field_index("clean_luma"), "clean_luma", luma)


def _describe(
    plan: Plan, scoring: Scoring, backbone: Backbone, hardware: Hardware, caveats: list[str]
) -> dict[str, Any]:
    return {
        "set": plan.shards.name,
        "dataset": plan.shards.manifest.dataset,
        "split": plan.shards.manifest.split,
        "shards": plan.shards.identity[:16],
        "backbone": backbone.base.name,
        "teacher": plan.teacher,
        "protocol": scoring.protocol.name,
        "image_size": backbone.image_size,
        "seed": scoring.seed,
        "hardware": str(hardware),
        "caveats": caveats,
        "unprompted": list(plan.results_files),
        "unmatched_detections": {name: file.unmatched for name, file in plan.results_files.items()},
    }


def _summarise(scores: pa.Table, plan: Plan, scoring: Scoring, settings: dict[str, Any]) -> Evaluation:
    results = partial(summarise, conditions=plan.conditions, seed=scoring.seed, unprompted=plan.results_files)
    dark = scores.filter((pc.field("clean_luma") < DARK_LUMA) & (pc.field("condition") == CLEAN))
    has_full_size = FULL_SIZE_STOCK in scores["model"].unique().to_pylist()
    return Evaluation(
        settings=settings,
        results=results(scores),
        full_size_results=results(scores, baseline=FULL_SIZE_STOCK) if has_full_size else [],
        dark_results=results(dark) if len(dark) else [],
        average_precision=average_precisions(plan, scoring, scores) if scoring.keep_masks else [],
        instances=scores,
    )
