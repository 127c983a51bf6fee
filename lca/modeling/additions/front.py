"""The restoration front that stored checkpoints may hold: a global gain, then a small residual U-Net."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lca.modeling.additions.base import Addition, AdditionConfig
from lca.modeling.backbones.base import Backbone


def _conv(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.SiLU())


class Front(Addition):
    """No method trains it."""

    changes_input = True
    why_not_merged = "The front is a network of its own, which SAM's weights have no place for."

    def __init__(self, widths: tuple[int, int, int] = (24, 48, 96)) -> None:
        super().__init__()
        fine, middle, coarse = widths
        self.log_gain = nn.Sequential(nn.Linear(6, 32), nn.SiLU(), nn.Linear(32, 3))
        self.down = nn.ModuleList(
            [
                _conv(12, fine),
                nn.Sequential(_conv(fine, middle, 2), _conv(middle, middle)),
                nn.Sequential(_conv(middle, coarse, 2), _conv(coarse, coarse)),
            ]
        )
        self.narrow = nn.ModuleList([nn.Conv2d(coarse, middle, 1), nn.Conv2d(middle, fine, 1)])
        self.up = nn.ModuleList([_conv(middle, middle), _conv(fine, fine)])
        self.residual = nn.Conv2d(fine, 12, 3, padding=1)

    @classmethod
    def build(cls, config: AdditionConfig, backbone: Backbone) -> Self | None:
        return cls() if config.get("front") else None

    def before_encoder(self, image: Tensor, inside: Tensor) -> Tensor:
        return self(image, inside)

    def forward(self, image: Tensor, inside: Tensor) -> Tensor:
        area = inside.sum((2, 3))
        mean = image.sum((2, 3)) / area
        power = image.square().sum((2, 3)) / area
        brightness = torch.cat([mean, power.sqrt()], 1).add(0.01).log() + 1
        image = image * self.log_gain(brightness).float().exp()[..., None, None]

        # Folding 2 x 2 pixels into channels quarters the work and loses nothing.
        x = F.pixel_unshuffle(4 * image - 2, 2).contiguous(memory_format=torch.channels_last)
        skips = []
        for stage in self.down:
            x = stage(x)
            skips.append(x)
        for narrow, stage, skip in zip(self.narrow, self.up, reversed(skips[:-1]), strict=True):
            x = stage(skip + F.interpolate(narrow(x), scale_factor=2.0))
        return image + F.pixel_shuffle(self.residual(x), 2)
