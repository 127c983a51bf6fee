"""Quicker and more exact forms of a detector's layers. Each keeps its parameters' names."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_FROZEN_NORM_EPSILON = 1e-5
_HEAD_WORDS = ("bbox", "class", "score")


class FoldedConvolution(nn.Module):
    """A convolution and the frozen batch norm after it.

    Scaling the weights instead of the output spares two passes over every activation, and keeps it in half precision.
    """

    scale: Tensor
    shift: Tensor

    def __init__(self, convolution: nn.Conv2d, norm: Any) -> None:
        super().__init__()
        self.weight = convolution.weight
        self.geometry = {name: getattr(convolution, name) for name in ("stride", "padding", "dilation", "groups")}
        scale = norm.weight * (norm.running_var + _FROZEN_NORM_EPSILON).rsqrt()
        self.register_buffer("scale", scale.view(-1, 1, 1, 1))
        self.register_buffer("shift", norm.bias - norm.running_mean * scale)

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self.weight * self.scale, self.shift, **self.geometry)


class Float32Linear(nn.Module):
    """In bfloat16, a box's edges would move by several pixels and many scores would tie."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return F.linear(x.float(), self.weight, self.bias)


def fold_frozen_norms(model: nn.Module) -> None:
    for parent in list(model.modules()):
        for (name, layer), (norm_name, norm) in pairwise(list(parent.named_children())):
            # Each family has its own copy of the frozen class. A subclass of Conv2d may pad in its own way.
            if type(layer) is nn.Conv2d and layer.bias is None and type(norm).__name__.endswith("FrozenBatchNorm2d"):
                setattr(parent, name, FoldedConvolution(layer, norm))
                setattr(parent, norm_name, nn.Identity())


def keep_heads_in_float32(model: nn.Module) -> None:
    for name, layer in list(model.named_modules(remove_duplicate=False)):
        if isinstance(layer, nn.Linear) and any(word in name for word in _HEAD_WORDS):
            model.set_submodule(name, Float32Linear(layer))
