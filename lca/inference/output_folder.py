"""What `lca predict` writes: upright images, overlays, and a COCO file in the layout that CVAT imports."""

import logging
from pathlib import Path
from typing import Any, NamedTuple

from lca.settings import MODEL_LABELLED, PREDICTED_ANNOTATIONS, PredictSettings
from plap.errors import require
from plap.exporting.ledger import Ledger, write_file
from plap.exporting.yolo import DATA_YAML, PolygonLoss, class_names, data_yaml, label_text
from plap.files import PREDICTIONS_MARK, Destination
from plap.pictures import codecs
from plap.pictures.masks import Rle
from plap.pictures.overlay import for_viewing, overlay, shrink
from plap.pictures.reading import Photo
from plap.shards.coco_document import CocoDocument, mask_fields
from plap.sources.base import Item, Source
from plap.sources.coco.dataset import CocoItem
from plap.sources.coco.document import key

log = logging.getLogger("lca")

LISTINGS = {"coco": PREDICTED_ANNOTATIONS, "yolo": DATA_YAML}
"""The file that describes the dataset. It is written last."""
_OVERLAY_SIDE = 1600


class Prediction(NamedTuple):
    category_id: str
    """As the source spells it."""
    rle: Rle
    score: float
    is_crowd: bool = False


def check_folder(folder: Path, inputs: list[Path], settings: PredictSettings) -> tuple[Ledger, Destination]:
    ledger = Ledger(folder, PREDICTIONS_MARK, "an earlier prediction")
    names = ["images", "overlays", "labels", "annotations", *LISTINGS.values(), LISTINGS[settings.format]]
    return ledger, ledger.destination(names, inputs, settings.overwrite)


class PredictionWriter:
    def __init__(self, source: Source, made_by: str, draft: Path, settings: PredictSettings) -> None:
        self.draft, self.overlays, self.is_yolo = draft, settings.overlays, settings.format == "yolo"
        self.yolo_classes = class_names(source.categories, from_yolo=source.dataset == "yolo")
        self.polygon_loss = PolygonLoss()
        self.hashes: dict[str, str] = {}
        self.categories = _numbered_categories(source)
        image_ids = {item.image.id for item in source.items if isinstance(item, CocoItem)}
        self.keeps_ids = len(image_ids) == len(source.items) and all(isinstance(own, int) for own in image_ids)
        licenses = source.credit.get("licenses", [])
        self.document = CocoDocument(
            info={"description": f"{MODEL_LABELLED} on {made_by}.", "source": source.credit.get("info")},
            # A blank licence would mark the file as CVAT's, whose crowds are not crowds.
            licenses=[licence for licence in licenses if isinstance(licence, dict) and licence.get("name")],
            categories=list(self.categories.values()),
        )

    def add(self, item: Item, photo: Photo, predictions: list[Prediction]) -> None:
        file_name = f"{item.id}.{photo.suffix}"
        self._write(f"images/{file_name}", photo.data)
        if self.overlays:
            self._write(f"overlays/{item.id}.jpg", self._draw_overlay(photo, predictions))
        if self.is_yolo:
            names = [self.categories[own.category_id]["name"] for own in predictions]
            objects = [
                (self.yolo_classes.index(name), own.rle)
                for name, own in zip(names, predictions, strict=True)
                if not own.is_crowd
            ]
            self._write(f"labels/{item.id}.txt", label_text(objects, self.polygon_loss))

        document = self.document
        listed = item.image if isinstance(item, CocoItem) else None
        image_id = listed.id if listed and self.keeps_ids else len(document.images) + 1
        extra = {"license": listed.license} if listed and listed.license is not None else {}
        document.add_image(image_id, file_name, photo.header.width, photo.header.height, **extra)
        for source_category, rle, score, is_crowd in predictions:
            number, category_id = len(document.annotations) + 1, self.categories[source_category]["id"]
            document.add_annotation(number, category_id, mask_fields(rle), is_crowd, score=round(score, 4))

    def finish(self, ledger: Ledger) -> None:
        require(self.document.images, "No image could be used, so nothing was written.")
        if self.is_yolo:
            self._write(DATA_YAML, data_yaml(self.yolo_classes, {"train": "images"}, self.document.info["description"]))
        else:
            self._write(PREDICTED_ANNOTATIONS, self.document.encode())
        if self.polygon_loss.ious:
            log.info("%s", self.polygon_loss)
        ledger.write(self.draft, self.hashes)

    def _draw_overlay(self, photo: Photo, predictions: list[Prediction]) -> bytes:
        largest_first = sorted(predictions, key=lambda prediction: -prediction.rle.area)
        masks = (prediction.rle.decode() for prediction in largest_first)
        captions = [f"{self.categories[own.category_id]['name']} {own.score:.2f}" for own in largest_first]
        backdrop = for_viewing(shrink(photo.pixels(), _OVERLAY_SIDE))
        return codecs.encode(overlay(backdrop, masks, captions), "jpeg")

    def _write(self, name: str, data: bytes) -> None:
        self.hashes |= write_file(self.draft, name, data)


def _numbered_categories(source: Source) -> dict[str, dict[str, Any]]:
    """The output's categories, by the source's ids. Whole numbers are kept, so that the two files can be compared."""
    names = {source_id: category.name for category in source.categories for source_id in category.source_ids}
    numbers = {source_id: number for number, source_id in enumerate(names, 1)}
    if all(source_id.isdecimal() and source_id == str(int(source_id)) for source_id in names):
        used = {
            key(entry.category_id) for item in source.items if isinstance(item, CocoItem) for entry in item.annotations
        }
        if shift := int("0" in used):
            log.info("CVAT takes the category id 0 for no category, so each id in the output is one higher.")
        numbers = {source_id: int(source_id) + shift for source_id in names}
    return {
        source_id: {"id": numbers[source_id], "name": name, "supercategory": ""} for source_id, name in names.items()
    }
