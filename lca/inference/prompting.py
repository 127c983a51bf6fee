"""Masks for all of one picture's prompts, a few at a time so that memory stays bounded."""

from collections.abc import Sequence

import numpy as np
import torch

from lca.inference.predictor import Predictor
from plap.pictures.codecs import Pixels
from plap.pictures.masks import Rle

_MASK_PIXELS = 2**25  # This many are upscaled at a time.

Rows = Sequence[Sequence[float]]


def segment_prompts(
    predictor: Predictor, pixels: Pixels, boxes: Rows, clicks: Sequence[Rows] = ()
) -> list[tuple[Rle, float]]:
    """A mask and its predicted IoU for each object. `clicks` holds each object's points as x, y and label."""
    if not boxes and not clicks:
        return []
    predictor.set_image(pixels)
    chunk = prompts_at_a_time(predictor, pixels)
    found = []
    for start in range(0, len(boxes) or len(clicks), chunk):
        rows = slice(start, start + chunk)
        masks, ious = predictor.predict_best(
            points=torch.tensor(clicks[rows], device=predictor.device) if clicks else None,
            boxes=torch.tensor(boxes[rows], device=predictor.device) if boxes else None,
        )
        found += [(Rle.from_mask(mask), iou) for mask, iou in zip(masks.cpu().numpy(), ious.tolist(), strict=True)]
    return found


def prompts_at_a_time(predictor: Predictor, pixels: Pixels) -> int:
    largest = max(pixels.shape[0] * pixels.shape[1], predictor.model.framing.canvas**2)
    return int(np.clip(_MASK_PIXELS // (3 * largest), 1, 64))
