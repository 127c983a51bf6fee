"""Brightening: one tone curve for a picture that is dark all over. It needs only NumPy and PyTorch."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

HIGHLIGHT_SHARE = 0.005
"""This share of a picture may burn out."""
TARGET_MEAN = 0.45
LEAST_GAIN = 1.5
"""A picture with less headroom is left alone: it is well exposed, or its lamps show that it is as bright as it gets."""
LEAST_POWER = 0.5
_SAMPLES = 128


def tone_curve(image: Tensor, inside: Tensor | None = None) -> Tensor:
    """What each of the 256 values becomes. `image` is 3 x H x W from 0 to 255, and `inside` is 0 on any padding."""
    step = max(1, max(image.shape[1:]) // _SAMPLES)
    samples = image[:, ::step, ::step].flatten(1).float()
    weights = torch.ones_like(samples[0]) if inside is None else inside[::step, ::step].flatten().float()
    weights = weights / weights.sum()

    levels = torch.arange(256, dtype=torch.float32, device=image.device)
    share_above = ((samples.amax(0) > levels[:, None]) * weights).sum(1)
    white = (share_above > HIGHLIGHT_SHARE).sum().float().clamp(min=4)
    mean = (samples.mean(0) * weights).sum().clamp(min=0.1)
    gain = torch.minimum(255 / white, 255 * TARGET_MEAN / mean)

    # A very dark picture lies in the toe of its camera's curve, where shadows sink. A power lifts them again.
    least_power = (2 / gain).sqrt().clamp(LEAST_POWER, 1)
    power = (np.log(TARGET_MEAN) / (mean * gain / 255).log()).clamp(max=1).maximum(least_power)
    # One level of offset keeps the curve from being infinitely steep at black, where there is only noise.
    black, offset_white = 1.0, (1 + 255 / gain) ** power
    lifted = 255 * ((1 + levels) ** power - black) / (offset_white - black)
    return torch.where(gain < LEAST_GAIN, levels, lifted.clamp(max=255).round())


def brighten(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """H x W x 3 uint8, in and out. A well-exposed picture comes back with the same values."""
    curve = tone_curve(torch.tensor(pixels).permute(2, 0, 1))
    return curve.byte().numpy()[pixels]


def brighten_canvases(canvases: Tensor) -> Tensor:
    """B x 4 x S x S, in and out: red, green, blue, and 1 wherever the picture lies."""
    brightened = []
    for canvas in canvases:
        image, inside = canvas[:3], canvas[3]
        values = image.round() if image.is_floating_point() else image
        lifted = tone_curve(image, inside)[values.long()]
        brightened.append(torch.cat([lifted.to(canvas.dtype), inside[None]]))
    return torch.stack(brightened)


def needs_brightening(canvas: Tensor) -> bool:
    """For one canvas, 4 x S x S."""
    return not torch.equal(tone_curve(canvas[:3], canvas[3]), torch.arange(256.0))
