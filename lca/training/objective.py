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
from lca.training.losses import MaskLosses, mask_losses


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
        features = self._encode(batch)
        losses, _ = self._supervised_losses(batch, features, features)
        total = losses["segmentation"] + losses["iou_head"] + self.settings.consistency_weight * losses["consistency"]
        return losses | {"total": total}

    def _encode(self, batch: Batch) -> Features:
        with self.hardware.autocast():
            frozen_activations = self.cache.fetch(batch.canvases, batch.keys, self.model.frozen_positions)
            return self.model.encode(batch.canvases, frozen_activations)

    def _supervised_losses(self, batch: Batch, features: Features, clean: Features) -> tuple[dict[str, Tensor], Tensor]:
        """The losses on the labels, and the number of pairs in all processes."""
        zero = features[0].new_zeros((), dtype=torch.float32)
        own_counts = torch.stack([zero + len(batch.valid_pixels), zero + len(batch.targets)])
        all_pairs, all_objects = self.hardware.total(own_counts).clamp(min=1)
        sums = self._supervise(batch, features, clean) if len(batch.targets) else self._no_supervision(zero)
        return {name: value / all_objects for name, value in sums._asdict().items()}, all_pairs

    def _supervise(self, batch: Batch, features: Features, clean: Features) -> MaskLosses:
        """Decode each prompt in each stream of `features`, and compare the masks with the targets."""
        pairs, objects = len(batch.valid_pixels), len(batch.targets)
        streams = len(features[0]) // pairs
        in_each_stream = torch.cat([batch.pair_indices + stream * pairs for stream in range(streams)])
        prompts = batch.prompts.rows(torch.arange(objects, device=in_each_stream.device).repeat(streams))
        with self.hardware.autocast():
            logits, ious = self.decode(rows_of(features, in_each_stream), prompts)
            with torch.no_grad():
                _, stock_ious = self.stock_decode(rows_of(clean, batch.pair_indices), batch.prompts)
        return self.mask_losses(
            logits.unflatten(0, (streams, objects)),
            ious.unflatten(0, (streams, objects)),
            stock_ious,
            batch.targets / 255,
            batch.valid_pixels[batch.pair_indices] / 255,
            multimask=self.settings.protocol_spec.is_multimask(batch.kind),
            clean_weight=self.settings.clean_share,
        )

    def _no_supervision(self, zero: Tensor) -> MaskLosses:
        """Processes exchange every gradient, so pictures without objects must give a trained decoder one too."""
        touched = sum(0 * weights.sum() for weights in self.model.mask_decoder.parameters() if weights.requires_grad)
        return MaskLosses(segmentation=zero + touched, consistency=zero, iou_head=zero)


def rows_of(features: Features, indices: Tensor) -> Features:
    return tuple(maps.index_select(0, indices) for maps in features)
