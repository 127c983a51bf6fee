"""What `lca predict` writes: upright images, overlays, and a COCO file in the layout that CVAT imports."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from plap import codecs
from plap.errors import bullets, require
from plap.images import Photo
from plap.masks import Rle
from plap.overlay import overlay, shrink
from plap.saving import save_file
from plap.shards.storage import Folder
from plap.sources.base import PREDICTIONS_MARK, Item, Source
from plap.sources.coco import CocoItem

ANNOTATIONS = "annotations/instances_default.json"
_DRAFT = ".draft"
_OVERLAY_SIDE = 1600


class Found(NamedTuple):
    category: str
    rle: Rle
    score: float
    is_crowd: bool = False


def check_folder(folder: Path, inputs: Iterable[Path], overwrite: bool) -> None:
    inside = [path for path in inputs if path.resolve().is_relative_to(folder.resolve())]
    require(not inside, f"--out {folder} holds files to be read. Choose another.{bullets(inside, 3)}")
    names = Folder(folder).sizes()
    require(
        not names or PREDICTIONS_MARK in names,
        f"{folder} holds other files. Choose a new or empty --out.{bullets(names)}",
    )
    require(
        overwrite or not (folder / ANNOTATIONS).exists(),
        f"{folder} holds predictions. Pass --overwrite to replace them.",
    )


class PredictionFolder:
    """Files gather in a draft folder, and replace earlier predictions only when all are there."""

    def __init__(self, source: Source, folder: Path, overlays: bool) -> None:
        self.source, self.folder, self.overlays = source, folder, overlays
        self.category_ids = {category.name: category.id for category in source.categories}
        self.keep_ids = all(isinstance(item, CocoItem) and isinstance(item.image.id, int) for item in source.items)
        self.images: list[dict[str, Any]] = []
        self.annotations: list[dict[str, Any]] = []
        save_file(folder / PREDICTIONS_MARK, b"")
        Folder(folder).remove(_DRAFT)

    def add(self, item: Item, photo: Photo, found: list[Found]) -> None:
        file_name = f"{item.id}.{'jpg' if photo.format == 'jpeg' else 'png'}"
        save_file(self.folder / _DRAFT / "images" / file_name, photo.data)
        if self.overlays:
            masks = (mask.rle.decode() for mask in sorted(found, key=lambda mask: -mask.rle.area))
            drawn = overlay(shrink(photo.pixels(), _OVERLAY_SIDE), masks)
            save_file(self.folder / _DRAFT / "overlays" / f"{item.id}.jpg", codecs.encode(drawn, "jpeg"))
        image = {
            "id": len(self.images) + 1,
            "file_name": file_name,
            "width": photo.header.width,
            "height": photo.header.height,
        }
        if isinstance(item, CocoItem):
            image |= {"id": item.image.id} if self.keep_ids else {}
            image |= {} if item.image.license is None else {"license": item.image.license}
        self.images.append(image)
        self.annotations += [
            {
                "id": number,
                "image_id": image["id"],
                "category_id": self.category_ids[mask.category],
                "segmentation": mask.rle.to_coco(),
                "area": mask.rle.area,
                "bbox": mask.rle.box,
                "iscrowd": int(mask.is_crowd),
                "score": round(mask.score, 4),
            }
            for number, mask in enumerate(found, len(self.annotations) + 1)
        ]

    def save(self, backbone: str) -> Path:
        document = {
            "info": {
                "description": f"Masks model-labelled by PLAP-LCA on {backbone}.",
                "source": self.source.credit.get("info"),
            },
            # A blank licence would mark the file as CVAT's, whose crowds are not crowds.
            "licenses": [
                licence
                for licence in self.source.credit.get("licenses", [])
                if isinstance(licence, dict) and licence.get("name")
            ],
            "categories": [
                {"id": category.id, "name": category.name, "supercategory": ""} for category in self.source.categories
            ],
            "images": self.images,
            "annotations": self.annotations,
        }
        files = Folder(self.folder)
        files.remove(ANNOTATIONS)
        for name in ("images", "overlays"):
            files.remove(name)
            if (draft := self.folder / _DRAFT / name).exists():
                draft.rename(self.folder / name)
        files.remove(_DRAFT)
        return save_file(self.folder / ANNOTATIONS, json.dumps(document).encode())
