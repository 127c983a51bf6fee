"""Boxes to prompt with, from a COCO export or a detector's COCO results."""

from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path, PurePosixPath

import msgspec
import numpy as np

from plap.errors import BadInput, bullets, require
from plap.images import Header, turns
from plap.records import Category
from plap.sources.base import Dropped, Source
from plap.sources.coco import CocoItem, open_coco
from plap.sources.coco_file import CocoAnnotation, CocoImage, key
from plap.sources.folder import list_images
from plap.sources.orientation import ExifMasks
from plap.text_files import read_json, read_text


def open_boxes(boxes: Path, images: Path | None, annotations: Path | None, exif_masks: ExifMasks | None) -> Source:
    """A source of `CocoItem`s whose annotations are the boxes."""
    is_results = read_text(boxes).lstrip().startswith("[")
    if not is_results:
        return open_coco(None, None, boxes, images, exif_masks=exif_masks, need_masks=False)
    detections: list[CocoAnnotation] = read_json(boxes, "a COCO results file", list[CocoAnnotation])
    by_image = defaultdict(list)
    for detection in detections:
        by_image[key(detection.image_id)].append(detection)
    if annotations:
        source = open_coco(None, None, annotations, images, exif_masks=exif_masks, need_masks=False)
    else:
        require(images, f"{boxes} names images only by id. Give their folder, or their COCO file as --annotations.")
        source = _by_file_name(Path(images or ""), detections, exif_masks)
    items = [
        replace(item, annotations=by_image.pop(key(item.image.id), []))
        for item in source.items
        if isinstance(item, CocoItem)
    ]
    require(not by_image, f"{boxes} has image ids that match no image. Pass --annotations.{bullets(by_image)}")
    return replace(source, items=items, dropped=Counter())


def _by_file_name(images: Path, detections: list[CocoAnnotation], exif_masks: ExifMasks | None) -> Source:
    """Detectors that are given a folder take each file's stem for its id."""
    names = {
        category_id: category_id for category_id in sorted({key(detection.category_id) for detection in detections})
    }
    used = {key(detection.image_id) for detection in detections}
    items = []
    for photo in list_images(images):
        stem = PurePosixPath(photo.file_name).stem
        image = CocoImage(int(stem) if stem.isdecimal() and stem not in used else stem, photo.file_name)
        items.append(CocoItem(photo.id, photo.files, image, [], photo.file_name, names, True, exif_masks))
    repeated = [
        image_id
        for image_id, uses in Counter(key(item.image.id) for item in items).items()
        if uses > 1 and image_id in used
    ]
    require(not repeated, f"Several files under {images} could be these ids. Pass --annotations.{bullets(repeated)}")
    categories = [Category(number, name) for number, name in enumerate(names, 1)]
    return Source(dataset="folder", split="train", items=items, categories=categories)


def upright_boxes(
    item: CocoItem, header: Header, min_score: float, dropped: Dropped
) -> list[tuple[CocoAnnotation, list[float]]]:
    """Each usable annotation with its box as left, top, right, bottom on the upright picture."""
    swaps, *flipped = turns(item.orientation(header))
    size = np.array([header.width, header.height])
    boxes = []
    for annotation in item.annotations:
        try:
            numbers = msgspec.json.decode(annotation.bbox, type=tuple[float, float, float, float], strict=False)
        except msgspec.DecodeError as error:
            raise BadInput("unusable box", f"{item.files[0]} has a bbox that is not four numbers") from error
        corners = np.cumsum(np.reshape(numbers, (2, 2)), 0)
        if swaps:
            corners = corners[:, ::-1]
        corners = np.sort(np.where(flipped, size - corners, corners), 0).clip(0, size)
        if annotation.score is not None and annotation.score < min_score:
            dropped["box below --min-score"] += 1
        elif (corners[0] == corners[1]).any():
            dropped["box with no area in the image"] += 1
        else:
            boxes.append((annotation, corners.ravel().tolist()))
    return boxes
