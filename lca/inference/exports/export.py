"""`lca export`: a run in a form that needs none of our code."""

import json
import logging
from dataclasses import replace
from pathlib import Path

from lca.checkpoint import Checkpoint, read_checkpoint
from lca.hardware import choose_hardware
from lca.inference.exports import plain_detector, plain_weights
from lca.inference.exports.plain_weights import BRIGHTEN, SAM_WEIGHTS, TRANSFORMERS_WEIGHTS
from lca.inference.predictor import load_segmenter
from lca.modeling.placement import Framing
from lca.modeling.segmenter import Segmenter
from plap.errors import refuse_unused, require, require_choice
from plap.files import Destination, files_under, user_path
from plap.text_files import read_json

log = logging.getLogger("lca")

LEAST_AGREEMENT = 0.99
MOST_BOX_ERROR = 0.002
_FILES = {
    "onnx": ("encoder.onnx", "decoder.onnx", "preprocessing.json"),
    "sam": (BRIGHTEN, SAM_WEIGHTS),
    "transformers": (BRIGHTEN, "config.json", "processor_config.json", TRANSFORMERS_WEIGHTS),
}
_DETECTOR_FILES = {
    "onnx": ("exposure.onnx", "detector.onnx", "detector.json"),
    "transformers": (BRIGHTEN, "config.json", "preprocessor_config.json", TRANSFORMERS_WEIGHTS),
}


def export(
    run: str | Path, *, format: str, out: str | Path, backbone: str | Path | None = None, overwrite: bool = False
) -> list[Path]:
    """Write the files into the folder `out` and return their paths. Nothing is left if a check fails."""
    require_choice("--format", format, _FILES)
    checkpoint = read_checkpoint(run)
    if checkpoint.is_detector:
        refuse_unused("a detector", backbone=backbone)
        return _export_detector(checkpoint, format, user_path(out), overwrite)
    folder = user_path(out)
    other_weights = {"sam": TRANSFORMERS_WEIGHTS, "transformers": SAM_WEIGHTS}.get(format)
    # An export in the other plain format may still need the brightening file that lies beside it.
    kept = [BRIGHTEN] if other_weights and (folder / other_weights).exists() else []
    destination = Destination(
        folder=folder,
        what="an earlier export",
        names=[name for name in _FILES[format] if name not in kept],
        is_ours=_is_our_onnx if format == "onnx" else plain_weights.is_our_export,
        inputs=[user_path(path) for path in (run, backbone) if path],
        overwrite=overwrite,
    )
    destination.check()
    model, framing = load_segmenter(run, backbone, None, choose_hardware("cpu", "float32"))
    with replace(destination, inputs=files_under(model.backbone.path.resolve())).draft() as draft:
        writers = {
            "onnx": _write_onnx,
            "sam": plain_weights.write_sam,
            "transformers": plain_weights.write_transformers,
        }
        writers[format](model, framing, draft)
        return [folder / path.name for path in sorted(draft.iterdir())]


def _export_detector(run: Checkpoint, format: str, folder: Path, overwrite: bool) -> list[Path]:
    require(format in _DETECTOR_FILES, "A detector exports as --format onnx or --format transformers.")
    destination = Destination(
        folder=folder,
        what="an earlier export",
        names=_DETECTOR_FILES[format],
        is_ours=_is_our_detector if format == "onnx" else plain_weights.is_our_export,
        inputs=[run.path],
        overwrite=overwrite,
    )
    with destination.draft() as draft:
        (_write_detector_onnx if format == "onnx" else plain_detector.write_transformers)(run, draft)
        return [folder / path.name for path in sorted(draft.iterdir())]


def _is_our_detector(path: Path) -> bool:
    return "longest_side" in read_json(path.with_name("detector.json"), "JSON", dict)


def _write_detector_onnx(run: Checkpoint, folder: Path) -> None:
    from lca.inference.exports.detector_graphs import disagreement, write_detector, write_exposure

    detector = run.load_detector(choose_hardware("cpu", "float32"))
    write_exposure(folder)
    write_detector(detector, folder)
    error = disagreement(detector, folder)
    require(error <= MOST_BOX_ERROR, f"The ONNX boxes differ from PyTorch's by {error:.3f}, so nothing was written.")
    log.info("onnxruntime and PyTorch agree within %.1g on a dark image.", error)
    sizing = detector.sizing
    description = {
        "classes": detector.classes,
        "resize": "shortest_side" if sizing.keeps_aspect else "stretch",
        "size": sizing.height if sizing.keeps_aspect else [sizing.height, sizing.width],
        "longest_side": max(sizing.height, sizing.width),
    }
    (folder / "detector.json").write_text(json.dumps(description, indent=2) + "\n")


def _is_our_onnx(path: Path) -> bool:
    # The graphs are known by the description that is written beside them.
    return "padding_point_after_box" in read_json(path.with_name("preprocessing.json"), "JSON", dict)


def _write_onnx(model: Segmenter, framing: Framing, folder: Path) -> None:
    from lca.inference.exports.sam_graphs import agreement, write_graphs  # This needs the onnx extra.

    write_graphs(model, framing, folder)
    iou = agreement(model, framing, folder)
    require(
        iou >= LEAST_AGREEMENT, f"The ONNX masks agree with PyTorch's at only IoU {iou:.3f}, so nothing was written."
    )
    log.info("onnxruntime and PyTorch agree at IoU %.4f or more on a non-square image.", iou)
    preprocessing = {
        "resize": "stretch" if framing.stretch else "longest_side",
        "size": framing.canvas if framing.stretch else framing.image_size,
        "mask_input_size": framing.canvas // 4,
        "padding_point_after_box": model.backbone.pads_boxes,
    }
    (folder / "preprocessing.json").write_text(json.dumps(preprocessing, indent=2) + "\n")
