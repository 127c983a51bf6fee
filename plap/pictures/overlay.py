"""Masks drawn over a picture."""

import colorsys
import math
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from plap.pictures.codecs import Pixels

Mask = NDArray[np.bool_]

_DARK_MEDIAN = 70
_LEAST_POWER = 0.35
_LONGEST_CAPTION = 40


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


def for_viewing(pixels: Pixels) -> Pixels:
    """A dark picture with its shadows lifted for the eye, whatever lamps it has. Any other stays as it is."""
    median = max(float(np.median(pixels[::4, ::4].max(2))), 1)
    if median >= _DARK_MEDIAN:
        return pixels
    power = max(math.log(_DARK_MEDIAN / 255) / math.log(median / 255), _LEAST_POWER)
    return (255 * np.linspace(0, 1, 256) ** power).round().astype(np.uint8)[pixels]


def draw_caption(image: Image.Image, text: str, corner: tuple[float, float], colour: tuple[int, ...]) -> None:
    """One line above a box's top left corner, moved as far as keeps it in the picture."""
    draw, font = ImageDraw.Draw(image), _font(max(11, max(image.size) // 90))
    text = " ".join(text.split())[-_LONGEST_CAPTION:]
    _, _, width, height = draw.textbbox((0, 0), text, font)
    x, y = max(0, min(corner[0], image.width - width)), max(0, corner[1] - height - 1)
    draw.text((x, y), text, colour, font, stroke_width=1, stroke_fill="black")


_font = cache(ImageFont.load_default)


def overlay(pixels: Pixels, masks: Iterable[Mask], captions: Sequence[str] = ()) -> Pixels:
    """A copy with each mask tinted and outlined in its own colour. The masks may be at another scale."""
    out, marks = pixels.copy(), []
    for number, mask in enumerate(masks):
        mask = resample(mask, pixels)
        colour = 255 * np.array(colorsys.hsv_to_rgb(number * 0.618 % 1, 0.85, 1))
        out[mask] = 0.55 * pixels[mask] + 0.45 * colour
        out[outline(mask, 1 + max(pixels.shape) // 800)] = colour
        marks.append(((int(mask.any(0).argmax()), int(mask.any(1).argmax())), tuple(colour.astype(int).tolist())))
    image = Image.fromarray(out)
    for caption, (corner, shade) in zip(captions, marks, strict=False):
        draw_caption(image, caption, corner, shade)
    return np.array(image)
