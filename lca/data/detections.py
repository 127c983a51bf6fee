"""A detector's COCO results file, and which picture each of its image ids means.

A results file gives only ids. They may be those of the annotation file, those of COCO-JSON shards, or the files' stems,
and small numbers often fit more than one of these readings.
"""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import msgspec
import numpy as np
from pycocotools import mask as coco_mask

from lca.settings import PREDICTED_ANNOTATIONS
from plap.errors import PlapError, bullets, require
from plap.files import PREDICTIONS_MARK, user_path
from plap.grouping import grouped
from plap.sources.base import tidy_name
from plap.sources.coco.document import CocoAnnotation, key, read_coco_file
from plap.sources.coco.segmentation import extent
from plap.text_files import read_json, read_text

log = logging.getLogger("lca")

FILE_NAMES = "file names"
_DESCRIPTIONS = {
    "shards": "the ids in the COCO-JSON shards",
    "source": "the ids in the dataset's annotation file",
    "stems": "the files' names without their suffix",
}
_CLEARLY_WORSE = 0.6  # A reading is ruled out if it overlaps the labels less than this share as well as another.
_PICTURES_TO_COMPARE = 500

Box = Sequence[float]
"""x, y, width, height."""


class Detection(CocoAnnotation):
    file_name: str | None = None
    image_size: tuple[int, int] | None = msgspec.field(default=None, name="_image_size")
    """The width and height that a whole COCO file gives its image. No results file has a key of that name."""


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """A picture that the detector may have been given."""

    ids: dict[str, list[str]]
    """What it is called under each reading that applies to it."""
    label_boxes: Sequence[Box] = ()


@dataclass(frozen=True)
class Resolution:
    readings: list[str]
    """Those that give this result."""
    detections: dict[int, list[Detection]]
    """By the candidate's position."""
    unmatched: int
    """The detections on images that are not among the candidates."""


def names_of(file_name: str, *other_stems: str) -> dict[str, list[str]]:
    """What a detector that was given this file may call it. Some turn a stem such as `0007` into the number 7."""
    path = PurePosixPath(file_name)
    number = [str(int(path.stem))] if path.stem.isdecimal() else []
    return {FILE_NAMES: [file_name], "stems": [path.stem, *number, path.name, file_name, *other_stems]}


def _path_endings(file_name: str) -> list[str]:
    """`a/b.jpg`, then `b.jpg`."""
    parts = tidy_name(file_name).replace("\\", "/").split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def annotation_file(location: str | os.PathLike[str]) -> Path:
    """A file as it is, or the annotation file in a folder of predictions."""
    path = user_path(location).absolute()
    return (
        path / PREDICTED_ANNOTATIONS
        if (path / PREDICTIONS_MARK).exists() and (path / PREDICTED_ANNOTATIONS).exists()
        else path
    )


def is_results_file(path: Path) -> bool:
    """A results file is a list, where a whole COCO file is an object."""
    return not read_text(path).lstrip().startswith("{")


def read_annotations(path: Path) -> tuple[list[Detection], dict[str, str]]:
    """A whole COCO file's annotations as detections, and its categories' names by id."""
    coco = read_coco_file(path)
    file_names = {key(image.id): image.file_name for image in coco.images}
    sizes = {key(image.id): image.size for image in coco.images}
    detections = []
    for annotation in coco.annotations:
        fields, image_id = msgspec.structs.asdict(annotation), key(annotation.image_id)
        detections.append(Detection(**fields, file_name=file_names.get(image_id), image_size=sizes.get(image_id)))
    return detections, {key(category.id): str(category.name) for category in coco.categories}


def read_detections(path: Path) -> list[Detection]:
    detections: list[Detection] = read_json(path, "a COCO results file: a list of detections", list[Detection])
    for number, detection in enumerate(detections, 1):
        require(detection.category_id is not None, f"Detection {number} in {path} has no category_id.")
        require(np.isfinite(detection.score or 0), f"Detection {number} in {path} has a score that is not a number.")
    return detections


def resolve_images(
    path: Path, detections: list[Detection], candidates: Sequence[Candidate], reading: str | None = None
) -> Resolution:
    """Sort the detections by picture, under `reading` or else the only one that fits."""
    by_id, by_file_name = defaultdict(list), defaultdict(list)
    for detection in detections:
        by_id[key(detection.image_id)].append(detection)
        by_file_name[detection.file_name or ""].append(detection)

    if reading or "" in by_file_name:
        groups = by_id
        readings, matches = _choose_reading(path, by_id, candidates, reading)
    else:
        groups = by_file_name
        readings, matches = [FILE_NAMES], _match_file_names(path, list(by_file_name), candidates)
    unclear = [name for name, positions in matches.items() if len(positions) > 1]
    require(not unclear, f"Several images could be these of {path}. Give each its own name or id:{bullets(unclear)}")

    resolved: dict[int, list[Detection]] = defaultdict(list)
    for name, (position,) in matches.items():
        resolved[position] += groups[name]
    unmatched_names = [name for name in groups if name not in matches]
    unmatched = sum(len(groups[name]) for name in unmatched_names)
    if unmatched_names:
        log.warning(
            "%d detections in %s match no image, and are left out:%s", unmatched, path, bullets(unmatched_names, 3)
        )
    return Resolution(readings, dict(resolved), unmatched)


Matches = dict[str, list[int]]
"""The positions of the candidates that each name could mean."""


def _match(names: list[str], candidates: Sequence[Candidate], reading: str) -> Matches:
    known = defaultdict(list)
    for position, candidate in enumerate(candidates):
        for name in set(candidate.ids.get(reading, ())):
            known[name].append(position)
    return {name: known[name] for name in names if name in known}


def _match_file_names(path: Path, names: list[str], candidates: Sequence[Candidate]) -> Matches:
    """Two paths match if one is the end of the other. `cam2/a.jpg` is not `cam1/a.jpg`."""
    by_whole, by_ending = defaultdict(set), defaultdict(set)
    for position, candidate in enumerate(candidates):
        for file_name in candidate.ids.get(FILE_NAMES, ()):
            by_whole[file_name].add(position)
            for ending in _path_endings(file_name):
                by_ending[ending].add(position)
    matches = {}
    for name in names:
        endings = _path_endings(name)
        longest_match = next((by_whole[ending] for ending in endings if ending in by_whole), None)
        if positions := longest_match or by_ending.get(endings[0]):
            matches[name] = sorted(positions)
    require(matches, f"No file_name in {path} is one of the images. To go by ids, pass --image-ids.{bullets(names, 3)}")
    ambiguous = [name for group in grouped(matches, lambda name: matches[name][0]) if len(group) > 1 for name in group]
    require(not ambiguous, f"Several files of {path} could be one image. Keep only the right ones:{bullets(ambiguous)}")
    return matches


def _choose_reading(
    path: Path, by_id: dict[str, list[Detection]], candidates: Sequence[Candidate], asked: str | None
) -> tuple[list[str], Matches]:
    """The readings that fit, which all agree, and their matches."""
    tried = {reading: _match(list(by_id), candidates, reading) for reading in ([asked] if asked else _DESCRIPTIONS)}
    matching = {reading: matches for reading, matches in tried.items() if matches}
    if not matching:
        examples = [
            " or ".join(dict.fromkeys(ids[0] for ids in candidate.ids.values())) for candidate in candidates[:3]
        ]
        raise PlapError(
            f"No image id in {path} matches an image. Its ids begin:{bullets(by_id, 3)}\nThe images are known as:"
            f"{bullets(examples)}\nIf the ids are those of a COCO file, `lca predict` needs it as --annotations."
        )
    # A file may cover more images than we have, so a reading that leaves ids unmatched is still possible.
    overlaps = dict.fromkeys(matching, 0.0)
    if len(matching) > 1:
        overlaps = {reading: _overlap_with_labels(matches, by_id, candidates) for reading, matches in matching.items()}
    plausible = [reading for reading in matching if overlaps[reading] >= _CLEARLY_WORSE * max(overlaps.values())]
    complete = [reading for reading, matches in matching.items() if len(matches) == len(by_id)]
    fitting = complete or plausible
    if set(fitting).isdisjoint(plausible):
        fitting = complete + plausible
    require(
        all(matching[reading] == matching[fitting[0]] for reading in fitting),
        f"The image ids in {path} can be read in several ways, which put its detections on different images. Choose:"
        + bullets(
            f"--image-ids {reading}: {_DESCRIPTIONS[reading]} ({len(matching[reading]):,} of {len(by_id):,} match)"
            for reading in fitting
        ),
    )
    return fitting, matching[fitting[0]]


def _overlap_with_labels(matches: Matches, by_id: dict[str, list[Detection]], candidates: Sequence[Candidate]) -> float:
    """The mean, over the labelled objects, of their boxes' best IoU with a detection."""
    best_ious = []
    for name, (position, *_) in list(matches.items())[:_PICTURES_TO_COMPARE]:
        labelled = candidates[position].label_boxes
        found = [box for detection in by_id[name] if (box := detection.box() or extent(detection))]
        if labelled and found:
            ious = coco_mask.iou(np.array(found, float), np.array(labelled, float), [0] * len(labelled))
            best_ious += np.max(ious, axis=0).tolist()
    return float(np.mean(best_ious)) if best_ious else 0.0
