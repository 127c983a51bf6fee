"""The three attention gates of LCA (the paper's section 4.1). Each maps B x C x H x W to values in 0..1."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class ChannelGate(nn.Module):
    """G_ch: which features to trust. B x C x 1 x 1."""

    def __init__(self, width: int, hidden: int = 16) -> None:
        super().__init__()
        self.mlp = nn.Sequential(nn.Linear(width, hidden, bias=False), nn.ReLU(), nn.Linear(hidden, width, bias=False))

    def forward(self, x: Tensor) -> Tensor:
        # amax, unlike adaptive max pooling, has a deterministic backward pass on CUDA.
        return (self.mlp(x.mean((2, 3))) + self.mlp(x.amax((2, 3)))).sigmoid()[..., None, None]


class SpatialGate(nn.Module):
    """G_sp: where the light falls. B x 1 x H x W."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(2, 1, 7, padding=3, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(torch.stack([x.mean(1), x.amax(1)], 1)).sigmoid()


class ContrastGate(nn.Module):
    """G_ct, equations 3 and 4: where the edges are. B x 1 x H x W."""

    laplacian: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.intensity = nn.Linear(width, 1)
        self.refine = nn.Conv2d(1, 1, 3, padding=1)
        kernel = torch.tensor([[0.0, 1, 0], [1, -4, 1], [0, 1, 0]])
        self.register_buffer("laplacian", kernel[None, None], persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        intensity = self.intensity(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        with torch.autocast(x.device.type, enabled=False):  # The ε below would vanish in half precision.
            edges = F.conv2d(intensity.float(), self.laplacian, padding=1)
            low, high = edges.amin((2, 3), keepdim=True), edges.amax((2, 3), keepdim=True)
            return self.refine((edges - low) / (high - low + 1e-6)).sigmoid().to(x.dtype)
