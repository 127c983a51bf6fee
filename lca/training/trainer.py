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
from lca.settings import RunOptions, TrainSettings
from lca.training.compiling import recompile_allowance
from lca.training.metrics import MetricsFile
from lca.training.optimizer import Optimizer
from lca.training.order import Order, shuffled
from lca.training.run_folder import RunFolder
from lca.training.selection import TrainingData
from lca.training.task import Task
from lca.training.unused import unused_settings
from lca.training.validation import Validation
from plap.errors import require
from plap.progress import Progress

log = logging.getLogger("lca")

PAIRS_PER_PROCESS = 4
_SAVE_SECONDS = 60
_LOG_STEPS = 10
# Of a larger set than this, a short run fingerprints only the samples that it reaches.
_ALWAYS_FINGERPRINTED = 5000


@dataclass
class Trainer:
    settings: TrainSettings
    data: TrainingData
    validation: Validation | None
    task: Task
    hardware: Hardware
    folder: RunFolder
    training_pictures: Fingerprints | None = None
    validation_pictures: Fingerprints | None = None

    def __post_init__(self) -> None:
        settings, processes = self.settings, self.hardware.world_size
        self.batch_size = settings.batch_size or PAIRS_PER_PROCESS * processes
        require(self.batch_size >= processes, f"--batch-size must be at least the {processes} processes.")
        examples = settings.epochs * len(self.data.rows) if settings.epochs else self.task.default_length
        self.steps = settings.steps or math.ceil(examples / self.batch_size)
        self.order = Order(
            self.data.sets, self.data.rows, settings, self.steps, self.batch_size, self.hardware.rank, processes
        )
        self.optimizer = Optimizer(self.task, self.hardware, self.steps)

    def identity(self) -> dict[str, Any]:
        """All that a resumed run must repeat."""
        identity = asdict(self.settings) | {
            "steps": self.steps,
            "epochs": None,
            "adapter_lr": self.settings.peak_adapter_lr,
            "clean_weight": self.settings.clean_share,
            "crop_size": self.settings.crop,
            "batch_size": self.batch_size,
            "base_weights": self.task.base.digest,
            "shards": [shards.identity[:16] for shards in self.data.sets],
            "val_shards": self.validation.shards.identity[:16] if self.validation else None,
        }
        return {name: value for name, value in identity.items() if name not in unused_settings(self.settings)}

    def train(self, inputs: dict[str, Any], options: RunOptions, progress: Progress) -> None:
        """Carry on from whatever the run folder holds. `inputs` says where the shards and base weights lay."""
        folder, hardware = self.folder, self.hardware
        first_step = folder.restore(self.task.weights(), self.optimizer)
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
            folder.save_state(self.task.weights(), self.optimizer, first_step)
            metrics = MetricsFile(folder.path, first_step + 1)
        trained = f"{sum(parameter.numel() for parameter in self.optimizer.parameters.values()):,}"
        log.info("Training %s parameters of %s on %d images.", trained, self.task.base.name, len(self.data.rows))
        log.info("Steps %d to %d, %d images each, on %s.", first_step + 1, self.steps, self.batch_size, hardware)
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
        batches = self.task.batches(self.order)
        validate_at = self.task.validation_steps(self.steps) if self.validation else set()
        recent_losses: list[dict[str, Tensor]] = []
        saved_at = time.monotonic()
        progress("Training", first_step, self.steps)
        for step, batch in enumerate(prefetch(batches, range(first_step, self.steps), hardware), first_step):
            self.task.model.train()
            self.task.before_step(step, self.steps)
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
                score = self._validate(metrics, done) if done in validate_at else None
                if hardware.is_first and (must_save or time.monotonic() - saved_at > _SAVE_SECONDS):
                    self._save(done, score)
                    saved_at = time.monotonic()
            progress("Training", done, self.steps)

    def _objective(self, first_step: int, options: RunOptions) -> nn.Module:
        objective = self.task.objective(self.order, first_step, options)
        if self.hardware.world_size == 1:
            return objective
        # The buffers are constants, and broadcasting a lone channels-last one would copy it onto itself.
        return nn.parallel.DistributedDataParallel(
            objective, broadcast_buffers=False, find_unused_parameters=self.task.skips_parameters
        )

    def _log(self, metrics: MetricsFile | None, recent_losses: list[dict[str, Tensor]], done: int) -> None:
        table = torch.stack([torch.stack(list(losses.values())) for losses in recent_losses])
        means = dict(zip(recent_losses[0], self.hardware.total(table.mean(0)).tolist(), strict=True))
        require(
            math.isfinite(means["total"]) and torch.nn.utils.get_total_norm(self.task.model.parameters()).isfinite(),
            f"The loss stopped being finite before step {done}. Lower the learning rates, or use --precision "
            "float32. Any checkpoints are from before that.",
        )
        if metrics:
            scalars = {f"loss/{name}": value for name, value in means.items()}
            scalars["schedule"] = self.task.schedule(done - 1, self.steps)
            metrics.add(scalars | self.task.scalars(), done)

    def _validate(self, metrics: MetricsFile | None, done: int) -> float:
        assert self.validation
        self.task.model.eval()
        # Validation is too short to repay compiling the blocks again.
        with torch.compiler.set_stance("force_eager"):
            scores = self.task.score(self.validation)
        mean = sum(scores.values()) / len(scores)
        if metrics:
            metrics.add(scores, done)
            log.info("Step %d: validation %s %.1f.", done, self.task.metric, 100 * mean)
        return mean

    def _save(self, done: int, score: float | None) -> None:
        description = Description(
            base=self.task.base,
            additions=self.task.config,
            method=self.settings.method,
            protocol=self.settings.protocol,
            image_size=self.task.image_size,
            step=done,
            steps=self.steps,
            validation_score=score,
            training_pictures=self.training_pictures,
            validation_pictures=self.validation_pictures,
        )
        self.folder.save(self.task.weights(), self.optimizer, description, validates=bool(self.validation))
