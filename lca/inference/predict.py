"""`lca predict`: masks for users' own images, as a COCO dataset with overlays."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from segment_anything import SamAutomaticMaskGenerator

from lca.hardware import explaining_memory
from lca.inference.box_files import upright_boxes
from lca.inference.inputs import UNNAMED, Images, open_inputs, read_item
from lca.inference.output_folder import Prediction, PredictionWriter, check_folder
from lca.inference.predictor import Predictor, load
from lca.settings import PREDICTED_ANNOTATIONS, PredictSettings
from plap.errors import BadInput, bullets, refuse_unused
from plap.files import user_path
from plap.options import take
from plap.pictures.codecs import Pixels
from plap.pictures.masks import Rle
from plap.pictures.reading import Photo, ReadOptions
from plap.progress import Progress, silent
from plap.sources.base import Dropped, Item
from plap.sources.checking import check_items, unusable
from plap.sources.coco.dataset import CocoItem
from plap.sources.coco.document import key

log = logging.getLogger("lca")

_MASK_PIXELS = 2**25  # This many are upscaled at a time.
_FEATURE_CELL = 16  # One image feature stands for a patch of this side in the model's input.

Rows = Sequence[Sequence[float]]


@dataclass(frozen=True)
class Predictions:
    """It stands for its folder wherever a path is wanted, as in `plap.generate("coco", root=predictions)`."""

    annotations: Path
    images: int
    masks: int
    dropped: dict[str, int]
    without_mask: list[str]
    """Each prompt that gave no mask, with its image and the reason."""

    def __fspath__(self) -> str:
        return str(self.annotations.parents[1])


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
    destination = check_folder(
        folder, [*label_files, *(path for item in source.items for path in item.files)], settings.overwrite
    )
    dropped = source.dropped + check_items(source.items, reading, settings.skip_bad, progress)

    with destination.draft() as draft:
        job = _Job(_predictor(model, options), settings, dropped)
        writer = PredictionWriter(
            source, job.predictor.model.image_encoder.backbone.base.name, draft, settings.overlays
        )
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
        writer.finish(folder)
    if job.without_mask:
        log.warning("These prompts gave no mask:%s", bullets(job.without_mask, 20))
    return Predictions(
        folder / PREDICTED_ANNOTATIONS,
        len(writer.document.images),
        len(writer.document.annotations),
        dict(+dropped),
        job.without_mask,
    )


def _predictor(model: str | Path | Predictor | None, loading: dict[str, Any]) -> Predictor:
    if isinstance(model, Predictor):
        given = {name: value is not None for name, value in loading.items()}
        refuse_unused("a model that is loaded already", **given)
        return model
    loading.setdefault("brighten", True)
    return load(model, **loading)


@dataclass
class _Job:
    """Segments one image after another, and keeps account of the prompts that give nothing."""

    predictor: Predictor
    settings: PredictSettings
    dropped: Dropped = field(default_factory=Counter)
    without_mask: list[str] = field(default_factory=list)

    def segment(self, item: Item, photo: Photo) -> list[Prediction]:
        if isinstance(item, CocoItem):
            return self._from_file(item, photo)
        if self.settings.boxes_given or self.settings.points_given:
            return self._from_options(item, photo)
        found = _everything(self.predictor, photo.pixels())
        return [Prediction(UNNAMED, rle, score) for rle, score in found if rle.area]

    def _from_file(self, item: CocoItem, photo: Photo) -> list[Prediction]:
        usable = []
        for annotation, box in zip(item.annotations, upright_boxes(item, photo.header), strict=True):
            if annotation.score is not None and annotation.score < self.settings.min_score:
                self.dropped["box below --min-score"] += 1
            elif box[0] == box[2] or box[1] == box[3]:
                self.dropped["box with no area in the image"] += 1
                self.without_mask.append(
                    f"{item.file_name}, bbox {_shown(annotation.box() or ())}: it has no area there"
                )
            else:
                usable.append((annotation, box))
        masks = _prompted(self.predictor, photo.pixels(), [box for _, box in usable], []) if usable else []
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
            masks = _prompted(self.predictor, photo.pixels(), boxes, [points] * len(boxes) if points else [])
        else:
            prompts = [[x, y] for x, y, label in points if label]
            background = [[x, y, label] for x, y, label in points if not label]
            masks = _prompted(self.predictor, photo.pixels(), [], [[[x, y, 1], *background] for x, y in prompts])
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


def _prompted(predictor: Predictor, pixels: Pixels, boxes: Rows, clicks: Sequence[Rows]) -> list[tuple[Rle, float]]:
    """A mask and its predicted IoU for each object. `clicks` holds each object's points as x, y and label."""
    predictor.set_image(pixels)
    chunk = _prompts_at_a_time(predictor, pixels)
    found = []
    for start in range(0, len(boxes) or len(clicks), chunk):
        rows = slice(start, start + chunk)
        masks, ious = predictor.predict_best(
            points=torch.tensor(clicks[rows], device=predictor.device) if clicks else None,
            boxes=torch.tensor(boxes[rows], device=predictor.device) if boxes else None,
        )
        found += [(Rle.from_mask(mask), iou) for mask, iou in zip(masks.cpu().numpy(), ious.tolist(), strict=True)]
    return found


def _everything(predictor: Predictor, pixels: Pixels) -> list[tuple[Rle, float]]:
    generator = SamAutomaticMaskGenerator(
        predictor.model, points_per_batch=_prompts_at_a_time(predictor, pixels), output_mode="coco_rle"
    )
    generator.predictor = predictor
    return [(Rle.from_coco(record["segmentation"]), record["predicted_iou"]) for record in generator.generate(pixels)]


def _prompts_at_a_time(predictor: Predictor, pixels: Pixels) -> int:
    largest = max(pixels.shape[0] * pixels.shape[1], predictor.model.framing.canvas**2)
    return int(np.clip(_MASK_PIXELS // (3 * largest), 1, 64))
