"""One step of `--method night`: given a dark picture, match what the stock model makes of the clean one."""

import torch
from torch import Tensor

from lca.modeling.backbones.base import Features
from lca.modeling.outputs import choose_output
from lca.modeling.segmenter import Prompts
from lca.training.batches import Batch
from lca.training.losses import feature_loss, mask_matching_loss
from lca.training.objective import Objective, rows_of

MASK_MATCHING_WEIGHT = 0.5
"""Beside 1 for the features."""


class Distillation(Objective):
    """The model sees only the batch's second stream. The first is the teacher's, which is the stock model."""

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        model, backbone = self.model, self.model.backbone
        clean, shown = batch.canvases.chunk(2)
        with self.hardware.autocast():
            taps = backbone.activations(clean, backbone.feature_taps)
            teacher = backbone.neck([taps[position] for position in backbone.feature_taps])
            features = model.encode(shown)
        losses, all_pairs = self._supervised_losses(batch, features, teacher)
        losses["distillation"] = feature_loss(features, teacher).sum() / all_pairs
        losses["mask_matching"] = self._match_masks(batch, features, teacher).sum() / all_pairs
        unlabelled = losses["distillation"] + MASK_MATCHING_WEIGHT * losses["mask_matching"]
        supervised = losses["segmentation"] + losses["iou_head"]
        return losses | {"total": supervised + self.settings.distillation_weight * unlabelled}

    def _match_masks(self, batch: Batch, features: Features, teacher: Features) -> Tensor:
        """B losses. Both go through the stock decoder, so that the features stay ones that it can read."""
        pairs, clicks, _ = batch.clicks.shape
        owners = torch.arange(pairs, device=batch.clicks.device).repeat_interleave(clicks)
        points = batch.clicks.view(-1, 1, 2)
        prompts = Prompts(points, torch.ones_like(points[..., 0]))
        with self.hardware.autocast():
            with torch.no_grad():
                wanted = self.stock_decode(rows_of(teacher, owners), prompts)
                if "box" in batch.kind:
                    logits, _ = choose_output(wanted[0], wanted[1], multimask=True)
                    prompts = Prompts(boxes=_boxes_around(logits[:, 0] > 0, batch.canvases.shape[-1]))
                    wanted = self.stock_decode(rows_of(teacher, owners), prompts)
            found = self.stock_decode(rows_of(features, owners), prompts)
        losses = mask_matching_loss(*found, *wanted, multimask="box" not in batch.kind, mean_trust=self._mean_of_all)
        return losses.view(pairs, clicks).mean(1)

    def _mean_of_all(self, values: Tensor) -> Tensor:
        total, count = self.hardware.total(torch.stack([values, torch.ones_like(values)]).sum(1))
        return total / count


def _boxes_around(masks: Tensor, canvas: int) -> Tensor:
    """N x 4 in canvas pixels, for N x h x h masks over the canvas. An empty mask gets the whole canvas."""
    side = masks.shape[-1]
    occupied = torch.stack([masks.any(1), masks.any(2)], 1).float()  # It is N x 2 x h: columns, then rows.
    first, last = occupied.argmax(2), side - occupied.flip(2).argmax(2)
    return torch.cat([first, last], 1) * (canvas / side)
