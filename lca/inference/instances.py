"""Named masks with no prompt: brighten, detect, then segment each box."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lca.checkpoint import read_detector
from lca.inference.predictor import Predictor, load
from lca.inference.prompting import segment_prompts
from lca.modeling.detector.classes import UNUSED_LABEL, class_key
from lca.modeling.detector.detector import Detector
from lca.modeling.windows import Boxes
from lca.settings import DEFAULT_DETECTOR, MIN_DETECTION_SCORE
from plap.errors import bullets, require
from plap.options import Words, split_words
from plap.pictures.codecs import Pixels
from plap.pictures.masks import Rle
from plap.pictures.reading import rgb_pixels
from plap.progress import Progress, silent


class Instances(NamedTuple):
    """N objects, the most confident first. The fields are the arguments of `supervision.Detections`."""

    xyxy: NDArray[np.float32]
    """N x 4: the detector's boxes, as left, top, right and bottom."""
    mask: NDArray[np.bool_]
    """N x H x W."""
    confidence: NDArray[np.float32]
    class_id: NDArray[np.int64]
    data: dict[str, Any]

    @property
    def class_name(self) -> NDArray[np.str_]:
        return self.data["class_name"]


@dataclass(frozen=True)
class InstanceSegmenter:
    """Call it with a picture."""

    detector: Detector
    predictor: Predictor

    @property
    def classes(self) -> list[str]:
        """By `class_id`."""
        return self.detector.classes

    def __call__(
        self, image: Pixels | Image.Image, *, min_score: float = MIN_DETECTION_SCORE, classes: Words | None = None
    ) -> Instances:
        pixels = rgb_pixels(image)
        boxes, rles = self.find(pixels, min_score, self.labels_of(classes))
        masks = np.zeros((len(rles), *pixels.shape[:2]), bool)
        for mask, rle in zip(masks, rles, strict=True):
            window, top, left = rle.window()
            mask[top : top + len(window), left : left + window.shape[1]] = window
        names = np.array(self.classes)[boxes.labels]
        return Instances(boxes.corners, masks, boxes.scores, boxes.labels, {"class_name": names})

    def find(
        self, pixels: Pixels, min_score: float, labels: list[int], progress: Progress = silent
    ) -> tuple[Boxes, list[Rle]]:
        """The boxes of these classes, and a mask for each, which may be empty."""
        require(0 <= min_score <= 1, "--min-score must lie between 0 and 1.")
        boxes = self.detector.detect(pixels, min_score, brighten=self.predictor.segmenter.brightens, progress=progress)
        boxes = boxes.rows(np.isin(boxes.labels, labels))
        masks = segment_prompts(self.predictor.viewer(pixels), boxes.corners, progress=progress)
        return boxes, [rle for rle, _ in masks]

    def labels_of(self, classes: Words | None) -> list[int]:
        """The `class_id`s of these names, or of every class."""
        named = {label: name for label, name in enumerate(self.classes) if name != UNUSED_LABEL}
        if classes is None:
            return list(named)
        wanted = {class_key(name): name for name in split_words(classes)}
        unknown = [name for key, name in wanted.items() if key not in map(class_key, named.values())]
        require(not unknown, f"The detector has no class {', '.join(unknown)}. It has:{bullets(named.values(), 100)}")
        return [label for label, name in named.items() if class_key(name) in wanted]


def load_detector(
    detector: str | Path = DEFAULT_DETECTOR, *, model: str | Path | Predictor | None = None, **options: Any
) -> InstanceSegmenter:
    """`detector` is a run, or a `transformers` model's name or folder. `model` and `options` choose the SAM.

    They are the arguments of `lca.load`, but dark pictures are brightened unless `brighten` is False.
    """
    predictor = as_predictor(model, options)
    return InstanceSegmenter(read_detector(detector, predictor.segmenter.backbone.hardware), predictor)


def as_predictor(model: str | Path | Predictor | None, options: dict[str, Any]) -> Predictor:
    if isinstance(model, Predictor):
        given = [name for name, value in options.items() if value is not None]
        require(not given, f"{' and '.join(given)} would have no effect with a model that is loaded already.")
        return model
    options.setdefault("brighten", True)
    return load(model, **options)
