"""A folder of images beside a folder of masks, in which each value or colour is one object."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from plap.errors import BadInput, bullets, require
from plap.pictures.headers import Header, read_header, turn_upright
from plap.pictures.masks import Rle, split_label_map
from plap.pictures.reading import ReadOptions, read_photo
from plap.records import Instance, Sample, number_categories
from plap.sources.base import Dropped, Item, Source, find_images, tidy_name
from plap.sources.label_maps import BACKGROUNDS, read_label_map
from plap.sources.options import ExifMasks, SourceOptions
from plap.sources.orientation import mask_orientation
from plap.sources.split_names import SPLIT_NAMES, split_folder

CATEGORY = "object"

_IMAGE_FOLDERS = ("images", "image", "imgs", "img", "pngimages")
_MASK_FOLDER = re.compile(r"\w*masks?|instances?|labels?|annotations?|gt|ground_?truth|segmentation\w*", re.IGNORECASE)
_MASK_SUFFIX = re.compile(r"[_-](mask|label|gt)$", re.IGNORECASE)
_BLURRED_VALUES = 8
_FLAT_SHARE = 0.9  # In a mask, nearly every pixel equals its neighbour.


@dataclass(frozen=True)
class MaskItem(Item):
    file_name: str
    exif_masks: ExifMasks | None

    def check(self) -> dict[Path, Header]:
        header = read_header(self.files[0])
        self._orientation(header)
        return {self.files[0]: header}

    def _orientation(self, header: Header) -> int:
        return mask_orientation(self.files[0], header, read_header(self.files[1]).stored_size, self.exif_masks)

    def load(self, dropped: Dropped, options: ReadOptions) -> Sample:
        photo = read_photo(self.files[0], options)
        labels = turn_upright(read_label_map(self.files[1]), self._orientation(photo.header))
        masks = [rle for value, rle in split_label_map(labels).items() if value not in BACKGROUNDS]
        _refuse_blurred(self.files[1], masks)
        return Sample(
            id=self.id,
            image=photo,
            width=photo.header.width,
            height=photo.header.height,
            instances=tuple(Instance(CATEGORY, rle) for rle in masks),
            metadata={"file_name": self.file_name},
        )


def open_masks(options: SourceOptions) -> Source:
    root, exif_masks = options.folder, options.exif_masks
    # The splits lie either above the two folders, as in train/images, or within them, as in images/train.
    has_outer_splits = not _folders_in(root)[0] or (options.split and (root / options.split).is_dir())
    base, split = split_folder(root, options.split) if has_outer_splits else (root, "")
    image_folders, mask_folders = _folders_in(base)
    require(
        len(image_folders) == len(mask_folders) == 1,
        f"{base} needs one folder `images` and one folder `masks`. It holds:"
        f"{bullets(path.name for path in sorted(base.iterdir()) if path.is_dir())}",
    )
    if not has_outer_splits:
        inner, split = split_folder(image_folders[0], options.split)
        image_folders, mask_folders = [inner], [mask_folders[0] / inner.relative_to(image_folders[0])]
    images = find_images(image_folders[0])
    masks = {
        name if name in images else _MASK_SUFFIX.sub("", name): path
        for name, path in find_images(mask_folders[0]).items()
    }
    items = [
        MaskItem(name, (path, masks[name]), tidy_name(path.relative_to(image_folders[0]).as_posix()), exif_masks)
        for name, path in images.items()
        if name in masks
    ]
    require(items, f"No file in {mask_folders[0]} is named like an image in {image_folders[0]}.")
    dropped = {"image without a mask file": len(images) - len(items), "mask without an image": len(masks) - len(items)}
    return Source(
        dataset="masks",
        split=split,
        items=items,
        categories=number_categories([CATEGORY]),
        dropped=Counter(dropped),
        options={"exif_masks": exif_masks},
    )


def _folders_in(base: Path) -> tuple[list[Path], list[Path]]:
    """Those that are named like a folder of images, and those that are named like one of masks."""
    folders = sorted(path for path in base.iterdir() if path.is_dir())
    image_folders = [folder for folder in folders if folder.name.lower() in _IMAGE_FOLDERS]
    return image_folders, [folder for folder in folders if _MASK_FOLDER.fullmatch(folder.name) and find_images(folder)]


def holds_masks(root: Path) -> bool:
    bases = [root, *(path for path in root.iterdir() if path.name.lower() in SPLIT_NAMES and path.is_dir())]
    return any(all(_folders_in(base)) for base in bases)


def _refuse_blurred(path: Path, masks: list[Rle]) -> None:
    """Resizing a mask smoothly gives its edges a hundred new values, each of which would be an object."""
    if len(masks) >= _BLURRED_VALUES and 2 * sum(len(rle.runs()) > rle.area for rle in masks) > len(masks):
        raise BadInput("unusable mask", f"{path} has blurred edges. Resize masks by nearest neighbour")


def find_mask_folders(root: Path, images: Iterable[Path]) -> list[Path]:
    """The subfolders that are named like a folder of masks, and whose first picture looks like a mask."""
    first_pictures: dict[Path, Path] = {}
    for path in images:
        parts = path.relative_to(root).parts[:-1]
        if depth := next((depth for depth, part in enumerate(parts, 1) if _MASK_FOLDER.fullmatch(part)), None):
            first_pictures.setdefault(root.joinpath(*parts[:depth]), path)
    return [folder for folder, path in first_pictures.items() if _looks_like_a_mask(path)]


def _looks_like_a_mask(path: Path) -> bool:
    with suppress(BadInput):
        labels = read_label_map(path)
        return bool((labels[:, 1:] == labels[:, :-1]).sum() >= _FLAT_SHARE * labels.size)
    return False
