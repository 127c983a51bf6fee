"""`lca predict`: masks for users' own images, as a COCO dataset with overlays."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from segment_anything import SamAutomaticMaskGenerator

from lca.hardware import explaining_memory
from lca.inference.box_files import upright_boxes
from lca.inference.inputs import UNNAMED, Images, open_inputs, read_item
from lca.inference.instances import InstanceSegmenter, as_predictor, load_detector
from lca.inference.output_folder import LISTINGS, Prediction, PredictionWriter, check_folder
from lca.inference.predictor import Predictor
from lca.inference.prompting import prompts_at_a_time, segment_prompts
from lca.modeling.detector.classes import UNUSED_LABEL
from lca.settings import MIN_DETECTION_SCORE, PredictSettings
from plap.errors import BadInput, bullets, require
from plap.files import user_path
from plap.options import take
from plap.pictures.codecs import Pixels
from plap.pictures.masks import Rle
from plap.pictures.reading import Photo, ReadOptions
from plap.progress import Progress, silent
from plap.records import Category
from plap.sources.base import Dropped, Item
from plap.sources.checking import check_items, unusable
from plap.sources.coco.dataset import CocoItem
from plap.sources.coco.document import key

log = logging.getLogger("lca")

_FEATURE_CELL = 16  # One image feature stands for a patch of this side in the model's input.


@dataclass(frozen=True)
class Predictions:
    """It stands for its folder wherever a path is wanted, as in `plap.generate("coco", root=predictions)`."""

    folder: Path
    annotations: Path
    """The COCO file, or YOLO's YAML."""
    images: int
    masks: int
    dropped: dict[str, int]
    without_mask: list[str]
    """Each prompt that gave no mask, with its image and the reason."""

    def __fspath__(self) -> str:
        return str(self.folder)


@explaining_memory("Use a smaller --image-size, or --device cpu.")
def predict(
    images: Images | None = None,
    *,
    model: str | Path | Predictor | None = None,
    progress: Progress = silent,
    **options: Any,
) -> Predictions:
    """`options` are the fields of `PredictSettings` and `ReadOptions`, and the arguments of `lca.load`."""
    settings, reading = take(PredictSettings, options), take(ReadOptions, options)
    source = open_inputs(images, settings)
    folder = user_path(settings.out)
    label_files = [user_path(path) for path in (settings.boxes, settings.annotations) if path]
    ledger, destination = check_folder(
        folder, [*label_files, *(path for item in source.items for path in item.files)], settings
    )
    dropped = source.dropped + check_items(source.items, reading, settings.skip_bad, progress).dropped

    with destination.draft() as draft:
        predictor, finder = _models(model, settings.detector, options)
        job = _Job(predictor, finder, settings, dropped)
        made_by = predictor.segmenter.backbone.base.name
        if finder:
            source = replace(source, categories=list(job.categories.values()))
            made_by += f", found by {finder.detector.base.name}"
        writer = PredictionWriter(source, made_by, draft, settings)
        for done, item in enumerate(source.items, 1):
            try:
                photo = read_item(item, reading)
                writer.add(item, photo, job.segment(item, photo))
            except BadInput as problem:
                if not settings.skip_bad:
                    raise unusable([problem]) from problem
                log.warning("Skipped. %s", problem)
                dropped[problem.reason] += 1
            progress("Predicting", done, len(source.items))
        writer.finish(ledger)
    if job.without_mask:
        log.warning("These prompts gave no mask:%s", bullets(job.without_mask, 20))
    return Predictions(
        folder,
        folder / LISTINGS[settings.format],
        len(writer.document.images),
        len(writer.document.annotations),
        dict(+dropped),
        job.without_mask,
    )


def _models(
    model: str | Path | Predictor | None, detector: Any, options: dict[str, Any]
) -> tuple[Predictor, InstanceSegmenter | None]:
    if isinstance(detector, InstanceSegmenter):
        require(model is None, "A detector that is loaded already has its own model.")
        return as_predictor(detector.predictor, options), detector
    predictor = as_predictor(model, options)
    return predictor, None if detector is None else load_detector(detector, model=predictor)


def _categories(finder: InstanceSegmenter, labels: list[int]) -> list[Category]:
    """COCO's ids count from 1. A detector whose first class is unused has them as its labels already."""
    first_id = int(finder.classes[0] != UNUSED_LABEL)
    return [Category(label + first_id, finder.classes[label], (str(label + first_id),)) for label in labels]


@dataclass
class _Job:
    """Segments one image after another, and keeps account of the prompts that give nothing."""

    predictor: Predictor
    finder: InstanceSegmenter | None
    settings: PredictSettings
    dropped: Dropped = field(default_factory=Counter)
    without_mask: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.categories: dict[int, Category] = {}
        if self.finder:
            labels = self.finder.labels_of(self.settings.classes)
            self.categories = dict(zip(labels, _categories(self.finder, labels), strict=True))

    def segment(self, item: Item, photo: Photo) -> list[Prediction]:
        if self.finder:
            return self._detected(self.finder, item, photo)
        if isinstance(item, CocoItem):
            return self._from_file(item, photo)
        if self.settings.boxes_given or self.settings.points_given:
            return self._from_options(item, photo)
        found = _everything(self.predictor, photo.pixels())
        return [Prediction(UNNAMED, rle, score) for rle, score in found if rle.area]

    def _detected(self, finder: InstanceSegmenter, item: Item, photo: Photo) -> list[Prediction]:
        min_score = MIN_DETECTION_SCORE if self.settings.min_score is None else self.settings.min_score
        boxes, rles = finder.find(photo.pixels(), min_score, list(self.categories))
        predictions = []
        for corners, score, label, rle in zip(*(part.tolist() for part in boxes), rles, strict=True):
            if rle.area:
                predictions.append(Prediction(self.categories[label].source_ids[0], rle, score))
            else:
                self._note_empty(f"{item.id}, {self.categories[label].name}", corners, photo)
        return predictions

    def _from_file(self, item: CocoItem, photo: Photo) -> list[Prediction]:
        usable = []
        for annotation, box in zip(item.annotations, upright_boxes(item, photo.header), strict=True):
            if annotation.score is not None and annotation.score < (self.settings.min_score or 0):
                self.dropped["box below --min-score"] += 1
            elif box[0] == box[2] or box[1] == box[3]:
                self.dropped["box with no area in the image"] += 1
                self.without_mask.append(
                    f"{item.file_name}, bbox {_shown(annotation.box() or ())}: it has no area there"
                )
            else:
                usable.append((annotation, box))
        masks = segment_prompts(self.predictor, photo.pixels(), [box for _, box in usable])
        predictions = []
        for (annotation, box), (rle, predicted_iou) in zip(usable, masks, strict=True):
            if rle.area:
                score = predicted_iou if annotation.score is None else annotation.score
                is_crowd = item.keep_crowds and bool(annotation.iscrowd)
                predictions.append(Prediction(key(annotation.category_id), rle, score, is_crowd))
            else:
                self._note_empty(f"{item.file_name}, {item.category_of(annotation)}", box, photo)
        return predictions

    def _from_options(self, item: Item, photo: Photo) -> list[Prediction]:
        boxes, points = self.settings.boxes_given, self.settings.points_given
        width, height = photo.header.width, photo.header.height
        name = item.files[0] if item.files else item.id
        points_inside = all(0 <= x < width and 0 <= y < height for x, y, _ in points)
        boxes_inside = all(x0 < width and y0 < height and x1 > 0 and y1 > 0 for x0, y0, x1, y1 in boxes)
        if not (points_inside and boxes_inside):
            raise BadInput("prompt outside the image", f"{name} is {width}×{height}")

        if boxes:
            prompts = boxes
            masks = segment_prompts(self.predictor, photo.pixels(), boxes, [points] * len(boxes) if points else [])
        else:
            prompts = [[x, y] for x, y, label in points if label]
            background = [[x, y, label] for x, y, label in points if not label]
            masks = segment_prompts(self.predictor, photo.pixels(), [], [[[x, y, 1], *background] for x, y in prompts])
        for prompt, (rle, _) in zip(prompts, masks, strict=True):
            if not rle.area:
                self._note_empty(str(name), prompt, photo)
        return [Prediction(UNNAMED, rle, score) for rle, score in masks if rle.area]

    def _note_empty(self, name: str, prompt: Sequence[float], photo: Photo) -> None:
        kind, reason = "point", "the model finds no object there"
        if len(prompt) == 4:
            kind = "box"
            scale = self.predictor.model.framing.placement((photo.header.height, photo.header.width)).scale
            width, height = np.subtract(prompt[2:], prompt[:2]) * scale
            if min(width, height) < _FEATURE_CELL:
                size = f"{width:.1f}×{height:.1f} px"
                reason = f"at {size} in the model's input it is too small; crop the image, or raise --image-size"
        self.dropped["mask with no pixels"] += 1
        self.without_mask.append(f"{name}, {kind} {_shown(prompt)}: {reason}")


def _shown(numbers: Sequence[float]) -> str:
    return ",".join(f"{number:g}" for number in numbers)


def _everything(predictor: Predictor, pixels: Pixels) -> list[tuple[Rle, float]]:
    generator = SamAutomaticMaskGenerator(
        predictor.model, points_per_batch=prompts_at_a_time(predictor, pixels), output_mode="coco_rle"
    )
    generator.predictor = predictor
    return [(Rle.from_coco(record["segmentation"]), record["predicted_iou"]) for record in generator.generate(pixels)]
