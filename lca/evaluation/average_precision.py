"""Mask AP from pycocotools, with each prediction ranked by its own score."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from plap.masks import Rle
from plap.records import Instance
from plap.shards.reader import ShardSet

PictureKey = tuple[int, int]
"""A sample's position, and the variant's place in it; −1 for the clean picture."""


@dataclass(frozen=True)
class Detection:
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


def average_precisions(
    shards: ShardSet,
    scores: pa.Table,
    unprompted: dict[str, dict[PictureKey, list[Detection]]],
    conditions: Sequence[str],
) -> list[AveragePrecision]:
    """A prompted model's detections are its masks, given the category of the object that prompted them."""
    truths = {position: shards[position].instances for position in scores["sample"].unique().to_pylist()}
    rows = []
    for condition in conditions:
        for model in scores["model"].unique().to_pylist():
            chosen = (pc.field("model") == model) & (pc.field("condition") == condition) & pc.field("mask").is_valid()
            found: dict[PictureKey, list[Detection]] = {}
            for row in scores.filter(chosen).select(["sample", "variant", "category", "score", "mask"]).to_pylist():
                like = truths[row["sample"]][0].rle
                detection = Detection(row["category"], Rle(like.height, like.width, row["mask"]), row["score"])
                found.setdefault((row["sample"], row["variant"]), []).append(detection)
            if model in unprompted:  # all of its detections count, matched to an object or not
                found = {picture: unprompted[model].get(picture, []) for picture in found}
            if found:
                ap, ap50, ap75 = _coco_ap([truths[sample] for sample, _ in found], list(found.values()))
                rows.append(AveragePrecision(model=model, condition=condition, ap=ap, ap50=ap50, ap75=ap75))
    return rows


def _coco_ap(truths: list[tuple[Instance, ...]], detections: list[list[Detection]]) -> list[float]:
    names = sorted({instance.category for instances in truths for instance in instances})
    ids = {name: number for number, name in enumerate(names, 1)}

    def indexed(pictures: Sequence[Sequence[Instance | Detection]]) -> COCO:
        annotations: list[Any] = [
            {
                "image_id": image_id,
                "category_id": ids[entry.category],
                "segmentation": entry.rle.to_coco(),
                "area": entry.rle.area,
                **({"score": entry.score} if isinstance(entry, Detection) else {"iscrowd": int(entry.is_crowd)}),
            }
            for image_id, picture in enumerate(pictures)
            for entry in picture
            if entry.category in ids
        ]
        document: Any = {
            "images": [
                {"id": i, "height": truth[0].rle.height, "width": truth[0].rle.width} for i, truth in enumerate(truths)
            ],
            "categories": [{"id": number} for number in ids.values()],
            "annotations": [annotation | {"id": number} for number, annotation in enumerate(annotations, 1)],
        }
        coco = COCO()
        coco.dataset = document
        coco.createIndex()
        return coco

    with redirect_stdout(io.StringIO()):
        evaluation = COCOeval(indexed(truths), indexed(detections), "segm")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return [float(value) for value in evaluation.stats[:3]]
