"""One COCO `segmentation` as a mask: polygons, or run lengths as a list or a string."""

import math
from collections import Counter

import msgspec
import numpy as np

from plap.pictures.masks import Rle
from plap.sources.base import Dropped
from plap.sources.coco.document import CocoAnnotation

_BOX_TOLERANCE = 2  # A box may be off by this many pixels.


class RunLengths(msgspec.Struct):
    size: tuple[int, int]
    counts: str | list[int]


Segmentation = list[list[float] | float] | RunLengths | None
_DECODER = msgspec.json.Decoder(Segmentation, strict=False)


def parse_segmentation(raw: msgspec.Raw) -> Segmentation:
    return _DECODER.decode(raw)


def with_rectangles(segmentation: Segmentation, annotation: CocoAnnotation) -> Segmentation:
    """labelme writes a rectangle as two corners. It writes a line so too, so the box and area must agree."""
    if not isinstance(segmentation, list) or not any(
        isinstance(part, list) and len(part) == 4 for part in segmentation
    ):
        return segmentation
    parts = [part for part in segmentation if isinstance(part, list) and len(part) >= 4 and len(part) % 2 == 0]
    polygons = [_corners(*part) if len(part) == 4 else part for part in parts]
    points = np.concatenate(polygons).reshape(-1, 2)
    left_top, size = points.min(0), np.ptp(points, axis=0)
    box = annotation.box()
    if box is None or not np.allclose([*left_top, *size], box, atol=_BOX_TOLERANCE, rtol=0):
        return segmentation
    largest = max(abs((x1 - x0) * (y1 - y0)) for x0, y0, x1, y1 in (part for part in parts if len(part) == 4))
    is_line = isinstance(annotation.area, int | float) and annotation.area < 0.8 * largest
    return segmentation if is_line else [*polygons]


def _corners(x0: float, y0: float, x1: float, y1: float) -> list[float]:
    return [x0, y0, x1, y0, x1, y1, x0, y1]


def rasterise(segmentation: Segmentation, width: int, height: int, dropped: Dropped) -> Rle | None:
    """None if there is nothing to draw. Raises `ValueError` where drawing would misplace the mask."""
    if isinstance(segmentation, RunLengths):
        counts = segmentation.counts
        runs = Rle(*segmentation.size, counts).runs() if isinstance(counts, str) else counts
        return Rle.from_runs(runs, *segmentation.size)

    parts = segmentation or []
    polygons = [part for part in parts if isinstance(part, list)]
    if unwrapped := [part for part in parts if not isinstance(part, list)]:
        polygons.append(unwrapped)
    # pycocotools would take four numbers for a box.
    drawable = [polygon for polygon in polygons if len(polygon) >= 6]
    dropped["polygon of under three points"] += len(polygons) - len(drawable)
    reach = 10 * max(width, height)  # pycocotools allocates memory along every edge.
    for polygon in drawable:
        if len(polygon) % 2:
            raise ValueError("a polygon has an odd number of coordinates")
        if not math.isfinite(sum(polygon)):  # pycocotools would crash the process.
            raise ValueError("a polygon holds a coordinate that is not a number")
        if not -reach <= min(polygon) <= max(polygon) <= reach:
            raise ValueError("a polygon lies far outside the image")
    if drawable and all(0 <= min(polygon) < max(polygon) <= 1 for polygon in drawable):
        raise ValueError("the coordinates run from 0 to 1, and COCO's are in pixels")
    return Rle.from_polygons(drawable, height, width) if drawable else None


def extent(annotation: CocoAnnotation) -> tuple[float, ...] | None:
    """The box around its mask, as x, y, width and height, or None if it has no usable mask."""
    try:
        segmentation = parse_segmentation(annotation.segmentation)
        if isinstance(segmentation, RunLengths):
            rle = rasterise(segmentation, *segmentation.size[::-1], Counter())
            return rle.box if rle else None
        points = np.hstack(segmentation or []).reshape(-1, 2)
        return (*points.min(0), *np.ptp(points, axis=0))
    except (ValueError, OverflowError):
        return None
