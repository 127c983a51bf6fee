"""What `lca predict` writes: upright images, overlays, and a COCO file in the layout that CVAT imports."""

import hashlib
import logging
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from lca.settings import MODEL_LABELLED
from plap.errors import PlapError, bullets, require
from plap.files import LITTER, PREDICTIONS_MARK, WORK, Destination, refuse_foreign
from plap.pictures import codecs
from plap.pictures.masks import Rle
from plap.pictures.overlay import overlay, shrink
from plap.pictures.reading import Photo
from plap.shards.coco_document import CocoDocument, mask_fields
from plap.sources.base import Item, Source
from plap.sources.coco.dataset import CocoItem
from plap.sources.coco.document import key
from plap.text_files import read_json

log = logging.getLogger("lca")

ANNOTATIONS = "annotations/instances_default.json"
_OVERLAY_SIDE = 1600


class Prediction(NamedTuple):
    category_id: str
    """As the source spells it."""
    rle: Rle
    score: float
    is_crowd: bool = False


def check_folder(folder: Path, inputs: list[Path], overwrite: bool) -> Destination:
    inside = [path for path in inputs if path.resolve().is_relative_to(folder.resolve())]
    require(not inside, f"--out {folder} holds files to be read. Choose another.{bullets(inside, 3)}")
    what = "an earlier prediction"
    if folder.is_dir() and not (folder / PREDICTIONS_MARK).exists():
        refuse_foreign(folder, what, [path.name for path in folder.iterdir() if not path.name.startswith(WORK)])
    destination = Destination(
        folder=folder,
        what=what,
        names=["images", "overlays", ANNOTATIONS],
        is_ours=_EarlierFiles(folder),
        overwrite=overwrite,
    )
    destination.check()
    return destination


class _EarlierFiles:
    """Tells the files that the folder's annotation file accounts for from any that a user has put there."""

    def __init__(self, folder: Path) -> None:
        self.hashes: dict[Path, str | None] = {}
        with suppress(PlapError, LookupError, TypeError, AttributeError):
            document = read_json(folder / ANNOTATIONS, "a COCO file")
            if document["info"]["description"].startswith(MODEL_LABELLED):
                self.hashes[folder / ANNOTATIONS] = None
                for image in document["images"]:
                    self.hashes[folder / "images" / image["file_name"]] = image.get("sha256")
                    self.hashes[(folder / "overlays" / image["file_name"]).with_suffix(".jpg")] = None

    def __call__(self, path: Path) -> bool:
        if path not in self.hashes:
            return path.name in LITTER
        return self.hashes[path] in (None, hashlib.sha256(path.read_bytes()).hexdigest())


class PredictionWriter:
    def __init__(self, source: Source, backbone: str, draft: Path, overlays: bool) -> None:
        self.draft, self.overlays = draft, overlays
        self.categories = _numbered_categories(source)
        image_ids = {item.image.id for item in source.items if isinstance(item, CocoItem)}
        self.keeps_ids = len(image_ids) == len(source.items) and all(isinstance(own, int) for own in image_ids)
        licenses = source.credit.get("licenses", [])
        self.document = CocoDocument(
            info={"description": f"{MODEL_LABELLED} on {backbone}.", "source": source.credit.get("info")},
            # A blank licence would mark the file as CVAT's, whose crowds are not crowds.
            licenses=[licence for licence in licenses if isinstance(licence, dict) and licence.get("name")],
            categories=list(self.categories.values()),
        )

    def add(self, item: Item, photo: Photo, predictions: list[Prediction]) -> None:
        file_name = f"{item.id}.{photo.suffix}"
        self._write(f"images/{file_name}", photo.data)
        if self.overlays:
            self._write(f"overlays/{item.id}.jpg", _draw_overlay(photo, predictions))

        document = self.document
        listed = item.image if isinstance(item, CocoItem) else None
        image_id = listed.id if listed and self.keeps_ids else len(document.images) + 1
        extra = {"sha256": hashlib.sha256(photo.data).hexdigest()}
        if listed and listed.license is not None:
            extra["license"] = listed.license
        document.add_image(image_id, file_name, photo.header.width, photo.header.height, **extra)
        for source_category, rle, score, is_crowd in predictions:
            number, category_id = len(document.annotations) + 1, self.categories[source_category]["id"]
            document.add_annotation(number, category_id, mask_fields(rle), is_crowd, score=round(score, 4))

    def finish(self) -> None:
        require(self.document.images, "No image could be used, so nothing was written.")
        self._write(PREDICTIONS_MARK, b"")
        self._write(ANNOTATIONS, self.document.encode())

    def _write(self, name: str, data: bytes) -> None:
        path = self.draft / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


def _draw_overlay(photo: Photo, predictions: list[Prediction]) -> bytes:
    largest_first = sorted(predictions, key=lambda prediction: -prediction.rle.area)
    masks = (prediction.rle.decode() for prediction in largest_first)
    return codecs.encode(overlay(shrink(photo.pixels(), _OVERLAY_SIDE), masks), "jpeg")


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
