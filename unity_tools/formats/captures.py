"""Recognising a capture by its content."""

from collections.abc import Sequence
from pathlib import Path

from plap.errors import PlapError, bullets, require
from plap.files import user_path
from plap.sources.base import tidy_name
from unity_tools.formats.coco_export import find_export, read_export
from unity_tools.formats.frames import Capture
from unity_tools.formats.legacy import is_legacy, read_legacy
from unity_tools.formats.solo import is_solo, read_solo


def read_captures(locations: Sequence[str | Path]) -> list[Capture]:
    paths = [user_path(location).resolve() for location in locations]
    require(paths and len(set(paths)) == len(paths), "Name each capture once.")
    # Perception calls every first run `solo`, so take as much of the paths as tells them apart.
    depth = next(n for n in range(1, 1000) if len({path.parts[-n:] for path in paths}) == len(paths))
    captures = [_read(tidy_name("/".join(path.parts[-depth:]).lstrip("/")), path) for path in paths]
    require(
        any(frame.masks for capture in captures for frame in capture.frames) or any(c.problems for c in captures),
        f"{', '.join(map(str, paths))} has no instance masks. In Unity, add an Instance Segmentation Labeler "
        "(InstanceSegmentationLabeler) with an ID Label Config to the Perception Camera, and capture again.",
    )
    return captures


def _read(name: str, path: Path) -> Capture:
    require(path.exists(), f"{path} does not exist.")
    if path.is_dir():
        roots = [path] if is_solo(path) or is_legacy(path) else sorted(path.glob("[!.]*/"))
        roots = [root for root in roots if is_solo(root) or is_legacy(root)]
        require(len(roots) < 2, f"{path} holds several captures. Name those you want:{bullets(roots)}")
        if roots:
            return read_solo(name, roots[0]) if is_solo(roots[0]) else read_legacy(name, roots[0])
    if export := find_export(path):
        return read_export(name, export)
    raise PlapError(
        f"{path} is not a Unity capture. Expected SOLO (sequence.0/step0.frame_data.json), the legacy layout "
        "(Dataset<guid>/captures_000.json) or a COCO JSON export."
    )
