"""labelme's own JSON: one file of shapes beside each image."""

import base64
import math
import os
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import msgspec
import numpy as np

from plap.errors import BadInput, PlapError, require
from plap.pictures.headers import Header, open_image, read_header
from plap.pictures.limits import MAX_SIDE, check_instance_count
from plap.pictures.masks import Rle
from plap.pictures.polygons import Points, draw_shape
from plap.pictures.reading import ReadOptions, read_photo
from plap.records import Instance, Sample, number_categories
from plap.sources.base import (
    Dropped,
    Item,
    Source,
    UnusableItem,
    find_images,
    ids_for,
    json_files,
    names_within,
    tidy_name,
)
from plap.sources.options import ExifMasks, SourceOptions
from plap.sources.orientation import mask_orientation, upright_mask
from plap.sources.split_names import choose_files
from plap.text_files import read_json, read_text

IGNORE, BACKGROUND = "__ignore__", "_background_"


class Shape(msgspec.Struct):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | str | None = None
    mask: str | None = None
    """A PNG in Base64, which covers the box between the two points."""


class Document(msgspec.Struct, rename="camel"):
    shapes: list[Shape]
    image_path: str
    image_data: str | None = None
    image_width: int | None = None
    image_height: int | None = None

    @property
    def size(self) -> tuple[int, int] | None:
        return (self.image_width, self.image_height) if self.image_width and self.image_height else None


def _read(path: Path) -> Document:
    try:
        document = read_json(path, "a labelme file", Document)
    except PlapError as error:
        raise BadInput("unusable label file", str(error)) from error
    check_instance_count(path, len(document.shapes))
    return document


@dataclass(frozen=True)
class LabelmeItem(Item):
    """Its files are the image and its JSON."""

    file_name: str
    labelled_size: tuple[int, int] | None
    exif_masks: ExifMasks | None

    def check(self) -> dict[Path, Header]:
        header = read_header(self.files[0])
        self._orientation(header)
        return {self.files[0]: header}

    def _orientation(self, header: Header) -> int:
        # labelme shows a photograph upright.
        return mask_orientation(self.files[0], header, self.labelled_size, self.exif_masks or "upright")

    def load(self, dropped: Dropped, options: ReadOptions) -> Sample:
        photo = read_photo(self.files[0], options)
        header, orientation = photo.header, self._orientation(photo.header)
        width, height = (header.width, header.height) if orientation == 1 else header.stored_size
        parts = defaultdict(list)
        for number, shape in enumerate(_read(self.files[1]).shapes):
            try:
                rle = _draw(shape, height, width)
            except ValueError as error:
                raise BadInput("unusable mask", f"{self.files[1]}, shape {number + 1}: {error}") from error
            if rle is None or not rle.area:
                dropped["line or point" if rle is None else "mask with no pixels"] += 1
            elif shape.label == BACKGROUND:
                dropped["shape labelled as background"] += 1
            else:
                # Shapes are one object if they share a label and a group.
                parts[shape.label, number if shape.group_id is None else f"group {shape.group_id}"].append(rle)
        masks = [(label, upright_mask(Rle.union(rles), orientation)) for (label, _), rles in parts.items()]
        ignored = [rle for label, rle in masks if label == IGNORE]
        return Sample(
            id=self.id,
            image=photo,
            width=header.width,
            height=header.height,
            instances=tuple(Instance(label, rle) for label, rle in masks if label != IGNORE),
            ignore=Rle.union(ignored) if ignored else None,
            metadata={"file_name": self.file_name},
        )


def _draw(shape: Shape, height: int, width: int) -> Rle | None:
    """With the Pillow calls that labelme makes. None for a shape that has no inside."""
    points: Points = np.array(shape.points).reshape(-1, 2)
    if not (np.abs(points) <= 10 * MAX_SIDE).all():
        raise ValueError("a point lies far outside the image")
    match shape.shape_type or "polygon", len(points):
        case "polygon" | "oriented_rectangle" | "rotation" | "rectangle", count if count > 2:
            return draw_shape(points, height, width, lambda draw, corners: draw.polygon(corners, 1, 1))
        case "rectangle", 2:
            return draw_shape(np.sort(points, 0), height, width, lambda draw, corners: draw.rectangle(corners, 1, 1))
        case "circle", 2:
            radius = math.dist(*points)
            box = points[0] + np.array([[-radius], [radius]])
            return draw_shape(box, height, width, lambda draw, corners: draw.ellipse(corners, 1, 1))
        case "mask", 2:
            return _embedded_mask(shape.mask or "", points.astype(int), height, width)
        case "line" | "linestrip" | "point" | "points" | "polygon", _:
            return None
    raise ValueError(f"a {shape.shape_type} of {len(points)} points cannot be drawn")


def _embedded_mask(text: str, corners: Points, height: int, width: int) -> Rle:
    data = base64.b64decode(text)
    try:
        with open_image(Path("its mask"), data) as image:
            mask = np.asarray(image.convert("L")) > 0
    except BadInput as error:
        raise ValueError(error.detail) from error
    left, top = corners[0].tolist()
    inside = mask[max(0, -top) : max(0, height - top), max(0, -left) : max(0, width - left)]
    return Rle.from_window(inside, max(0, top), max(0, left), height, width)


def holds_labelme(root: Path) -> bool:
    return any(map(_is_labelme, json_files(root)[:20]))


def _is_labelme(path: Path) -> bool:
    with suppress(PlapError):
        return '"shapes"' in (text := read_text(path)) and '"imagePath"' in text
    return False


def open_labelme(options: SourceOptions) -> Source:
    root = options.folder
    images = list(find_images(root).values())
    by_stem = defaultdict(list)
    for image in images:
        by_stem[tidy_name(image.stem)].append(image)
    # A damaged file no longer looks like labelme's, but it still has its image's name.
    all_paths = [path for path in json_files(root) if tidy_name(path.stem) in by_stem or _is_labelme(path)]
    require(all_paths, f"Found none of labelme's JSON files in {root}.")
    paths, split, outside = choose_files(root, all_paths, options.split)
    stems = Counter(tidy_name(path.stem) for path in all_paths)

    items: list[Item] = []
    labels: set[str] = set()
    for sample_id, path in zip(ids_for(names_within(paths)), paths, strict=True):
        try:
            document = _read(path)
            stem = tidy_name(path.stem)
            image = _image_of(
                path,
                document,
                _file_of(path, document, by_stem[stem], stems[stem] == 1),
                options.scratch_folder / str(len(items)),
            )
        except BadInput as problem:
            items.append(UnusableItem(sample_id, (path,), problem))
            continue
        labels.update(shape.label for shape in document.shapes)
        file_name = sample_id + (image.suffix or PureWindowsPath(document.image_path).suffix)
        items.append(LabelmeItem(sample_id, (image, path), file_name, document.size, options.exif_masks))
    used = {item.files[0] for item in items}
    unlabelled = [image for image in images if image not in used and tidy_name(image.stem) not in stems]
    return Source(
        dataset="labelme",
        split=split,
        items=items,
        categories=number_categories(sorted(labels - {IGNORE, BACKGROUND})),
        dropped=Counter(
            {"image without a labelme file": len(unlabelled), "file outside the folders of the splits": outside}
        ),
        options={"exif_masks": options.exif_masks},
    )


def _file_of(path: Path, document: Document, namesakes: list[Path], is_unique: bool) -> Path:
    """Files are often moved or renamed together, and then `imagePath` is stale. Only a file in the dataset is read."""
    written = PureWindowsPath(document.image_path.replace("\0", ""))
    named = [image for image in namesakes if image == Path(os.path.normpath(path.parent / written.as_posix()))]
    beside = [image for image in namesakes if image.parent == path.parent]
    # A namesake in another folder may be another JSON's image.
    for candidates in (beside, named, namesakes if is_unique else []):
        if len(candidates) == 1:
            return candidates[0]
    return path.parent / written.name


def _image_of(path: Path, document: Document, image: Path, spare: Path) -> Path:
    """The image's own file, which is sharper than labelme's copy. Without it, the copy is written to `spare`."""
    if not document.image_data:
        return image
    with suppress(BadInput):
        header = read_header(image)
        if document.size in (None, (header.width, header.height), header.stored_size):
            return image
    try:
        spare.write_bytes(base64.b64decode(document.image_data))
        read_header(spare)
    except (ValueError, BadInput) as error:
        raise BadInput("unreadable file", f"{path} has no usable image, beside it or in its imageData") from error
    return spare
