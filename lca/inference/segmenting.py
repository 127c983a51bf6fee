"""One picture of `lca predict`: from whatever prompts the settings give, to named masks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from torch import Tensor

from lca.inference.box_files import upright_boxes
from lca.inference.everything import Thresholds, segment_everything
from lca.inference.inputs import UNNAMED
from lca.inference.instances import InstanceSegmenter
from lca.inference.journal import Outcome
from lca.inference.output_folder import Prediction
from lca.inference.predictor import Predictor
from lca.inference.prompting import segment_prompts
from lca.inference.views import CELL
from lca.modeling.detector.classes import UNUSED_LABEL
from lca.modeling.hub import Base
from lca.modeling.windows import smallest_window
from lca.settings import MIN_DETECTION_SCORE, PredictSettings
from plap.errors import BadInput
from plap.pictures.headers import Header
from plap.pictures.reading import Photo
from plap.progress import Progress
from plap.records import Category
from plap.sources.base import Item
from plap.sources.coco.dataset import CocoItem
from plap.sources.coco.document import key


def check_prompts(settings: PredictSettings, name: object, header: Header) -> None:
    width, height = header.width, header.height
    points_inside = all(0 <= x < width and 0 <= y < height for x, y, _ in settings.points_given)
    boxes_inside = all(x0 < width and y0 < height and x1 > 0 and y1 > 0 for x0, y0, x1, y1 in settings.boxes_given)
    if not (points_inside and boxes_inside):
        raise BadInput("prompt outside the image", f"{name} is {width}×{height}")


@dataclass(frozen=True)
class Segmenting:
    """Call it with a picture."""

    predictor: Predictor
    finder: InstanceSegmenter | None
    settings: PredictSettings
    progress: Progress

    @cached_property
    def categories(self) -> dict[int, Category]:
        """The detector's wanted classes, by label."""
        if not self.finder:
            return {}
        # COCO's ids count from 1. A detector whose first class is unused has them as its labels already.
        names, first_id = self.finder.classes, int(self.finder.classes[0] != UNUSED_LABEL)
        labels = self.finder.labels_of(self.settings.classes)
        return {label: Category(label + first_id, names[label], (str(label + first_id),)) for label in labels}

    def identity(self) -> str:
        """All that shapes a picture's masks, apart from the picture and its own labels."""
        model, settings = self.predictor.segmenter, self.settings
        parts = [model.backbone.base, _digest(model.state_dict()), model.config, model.brightens, model.backbone.dtype]
        parts += [self.predictor.model.framing, settings.boxes_given, settings.points_given, settings.exif_masks]
        parts += [settings.min_score, settings.min_stability, settings.points_per_side, self.categories]
        if self.finder:
            parts += [_digest(self.finder.detector.state_dict()), self.finder.detector.sizing]
        return repr(parts)

    def __call__(self, item: Item, photo: Photo) -> Outcome:
        if self.finder:
            return self._detected(self.finder, item, photo)
        if isinstance(item, CocoItem):
            return self._from_file(item, photo)
        if self.settings.boxes_given or self.settings.points_given:
            return self._from_options(item, photo)
        viewer = self.predictor.viewer(photo.pixels())
        thresholds = Thresholds.usual(viewer.framing.image_size)
        given = {name: value for name in vars(thresholds) if (value := getattr(self.settings, name)) is not None}
        found = segment_everything(viewer, replace(thresholds, **given), self.progress)
        return Outcome([Prediction(UNNAMED, rle, score) for rle, score in found if rle.area])

    def _detected(self, finder: InstanceSegmenter, item: Item, photo: Photo) -> Outcome:
        min_score = MIN_DETECTION_SCORE if self.settings.min_score is None else self.settings.min_score
        boxes, rles = finder.find(photo.pixels(), min_score, list(self.categories), self.progress)
        outcome = Outcome()
        for corners, score, label, rle in zip(*(part.tolist() for part in boxes), rles, strict=True):
            category = self.categories[label]
            self._add(outcome, Prediction(category.source_ids[0], rle, score), f"{item.id}, {category.name}", corners)
        return outcome

    def _from_file(self, item: CocoItem, photo: Photo) -> Outcome:
        outcome, usable = Outcome(), []
        for annotation, box in zip(item.annotations, upright_boxes(item, photo.header), strict=True):
            if annotation.score is not None and annotation.score < (self.settings.min_score or 0):
                outcome.drop("box below --min-score")
            elif box[0] == box[2] or box[1] == box[3]:
                explanation = f"{item.file_name}, bbox {_shown(annotation.box() or ())}: it has no area there"
                outcome.drop("box with no area in the image", explanation)
            else:
                usable.append((annotation, box))
        viewer = self.predictor.viewer(photo.pixels())
        masks = segment_prompts(viewer, [box for _, box in usable], progress=self.progress)
        for (annotation, box), (rle, predicted_iou) in zip(usable, masks, strict=True):
            score = predicted_iou if annotation.score is None else annotation.score
            is_crowd = item.keep_crowds and bool(annotation.iscrowd)
            prediction = Prediction(key(annotation.category_id), rle, score, is_crowd)
            self._add(outcome, prediction, f"{item.file_name}, {item.category_of(annotation)}", box)
        return outcome

    def _from_options(self, item: Item, photo: Photo) -> Outcome:
        boxes, points = self.settings.boxes_given, self.settings.points_given
        name = item.files[0] if item.files else item.id
        check_prompts(self.settings, name, photo.header)  # A picture in memory has had no header to check.
        if boxes:
            prompts, clicks = boxes, [points] * len(boxes) if points else []
        else:
            prompts = [[x, y] for x, y, label in points if label]
            background = [[x, y, label] for x, y, label in points if not label]
            clicks = [[[x, y, 1], *background] for x, y in prompts]
        masks = segment_prompts(self.predictor.viewer(photo.pixels()), boxes, clicks, self.progress)
        outcome = Outcome()
        for prompt, (rle, score) in zip(prompts, masks, strict=True):
            self._add(outcome, Prediction(UNNAMED, rle, score), str(name), prompt)
        return outcome

    def _add(self, outcome: Outcome, prediction: Prediction, name: str, prompt: Sequence[float]) -> None:
        """A prompt that gave no mask is named instead, with the likely reason."""
        if prediction.rle.area:
            outcome.predictions.append(prediction)
            return
        kind, reason = "point", "the model finds no object there"
        if len(prompt) == 4:
            kind, input_size = "box", self.predictor.model.framing.image_size
            window_side = smallest_window((prediction.rle.height, prediction.rle.width), input_size)
            width, height = np.subtract(prompt[2:], prompt[:2]) * input_size / window_side
            if min(width, height) < CELL:
                size = f"{width:.1f}×{height:.1f} px"
                reason = f"at {size} in the model's input it is too small; crop the image, or raise --image-size"
        outcome.drop("mask with no pixels", f"{name}, {kind} {_shown(prompt)}: {reason}")


def _digest(weights: dict[str, Tensor]) -> str:
    return Base.of("", {name: tensor.cpu() for name, tensor in weights.items()}).digest


def _shown(numbers: Sequence[float]) -> str:
    return ",".join(f"{number:g}" for number in numbers)
