"""One step's forward pass, from a batch to its losses."""

import torch
from torch import Tensor, nn
from torch.fx.experimental import _config as shape_config

from lca.data.prompts import is_ambiguous
from lca.hardware import Hardware
from lca.modeling.segmenter import Segmenter
from lca.settings import TrainSettings
from lca.training.batches import Batch
from lca.training.cache import ConstantCache
from lca.training.losses import distillation_loss, mask_losses


class Objective(nn.Module):
    """A module, so that DistributedDataParallel can wrap it."""

    def __init__(self, model: Segmenter, settings: TrainSettings, hardware: Hardware, cache: ConstantCache) -> None:
        super().__init__()
        self.model, self.settings, self.hardware, self.cache = model, settings, hardware, cache
        self.decode, self.stock_decode = model.decode, Segmenter(model.backbone).train().decode
        self.mask_losses = mask_losses

    def compile_parts(self, backend: str = "inductor") -> None:
        """Blocks are compiled one by one, so that like blocks share their code; prompts may be any number."""
        torch._dynamo.config.suppress_errors = True  # without a compiler, run as written
        torch._dynamo.config.recompile_limit = 64  # SAM 2's blocks share their code but differ in shape
        shape_config.use_duck_shape = False  # or a count that happens to equal another size is tied to it
        for module in (*self.model.backbone.blocks, *self.model.adapters.values(), self.model.front):
            if module:
                module.compile(backend=backend, dynamic=False)
        self.decode = torch.compile(self.decode, backend=backend, dynamic=True)
        self.stock_decode = torch.compile(self.stock_decode, backend=backend, dynamic=True)
        self.mask_losses = torch.compile(mask_losses, backend=backend, dynamic=True)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """This process's part of each loss. The parts add up to means over the whole batch."""
        model, backbone, settings = self.model, self.model.backbone, self.settings
        pairs, count = len(batch.counted), len(batch.owners)
        taught = backbone.outlets if settings.recipe.distils else ()
        with self.hardware.autocast():
            clean = self.cache.fetch(batch.canvases[:pairs], batch.keys[:pairs], model.constants.union(taught))
            varied = self.cache.fetch(batch.canvases[pairs:], batch.keys[pairs:], model.constants)
            features = model.encode(batch.canvases, {at: torch.cat([clean[at], varied[at]]) for at in varied})
            teacher = backbone.neck([clean[position] for position in taught]) if taught else ()
            if count:
                owners = torch.cat([batch.owners, batch.owners + pairs])
                prompts = batch.prompts.rows(torch.arange(count, device=owners.device).repeat(2))
                logits, ious = self.decode(tuple(maps.index_select(0, owners) for maps in features), prompts)
                with torch.no_grad():
                    clean_maps = tuple(maps.index_select(0, batch.owners) for maps in teacher or features)
                    _, stock_ious = self.stock_decode(clean_maps, batch.prompts)

        zero = features[0].new_zeros((), dtype=torch.float32)
        all_pairs, all_objects = self.hardware.total(torch.stack([zero + pairs, zero + count])).clamp(min=1)
        losses = dict.fromkeys(("segmentation", "consistency", "iou_head", "distillation"), zero)
        if count:
            sums = self.mask_losses(
                logits.unflatten(0, (2, count)),
                ious.unflatten(0, (2, count)),
                stock_ious,
                batch.targets / 255,
                batch.counted[batch.owners] / 255,
                ambiguous=is_ambiguous(batch.kind, settings.protocol),
                clean_weight=settings.clean_weight,
            )
            losses |= {name: value / all_objects for name, value in sums._asdict().items()}
        elif model.decoder:  # processes exchange every gradient, so pictures without objects must give it one too
            losses["segmentation"] = 0 * torch.stack([weights.sum() for weights in model.decoder.parameters()]).sum()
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
