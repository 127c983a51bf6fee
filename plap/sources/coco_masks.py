"""One COCO `segmentation` as a mask: polygons, or run lengths as a list or a string."""

import msgspec

from plap.masks import Rle
from plap.sources.base import Dropped


class RunLengths(msgspec.Struct):
    size: tuple[int, int]
    counts: str | list[int]


Segmentation = list[list[float] | float] | RunLengths | None
_DECODER = msgspec.json.Decoder(Segmentation, strict=False)


def parse_segmentation(raw: msgspec.Raw) -> Segmentation:
    return _DECODER.decode(raw)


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
    reach = 10 * max(width, height)  # pycocotools allocates memory along every edge
    for polygon in drawable:
        if len(polygon) % 2:
            raise ValueError("a polygon has an odd number of coordinates")
        if not -reach <= min(polygon) <= max(polygon) <= reach:
            raise ValueError("a polygon lies far outside the image")
    if drawable and all(0 <= min(polygon) < max(polygon) <= 1 for polygon in drawable):
        raise ValueError("the coordinates run from 0 to 1, and COCO's are in pixels")
    return Rle.from_polygons(drawable, height, width) if drawable else None
