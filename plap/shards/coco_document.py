"""Building a COCO annotation file, for COCO-JSON shards, exports and predictions."""

import json
from dataclasses import dataclass, field
from typing import Any, Self

from plap.pictures.masks import Rle
from plap.records import Category

Record = dict[str, Any]


@dataclass
class CocoDocument:
    info: Record
    licenses: list[Any]
    categories: list[Record]
    images: list[Record] = field(default_factory=list)
    annotations: list[Record] = field(default_factory=list)

    @classmethod
    def for_dataset(cls, categories: list[Category], credit: dict[str, Any]) -> Self:
        return cls(
            info=credit["info"] if isinstance(credit.get("info"), dict) else {},
            licenses=credit.get("licenses", []),
            categories=[{"id": category.id, "name": category.name} for category in categories],
        )

    def add_image(self, image_id: object, file_name: str, width: int, height: int, **extra: Any) -> None:
        self.images.append({"id": image_id, "file_name": file_name, "width": width, "height": height, **extra})

    def add_annotation(self, annotation_id: int, category_id: int, mask: Record, is_crowd: bool, **extra: Any) -> None:
        """To the image that was added last. `mask` holds what `mask_fields` gives."""
        self.annotations.append(
            {
                "id": annotation_id,
                "image_id": self.images[-1]["id"],
                "category_id": category_id,
                **{name: mask[name] for name in ("segmentation", "area", "bbox")},
                "iscrowd": int(is_crowd),
                **extra,
            }
        )

    def encode(self) -> bytes:
        # The text is ASCII, because pycocotools opens files in the system's encoding.
        return json.dumps(vars(self), separators=(",", ":")).encode()


def mask_fields(rle: Rle) -> Record:
    return {"segmentation": rle.to_coco(), "area": rle.area, "bbox": rle.box}
