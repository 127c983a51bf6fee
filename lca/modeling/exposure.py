"""Brightening: one tone curve for a picture that is dark all over. It needs only NumPy, Pillow and PyTorch."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

HIGHLIGHT_SHARE = 0.005
"""This share of a picture may burn out."""
TARGET_MEAN = 0.45
LEAST_GAIN = 1.5
"""A picture with less headroom is left alone: it is well exposed, or its lamps show that it is as bright as it gets."""
LEAST_POWER = 0.5
_INPUT_SIZE = 1024
_SAMPLES = 128  # About this many pixels are looked at along the longer side.


def tone_curve(image: Tensor, inside: Tensor | None = None) -> Tensor:
    """What each of the 256 values becomes. `image` is 3 x H x W from 0 to 255, and `inside` is 0 on any padding."""
    step = max(1, max(image.shape[1:]) // _SAMPLES)
    samples = image[:, ::step, ::step].flatten(1).float()
    weights = torch.ones_like(samples[0]) if inside is None else inside[::step, ::step].flatten().float()
    count = weights.sum()

    levels = torch.arange(256, dtype=torch.float32, device=image.device)
    histogram = torch.zeros_like(levels).scatter_add(0, samples.amax(0).long(), weights)
    count_above = count - histogram.cumsum(0)
    # The floors bound the gain of a picture that is black, or nearly so.
    white = (count_above > HIGHLIGHT_SHARE * count).float().sum().clamp(min=4.0)
    mean = ((samples.mean(0) * weights).sum() / count).clamp(min=0.1)
    gain = torch.minimum(255 / white, 255 * TARGET_MEAN / mean)

    # A very dark picture lies in the toe of its camera's curve, where shadows sink. A power lifts them again.
    # It starts at a gain of 2, and goes no further than brings the mean to its target.
    least_power = (2 / gain).sqrt().clamp(LEAST_POWER, 1.0)
    power = (math.log(TARGET_MEAN) / (mean * gain / 255).log()).clamp(max=1.0).maximum(least_power)
    # One level of offset keeps the curve from being infinitely steep at black, where there is only noise.
    lifted = 255 * ((1 + levels) ** power - 1) / ((1 + 255 / gain) ** power - 1)
    return torch.where(gain < LEAST_GAIN, levels, lifted.clamp(max=255.0).round())


def curve_of(pixels: NDArray[np.uint8]) -> Tensor:
    """The tone curve of an H x W x 3 picture, chosen at about the size at which SAM sees it."""
    factor = min(max(pixels.shape[:2]) // _INPUT_SIZE, *pixels.shape[:2])
    # Shrinking averages the noise out of the highlights, so a large photograph must be judged shrunk.
    reduced = np.array(Image.fromarray(pixels).reduce(max(factor, 1)))
    return tone_curve(torch.from_numpy(reduced).permute(2, 0, 1)).byte()


def brighten(image: NDArray[np.uint8] | Image.Image) -> NDArray[np.uint8]:
    """H x W x 3 uint8, in and out. A well-exposed picture comes back with the same values."""
    pixels = np.asarray(image)
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,):
        raise ValueError(f"Expected H x W x 3 uint8 pixels, not {pixels.shape} {pixels.dtype}.")
    return curve_of(pixels).numpy()[pixels]


def brighten_canvases(canvases: Tensor) -> Tensor:
    """B x 4 x S x S, in and out: red, green, blue, and 1 wherever the picture lies."""
    brightened = []
    for canvas in canvases:
        image, inside = canvas[:3], canvas[3]
        values = (image + 0.5).long()  # A resized picture's values need not be whole.
        lifted = tone_curve(values, inside)[values]
        brightened.append(torch.cat([lifted.to(canvas.dtype), inside[None]]))
    return torch.stack(brightened)


def needs_brightening(canvas: Tensor) -> bool:
    """For one canvas, 4 x S x S."""
    return not torch.equal(tone_curve(canvas[:3], canvas[3]), torch.arange(256.0))
