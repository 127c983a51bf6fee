"""The twelve lighting operations, on sRGB values from 0 to 1.

A tone operation maps N x 3 values and knows nothing of position, so any run of them folds into one
table. A spatial operation is separable: it returns a term for each column and one for each row, which
`kernels.compose` combines pixel by pixel.
"""

import colorsys
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.floating[Any]]

HAZE_COLOUR = (0.82, 0.85, 0.88)  # The paper names no colour, so we chose a pale, slightly blue grey.
FLARE_COLOUR = (1.0, 0.96, 0.82)  # This is the paper's colour.

PARAMETERS: dict[str, dict[str, tuple[float, float]]] = {
    "contrast": {"factor": (0, 100)},
    "exposure": {"ev": (-20, 20)},
    "brightness": {"percent": (-100, 10_000)},
    "gamma": {"gamma": (0.01, 100)},
    "warm": {"tint": (0, 1)},
    "cool": {"tint": (0, 1)},
    "color_cast": {"strength": (0, 1)},
    "haze": {"amount": (0, 1)},
    "vignette": {"strength": (0, 1)},
    "shadow": {"strength": (0, 1), "sharpness": (0.01, 10_000)},
    "flare": {"strength": (0, 100), "radius": (0.001, 100)},
    "grain": {"sigma": (0, 1)},
}
"""The operations in the order they apply, each with the parameters a level sets and their widest range."""


def to_linear(values: Values) -> Values:
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def to_srgb(light: Values) -> Values:
    return np.where(light <= 0.0031308, light * 12.92, 1.055 * light ** (1 / 2.4) - 0.055)


def contrast(values: Values, factor: float, mean: Values) -> Values:
    return (values - mean) * factor + mean


def exposure(values: Values, ev: float) -> Values:
    return to_srgb(to_linear(values) * 2.0**ev)


def brightness(values: Values, percent: float) -> Values:
    return values * (1 + percent / 100)


def gamma(values: Values, gamma: float) -> Values:
    return values ** (1 / gamma)


def warm(values: Values, tint: float) -> Values:
    return values * np.array([1 + tint, 1, 1 - tint])


def cool(values: Values, tint: float) -> Values:
    return warm(values, -tint)


def color_cast(values: Values, strength: float, hue: float) -> Values:
    """Gains that lean towards the pure colour of `hue` (degrees) and average 1."""
    colour = np.array(colorsys.hsv_to_rgb(hue / 360, 1, 1))
    return values * (1 + strength * (colour - colour.mean()))


def haze(values: Values, amount: float) -> Values:
    return values * (1 - amount) + amount * np.array(HAZE_COLOUR)


TONES: dict[str, Callable[..., Values]] = {
    tone.__name__: tone for tone in (contrast, exposure, brightness, gamma, warm, cool, color_cast, haze)
}


def vignette(width: int, height: int, strength: float, x: float, y: float) -> tuple[Values, Values]:
    """Terms whose sum is the light lost: `strength` × r², with r = 1 at the corner farthest from (x, y)."""
    across, down = _offsets(width, height, x, y)
    scale = strength / ((max(x, 1 - x) * width) ** 2 + (max(y, 1 - y) * height) ** 2)
    return scale * across**2, scale * down**2


def shadow_edge(width: int, height: int, sharpness: float, angle: float, offset: float) -> tuple[Values, Values]:
    """Terms whose sum runs from 0 to 1 across the penumbra, which spans 1 / `sharpness` of the image.

    The shadow lies towards `angle` (degrees clockwise from the right), its edge `offset` from the centre.
    """
    across, down = _offsets(width, height, 0.5, 0.5)
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    scale = sharpness / (abs(cos) * width + abs(sin) * height)
    return scale * cos * across, scale * sin * down + 0.5 - offset * sharpness


def flare(width: int, height: int, strength: float, radius: float, x: float, y: float) -> tuple[Values, Values]:
    """Terms whose product is a Gaussian at (x, y), with σ = `radius` × the longer side."""
    across, down = _offsets(width, height, x, y)
    spread = 2 * (radius * max(width, height)) ** 2
    return strength * np.exp(-(across**2) / spread), np.exp(-(down**2) / spread)


def _offsets(width: int, height: int, x: float, y: float) -> tuple[Values, Values]:
    """Pixel centres, measured from a point given as fractions of the width and height."""
    return np.arange(width) + 0.5 - x * width, np.arange(height) + 0.5 - y * height
