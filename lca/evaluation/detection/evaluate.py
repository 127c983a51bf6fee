"""`lca evaluate --detector`: each detector beside the untuned one, by light and category."""

import logging
from collections.abc import Iterator

from lca.checkpoint import Checkpoint, detector_run
from lca.data.fingerprints import take_fingerprints
from lca.evaluation.caveats import about_overlap, about_the_set
from lca.evaluation.detection.figures import Scorer
from lca.evaluation.detection.outcome import DetectorEvaluation
from lca.evaluation.detection.scenes import CONFIDENT, Contender, Survey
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
    conditions = choose_conditions([shards], settings.severity)[0 if has_labels else 1 :]
    require(conditions, f"{shards} holds no labelled objects to score, and no pairs to compare.")
    positions = list(range(len(shards)))[: settings.limit]
    contenders, runs = _load_contenders(settings.detector or (), hardware)
    predictor = _load_predictor(models, settings, hardware)
    survey = Survey(
        contenders=contenders,
        shards=shards,
        hardware=hardware,
        has_labels=has_labels,
        conditions=conditions,
        predictor=predictor,
    )
    known = {name: set(map(survey.category_of, own.detector.classes)) for name, own in contenders.items()}
    caveats = list(_caveats(survey, positions, runs, known, progress))
    for caveat in caveats:
        log.warning("%s", caveat)

    stock = contenders[STOCK].detector
    log.info("Scoring %d images with %s on %s.", len(positions), stock.base.name, hardware)
    scenes = survey.scenes(positions, progress)
    min_score = MIN_DETECTION_SCORE if settings.min_score is None else settings.min_score
    scorer = Scorer(
        models=[name for name in contenders if name != BRIGHTENED or any(scene.is_brightened for scene in scenes)],
        has_masks=predictor is not None,
        min_score=min_score,
        seed=settings.seed,
        shared_categories={name for name in set.intersection(*known.values()) if name and has_labels},
    )
    by_light = [[scene for scene in scenes if scene.condition == condition] for condition in conditions]
    tables = [scorer.scores(own) for own in by_light if own]
    evaluation = DetectorEvaluation(
        settings={
            "dataset": shards.manifest.dataset,
            "split": shards.manifest.split,
            "shards": shards.identity[:16],
            "images": len(positions),
            "detector": stock.base.name,
            "detector_sizes": {name: own.detector.sizing.height for name, own in contenders.items()},
            "backbone": predictor.segmenter.backbone.base.name if predictor else None,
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


def _load_contenders(sources: Named, hardware: Hardware) -> tuple[dict[str, Contender], dict[str, Checkpoint]]:
    """The stock detector is the first one named, or the one that it was tuned from."""
    named = name_paths(sources, {*UNTRAINED})
    runs = {name: run for name, source in named.items() if (run := detector_run(source))}
    first = next(iter(named))
    stock = Detector(runs[first].read_pretrained() if first in runs else Pretrained.read(named.pop(first)), hardware)
    contenders = {STOCK: Contender(stock, brightens=False), BRIGHTENED: Contender(stock, brightens=True)}
    for name, source in named.items():
        detector = runs[name].load_detector(hardware) if name in runs else Detector(Pretrained.read(source), hardware)
        contenders[name] = Contender(detector, brightens=True)
    return contenders, runs


def _load_predictor(models: Named, settings: EvalSettings, hardware: Hardware) -> Predictor | None:
    runs = list(name_paths(models, set()).values())
    if settings.boxes_only:
        refuse_unused("--boxes-only", model=bool(runs), backbone=settings.backbone, image_size=settings.image_size)
        return None
    require(len(runs) < 2, "With --detector, give at most one --model. It makes the masks for every detector.")
    segmenter, framing = load_segmenter(next(iter(runs), None), settings.backbone, settings.image_size, hardware)
    segmenter.brightens = False  # Each contender decides that for both of its models.
    return Predictor(DropInSam(segmenter, framing))


def _caveats(
    survey: Survey,
    positions: list[int],
    runs: dict[str, Checkpoint],
    known: dict[str, set[str | None]],
    progress: Progress,
) -> Iterator[str]:
    shards = survey.shards
    scored = take_fingerprints(shards, positions, survey.hardware, progress) if runs else []
    for name, run in runs.items():
        yield from about_overlap(name, run, shards, scored)
    yield from about_the_set(shards, len(positions))
    if not survey.has_labels:
        yield (
            f"There are no labels. Each detector's reference is what it finds in the {CLEAN} picture with a score of "
            f"{CONFIDENT} or more, so the scores are agreement with itself, not accuracy."
        )
        return
    for name, categories in known.items():
        unknown = [own.name for own in shards.manifest.categories if own.name not in categories]
        if unknown and name != BRIGHTENED:
            yield f"{name} has no class of these names, so it finds none of them:{bullets(unknown, 5)}"
