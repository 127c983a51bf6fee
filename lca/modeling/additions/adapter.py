"""Lighting Convolutional Attention: what is added to a frozen block's output (equations 2, 5 and 6)."""

import math
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from lca.modeling.additions.base import Addition, AdditionConfig, ParameterGroup
from lca.modeling.additions.gates import ChannelGate, ContrastGate, SpatialGate
from lca.modeling.backbones.base import Backbone
from lca.settings import TrainSettings
from plap.errors import require

PAPER_BLOCKS = 2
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


class Adapters(Addition, nn.ModuleDict):
    """An adapter on each of the last blocks, under the block's index."""

    setting_names = ("blocks", "adapter", "adapter_lr", "gate_lr")
    why_not_merged = (
        "An adapter cannot be merged into SAM's weights: its gates depend on the image and it is not linear, so no "
        "change to a block's matrices equals it."
    )

    @classmethod
    def configure(cls, settings: TrainSettings, backbone: Backbone, has_masks: bool) -> AdditionConfig:
        return {"blocks": settings.blocks or PAPER_BLOCKS, "adapter": settings.adapter}

    @classmethod
    def build(cls, config: AdditionConfig, backbone: Backbone) -> Self | None:
        count, available = config.get("blocks", 0), len(backbone.adaptable)
        if not count:
            return None
        require(count <= available, f"--blocks can be at most {available} for {backbone.base.name}.")
        last_blocks = list(backbone.adaptable.items())[-count:]
        return cls({str(index): Adapter(width, config.get("adapter", "v3")) for index, width in last_blocks})

    def parameter_groups(self, settings: TrainSettings) -> list[ParameterGroup]:
        gammas = [weights for name, weights in self.named_parameters() if name.endswith(".gamma")]
        others = [weights for name, weights in self.named_parameters() if not name.endswith(".gamma")]
        return [
            ParameterGroup(others, settings.peak_adapter_lr, weight_decay=1e-2),
            ParameterGroup(gammas, settings.gate_lr, weight_decay=0.0),
        ]

    @property
    def blocks(self) -> list[int]:
        return [int(index) for index in self]

    def after_block(self, index: int, block_input: Tensor, block_output: Tensor) -> Tensor:
        return block_output + self._of(index)(block_input) if str(index) in self else block_output

    def scalars(self) -> dict[str, float]:
        return {f"gate/block_{index}": self._of(index).gamma.sigmoid().item() for index in self.blocks}

    def gates(self) -> dict[str, nn.Module]:
        last = self._of(self.blocks[-1])
        return {"channel": last.channel, "spatial": last.spatial, "contrast": last.contrast}

    def compile(self, *arguments: Any, **options: Any) -> None:
        """Each adapter is compiled alone, so that like adapters share their code."""
        for adapter in self.values():
            adapter.compile(*arguments, **options)

    def _of(self, index: int) -> Adapter:
        return cast(Adapter, self[str(index)])
