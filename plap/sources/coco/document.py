"""A COCO annotation file, with the liberties that labelling tools take."""

import math
from collections import Counter, defaultdict
from pathlib import Path
from typing import Annotated, Any

import msgspec

from plap.errors import bullets, require
from plap.records import Category
from plap.text_files import read_json

Id = int | float | str
_Side = Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)]  # The bounds keep "nan" out.


def key(value: Id | None) -> str:
    """One spelling for an id, which a file may give as 7, 7.0 or "7"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


class CocoImage(msgspec.Struct, gc=False):
    id: Id
    file_name: str
    width: _Side | None = None
    height: _Side | None = None
    license: Any = None
    flickr_url: str | None = None

    @property
    def size(self) -> tuple[int, int] | None:
        """Width and height, if the file gives them."""
        return (round(self.width), round(self.height)) if self.width and self.height else None


class CocoAnnotation(msgspec.Struct, gc=False):
    """The bulky fields stay unparsed until a worker needs them."""

    image_id: Id
    category_id: Id | None = None
    segmentation: msgspec.Raw = msgspec.Raw(b"null")
    bbox: msgspec.Raw = msgspec.Raw(b"null")
    iscrowd: bool | None = None
    attributes: msgspec.Raw = msgspec.Raw(b"null")
    score: float | None = None
    area: Any = msgspec.UNSET

    def box(self) -> tuple[float, float, float, float] | None:
        """Its `bbox` as x, y, width and height, or None if that is not four finite numbers."""
        try:
            box = msgspec.json.decode(self.bbox, type=tuple[float, float, float, float], strict=False)
        except msgspec.DecodeError:
            return None
        return box if all(map(math.isfinite, box)) else None

    @property
    def has_mask(self) -> bool:
        return len(self.segmentation) > 32 or any(byte in b"0123456789" for byte in bytes(self.segmentation))


class CocoCategory(msgspec.Struct):
    id: Id
    name: str | int
    supercategory: Any = None


class CocoFile(msgspec.Struct):
    images: list[CocoImage]
    annotations: list[CocoAnnotation]
    categories: list[CocoCategory] = []
    info: Any = None
    licenses: Any = None

    @property
    def from_cvat(self) -> bool:
        """CVAT writes a blank licence, and an `occluded` attribute on every shape."""
        return self.licenses == [{"name": "", "id": 0, "url": ""}] or any(
            b'"occluded"' in bytes(annotation.attributes) for annotation in self.annotations[:100]
        )

    @property
    def from_supervision(self) -> bool:
        return bool(self.categories) and all(category.supercategory == "common-objects" for category in self.categories)

    @property
    def from_label_studio(self) -> bool:
        return isinstance(self.info, dict) and self.info.get("contributor") == "Label Studio"

    def annotations_by_image(self) -> dict[str, list[CocoAnnotation]]:
        grouped = defaultdict(list)
        for annotation in self.annotations:
            grouped[key(annotation.image_id)].append(annotation)
        return grouped

    def merged_categories(self) -> list[Category]:
        """One category for each name. The file's ids are kept where they are distinct and count from 1."""
        ids = defaultdict(list)
        for category in self.categories:
            ids[str(category.name)].append(key(category.id))
        keep = all(len(given) == 1 and given[0].isdecimal() and given[0][0] != "0" for given in ids.values())
        return [
            Category(int(given[0]) if keep else number, name, tuple(given))
            for number, (name, given) in enumerate(ids.items(), 1)
        ]


def read_coco_file(path: Path) -> CocoFile:
    coco: CocoFile = read_json(path, "a COCO annotation file", CocoFile)
    named = {(key(category.id), category.name) for category in coco.categories}
    for kind, ids in (("image", [key(image.id) for image in coco.images]), ("category", [i for i, _ in named])):
        repeated = sorted(value for value, uses in Counter(ids).items() if uses > 1)
        require(
            not repeated,
            f"{path} gives one id to more than one {kind}, so its annotations are ambiguous. "
            f"Renumber the files before merging them. The ids:{bullets(repeated)}",
        )
    return coco
