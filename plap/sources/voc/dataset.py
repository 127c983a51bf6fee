"""A VOC folder's images and its two folders of masks as a source."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from plap.errors import BadInput, require
from plap.pictures.headers import Header, read_header, turn_upright
from plap.pictures.masks import Rle, split_label_map
from plap.pictures.reading import ReadOptions, read_photo
from plap.records import Instance, Sample, number_categories
from plap.sources.base import Dropped, Item, Source, find_images, tidy_name
from plap.sources.label_maps import BACKGROUNDS, IS_COLOUR, VOID, read_label_map
from plap.sources.options import ExifMasks, SourceOptions
from plap.sources.orientation import mask_orientation
from plap.sources.split_names import choose_split
from plap.sources.voc.classes import Classes, read_classes, voc_colour
from plap.text_files import read_text

_VOIDS = (VOID, voc_colour(VOID))
_CROWDED = 200  # An image with this many objects may have one numbered 255.


@dataclass(frozen=True)
class VocItem(Item):
    classes: Classes
    exif_masks: ExifMasks | None

    def labels(self) -> bytes:
        return repr(self.classes.names).encode()

    def check(self) -> dict[Path, Header]:
        header = read_header(self.files[0])
        self._orientation(header)
        return {self.files[0]: header}

    def _orientation(self, header: Header) -> int:
        object_size, class_size = (read_header(path).stored_size for path in self.files[1:])
        if object_size != class_size:
            raise BadInput("mask of another size", f"{self.files[1]} and {self.files[2]} differ in size")
        return mask_orientation(self.files[0], header, object_size, self.exif_masks)

    def _class_name(self, value: int) -> str:
        if names := self.classes.shared_colours.get(value):
            raise BadInput(
                "classes of one colour",
                f"{' and '.join(names)} share a colour, so {self.files[2]} cannot tell them apart; give each its own "
                "and export again",
            )
        if value not in self.classes.names:
            raise BadInput(
                "unknown category",
                f"{self.files[2]} uses a class that has no name; list the classes in class_names.txt",
            )
        return self.classes.names[value]

    def load(self, dropped: Dropped, options: ReadOptions) -> Sample:
        photo = read_photo(self.files[0], options)
        orientation = self._orientation(photo.header)
        objects, classes = (turn_upright(read_label_map(path), orientation) for path in self.files[1:])
        masks = split_label_map(objects)
        voids = _void_values(objects, classes, len(masks))
        void = np.isin(objects, voids) | (np.isin(classes, _VOIDS) & np.isin(objects, BACKGROUNDS))

        class_of = _commonest_classes(objects, classes)
        instances = []
        for number, rle in masks.items():
            if number in BACKGROUNDS + voids:
                continue
            if number not in class_of:
                dropped["object without a class"] += 1
            else:
                instances.append(Instance(self._class_name(class_of[number]), rle))
        if void.any() and not instances:
            raise BadInput("unusable mask", f"{self.files[1]} has only void (255); number the objects from 1")
        return Sample(
            id=self.id,
            image=photo,
            width=photo.header.width,
            height=photo.header.height,
            instances=tuple(instances),
            ignore=Rle.from_mask(void) if void.any() else None,
            metadata={"file_name": tidy_name(self.files[0].name)},
        )


def find_voc(root: Path) -> Path | None:
    places = (root / "VOCdevkit/VOC2012", root / "VOC2012", root)
    return next((place for place in places if (place / "JPEGImages").is_dir()), None)


def holds_voc_masks(root: Path) -> bool:
    base = find_voc(root)
    return base is not None and _mask_folder(base, "SegmentationClass").is_dir()


def open_voc(options: SourceOptions) -> Source:
    base = find_voc(options.folder) or options.folder
    split, exif_masks = options.split, options.exif_masks
    object_folder, class_folder = (_mask_folder(base, name) for name in ("SegmentationObject", "SegmentationClass"))
    for folder in (base / "JPEGImages", object_folder, class_folder):
        require(folder.is_dir(), f"{base} has no {folder.name} folder; VOC instance masks need one.")
    images = find_images(base / "JPEGImages")
    objects, class_maps = find_images(object_folder), find_images(class_folder)

    dropped: Dropped = Counter()
    if lists := sorted((base / "ImageSets/Segmentation").glob("[!.]*.txt")):
        listing, split = choose_split(base, lists, split, "--split")
        listed = {
            path: {tidy_name(line.strip().replace("\\", "/")) for line in read_text(path).splitlines()}
            for path in lists
        }
        ids = listed[listing] - {""}
        dropped["mask file in no list under ImageSets"] = len(set(objects).difference(*listed.values()))
    else:
        ids = set(objects)
        dropped["image without a mask file"] = len(images.keys() - ids)

    classes = read_classes(base, class_maps.values())
    items = [
        VocItem(
            name,
            (
                images.get(name) or base / f"JPEGImages/{name}.jpg",
                objects.get(name) or object_folder / f"{name}.png",
                class_maps.get(name) or class_folder / f"{name}.png",
            ),
            classes,
            exif_masks,
        )
        for name in ids
    ]
    return Source(
        dataset="voc",
        split=split or "train",
        items=items,
        categories=number_categories(list(classes.names.values())),
        dropped=dropped,
        options={"exif_masks": exif_masks},
    )


def _mask_folder(base: Path, name: str) -> Path:
    """Some versions of labelme fill the usual folder with NumPy files, and put the pictures beside it."""
    pictures = base / f"{name}PNG"
    return pictures if pictures.is_dir() else base / name


def _void_values(objects: NDArray[np.int32], classes: NDArray[np.int32], count: int) -> tuple[int, ...]:
    """255 is void, except in a 16-bit mask and where it is the next of many objects and has a class."""
    if VOID < objects.max() < IS_COLOUR:
        return ()
    if count >= _CROWDED:
        its_classes = classes[np.isin(objects, _VOIDS)]
        if 2 * np.isin(its_classes, BACKGROUNDS + _VOIDS).sum() < its_classes.size:
            return ()
    return _VOIDS


def _commonest_classes(objects: NDArray[np.int32], classes: NDArray[np.int32]) -> dict[int, int]:
    """For each object's number, the class that most of its pixels have."""
    # Both values are packed into one integer, so that each pair can be counted.
    pairs, pixels = np.unique(objects.astype(np.int64) * 2**32 + classes, return_counts=True)
    commonest_last = [divmod(pair, 2**32) for pair in pairs[pixels.argsort(kind="stable")].tolist()]
    return {number: value for number, value in commonest_last if value not in BACKGROUNDS + _VOIDS}
