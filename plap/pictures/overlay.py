"""Masks drawn over a picture."""

import colorsys
import math
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from plap.pictures.codecs import Pixels
from plap.pictures.masks import Rle

Mask = NDArray[np.bool_]

_DARK_MEDIAN = 70
_LEAST_POWER = 0.35
_LONGEST_CAPTION = 40


def shrink(pixels: Pixels, longest: int) -> Pixels:
    scale = min(1, longest / max(pixels.shape[:2]))
    height, width = (max(1, round(side * scale)) for side in pixels.shape[:2])
    return np.array(Image.fromarray(pixels).resize((width, height), reducing_gap=2))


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


def for_viewing(pixels: Pixels) -> Pixels:
    """A dark picture with its shadows lifted for the eye, whatever lamps it has. Any other stays as it is."""
    median = max(float(np.median(pixels[::4, ::4].max(2))), 1)
    if median >= _DARK_MEDIAN:
        return pixels
    power = max(math.log(_DARK_MEDIAN / 255) / math.log(median / 255), _LEAST_POWER)
    # A plain power is so steep at black that a codec's faint colour cast would fill the shadows.
    curve = (np.arange(256) + 1) ** power - 1
    return (255 * curve / curve[-1]).round().astype(np.uint8)[pixels]


def draw_caption(image: Image.Image, text: str, corner: tuple[float, float], colour: tuple[int, ...]) -> None:
    """One line above a box's top left corner, moved as far as keeps it in the picture."""
    draw, font = ImageDraw.Draw(image), _font(max(14, max(image.size) // 90))
    text = " ".join(text.split())[-_LONGEST_CAPTION:]
    _, _, width, height = draw.textbbox((0, 0), text, font)
    x, y = max(0, min(corner[0], image.width - width)), max(0, corner[1] - height - 1)
    # Text in a mask's own colour would vanish against its tint, and a plate behind it would hide small neighbours.
    pale = tuple(value // 3 + 170 for value in colour)
    draw.text((x, y), text, pale, font, stroke_width=2, stroke_fill="black")


_font = cache(ImageFont.load_default)


def overlay(
    pixels: Pixels, masks: Sequence[Rle], captions: Sequence[str] = (), hues: Sequence[int] | None = None
) -> Pixels:
    """A copy with each mask tinted and outlined. The masks may be at another scale, and equal `hues` share a colour."""
    out, marks = pixels.copy(), []
    for rle, hue in zip(masks, hues or range(len(masks)), strict=True):
        mask, top, left = rle.resized(*pixels.shape[:2]).window()
        window = np.s_[top : top + mask.shape[0], left : left + mask.shape[1]]
        colour = np.multiply(255, colorsys.hsv_to_rgb(hue * 0.618 % 1, 0.85, 1)).astype(np.uint8)
        tinted = pixels[window] // 2 + colour // 2
        tinted[outline(mask, 1 + max(pixels.shape) // 800)] = colour
        np.copyto(out[window], tinted, where=mask[..., None])
        marks.append((np.multiply(rle.box[:2], len(pixels) / rle.height).tolist(), tuple(colour.tolist())))
    image = Image.fromarray(out)
    for caption, (corner, shade) in zip(captions, marks, strict=False):
        draw_caption(image, caption, corner, shade)
    return np.array(image)
