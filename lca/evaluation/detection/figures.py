"""From matched detections to AP, recall and false positives, with 95% intervals from a bootstrap over images."""

import warnings
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lca.evaluation.average_precision import FALSE_POSITIVE, TRUE_POSITIVE, Tally, by_category
from lca.evaluation.detection.scenes import DetectionRunner, Scene, ScoredDetector, overlaps
from lca.evaluation.summary import Bootstrap, Interval, Means, estimate, with_interval
from lca.modeling.detector.detector import Detector
from plap.grouping import grouped
from plap.shards.reader import ShardSet


@dataclass(frozen=True, kw_only=True)
class DetectorScore:
    """APs and recall are from 0 to 1. The mask APs are None if only boxes were scored."""

    model: str
    condition: str
    categories: list[str]
    objects: int
    box_ap: float
    box_ap_interval: Interval | None
    box_ap50: float
    box_gains: dict[str, float]
    """In box AP, over each model that is listed before this one."""
    box_gain_intervals: dict[str, Interval | None]
    ap: float | None
    ap_interval: Interval | None
    ap50: float | None
    ap75: float | None
    recall: float
    """The share of objects that a box of the right class finds, at `--min-score` and an IoU of 0.5."""
    recall_interval: Interval | None
    false_positives: float
    """The other boxes at that score, for each picture."""
    false_positives_interval: Interval | None

    def shown(self, figure: str) -> str:
        """A figure with its interval: in points, unless it is a count."""
        scale, form = (1, ".2f") if figure == "false_positives" else (100, ".1f")
        return with_interval(getattr(self, figure), getattr(self, f"{figure}_interval", None), form, scale)

    def shown_gain(self, over: str) -> str:
        return with_interval(self.box_gains.get(over), self.box_gain_intervals.get(over), "+z.1f")

    @property
    def previous(self) -> str:
        """The model that is listed before this one."""
        return next(reversed(self.box_gains), "")


def tally(scenes: Sequence[Scene], model: str, places: dict[int, int], *, of_masks: bool = False) -> dict[str, Tally]:
    """By category. `places` numbers the images."""
    tallies: dict[str, Tally] = defaultdict(Tally)
    for scene in scenes:
        for category, found, truths in by_category(scene.found[model], scene.truths[model]):
            ious = overlaps(found, truths, of_masks=of_masks)
            scores, is_crowd = [region.score for region in found], [region.is_crowd for region in truths]
            tallies[category].add(places[scene.position], scores, ious, is_crowd)
    return tallies


def box_aps(detector: Detector, shards: ShardSet, positions: Sequence[int]) -> dict[str, float]:
    """By condition, without intervals."""
    runner = DetectionRunner(
        models={"": ScoredDetector(detector, brightens=True)}, shards=shards, hardware=detector.hardware
    )
    aps = {}
    for scenes in grouped(runner.scenes(positions), lambda scene: scene.condition):
        tallies = tally(scenes, "", dict.fromkeys(positions, 0)).values()
        aps[scenes[0].condition] = float(np.nanmean([counts.average_precision(np.ones((1, 1))) for counts in tallies]))
    return aps


class _Figures:
    """One model in one light. Each array has a row for the images as they are, then one for each resample."""

    def __init__(self, scenes: Sequence[Scene], model: str, weights: NDArray[np.floating], has_masks: bool) -> None:
        places = {position: place for place, position in enumerate(dict.fromkeys(scene.position for scene in scenes))}
        self.weights = weights
        self.pictures = weights @ np.bincount([places[scene.position] for scene in scenes])
        self.tallies = tally(scenes, model, places)
        self.categories = [name for name, counts in sorted(self.tallies.items()) if counts.objects.total()]
        self.box_aps = {name: self.tallies[name].average_precision(weights) for name in self.categories}
        masks = tally(scenes, model, places, of_masks=True) if has_masks else {}
        self.mask_aps = {name: masks[name].average_precision(weights) for name in self.categories if has_masks}

    def count(self, outcome: int, categories: Collection[str], min_score: float) -> Means:
        return np.sum([self.tallies[name].counts(outcome, min_score, self.weights) for name in categories], axis=0)


def _mean_ap(aps: dict[str, NDArray[np.float64]], categories: Collection[str]) -> NDArray[np.float64]:
    """R x thresholds, over those of the categories that each resample has."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.nanmean([aps[name] for name in categories], axis=0)


@dataclass(frozen=True, kw_only=True)
class Scorer:
    models: Sequence[str]
    has_masks: bool
    min_score: float
    seed: int
    shared_categories: Collection[str]
    """Those that every model knows. If they are only some, they get a row of their own."""

    def scores(self, scenes: Sequence[Scene]) -> tuple[list[DetectorScore], list[DetectorScore]]:
        """For the scenes of one light: a row for each model over all categories, then the rows by category."""
        images = len({scene.position for scene in scenes})
        weights = Bootstrap(images, self.seed).weights_for(images)
        figures = {model: _Figures(scenes, model, weights, self.has_masks) for model in self.models}
        figures = {model: of_model for model, of_model in figures.items() if of_model.categories}
        condition = scenes[0].condition
        overall = [self._score(figures, model, condition, None) for model in figures]

        categories = sorted({name for of_model in figures.values() for name in of_model.categories})
        shared = [name for name in categories if name in self.shared_categories]
        groups = [shared] if 1 < len(shared) < len(categories) else []
        groups += [[name] for name in categories] if len(categories) > 1 else []
        category_rows = [
            self._score(figures, model, condition, group)
            for group in groups
            for model, of_model in figures.items()
            if {*group} <= {*of_model.categories}
        ]
        return overall, category_rows

    def _score(
        self, figures: dict[str, _Figures], model: str, condition: str, group: list[str] | None
    ) -> DetectorScore:
        of_model = figures[model]
        categories = group or of_model.categories
        box_ap = _mean_ap(of_model.box_aps, categories)
        mask_ap = _mean_ap(of_model.mask_aps, categories) if self.has_masks else None
        objects = np.sum([of_model.tallies[name].object_counts(of_model.weights) for name in categories], axis=0)
        means = {
            "box_ap": box_ap.mean(1),
            "ap": None if mask_ap is None else mask_ap.mean(1),
            "recall": of_model.count(TRUE_POSITIVE, categories, self.min_score) / np.where(objects, objects, np.nan),
            # Overall, a box counts as false also where the set has no object of its class at all.
            "false_positives": of_model.count(FALSE_POSITIVE, group or of_model.tallies, self.min_score)
            / of_model.pictures,
        }
        fields: dict[str, Any] = {"box_gains": {}, "box_gain_intervals": {}}
        for name, values in means.items():
            fields[name], fields[f"{name}_interval"] = estimate(values)
        for other in list(figures)[: list(figures).index(model)]:
            if {*(group or ())} <= {*figures[other].categories}:
                gain = box_ap - _mean_ap(figures[other].box_aps, group or figures[other].categories)
                fields["box_gains"][other], fields["box_gain_intervals"][other] = estimate(gain.mean(1))
        return DetectorScore(
            model=model,
            condition=condition,
            categories=categories,
            objects=int(objects[0]),
            box_ap50=float(box_ap[0, 0]),
            ap50=None if mask_ap is None else float(mask_ap[0, 0]),
            ap75=None if mask_ap is None else float(mask_ap[0, 5]),
            **fields,
        )
