"""A sample as plain data: the row that both layouts store."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any, NamedTuple

import xxhash

from plap.pictures.codecs import Picture
from plap.pictures.masks import Rle
from plap.records import Instance, Sample, Variant
from plap.shards.coco_document import mask_fields
from plap.shards.drawn import DrawnPicture, SharedPicture

Row = dict[str, Any]


class RowKey(NamedTuple):
    """What can be learnt of a row without reading its pictures."""

    id: str
    image_sha256: str
    objects: int
    input_digest: str


def photographs_digest(index: Iterable[RowKey]) -> str:
    """Equal for sets of the same clean pictures, whatever their names, variants and layout."""
    return xxhash.xxh3_64_hexdigest("".join(sorted(key.image_sha256 for key in index)).encode())


def to_row(sample: Sample, input_digest: str) -> Row:
    row = {
        "id": sample.id,
        "width": sample.width,
        "height": sample.height,
        "image": _picture(sample.image, "clean"),
        "instances": [
            {"category": instance.category, "is_crowd": instance.is_crowd, **mask_fields(instance.rle)}
            for instance in sample.instances
        ],
        "ignore": sample.ignore and sample.ignore.to_coco(),
        "variants": [
            {
                "severity": variant.severity,
                "index": variant.index,
                "image": _picture(variant.image, f"{variant.severity}-{variant.index}"),
                "lighting": json.dumps(variant.lighting),
            }
            for variant in sample.variants
        ],
        "metadata": json.dumps(sample.metadata),
        "objects": len(sample.objects),
        "image_sha256": hashlib.sha256(sample.image.data).hexdigest(),
        "input_digest": input_digest,
    }
    return row | {"checksum": _checksum(row)}


def from_row(row: Row) -> Sample:
    if row["checksum"] != _checksum(row):
        raise ValueError("a row does not match its checksum")
    has_recipes = any(variant["image"] is None for variant in row["variants"])
    clean = (SharedPicture if has_recipes else Picture)(row["image"]["bytes"])
    return Sample(
        id=row["id"],
        image=clean,
        width=row["width"],
        height=row["height"],
        instances=tuple(
            Instance(instance["category"], Rle.from_coco(instance["segmentation"]), instance["is_crowd"])
            for instance in row["instances"]
        ),
        variants=tuple(_variant(variant, clean) for variant in row["variants"]),
        ignore=row["ignore"] and Rle.from_coco(row["ignore"]),
        metadata=json.loads(row["metadata"]),
    )


def _variant(stored: Row, clean: Any) -> Variant:
    lighting = json.loads(stored["lighting"])
    picture = Picture(stored["image"]["bytes"]) if stored["image"] else DrawnPicture(clean, lighting)
    return Variant(stored["severity"], picture, lighting, stored["index"])


def _picture(picture: Picture, name: str) -> Row | None:
    return {"bytes": picture.data, "path": f"{name}.{picture.suffix}"} if picture.is_stored else None


def _checksum(row: Row) -> str:
    """Covers all that a `Sample` holds, so that one row can be trusted without hashing its whole shard."""
    labels = [
        [row["id"], row["width"], row["height"], row["ignore"], row["metadata"]],
        [[instance["category"], instance["is_crowd"], instance["segmentation"]] for instance in row["instances"]],
        [[variant["severity"], variant["index"], variant["lighting"]] for variant in row["variants"]],
    ]
    digest = xxhash.xxh3_64(json.dumps(labels, sort_keys=True).encode())
    for holder in (row, *row["variants"]):
        if holder["image"]:
            digest.update(holder["image"]["bytes"])
    return digest.hexdigest()
