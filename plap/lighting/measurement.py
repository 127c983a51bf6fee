"""What one dark photograph shows of its light and its camera, with no labels and no bright counterpart."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plap.lighting.camera import Planes, luma_of
from plap.lighting.sensor import Plane
from plap.pictures.codecs import Pixels

LEAST_SIDE = 64
_BLOCK = 16
_FLATTEST_SHARE = 0.2
_MOST_NOISE_SIDE = 1024


@dataclass(frozen=True)
class Noise:
    """Standard deviations in 8-bit levels, of detail that is 1, 2 and 4 pixels across."""

    luma: NDArray[np.float64]
    colour: NDArray[np.float64]


@dataclass(frozen=True)
class Tones:
    darkest: float
    median: float
    highlights: float
    """The 1st, 50th and 95th percentiles of luma."""
    shadow_tint: float
    red: float
    blue: float
    black_share: float
    burnt_share: float


def planes_of(pixels: Pixels) -> Planes:
    return np.ascontiguousarray(pixels.transpose(2, 0, 1), np.float32)


def measure_tones(pixels: Pixels) -> Tones:
    # Averaging keeps the noise out of the percentiles.
    smooth = _block_means(planes_of(pixels), max(4, max(pixels.shape) // 256))
    luma = luma_of(smooth)
    darkest, median, highlights = np.percentile(luma, [1, 50, 95]).tolist()
    shadows = smooth[:, luma <= np.percentile(luma, 5)].mean(1)
    # The light's colour shows where there is light, short of the lamps that burn out.
    is_lit = (luma >= median) & (luma <= np.percentile(luma, 98))
    red, green, blue = (smooth[:, is_lit].mean(1) + 1).tolist()
    return Tones(
        darkest=darkest,
        median=median,
        highlights=highlights,
        shadow_tint=float(np.ptp(shadows)) / 2,
        red=red / green,
        blue=blue / green,
        black_share=float(np.mean(pixels == 0)),
        burnt_share=float(np.mean(pixels[..., 1] >= 250)),
    )


def measure_noise(pixels: Pixels) -> Noise:
    """Over the flattest blocks, where little else varies. Blocks near black are left out, as clipping hides noise."""
    top, left = (max(0, side - _MOST_NOISE_SIDE) // 2 // _BLOCK * _BLOCK for side in pixels.shape[:2])
    planes = planes_of(pixels[top : top + _MOST_NOISE_SIDE, left : left + _MOST_NOISE_SIDE])
    luma, colour = luma_of(planes), (planes[0] - planes[2]) / 2
    levels = _block_means(luma, _BLOCK)
    low, high = np.percentile(levels, [30, 90])
    is_usable = (levels >= low) & (levels <= high)
    # Flatness is judged at a coarser scale than noise, so that the choice does not favour a lull in the noise.
    coarse = _block_means(luma, 4)
    unevenness = _block_means(coarse**2, _BLOCK // 4) - levels**2
    is_flat = is_usable & (unevenness <= np.quantile(unevenness[is_usable], _FLATTEST_SHARE))
    return Noise(_detail(luma, is_flat), _detail(colour, is_flat))


def _detail(plane: Plane, is_flat: NDArray[np.bool_]) -> NDArray[np.float64]:
    """The diagonal band of the Haar wavelet at three scales. It is blind to slopes and to upright edges."""
    deviations = []
    for scale in (1, 2, 4):
        rows, columns = (blocks * _BLOCK // scale for blocks in is_flat.shape)
        cells = scale * _block_means(plane, scale)[:rows, :columns]
        diagonal = (cells[::2, ::2] - cells[::2, 1::2] - cells[1::2, ::2] + cells[1::2, 1::2]) / 2
        variances = _block_means(diagonal**2, _BLOCK // (2 * scale))
        deviations.append(math.sqrt(np.median(variances[is_flat])))
    return np.array(deviations)


def measure_motion(pixels: Pixels) -> float:
    """How many pixels wider the strongest edges are in their most blurred direction than in their sharpest."""
    luma = luma_of(planes_of(pixels))
    reach = 12
    stride = max(2, max(luma.shape) // 320)

    def strongest_step(down: int, across: int) -> float:
        moved = np.roll(luma, (down, across), (0, 1))
        inner = slice(reach, -reach, stride)
        return float(np.percentile(np.abs(luma[inner, inner] - moved[inner, inner]), 99.5))

    # A ramp that is w pixels wide rises w times as far in a long step as in a step of one pixel.
    widths = [
        math.hypot(down, across) * strongest_step(reach * down, reach * across) / max(strongest_step(down, across), 1)
        for down, across in ((0, 1), (1, 0), (1, 1), (1, -1))
    ]
    return max(widths) - min(widths)


def _block_means(values: NDArray[Any], side: int) -> NDArray[Any]:
    """Over the last two axes, leaving out what does not fill a block."""
    rows, columns = (length // side for length in values.shape[-2:])
    whole = values[..., : rows * side, : columns * side]
    return whole.reshape(*values.shape[:-2], rows, side, columns, side).mean((-3, -1))
