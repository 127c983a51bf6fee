"""`--format onnx`: the graphs, their description and their runner. They are kept only if they agree with PyTorch."""

import hashlib
import json
import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lca.inference.exports import detector_graphs, sam_graphs
from lca.inference.exports.graphs import lower_precision
from lca.inference.exports.onnx_files import DESCRIPTION, DETECTOR, ENCODER, PROGRAM_DIGESTS, RUNNER, WINDOWS
from lca.modeling import windows
from lca.modeling.detector.detector import Detector
from lca.modeling.placement import Framing
from lca.modeling.segmenter import Segmenter
from plap.errors import require

log = logging.getLogger("lca")

LEAST_AGREEMENT = {"float32": 0.99, "float16": 0.98, "int8": 0.7}
"""The lowest IoU between onnxruntime's masks and PyTorch's. In int8 an ambiguous click's masks can move far."""
MOST_BOX_ERROR = {"float32": 0.002, "float16": 0.03}


def write_onnx(
    model: Segmenter, framing: Framing, detector: Detector | None, folder: Path, *, precision: str, low_res: bool
) -> None:
    if precision == "float16":  # Brightening counts more pixels than float16 can, so it is left to its own graph.
        model.brightens = False
    sam_graphs.write_graphs(model, framing, folder, low_res=low_res)
    lower_precision(folder / ENCODER, precision)
    iou = sam_graphs.agreement(model, framing, folder)
    require(
        iou >= LEAST_AGREEMENT[precision],
        f"The ONNX masks agree with PyTorch's at only IoU {iou:.3f}, so nothing was written.",
    )
    log.info("onnxruntime and PyTorch agree at IoU %.4f or more on a non-square image.", iou)
    description: dict[str, Any] = {
        "resize": "stretch" if framing.stretch else "longest_side",
        "size": framing.canvas if framing.stretch else framing.image_size,
        "mask_input_size": framing.canvas // 4,
        "padding_point_after_box": model.backbone.pads_boxes,
        "encoder_brightens": model.brightens,
    }

    detector_graphs.write_exposure(folder)
    if detector:
        _write_detector(detector, folder, precision if precision in MOST_BOX_ERROR else "float32")
        description["detector"] = {"classes": detector.classes, **asdict(detector.sizing)}
    runner = Path(__file__).with_name("runner.py").read_bytes()
    runner = runner.replace(windows.__name__.encode(), WINDOWS.removesuffix(".py").encode())
    for name, source in {RUNNER: runner, WINDOWS: Path(windows.__file__).read_bytes()}.items():
        (folder / name).write_bytes(source)
        description[PROGRAM_DIGESTS[name]] = hashlib.sha256(source).hexdigest()
    (folder / DESCRIPTION).write_text(json.dumps(description, indent=2) + "\n")


def _write_detector(detector: Detector, folder: Path, precision: str) -> None:
    detector_graphs.write_detector(detector, folder)
    lower_precision(folder / DETECTOR, precision)
    error = detector_graphs.disagreement(detector, folder)
    require(
        error <= MOST_BOX_ERROR[precision],
        f"The ONNX boxes differ from PyTorch's by {error:.3f}, so nothing was written.",
    )
    log.info("Their boxes and scores agree within %.1g on a dark image.", error)
