"""One encoded window of a picture. A mask is only ever computed and held where it lies."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from lca.modeling.backbones.base import Features
from lca.modeling.exposure import tone_curve
from lca.modeling.placement import Framing, Placement
from lca.modeling.segmenter import Segmenter
from lca.modeling.windows import Size, Window
from plap.pictures.codecs import Pixels
from plap.pictures.masks import Rle

CELL = 16
"""One image feature stands for a patch of this side on the canvas."""
LOGITS_PER_CELL = 4


@dataclass
class View:
    placement: Placement
    features: Features
    picture_size: Size

    @property
    def grid(self) -> Window:
        """The features that the picture reaches, with one more for interpolation. The rest is padding."""
        side, target = self.placement.canvas // CELL, self.placement.target
        return Window(0, 0, *(min(side, length // CELL + 2) for length in target.size))

    def mask(self, logits: Tensor, cells: Window) -> Rle:
        """From the h x w logits of some features. It is what restoring the whole canvas would give there."""
        restored, top, left = self.restore_above(0, logits, cells)
        return Rle.from_window((restored > 0).cpu().numpy(), top, left, *self.picture_size)

    def restore_above(self, floor: float, logits: Tensor, cells: Window) -> tuple[Tensor, int, int]:
        """The logits at the picture's scale, in a box that holds all those above `floor`; and its top and left."""
        spans, weights, starts = [], [], []
        for axis, all_weights in enumerate(self._restoring_weights):
            above = (logits > floor).any(1 - axis).cpu().nonzero()[:, 0].tolist() or [0]
            # The box's edge lies between the last logit above the floor and the next one.
            span = slice(max(above[0] - 1, 0), min(above[-1] + 2, logits.shape[axis]))
            span_weights = all_weights[LOGITS_PER_CELL * cells[axis] :][span]
            # Only the pixels that these logits decide alone are drawn. No other can be above the floor.
            pixels = (span_weights.sum(0) > 0.999).nonzero()[:, 0]
            spans.append(span)
            weights.append(span_weights[:, pixels].to(logits.device))
            first_pixel = int(pixels[0]) if len(pixels) else 0
            starts.append(self.placement.source[axis] + first_pixel)
        # Run lengths go down the columns, so the result is computed column by column.
        transposed = weights[1].T @ (logits[spans[0], spans[1]].T @ weights[0])
        return transposed.T, starts[0], starts[1]

    @cached_property
    def at_most_canvas_size(self) -> "View":
        """The same features, as if of a picture that the canvas did not have to shrink."""
        height, width = map(min, self.placement.source.size, self.placement.target.size)
        return View(replace(self.placement, source=Window(0, 0, height, width)), self.features, (height, width))

    @cached_property
    def _restoring_weights(self) -> list[Tensor]:
        return self.placement.restoring_weights(self.placement.canvas // CELL * LOGITS_PER_CELL)


class Viewer:
    """Encodes windows of one picture. Exposure is decided once, on the whole of it."""

    def __init__(self, model: Segmenter, framing: Framing, pixels: Pixels) -> None:
        self.model, self.framing, self.pixels = model, framing, pixels
        self.size: Size = pixels.shape[:2]
        self.whole = Window(0, 0, *self.size)
        self.hardware = model.backbone.hardware

    def view(self, window: Window) -> View:
        placement = self.framing.placement(self.size, window)
        canvas = self._whole_canvas if window == self.whole else placement.place(self.pixels)
        if self.model.brightens:
            canvas = torch.cat([self._curve[canvas[:3].long()], canvas[3:]])
        with self.hardware.autocast():
            features = self.model.encode(canvas[None].to(self.hardware.device))
        return View(placement, tuple(maps.float() for maps in features), self.size)

    @cached_property
    def _whole_canvas(self) -> Tensor:
        return self.framing.place(self.pixels)

    @cached_property
    def _curve(self) -> Tensor:
        return tone_curve(self._whole_canvas[:3], self._whole_canvas[3]).byte()
