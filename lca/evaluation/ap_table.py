"""Mask AP for each condition and model of an evaluation."""

from collections import defaultdict
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from lca.data.targets import Targets
from lca.evaluation.average_precision import AveragePrecision, ScoredMask, average_precision
from lca.evaluation.plan import Plan
from lca.evaluation.samples import Scoring
from plap.pictures.masks import Rle
from plap.records import Instance

Pictures = list[tuple[Sequence[Instance], list[ScoredMask]]]
"""For each picture, its targets and a model's masks."""


def average_precisions(plan: Plan, scoring: Scoring, scores: pa.Table) -> list[AveragePrecision]:
    targets = {position: scoring.targets_of(plan.shards[position]) for position in plan.positions}
    rows = []
    for condition in plan.conditions:
        for model in scores["model"].unique().to_pylist():
            if model in plan.results_files:
                pictures = _detected(plan, model, condition)
            else:
                own_scores = scores.filter((pc.field("model") == model) & (pc.field("condition") == condition))
                pictures = _prompted(own_scores, targets)
            if any(not instance.is_crowd for instances, _ in pictures for instance in instances):
                by_threshold = average_precision(pictures)
                ap, ap50, ap75 = map(float, (by_threshold.mean(), by_threshold[0], by_threshold[5]))
                rows.append(AveragePrecision(model=model, condition=condition, ap=ap, ap50=ap50, ap75=ap75))
    return rows


def _detected(plan: Plan, model: str, condition: str) -> Pictures:
    """Every mask in a results file counts, also one that matches no object or lies on an image without any."""
    file = plan.results_files[model]
    shown = [picture for picture in file.pictures if picture.condition == condition and picture.position < plan.end]
    return [(picture.instances, file.masks.get((picture.position, picture.variant), [])) for picture in shown]


def _prompted(scores: pa.Table, targets: dict[int, Targets]) -> Pictures:
    """A prompted model's mask has the category of the object that prompted it."""
    masks = defaultdict(list)
    for row in scores.filter(pc.field("mask").is_valid()).to_pylist():
        rle = Rle(*targets[row["sample"]].size, row["mask"])
        masks[row["sample"], row["variant"]].append(ScoredMask(row["category"], rle, row["score"]))
    return [(targets[position].instances, found) for (position, _), found in masks.items()]
