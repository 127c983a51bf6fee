"""The compiled passes over an image's pixels. Images arrive as H x 3W, so that loops vectorise.

No `fastmath`: it would let each processor round differently, and stored shards pin these results.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from plap.lighting.noise import NORMAL_MASK, NORMALS, fill_row_with_bits

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]
f32 = np.float32


@njit(cache=True, nogil=True)
def channel_means(rows: Bytes) -> NDArray[np.float64]:
    columns = np.zeros(rows.shape[1], np.uint32)
    for y in range(rows.shape[0]):
        for i in range(rows.shape[1]):
            columns[i] += rows[y, i]
    sums = np.zeros(3)
    for i in range(columns.size):
        sums[i % 3] += columns[i]
    return sums / (rows.size // 3)


@njit(cache=True, nogil=True)
def look_up(values: Bytes, table: NDArray[np.generic], out: NDArray[np.generic]) -> None:
    """Map interleaved RGB values through a 3 x 256 table."""
    red, green, blue = table[0], table[1], table[2]
    for pixel in range(values.size // 3):
        i = 3 * pixel
        out[i], out[i + 1], out[i + 2] = red[values[i]], green[values[i + 1]], blue[values[i + 2]]


@njit(cache=True, nogil=True)
def compose(
    rows: Bytes,
    table: Floats,
    vignette: tuple[Floats, Floats],
    shadow: tuple[Floats, Floats],
    shadow_strength: float,
    flare: tuple[Floats, Floats],
    grain_sigma: float,
    grain_seed: int,
    out: Bytes,
) -> None:
    """Tones, vignette, shadow, flare and grain on a scale of 0 to 255, rounded once.

    A pair holds a term for each of a row's 3W values and one for each row. An empty array leaves its step out.
    """
    height, length = rows.shape
    line = np.empty(length, np.float32)
    words = np.empty((length + 3) // 4, np.uint64)
    bits = words.view(np.uint16)
    grain = NORMALS * f32(grain_sigma)
    for y in range(height):
        source, target = rows[y], out[y]
        if table.size:
            look_up(source, table, line)
        else:
            for i in range(length):
                line[i] = source[i]
        if vignette[0].size:
            across, down = vignette[0], vignette[1][y]
            for i in range(length):
                line[i] *= f32(1) - (across[i] + down)
        if shadow[0].size:
            across, down = shadow[0], shadow[1][y]
            for i in range(length):
                t = min(max(across[i] + down, f32(0)), f32(1))
                line[i] *= f32(1) - f32(shadow_strength) * t * t * (f32(3) - f32(2) * t)
        if flare[0].size:
            across, down = flare[0], flare[1][y]
            for i in range(length):
                line[i] = min(line[i] + across[i] * down, f32(255))
        if grain_sigma:
            fill_row_with_bits(words, grain_seed, y)
            for i in range(length):
                line[i] += grain[bits[i] & NORMAL_MASK]
        for i in range(length):
            target[i] = np.int32(min(max(line[i], f32(0)), f32(255)) + f32(0.5))
