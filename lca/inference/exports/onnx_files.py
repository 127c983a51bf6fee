"""The files of an ONNX export, and how a later export knows them as ours."""

import hashlib
from pathlib import Path

from plap.text_files import read_json

ENCODER, DECODER, EXPOSURE, DETECTOR = "encoder.onnx", "decoder.onnx", "exposure.onnx", "detector.onnx"
RUNNER, WINDOWS = "segment.py", "segment_windows.py"
DESCRIPTION = "preprocessing.json"
ONNX_FILES = (ENCODER, DECODER, EXPOSURE, DETECTOR, RUNNER, WINDOWS, DESCRIPTION)

PROGRAM_DIGESTS = {RUNNER: "runner_sha256", WINDOWS: "windows_sha256"}
"""The description's key for each program's hash."""


def is_our_onnx(path: Path) -> bool:
    """The files are known by the description that is written beside them."""
    description = read_json(path.with_name(DESCRIPTION), "JSON", dict)
    if path.name in PROGRAM_DIGESTS:  # A program is there to be edited, and then it is the user's.
        return description.get(PROGRAM_DIGESTS[path.name]) == hashlib.sha256(path.read_bytes()).hexdigest()
    marks = {DETECTOR: "detector", EXPOSURE: "encoder_brightens"}
    return marks.get(path.name, "padding_point_after_box") in description
