"""A YOLO dataset's images as a source."""

import logging
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from plap.errors import BadInput, bullets, require
from plap.pictures.headers import Header, read_header
from plap.pictures.polygons import fill_polygon
from plap.pictures.reading import ReadOptions, read_photo
from plap.records import Category, Instance, Sample
from plap.sources.base import Dropped, Item, Source, ids_for, names_within
from plap.sources.options import ExifMasks, SourceOptions
from plap.sources.orientation import upright_mask
from plap.sources.split_names import choose_named_split
from plap.sources.yolo.labels import Label, read_labels
from plap.sources.yolo.layout import NAME_LISTS, label_file, read_layout

log = logging.getLogger("plap")


@dataclass(frozen=True)
class YoloItem(Item):
    """Its files are the image and, unless that shows only background, its label file."""

    file_name: str
    names: dict[int, str]
    exif_masks: ExifMasks | None

    def check(self) -> dict[Path, Header]:
        self.read_labels()
        return {self.files[0]: read_header(self.files[0])}

    def read_labels(self) -> list[Label]:
        labels = [label for path in self.files[1:] for label in read_labels(path)]
        if unknown := {label.class_index for label in labels} - self.names.keys():
            raise BadInput("unknown category", f"{self.files[1]} has the class {min(unknown)}, which has no name")
        return labels

    def load(self, dropped: Dropped, options: ReadOptions) -> Sample:
        photo = read_photo(self.files[0], options)
        header = photo.header
        # YOLO's loaders turn a photograph upright before they place its labels.
        orientation = header.orientation if self.exif_masks == "stored" else 1
        size = (header.width, header.height) if orientation == 1 else header.stored_size
        instances = []
        for label in self.read_labels():
            if label.is_box:
                dropped["box without a mask"] += 1
                continue
            pixels = (label.points * np.array(size, np.float32)).astype(int).clip(0, np.subtract(size, 1))
            rle = upright_mask(fill_polygon(pixels, size[1], size[0]), orientation)
            instances.append(Instance(self.names[label.class_index], rle))
        return Sample(
            id=self.id,
            image=photo,
            width=header.width,
            height=header.height,
            instances=tuple(instances),
            metadata={"file_name": self.file_name},
        )


def open_yolo(options: SourceOptions) -> Source:
    root = options.folder
    layout = read_layout(root)
    require(
        any(layout.images.values()),
        f"Found none of the images of a YOLO dataset in {root}. Its YAML file must lie in the dataset's own folder.",
    )
    key, split = choose_named_split(root, [name for name, images in layout.images.items() if images], options.split)
    images = layout.images[key]
    if shared := [name for name, others in layout.images.items() if name != key and not {*images}.isdisjoint(others)]:
        log.warning(
            "The split %s shares images with %s. Use --val-fraction for an honest one.", key, " and ".join(shared)
        )

    source = yolo_source(images, [label_file(image) for image in images], layout.names, options.exif_masks)
    require(
        _has_polygons(source),
        f"{root} holds boxes only. Export it again for segmentation, or turn its boxes into masks with "
        "`lca predict --boxes`.",
    )
    credit = {"info": {"description": layout.description}} if layout.description else {}
    return replace(source, split=split, credit=credit)


def yolo_source(
    images: list[Path], label_files: list[Path], names: dict[int, str], exif_masks: ExifMasks | None
) -> Source:
    present = {path for path in label_files if path.is_file() and path.name.lower() not in NAME_LISTS}
    require(present, f"None of the images has a label file, such as {label_files[0]}.")
    names = names or _numbered_classes(present)
    file_names = names_within(images)
    items = [
        YoloItem(sample_id, (image, labels) if labels in present else (image,), file_name, names, exif_masks)
        for sample_id, image, labels, file_name in zip(
            ids_for(file_names), images, label_files, file_names, strict=True
        )
    ]
    if background := [item.file_name for item in items if len(item.files) == 1]:
        log.warning(
            "%d images have no label file, which YOLO takes as no objects:%s", len(background), bullets(background, 3)
        )
    texts = {path for folder in {path.parent for path in present} for path in folder.glob("[!.]*.txt")}
    orphans = [path for path in texts - present if path.name.lower() not in NAME_LISTS]

    indices: dict[str, list[int]] = {}
    for index, name in sorted(names.items()):
        indices.setdefault(name, []).append(index)
    return Source(
        dataset="yolo",
        split="train",
        items=items,
        categories=[Category(numbers[0] + 1, name, tuple(map(str, numbers))) for name, numbers in indices.items()],
        dropped=Counter({"label file of no image in this split": len(orphans)}),
        options={"exif_masks": exif_masks},
    )


def _numbered_classes(label_files: set[Path]) -> dict[int, str]:
    log.warning("Found no class names, so each class is called by its index. Put the names in classes.txt.")
    indices: set[int] = set()
    for path in label_files:
        with suppress(BadInput):  # It is reported when its image is checked.
            indices.update(label.class_index for label in read_labels(path))
    return {index: str(index) for index in sorted(indices)}


def _has_polygons(source: Source) -> bool:
    """It is true also of a dataset with no usable labels at all, whose faults are reported one by one."""
    has_boxes = False
    for path in (path for item in source.items for path in item.files[1:]):
        with suppress(BadInput):
            for label in read_labels(path):
                if not label.is_box:
                    return True
                has_boxes = True
    return not has_boxes
