"""Lighting Convolutional Attention: what is added to a frozen block's output (equations 2, 5 and 6)."""

import math

import torch
from torch import Tensor, nn

from lca.modeling.additions.gates import ChannelGate, ContrastGate, SpatialGate

BOTTLENECK_RANK = 8


class Adapter(nn.Module):
    """sigmoid(γ)·Φ(x), for a block's input x of B x H x W x C. It starts at exactly zero.

    `v3` multiplies the three gates and projects through a depthwise-separable convolution. `v1` applies
    them in sequence and `v2` mixes them with learned weights; both project through a bottleneck.
    """

    def __init__(self, width: int, version: str = "v3") -> None:
        super().__init__()
        self.version = version
        self.gamma = nn.Parameter(torch.tensor(-1.0))
        self.channel = ChannelGate(width)
        self.spatial = SpatialGate()
        self.contrast = ContrastGate(width)
        if version == "v2":
            self.mix = nn.Parameter(torch.zeros(3))
        if version == "v3":
            self.reduce = nn.Sequential(
                nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False),
                nn.GroupNorm(math.gcd(32, width), width),
            )
        else:
            self.reduce = nn.Sequential(nn.Conv2d(width, BOTTLENECK_RANK, 1, bias=False))
        self.pointwise = nn.Linear(width if version == "v3" else BOTTLENECK_RANK, width, bias=False)
        nn.init.zeros_(self.pointwise.weight)

    def open_gates(self) -> None:
        """Start G_ch and G_sp at one half. With random weights, SAM's largest activations can shut them for good."""
        nn.init.zeros_(self.channel.mlp.get_parameter("2.weight"))
        nn.init.zeros_(self.spatial.conv.weight)

    def forward(self, x: Tensor) -> Tensor:
        reduced = self.reduce(self._gated(x.permute(0, 3, 1, 2))).relu()
        return self.gamma.sigmoid() * self.pointwise(reduced.permute(0, 2, 3, 1))

    def _gated(self, x: Tensor) -> Tensor:
        if self.version == "v1":
            for gate in (self.channel, self.spatial, self.contrast):
                x = x * gate(x)
            return x
        channel, spatial, contrast = self.channel(x), self.spatial(x), self.contrast(x)
        if self.version == "v2":
            weights = self.mix.softmax(0)
            return x * (weights[0] * channel + (weights[1] * spatial + weights[2] * contrast))
        return x * channel * (spatial * contrast)
