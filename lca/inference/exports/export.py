"""`lca export`: which files each format has, and the safe replacing of an earlier export."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from lca.checkpoint import read_checkpoint, read_detector
from lca.hardware import choose_hardware
from lca.inference.exports import plain_detector, plain_weights
from lca.inference.exports.onnx_files import ONNX_FILES, is_our_onnx
from lca.inference.exports.plain_weights import BRIGHTEN, SAM_WEIGHTS, TRANSFORMERS_WEIGHTS
from lca.inference.predictor import load_segmenter
from lca.settings import ONNX_PRECISIONS
from plap.errors import refuse_unused, require, require_choice
from plap.files import Destination, files_under, user_path

_FILES = {
    "onnx": ONNX_FILES,
    "sam": (BRIGHTEN, SAM_WEIGHTS),
    "transformers": (
        BRIGHTEN,
        "config.json",
        "processor_config.json",
        "preprocessor_config.json",
        TRANSFORMERS_WEIGHTS,
    ),
}


def export(
    run: str | Path | None = None,
    *,
    format: str,
    out: str | Path,
    backbone: str | Path | None = None,
    detector: str | Path | None = None,
    precision: str = "float32",
    low_res: bool = False,
    overwrite: bool = False,
) -> list[Path]:
    """Write the files into the folder `out` and return their paths. Nothing is left if a check fails.

    ONNX always has a SAM, which is the stock one unless `run` is one of its own, and has any detector that is named.
    """
    require_choice("--format", format, _FILES)
    require_choice("--precision", precision, ONNX_PRECISIONS)
    checkpoint = None if run is None else read_checkpoint(run)
    destination = _destination(format, user_path(out), [run, backbone, detector], overwrite)
    if format != "onnx":
        refuse_unused(f"--format {format}", detector=detector, precision=precision != "float32", low_res=low_res)
        require(run, f"--format {format} needs a run.")
    if checkpoint and checkpoint.is_detector:
        require(format != "sam", "A detector exports as --format onnx or --format transformers.")
        refuse_unused("a run that is a detector", detector=detector, backbone=format != "onnx" and backbone)
        if format == "transformers":
            pretrained = checkpoint.read_pretrained()
            destination = replace(destination, inputs=files_under(pretrained.folder.resolve()))
            return _publish(destination, lambda draft: plain_detector.write_transformers(checkpoint, pretrained, draft))
        run, detector = None, run

    hardware = choose_hardware("cpu", "float32")
    model, framing = load_segmenter(run, backbone, None, hardware)
    destination = replace(destination, inputs=files_under(model.backbone.path.resolve()))
    if format == "onnx":
        from lca.inference.exports.onnx_folder import write_onnx  # This needs the onnx extra.

        finder = read_detector(detector, hardware) if detector else None
        return _publish(
            destination, lambda draft: write_onnx(model, framing, finder, draft, precision=precision, low_res=low_res)
        )
    write = plain_weights.write_sam if format == "sam" else plain_weights.write_transformers
    return _publish(destination, lambda draft: write(model, framing, draft))


def _destination(format: str, folder: Path, inputs: Iterable[str | Path | None], overwrite: bool) -> Destination:
    other_weights = {"sam": TRANSFORMERS_WEIGHTS, "transformers": SAM_WEIGHTS}.get(format)
    # An export in the other plain format may still need the brightening file that lies beside it.
    kept = [BRIGHTEN] if other_weights and (folder / other_weights).exists() else []
    destination = Destination(
        folder=folder,
        what="an earlier export",
        names=[name for name in _FILES[format] if name not in kept],
        is_ours=is_our_onnx if format == "onnx" else plain_weights.is_our_export,
        inputs=[user_path(path) for path in inputs if path],
        overwrite=overwrite,
    )
    destination.check()
    return destination


def _publish(destination: Destination, write: Callable[[Path], None]) -> list[Path]:
    with destination.draft() as draft:
        write(draft)
        return [destination.folder / path.name for path in sorted(draft.iterdir())]
