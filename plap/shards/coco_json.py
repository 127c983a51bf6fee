"""COCO-JSON shards: every picture is a COCO image with its own copy of the annotations."""

import hashlib
import json
import math
import sys
from collections.abc import Iterable
from io import RawIOBase
from typing import Any

import msgspec
import numpy as np

from plap.grouping import grouped
from plap.pictures.limits import MAX_INSTANCES
from plap.records import CLEAN, Category
from plap.shards.coco_document import CocoDocument
from plap.shards.manifest import check_inside
from plap.shards.rows import Row, RowKey
from plap.shards.storage import Folder

_SAMPLE_FIELDS = ("ignore", "objects", "input_digest", "checksum")


def write_coco_json(
    file: RawIOBase,
    folder: Folder,
    subfolder: str,
    rows: Iterable[Row],
    first_image_id: int,
    categories: list[Category],
    credit: dict[str, Any],
) -> int:
    """Write the document to `file`, and the pictures to a subfolder. Returns the pictures' size in bytes."""
    category_ids = {category.name: category.id for category in categories}
    document = CocoDocument.for_dataset(categories, credit)
    size = 0
    for position, row in enumerate(rows):
        clean_id = first_image_id + len(document.images)
        for variant in (None, *row["variants"]):
            image_id = first_image_id + len(document.images)
            picture = (variant or row)["image"]
            # The name is the position, because a sample's id is the user's text and need not be a safe file name.
            file_name = f"{subfolder}/{position:05d}-{picture['path']}"
            folder.write(file_name, picture["bytes"])
            size += len(picture["bytes"])
            document.add_image(image_id, file_name, row["width"], row["height"], **_fields(row, variant, clean_id))
            for number, instance in enumerate(row["instances"], 1):
                annotation_id = (image_id - 1) * MAX_INSTANCES + number
                document.add_annotation(
                    annotation_id, category_ids[instance["category"]], instance, instance["is_crowd"]
                )
    file.write(document.encode())
    return size


def _fields(row: Row, variant: Row | None, clean_id: int) -> Row:
    """What the COCO image of a row's clean picture, or of one of its variants, holds beyond COCO's own fields."""
    metadata = json.loads(row["metadata"])
    fields = {"license": metadata["license"]} if "license" in metadata else {}
    fields |= {"sample_id": row["id"], "clean_image_id": clean_id}
    if variant is None:
        fields |= {"condition": CLEAN, "sha256": row["image_sha256"], "metadata": metadata}
        return fields | {name: row[name] for name in _SAMPLE_FIELDS}
    fields |= {"condition": variant["severity"], "sha256": hashlib.sha256(variant["image"]["bytes"]).hexdigest()}
    return fields | {"index": variant["index"], "lighting": json.loads(variant["lighting"])}


class _Parts(msgspec.Struct):
    """The document with its entries left as text."""

    categories: list[Row]
    images: list[msgspec.Raw]
    annotations: list[msgspec.Raw]


class _Owner(msgspec.Struct, gc=False):
    clean_image_id: int = 0
    image_id: int = 0


_read_owner = msgspec.json.Decoder(_Owner).decode


def _spans(data: bytes, entries: list[msgspec.Raw], owner_field: str) -> dict[int, tuple[int, int]]:
    """By owner, from the start of its first entry to the end of its last. The entries lie one comma apart."""
    spans: dict[int, tuple[int, int]] = {}
    start = data.index(bytes(entries[0])) if entries else 0
    for entry in entries:
        owner, end = getattr(_read_owner(entry), owner_field), start + len(entry)
        spans[owner] = spans[owner][0] if owner in spans else start, end
        start = end + 1
    return spans


class CocoJsonShard:
    """It keeps only where each sample lies in the file, so a reader can afford to keep every shard open."""

    most_open = math.inf

    def __init__(self, folder: Folder, name: str) -> None:
        self._folder, self._name = folder, name
        data = folder.read(name)
        parts = msgspec.json.decode(data, type=_Parts)
        self._category_names = {category["id"]: sys.intern(category["name"]) for category in parts.categories}
        images = _spans(data, parts.images, "clean_image_id")
        annotations = _spans(data, parts.annotations, "image_id")
        self._spans = np.array([[*span, *annotations.get(image_id, (0, 0))] for image_id, span in images.items()])

    @property
    def images(self) -> list[list[Row]]:
        """For each sample, the COCO images of its clean picture and then its variants."""
        images = msgspec.json.decode(self._folder.read(self._name))["images"]
        return grouped(images, lambda image: image["clean_image_id"])

    def _entries(self, start: int, end: int) -> list[Row]:
        return msgspec.json.decode(b"[%b]" % self._folder.read_range(self._name, start, end)) if end else []

    def row(self, index: int) -> Row:
        spans = self._spans[index].tolist()
        clean, *variants = self._entries(*spans[:2])
        instances = [
            annotation
            | {"category": self._category_names[annotation["category_id"]], "is_crowd": bool(annotation["iscrowd"])}
            for annotation in self._entries(*spans[2:])
        ]
        return clean | {
            "id": clean["sample_id"],
            "image": self._picture(clean),
            "instances": instances,
            "metadata": json.dumps(clean["metadata"]),
            "variants": [
                {
                    "severity": image["condition"],
                    "index": image["index"],
                    "image": self._picture(image),
                    "lighting": json.dumps(image["lighting"]),
                }
                for image in variants
            ],
        }

    def keys(self) -> list[RowKey]:
        cleans = [pictures[0] for pictures in self.images]
        return [
            RowKey(clean["sample_id"], clean["sha256"], clean["objects"], clean["input_digest"]) for clean in cleans
        ]

    def picture_hashes(self) -> dict[str, str]:
        images = [image for pictures in self.images for image in pictures]
        return {check_inside(image["file_name"], self._folder): image["sha256"] for image in images}

    def _picture(self, image: Row) -> Row:
        return {"bytes": self._folder.read(check_inside(image["file_name"], self._folder))}
