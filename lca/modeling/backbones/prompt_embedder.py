"""SAM's prompt encoder, for any canvas and without its data-dependent indexing. SAM 2's has the same form."""

import math

import torch
from torch import Tensor, nn

PADDING, BACKGROUND, FOREGROUND, TOP_LEFT, BOTTOM_RIGHT = range(-1, 4)


class PromptEmbedder(nn.Module):
    frequencies: Tensor
    label_vectors: Tensor
    no_mask: Tensor
    grid_positions: Tensor

    def __init__(
        self, frequencies: Tensor, label_vectors: Tensor, no_mask: Tensor, mask_net: nn.Module, canvas: int, grid: int
    ) -> None:
        """`label_vectors` is 5 x C, one for each label from `PADDING` to `BOTTOM_RIGHT`."""
        super().__init__()
        self.canvas = canvas
        self.mask_net = mask_net
        self.register_buffer("frequencies", frequencies.detach())
        self.register_buffer("label_vectors", label_vectors.detach())
        self.register_buffer("no_mask", no_mask.detach().reshape(1, -1, 1, 1))
        centres = (torch.arange(grid) + 0.5) / grid
        positions = self._positions(torch.stack(torch.meshgrid(centres, centres, indexing="xy"), -1))
        self.register_buffer("grid_positions", positions.permute(2, 0, 1)[None])

    def forward(self, points: Tensor, labels: Tensor) -> Tensor:
        """N x K x C, for N x K x 2 points in canvas pixels and their N x K labels."""
        positions = self._positions((points.float() + 0.5) / self.canvas)
        return positions * (labels != PADDING)[..., None] + self.label_vectors[labels.long() + 1]

    def _positions(self, unit: Tensor) -> Tensor:
        # Not a matrix product, which autocast would round by several pixels.
        angles = 2 * math.pi * ((2 * unit[..., None] - 1) * self.frequencies).sum(-2)
        return torch.cat([angles.sin(), angles.cos()], -1)
