"""How a picture is placed on the model's square canvas, and how masks come back from it."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from plap.pictures.codecs import Pixels

Size = tuple[int, int]
"""Height, width."""


@dataclass(frozen=True)
class Framing:
    image_size: int
    """The resized picture's longer side."""
    canvas: int
    """The side of the model's input: `image_size`, rounded up to a whole number of patches."""
    stretch: bool
    """Fill the canvas, where SAM keeps the aspect ratio and pads below and to the right."""

    def resized(self, size: Size) -> Size:
        if self.stretch:
            return self.canvas, self.canvas
        height, width = (max(1, int(side * self.image_size / max(size) + 0.5)) for side in size)
        return height, width

    def resize(self, pixels: Pixels) -> Pixels:
        height, width = self.resized(pixels.shape[:2])
        return np.array(Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR))

    def place(self, pixels: Pixels) -> Tensor:
        """4 x canvas x canvas uint8: red, green, blue, and 1 wherever the picture lies."""
        return self.pad(torch.from_numpy(self.resize(pixels)).permute(2, 0, 1))

    def pad(self, resized: Tensor) -> Tensor:
        """Like `place`, for 3 x h x w that has its final size."""
        marked = torch.cat([resized, torch.ones_like(resized[:1])])
        return F.pad(marked, (0, self.canvas - resized.shape[2], 0, self.canvas - resized.shape[1]))

    def scale(self, size: Size) -> NDArray[np.float32]:
        """What takes an (x, y) in the picture to the canvas."""
        return (np.array(self.resized(size)) / size)[::-1].astype(np.float32)

    def restore(self, logits: Tensor, size: Size, resized: Size | None = None) -> Tensor:
        """N x K x h x w logits over the canvas, as N x K x `size` over the picture."""
        if not self.stretch:
            height, width = resized or self.resized(size)
            logits = F.interpolate(logits, (self.canvas, self.canvas), mode="bilinear")[..., :height, :width]
        return F.interpolate(logits, size, mode="bilinear")
