"""`dusk`: dim, uneven, coloured light, and what a real camera then does to it. A level for training."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from plap.lighting.night import LINEAR, SRGB, WHITE_LEVEL
from plap.lighting.noise import normal_field
from plap.lighting.operations import flare
from plap.pictures import codecs
from plap.pictures.codecs import Pixels

Plane = NDArray[np.float32]

# These are the places of red, green and blue in a 2 x 2 cell of the mosaic.
_BAYER_SITES = ([(0, 0)], [(0, 1), (1, 0)], [(1, 1)])


def dusk(
    pixels: Pixels,
    *,
    red_gain: float,
    blue_gain: float,
    ratio: float,
    shot_gain: float,
    read_sigma: float,
    camera_gain: float,
    seed: int,
    lamp: str,
    cast: list[float],
    pool_x: float,
    pool_y: float,
    pool_radius: float,
    ambient: float,
    glare: float,
    glare_x: float,
    glare_y: float,
    glare_radius: float,
    demosaic: float,
    denoise: float,
    jpeg_quality: int,
) -> Pixels:
    """`lamp` only names the `cast`. `demosaic` is the share of the noise that neighbours have in common."""
    height, width, _ = pixels.shape

    def glow(strength: float, radius: float, x: float, y: float) -> Plane:
        across, down = flare(width, height, strength, radius, x, y)
        return np.outer(down.astype(np.float32), across.astype(np.float32))

    light = ambient + glow(1 - ambient, pool_radius, pool_x, pool_y)
    source = glow(glare, glare_radius, glare_x, glare_y) + glow(glare / 20, 4 * glare_radius, glare_x, glare_y)
    mosaic_noise = normal_field(height, width, seed)

    out = np.empty_like(pixels)
    for channel, colour_gain in enumerate((red_gain, 1.0, blue_gain)):
        scene = LINEAR.astype(np.float32)[pixels[..., channel]] * light + source
        signal = scene * (cast[channel] * WHITE_LEVEL / ratio / colour_gain)
        noise = _demosaiced(mosaic_noise, channel) * demosaic**0.5
        noise += normal_field(height, width, seed + 1 + channel) * (1 - demosaic) ** 0.5
        # Shot noise as a Gaussian of the same variance: read noise hides the difference at these levels.
        signal += noise * np.sqrt(shot_gain * signal + read_sigma**2)
        if denoise:
            signal += denoise * (_blur(signal) - signal)
        developed = np.clip(signal * (colour_gain * camera_gain * 65535 / WHITE_LEVEL), 0, 65535)
        out[..., channel] = SRGB[(developed + 0.5).astype(np.uint16)]
    return codecs.decode(codecs.encode_jpeg(out, jpeg_quality, "420"))


def _demosaiced(mosaic: Plane, channel: int) -> Plane:
    """One colour's sites of the mosaic, spread over their neighbours, at a mean variance of 1."""
    sparse = np.zeros_like(mosaic)
    for row, column in _BAYER_SITES[channel]:
        sparse[row::2, column::2] = mosaic[row::2, column::2]
    blur_variance = (6 / 16) ** 2 * len(_BAYER_SITES[channel]) / 4
    return _blur(sparse) * blur_variance**-0.5


@njit(cache=True, nogil=True)
def _blur(plane: Plane) -> Plane:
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
