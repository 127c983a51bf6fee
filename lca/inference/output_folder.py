"""What `lca predict` writes: upright images, overlays, and a COCO file in the layout that CVAT imports."""

import json
import logging
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import xxhash

from lca.settings import MODEL_LABELLED, PREDICTED_ANNOTATIONS
from plap.errors import PlapError, bullets, require
from plap.files import LITTER, PREDICTIONS_MARK, WORK, Destination, refuse_foreign
from plap.pictures import codecs
from plap.pictures.masks import Rle
from plap.pictures.overlay import for_viewing, overlay, shrink
from plap.pictures.reading import Photo
from plap.shards.coco_document import CocoDocument, mask_fields
from plap.sources.base import Item, Source
from plap.sources.coco.dataset import CocoItem
from plap.sources.coco.document import key
from plap.text_files import read_json

log = logging.getLogger("lca")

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
    what, ledger = "an earlier prediction", _read_ledger(folder)
    if folder.is_dir() and not (folder / PREDICTIONS_MARK).exists():
        refuse_foreign(folder, what, [path.name for path in folder.iterdir() if not path.name.startswith(WORK)])

    def is_ours(path: Path) -> bool:
        hashes = ledger.get(path.relative_to(folder).as_posix(), [])
        return path.name in (PREDICTIONS_MARK, *LITTER) or _hash(path.read_bytes()) in hashes

    names = [PREDICTIONS_MARK, "images", "overlays", "annotations", PREDICTED_ANNOTATIONS]
    destination = Destination(folder=folder, what=what, names=names, is_ours=is_ours, overwrite=overwrite)
    destination.check()
    return destination


def _hash(data: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(data)


def _read_ledger(folder: Path) -> dict[str, list[str]]:
    """The hashes of what was written there, by name. The folder's mark holds them."""
    with suppress(PlapError):
        return read_json(folder / PREDICTIONS_MARK, "a list of hashes", dict[str, list[str]])
    # Where the mark is empty, the annotation file says which files are ours.
    with suppress(PlapError, LookupError, TypeError, AttributeError):
        document = read_json(folder / PREDICTED_ANNOTATIONS, "a COCO file")
        if document["info"]["description"].startswith(MODEL_LABELLED):
            images = [PurePosixPath(image["file_name"]) for image in document["images"]]
            names = [
                PREDICTED_ANNOTATIONS,
                *(f"images/{own}" for own in images),
                *(f"overlays/{own.with_suffix('.jpg')}" for own in images),
            ]
            return {name: [_hash((folder / name).read_bytes())] for name in names if (folder / name).is_file()}
    return {}


class PredictionWriter:
    def __init__(self, source: Source, made_by: str, draft: Path, overlays: bool) -> None:
        self.draft, self.overlays = draft, overlays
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

        document = self.document
        listed = item.image if isinstance(item, CocoItem) else None
        image_id = listed.id if listed and self.keeps_ids else len(document.images) + 1
        extra = {"license": listed.license} if listed and listed.license is not None else {}
        document.add_image(image_id, file_name, photo.header.width, photo.header.height, **extra)
        for source_category, rle, score, is_crowd in predictions:
            number, category_id = len(document.annotations) + 1, self.categories[source_category]["id"]
            document.add_annotation(number, category_id, mask_fields(rle), is_crowd, score=round(score, 4))

    def finish(self, folder: Path) -> None:
        """`folder` is where the draft will be published."""
        require(self.document.images, "No image could be used, so nothing was written.")
        self._write(PREDICTED_ANNOTATIONS, self.document.encode())
        # The mark is published first. It knows the earlier files too, in case that is as far as publishing gets.
        earlier = _read_ledger(folder)
        ledger = {name: [digest, *earlier.get(name, [])[:1]] for name, digest in self.hashes.items()}
        self._write(PREDICTIONS_MARK, json.dumps(ledger).encode())

    def _draw_overlay(self, photo: Photo, predictions: list[Prediction]) -> bytes:
        largest_first = sorted(predictions, key=lambda prediction: -prediction.rle.area)
        masks = (prediction.rle.decode() for prediction in largest_first)
        captions = [f"{self.categories[own.category_id]['name']} {own.score:.2f}" for own in largest_first]
        backdrop = for_viewing(shrink(photo.pixels(), _OVERLAY_SIDE))
        return codecs.encode(overlay(backdrop, masks, captions), "jpeg")

    def _write(self, name: str, data: bytes) -> None:
        path = self.draft / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        self.hashes[name] = _hash(data)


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
