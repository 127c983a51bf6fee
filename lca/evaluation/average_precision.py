"""AP as COCO defines it, but with no limit on an image's detections."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from plap.pictures.masks import Rle
from plap.records import Instance

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
FALSE_POSITIVE, TRUE_POSITIVE, IGNORED = 0, 1, 2
_RECALLS = np.linspace(0, 1, 101)
_CELLS_AT_A_TIME = 2**21  # This many resamples × detections are held at once.


class ScoredMask(NamedTuple):
    category: str
    rle: Rle
    score: float


@dataclass(frozen=True, kw_only=True)
class AveragePrecision:
    model: str
    condition: str
    ap: float
    ap50: float
    ap75: float


class _Categorised(Protocol):
    @property
    def category(self) -> str: ...


Found = TypeVar("Found", bound=_Categorised)
Truth = TypeVar("Truth", bound=_Categorised)


def by_category(found: Sequence[Found], truths: Sequence[Truth]) -> Iterator[tuple[str, list[Found], list[Truth]]]:
    """Each category that a picture has on either side, with its detections and its objects."""
    for category in sorted({detection.category for detection in found} | {truth.category for truth in truths}):
        detections = [detection for detection in found if detection.category == category]
        yield category, detections, [truth for truth in truths if truth.category == category]


def mask_ious(found: Sequence[Rle], truths: Sequence[Rle], is_crowd: Sequence[bool]) -> NDArray[np.float64]:
    """found x truths. Against a crowd it is the share of the found mask that lies inside."""
    if not found or not truths:
        return np.zeros((len(found), len(truths)))
    sides = [[rle.to_coco() for rle in side] for side in (found, truths)]
    return np.asarray(coco_mask.iou(sides[0], sides[1], list(map(int, is_crowd))))


def match(ious: NDArray[np.float64], is_crowd: NDArray[np.bool_]) -> tuple[NDArray[np.int8], NDArray[np.bool_]]:
    """The rows are one category's detections in order of score. Each takes the free object that it overlaps most.

    Returns each detection's outcome and whether each object is taken, with a column for each of `IOU_THRESHOLDS`.
    """
    taken = np.zeros((len(is_crowd), len(IOU_THRESHOLDS)), bool)
    outcomes = np.full((len(ious), len(IOU_THRESHOLDS)), FALSE_POSITIVE, np.int8)
    for row, overlaps in enumerate(ious):
        outcomes[row, overlaps[is_crowd].max(initial=0) >= IOU_THRESHOLDS] = IGNORED
        near = np.flatnonzero((overlaps >= IOU_THRESHOLDS[0]) & ~is_crowd)
        # Of equal overlaps, pycocotools takes the last.
        for column in near[np.argsort(overlaps[near], kind="stable")[::-1]]:
            hits = (overlaps[column] >= IOU_THRESHOLDS) & ~taken[column] & (outcomes[row] != TRUE_POSITIVE)
            outcomes[row, hits] = TRUE_POSITIVE
            taken[column, hits] = True
    return outcomes, taken


@dataclass
class Tally:
    """One category's detections and objects. Its figures weigh each image, as a bootstrap needs."""

    scores: list[float] = field(default_factory=list)
    images: list[int] = field(default_factory=list)
    outcomes: list[NDArray[np.int8]] = field(default_factory=list)
    objects: Counter[int] = field(default_factory=Counter)
    """By image."""

    def add(self, image: int, scores: Sequence[float], ious: NDArray[np.float64], is_crowd: Sequence[bool]) -> None:
        """One picture, with its detections in order of score."""
        self.scores += scores
        self.images += [image] * len(scores)
        self.outcomes += list(match(ious, np.array(is_crowd, bool))[0])
        self.objects[image] += len(is_crowd) - sum(is_crowd)

    def object_counts(self, weights: NDArray[np.floating]) -> NDArray[np.float64]:
        """The number of objects in each of R resamples, for R x images weights."""
        return weights[:, list(self.objects)] @ np.array(list(self.objects.values()), float)

    def counts(self, outcome: int, min_score: float, weights: NDArray[np.floating]) -> NDArray[np.float64]:
        """For each resample, how many detections of at least this score have this outcome at an IoU of 0.5."""
        detections = zip(self.images, self.scores, self.outcomes, strict=True)
        images = [image for image, score, by_iou in detections if score >= min_score and by_iou[0] == outcome]
        return weights @ np.bincount(np.array(images, int), minlength=weights.shape[1])

    def average_precision(self, weights: NDArray[np.floating]) -> NDArray[np.float64]:
        """R x thresholds. It is NaN where the weights leave no object."""
        order = np.argsort(np.negative(self.scores), kind="stable")
        images = np.array(self.images, int)[order]
        outcomes = np.array(self.outcomes).reshape(-1, len(IOU_THRESHOLDS))[order]
        objects = self.object_counts(weights)
        areas = np.empty((len(weights), len(IOU_THRESHOLDS)))
        chunk = max(1, _CELLS_AT_A_TIME // max(1, len(images)))
        for start in range(0, len(weights), chunk):
            rows = slice(start, start + chunk)
            for column, ranked in enumerate(outcomes.T):
                is_scored = ranked != IGNORED
                is_hit = ranked[is_scored] == TRUE_POSITIVE
                areas[rows, column] = _area_under_curve(weights[rows][:, images[is_scored]], is_hit, objects[rows])
        return np.where(objects[:, None] > 0, areas, np.nan)


def _area_under_curve(
    weights: NDArray[np.floating], is_hit: NDArray[np.bool_], objects: NDArray[np.float64]
) -> NDArray[np.float64]:
    """R areas, for R x detections weights in order of score."""
    hits = weights[:, is_hit].cumsum(1, dtype=float)
    precision = hits / np.maximum(weights.cumsum(1)[:, is_hit], 1)
    # The precision at a recall is the best at that recall or any higher, and 0 where none is reached.
    envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
    recalls_reached = np.searchsorted(_RECALLS, hits / np.maximum(objects[:, None], 1), side="right")
    return (envelope * np.diff(recalls_reached, axis=1, prepend=0)).sum(1) / len(_RECALLS)


def average_precision(pictures: Iterable[tuple[Sequence[Instance], Sequence[ScoredMask]]]) -> NDArray[np.float64]:
    """Mask AP at each of `IOU_THRESHOLDS`, as a mean over the categories that have objects."""
    tallies: dict[str, Tally] = defaultdict(Tally)
    for instances, masks in pictures:
        ranked = sorted(masks, key=lambda mask: -mask.score)
        for category, found, truths in by_category(ranked, instances):
            is_crowd = [truth.is_crowd for truth in truths]
            ious = mask_ious([mask.rle for mask in found], [truth.rle for truth in truths], is_crowd)
            tallies[category].add(0, [mask.score for mask in found], ious, is_crowd)
    return np.nanmean([tally.average_precision(np.ones((1, 1)))[0] for tally in tallies.values()], axis=0)
