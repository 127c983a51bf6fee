"""The training loop."""

import logging
import math
import time
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor, nn

from lca.checkpoint import Description
from lca.data.fingerprints import Fingerprints, take_fingerprints
from lca.data.prefetch import prefetch
from lca.evaluation.scoring import Scoring, score_models
from lca.hardware import Hardware
from lca.modeling.additions.adapter import Adapter
from lca.modeling.backbones.base import Backbone
from lca.modeling.segmenter import Additions, Segmenter
from lca.settings import DEFAULT_EPOCHS, RunOptions, TrainSettings
from lca.training.batches import Batches, shuffled
from lca.training.cache import ConstantCache
from lca.training.metrics import MetricsFile
from lca.training.objective import Objective
from lca.training.optimizer import Optimizer, schedule
from lca.training.run_folder import RunFolder
from lca.training.selection import TrainingData, refuse_shared
from plap.errors import bullets, require
from plap.progress import Progress
from plap.seeding import Draws
from plap.shards.reader import ShardSet
from plap.shards.rows import photographs_digest

log = logging.getLogger("lca")

PAIRS_PER_PROCESS = 4
VALIDATIONS = 5
VALIDATION_IMAGES = 200
_ALWAYS_FINGERPRINTED = 5000  # Of a larger set, a short run records only the samples that it reaches.
_SAVE_SECONDS = 60
_LOG_STEPS = 10
_WORTH_COMPILING = 6000  # pairs at 1024 px: compiling takes about a minute and saves about 10 ms of each
_RECOMPUTE_ABOVE = 16  # pairs × adapted blocks at 1024 px whose activations fit the memory targets


def additions_for(settings: TrainSettings, backbone: Backbone, has_masks: bool = True) -> Additions:
    recipe = settings.recipe
    usual_blocks = len(backbone.adaptable) if recipe.blocks is None else recipe.blocks
    return Additions(
        blocks=(settings.blocks or usual_blocks) if usual_blocks else 0,
        adapter=settings.adapter,
        front=recipe.front,
        decoder=recipe.tunes_decoder and has_masks,
    )


def _validation_positions(validation: ShardSet) -> list[int]:
    labelled = [position for position, key in enumerate(validation.index()) if key.objects]
    return labelled[:: math.ceil(len(labelled) / VALIDATION_IMAGES)]


@dataclass
class Trainer:
    settings: TrainSettings
    data: TrainingData
    validation: ShardSet | None
    backbone: Backbone
    hardware: Hardware
    folder: RunFolder
    training_pictures: Fingerprints | None = None
    validation_pictures: Fingerprints | None = None

    def __post_init__(self) -> None:
        settings, processes = self.settings, self.hardware.world_size
        self.batch_size = settings.batch_size or PAIRS_PER_PROCESS * processes
        require(self.batch_size >= processes, f"--batch-size must be at least the {processes} processes.")
        pairs = (settings.epochs or DEFAULT_EPOCHS) * len(self.data.rows)
        self.steps = settings.steps or math.ceil(pairs / self.batch_size)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(Draws("weights", settings.seed).bits())
            self.model = Segmenter(self.backbone, additions_for(settings, self.backbone, self.data.has_masks))
        for module in self.model.modules():
            if settings.recipe.opens_gates and isinstance(module, Adapter):
                module.open_gates()
        self.optimizer = Optimizer(self.model, settings, self.hardware, self.steps)

    def identity(self) -> dict[str, Any]:
        identity = asdict(self.settings) | {
            "steps": self.steps,
            "epochs": None,
            "adapter_lr": self.settings.peak_adapter_lr,
            "batch_size": self.batch_size,
            "base_weights": self.backbone.base.digest,
            "shards": [shards.identity[:16] for shards in self.data.sets],
            "val_shards": None if self.validation is None else self.validation.identity[:16],
        }
        return {name: value for name, value in identity.items() if name not in self.settings.unused_fields}

    def train(self, inputs: dict[str, Any], workers: int | None, options: RunOptions, progress: Progress) -> None:
        """Carry on from whatever the run folder holds. `inputs` says where the shards and base weights lay."""
        folder, hardware = self.folder, self.hardware
        first_step = folder.restore(self.model, self.optimizer)
        damaged = folder.unusable_checkpoints(validates=self.validation is not None)
        # This also makes every process read the folder before the first one writes to it.
        steps_seen = set(hardware.gather(first_step))
        require(len(steps_seen) == 1, f"Put --out on a disk that every node sees: {folder.path} differs.")
        if first_step == self.steps and not damaged:
            log.info("%s is already trained.", folder.path)
            return

        self._fingerprint(workers, progress)
        if damaged and hardware.is_first:
            log.warning("%s was damaged, and is written again from the resume state.", " and ".join(damaged))
            self._save(first_step, None)
        if first_step == self.steps:
            return
        metrics = None
        if hardware.is_first:
            folder.begin(self.identity(), inputs)
            folder.save_state(self.model, self.optimizer, first_step)
            metrics = MetricsFile(folder.path, first_step + 1)
        self._loop(first_step, metrics, workers, options, progress)

    def _fingerprint(self, workers: int | None, progress: Progress) -> None:
        reached = max(self.steps * self.batch_size, _ALWAYS_FINGERPRINTED)
        rows = shuffled(self.data.rows, self.settings.seed, epoch=0)[:reached]
        seen = []
        for number, shards in enumerate(self.data.sets):
            positions = sorted(rows[rows[:, 0] == number, 1].tolist())
            seen += take_fingerprints(shards, positions, self.hardware, workers, progress)
        self.training_pictures = Fingerprints.of(seen)
        if self.validation is not None:
            positions = _validation_positions(self.validation)
            held_out = take_fingerprints(self.validation, positions, self.hardware, workers, progress)
            self.validation_pictures = Fingerprints.of(held_out)
            identical, similar = self.training_pictures.overlap(held_out)
            refuse_shared(identical, self.validation)
            if similar:
                log.warning(
                    "%d validation images have near-duplicates in training:%s", len(similar), bullets(similar, 3)
                )

    def _loop(
        self, first_step: int, metrics: MetricsFile | None, workers: int | None, options: RunOptions, progress: Progress
    ) -> None:
        hardware = self.hardware
        trained = sum(parameter.numel() for parameter in self.model.parameters())
        log.info(
            "Training %s parameters of %s on %d images: steps %d to %d, %d pairs each, on %s.",
            *(f"{trained:,}", self.backbone.base.name, len(self.data.rows)),
            *(first_step + 1, self.steps, self.batch_size, hardware),
        )
        objective = self._objective(first_step, options.cache_gb, options.compile)
        batches = Batches(
            self.data.sets,
            self.data.rows,
            self.settings,
            self.backbone.framing(self.settings.protocol),
            steps=self.steps,
            batch_size=self.batch_size,
            share=slice(hardware.rank, None, hardware.world_size),
        )
        validate_at = {math.ceil(self.steps * part / VALIDATIONS) for part in range(1, VALIDATIONS + 1)}
        recent: list[dict[str, Tensor]] = []
        saved = time.monotonic()
        progress("Training", first_step, self.steps)
        for step, batch in enumerate(prefetch(batches, range(first_step, self.steps), hardware, workers), first_step):
            self.model.train()
            losses = objective(batch.to(hardware.device))
            # DistributedDataParallel averages the gradients, and the processes' parts must add up.
            self.optimizer.step(losses["total"] * hardware.world_size, step)
            recent.append({name: value.detach() for name, value in losses.items()})

            done = step + 1
            validates = self.validation is not None and done in validate_at
            must_save = validates or done == self.steps or done % (options.save_every or self.steps) == 0
            if must_save or done % _LOG_STEPS == 0:  # reading a loss makes the processor wait for the card
                self._log(metrics, recent, done)
                miou = self._validate(metrics, done, workers) if validates else None
                if hardware.is_first and (must_save or time.monotonic() - saved > _SAVE_SECONDS):
                    self._save(done, miou)
                    saved = time.monotonic()
            progress("Training", done, self.steps)

    def _objective(self, first_step: int, cache_gb: float | None, compile: bool | None) -> nn.Module:
        hardware, model = self.hardware, self.model
        local_pairs = self.batch_size / hardware.world_size
        area = (self.backbone.canvas / 1024) ** 2
        model.recompute = local_pairs * area * len(model.adapters) > _RECOMPUTE_ABOVE
        revisits = (self.steps - first_step) * self.batch_size > len(self.data.rows)
        cache = ConstantCache(self.backbone, hardware, cache_gb if revisits else 0)
        objective = Objective(model, self.settings, hardware, cache)
        if compile is None:
            compile = hardware.is_cuda and self.steps * local_pairs * area >= _WORTH_COMPILING
        if compile:
            objective.compile_parts()
        return nn.parallel.DistributedDataParallel(objective) if hardware.world_size > 1 else objective

    def _log(self, metrics: MetricsFile | None, recent: list[dict[str, Tensor]], done: int) -> None:
        table = torch.stack([torch.stack(list(losses.values())) for losses in recent])
        means = dict(zip(recent[0], self.hardware.total(table.mean(0)).tolist(), strict=True))
        recent.clear()
        require(
            math.isfinite(means["total"]) and torch.nn.utils.get_total_norm(self.model.parameters()).isfinite(),
            f"The loss stopped being finite before step {done}. Lower the learning rates, or use --precision "
            "float32. Any checkpoints are from before that.",
        )
        if metrics:
            scalars = {f"loss/{name}": value for name, value in means.items()}
            scalars["schedule"] = schedule(done - 1, self.steps)
            for index, adapter in self.model.adapters.items():
                scalars[f"gate/block_{index}"] = adapter.get_parameter("gamma").sigmoid().item()
            metrics.add(scalars, done)

    def _validate(self, metrics: MetricsFile | None, done: int, workers: int | None) -> float:
        """The mean of the mIoUs of every condition and prompt kind."""
        assert self.validation is not None
        spread = _validation_positions(self.validation)
        scoring = Scoring(self.validation, self.backbone.framing(self.settings.protocol), self.settings.protocol)
        with torch.compiler.set_stance("force_eager"):  # too short to repay compiling again
            scores = score_models({"model": self.model.eval()}, scoring, spread, self.hardware, workers)
        rows = scores.group_by(["condition", "prompt"], use_threads=False).aggregate([("iou", "mean")]).to_pylist()
        miou = sum(row["iou_mean"] for row in rows) / len(rows)
        if metrics:
            metrics.add({f"miou/{row['condition']}/{row['prompt']}": row["iou_mean"] for row in rows}, done)
            log.info("Step %d: validation mIoU %.1f.", done, 100 * miou)
        return miou

    def _save(self, done: int, miou: float | None) -> None:
        description = Description(
            base=self.backbone.base,
            additions=self.model.additions,
            method=self.settings.method,
            protocol=self.settings.protocol,
            image_size=self.settings.image_size,
            step=done,
            steps=self.steps,
            validation_miou=miou,
            trained_on=self.data.digests,
            chosen_on=None if self.validation is None else photographs_digest(self.validation.index()),
            training_pictures=self.training_pictures,
            validation_pictures=self.validation_pictures,
        )
        self.folder.save(self.model, self.optimizer, description, validates=self.validation is not None)
