"""`camera`: a dark scene as a real camera's pipeline leaves it. Values run from 0 to 255, as in the finished picture.

Whole pictures meet only sums, products and tables, which every processor rounds alike.
"""

import math

import numpy as np
from numpy.typing import NDArray

from plap.lighting import sensor
from plap.lighting.noise import normal_field
from plap.lighting.sensor import Plane
from plap.pictures import codecs
from plap.pictures.codecs import Pixels

Planes = NDArray[np.float32]
"""3 x H x W: red, green and blue."""

_NOISE_GAINS = (1.3, 0.8, 1.0)  # White balance amplifies red and blue, and their noise with them.
_LAMP_COLOUR = (1.0, 0.97, 0.85)
_DENOISED_SHARE = 0.75  # Full denoising takes about this much of the noise away.


def camera(
    pixels: Pixels,
    *,
    luma: float,
    toe: float,
    shoulder: float,
    black: float,
    shadow_tint: list[float],
    red: float,
    blue: float,
    ambient: float,
    pools: list[list[float]],
    lamps: list[list[float]],
    motion: float,
    motion_angle: float,
    jpeg_quality: int,
    seed: int,
    saturation: float,
    **pipeline: float,
) -> Pixels:
    """`camera_ranges.MEANINGS` explains the parameters. A pool is x, y and radius, and a lamp x, y and area."""
    height, width, _ = pixels.shape
    scene = _tone_curve(toe, shoulder)[pixels.transpose(2, 0, 1)]
    scene = np.ascontiguousarray(scene) * _per_channel([red, 1, blue])
    if ambient < 1:
        lit = sum(sensor.glow(width, height, 1 - ambient, radius, x, y) for x, y, radius in pools)
        scene *= ambient + lit

    lamplight = sum((_lamp(width, height, *lamp) for lamp in lamps), np.zeros((height, width), np.float32))
    scene *= _gain(luma_of(scene[:, ::4, ::4]), lamplight[::4, ::4], luma * (1 - black))
    scene += lamplight * _per_channel(_LAMP_COLOUR)
    scene = _motion_blur(scene, motion, motion_angle)
    scene += luma * black + _per_channel(shadow_tint)
    if saturation < 1:
        grey = luma_of(scene)
        scene = grey + saturation * (scene - grey)
        pipeline["colour_noise"] *= saturation
    return develop(scene, jpeg_quality=jpeg_quality, seed=seed, **pipeline)


def develop(
    scene: Planes,
    *,
    noise: float,
    colour_noise: float,
    demosaic: float,
    denoise: float,
    sharpen: float,
    jpeg_quality: int,
    seed: int,
) -> Pixels:
    """Add the sensor's noise, then denoise, sharpen and compress."""
    _, height, width = scene.shape
    # A camera's tone curve evens shot noise out, so one strength serves every level.
    grain = _sensor_noise(height, width, demosaic, seed)
    grey = luma_of(grain)
    strength = noise / (1 - _DENOISED_SHARE * denoise)
    out = np.empty((height, width, 3), np.uint8)
    for channel in range(3):
        plane = scene[channel] + strength * (grey + colour_noise * (grain[channel] - grey))
        if denoise:
            # Detail that is no stronger than noise goes with it, and edges stay.
            detail = plane - sensor.blur(sensor.blur(sensor.blur(plane)))
            plane -= denoise * detail.clip(-3 * strength, 3 * strength)
        if sharpen:
            plane += sharpen * (plane - sensor.blur(plane))
        out[..., channel] = plane.clip(0, 255) + 0.5
    return out if jpeg_quality == 100 else codecs.decode(codecs.encode_jpeg(out, jpeg_quality, "420"))


def luma_of(planes: Planes) -> Plane:
    return 0.299 * planes[0] + 0.587 * planes[1] + 0.114 * planes[2]


def _per_channel(values: list[float] | tuple[float, ...]) -> Planes:
    return np.array(values, np.float32).reshape(3, 1, 1)


def _tone_curve(toe: float, shoulder: float) -> NDArray[np.float32]:
    """A table for 8-bit values. It undoes the shoulder that held the photograph's highlights back, and adds a toe."""
    values = np.arange(256) / 255
    return (values**toe * (1 - shoulder) / (1 - shoulder * values**3)).astype(np.float32)


def _gain(scene: Plane, lamplight: Plane, wanted_median: float) -> float:
    """Exposing for the median makes the darkness the recipe's, however bright the photograph was."""
    scene = scene.clip(1e-6)
    # Each pixel reaches the wanted level at a gain of its own, so half of them pass it at the median of those.
    gain = float(np.median((wanted_median - lamplight) / scene))
    # The lamps' halos must not crowd the scene out, and only lamps burn out, never a daytime sky.
    least = 0.25 * wanted_median / float(np.median(scene))
    return min(max(gain, least), 255 / float(np.percentile(scene, 98)))


def _lamp(width: int, height: int, x: float, y: float, area: float) -> Plane:
    """A core that burns out about `area` of the picture, in a wide halo."""
    core_radius = math.sqrt(area * width * height / math.pi) / max(width, height)
    # A Gaussian that peaks at e² times white passes white at twice its σ.
    sigma = max(core_radius / 2, 1e-4)
    return sensor.glow(width, height, 255 * math.e**2, sigma, x, y) + sensor.glow(width, height, 40, 4 * sigma, x, y)


def _motion_blur(scene: Planes, length: float, angle: float) -> Planes:
    """The mean of copies shifted along a line that is centred on each pixel, so that masks stay in place."""
    reach = math.ceil(length / 2 - 0.5)
    if reach < 1:
        return scene
    _, height, width = scene.shape
    padded = np.pad(scene, ((0, 0), (reach, reach), (reach, reach)), mode="edge")
    blurred = np.zeros_like(scene)
    for step in range(-reach, reach + 1):
        weight = min(1, length / 2 + 0.5 - abs(step)) / length
        top = reach + round(step * math.sin(math.radians(angle)))
        left = reach + round(step * math.cos(math.radians(angle)))
        blurred += weight * padded[:, top : top + height, left : left + width]
    return blurred


def _sensor_noise(height: int, width: int, demosaic: float, seed: int) -> Planes:
    planes = np.stack([normal_field(height, width, seed + 1 + channel) for channel in range(3)])
    if demosaic:
        mosaic = normal_field(height, width, seed)
        planes *= math.sqrt(1 - demosaic)
        for channel in range(3):
            planes[channel] += math.sqrt(demosaic) * sensor.demosaiced(mosaic, channel)
    return planes * _per_channel(_NOISE_GAINS)
