"""Tuning a whole detector on the shards' classes, with its family's own loss."""

from pathlib import Path

import torch
from torch import Tensor, nn

from lca.checkpoint import detector_run
from lca.evaluation.detection.figures import box_aps
from lca.hardware import Hardware
from lca.modeling.additions.base import ParameterGroup
from lca.modeling.detector.classes import class_key
from lca.modeling.detector.detector import Detector, Sizing
from lca.modeling.detector.pretrained import Pretrained
from lca.settings import DETECTOR_EPOCHS, DETECTOR_PICTURES, RunOptions, TrainSettings
from lca.training.detection.batches import DetectorBatch, DetectorBatches
from lca.training.order import Order
from lca.training.schedule import schedule
from lca.training.selection import TrainingData
from lca.training.task import Task
from lca.training.validation import Validation
from plap.errors import refuse_unused, require
from plap.grouping import grouped

SIZE_SCALE = 0.8
"""A detector that takes any size is used at this share of its own."""
WINDOW_SCALE = 0.75
"""It trains on windows at this share of that. Small ones are cheap, but it does worse far above its training size."""
BACKBONE_RATE = 0.4
"""The backbone has most to forget, so it gets only this share of `--detector-lr`."""
CLASS_RATE = 10.0
"""A new class has everything to learn, so the class heads get this many times `--detector-lr`."""
ADAPTING_SHARE = 0.8
"""The backbone is tuned for this share of a run."""
PULL_BACK = 0.6
"""A tuned backbone forgets real nights, so it then goes this far back to its pretrained weights, and is frozen."""
SETTLING_RATE = 0.6
"""The other layers settle on that average under a second schedule, at this share of the rates."""
_WEIGHT_DECAY = 1e-4


class DetectorTask(Task):
    metric = "box AP"
    skips_parameters = True
    model: Detector

    def __init__(self, settings: TrainSettings, data: TrainingData, source: str | Path, hardware: Hardware) -> None:
        self.settings = settings
        names = [category.name for shards in data.sets for category in shards.manifest.categories]
        require(not detector_run(source), f"{source} is a run, which cannot be tuned further. Name its base model.")
        pretrained = Pretrained.read(source)
        published = Sizing.of(pretrained.processor)
        size = settings.detector_size or round(published.height * (SIZE_SCALE if published.keeps_aspect else 1))
        self.model = Detector(pretrained, hardware, [alike[0] for alike in grouped(names, class_key)], size)
        self.base, sizing = self.model.base, self.model.sizing
        self.config = {"classes": self.model.classes}
        self.image_size = sizing.height
        self.default_length = round(max(DETECTOR_PICTURES, DETECTOR_EPOCHS * len(data.rows)))
        if sizing.keeps_aspect:
            self.window_sizing = sizing.with_side(settings.crop_size or round(WINDOW_SCALE * sizing.height))
        else:
            refuse_unused(f"{self.base.name}, which takes one size", crop_size=settings.crop_size)
            self.window_sizing = sizing
        _remove_dropout(self.model)
        backbone = [
            parameter
            for name, parameter in self.model.named_parameters()
            if ".backbone." in name and parameter.requires_grad
        ]
        self._pretrained_backbone = {parameter: parameter.detach().clone() for parameter in backbone}

    def weights(self) -> dict[str, Tensor]:
        return self.model.weights()

    def parameter_groups(self) -> list[ParameterGroup]:
        rates: dict[float, list[nn.Parameter]] = {}
        for parameter in self.model.parameters():
            if parameter.requires_grad:
                rates.setdefault(self._rate_factor(parameter) * self.settings.detector_lr, []).append(parameter)
        return [ParameterGroup(parameters, rate, _WEIGHT_DECAY) for rate, parameters in rates.items()]

    def _rate_factor(self, parameter: nn.Parameter) -> float:
        if any(parameter is head for head in self.model.class_parameters):
            return CLASS_RATE
        return BACKBONE_RATE if parameter in self._pretrained_backbone else 1

    def validation_steps(self, steps: int) -> set[int]:
        """Simulated nights cannot show what a tuned backbone has forgotten, so only later weights may be the best."""
        freeze_step = min(_freeze_step(steps), steps - 1)
        return {freeze_step + step for step in super().validation_steps(steps - freeze_step)}

    def schedule(self, step: int, steps: int) -> float:
        freeze_step = _freeze_step(steps)
        if step < freeze_step:
            return schedule(step, freeze_step)
        return SETTLING_RATE * schedule(step - freeze_step, steps - freeze_step)

    @torch.no_grad()
    def before_step(self, step: int, steps: int) -> None:
        freeze_step = _freeze_step(steps)
        for parameter, pretrained in self._pretrained_backbone.items():
            parameter.requires_grad_(step < freeze_step)
            if step == freeze_step:
                parameter.lerp_(pretrained, PULL_BACK)

    def batches(self, order: Order) -> DetectorBatches:
        return DetectorBatches(order, self.window_sizing, self.model.sizing, self.model.classes)

    def objective(self, order: Order, first_step: int, options: RunOptions) -> nn.Module:
        return _Objective(self.model)

    def score(self, validation: Validation) -> dict[str, float]:
        aps = box_aps(self.model, validation.shards, validation.positions)
        return {f"box_ap/{condition}": ap for condition, ap in aps.items()}


def _freeze_step(steps: int) -> int:
    return round(ADAPTING_SHARE * steps)


class _Objective(nn.Module):
    def __init__(self, model: Detector) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: DetectorBatch) -> dict[str, Tensor]:
        hardware = self.model.hardware
        # Seeding each step makes a resumed run repeat an unbroken one, and leaves the caller's random state alone.
        with torch.random.fork_rng(devices=[hardware.device] if hardware.is_cuda else []):
            torch.default_generator.manual_seed(batch.seed)
            if hardware.is_cuda:
                torch.cuda.default_generators[hardware.device.index].manual_seed(batch.seed)
            outputs = self.model(batch.images, batch.inside, batch.labels)
        losses = {"total": outputs.loss, "box": outputs.loss_dict["loss_bbox"], "giou": outputs.loss_dict["loss_giou"]}
        return {name: loss.float() / hardware.world_size for name, loss in losses.items()}


def _remove_dropout(model: nn.Module) -> None:
    """It is meant for hundreds of epochs, and only slows a short run. `transformers` keeps its rate as a number."""
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0
        elif isinstance(getattr(module, "dropout", None), float):
            vars(module)["dropout"] = 0.0
