"""One step's forward pass, from a batch to its losses."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from lca.hardware import Hardware
from lca.modeling.backbones.base import Features
from lca.modeling.segmenter import Segmenter
from lca.settings import TrainSettings
from lca.training.batches import Batch
from lca.training.cache import ActivationCache
from lca.training.compiling import compile_with_dynamic_axis, compiler_works
from lca.training.losses import MaskLosses, distillation_loss, mask_losses


class Objective(nn.Module):
    """It is a module so that DistributedDataParallel can wrap it."""

    def __init__(self, model: Segmenter, settings: TrainSettings, hardware: Hardware, cache: ActivationCache) -> None:
        super().__init__()
        self.model, self.settings, self.hardware, self.cache = model, settings, hardware, cache
        self.decode: Callable[..., Any] = model.decode
        self.stock_decode: Callable[..., Any] = Segmenter(model.backbone).train().decode
        self.mask_losses: Callable[..., MaskLosses] = mask_losses

    def compile_parts(self, backend: Any = "inductor") -> None:
        """Blocks are compiled one by one, so that like blocks share their code. Prompts may be any number."""
        if not compiler_works(self.hardware.device, backend):
            return
        for module in (*self.model.backbone.blocks, *self.model.additions):
            module.compile(backend=backend, dynamic=False)
        self.decode = compile_with_dynamic_axis(self.decode, (0, 0), backend)
        self.stock_decode = compile_with_dynamic_axis(self.stock_decode, (0, 0), backend)
        self.mask_losses = compile_with_dynamic_axis(mask_losses, (1, 1, 0, 0, 0), backend)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """This process's part of each loss. The parts add up to means over the whole batch."""
        settings = self.settings
        features, teacher = self._encode(batch)
        zero = features[0].new_zeros((), dtype=torch.float32)
        own_counts = torch.stack([zero + len(batch.valid_pixels), zero + len(batch.targets)])
        all_pairs, all_objects = self.hardware.total(own_counts).clamp(min=1)

        sums = self._supervise(batch, features, teacher) if len(batch.targets) else self._no_supervision(zero)
        losses = {name: value / all_objects for name, value in sums._asdict().items()}
        losses["distillation"] = zero
        if teacher:
            on_clean, on_variant = distillation_loss(features, teacher).sum(1) / all_pairs
            losses["distillation"] = torch.lerp(on_variant, on_clean, settings.clean_weight)
        losses["total"] = (
            losses["segmentation"]
            + losses["iou_head"]
            + settings.consistency_weight * losses["consistency"]
            + settings.distillation_weight * losses["distillation"]
        )
        return losses

    def _encode(self, batch: Batch) -> tuple[Features, Features]:
        """The model's features of both streams and, for distillation, the stock features of the clean one."""
        model, backbone = self.model, self.model.backbone
        pairs = len(batch.valid_pixels)
        teacher_taps = backbone.feature_taps if self.settings.method_spec.distils else ()
        with self.hardware.autocast():
            clean_positions = model.frozen_positions.union(teacher_taps)
            clean = self.cache.fetch(batch.canvases[:pairs], batch.keys[:pairs], clean_positions)
            relit = self.cache.fetch(batch.canvases[pairs:], batch.keys[pairs:], model.frozen_positions)
            frozen_activations = {position: torch.cat([clean[position], relit[position]]) for position in relit}
            features = model.encode(batch.canvases, frozen_activations)
            teacher = backbone.neck([clean[position] for position in teacher_taps]) if teacher_taps else ()
        return features, teacher

    def _supervise(self, batch: Batch, features: Features, teacher: Features) -> MaskLosses:
        """Decode each prompt on the clean picture and on the variant, and compare the masks with the targets."""
        pairs, objects = len(batch.valid_pixels), len(batch.targets)
        in_both_streams = torch.cat([batch.pair_indices, batch.pair_indices + pairs])
        prompts_twice = batch.prompts.rows(torch.arange(objects, device=in_both_streams.device).repeat(2))
        with self.hardware.autocast():
            logits, ious = self.decode(_rows(features, in_both_streams), prompts_twice)
            with torch.no_grad():
                _, stock_ious = self.stock_decode(_rows(teacher or features, batch.pair_indices), batch.prompts)
        return self.mask_losses(
            logits.unflatten(0, (2, objects)),
            ious.unflatten(0, (2, objects)),
            stock_ious,
            batch.targets / 255,
            batch.valid_pixels[batch.pair_indices] / 255,
            multimask=self.settings.protocol_spec.is_multimask(batch.kind),
            clean_weight=self.settings.clean_weight,
        )

    def _no_supervision(self, zero: Tensor) -> MaskLosses:
        """Processes exchange every gradient, so pictures without objects must give a trained decoder one too."""
        touched = sum(0 * weights.sum() for weights in self.model.mask_decoder.parameters() if weights.requires_grad)
        return MaskLosses(segmentation=zero + touched, consistency=zero, iou_head=zero)


def _rows(features: Features, indices: Tensor) -> Features:
    return tuple(maps.index_select(0, indices) for maps in features)
