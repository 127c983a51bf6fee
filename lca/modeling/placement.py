"""Where a picture lies on the model's square canvas. Pixels, prompts, targets and masks all go through it."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from lca.modeling.windows import Size, Window
from plap.pictures.codecs import Pixels
from plap.pictures.masks import Rle


@dataclass(frozen=True)
class Placement:
    """Equal placements of one picture give the model the same input, so one is part of each cache key."""

    source: Window
    """The part of the picture that the model sees."""
    target: Window
    """Where that part lies on the canvas. The rest of the canvas is padding."""
    canvas: int
    """The canvas's side."""
    is_stretched: bool = False
    """Whether the target is the whole canvas by rule, so that masks come back in one resizing instead of two."""

    @property
    def scale(self) -> NDArray[np.float32]:
        """Canvas pixels to each pixel of the picture: x, y."""
        return np.array([self.target.width / self.source.width, self.target.height / self.source.height], np.float32)

    def to_canvas(self, points: ArrayLike) -> NDArray[np.float64]:
        """... x 2 points, as x and y in the picture."""
        in_window = np.subtract(points, [self.source.left, self.source.top])
        return in_window * self.scale + [self.target.left, self.target.top]

    def from_canvas(self, points: ArrayLike) -> NDArray[np.float64]:
        in_target = np.subtract(points, [self.target.left, self.target.top])
        return in_target / self.scale + [self.source.left, self.source.top]

    def resize(self, pixels: Pixels) -> Pixels:
        """The picture's window at its size on the canvas."""
        window = Image.fromarray(pixels[self.source.slices])
        return np.array(window.resize((self.target.width, self.target.height), Image.Resampling.BILINEAR))

    def place(self, pixels: Pixels) -> Tensor:
        """4 x canvas x canvas uint8: red, green, blue, and 1 wherever the picture lies."""
        resized = torch.from_numpy(self.resize(pixels)).permute(2, 0, 1)
        return pad_to_canvas(resized, self.canvas, self.target.top, self.target.left)

    def visible(self, rle: Rle) -> Rle:
        """A mask of the picture, less whatever lies outside the window."""
        if self.source == (0, 0, rle.height, rle.width):
            return rle
        mask, top, left = rle.window()
        rows, columns = (
            slice(max(part.start - start, 0), max(part.stop - start, 0))
            for part, start in zip(self.source.slices, (top, left), strict=True)
        )
        return Rle.from_window(mask[rows, columns], top + rows.start, left + columns.start, rle.height, rle.width)

    def coverage(self, mask: NDArray[np.bool_] | None, side: int) -> NDArray[np.uint8]:
        """How much of each cell of a side x side grid over the canvas a mask covers, from 0 to 255.

        With no mask, it is how much the picture covers.
        """
        top, left, height, width = (round(length * side / self.canvas) for length in self.target)
        cells = Window(top, left, max(1, min(height, side - top)), max(1, min(width, side - left)))
        grid = np.zeros((side, side), np.uint8)
        if mask is None:
            grid[cells.slices] = 255
            return grid
        # Decoded masks are column-major, so it is their transpose that Pillow can take without a copy.
        columns = Image.fromarray(mask[self.source.slices].T.view(np.uint8) * np.uint8(255))
        grid[cells.slices] = np.asarray(columns.resize(cells.size, Image.Resampling.BOX)).T
        return grid

    def restore(self, logits: Tensor, size: Size | None = None) -> Tensor:
        """N x K x h x w logits over the canvas, as logits over the window at `size`, by default its own."""
        if not self.is_stretched:
            rows, columns = self.target.slices
            logits = F.interpolate(logits, (self.canvas, self.canvas), mode="bilinear")[..., rows, columns]
        return F.interpolate(logits, size or self.source.size, mode="bilinear")

    def restoring_weights(self, side: int) -> list[Tensor]:
        """`restore` for side x side logits, as two matrices: side x the window's height, and side x its width."""
        matrices = []
        for part, length in zip(self.target.slices, self.source.size, strict=True):
            weights = torch.eye(side)[None]
            if not self.is_stretched:
                weights = F.interpolate(weights, self.canvas, mode="linear")[..., part]
            matrices.append(F.interpolate(weights, length, mode="linear")[0])
        return matrices


def pad_to_canvas(resized: Tensor, canvas: int, top: int = 0, left: int = 0) -> Tensor:
    """3 x h x w as 4 x canvas x canvas, whose last channel is 1 on the picture and 0 on the padding."""
    marked = torch.cat([resized, torch.ones_like(resized[:1])])
    height, width = resized.shape[1:]
    return F.pad(marked, (left, canvas - width - left, top, canvas - height - top))


@dataclass(frozen=True)
class Framing:
    """A model's rule for placing pictures."""

    image_size: int
    """The resized picture's longer side."""
    canvas: int
    """The side of the model's input: `image_size`, rounded up to a whole number of patches."""
    stretch: bool
    """Fill the canvas, where SAM keeps the aspect ratio and pads below and to the right."""

    def placement(self, size: Size, window: Window | None = None) -> Placement:
        """For a picture of this size, or for one window of it."""
        source = window or Window(0, 0, *size)
        if self.stretch:
            return Placement(source, Window(0, 0, self.canvas, self.canvas), self.canvas, is_stretched=True)
        height, width = (max(1, int(side * self.image_size / max(source.size) + 0.5)) for side in source.size)
        return Placement(source, Window(0, 0, height, width), self.canvas)

    def place(self, pixels: Pixels) -> Tensor:
        """The canvas of a whole picture."""
        return self.placement(pixels.shape[:2]).place(pixels)
