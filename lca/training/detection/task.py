"""Tuning a whole detector on the shards' classes, with its family's own loss."""

from pathlib import Path

import torch
from torch import Tensor, nn

from lca.evaluation.detection.figures import box_aps
from lca.hardware import Hardware
from lca.modeling.additions.base import ParameterGroup
from lca.modeling.detector.classes import class_key
from lca.modeling.detector.detector import Detector, Sizing
from lca.modeling.detector.pretrained import Pretrained
from lca.settings import DEFAULT_EPOCHS, DETECTOR_PICTURES, RunOptions, TrainSettings
from lca.training.detection.batches import DetectorBatch, DetectorBatches
from lca.training.order import Order
from lca.training.schedule import schedule
from lca.training.selection import TrainingData
from lca.training.task import Task
from lca.training.validation import Validation
from plap.errors import refuse_unused
from plap.grouping import grouped

SIZE_SCALE, WINDOW_SCALE = 0.8, 0.75
"""A detector that takes any size is used at this share of its own, and trained on windows at this share of that.

Small windows are cheap, but a detector does worse on inputs far larger than those it was tuned on.
"""
BACKBONE_RATE, CLASS_RATE = 0.4, 10.0
"""Times `--detector-lr`: the backbone has most to forget, and a new class has everything to learn."""
ADAPTING_SHARE, PULL_BACK, SETTLING_RATE = 0.8, 0.6, 0.6
"""After the first share of a run, the backbone goes this far back towards its pretrained weights, and is frozen.

A tuned backbone forgets real nights, and an average of the two does better than either (Wortsman et al. 2022). The
rest of the run has a schedule of its own, at the last share of the rates, in which the heads settle on that average.
"""
_WEIGHT_DECAY = 1e-4


class DetectorTask(Task):
    metric = "box AP"
    skips_parameters = True
    model: Detector

    def __init__(self, settings: TrainSettings, data: TrainingData, source: str | Path, hardware: Hardware) -> None:
        self.settings = settings
        names = [category.name for shards in data.sets for category in shards.manifest.categories]
        pretrained = Pretrained.read(source)
        own = Sizing.of(pretrained.processor)
        size = settings.detector_size or round(own.height * (SIZE_SCALE if own.keeps_aspect else 1))
        self.model = Detector(pretrained, hardware, [alike[0] for alike in grouped(names, class_key)], size)
        self.base, sizing = self.model.base, self.model.sizing
        self.config = {"classes": self.model.classes}
        self.image_size = sizing.height
        self.default_length = round(max(DETECTOR_PICTURES, DEFAULT_EPOCHS * len(data.rows)) / ADAPTING_SHARE)
        if sizing.keeps_aspect:
            self.window_sizing = sizing.with_side(settings.crop_size or round(WINDOW_SCALE * sizing.height))
        else:
            refuse_unused(f"{self.base.name}, which takes one size", crop_size=settings.crop_size)
            self.window_sizing = sizing
        _remove_dropout(self.model)
        backbone = [own for name, own in self.model.named_parameters() if ".backbone." in name and own.requires_grad]
        self._pretrained_backbone = {parameter: parameter.detach().clone() for parameter in backbone}

    def weights(self) -> dict[str, Tensor]:
        return self.model.weights()

    def parameter_groups(self) -> list[ParameterGroup]:
        rates: dict[float, list[nn.Parameter]] = {}
        class_parameters = set(self.model.class_parameters)
        for parameter in self.model.parameters():
            if parameter.requires_grad:
                rate = (
                    CLASS_RATE
                    if parameter in class_parameters
                    else BACKBONE_RATE
                    if parameter in self._pretrained_backbone
                    else 1
                )
                rates.setdefault(rate * self.settings.detector_lr, []).append(parameter)
        return [ParameterGroup(parameters, rate, _WEIGHT_DECAY) for rate, parameters in rates.items()]

    def schedule(self, step: int, steps: int) -> float:
        turn = round(ADAPTING_SHARE * steps)
        return schedule(step, turn) if step < turn else SETTLING_RATE * schedule(step - turn, steps - turn)

    @torch.no_grad()
    def before_step(self, step: int, steps: int) -> None:
        turn = round(ADAPTING_SHARE * steps)
        for parameter, pretrained in self._pretrained_backbone.items():
            parameter.requires_grad_(step < turn)
            if step == turn:
                parameter.lerp_(pretrained, PULL_BACK)

    def batches(self, order: Order) -> DetectorBatches:
        return DetectorBatches(order, self.window_sizing, self.model.sizing, self.model.classes)

    def objective(self, order: Order, first_step: int, options: RunOptions) -> nn.Module:
        return _Objective(self.model)

    def score(self, validation: Validation) -> dict[str, float]:
        aps = box_aps(self.model, validation.shards, validation.positions)
        return {f"box_ap/{condition}": ap for condition, ap in aps.items()}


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
