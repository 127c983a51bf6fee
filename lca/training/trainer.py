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
from lca.hardware import Hardware
from lca.modeling.additions.catalogue import configure_additions, unused_settings
from lca.modeling.backbones.base import Backbone
from lca.modeling.placement import Framing
from lca.modeling.segmenter import Segmenter
from lca.settings import DEFAULT_CROPS, DEFAULT_EPOCHS, FULL_SIZE, RunOptions, TrainSettings
from lca.training.batches import Batches, shuffled
from lca.training.cache import ActivationCache
from lca.training.compiling import recompile_allowance
from lca.training.distillation import Distillation
from lca.training.metrics import MetricsFile
from lca.training.objective import Objective
from lca.training.optimizer import Optimizer, schedule
from lca.training.run_folder import RunFolder
from lca.training.selection import TrainingData
from lca.training.validation import Validation, validation_steps
from plap.errors import require
from plap.progress import Progress
from plap.seeding import Draws
from plap.shards.rows import photographs_digest

log = logging.getLogger("lca")

PAIRS_PER_PROCESS = 4
_SAVE_SECONDS = 60
_LOG_STEPS = 10
# Of a larger set than this, a short run fingerprints only the samples that it reaches.
_ALWAYS_FINGERPRINTED = 5000
# Compiling takes about a minute and saves about 10 ms of each pair at 1024 px, so it pays from this many pairs.
_WORTH_COMPILING = 6000
# The activations of this many pairs × adapted blocks at 1024 px fit a small GPU.
_RECOMPUTE_ABOVE = 16


@dataclass
class Trainer:
    settings: TrainSettings
    data: TrainingData
    validation: Validation | None
    backbone: Backbone
    """At the size of what it is trained on, which may be crops."""
    hardware: Hardware
    folder: RunFolder
    training_pictures: Fingerprints | None = None
    validation_pictures: Fingerprints | None = None

    def __post_init__(self) -> None:
        settings, processes = self.settings, self.hardware.world_size
        self.batch_size = settings.batch_size or PAIRS_PER_PROCESS * processes
        require(self.batch_size >= processes, f"--batch-size must be at least the {processes} processes.")
        pairs = (settings.epochs or DEFAULT_EPOCHS) * len(self.data.rows)
        if settings.crop and not settings.epochs:
            pairs = DEFAULT_CROPS
        self.steps = settings.steps or math.ceil(pairs / self.batch_size)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(Draws("weights", settings.seed).bits())
            self.model = Segmenter(self.backbone, configure_additions(settings, self.backbone, self.data.has_masks))
        self.optimizer = Optimizer(self.model, settings, self.hardware, self.steps)

    def identity(self) -> dict[str, Any]:
        """All that a resumed run must repeat."""
        identity = asdict(self.settings) | {
            "steps": self.steps,
            "epochs": None,
            "adapter_lr": self.settings.peak_adapter_lr,
            "clean_weight": self.settings.clean_share,
            "crop_size": self.settings.crop,
            "batch_size": self.batch_size,
            "base_weights": self.backbone.base.digest,
            "shards": [shards.identity[:16] for shards in self.data.sets],
            "val_shards": self.validation.shards.identity[:16] if self.validation else None,
        }
        return {name: value for name, value in identity.items() if name not in unused_settings(self.settings)}

    def train(self, inputs: dict[str, Any], options: RunOptions, progress: Progress) -> None:
        """Carry on from whatever the run folder holds. `inputs` says where the shards and base weights lay."""
        folder, hardware = self.folder, self.hardware
        first_step = folder.restore(self.model, self.optimizer)
        damaged = folder.unusable_checkpoints(validates=bool(self.validation))
        # This also makes every process read the folder before the first one writes to it.
        steps_seen = set(hardware.gather(first_step))
        require(len(steps_seen) == 1, f"Put --out on a disk that every node sees: {folder.path} differs.")
        if first_step == self.steps and not damaged:
            log.info("%s is already trained.", folder.path)
            return

        self._fingerprint(progress)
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
        trained = f"{sum(parameter.numel() for parameter in self.model.parameters()):,}"
        log.info("Training %s parameters of %s on %d images.", trained, self.backbone.base.name, len(self.data.rows))
        log.info("Steps %d to %d, %d pairs each, on %s.", first_step + 1, self.steps, self.batch_size, hardware)
        with recompile_allowance():
            self._loop(first_step, metrics, options, progress)

    def _fingerprint(self, progress: Progress) -> None:
        reached = max(self.steps * self.batch_size, _ALWAYS_FINGERPRINTED)
        rows = shuffled(self.data.rows, self.settings.seed, epoch=0)[:reached].tolist()
        seen = []
        for set_number, shards in enumerate(self.data.sets):
            positions = sorted(position for number, position in rows if number == set_number)
            seen += take_fingerprints(shards, positions, self.hardware, progress)
        self.training_pictures = Fingerprints.of(seen)
        if self.validation:
            self.validation_pictures = self.validation.fingerprint(self.training_pictures, progress)

    def _loop(self, first_step: int, metrics: MetricsFile | None, options: RunOptions, progress: Progress) -> None:
        hardware = self.hardware
        objective = self._objective(first_step, options)
        batches = Batches(
            self.data.sets,
            self.data.rows,
            self.settings,
            self._framing(),
            steps=self.steps,
            batch_size=self.batch_size,
            rank=hardware.rank,
            world_size=hardware.world_size,
            crop_canvas=self.backbone.canvas if self.settings.crop else None,
        )
        validate_at = validation_steps(self.steps) if self.validation else set()
        recent_losses: list[dict[str, Tensor]] = []
        saved_at = time.monotonic()
        progress("Training", first_step, self.steps)
        for step, batch in enumerate(prefetch(batches, range(first_step, self.steps), hardware), first_step):
            self.model.train()
            losses = objective(batch.to(hardware.device))
            # DistributedDataParallel averages the gradients, and the processes' parts must add up.
            self.optimizer.step(losses["total"] * hardware.world_size, step)
            recent_losses.append({name: value.detach() for name, value in losses.items()})

            done = step + 1
            must_save = done in validate_at or done == self.steps or done % (options.save_every or self.steps) == 0
            # Reading a loss makes the CPU wait for the GPU, so it is not done at every step.
            if must_save or done % _LOG_STEPS == 0:
                self._log(metrics, recent_losses, done)
                recent_losses.clear()
                miou = self._validate(metrics, done) if done in validate_at else None
                if hardware.is_first and (must_save or time.monotonic() - saved_at > _SAVE_SECONDS):
                    self._save(done, miou)
                    saved_at = time.monotonic()
            progress("Training", done, self.steps)

    def _framing(self) -> Framing:
        """How a whole picture is placed when the model is used. Crops are cut at that scale."""
        own, size = self.backbone.framing(self.settings.protocol_spec), self.settings.image_size
        return Framing(size, size, own.stretch) if self.settings.crop else own

    def _objective(self, first_step: int, options: RunOptions) -> nn.Module:
        hardware, model = self.hardware, self.model
        # Work and memory are counted in pairs at 1024 px.
        load = self.batch_size / hardware.world_size * (self.backbone.canvas / FULL_SIZE) ** 2
        model.recompute = load * model.trained_block_count > _RECOMPUTE_ABOVE
        revisits = not self.settings.crop and (self.steps - first_step) * self.batch_size > len(self.data.rows)
        cache = ActivationCache(self.backbone, hardware, options.cache_gb if revisits else 0)
        kind = Distillation if self.settings.method_spec.distils else Objective
        objective = kind(model, self.settings, hardware, cache)
        is_long_gpu_run = hardware.is_cuda and self.steps * load >= _WORTH_COMPILING
        if is_long_gpu_run if options.compile is None else options.compile:
            objective.compile_parts()
        if hardware.world_size == 1:
            return objective
        # The buffers are constants, and broadcasting a lone channels-last one would copy it onto itself.
        return nn.parallel.DistributedDataParallel(objective, broadcast_buffers=False)

    def _log(self, metrics: MetricsFile | None, recent_losses: list[dict[str, Tensor]], done: int) -> None:
        table = torch.stack([torch.stack(list(losses.values())) for losses in recent_losses])
        means = dict(zip(recent_losses[0], self.hardware.total(table.mean(0)).tolist(), strict=True))
        require(
            math.isfinite(means["total"]) and torch.nn.utils.get_total_norm(self.model.parameters()).isfinite(),
            f"The loss stopped being finite before step {done}. Lower the learning rates, or use --precision "
            "float32. Any checkpoints are from before that.",
        )
        if metrics:
            scalars = {f"loss/{name}": value for name, value in means.items()}
            scalars["schedule"] = schedule(done - 1, self.steps)
            for addition in self.model.additions:
                scalars |= addition.scalars()
            metrics.add(scalars, done)

    def _validate(self, metrics: MetricsFile | None, done: int) -> float:
        """The mean of the mIoUs of every condition and prompt kind."""
        assert self.validation
        mious = self.validation.score(self.model)
        mean = sum(mious.values()) / len(mious)
        if metrics:
            metrics.add({f"miou/{name}": miou for name, miou in mious.items()}, done)
            log.info("Step %d: validation mIoU %.1f.", done, 100 * mean)
        return mean

    def _save(self, done: int, miou: float | None) -> None:
        description = Description(
            base=self.backbone.base,
            additions=self.model.config,
            method=self.settings.method,
            protocol=self.settings.protocol,
            image_size=self.settings.image_size,
            step=done,
            steps=self.steps,
            validation_miou=miou,
            trained_on=self.data.digests,
            chosen_on=photographs_digest(self.validation.shards.index()) if self.validation else None,
            training_pictures=self.training_pictures,
            validation_pictures=self.validation_pictures,
        )
        self.folder.save(self.model, self.optimizer, description, validates=bool(self.validation))
