"""A run merged into the publisher's own weights, in the files that `segment_anything` or `transformers` reads."""

import io
import logging
import shutil
import zipfile
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from lca.modeling import exposure
from lca.modeling.placement import Framing
from lca.modeling.segmenter import Segmenter
from lca.settings import FULL_SIZE
from plap.errors import bullets, needs_extra, require

log = logging.getLogger("lca")

SAM_WEIGHTS, TRANSFORMERS_WEIGHTS, BRIGHTEN = "sam.pth", "model.safetensors", "brighten.py"
_TRAINABLE = ("image_encoder.", "vision_encoder.", "mask_decoder.")
MARK = "Written by lca export."


def write_sam(model: Segmenter, framing: Framing, folder: Path) -> None:
    weights = _merged(model, framing, "sam")
    # Given a path, torch reports a full disk as an internal error.
    serialised = io.BytesIO()
    torch.save(weights, serialised)
    with zipfile.ZipFile(serialised, "a") as archive:
        archive.comment = MARK.encode()  # A .pth is a zip file, and this tells ours from anyone else's.
    (folder / SAM_WEIGHTS).write_bytes(serialised.getbuffer())
    if model.brightens:
        write_brightening(folder)


def write_transformers(model: Segmenter, framing: Framing, folder: Path) -> None:
    """Tensors that images do not use, such as those of SAM 2's video memory, are copied as they were."""
    backbone = model.backbone
    merged = _merged(model, framing, "transformers")
    require(
        backbone.path.is_dir(),
        f"{backbone.path.name} is a lone file, with no configuration for transformers. Name the same weights on "
        "Hugging Face with --backbone, or use --format sam.",
    )
    published = load_file(backbone.path / TRANSFORMERS_WEIGHTS)
    # Each is cloned because safetensors refuses one tensor under two names.
    weights = {name: merged.get(backbone.name_in_stock(name), tensor).clone() for name, tensor in published.items()}
    written = set(map(backbone.name_in_stock, published))
    lost = [name for name in merged if name not in written and name.startswith(_TRAINABLE)]
    require(not lost, f"{backbone.path} names these tensors otherwise, so they cannot be replaced:{bullets(lost, 3)}")
    (folder / TRANSFORMERS_WEIGHTS).write_bytes(save(weights, {"format": "pt", "note": MARK}))
    shutil.copyfile(backbone.path / "config.json", folder / "config.json")
    with needs_extra("sam2"):
        backbone.processor().save_pretrained(folder)
    if model.brightens:
        write_brightening(folder)


def is_our_export(path: Path) -> bool:
    """The small files are known by the weights that are written beside them."""
    if path.name == BRIGHTEN:
        return path.read_text("utf-8").startswith(f"# {MARK}")
    with suppress(zipfile.BadZipFile, SafetensorError):
        if path.name == SAM_WEIGHTS:
            with zipfile.ZipFile(path) as archive:
                return archive.comment == MARK.encode()
        with safe_open(path.with_name(TRANSFORMERS_WEIGHTS), "pt") as file:
            return (file.metadata() or {}).get("note") == MARK
    return False


def _merged(model: Segmenter, framing: Framing, format: str) -> dict[str, Tensor]:
    backbone = model.backbone
    for addition in model.additions:
        advice = "Use --format onnx or lca.load(), or train with --method night or --method decoder."
        require(not addition.why_not_merged, f"{addition.why_not_merged} {advice}")
    others = " or ".join(f"--format {name}" for name in (*backbone.plain_formats, "onnx"))
    require(format in backbone.plain_formats, f"{backbone.base.name} has no --format {format}. Use {others}.")
    stock = backbone.read_stock_model()
    for addition in model.additions:
        addition.merge_into(stock)
    if framing.image_size != FULL_SIZE or framing.stretch != backbone.stretches:
        log.warning("Plain weights run at %d px in SAM's own framing, which is not how these were tuned.", FULL_SIZE)
    return stock.state_dict()


def write_brightening(folder: Path) -> None:
    """Weights cannot hold the step, so it goes beside them, as a file that imports nothing of ours."""
    source = Path(exposure.__file__).read_text("utf-8")
    (folder / BRIGHTEN).write_text(f"# {MARK} Pass each picture through `brighten` first.\n{source}", "utf-8")
