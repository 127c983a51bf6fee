"""Masks drawn over a picture."""

import colorsys
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from plap.pictures.codecs import Pixels

Mask = NDArray[np.bool_]


def shrink(pixels: Pixels, longest: int) -> Pixels:
    image = Image.fromarray(pixels)
    image.thumbnail((longest, longest))
    return np.array(image)


def resample(mask: Mask, like: Pixels) -> Mask:
    """The mask at the picture's size, by nearest pixel."""
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int) for old, new in zip(mask.shape, like.shape[:2], strict=True)
    )
    return mask[np.ix_(rows, columns)]


def outline(mask: Mask, width: int = 1) -> Mask:
    """The mask's own pixels within `width` of its edge."""
    inner = mask
    for _ in range(width):
        padded = np.pad(inner, 1)
        inner = inner & padded[2:, 1:-1] & padded[:-2, 1:-1] & padded[1:-1, 2:] & padded[1:-1, :-2]
    return mask & ~inner


def overlay(pixels: Pixels, masks: Iterable[Mask]) -> Pixels:
    """A copy with each mask tinted and outlined in its own colour. The masks may be at another scale."""
    out = pixels.copy()
    for number, mask in enumerate(masks):
        mask = resample(mask, pixels)
        colour = 255 * np.array(colorsys.hsv_to_rgb(number * 0.618 % 1, 0.85, 1))
        out[mask] = 0.55 * pixels[mask] + 0.45 * colour
        out[outline(mask, 1 + max(pixels.shape) // 800)] = colour
    return out
