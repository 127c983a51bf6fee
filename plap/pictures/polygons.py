"""Polygons through the centres of an object's edge pixels, as YOLO and labelme have them. COCO's run along its edge."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from plap.pictures.masks import Rle

Points = NDArray[Any]
"""N x 2: x, y."""

_MOST_COMPARED = 400  # A bridge is chosen among about this many points of each outline.


def draw_shape(points: Points, height: int, width: int, draw: Callable[[ImageDraw.ImageDraw, Any], None]) -> Rle:
    """What `draw` paints for these points. It gets a canvas that covers only them, so a large picture costs nothing."""
    left, top = np.floor(points.min(0)).clip(0, [width - 1, height - 1]).astype(int).tolist()
    right, bottom = (np.ceil(points.max(0)) + 1).clip([left + 1, top + 1], [width, height]).astype(int).tolist()
    canvas = Image.new("1", (right - left, bottom - top))
    draw(ImageDraw.Draw(canvas), (points - [left, top]).ravel().tolist())
    return Rle.from_window(np.asarray(canvas), top, left, height, width)


def fill_polygon(points: Points, height: int, width: int) -> Rle:
    """The inside, and the pixels that the outline passes through."""

    def fill(draw: ImageDraw.ImageDraw, corners: list[float]) -> None:
        draw.polygon(corners, fill=1)
        draw.line([*corners, *corners[:2]], fill=1)

    return draw_shape(points, height, width, fill)


def trace(rle: Rle) -> Points:
    """One polygon of whole pixels, in which bridges of no width join the mask's parts and holes."""
    import contourpy  # Only exports need it.

    mask, top, left = rle.window()
    # A contour just under 1 passes through the centres of the edge pixels.
    lines: Any = contourpy.contour_generator(z=np.pad(mask, 1), line_type="Separate").lines(0.999)
    polygon, *others = sorted((_corners(np.rint(line).astype(int)) for line in lines), key=len, reverse=True)
    for outline in others:
        polygon = _bridged(polygon, outline)
    # A speck has fewer than the three points that a polygon needs.
    return np.resize(polygon, (max(3, len(polygon)), 2)) + np.array([left - 1, top - 1])


def _corners(closed: Points) -> Points:
    """Without the points at which the direction stays the same."""
    points = closed[:-1][np.diff(closed, axis=0).any(1)]
    turns = (np.roll(points, -1, 0) - points != points - np.roll(points, 1, 0)).any(1)
    return points[turns] if turns.any() else closed[:1]


def _bridged(polygon: Points, outline: Points) -> Points:
    """Leave the polygon where it is nearest, go round the outline, and come back the same way."""
    step, other_step = (1 + len(points) // _MOST_COMPARED for points in (polygon, outline))
    distances = np.square(polygon[::step, None] - outline[::other_step]).sum(2)
    here, there = np.multiply(np.unravel_index(distances.argmin(), distances.shape), (step, other_step))
    return np.concatenate([polygon[: here + 1], outline[there:], outline[: there + 1], polygon[here:]])
