"""Scoring another model's COCO results file on the same shards."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from pycocotools import mask as coco_mask

from lca.evaluation.average_precision import Detection, PictureKey
from lca.evaluation.judge import Judge
from lca.evaluation.scoring import SCHEMA, Scoring
from lca.evaluation.summary import STOCK
from lca.hardware import Hardware
from plap.errors import PlapError, bullets, require
from plap.masks import Rle
from plap.paths import user_path
from plap.records import Sample
from plap.shards.coco_json import CocoJsonShard
from plap.shards.reader import ShardSet
from plap.sources.coco_file import Id, key
from plap.sources.coco_masks import Segmentation, rasterise
from plap.text_files import read_json


class _Entry(msgspec.Struct):
    image_id: Id
    category_id: Id
    segmentation: Segmentation
    score: float = 1.0


class ResultsFile:
    """Its ids are those of COCO-JSON shards, whose every picture is an image, or else the source's own."""

    def __init__(self, path: str | Path, shards: ShardSet) -> None:
        entries = read_json(user_path(path), "a COCO results file: a list of masks with scores", list[_Entry])
        self.path, self.shards = path, shards
        self.covers_variants = shards.manifest.layout == "coco"
        pictures = _shard_ids(shards) if self.covers_variants else _source_ids(shards)
        self.categories = {
            category_id: category.name
            for category in shards.manifest.categories
            for category_id in (
                category.source_ids if category.source_ids and not self.covers_variants else [str(category.id)]
            )
        }
        unknown = {key(entry.category_id) for entry in entries} - self.categories.keys()
        require(not unknown, f"{path} uses category ids that the shards do not have:{bullets(sorted(unknown))}")
        by_picture: dict[PictureKey, list[_Entry]] = defaultdict(list)
        for entry in entries:
            if picture := pictures.get(key(entry.image_id)):
                by_picture[picture].append(entry)
        require(by_picture, f"No image id in {path} is in {shards.folder}, whose ids begin:{bullets(pictures, 3)}")
        # A model that was only given the clean pictures has not failed on the others.
        self.covers_variants &= any(variant >= 0 for _, variant in by_picture)
        # Now, so that a bad mask cannot stop an evaluation at its end.
        self.detections: dict[PictureKey, list[Detection]] = {}
        for picture, listed in sorted(by_picture.items()):
            sample = shards[picture[0]]
            self.detections[picture] = [found for entry in listed if (found := self._detection(entry, sample))]

    def score(self, name: str, scores: pa.Table, scoring: Scoring, hardware: Hardware) -> pa.Table:
        """Rows like the stock model's. The file had no prompts, so it stands under each kind alike."""
        stock = scores.filter(pc.field("model") == STOCK)
        stock = stock if self.covers_variants else stock.filter(pc.field("variant") < 0)
        first_kind = stock["prompt"][0].as_py()
        matches: dict[PictureKey, list[dict[str, Any]]] = {}
        rows = []
        for row in stock.to_pylist():
            picture = row["sample"], row["variant"]
            if picture not in matches:
                matches[picture] = self._match(picture, self.shards[picture[0]], scoring, hardware)
            row |= {"model": name, **matches[picture][row["instance"]]}
            rows.append(row if row["prompt"] == first_kind else row | {"mask": None})
        return pa.Table.from_pylist(rows, SCHEMA)

    def _match(self, picture: PictureKey, sample: Sample, scoring: Scoring, hardware: Hardware) -> list[dict[str, Any]]:
        chosen = _pair_up(sample, self.detections.get(picture, []))
        nothing = Rle.from_runs([sample.height * sample.width], sample.height, sample.width)
        judge = Judge(sample, scoring.framing, scoring.protocol, hardware)
        masks = [detection.rle if detection else nothing for detection in chosen]
        ious = torch.cat([judge.ious(judge.placed(masks[rows]), rows) for rows in judge.chunks()]).tolist()
        return [
            {"iou": iou, "score": detection.score if detection else 0.0, "mask": rle.counts}
            for iou, detection, rle in zip(ious, chosen, masks, strict=True)
        ]

    def _detection(self, entry: _Entry, sample: Sample) -> Detection | None:
        try:
            rle = rasterise(entry.segmentation, sample.width, sample.height, Counter())
            if rle and (rle.width, rle.height) != (sample.width, sample.height):
                raise ValueError(f"the size is not the image's {sample.width}×{sample.height}")
        except ValueError as error:
            raise PlapError(f"{self.path} has a mask for image {entry.image_id} where {error}.") from error
        return Detection(self.categories[key(entry.category_id)], rle, entry.score) if rle else None


def _pair_up(sample: Sample, detections: Sequence[Detection]) -> list[Detection | None]:
    """One to one within a category, the largest overlap first."""
    objects = sample.objects
    chosen: list[Detection | None] = [None] * len(objects)
    if detections:
        masks = [[entry.rle.to_coco() for entry in side] for side in (detections, objects)]
        overlaps = np.array(coco_mask.iou(masks[0], masks[1], [0] * len(objects)))
        overlaps *= [[found.category == truth.category for truth in objects] for found in detections]
        while overlaps.max() > 0:
            found, truth = np.unravel_index(overlaps.argmax(), overlaps.shape)
            chosen[truth] = detections[int(found)]
            overlaps[found], overlaps[:, truth] = 0, 0
    return chosen


def _shard_ids(shards: ShardSet) -> dict[str, PictureKey]:
    samples = [ids for shard in shards.manifest.shards for ids in CocoJsonShard(shards.folder, shard.path).image_ids()]
    return {
        str(image_id): (position, place - 1)
        for position, ids in enumerate(samples)
        for place, image_id in enumerate(ids)
    }


def _source_ids(shards: ShardSet) -> dict[str, PictureKey]:
    """The annotation file's image id; for a source that has none, the sample's id or its file's stem."""
    return {
        name: (position, -1)
        for position, sample in enumerate(shards)
        for name in (
            [key(sample.metadata["image_id"])]
            if "image_id" in sample.metadata
            else [sample.id, PurePosixPath(sample.metadata.get("file_name", sample.id)).stem]
        )
    }
