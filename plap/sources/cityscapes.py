"""Cityscapes: `leftImg8bit` beside `gtFine`, whose 16-bit instance ids are 1000 × label + number."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from plap.errors import BadInput, PlapError
from plap.pictures.headers import Header, open_image, read_header
from plap.pictures.masks import Rle, split_label_map
from plap.pictures.reading import ReadOptions, read_photo
from plap.records import Category, Instance, Sample
from plap.sources.base import Dropped, Item, Source
from plap.sources.options import SourceOptions
from plap.sources.orientation import mask_orientation

CLASSES = {24: "person", 25: "rider", 26: "car", 27: "truck", 28: "bus", 31: "train", 32: "motorcycle", 33: "bicycle"}
VOID = frozenset({0, 1, 2, 3, 4, 5, 6, 9, 10, 14, 15, 16, 18, 29, 30})
"""The labels that the benchmark ignores."""

_IMAGE, _MASK = "_leftImg8bit.png", "_gtFine_instanceIds.png"


@dataclass(frozen=True)
class CityscapesItem(Item):
    def check(self) -> dict[Path, Header]:
        image, mask = self.files
        header = read_header(image)
        mask_orientation(image, header, read_header(mask).stored_size, "upright")
        return {image: header}

    def load(self, dropped: Dropped, options: ReadOptions) -> Sample:
        photo = read_photo(self.files[0], options)
        with open_image(self.files[1]) as mask:
            if not mask.mode.startswith("I"):
                raise BadInput("unusable mask", f"{self.files[1]} is not 16-bit, so its instance ids are lost")
            masks = split_label_map(np.asarray(mask))
        instances, void = [], []
        for value, rle in masks.items():
            is_group = value < 1000
            label = value if is_group else value // 1000
            if label in CLASSES:
                instances.append(Instance(CLASSES[label], rle, is_crowd=is_group))
            elif label in VOID:
                void.append(rle)
            if label not in CLASSES and not is_group:
                dropped["instance outside the 8 classes"] += 1
        return Sample(
            id=self.id,
            image=photo,
            width=photo.header.width,
            height=photo.header.height,
            instances=tuple(instances),
            ignore=Rle.union(void) if void else None,
            metadata={"file_name": f"{self.files[0].parent.name}/{self.files[0].name}"},
        )


def find_part(root: Path, part: str) -> Path | None:
    """Archive tools unpack each of the two downloads either in place or into a folder of its name."""
    return next((path for path in (root / part, root / f"{part}_trainvaltest" / part) if path.is_dir()), None)


def holds_cityscapes(root: Path) -> bool:
    return find_part(root, "leftImg8bit") is not None


def open_cityscapes(options: SourceOptions) -> Source:
    root, split = options.folder, options.split or "train"
    images, masks = find_part(root, "leftImg8bit"), find_part(root, "gtFine")
    if not images or not masks:
        raise PlapError(f"{root} needs both leftImg8bit and gtFine, from https://www.cityscapes-dataset.com.")
    names = {
        (path.parent.name, path.name.removesuffix(suffix))
        for folder, suffix in ((images, _IMAGE), (masks, _MASK))
        for path in (folder / split).glob(f"*/[!.]*{suffix}")
    }
    if not names:
        held = ", ".join(sorted(path.name for path in images.iterdir() if path.is_dir()))
        raise PlapError(f"{images} has no images in the split {split!r}. It holds: {held}.")
    items = [
        CityscapesItem(name, (images / split / city / (name + _IMAGE), masks / split / city / (name + _MASK)))
        for city, name in names
    ]
    categories = [Category(label, name, (str(label),)) for label, name in CLASSES.items()]
    return Source(dataset="cityscapes", split=split, items=items, categories=categories)
