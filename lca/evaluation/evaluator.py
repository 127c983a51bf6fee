"""`lca evaluate`: the stock model beside each trained one, on the same prompts."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from lca.checkpoint import BEST, Checkpoint, read_checkpoint
from lca.evaluation.average_precision import average_precisions
from lca.evaluation.external import ResultsFile
from lca.evaluation.outcome import DARK_LUMA, Evaluation, to_parquet
from lca.evaluation.scoring import Scoring, score_models
from lca.evaluation.summary import LEAST_IMAGES, STOCK, summarise
from lca.hardware import Hardware, choose_hardware, explaining_memory
from lca.modeling.backbone import Backbone
from lca.modeling.loading import load_backbone
from lca.modeling.segmenter import Segmenter
from lca.prompts import KINDS
from lca.settings import DEFAULT_BACKBONE, FULL_SIZE, PROTOCOLS
from plap.errors import require, require_choice
from plap.lighting.levels import load_levels
from plap.paths import user_path
from plap.progress import Progress, silent
from plap.records import CLEAN
from plap.saving import check_destination, save_file
from plap.shards.reader import ShardSet, open_shards
from plap.shards.rows import photographs_digest

log = logging.getLogger("lca")

Named = str | Path | Sequence[str | Path] | Mapping[str, str | Path]
"""Paths, shown under their last part; or a mapping from the names to show."""


@explaining_memory("Score fewer models at a time, or use a smaller --image-size.")
def evaluate(
    shards: str | Path,
    models: Named = (),
    *,
    results: Named = (),
    protocol: str = "standard",
    image_size: int | None = None,
    backbone: str | Path | None = None,
    severity: str | Iterable[str] | None = None,
    prompt: str | Iterable[str] | None = None,
    limit: int | None = None,
    seed: int = 0,
    ap: bool = False,
    json: str | Path | None = None,
    instances: str | Path | None = None,
    report: str | Path | None = None,
    device: str | None = None,
    precision: str = "auto",
    workers: int | None = None,
    progress: Progress = silent,
) -> Evaluation:
    """Score the stock backbone, each run in `models`, and each COCO results file in `results`.

    The arguments are the options of `lca evaluate`.
    """
    require_choice("--protocol", protocol, PROTOCOLS)
    require(limit is None or limit >= 1, "--limit must be at least 1.")
    shard_set = open_shards(shards)
    conditions = _pick("--severity", severity, [CLEAN, *shard_set.manifest.severities], _numbers(shard_set))
    conditions = [CLEAN, *(name for name in conditions if name != CLEAN)]
    kinds = _pick("--prompt", prompt, KINDS[protocol], {})
    index = shard_set.index()
    positions = [position for position, key in enumerate(index) if key.objects][:limit]
    require(positions, f"{shards} holds no labelled objects to score.")
    runs = name_paths(models, {STOCK})
    checkpoints = {name: read_checkpoint(path) for name, path in runs.items()}
    files = {name: ResultsFile(path, shard_set) for name, path in name_paths(results, {STOCK, *runs}).items()}
    for destination in (json, instances, report):
        check_destination(destination)

    hardware = choose_hardware(device, precision, distributed=True)
    base = _shared_backbone(list(checkpoints.values()), backbone, image_size, hardware)
    segmenters = {STOCK: Segmenter(base)} | {name: checkpoint.attach(base) for name, checkpoint in checkpoints.items()}
    caveats = list(_caveats(checkpoints, photographs_digest(index), protocol, base.image_size))
    if len(positions) < LEAST_IMAGES:
        caveats.append(f"Under {LEAST_IMAGES} images are too few for intervals.")
    for caveat in caveats:
        log.warning(caveat)
    log.info("Scoring %d images with %s at %d px on %s.", len(positions), base.base.name, base.image_size, hardware)

    scoring = Scoring(
        shard_set, base.framing(protocol), protocol, seed, conditions, kinds, keep_masks=ap or bool(report)
    )
    scores = score_models(segmenters, scoring, positions, hardware, workers, progress)
    scores = pa.concat_tables([scores, *(file.score(name, scores, scoring, hardware) for name, file in files.items())])
    dark = scores.filter((pc.field("clean_luma") < DARK_LUMA) & (pc.field("condition") == CLEAN))
    detections = {name: file.detections for name, file in files.items()}
    evaluation = Evaluation(
        settings={
            "dataset": shard_set.manifest.dataset,
            "split": shard_set.manifest.split,
            "shards": shard_set.identity[:16],
            "backbone": base.base.name,
            "protocol": protocol,
            "image_size": base.image_size,
            "seed": seed,
            "hardware": str(hardware),
            "caveats": caveats,
            "unprompted": list(files),
        },
        results=summarise(scores, conditions, seed),
        dark_results=summarise(dark, conditions, seed) if len(dark) else [],
        average_precision=average_precisions(shard_set, scores, detections, conditions) if scoring.keep_masks else [],
        instances=scores,
    )
    if hardware.is_first:
        if json:
            save_file(json, evaluation.to_json())
        if instances:
            save_file(instances, to_parquet(scores))
        if report:
            from lca.report.page import render_report  # plotting is slow to import

            save_file(report, render_report(evaluation, scoring, segmenters, hardware).encode())
    return evaluation


def _caveats(checkpoints: dict[str, Checkpoint], photographs: str, protocol: str, image_size: int) -> Iterator[str]:
    for name, checkpoint in checkpoints.items():
        run = checkpoint.description
        if photographs in run.trained_on:
            yield f"{name} was trained on these images, so its scores say nothing of new ones."
        elif photographs == run.chosen_on and checkpoint.path.name == BEST:
            yield f"{name} is the checkpoint that scored best on these images, which flatters it a little."
        if (run.protocol, run.image_size) != (protocol, image_size):
            yield f"{name} was trained at {run.image_size} px under the {run.protocol} protocol."


def _numbers(shards: ShardSet) -> dict[str, str]:
    """1 to 3, unless the set came from a levels file that numbers its own levels otherwise."""
    paper = load_levels()
    used = shards.manifest.settings.get("levels", {}).get("levels", {})
    return paper.numbered if used.keys() <= paper.levels.keys() else {}


def _pick(option: str, asked: str | Iterable[str] | None, known: Sequence[str], aliases: dict[str, str]) -> list[str]:
    if asked is None:
        return list(known)
    words = asked.split(",") if isinstance(asked, str) else asked
    wanted = [aliases.get(word, word) for word in (str(word).strip() for word in words)]
    for word in wanted or [""]:
        require_choice(option, word, known)
    return [name for name in known if name in wanted]


def name_paths(paths: Named, taken: set[str]) -> dict[str, str | Path]:
    if isinstance(paths, Mapping):
        require(not taken & paths.keys(), f"These names are taken: {', '.join(sorted(taken & paths.keys()))}.")
        return dict(paths)
    named: dict[str, str | Path] = {}
    for path in [paths] if isinstance(paths, str | Path) else dict.fromkeys(paths):
        whole = user_path(path).absolute()
        options = [whole.name if whole.is_dir() else whole.stem, f"{whole.parent.name}/{whole.name}", str(whole)]
        named[next((name for name in options if name not in taken and name not in named), str(whole))] = path
    return named


def _shared_backbone(
    checkpoints: list[Checkpoint], source: str | Path | None, image_size: int | None, hardware: Hardware
) -> Backbone:
    if not checkpoints:
        return load_backbone(source or DEFAULT_BACKBONE, FULL_SIZE if image_size is None else image_size, hardware)
    sizes = sorted({checkpoint.description.image_size for checkpoint in checkpoints})
    require(image_size or len(sizes) == 1, f"The models were trained at sizes {sizes}. Choose one with --image-size.")
    return checkpoints[0].load_backbone(hardware, source, image_size)
