"""COCO-JSON shards: every picture is a COCO image with its own copy of the annotations."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable
from io import RawIOBase
from typing import Any

import msgspec

from plap.pictures.limits import MAX_INSTANCES
from plap.records import CLEAN, Category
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
    images: list[Row] = []
    annotations: list[Row] = []
    size = 0
    for position, row in enumerate(rows):
        clean_id = first_image_id + len(images)
        metadata = json.loads(row["metadata"])
        for holder in (row, *row["variants"]):
            image_id = first_image_id + len(images)
            data = holder["image"]["bytes"]
            # Named by position: a sample's id is user text, which need not be a safe file name.
            file_name = f"{subfolder}/{position:05d}-{holder['image']['path']}"
            folder.write(file_name, data)
            size += len(data)
            image = {
                "id": image_id,
                "file_name": file_name,
                "width": row["width"],
                "height": row["height"],
                **({"license": metadata["license"]} if "license" in metadata else {}),
                "sample_id": row["id"],
                "clean_image_id": clean_id,
            }
            if holder is row:
                image |= {"condition": CLEAN, "sha256": row["image_sha256"], "metadata": metadata}
                image |= {field: row[field] for field in _SAMPLE_FIELDS}
            else:
                image |= {"condition": holder["severity"], "sha256": hashlib.sha256(data).hexdigest()}
                image |= {"index": holder["index"], "lighting": json.loads(holder["lighting"])}
            images.append(image)
            annotations += [
                {
                    "id": (image_id - 1) * MAX_INSTANCES + number,
                    "image_id": image_id,
                    "category_id": category_ids[instance["category"]],
                    "segmentation": instance["segmentation"],
                    "area": instance["area"],
                    "bbox": instance["bbox"],
                    "iscrowd": int(instance["is_crowd"]),
                }
                for number, instance in enumerate(row["instances"], 1)
            ]
    document = {
        "info": credit["info"] if isinstance(credit.get("info"), dict) else {},
        "licenses": credit.get("licenses", []),
        "categories": [{"id": category.id, "name": category.name} for category in categories],
        "images": images,
        "annotations": annotations,
    }
    # ASCII, since pycocotools opens files in the system's encoding.
    file.write(json.dumps(document, separators=(",", ":")).encode())
    return size


class CocoJsonShard:
    def __init__(self, folder: Folder, name: str) -> None:
        self._folder = folder
        document = msgspec.json.decode(folder.read(name))
        names = {category["id"]: category["name"] for category in document["categories"]}
        self._instances = defaultdict(list)
        for annotation in document["annotations"]:
            as_stored = {"category": names[annotation["category_id"]], "is_crowd": bool(annotation["iscrowd"])}
            self._instances[annotation["image_id"]].append(annotation | as_stored)
        by_sample = defaultdict(list)
        for image in document["images"]:
            by_sample[image["clean_image_id"]].append(image)
        self.images = list(by_sample.values())
        """For each sample, the COCO images of its clean picture and then its variants."""

    def row(self, index: int) -> Row:
        clean, *variants = self.images[index]
        return clean | {
            "id": clean["sample_id"],
            "image": self._picture(clean),
            "instances": self._instances[clean["id"]],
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
        return [RowKey(c["sample_id"], c["sha256"], c["objects"], c["input_digest"]) for c, *_ in self.images]

    def picture_hashes(self) -> dict[str, str]:
        images = [image for pictures in self.images for image in pictures]
        return {check_inside(image["file_name"], self._folder): image["sha256"] for image in images}

    def _picture(self, image: Row) -> Row:
        return {"bytes": self._folder.read(check_inside(image["file_name"], self._folder))}
