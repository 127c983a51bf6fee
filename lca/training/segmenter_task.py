"""Training additions to a frozen SAM."""

from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor, nn

from lca.evaluation.samples import Scoring
from lca.evaluation.scoring import score_models
from lca.hardware import Hardware
from lca.modeling.additions.base import ParameterGroup
from lca.modeling.additions.catalogue import configure_additions
from lca.modeling.backbones.base import Backbone
from lca.modeling.backbones.loading import load_backbone
from lca.modeling.placement import Framing
from lca.modeling.segmenter import Segmenter
from lca.settings import DEFAULT_CROPS, DEFAULT_EPOCHS, FULL_SIZE, RunOptions, TrainSettings
from lca.training.batches import Batches
from lca.training.cache import ActivationCache
from lca.training.distillation import Distillation
from lca.training.objective import Objective
from lca.training.order import Order
from lca.training.selection import TrainingData
from lca.training.task import Task
from lca.training.validation import Validation
from plap.seeding import Draws

# Compiling takes about a minute and saves about 10 ms of each pair at 1024 px, so it pays from this many pairs.
_WORTH_COMPILING = 6000
# The activations of this many pairs × adapted blocks at 1024 px fit a small GPU.
_RECOMPUTE_ABOVE = 16


class SegmenterTask(Task):
    metric = "mIoU"
    model: Segmenter

    def __init__(self, settings: TrainSettings, data: TrainingData, source: str | Path, hardware: Hardware) -> None:
        self.settings, self.source, self.hardware = settings, source, hardware
        self.backbone = load_backbone(source, settings.crop or settings.image_size, hardware)
        self.base, self.image_size = self.backbone.base, settings.image_size
        self.config = dict(configure_additions(settings, self.backbone, data.has_masks))
        self.default_length = DEFAULT_CROPS if settings.crop else DEFAULT_EPOCHS * len(data.rows)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(Draws("weights", settings.seed).bits())
            self.model = Segmenter(self.backbone, self.config)

    def weights(self) -> dict[str, Tensor]:
        return self.model.state_dict(keep_vars=True)

    def parameter_groups(self) -> list[ParameterGroup]:
        return [group for addition in self.model.additions for group in addition.parameter_groups(self.settings)]

    def batches(self, order: Order) -> Batches:
        framing, size = self.backbone.framing(self.settings.protocol_spec), self.settings.image_size
        if not self.settings.crop:
            return Batches(order, framing)
        # Crops are cut at the scale at which the model is used.
        return Batches(order, Framing(size, size, framing.stretch), crop_canvas=self.backbone.canvas)

    def objective(self, order: Order, first_step: int, options: RunOptions) -> nn.Module:
        hardware, model = self.hardware, self.model
        # Work and memory are counted in pairs at 1024 px.
        load = order.batch_size / hardware.world_size * (self.backbone.canvas / FULL_SIZE) ** 2
        model.recompute = load * model.trained_block_count > _RECOMPUTE_ABOVE
        revisits = not self.settings.crop and (order.steps - first_step) * order.batch_size > len(order.rows)
        cache = ActivationCache(self.backbone, hardware, options.cache_gb if revisits else 0)
        kind = Distillation if self.settings.method_spec.distils else Objective
        objective = kind(model, self.settings, hardware, cache)
        is_long_gpu_run = hardware.is_cuda and order.steps * load >= _WORTH_COMPILING
        compiles = is_long_gpu_run if options.compile is None else options.compile
        if compiles:
            objective.compile_parts()
        return objective

    def score(self, validation: Validation) -> dict[str, float]:
        """The mIoU of each `condition/prompt kind`, on whole pictures."""
        model, protocol = self.model, self.settings.protocol_spec
        if self.settings.crop:
            model = Segmenter.restore(self._whole_backbone, self.config, model.state_dict())
        scoring = Scoring(validation.shards, model.backbone.framing(protocol), protocol)
        scores = score_models({"model": model}, scoring, validation.positions, self.hardware)
        rows = scores.group_by(["condition", "prompt"], use_threads=False).aggregate([("iou", "mean")]).to_pylist()
        return {f"miou/{row['condition']}/{row['prompt']}": row["iou_mean"] for row in rows}

    @cached_property
    def _whole_backbone(self) -> Backbone:
        return load_backbone(self.source, self.settings.image_size, self.hardware)

    def scalars(self) -> dict[str, float]:
        return {name: value for addition in self.model.additions for name, value in addition.scalars().items()}
