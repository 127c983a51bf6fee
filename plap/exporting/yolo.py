"""YOLO's label files and YAML, and an account of what its polygons cannot hold."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import yaml

from plap.errors import require
from plap.pictures.masks import Rle
from plap.pictures.polygons import fill_polygon, trace
from plap.records import Category

DATA_YAML = "data.yaml"
FAITHFUL = 0.95
# Some readers round a point to a pixel and others cut its fraction off. This far into a pixel, both find it.
_INTO_THE_PIXEL = 0.25
_MOST_CLASSES = 100_000


@dataclass
class PolygonLoss:
    ious: list[float] = field(default_factory=list)
    """Of each mask with its polygon, drawn again."""

    def __str__(self) -> str:
        changed = sum(iou < FAITHFUL for iou in self.ious)
        return (
            f"The polygons match their masks at a mean IoU of {np.mean(self.ious):.3f}, and {changed:,} of "
            f"{len(self.ious):,} are under {FAITHFUL}. One polygon must join an object's parts with lines."
        )


def label_text(objects: Iterable[tuple[int, Rle]], loss: PolygonLoss) -> bytes:
    """A row for each class index and mask."""
    rows = []
    for class_index, rle in objects:
        points = trace(rle)
        loss.ious.append(rle.iou(fill_polygon(points, rle.height, rle.width)))
        fractions = (points + _INTO_THE_PIXEL) / [rle.width, rle.height]
        rows.append(" ".join([str(class_index), *(f"{number:.6f}" for number in fractions.ravel().tolist())]) + "\n")
    return "".join(rows).encode()


def class_names(categories: Iterable[Category], *, from_yolo: bool) -> list[str]:
    """By class index. A YOLO source keeps its own indices, and any other counts from 0 in the order of its ids."""
    if not from_yolo:
        return [category.name for category in sorted(categories, key=lambda category: category.id)]
    names = {int(index): category.name for category in categories for index in category.source_ids}
    count = max(names, default=-1) + 1
    require(count <= _MOST_CLASSES, f"YOLO would need a name for each of {count:,} classes.")
    return [names.get(index, str(index)) for index in range(count)]


def data_yaml(names: list[str], folders: Mapping[str, str], description: str | None) -> bytes:
    """It has no `path`, so the dataset may be moved. Ultralytics wants both `train` and `val`, even if empty."""
    document = {"train": None, "val": None, **folders, "names": dict(enumerate(names))}
    described = {"description": description} if description else {}
    return yaml.safe_dump(document | described, sort_keys=False, allow_unicode=True).encode()
