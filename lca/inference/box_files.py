"""Boxes to prompt with, from a COCO export or a detector's COCO results."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import msgspec
import numpy as np

from lca.data.detections import Candidate, Detection, names_of, read_detections, resolve_images
from lca.settings import LARGEST_FRACTION, PredictSettings
from plap.errors import BadInput, PlapError, refuse_unused, require
from plap.grouping import natural_key
from plap.pictures.headers import Header, turns
from plap.records import Category
from plap.sources.base import Source
from plap.sources.coco.dataset import CocoItem, open_coco
from plap.sources.coco.document import CocoAnnotation, CocoImage, key
from plap.sources.folder import FolderItem
from plap.sources.options import SourceOptions


class _Attributes(msgspec.Struct):
    rotation: float | None = None
    """CVAT's, in degrees about the box's centre."""


@dataclass(frozen=True)
class BoxItem(CocoItem):
    """An image of a COCO file whose boxes, not its masks, are what is used."""

    def check(self) -> dict[Path, Header]:
        labelled_corners(self)
        return super().check()


def open_coco_boxes(annotations: Path, images: Path | None, settings: PredictSettings) -> Source:
    options = SourceOptions(annotations=annotations, images=images, exif_masks=settings.exif_masks)
    return open_coco(options, need_masks=False)


def open_export(boxes: Path, images: Path | None, settings: PredictSettings) -> Source:
    """A source of `CocoItem`s whose annotations are the boxes."""
    source = open_coco_boxes(boxes, images, settings)
    refuse_unused("--boxes that lists its own images", annotations=settings.annotations, image_ids=settings.image_ids)
    return source


def open_results(boxes: Path, listing: Source, settings: PredictSettings) -> Source:
    """As `open_export`, for a detector's results on the images of a COCO file or a folder."""
    detections = read_detections(boxes)
    if listing.dataset != "coco":
        listing = _as_coco(listing, detections, settings)
    items = [item for item in listing.items if isinstance(item, CocoItem)]
    candidates = [
        Candidate(
            ids=names_of(item.file_name, item.id) | ({"source": [key(item.image.id)]} if settings.annotations else {}),
            label_boxes=[box for annotation in item.annotations if (box := annotation.box())],
        )
        for item in items
    ]
    require(detections, f"{boxes} holds no detections.")
    resolved = resolve_images(boxes, detections, candidates, settings.image_ids)
    items = [replace(item, annotations=[*resolved.detections.get(place, ())]) for place, item in enumerate(items)]
    if not settings.annotations:
        items = [_with_detectors_id(item) for item in items]
    dropped = listing.dropped + Counter({"detection on an unknown image": resolved.unmatched})
    return replace(listing, items=items, dropped=dropped)


def _as_coco(folder: Source, detections: list[Detection], settings: PredictSettings) -> Source:
    """Without an annotation file, a category is called by its id."""
    category_ids = sorted({key(detection.category_id) for detection in detections}, key=natural_key)
    names = {category_id: category_id for category_id in category_ids}
    items = []
    for photo in folder.items:
        if not isinstance(photo, FolderItem):
            raise PlapError("A detector's results name files, so give the images as files.")
        stem = PurePosixPath(photo.file_name).stem
        image = CocoImage(int(stem) if stem.isdecimal() else stem, photo.file_name)
        items.append(CocoItem(photo.id, photo.files, image, [], photo.file_name, names, True, settings.exif_masks))
    categories = [Category(number, name, (name,)) for number, name in enumerate(names, 1)]
    return replace(folder, items=items, categories=categories)


def _with_detectors_id(item: CocoItem) -> CocoItem:
    if not item.annotations:
        return item
    return replace(item, image=msgspec.structs.replace(item.image, id=item.annotations[0].image_id))


def upright_boxes(item: CocoItem, header: Header) -> list[list[float]]:
    """Each annotation's box as left, top, right, bottom on the upright picture, cut to fit it."""
    swaps, *flipped = turns(item.orientation(header))
    size = np.array([header.width, header.height])
    boxes = []
    for corners in labelled_corners(item):
        turned = corners[:, ::-1] if swaps else corners
        turned = np.where(flipped, size - turned, turned)
        boxes.append(np.sort(turned, axis=0).clip(0, size).ravel().tolist())
    return boxes


def labelled_corners(item: CocoItem) -> list[np.ndarray]:
    """Each annotation's two corners, 2 x 2, as it was labelled. A rotated box gives the upright one around it."""
    boxes = [annotation.box() for annotation in item.annotations]
    corners = []
    for annotation, box in zip(item.annotations, boxes, strict=True):
        if box is None:
            raise BadInput("unusable box", f"{item.files[0]} has a bbox that is not four numbers: x, y, width, height")
        size = np.array(box[2:])
        centre = box[:2] + size / 2
        if angle := math.radians(_rotation(item, annotation)):
            cosine, sine = abs(math.cos(angle)), abs(math.sin(angle))
            size = np.array([[cosine, sine], [sine, cosine]]) @ size
        corners.append(np.array([centre - size / 2, centre + size / 2]))
    if boxes and 0 < np.abs(np.array(boxes)).max() <= LARGEST_FRACTION:
        raise BadInput(
            "unusable box", f"{item.files[0]} has boxes from 0 to 1; COCO's are x, y, width, height in pixels"
        )
    return corners


def _rotation(item: CocoItem, annotation: CocoAnnotation) -> float:
    # The box of a mask, such as CVAT writes for a rotated ellipse, already lies around the rotated shape.
    if annotation.has_mask or b'"rotation"' not in bytes(annotation.attributes):
        return 0
    try:
        rotation = msgspec.json.decode(annotation.attributes, type=_Attributes, strict=False).rotation or 0
    except msgspec.DecodeError:
        rotation = math.nan
    if not math.isfinite(rotation):
        raise BadInput("unusable box", f"{item.files[0]} has a box whose rotation is not a number")
    return rotation
