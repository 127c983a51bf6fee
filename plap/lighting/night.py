"""`night`: a sensor in the dark. It is a benchmark condition, so its steps never change."""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

from plap.lighting.noise import NORMAL_MASK, NORMALS, fill_row_with_bits
from plap.lighting.operations import to_linear, to_srgb
from plap.pictures.codecs import Pixels

WHITE_LEVEL = 15871  # It is in the sensor's own units.
LINEAR = to_linear(np.arange(256) / 255)
SRGB = np.floor(to_srgb(np.arange(65536) / 65535) * 255 + 0.5).astype(np.uint8)
"""8-bit sRGB for 16-bit linear light."""

_GUIDE_BITS = 8


def night(
    pixels: Pixels,
    *,
    red_gain: float,
    blue_gain: float,
    ratio: float,
    shot_gain: float,
    read_sigma: float,
    camera_gain: float,
    seed: int,
) -> Pixels:
    colour_gains = np.array([red_gain, 1, blue_gain])
    # An 8-bit image has only 3 x 256 light levels, so every Poisson distribution can be tabulated.
    photons = LINEAR / colour_gains[:, None] * (WHITE_LEVEL / ratio / shot_gain)
    bounds, guide = _poisson_tables(photons.ravel())
    scale = colour_gains * camera_gain * 65535 / WHITE_LEVEL
    out = np.empty_like(pixels)
    _expose(
        pixels.reshape(len(pixels), -1),
        bounds,
        guide,
        (scale * shot_gain).astype(np.float32),
        (scale * read_sigma).astype(np.float32),
        seed,
        out.reshape(len(pixels), -1),
    )
    return out


@njit(cache=True, nogil=True)
def _poisson_tables(means: NDArray[np.float64]) -> tuple[NDArray[np.uint32], NDArray[np.uint16]]:
    """For each mean, the cumulative distribution × 2³², and where to start searching it."""
    length = int(means.max() + 8 * math.sqrt(means.max()) + 16)
    bounds = np.full((means.size, length), 2**32 - 1, np.uint32)
    guide = np.empty((means.size, 2**_GUIDE_BITS), np.uint16)
    for level, mean in enumerate(means):
        chance = total = math.exp(-mean)
        for count in range(length - 1):
            if total >= 1 - 2.0**-32:
                break
            bounds[level, count] = int(total * 2**32)
            chance *= mean / (count + 1)
            total += chance
        count = 0
        for slot in range(2**_GUIDE_BITS):
            while bounds[level, count] < slot << (32 - _GUIDE_BITS):
                count += 1
            guide[level, slot] = count
    return bounds, guide


@njit(cache=True, nogil=True)
def _expose(
    rows: Pixels,
    bounds: NDArray[np.uint32],
    guide: NDArray[np.uint16],
    per_photon: NDArray[np.float32],
    read_noise: NDArray[np.float32],
    seed: int,
    out: Pixels,
) -> None:
    words = np.empty(rows.shape[1], np.uint64)
    halves = words.view(np.uint32)
    for y in range(rows.shape[0]):
        fill_row_with_bits(words, seed, y)
        for pixel in range(rows.shape[1] // 3):
            for channel in range(3):
                i = 3 * pixel + channel
                level, draw = 256 * channel + rows[y, i], halves[2 * i]
                count = guide[level, draw >> (32 - _GUIDE_BITS)] + np.uint64(0)
                while bounds[level, count] < draw:
                    count += np.uint64(1)
                light = np.float32(count) * per_photon[channel]
                light += NORMALS[halves[2 * i + 1] & NORMAL_MASK] * read_noise[channel]
                out[y, i] = SRGB[np.uint16(min(max(light, np.float32(0)), np.float32(65535)) + np.float32(0.5))]
