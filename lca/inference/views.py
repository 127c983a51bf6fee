"""One encoded window of a picture. A mask is only ever computed and held where it lies."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from lca.hardware import Hardware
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
        spans, weights, starts = [], [], []
        for axis, all_weights in enumerate(self._restoring_weights):
            positive = (logits > 0).any(1 - axis).cpu().nonzero()[:, 0].tolist() or [0]
            # The mask's edge lies between its last positive logit and the next one.
            span = slice(max(positive[0] - 1, 0), min(positive[-1] + 2, logits.shape[axis]))
            own_weights = all_weights[LOGITS_PER_CELL * cells[axis] :][span]
            # Only the pixels that these logits decide alone are drawn. No other can be positive.
            pixels = (own_weights.sum(0) > 0.999).nonzero()[:, 0]
            spans.append(span)
            weights.append(own_weights[:, pixels].to(logits.device))
            starts.append(self.placement.source[axis] + sum(pixels[:1].tolist()))
        # Run lengths go down the columns, so the mask is computed transposed.
        transposed = weights[1].T @ (logits[spans[0], spans[1]].T @ weights[0]) > 0
        return Rle.from_window(transposed.cpu().numpy().T, starts[0], starts[1], *self.picture_size)

    @cached_property
    def _restoring_weights(self) -> list[Tensor]:
        return self.placement.restoring_weights(self.placement.canvas // CELL * LOGITS_PER_CELL)


class Viewer:
    """Encodes windows of one picture. Exposure is decided once, on the whole of it."""

    def __init__(self, model: Segmenter, framing: Framing, pixels: Pixels) -> None:
        self.model, self.framing, self.pixels = model, framing, pixels
        self.size: Size = pixels.shape[:2]
        self.whole = Window(0, 0, *self.size)
        self.hardware = Hardware(model.backbone.pixel_mean.device, model.backbone.dtype)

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
