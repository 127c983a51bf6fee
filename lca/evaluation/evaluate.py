"""`lca evaluate`: the stock model beside each trained one, on the same prompts."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lca.checkpoint import read_checkpoint
from lca.data.fingerprints import take_fingerprints
from lca.data.prompts import KINDS
from lca.evaluation import caveats
from lca.evaluation.average_precision import AveragePrecision, ScoredMask, average_precision
from lca.evaluation.outcome import DARK_LUMA, Evaluation, json_file, parquet_file, report_file, to_parquet
from lca.evaluation.results_file import ResultsFile, list_pictures
from lca.evaluation.scoring import Scoring, score_models
from lca.evaluation.summary import FULL_SIZE_STOCK, STOCK, summarise
from lca.hardware import choose_hardware, explaining_memory
from lca.modeling.backbones.base import Backbone
from lca.modeling.backbones.catalogue import load_backbone
from lca.modeling.segmenter import Segmenter
from lca.settings import DEFAULT_BACKBONE, FULL_SIZE, EvalSettings, HardwareOptions
from plap.errors import refuse_unused, require, require_choice
from plap.files import OutputFile, user_path
from plap.lighting.levels import load_levels
from plap.options import Words, one_or_several, split_words, take
from plap.pictures.masks import Rle
from plap.progress import Progress, silent
from plap.records import CLEAN
from plap.shards.reader import Shards, ShardSet, open_shards

log = logging.getLogger("lca")

Named = str | Path | Sequence[str | Path] | Mapping[str, str | Path]
"""Paths, shown under their last part; or a mapping from the names to show."""


@explaining_memory("Score fewer models at a time, or use a smaller --image-size.")
def evaluate(
    shards: Shards, models: Named = (), *, results: Named = (), progress: Progress = silent, **options: Any
) -> Evaluation:
    """Score the stock backbone, each run in `models`, and each COCO results file in `results`.

    `options` are the fields of `EvalSettings` and `HardwareOptions`.
    """
    hardware_options = take(HardwareOptions, options)
    settings = EvalSettings(**options)
    evaluator = _Evaluator(open_shards(shards, "val"), models, results, settings, hardware_options, progress)
    evaluation = evaluator.evaluate()
    if evaluator.hardware.is_first:
        evaluator.save(evaluation)
    return evaluation


class _Evaluator:
    """Making one checks every input and destination, so that nothing is refused after the scoring."""

    def __init__(
        self,
        shards: ShardSet,
        models: Named,
        results: Named,
        settings: EvalSettings,
        hardware_options: HardwareOptions,
        progress: Progress,
    ) -> None:
        self.shards, self.settings, self.progress, self.workers = shards, settings, progress, hardware_options.workers
        levels = _pick("--severity", settings.severity, [CLEAN, *shards.manifest.severities], _level_numbers(shards))
        self.conditions = [CLEAN, *(name for name in levels if name != CLEAN)]
        kinds = _pick("--prompt", settings.prompt, KINDS[settings.protocol], {})
        labelled = [position for position, key in enumerate(shards.index()) if key.objects]
        require(labelled, f"{shards} holds no labelled objects to score.")
        self.positions = labelled[: settings.limit]
        # Images without objects count for AP, as far into the set as --limit reaches.
        self.end = len(shards) if self.positions == labelled else self.positions[-1] + 1

        runs = name_paths(models, {STOCK, FULL_SIZE_STOCK})
        result_paths = name_paths(results, {STOCK, FULL_SIZE_STOCK, *runs})
        refuse_unused("no --results", image_ids=None if result_paths else settings.image_ids)
        self.outputs = _output_files(settings)
        self.checkpoints = {name: read_checkpoint(path) for name, path in runs.items()}
        pictures = list_pictures(shards) if result_paths else []
        self.files = {
            name: ResultsFile(path, shards, pictures, settings.image_ids) for name, path in result_paths.items()
        }

        self.hardware = choose_hardware(hardware_options.device, hardware_options.precision, distributed=True)
        self.backbone = self._load_backbone(settings.image_size)
        self.segmenters = {STOCK: Segmenter(self.backbone)}
        self.segmenters |= {name: checkpoint.attach(self.backbone) for name, checkpoint in self.checkpoints.items()}
        framing, keep_masks = self.backbone.framing(settings.protocol), settings.ap or bool(settings.report)
        self.scoring = Scoring(shards, framing, settings.protocol, settings.seed, self.conditions, kinds, keep_masks)

    def evaluate(self) -> Evaluation:
        notes = list(self._caveats())
        for note in notes:
            log.warning("%s", note)
        scores = self._score()
        conditions, seed = self.conditions, self.settings.seed
        dark = scores.filter((pc.field("clean_luma") < DARK_LUMA) & (pc.field("condition") == CLEAN))
        return Evaluation(
            settings={
                "dataset": self.shards.manifest.dataset,
                "split": self.shards.manifest.split,
                "shards": self.shards.identity[:16],
                "backbone": self.backbone.base.name,
                "protocol": self.settings.protocol,
                "image_size": self.backbone.image_size,
                "seed": seed,
                "hardware": str(self.hardware),
                "caveats": notes,
                "unprompted": list(self.files),
                "unmatched_detections": {name: file.unmatched for name, file in self.files.items()},
            },
            results=summarise(scores, conditions, seed),
            full_size_results=summarise(scores, conditions, seed, FULL_SIZE_STOCK) if self._adds_full_size else [],
            dark_results=summarise(dark, conditions, seed) if len(dark) else [],
            average_precision=self._average_precisions(scores) if self.scoring.keep_masks else [],
            instances=scores,
        )

    def save(self, evaluation: Evaluation) -> None:
        if "json" in self.outputs:
            self.outputs["json"].save(evaluation.to_json())
        if "instances" in self.outputs:
            self.outputs["instances"].save(to_parquet(evaluation.instances))
        if "report" in self.outputs:
            from lca.evaluation.report.page import render_report  # Plotting is slow to import.

            self.outputs["report"].save(
                render_report(evaluation, self.scoring, self.segmenters, self.hardware).encode()
            )

    @property
    def _adds_full_size(self) -> bool:
        return self.settings.full_size and self.backbone.image_size < FULL_SIZE

    def _load_backbone(self, image_size: int | None) -> Backbone:
        source, checkpoints = self.settings.backbone, list(self.checkpoints.values())
        if not checkpoints:
            return load_backbone(source or DEFAULT_BACKBONE, image_size or FULL_SIZE, self.hardware)
        sizes = sorted({checkpoint.description.image_size for checkpoint in checkpoints})
        require(
            image_size or len(sizes) == 1, f"The models were trained at sizes {sizes}. Choose one with --image-size."
        )
        return checkpoints[0].load_backbone(self.hardware, source, image_size)

    def _caveats(self) -> Iterator[str]:
        size = self.backbone.image_size
        if self.checkpoints:
            scored = take_fingerprints(self.shards, self.positions, self.hardware, self.workers, self.progress)
            for name, checkpoint in self.checkpoints.items():
                yield from caveats.about_a_run(name, checkpoint, self.shards, scored, self.settings.protocol, size)
        yield from caveats.about_the_set(self.shards, len(self.positions))
        if self.checkpoints or self.files:
            yield from caveats.about_the_size(size, self.settings)
        for name, file in self.files.items():
            if file.unmatched:
                yield f"{file.unmatched:,} detections of {name} are on images that are not in these shards."

    def _score(self) -> pa.Table:
        tables = [self._score_models(self.segmenters, self.scoring)]
        tables += [file.score(name, tables[0], self.scoring, self.hardware) for name, file in self.files.items()]
        if self._adds_full_size:
            backbone = self._load_backbone(FULL_SIZE)
            scoring = replace(self.scoring, framing=backbone.framing(self.settings.protocol))
            scores = self._score_models({FULL_SIZE_STOCK: Segmenter(backbone)}, scoring)
            # An image's luma differs a little with the size, and every model must find the same images dark.
            rows = pc.index_in(scores["sample"], tables[0]["sample"])
            column = scores.schema.get_field_index("clean_luma")
            tables.append(scores.set_column(column, "clean_luma", tables[0]["clean_luma"].take(rows)))
        return pa.concat_tables(tables)

    def _score_models(self, models: dict[str, Segmenter], scoring: Scoring) -> pa.Table:
        name, size = self.backbone.base.name, scoring.framing.image_size
        log.info("Scoring %d images with %s at %d px on %s.", len(self.positions), name, size, self.hardware)
        return score_models(models, scoring, self.positions, self.hardware, self.workers, self.progress)

    def _average_precisions(self, scores: pa.Table) -> list[AveragePrecision]:
        labels = {position: self.shards[position].instances for position in self.positions}
        rows = []
        for condition in self.conditions:
            for model in scores["model"].unique().to_pylist():
                if file := self.files.get(model):
                    # All of its masks count, also those on an image without objects.
                    shown = [own for own in file.pictures if own.condition == condition and own.position < self.end]
                    pictures = [(own.instances, file.masks.get((own.position, own.variant), [])) for own in shown]
                else:
                    own_rows = scores.filter((pc.field("model") == model) & (pc.field("condition") == condition))
                    pictures = [(labels[position], masks) for position, masks in _prompted_masks(own_rows, labels)]
                if any(not instance.is_crowd for instances, _ in pictures for instance in instances):
                    by_threshold = average_precision(pictures)
                    ap, ap50, ap75 = map(float, (by_threshold.mean(), by_threshold[0], by_threshold[5]))
                    rows.append(AveragePrecision(model=model, condition=condition, ap=ap, ap50=ap50, ap75=ap75))
        return rows


def _prompted_masks(scores: pa.Table, labels: Mapping[int, Any]) -> list[tuple[int, list[ScoredMask]]]:
    """For each picture, its sample's position and the masks, each in the category of the object that prompted it."""
    masks = defaultdict(list)
    for row in scores.filter(pc.field("mask").is_valid()).to_pylist():
        like = labels[row["sample"]][0].rle
        rle = Rle(like.height, like.width, row["mask"])
        masks[row["sample"], row["variant"]].append(ScoredMask(row["category"], rle, row["score"]))
    return [(position, found) for (position, _), found in masks.items()]


def _output_files(settings: EvalSettings) -> dict[str, OutputFile]:
    kinds = {"json": json_file, "instances": parquet_file, "report": report_file}
    outputs = {name: kind(path) for name, kind in kinds.items() if (path := getattr(settings, name))}
    paths = {output.path.resolve() for output in outputs.values()}
    require(len(paths) == len(outputs), "Give --json, --instances and --report each a file of its own.")
    return outputs


def _level_numbers(shards: ShardSet) -> dict[str, str]:
    """1 to 3, unless the set came from a levels file that numbers its own levels otherwise."""
    paper = load_levels()
    used = shards.manifest.settings.get("levels", {}).get("levels", {})
    return paper.numbered if used.keys() <= paper.levels.keys() else {}


def _pick(option: str, asked: Words | None, known: Sequence[str], aliases: dict[str, str]) -> list[str]:
    if asked is None:
        return list(known)
    wanted = [aliases.get(word, word) for word in split_words(asked)]
    for word in wanted or [""]:
        require_choice(option, word, known)
    return [name for name in known if name in wanted]


def name_paths(paths: Named, taken: set[str]) -> dict[str, str | Path]:
    if isinstance(paths, Mapping):
        require(not taken & paths.keys(), f"These names are taken: {', '.join(sorted(taken & paths.keys()))}.")
        return dict(paths)
    named: dict[str, str | Path] = {}
    for path in dict.fromkeys(one_or_several(paths)):
        whole = user_path(path).absolute()
        options = [whole.name if whole.is_dir() else whole.stem, f"{whole.parent.name}/{whole.name}", str(whole)]
        named[next((name for name in options if name not in taken and name not in named), str(whole))] = path
    return named
