"""The paper's dual-stream loss (equation 7), and distillation. All in float32."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from lca.modeling.backbones.base import Features
from lca.modeling.outputs import MULTIMASK, best_multimask

SPARE_OUTPUT_WEIGHT = 0.25
"""The best of the three masks is trained a little beside the single one, since `SamPredictor` returns the three."""

OVERCONFIDENCE_WEIGHT = 0.25
"""For a predicted IoU above the stock decoder's, against 1 for one below it."""

FINE_FEATURE_WEIGHT = 0.1
"""For SAM 2's two finer maps, beside 1 for the image embedding. Most of their error is the grain of the noise."""

_LEAST_AREA = 20  # In cells of the logits. It keeps a speck from being weighed as an object.
_LEAST_TRUST = 1e-4  # It keeps the weights from summing to zero.


class MaskLosses(NamedTuple):
    """Each summed over the instances."""

    segmentation: Tensor
    consistency: Tensor
    iou_head: Tensor


def segmentation_loss(logits: Tensor, targets: Tensor, valid_pixels: Tensor) -> Tensor:
    """BCE + Dice over the last two axes, each pixel weighted by `valid_pixels`."""
    axes = (-2, -1)
    bce = ((F.softplus(logits) - logits * targets) * valid_pixels).sum(axes) / valid_pixels.sum(axes).clamp(min=1)
    predicted = logits.sigmoid() * valid_pixels
    overlap = (predicted * targets).sum(axes)
    return bce + 1 - (2 * overlap + 1) / (predicted.sum(axes) + (targets * valid_pixels).sum(axes) + 1)


def iou_head_loss(ious: Tensor, true_ious: Tensor, stock_ious: Tensor) -> Tensor:
    """The labels teach how the three outputs compare; the stock decoder keeps how confident they are.

    Regressing on the true IoU alone teaches that a click is usually ambiguous. Every prediction then sinks
    below the thresholds that users set for SAM, and the automatic mask generator finds nothing.
    """
    errors = (ious - true_ious)[..., MULTIMASK]
    ranking = (errors - errors.mean(-1, keepdim=True)).square().mean(-1)
    single_shortfall = stock_ious[:, 0] - ious[..., 0]
    best_shortfall = stock_ious[:, MULTIMASK].amax(-1) - ious[..., MULTIMASK].amax(-1)
    shortfalls = torch.stack([single_shortfall, best_shortfall])
    shortfalls = F.softshrink(shortfalls, 1e-5)  # At the first step, rounding alone would choose the sign.
    # A symmetric loss would draw the confident predictions towards the mean, and so under the thresholds.
    return ranking + torch.maximum(shortfalls, -OVERCONFIDENCE_WEIGHT * shortfalls).sum(0)


def mask_losses(
    logits: Tensor,
    ious: Tensor,
    stock_ious: Tensor,
    targets: Tensor,
    valid_pixels: Tensor,
    *,
    multimask: bool,
    clean_weight: float,
) -> MaskLosses:
    """`logits` is S x N x 4 x h x w and `ious` S x N x 4, for one stream or for the clean one and the variant's.

    `stock_ious` is N x 4, what the stock decoder predicts for the clean stream; the others are N x H x W.
    """
    targets, valid_pixels = targets[:, None], valid_pixels[:, None]

    def blend(both: Tensor) -> Tensor:
        return clean_weight * both[0] + (1 - clean_weight) * both[-1]

    with torch.no_grad():
        found = (_resized(logits, targets) > 0) * valid_pixels
        overlap = (found * targets).sum((-2, -1))
        union = found.sum((-2, -1)) + (targets * valid_pixels).sum((-2, -1)) - overlap
        true_ious = overlap / union.clamp(min=1e-6)
        # One choice for both streams, so that consistency compares like with like.
        best = best_multimask(blend(true_ious))

    trained = best[:, None] if multimask else torch.stack([torch.zeros_like(best), best], 1)
    objects = torch.arange(len(best), device=best.device)[:, None]
    chosen = _resized(logits[:, objects, trained], targets)
    segmentation = blend(segmentation_loss(chosen, targets, valid_pixels))
    probabilities = chosen[:, :, :1].sigmoid()
    disagreement = ((probabilities[0] - probabilities[-1]).abs() * valid_pixels).sum((-2, -1))
    return MaskLosses(
        segmentation=segmentation[:, 0].sum() + SPARE_OUTPUT_WEIGHT * segmentation[:, 1:].sum(),
        consistency=(disagreement / valid_pixels.sum((-2, -1)).clamp(min=1)).sum(),
        iou_head=blend(iou_head_loss(ious, true_ious, stock_ious)).sum(),
    )


def _resized(logits: Tensor, like: Tensor) -> Tensor:
    if logits.shape[-2:] == like.shape[-2:]:
        return logits
    return F.interpolate(logits.flatten(0, 1), like.shape[-2:], mode="bilinear").unflatten(0, logits.shape[:2])


def feature_loss(student: Features, teacher: Features) -> Tensor:
    """B distances from the teacher's features, relative to their spread."""
    embedding, *finer = (
        _softened((maps.float() - target.float()).square().mean((1, 2, 3)) / target.float().var((1, 2, 3)))
        for maps, target in zip(student, teacher, strict=True)
    )
    return embedding + FINE_FEATURE_WEIGHT * sum(finer)


def mask_matching_loss(
    logits: Tensor,
    ious: Tensor,
    teacher_logits: Tensor,
    teacher_ious: Tensor,
    *,
    multimask: bool,
    mean_trust: Callable[[Tensor], Tensor] = torch.mean,
) -> Tensor:
    """N distances from the teacher's N x 4 x h x w masks and N x 4 predicted IoUs, for the same prompts.

    `mean_trust` takes a mean over the prompts of every process.
    """
    axes = (-2, -1)
    wanted = teacher_logits.sigmoid()
    divergence = (F.softplus(logits) - F.softplus(teacher_logits) - wanted * (logits - teacher_logits)).sum(axes)
    # Dividing by the area makes a small object count as much as a large one.
    area = wanted.sum(axes) + logits.detach().sigmoid().sum(axes) + _LEAST_AREA
    # A mask counts as far as the teacher trusts it, and with a box the single mask is the one that people use.
    weights = teacher_ious.clamp(0, 1).square() + _LEAST_TRUST
    if not multimask:
        weights[:, MULTIMASK] *= SPARE_OUTPUT_WEIGHT
    masks = (_softened(divergence / area) * weights).sum(1) / mean_trust(weights.sum(1))
    # The predicted IoUs choose a click's mask, and decide what the automatic mask generator keeps.
    return masks + (ious - teacher_ious).abs().mean(1)


def _softened(squared_error: Tensor) -> Tensor:
    """A root keeps the few pictures that are too dark to learn from from outweighing the rest."""
    return (squared_error + 0.01).sqrt() - 0.1
