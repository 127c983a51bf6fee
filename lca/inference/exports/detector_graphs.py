"""A detector and the brightening before it as ONNX graphs, and the check that they agree with PyTorch."""

import os
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn

from lca.inference.exports.graphs import check_picture, open_graph, save_graph
from lca.inference.exports.onnx_files import DETECTOR, EXPOSURE
from lca.modeling.detector.detector import Detector
from lca.modeling.exposure import brighten, tone_curve

_COMPARED = 10


class _Exposure(nn.Module):
    def forward(self, image: Tensor) -> Tensor:
        return tone_curve(image.float().permute(2, 0, 1))


class _Detector(nn.Module):
    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        return tuple(part[0] for part in self.detector.candidates(image.float().permute(2, 0, 1)[None]))


def write_exposure(folder: Path) -> None:
    any_size = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    example = torch.zeros(300, 400, 3, dtype=torch.uint8)
    save_graph(_Exposure(), folder / EXPOSURE, (example,), (any_size,), ["image"], ["curve"])


def write_detector(detector: Detector, folder: Path) -> None:
    example = torch.zeros(*detector.sizing.input_size((300, 400)), 3, dtype=torch.uint8)
    axes = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC) if detector.sizing.keeps_aspect else {}
    # This is how `transformers` leaves out its checks of shapes, which ONNX has no operator for.
    with patch.dict(os.environ, TRANSFORMERS_DISABLE_TORCH_CHECK="1"):
        save_graph(
            _Detector(detector), folder / DETECTOR, (example,), (axes,), ["image"], ["boxes", "scores", "labels"]
        )


@torch.no_grad()
def disagreement(detector: Detector, folder: Path) -> float:
    """How far PyTorch's best detections lie from onnxruntime's, in score or as a share of the picture."""
    pixels = np.ascontiguousarray(check_picture(dark=True)[:, :200])  # The graph was traced on a landscape picture.
    (curve,) = open_graph(folder / EXPOSURE).run(None, {"image": pixels})
    image = detector.sizing.resize(curve.astype(np.uint8)[pixels])
    exported = np.column_stack(open_graph(folder / DETECTOR).run(None, {"image": image.permute(1, 2, 0).numpy()}))
    expected = np.column_stack(
        [part[0] for part in detector.candidates(detector.sizing.resize(brighten(pixels))[None])]
    )
    # Detections of nearly equal score may change places, so each is compared with its nearest.
    return float(np.abs(expected[:_COMPARED, None] - exported).max(2).min(1).max())
