"""What `lca predict` writes: upright images, overlays, and labels as CVAT imports COCO, or as YOLO's."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from lca.inference.inputs import VideoItem
from lca.settings import MODEL_LABELLED, PREDICTED_ANNOTATIONS, PredictSettings
from plap.errors import require
from plap.exporting.coco import CocoStream
from plap.exporting.ledger import Ledger, entry_for, write_file
from plap.exporting.yolo import DATA_YAML, PolygonLoss, class_names, data_yaml, label_text
from plap.files import PREDICTIONS_MARK, Destination
from plap.pictures import codecs
from plap.pictures.codecs import Pixels
from plap.pictures.masks import Rle
from plap.pictures.overlay import for_viewing, overlay, shrink
from plap.pictures.reading import Photo
from plap.pictures.video import VideoWriter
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
    # The other format's files are cleared away only if we wrote them. The listing is named last, so it appears last.
    formats = [format for format, listing in LISTINGS.items() if format != settings.format and ledger.lists(listing)]
    names = ["images", "overlays"]
    for format in [*formats, settings.format]:
        names += ["annotations" if format == "coco" else "labels", LISTINGS[format]]
    return ledger, ledger.destination(names, inputs, settings.overwrite)


class PredictionWriter:
    """Each picture goes to disk as it is added, so a long video needs no more memory than a short one."""

    def __init__(self, source: Source, made_by: str, draft: Path, settings: PredictSettings) -> None:
        self.draft, self.settings = draft, settings
        self.hashes: dict[str, str] = {}
        self.images = self.masks = 0
        self.categories = _numbered_categories(source)
        self.description = f"{MODEL_LABELLED} on {made_by}."
        self._video: VideoWriter | None = None

        image_ids = {item.image.id for item in source.items if isinstance(item, CocoItem)}
        self._keeps_ids = len(image_ids) == len(source.items) and all(
            isinstance(image_id, int) for image_id in image_ids
        )
        licenses = source.credit.get("licenses", [])
        header = CocoDocument(
            info={"description": self.description, "source": source.credit.get("info")},
            # A blank licence would mark the file as CVAT's, whose crowds are not crowds.
            licenses=[licence for licence in licenses if isinstance(licence, dict) and licence.get("name")],
            categories=list(self.categories.values()),
        )
        self._coco = CocoStream(header, draft / PREDICTED_ANNOTATIONS) if settings.format == "coco" else None
        self._yolo_classes = class_names(source.categories, from_yolo=source.dataset == "yolo")
        self._polygon_loss = PolygonLoss()

    @contextmanager
    def adding(self, item: Item) -> Iterator[None]:
        """The overlays of a video's frames go into one video."""
        if not (isinstance(item, VideoItem) and self.settings.overlays):
            yield
            return
        name = f"overlays/{item.id}.mp4"
        self._video = VideoWriter(self.draft / name, item.video.frame_rate / item.every)
        try:
            yield
        finally:
            if self._video.close():
                self.hashes |= entry_for(self.draft, name)
            self._video = None

    def add(self, item: Item, photo: Photo, predictions: list[Prediction]) -> None:
        self.images += 1
        self.masks += len(predictions)
        file_name = f"{item.id}.{photo.suffix}"
        self._write(f"images/{file_name}", photo.data)
        if self._video:
            self._video.add(self._overlay(photo, predictions))
        elif self.settings.overlays:
            self._write(f"overlays/{item.id}.jpg", codecs.encode(self._overlay(photo, predictions), "jpeg"))
        if self._coco:
            self._add_coco(self._coco, item, file_name, photo, predictions)
        else:
            objects = [
                (self._yolo_classes.index(self._name(found)), found.rle) for found in predictions if not found.is_crowd
            ]
            self._write(f"labels/{item.id}.txt", label_text(objects, self._polygon_loss))

    def _add_coco(
        self, coco: CocoStream, item: Item, file_name: str, photo: Photo, predictions: list[Prediction]
    ) -> None:
        listed = item.image if isinstance(item, CocoItem) else None
        image_id = listed.id if listed and self._keeps_ids else self.images
        extra = {"license": listed.license} if listed and listed.license is not None else {}
        coco.document.add_image(image_id, file_name, photo.header.width, photo.header.height, **extra)
        for number, found in enumerate(predictions, self.masks - len(predictions) + 1):
            category_id = self.categories[found.category_id]["id"]
            coco.document.add_annotation(
                number, category_id, mask_fields(found.rle), found.is_crowd, score=round(found.score, 4)
            )
        coco.flush()

    def finish(self, ledger: Ledger) -> None:
        require(self.images, "No image could be used, so nothing was written.")
        if self._coco:
            self._coco.finish()
            self.hashes |= entry_for(self.draft, PREDICTED_ANNOTATIONS)
        else:
            self._write(DATA_YAML, data_yaml(self._yolo_classes, {"train": "images"}, self.description))
        if self._polygon_loss.ious:
            log.info("%s", self._polygon_loss)
        ledger.write(self.draft, self.hashes)

    def _name(self, prediction: Prediction) -> str:
        return self.categories[prediction.category_id]["name"]

    def _overlay(self, photo: Photo, predictions: list[Prediction]) -> Pixels:
        largest_first = sorted(predictions, key=lambda prediction: -prediction.rle.area)
        captions = [f"{self._name(found)} {found.score:.2f}" for found in largest_first]
        # Where there are classes, each has one colour, which also keeps a video from flickering.
        hues = (
            [self.categories[found.category_id]["id"] for found in largest_first] if len(self.categories) > 1 else None
        )
        backdrop = for_viewing(shrink(photo.pixels(), _OVERLAY_SIDE))
        return overlay(backdrop, [found.rle for found in largest_first], captions, hues)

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
