"""Running detectors over a shard set: what each finds in each picture, beside what it should find."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from lca.data.prefetch import prefetch
from lca.evaluation.average_precision import mask_ious
from lca.evaluation.samples import CLEAN_VARIANT, pictures_of
from lca.hardware import Hardware
from lca.inference.predictor import Predictor
from lca.inference.prompting import segment_prompts
from lca.modeling.detector.classes import class_key
from lca.modeling.detector.detector import Detector
from lca.modeling.exposure import brighten
from lca.modeling.windows import Boxes
from plap.grouping import grouped
from plap.pictures.codecs import Pixels
from plap.pictures.masks import Rle
from plap.progress import Progress, silent
from plap.records import Instance
from plap.shards.reader import ShardSet

LEAST_SCORED = 0.05
"""Detections under this add next to nothing to AP, and each costs a pass of SAM's decoder."""
CONFIDENT = 0.7
"""Without labels, the reference is what a detector finds in the clean picture with at least this score."""


class Region(NamedTuple):
    """A detection or a labelled object."""

    category: str
    box: tuple[float, ...]
    """x, y, width, height."""
    rle: Rle | None
    score: float = 1.0
    is_crowd: bool = False


class ScoredDetector(NamedTuple):
    detector: Detector
    brightens: bool


class Scene(NamedTuple):
    """One picture. The regions are by model, the most confident first."""

    position: int
    variant: int
    condition: str
    is_brightened: bool
    found: dict[str, list[Region]]
    truths: dict[str, list[Region]]


def overlaps(found: Sequence[Region], truths: Sequence[Region], *, of_masks: bool = False) -> NDArray[np.float64]:
    """found x truths IoUs, of their boxes or of their masks."""
    is_crowd = [truth.is_crowd for truth in truths]
    if of_masks:
        return mask_ious(
            [region.rle for region in found if region.rle], [region.rle for region in truths if region.rle], is_crowd
        )
    if not found or not truths:
        return np.zeros((len(found), len(truths)))
    boxes = [np.array([region.box for region in side], float) for side in (found, truths)]
    return np.asarray(coco_mask.iou(boxes[0], boxes[1], list(map(int, is_crowd))))


@dataclass(frozen=True)
class _Pictures:
    """Call it with a sample's position for its labels, and the variant, condition and pixels of each picture."""

    shards: ShardSet
    conditions: Collection[str] | None

    def __call__(self, position: int) -> tuple[tuple[Instance, ...], list[tuple[int, str, Pixels]]]:
        sample = self.shards[position]
        pictures = pictures_of(sample, self.conditions)
        return sample.instances, [(number, condition, picture.pixels()) for number, condition, picture in pictures]


@dataclass(kw_only=True)
class DetectionRunner:
    models: dict[str, ScoredDetector]
    shards: ShardSet
    hardware: Hardware
    has_labels: bool = True
    conditions: Collection[str] | None = None
    predictor: Predictor | None = None
    """It turns the boxes into masks. Without one, only boxes are found."""

    def __post_init__(self) -> None:
        self._categories = {class_key(category.name): category.name for category in self.shards.manifest.categories}

    def scenes(self, positions: Sequence[int], progress: Progress = silent) -> list[Scene]:
        """Under torchrun each process takes a share and all get the whole."""
        hardware = self.hardware
        share = hardware.share(positions)
        scenes = []
        progress("Detecting", 0, len(share))
        for done, (instances, pictures) in enumerate(
            prefetch(_Pictures(self.shards, self.conditions), share, hardware)
        ):
            labels = [
                Region(
                    self.category_of(instance.category) or "",
                    instance.rle.box,
                    instance.rle,
                    is_crowd=instance.is_crowd,
                )
                for instance in instances
            ]
            truths = dict.fromkeys(self.models, labels)
            for variant, condition, pixels in pictures:
                is_reference = not self.has_labels and variant == CLEAN_VARIANT
                found, is_brightened = self._find(pixels, CONFIDENT if is_reference else LEAST_SCORED, is_reference)
                if is_reference:
                    truths = found
                else:
                    scenes.append(Scene(share[done], variant, condition, is_brightened, found, truths))
            progress("Detecting", done + 1, len(share))
        return sorted((scene for part in hardware.gather(scenes) for scene in part), key=lambda scene: scene[:2])

    def category_of(self, class_name: str) -> str | None:
        """What the set calls a detector's class, or None if it does not label that class."""
        return self._categories.get(class_key(class_name)) if self.has_labels else class_name

    def _find(self, pixels: Pixels, min_score: float, is_reference: bool) -> tuple[dict[str, list[Region]], bool]:
        """Each model's regions, and whether the picture is dark. No detector or SAM sees the same pixels twice."""
        # A reference is never brightened, so a detector has the same one with and without brightening.
        lifted = pixels if is_reference else brighten(pixels)
        is_dark = not np.array_equal(lifted, pixels)
        found: dict[str, list[Region]] = {}
        for names in grouped(self.models, lambda name: is_dark and self.models[name].brightens):
            shown = lifted if self.models[names[0]].brightens else pixels
            detectors = list(dict.fromkeys(self.models[name].detector for name in names))
            regions = dict(zip(detectors, self._regions(detectors, shown, min_score), strict=True))
            found |= {name: regions[self.models[name].detector] for name in names}
        return found, is_dark

    def _regions(self, detectors: list[Detector], pixels: Pixels, min_score: float) -> Iterator[list[Region]]:
        """Those of each detector. SAM takes all their boxes together, so that it encodes the picture once."""
        detections = [self._scored_boxes(detector, pixels, min_score) for detector in detectors]
        masks = iter(self._masks(pixels, np.concatenate([boxes.corners for boxes in detections])))
        for detector, boxes in zip(detectors, detections, strict=True):
            regions = []
            for (left, top, right, bottom), score, label in zip(*(part.tolist() for part in boxes), strict=True):
                category = self.category_of(detector.classes[label]) or ""
                regions.append(Region(category, (left, top, right - left, bottom - top), next(masks), score))
            yield regions

    def _scored_boxes(self, detector: Detector, pixels: Pixels, min_score: float) -> Boxes:
        boxes = detector.detect(pixels, min_score, brighten=False)
        is_scored = np.array([self.category_of(name) is not None for name in detector.classes])
        return boxes.rows(is_scored[boxes.labels])

    def _masks(self, pixels: Pixels, corners: NDArray[np.float32]) -> Sequence[Rle | None]:
        if self.predictor is None:
            return [None] * len(corners)
        return [rle for rle, _ in segment_prompts(self.predictor.viewer(pixels), corners)]
