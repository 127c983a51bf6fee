"""Pascal VOC 2012, and the folders that labelme and CVAT write in its image."""

import logging
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from plap.errors import BadInput, PlapError, require
from plap.images import Header, open_image, read_header, read_photo, turn_upright
from plap.masks import Rle, split_label_map
from plap.records import Instance, Sample, number_categories
from plap.sources.base import Dropped, Item, Source, find_images, tidy_name
from plap.sources.orientation import ExifMasks, mask_orientation
from plap.sources.splits import choose_split
from plap.text_files import read_text

log = logging.getLogger("plap")

VOC_CLASSES = (
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike "
    "person pottedplant sheep sofa train tvmonitor"
).split()
VOID = 255
_NAMES_OF_NOTHING = ("background", "bg", "unlabeled", "unlabelled", "void", "none")
_IS_COLOUR = 1 << 24  # marks a packed RGB value, so that it cannot be taken for a palette index


def _pack(red: int, green: int, blue: int) -> int:
    return _IS_COLOUR | red << 16 | green << 8 | blue


def _voc_colour(index: int) -> int:
    """VOC's palette deals an index's bits out to red, green and blue, highest first."""
    return _pack(*(sum((index >> 3 * bit + channel & 1) << 7 - bit for bit in range(3)) for channel in range(3)))


_BACKGROUNDS = (0, _voc_colour(0))
_VOIDS = (VOID, _voc_colour(VOID))


@dataclass(frozen=True)
class VocItem(Item):
    classes: dict[int, str]
    """By palette index and by packed colour."""
    exif_masks: ExifMasks | None

    def labels(self) -> bytes:
        return repr(self.classes).encode()

    def check(self) -> None:
        self._orientation(read_header(self.files[0]))

    def _orientation(self, header: Header) -> int:
        object_size, class_size = (read_header(path).stored_size for path in self.files[1:])
        if object_size != class_size:
            raise BadInput("mask of another size", f"{self.files[1]} and {self.files[2]} differ in size")
        return mask_orientation(self.files[0], header, object_size, self.exif_masks)

    def load(self, dropped: Dropped) -> Sample:
        photo = read_photo(self.files[0])
        orientation = self._orientation(photo.header)
        objects, classes = (turn_upright(_read_values(path), orientation) for path in self.files[1:])
        voids = () if VOID < objects.max() < _IS_COLOUR else _VOIDS  # in a 16-bit mask, 255 is one more object
        void = np.isin(objects, voids) | (np.isin(classes, _VOIDS) & np.isin(objects, _BACKGROUNDS))

        pairs, overlaps = np.unique(objects.astype(np.int64) << 32 | classes, return_counts=True)
        commonest_last = [divmod(pair, 1 << 32) for pair in pairs[overlaps.argsort(kind="stable")].tolist()]
        class_of = {number: value for number, value in commonest_last if value not in _BACKGROUNDS + _VOIDS}
        instances = []
        for number, rle in split_label_map(objects).items():
            if number in _BACKGROUNDS + voids:
                continue
            if number not in class_of:
                dropped["object without a class"] += 1
            elif class_of[number] not in self.classes:
                raise BadInput(
                    "unknown category",
                    f"{self.files[2]} uses a class that has no name; list the classes in class_names.txt",
                )
            else:
                instances.append(Instance(self.classes[class_of[number]], rle))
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


def open_voc(root: Path, split: str | None = None, exif_masks: ExifMasks | None = None) -> Source:
    base = find_voc(root) or root
    for folder in ("JPEGImages", "SegmentationObject", "SegmentationClass"):
        require((base / folder).is_dir(), f"{base} has no {folder} folder; VOC instance masks need one.")
    images = find_images(base / "JPEGImages")
    objects, class_maps = find_images(base / "SegmentationObject"), find_images(base / "SegmentationClass")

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

    classes = _read_classes(base)
    items = [
        VocItem(
            name,
            (
                images.get(name) or base / f"JPEGImages/{name}.jpg",
                objects.get(name) or base / f"SegmentationObject/{name}.png",
                class_maps.get(name) or base / f"SegmentationClass/{name}.png",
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
        categories=number_categories(list(classes.values())),
        dropped=dropped,
        options={"exif_masks": exif_masks},
    )


def _read_values(path: Path) -> NDArray[np.int32]:
    """Palette indices, or packed colours where the mask was saved as RGB."""
    with open_image(path) as mask:
        if mask.format != "PNG":
            raise BadInput("unusable mask", f"{path} is a {mask.format}; masks must be PNG")
        if mask.mode not in ("RGB", "RGBA"):
            return np.asarray(mask.getchannel(0) if mask.mode == "LA" else mask).astype(np.int32)
        colours = np.asarray(mask).astype(np.int32)
    return _IS_COLOUR | colours[..., 0] << 16 | colours[..., 1] << 8 | colours[..., 2]


def _read_classes(base: Path) -> dict[int, str]:
    """From labelme's list of names, CVAT's `name:r,g,b::` lines, or VOC's own twenty."""
    listings = [base / name for name in ("class_names.txt", "labelmap.txt", "labels.txt", "classes.txt")]
    listing = next((path for path in listings if path.is_file()), None)
    if not listing and not base.name.startswith("VOC20"):
        log.warning("%s has no class_names.txt, so its classes get the names of VOC's twenty.", base)
    lines = [line.strip() for line in read_text(listing).splitlines()] if listing else VOC_CLASSES
    lines = [line for line in lines if line and line != "__ignore__" and not line.startswith("#")]
    colours = {}
    if listing and listing.name == "labelmap.txt":
        try:
            fields = [line.rsplit(":", 3) for line in lines]
            colours = {name: _pack(*map(int, colour.split(","))) for name, colour, *_ in fields if colour}
        except (TypeError, ValueError) as error:
            raise PlapError(f"{listing} must have lines of the form name:r,g,b::") from error
        lines = [name for name, *_ in fields]
    # Index 0 is the background, whether or not the list names it.
    first_is_background = bool(lines) and lines[0].strip("_").lower() in _NAMES_OF_NOTHING
    names = [name for name in lines[first_is_background:] if name != "background"]
    by_index = dict(enumerate(names, 1))
    return by_index | {colours.get(name) or _voc_colour(index): name for index, name in by_index.items()}
