"""What `dusk` and `camera` share: patches of light, and the noise of a colour mosaic."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from plap.lighting.operations import flare

Plane = NDArray[np.float32]

# These are the places of red, green and blue in a 2 x 2 cell of the mosaic.
_BAYER_SITES = ([(0, 0)], [(0, 1), (1, 0)], [(1, 1)])


def glow(width: int, height: int, strength: float, radius: float, x: float, y: float) -> Plane:
    """A Gaussian at (x, y), with σ = `radius` × the longer side."""
    across, down = flare(width, height, strength, radius, x, y)
    return np.outer(down.astype(np.float32), across.astype(np.float32))


def demosaiced(mosaic: Plane, channel: int) -> Plane:
    """One colour's sites of the mosaic, spread over their neighbours, at a mean variance of 1."""
    sparse = np.zeros_like(mosaic)
    for row, column in _BAYER_SITES[channel]:
        sparse[row::2, column::2] = mosaic[row::2, column::2]
    blur_variance = (6 / 16) ** 2 * len(_BAYER_SITES[channel]) / 4
    return blur(sparse) * blur_variance**-0.5


@njit(cache=True, nogil=True)
def blur(plane: Plane) -> Plane:
    """The 3 x 3 binomial filter, with edges repeated."""
    height, width = plane.shape
    out = np.empty_like(plane)
    line = np.empty(width + 2, np.float32)
    for y in range(height):
        above, here, below = plane[max(y - 1, 0)], plane[y], plane[min(y + 1, height - 1)]
        for x in range(width):
            line[x + 1] = above[x] + here[x] + here[x] + below[x]
        line[0], line[-1] = line[1], line[-2]
        for x in range(width):
            out[y, x] = (line[x] + line[x + 1] + line[x + 1] + line[x + 2]) * np.float32(1 / 16)
    return out
