"""`lca export`: a run in a form that needs none of our code."""

import io
import json
import logging
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch

from lca.hardware import choose_hardware
from lca.inference.predictor import load_segmenter
from lca.modeling.placement import Framing
from lca.modeling.segmenter import Segmenter
from lca.settings import FULL_SIZE
from plap.errors import PlapError, require, require_choice
from plap.files import Destination, user_path
from plap.text_files import read_json

log = logging.getLogger("lca")

LEAST_AGREEMENT = 0.99
_ARCHIVE_COMMENT = b"Written by lca export."  # A .pth is a zip file, and this tells ours from anyone else's.
_FILES = {"onnx": ("encoder.onnx", "decoder.onnx", "preprocessing.json"), "sam": ("sam.pth",)}


def export(
    run: str | Path, *, format: str, out: str | Path, backbone: str | Path | None = None, overwrite: bool = False
) -> list[Path]:
    """Write the files into the folder `out` and return their paths. Nothing is left if a check fails."""
    require_choice("--format", format, _FILES)
    folder = user_path(out)
    destination = Destination(
        folder=folder,
        what="an earlier export",
        names=_FILES[format],
        is_ours=_is_our_export,
        inputs=[user_path(path) for path in (run, backbone) if path],
        overwrite=overwrite,
    )
    destination.check()
    model, framing = load_segmenter(run, backbone, None, choose_hardware("cpu", "float32"))
    with replace(destination, inputs=[model.backbone.path]).draft() as draft:
        (_write_onnx if format == "onnx" else _write_sam)(model, framing, draft)
        return [folder / path.name for path in sorted(draft.iterdir())]


def _is_our_export(path: Path) -> bool:
    if path.suffix == ".pth":
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            return archive.comment == _ARCHIVE_COMMENT
        return False
    # The graphs are known by the description that is written beside them.
    return "padding_point_after_box" in read_json(path.with_name("preprocessing.json"), "JSON", dict)


def _write_onnx(model: Segmenter, framing: Framing, folder: Path) -> None:
    from lca.inference.onnx_graphs import agreement, write_graphs  # This needs the onnx extra.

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


def _write_sam(model: Segmenter, framing: Framing, folder: Path) -> None:
    for addition in model.additions:
        advice = "Use --format onnx or lca.load(), or train with --method decoder."
        require(not addition.why_not_merged, f"{addition.why_not_merged} {advice}")
    stock = model.backbone.read_stock_model()
    if stock is None:
        raise PlapError(f"{model.backbone.base.name} has no segment_anything checkpoint format. Use --format onnx.")
    for addition in model.additions:
        addition.merge_into(stock)
    if framing.image_size != FULL_SIZE or framing.stretch:
        log.warning("segment_anything pads to %d px, which is not how this decoder was tuned.", FULL_SIZE)
    # Given a path, torch reports a full disk as an internal error.
    serialised = io.BytesIO()
    torch.save(stock.state_dict(), serialised)
    with zipfile.ZipFile(serialised, "a") as archive:
        archive.comment = _ARCHIVE_COMMENT
    (folder / "sam.pth").write_bytes(serialised.getbuffer())
