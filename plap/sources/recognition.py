"""Telling a dataset's format from its files."""

import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

from plap.errors import PlapError, bullets, require
from plap.files import LITTER
from plap.sources.base import IMAGE_SUFFIXES, walk
from plap.sources.formats import FORMATS
from plap.sources.mask_folders import MASK_SUFFIX, find_mask_folders, looks_like_a_mask
from plap.sources.split_names import SPLIT_NAMES
from plap.sources.video import find_videos
from plap.sources.yolo.layout import YAML_SUFFIXES
from plap.text_files import read_text

_LABEL_SUFFIXES = (".json", ".xml", ".csv", ".jsonl", ".ndjson", ".tfrecord", ".npy")
_FILES_TO_LOOK_INTO = 20
_MASKS_TO_LOOK_INTO = 7


class Foreign(NamedTuple):
    """A format that we name but do not read."""

    marks: tuple[str, ...]
    """Patterns that all occur in one of its files."""
    what: str
    advice: str


FOREIGN = [
    Foreign(
        ("shape_attributes",),
        "VGG Image Annotator (VIA) file",
        "In VIA, choose Annotation > Export Annotations (COCO format).",
    ),
    Foreign((r'"classTitle"|"geometry_config"',), "Supervisely project", "In Supervisely, run the app Export to COCO."),
    Foreign(("<annotations>", "<meta>|<image |<track "), "CVAT XML export", "In CVAT, export it as COCO 1.0."),
    Foreign(
        ("<annotation", "<bndbox"),
        "Pascal VOC file of boxes",
        "Export it as COCO or YOLO, and make masks with `lca predict --boxes`.",
    ),
    Foreign(
        ('"from_name"', '"to_name"'), "Label Studio JSON export", "Export it as COCO, or as `Brush labels to COCO`."
    ),
    Foreign(('"captures"',), "Unity capture", "Pass --dataset unity, or use `plap ingest-unity`."),
]


def innermost(root: Path) -> Path:
    """An archive often wraps its dataset in a folder, or in several."""
    entries = [
        path for path in root.iterdir() if not path.name.startswith((".", "__MACOSX")) and path.name not in LITTER
    ]
    # A lone `train` says which split this is, so it belongs to the dataset.
    is_wrapper = len(entries) == 1 and entries[0].is_dir() and entries[0].name.lower() not in SPLIT_NAMES
    return innermost(entries[0]) if is_wrapper else root


def recognise(root: Path) -> str:
    """The one format that fits. Labels that none reads are never passed over in silence."""
    if root.is_file():
        require(
            root.suffix.lower() in YAML_SUFFIXES or find_videos(root),
            f"{root} is not a folder, a zip, a video or YOLO's YAML file. A COCO file goes in --annotations.",
        )
        return "video" if find_videos(root) else "yolo"
    fitting = [name for name, spec in FORMATS.items() if spec.recogniser and resolve_name(spec.recogniser)(root)]
    if not fitting:
        files = [folder / name for folder, names in walk(root) for name in names]
        _refuse_labels(root, files)
        if any(path.suffix.lower() in IMAGE_SUFFIXES for path in files):
            fitting.append("folder")
        if find_videos(root):
            fitting.append("video")
        require(fitting, f"{root} holds no images and no videos.")
    require(len(fitting) == 1, f"{root} fits several formats. Choose with --dataset:{bullets(fitting)}")
    return fitting[0]


def _refuse_foreign_formats(files: list[Path]) -> None:
    for path in [path for path in files if path.suffix.lower() in (".json", ".xml", ".csv")][:_FILES_TO_LOOK_INTO]:
        text = ""
        with suppress(PlapError):
            text = read_text(path)
        for marks, what, advice in FOREIGN:
            is_foreign = all(re.search(mark, text) for mark in marks)
            require(not is_foreign, f"{path} is a {what}, which this does not read. {advice}")


def _refuse_labels(root: Path, files: list[Path]) -> None:
    _refuse_foreign_formats(files)
    images = [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES]
    stems = Counter(MASK_SUFFIX.sub("", path.stem) for path in images)
    texts = [path for path in files if path.suffix.lower() == ".txt" and (path.parent != root or path.stem in stems)]
    suspects = [path for path in files if path.suffix.lower() in _LABEL_SUFFIXES] + texts
    namesakes = [path for path in images if stems[MASK_SUFFIX.sub("", path.stem)] > 1 and path.suffix.lower() == ".png"]
    a_few = namesakes[:: 1 + len(namesakes) // _MASKS_TO_LOOK_INTO]
    suspects += find_mask_folders(root, images) or filter(looks_like_a_mask, a_few)
    known = ", ".join(name for name, spec in FORMATS.items() if spec.recogniser)
    require(
        not suspects,
        f"These may be labels, but {root} is not laid out as any of {known}:"
        f"{bullets(suspects, 5)}\nName the format with --dataset, or take the images alone with --dataset folder.",
    )
