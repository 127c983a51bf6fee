"""Noise by position: value i of a seed is the same on every machine and in every NumPy version."""

from statistics import NormalDist

import numpy as np
from numba import njit
from numpy.typing import NDArray

NORMAL_BITS = 12
NORMAL_MASK = np.uint16(2**NORMAL_BITS - 1)
NORMALS = np.array([NormalDist().inv_cdf((rank + 0.5) / 2**NORMAL_BITS) for rank in range(2**NORMAL_BITS)], np.float32)
"""Equally likely quantiles of the standard normal: indexing them with random bits draws from it."""


@njit(cache=True, nogil=True)
def fill_row_with_bits(words: NDArray[np.uint64], seed: int, row: int) -> None:
    """Row `row` of SplitMix64's stream for `seed`, laid out in rows as long as `words`."""
    first = np.uint64(row * words.size + 1)
    for i in range(words.size):
        z = np.uint64(seed) + (first + np.uint64(i)) * np.uint64(0x9E3779B97F4A7C15)
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        words[i] = z ^ (z >> np.uint64(31))


@njit(cache=True, nogil=True)
def normal_field(height: int, width: int, seed: int) -> NDArray[np.float32]:
    field = np.empty((height, width), np.float32)
    words = np.empty((width + 3) // 4, np.uint64)
    bits = words.view(np.uint16)
    for y in range(height):
        fill_row_with_bits(words, seed, y)
        for x in range(width):
            field[y, x] = NORMALS[bits[x] & NORMAL_MASK]
    return field
