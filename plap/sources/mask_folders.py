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
from plap.sources.base import Dropped, Item, Source, find_images, ids_for, tidy_name
from plap.sources.label_maps import BACKGROUNDS, VOID, read_label_map
from plap.sources.options import ExifMasks, SourceOptions
from plap.sources.orientation import mask_orientation
from plap.sources.split_names import choose_files, split_named

CATEGORY = "object"

_IMAGE_FOLDERS = ("images", "image", "imgs", "img", "pngimages")
_MASK_FOLDER = re.compile(r"\w*masks?|instances?|labels?|annotations?|gt|ground_?truth|segmentation\w*", re.IGNORECASE)
MASK_SUFFIX = re.compile(r"[_-](mask|label|gt)$", re.IGNORECASE)
_BLURRED_VALUES = 8  # A mask with fewer values than this is never taken for a blurred one.
_DARKEST_PAINT = 32  # Nobody paints an object in a darker grey, so a lower value is an id.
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
        labels = turn_upright(read_label_map(self.files[1], see_through=True), self._orientation(photo.header))
        masks = {value: rle for value, rle in split_label_map(labels).items() if value not in BACKGROUNDS}
        _refuse_blurred(self.files[1], list(masks.values()))
        void = masks.pop(VOID) if _has_void(set(masks)) else None
        return Sample(
            id=self.id,
            image=photo,
            width=photo.header.width,
            height=photo.header.height,
            instances=tuple(Instance(CATEGORY, rle) for rle in masks.values()),
            ignore=void,
            metadata={"file_name": self.file_name},
        )


def _has_void(values: set[int]) -> bool:
    """Beside ids, 255 is the border that VOC and DAVIS leave unlabelled. Alone or beside greys, it is an object."""
    others = values - {VOID}
    if not others or max(values) != VOID:
        return False
    return max(others) < _DARKEST_PAINT or (1 in others and VOID - 1 not in others)


def open_masks(options: SourceOptions) -> Source:
    root, exif_masks = options.folder, options.exif_masks
    pairs = _folder_pairs(root, options.split)
    listing = bullets(path.name for path in sorted(root.iterdir()) if path.is_dir())
    require(pairs, f"{root} needs one folder `images` and one folder `masks`. It holds:{listing}")
    mask_of: dict[Path, Path] = {}
    dropped: Dropped = Counter()
    for image_folder, mask_folder in pairs:
        images = find_images(image_folder)
        masks: dict[str, Path] = {}
        for name, path in find_images(mask_folder).items():
            other = masks.setdefault(name if name in images else MASK_SUFFIX.sub("", name), path)
            require(other == path, f"{other} and {path.name} are masks of one image. Keep one.")
        mask_of |= {path: masks[name] for name, path in images.items() if name in masks}
        dropped["image without a mask file"] += len(images.keys() - masks.keys())
        dropped["mask without an image"] += len(masks.keys() - images.keys())
    require(mask_of, f"No file in {pairs[0][1]} is named like an image in {pairs[0][0]}.")

    paths, split, dropped["file outside the folders of the splits"] = choose_files(root, list(mask_of), options.split)
    names = [_name_of(path, pairs, split) for path in paths]
    items = [
        MaskItem(sample_id, (path, mask_of[path]), name, exif_masks)
        for sample_id, path, name in zip(ids_for(names), paths, names, strict=True)
    ]
    return Source(
        dataset="masks",
        split=split,
        items=items,
        categories=number_categories([CATEGORY]),
        dropped=dropped,
        options={"exif_masks": exif_masks},
    )


def _folder_pairs(root: Path, split: str | None = None) -> list[tuple[Path, Path]]:
    """Each folder of images with its folder of masks, in the root or in a split's folder."""
    splits = [
        path for path in sorted(root.iterdir()) if path.is_dir() and (split_named(path.name) or path.name == split)
    ]
    pairs = []
    for base in (root, *splits):
        folders = [path for path in base.iterdir() if path.is_dir()]
        images = [folder for folder in folders if folder.name.lower() in _IMAGE_FOLDERS]
        masks = [folder for folder in folders if _MASK_FOLDER.fullmatch(folder.name) and find_images(folder)]
        if len(images) == len(masks) == 1:
            pairs.append((images[0], masks[0]))
    return pairs


def _name_of(image: Path, pairs: list[tuple[Path, Path]], split: str) -> str:
    """Its path within the folder of images, less a first folder that only says the split."""
    first, *rest = next(image.relative_to(folder) for folder, _ in pairs if image.is_relative_to(folder)).parts
    return tidy_name("/".join(rest if rest and (split_named(first) or first == split) else [first, *rest]))


def holds_masks(root: Path) -> bool:
    return bool(_folder_pairs(root))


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
    return [folder for folder, path in first_pictures.items() if looks_like_a_mask(path)]


def looks_like_a_mask(path: Path) -> bool:
    with suppress(BadInput):
        labels = read_label_map(path)
        return bool((labels[:, 1:] == labels[:, :-1]).sum() >= _FLAT_SHARE * labels.size)
    return False
