"""Scoring another model's COCO results file on the same shards."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lca.data.detections import (
    FILE_NAMES,
    Candidate,
    Detection,
    annotation_file,
    is_results_file,
    names_of,
    read_annotations,
    read_detections,
    resolve_images,
)
from lca.evaluation.average_precision import ScoredMask, mask_ious
from lca.evaluation.iou import IouScorer
from lca.evaluation.samples import CLEAN_VARIANT, Scoring
from lca.evaluation.scoring import SCHEMA
from lca.evaluation.summary import STOCK
from lca.hardware import Hardware
from lca.modeling.detector.classes import class_key
from plap.errors import PlapError, bullets, require
from plap.pictures.masks import Rle
from plap.records import CLEAN, Category, Instance, Sample
from plap.shards.coco_json import CocoJsonShard
from plap.shards.reader import ShardSet
from plap.sources.base import Dropped
from plap.sources.coco.document import key
from plap.sources.coco.segmentation import parse_segmentation, rasterise


class ListedPicture(NamedTuple):
    """One of a set's pictures, as far as a results file needs to know it."""

    position: int
    variant: int
    condition: str
    width: int
    height: int
    instances: tuple[Instance, ...]
    candidate: Candidate


def list_pictures(shards: ShardSet) -> list[ListedPicture]:
    """The pictures that another model can have been run on: the clean ones, and the variants of COCO-JSON shards."""
    stored: list[list[dict[str, Any]]] = []
    if shards.manifest.layout == "coco":
        stored = [
            images for shard in shards.manifest.shards for images in CocoJsonShard(shards.folder, shard.path).images
        ]
    pictures = []
    for position, sample in enumerate(shards):
        views = [(CLEAN_VARIANT, CLEAN, _source_names(sample))]
        views += [(number, variant.severity, {}) for number, variant in enumerate(sample.variants) if stored]
        boxes = [instance.rle.box for instance in sample.instances]
        for place, (variant, condition, ids) in enumerate(views):
            if stored:
                image = stored[position][place]
                file_names = [*ids.get(FILE_NAMES, ()), image["file_name"]]
                ids = {"shards": [str(image["id"])]} | ids | {FILE_NAMES: file_names}
            candidate = Candidate(ids=ids, label_boxes=boxes)
            pictures.append(
                ListedPicture(position, variant, condition, sample.width, sample.height, sample.instances, candidate)
            )
    return pictures


def _source_names(sample: Sample) -> dict[str, list[str]]:
    source_id = {"source": [key(sample.metadata["image_id"])]} if "image_id" in sample.metadata else {}
    names = names_of(sample.metadata.get("file_name", sample.id), sample.id)
    names[FILE_NAMES].append(f"{sample.id}.{sample.image.suffix}")  # This is its name among predictions.
    return source_id | names


class ResultsFile:
    """Making one reads and checks the whole file, so that a bad mask cannot stop an evaluation at its end."""

    def __init__(
        self, path: str | Path, shards: ShardSet, pictures: list[ListedPicture], image_ids: str | None
    ) -> None:
        self.path, self.shards = annotation_file(path), shards
        detections, names = (
            (read_detections(self.path), None) if is_results_file(self.path) else read_annotations(self.path)
        )
        require(
            any(detection.has_mask for detection in detections),
            f"{path} holds no masks. To score a detector's boxes, turn them into masks with `lca predict --boxes`.",
        )
        self.dropped: Dropped = Counter()
        resolved = resolve_images(self.path, detections, [picture.candidate for picture in pictures], image_ids)
        self.unmatched = resolved.unmatched
        # A model that was only given the clean pictures has not failed on the others.
        self.covers_variants = any(pictures[place].variant != CLEAN_VARIANT for place in resolved.detections)
        self.pictures = [picture for picture in pictures if self.covers_variants or picture.variant == CLEAN_VARIANT]
        categories = self._categories(detections, {"shards"} if self.covers_variants else set(resolved.readings), names)
        labelled = {category.name for category in shards.manifest.categories}
        self.masks: dict[tuple[int, int], list[ScoredMask]] = {}
        for place, found in resolved.detections.items():
            picture = pictures[place]
            masks = self.masks[picture.position, picture.variant] = []
            for entry in found:
                if (category := categories[key(entry.category_id)]) not in labelled:
                    self.dropped[f"mask of {category}, a class that the shards lack"] += 1
                elif rle := self._mask(entry, picture):
                    masks.append(ScoredMask(category, rle, 1.0 if entry.score is None else entry.score))

    def _categories(
        self, detections: list[Detection], readings: set[str], names: dict[str, str] | None
    ) -> dict[str, str]:
        """A file takes its category ids from where it took its image ids, unless it gives their names."""
        categories = self.shards.manifest.categories
        tables = []
        if "shards" in readings:
            tables.append({str(category.id): category.name for category in categories})
        if readings != {"shards"}:
            tables.append(
                {name: category.name for category in categories for name in category.source_ids or [str(category.id)]}
            )
        if names:
            tables = [_by_name(names, categories, tables[-1])]
        used = {key(detection.category_id) for detection in detections}
        table = min(tables, key=lambda table: len(used - table.keys()))
        unknown = sorted(used - table.keys())
        require(not unknown, f"{self.path} uses category ids that the shards do not have:{bullets(unknown)}")
        return table

    def _mask(self, entry: Detection, picture: ListedPicture) -> Rle | None:
        try:
            rle = rasterise(parse_segmentation(entry.segmentation), picture.width, picture.height, self.dropped)
            # A polygon has no size of its own, but a whole COCO file gives its image's.
            if rle and {(rle.width, rle.height), entry.image_size} - {(picture.width, picture.height), None}:
                raise ValueError(f"the size is not the image's {picture.width}×{picture.height}")
        except (ValueError, OverflowError) as error:
            raise PlapError(f"{self.path} has a mask for image {entry.image_id} where {error}.") from error
        return rle

    def score(self, name: str, scores: pa.Table, scoring: Scoring, hardware: Hardware) -> pa.Table:
        """Rows like the stock model's. The file had no prompts, so it stands under each kind alike."""
        stock = scores.filter(pc.field("model") == STOCK)
        stock = stock if self.covers_variants else stock.filter(pc.field("variant") == CLEAN_VARIANT)
        first_kind = stock["prompt"][0].as_py()
        matches: dict[tuple[int, int], list[dict[str, Any]]] = {}
        rows = []
        for row in stock.to_pylist():
            picture = row["sample"], row["variant"]
            if picture not in matches:
                matches[picture] = _match(self.shards[row["sample"]], self.masks.get(picture, []), scoring, hardware)
            row |= {"model": name, **matches[picture][row["instance"]]}
            rows.append(row if row["prompt"] == first_kind else row | {"mask": None})
        return pa.Table.from_pylist(rows, SCHEMA)


def _by_name(names: dict[str, str], categories: list[Category], by_id: dict[str, str]) -> dict[str, str]:
    """The set's name for each of a file's category ids. A class that the set does not label keeps the file's name."""
    known = {category.name for category in categories}
    alike = {class_key(category.name): category.name for category in categories}
    matched = {number: name if name in known else alike.get(class_key(name), name) for number, name in names.items()}
    if not known.isdisjoint(matched.values()):
        return matched
    # `lca predict` calls a detector's categories by their ids if it was given no names.
    return {number: by_id[name] for number, name in names.items() if name in by_id}


def _match(sample: Sample, found: list[ScoredMask], scoring: Scoring, hardware: Hardware) -> list[dict[str, Any]]:
    targets = scoring.targets_of(sample)
    nothing = ScoredMask("", Rle.from_runs([sample.height * sample.width], sample.height, sample.width), 0.0)
    chosen = [mask or nothing for mask in pair_up(targets.objects, found)]
    scorer = IouScorer(targets, scoring.placement(sample), scoring.protocol, hardware)
    ious = scorer.ious_of([mask.rle for mask in chosen])
    return [{"iou": iou, "score": mask.score, "mask": mask.rle.counts} for iou, mask in zip(ious, chosen, strict=True)]


def pair_up(objects: Sequence[Instance], found: Sequence[ScoredMask]) -> list[ScoredMask | None]:
    """Each object's mask: one to one within a category, the largest overlap first."""
    ious = mask_ious([mask.rle for mask in found], [instance.rle for instance in objects], [False] * len(objects))
    rows, columns = np.nonzero(ious)
    chosen: list[ScoredMask | None] = [None] * len(objects)
    used = set()
    for place in np.argsort(-ious[rows, columns], kind="stable"):
        row, column = rows[place], columns[place]
        if row not in used and chosen[column] is None and found[row].category == objects[column].category:
            chosen[column] = found[row]
            used.add(row)
    return chosen
