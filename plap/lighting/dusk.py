"""`dusk`: dim, uneven, coloured light, and what a real camera then does to it. A level for training."""

from functools import partial

import numpy as np

from plap.lighting import sensor
from plap.lighting.night import LINEAR, SRGB, WHITE_LEVEL
from plap.lighting.noise import normal_field
from plap.pictures import codecs
from plap.pictures.codecs import Pixels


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
    glow = partial(sensor.glow, width, height)
    light = ambient + glow(1 - ambient, pool_radius, pool_x, pool_y)
    source = glow(glare, glare_radius, glare_x, glare_y) + glow(glare / 20, 4 * glare_radius, glare_x, glare_y)
    mosaic_noise = normal_field(height, width, seed)

    out = np.empty_like(pixels)
    for channel, colour_gain in enumerate((red_gain, 1.0, blue_gain)):
        scene = LINEAR.astype(np.float32)[pixels[..., channel]] * light + source
        signal = scene * (cast[channel] * WHITE_LEVEL / ratio / colour_gain)
        noise = sensor.demosaiced(mosaic_noise, channel) * demosaic**0.5
        noise += normal_field(height, width, seed + 1 + channel) * (1 - demosaic) ** 0.5
        # Shot noise as a Gaussian of the same variance: read noise hides the difference at these levels.
        signal += noise * np.sqrt(shot_gain * signal + read_sigma**2)
        if denoise:
            signal += denoise * (sensor.blur(signal) - signal)
        developed = np.clip(signal * (colour_gain * camera_gain * 65535 / WHITE_LEVEL), 0, 65535)
        out[..., channel] = SRGB[(developed + 0.5).astype(np.uint16)]
    return codecs.decode(codecs.encode_jpeg(out, jpeg_quality, "420"))
