"""Mask AP as COCO defines it, but with no limit on an image's detections."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from plap.pictures.masks import Rle
from plap.records import Instance

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_FALSE_POSITIVE, _TRUE_POSITIVE, _IGNORED = 0, 1, 2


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


def mask_ious(found: Sequence[ScoredMask], truths: Sequence[Instance]) -> NDArray[np.float64]:
    """found x truths. Against a crowd it is the share of the found mask that lies inside."""
    if not found or not truths:
        return np.zeros((len(found), len(truths)))
    sides = [[entry.rle.to_coco() for entry in side] for side in (found, truths)]
    return np.asarray(coco_mask.iou(sides[0], sides[1], [int(truth.is_crowd) for truth in truths]))


def average_precision(pictures: Iterable[tuple[Sequence[Instance], Sequence[ScoredMask]]]) -> NDArray[np.float64]:
    """The AP at each of `IOU_THRESHOLDS`, as a mean over the categories that have objects."""
    objects: dict[str, int] = defaultdict(int)
    scores: dict[str, list[float]] = defaultdict(list)
    outcomes = defaultdict(list)
    for instances, masks in pictures:
        for instance in instances:
            objects[instance.category] += not instance.is_crowd
        for category in {mask.category for mask in masks}:
            found = sorted((mask for mask in masks if mask.category == category), key=lambda mask: -mask.score)
            scores[category] += [mask.score for mask in found]
            outcomes[category].append(_match(found, [own for own in instances if own.category == category]))
    by_category = [
        _area_under_curve(scores[category], outcomes[category], count) for category, count in objects.items() if count
    ]
    return np.mean(by_category, axis=0)


def _match(found: list[ScoredMask], truths: list[Instance]) -> NDArray[np.int8]:
    """found x thresholds. In order of score, each mask takes the free object that it overlaps most."""
    ious = mask_ious(found, truths)
    is_crowd = np.array([truth.is_crowd for truth in truths], bool)
    taken = np.zeros((len(IOU_THRESHOLDS), len(truths)), bool)
    outcomes = np.full((len(found), len(IOU_THRESHOLDS)), _FALSE_POSITIVE, np.int8)
    for row, overlaps in enumerate(ious):
        outcomes[row, overlaps[is_crowd].max(initial=0) >= IOU_THRESHOLDS] = _IGNORED
        near = np.flatnonzero((overlaps >= IOU_THRESHOLDS[0]) & ~is_crowd)
        # Of equal overlaps, pycocotools takes the last.
        for column in near[np.argsort(overlaps[near], kind="stable")[::-1]]:
            hits = (overlaps[column] >= IOU_THRESHOLDS) & ~taken[:, column] & (outcomes[row] != _TRUE_POSITIVE)
            outcomes[row, hits] = _TRUE_POSITIVE
            taken[hits, column] = True
    return outcomes


def _area_under_curve(scores: list[float], outcomes: list[NDArray[np.int8]], objects: int) -> list[float]:
    if not scores:
        return [0.0] * len(IOU_THRESHOLDS)
    areas = []
    for ranked in np.concatenate(outcomes)[np.argsort(np.negative(scores), kind="stable")].T:
        hits = np.cumsum(ranked[ranked != _IGNORED] == _TRUE_POSITIVE)
        precision = hits / np.arange(1, len(hits) + 1)
        # The precision at a recall is the best at that recall or any higher, and 0 where none is reached.
        envelope = np.maximum.accumulate(np.append(precision, 0)[::-1])[::-1]
        areas.append(float(envelope[np.searchsorted(hits / objects, _RECALLS)].mean()))
    return areas
