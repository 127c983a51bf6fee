"""`lca evaluate --detector`: each detector beside the untuned one, by light and category."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from lca.checkpoint import Checkpoint, detector_run, read_checkpoint
from lca.data.fingerprints import take_fingerprints
from lca.evaluation.caveats import about_overlap, about_the_set
from lca.evaluation.detection.figures import Scorer
from lca.evaluation.detection.outcome import DetectorEvaluation
from lca.evaluation.detection.scenes import CONFIDENT, LEAST_SCORED, DetectionRunner, ScoredDetector
from lca.evaluation.plan import name_paths
from lca.evaluation.score_files import ScoreFiles
from lca.evaluation.summary import BRIGHTENED, STOCK, UNTRAINED
from lca.hardware import Hardware
from lca.inference.predictor import DropInSam, Predictor, load_segmenter
from lca.modeling.detector.detector import Detector
from lca.modeling.detector.pretrained import Pretrained
from lca.settings import MIN_DETECTION_SCORE, EvalSettings, Named
from plap.errors import bullets, refuse_unused, require
from plap.progress import Progress
from plap.records import CLEAN
from plap.shards.reader import ShardSet, choose_conditions

log = logging.getLogger("lca")


def evaluate_detectors(
    shards: ShardSet, models: Named, settings: EvalSettings, files: ScoreFiles, hardware: Hardware, progress: Progress
) -> DetectorEvaluation:
    """`models` holds at most one run of SAM, which makes every detector's masks."""
    has_labels = any(key.objects for key in shards.index())
    conditions = choose_conditions([shards], settings.severity)
    if not has_labels:  # The clean picture is then the reference, so it cannot be scored.
        conditions.remove(CLEAN)
    require(conditions, f"{shards} holds no labelled objects to score, and no pairs to compare.")
    positions = list(range(len(shards)))[: settings.limit]
    detectors, runs = _load_detectors(settings.detector or (), hardware)
    mask_runs = name_paths(models, set())
    predictor = _load_predictor(list(mask_runs.values()), settings, hardware)
    runs |= {f"The mask model {name}": read_checkpoint(path) for name, path in mask_runs.items()}
    runner = DetectionRunner(
        models=detectors,
        shards=shards,
        hardware=hardware,
        has_labels=has_labels,
        conditions=conditions,
        predictor=predictor,
    )
    known = {name: set(map(runner.category_of, model.detector.classes)) for name, model in detectors.items()}
    caveats = list(_caveats(runner, positions, runs, known, progress))
    for caveat in caveats:
        log.warning("%s", caveat)

    stock = detectors[STOCK].detector
    log.info("Scoring %d images with %s on %s.", len(positions), stock.base.name, hardware)
    scenes = runner.scenes(positions, progress)
    min_score = MIN_DETECTION_SCORE if settings.min_score is None else max(settings.min_score, LEAST_SCORED)
    scorer = Scorer(
        models=[name for name in detectors if name != BRIGHTENED or any(scene.is_brightened for scene in scenes)],
        has_masks=predictor is not None,
        min_score=min_score,
        seed=settings.seed,
        shared_categories={name for name in set.intersection(*known.values()) if name and has_labels},
    )
    by_light = [[scene for scene in scenes if scene.condition == condition] for condition in conditions]
    tables = [scorer.scores(light_scenes) for light_scenes in by_light if light_scenes]
    evaluation = DetectorEvaluation(
        settings={
            "set": shards.name,
            "dataset": shards.manifest.dataset,
            "split": shards.manifest.split,
            "shards": shards.identity[:16],
            "images": len(positions),
            "detector": stock.base.name,
            "detector_sizes": {name: model.detector.sizing.height for name, model in detectors.items()},
            "backbone": predictor.segmenter.backbone.base.name if predictor else None,
            "mask_model": next(iter(mask_runs), None),
            "image_size": predictor.segmenter.backbone.image_size if predictor else None,
            "has_labels": has_labels,
            "min_score": min_score,
            "seed": settings.seed,
            "hardware": str(hardware),
            "caveats": caveats,
        },
        average_precision=[row for overall, _ in tables for row in overall],
        by_category=[row for _, by_category in tables for row in by_category],
    )
    nothing = "These images hold no labelled object" if has_labels else "No detector is sure of any object in them"
    require(evaluation.average_precision, f"{nothing}, so there is nothing to score in {shards}.")

    if hardware.is_first:
        if files.json:
            files.json.save(evaluation.to_json())
        if files.report:
            from lca.evaluation.report.detector_page import render_report  # Plotting is slow to import.

            files.report.save(render_report(evaluation, scenes, shards).encode())
    return evaluation


def _load_detectors(sources: Named, hardware: Hardware) -> tuple[dict[str, ScoredDetector], dict[str, Checkpoint]]:
    """The stock detector is the first one named, or the one that it was tuned from."""
    named = name_paths(sources, {*UNTRAINED})
    runs = {name: run for name, source in named.items() if (run := detector_run(source))}
    first = next(iter(named))
    if first in runs:
        stock = Detector(runs[first].read_pretrained(), hardware)
    else:
        stock = Detector(Pretrained.read(named[first]), hardware)
        del named[first]  # It needs no row beside `stock` and `brightened`.
    detectors = {STOCK: ScoredDetector(stock, brightens=False), BRIGHTENED: ScoredDetector(stock, brightens=True)}
    for name, source in named.items():
        detector = runs[name].load_detector(hardware) if name in runs else Detector(Pretrained.read(source), hardware)
        detectors[name] = ScoredDetector(detector, brightens=True)
    return detectors, runs


def _load_predictor(runs: Sequence[str | Path], settings: EvalSettings, hardware: Hardware) -> Predictor | None:
    if settings.boxes_only:
        refuse_unused("--boxes-only", model=bool(runs), backbone=settings.backbone, image_size=settings.image_size)
        return None
    require(len(runs) < 2, "With --detector, give at most one --model. It makes the masks for every detector.")
    segmenter, framing = load_segmenter(next(iter(runs), None), settings.backbone, settings.image_size, hardware)
    segmenter.brightens = False  # Each row decides that for its detector and for SAM alike.
    return Predictor(DropInSam(segmenter, framing))


def _caveats(
    runner: DetectionRunner,
    positions: list[int],
    runs: dict[str, Checkpoint],
    known: dict[str, set[str | None]],
    progress: Progress,
) -> Iterator[str]:
    shards = runner.shards
    scored = take_fingerprints(shards, positions, runner.hardware, progress) if runs else []
    for name, run in runs.items():
        yield from about_overlap(name, run, shards, scored)
    yield from about_the_set(shards, len(positions))
    if not runner.has_labels:
        yield (
            f"There are no labels. Each detector's reference is what it finds in the {CLEAN} picture with a score of "
            f"{CONFIDENT} or more, so the scores are agreement with itself, not accuracy."
        )
        return
    for name, categories in known.items():
        unknown = [category.name for category in shards.manifest.categories if category.name not in categories]
        if unknown and name != BRIGHTENED:
            yield f"{name} has no class of these names, so it finds none of them:{bullets(unknown, 5)}"
