"""Boxes to prompt with, from a YOLO dataset or from a YOLO detector's label files."""

from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from lca.inference.box_files import BoxItem
from plap.errors import BadInput, require
from plap.pictures.headers import read_header
from plap.sources.base import Item, Source, UnusableItem, find_images
from plap.sources.coco.document import CocoAnnotation, CocoImage
from plap.sources.options import ExifMasks
from plap.sources.yolo.dataset import YoloItem, yolo_source
from plap.sources.yolo.layout import YAML_SUFFIXES, label_file, listed_names, read_layout


def is_yolo(boxes: Path) -> bool:
    return boxes.is_dir() or boxes.suffix.lower() in YAML_SUFFIXES


def open_yolo_boxes(boxes: Path, image_folder: Path | None, exif_masks: ExifMasks | None) -> Source:
    """Every split of a dataset; or, with `image_folder`, the label files in `boxes` that are named like its images."""
    if image_folder:
        require(boxes.is_dir(), f"{boxes} lists its own images. Give no folder of images.")
        folder = boxes / "labels" if (boxes / "labels").is_dir() else boxes
        images = list(find_images(image_folder).values())
        label_files = [folder / image.relative_to(image_folder).with_suffix(".txt") for image in images]
        names = listed_names(boxes)
    else:
        layout = read_layout(boxes)
        images = list(dict.fromkeys(image for listed in layout.images.values() for image in listed))
        label_files, names = [label_file(image) for image in images], layout.names
    require(images, f"Found no images for the YOLO labels in {boxes}. Give their folder as the argument.")
    source = yolo_source(images, label_files, names, exif_masks)
    items = [_as_coco(item, number) for number, item in enumerate(source.items, 1) if isinstance(item, YoloItem)]
    return replace(source, items=items)


def _as_coco(item: YoloItem, image_id: int) -> Item:
    try:
        header, labels = read_header(item.files[0]), item.read_labels()
    except BadInput as problem:
        return UnusableItem(item.id, item.files, problem)
    size = header.stored_size if item.exif_masks == "stored" else (header.width, header.height)
    annotations = []
    for label in labels:
        points = label.points.astype(float) * size
        box = msgspec.Raw(msgspec.json.encode([*points.min(0).tolist(), *np.ptp(points, axis=0).tolist()]))
        annotations.append(CocoAnnotation(image_id, label.class_index, bbox=box, score=label.score))
    image = CocoImage(image_id, item.file_name, *size)
    names = {str(index): name for index, name in item.names.items()}
    return BoxItem(item.id, item.files, image, annotations, item.file_name, names, True, item.exif_masks or "upright")
