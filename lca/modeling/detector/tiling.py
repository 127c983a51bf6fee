"""Detecting in a large picture: whole, then in tiles down to the detector's own scale, merged across the seams."""

import numpy as np
import torch
from torchvision.ops import batched_nms

from lca.modeling import exposure
from lca.modeling.detector.detector import Boxes, Detector
from lca.modeling.placement import Size, Window
from lca.modeling.windows import tiles, window_sides
from plap.pictures.codecs import Pixels
from plap.progress import Progress, silent

SAME_OBJECT_IOU = 0.5
_SEAM = 0.01  # A box within this share of a tile's side from its edge has been cut by it.
_LEAST_TRUSTED = 24  # A box of fewer input pixels than this is left to the next, finer tiles.


def detect(
    detector: Detector, pixels: Pixels, min_score: float, *, brighten: bool = True, progress: Progress = silent
) -> Boxes:
    """Exposure is decided once, on the whole picture."""
    pixels, size = exposure.brighten(pixels) if brighten else pixels, pixels.shape[:2]
    input_side = max(detector.sizing.input_size(size))
    sides = window_sides(size, input_side)
    if len(sides) == 1:
        return detector.detect(pixels, min_score)

    windows = [window for side in sides for window in tiles(size, side)]
    parts = []
    for done, window in enumerate(windows, 1):
        boxes = detector.detect(pixels[window.slices], min_score)
        is_kept = ~_is_cut(boxes, window, size)
        if max(window.size) > sides[-1]:
            areas = (boxes.corners[:, 2:] - boxes.corners[:, :2]).prod(1)
            is_kept &= np.sqrt(areas) * input_side / max(window.size) >= _LEAST_TRUSTED
        corners = boxes.corners + np.array([window.left, window.top] * 2, np.float32)
        parts.append(boxes._replace(corners=corners).rows(is_kept))
        progress("Detecting in tiles", done, len(windows))
    merged = Boxes(*map(np.concatenate, zip(*parts, strict=True)))
    return merged.rows(batched_nms(*map(torch.from_numpy, merged), SAME_OBJECT_IOU).numpy())


def _is_cut(boxes: Boxes, window: Window, size: Size) -> np.ndarray:
    """Such an object lies whole in a neighbouring tile, or in a larger one."""
    extent, origin = np.array(window.size[::-1]), np.array([window.left, window.top])
    at_start = (boxes.corners[:, :2] < _SEAM * extent) & (origin > 0)
    at_end = (boxes.corners[:, 2:] > (1 - _SEAM) * extent) & (origin + extent < size[::-1])
    return (at_start | at_end).any(1)
