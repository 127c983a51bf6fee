"""Whether two pictures show the same view. Only edges are compared, since they survive a change of light."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from plap.pictures.headers import open_image

Plane = NDArray[np.float32]
EdgeField = NDArray[np.complex64]

_GRID = 8
_FEATURELESS = 0.1  # Below this length, a signature would only describe rounding errors.
SIGNATURE_LENGTH = 2 * _GRID**2


class Match(NamedTuple):
    strength: float
    """The height of the correlation's peak in standard deviations. Unrelated pictures mostly stay under 10."""
    x: int
    y: int

    @property
    def distance(self) -> int:
        return max(abs(self.x), abs(self.y))


def brightness(pixels: NDArray[np.uint8], longest: int) -> Plane:
    """The mean of the channels, at most `longest` on a side. It is not rounded, since a dark picture has few levels."""
    plane = Image.fromarray(pixels.sum(2, dtype=np.uint16).astype(np.float32) / 3)
    plane.thumbnail((longest, longest), Image.Resampling.BILINEAR)
    return np.asarray(plane)


def quick_brightness(image: Image.Image, longest: int) -> Plane:
    """As `brightness`, for a file just opened. A JPEG is decoded at a fraction of its size."""
    image.draft("RGB", (longest // 2, longest // 2))
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image, np.float32).clip(0)
        image = Image.fromarray((values * (255 / max(values.max(), 1e-6))).astype(np.uint8))
    return brightness(np.asarray(image.convert("RGB")), longest)


def signature(plane: Plane) -> Plane:
    """A unit vector of the picture's coarse gradients. The dot product of two is near 1 for near-duplicates."""
    cells = Image.fromarray(plane).resize((_GRID + 1, _GRID + 1), Image.Resampling.BILINEAR)
    light = np.log(np.asarray(cells) + 4)
    steps = np.concatenate([np.diff(light, axis=0)[:, 1:], np.diff(light, axis=1)[1:]]).ravel()
    # The root keeps one strong edge, such as a horizon, from deciding alone.
    steps = np.sign(steps) * np.sqrt(np.abs(steps))
    length = np.linalg.norm(steps)
    return steps / length if length > _FEATURELESS else np.zeros_like(steps)


def signature_of(data: bytes) -> Plane:
    """The signature of a stored picture."""
    with open_image(Path("a stored picture"), data) as image:
        return signature(quick_brightness(image, 96))


def edge_field(plane: Plane) -> EdgeField:
    """Each pixel's edge as a complex number at twice its angle, so that dark-on-light equals light-on-dark."""
    down, across = np.gradient(np.sqrt(plane))
    gradient = (across + 1j * down).astype(np.complex64)
    power = np.abs(gradient) ** 2
    # Strong edges count alike, so that lamps do not outweigh the scene, and weak ones little, as they may be noise.
    return gradient**2 / (power + np.quantile(power, 0.95) + 1e-12)


def best_match(first: EdgeField, second: EdgeField) -> Match:
    """The shift of `second` against `first` at which their edges agree best, by phase correlation."""
    height, width = first.shape
    window = np.outer(np.hanning(height), np.hanning(width)).astype(np.float32) ** 0.25
    first_spectrum, second_spectrum = (np.fft.fft2((field - field.mean()) * window) for field in (first, second))
    product = second_spectrum * first_spectrum.conj()
    correlation = np.fft.fftshift(np.fft.ifft2(product / (np.sqrt(np.abs(product)) + 1e-12)).real)
    y, x = np.unravel_index(correlation.argmax(), correlation.shape)
    return Match(float(correlation.max() / (correlation.std() + 1e-12)), int(x) - width // 2, int(y) - height // 2)
