"""Where to look in a large picture, so that its small objects are seen at a scale that the model can use.

SAM gets windows around its prompts, and a detector gets tiles. An ONNX export has a copy of this file, so it imports
nothing but NumPy.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

LEAST_SHRINKING = 2
"""A picture gets windows only if one pass would shrink it more than this, and never if it fits SAM's own size."""
CLEAR_SHARE = 1 / 8
"""An object is clear in the model's input from this share of its side."""
LEAST_CLEAR = 64
"""In a small input, it also needs this many pixels."""
MOST_ENLARGEMENT = 1.6
"""SAM does better on a small object that is enlarged, as a 640 px photograph is by this much."""
_MARGIN = 0.05  # This share of a window's side is kept clear around each object, as context.
_SAM_SIZE = 1024
_TILE_OVERLAP = 0.25
_SAME_OBJECT_IOU = 0.5
_SEAM = 0.01  # A box within this share of a tile's side from its edge has been cut by it.

Size = tuple[int, int]
"""Height, width."""

Corners = NDArray[np.floating]
"""N x 4: left, top, right, bottom."""


class Window(NamedTuple):
    """A rectangle of whole pixels."""

    top: int
    left: int
    height: int
    width: int

    @property
    def size(self) -> Size:
        return self.height, self.width

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)


class Boxes(NamedTuple):
    """N detections in one picture, the most confident first."""

    corners: NDArray[np.float32]
    """N x 4: left, top, right, bottom, in the picture's pixels."""
    scores: NDArray[np.float32]
    labels: NDArray[np.int64]
    """Indices into the detector's classes."""

    def rows(self, rows: Any) -> "Boxes":
        return Boxes(self.corners[rows], self.scores[rows], self.labels[rows])


def is_large(size: Size, input_size: int) -> bool:
    return max(size) > max(LEAST_SHRINKING * input_size, _SAM_SIZE)


def window_sides(size: Size, input_size: int, enlargement: float = 1) -> list[int]:
    """The picture's longer side, then sides that are each at least half the last, down to that enlargement."""
    if not is_large(size, input_size):
        return [max(size)]
    least = input_size / enlargement
    steps = math.ceil(math.log2(max(size) / least))
    return np.geomspace(max(size), least, steps + 1).round().astype(int).tolist()


def smallest_window(size: Size, input_size: int) -> int:
    """The side of the window in which SAM sees the smallest objects."""
    return window_sides(size, input_size, MOST_ENLARGEMENT)[-1]


def plan_windows(corners: Corners, size: Size, input_size: int) -> list[tuple[Window, list[int]]]:
    """Few windows that show each box clearly, each with the indices of the boxes that it serves."""
    sides = window_sides(size, input_size, MOST_ENLARGEMENT)
    corners = np.clip(corners, 0, size[::-1] * 2)
    extents = corners[:, 2:] - corners[:, :2]
    clear_share = max(CLEAR_SHARE, LEAST_CLEAR / input_size)
    waiting = np.ones(len(corners), bool)
    plan = []
    # The smallest windows go first, since they also serve the larger objects that happen to fit.
    for side, next_side in zip(sides[:0:-1], sides[-2::-1], strict=True):
        fits = extents.max(1) <= (1 - 4 * _MARGIN) * side
        needs_it = fits & (np.sqrt(extents.prod(1)) < clear_share * next_side)
        while (waiting & needs_it).any():
            window, inside = _best_window(corners, waiting & needs_it, side, size)
            plan.append((window, np.flatnonzero(inside & waiting).tolist()))
            waiting &= ~inside
    return [*plan, (Window(0, 0, *size), np.flatnonzero(waiting).tolist())] if waiting.any() else plan


def _best_window(
    corners: Corners, wanted: NDArray[np.bool_], side: int, size: Size
) -> tuple[Window, NDArray[np.bool_]]:
    """Of the windows that hold the topmost wanted box, the one that holds the most others; and all that it holds."""
    limits = np.array(size[::-1])
    extent = np.minimum(side, limits)
    starts = np.floor(np.maximum(corners[:, :2] - _MARGIN * side, 0))
    ends = np.minimum(corners[:, 2:] + _MARGIN * side, limits)
    first = np.flatnonzero(wanted)[starts[wanted, 1].argmin()]

    def held(origin: NDArray[np.floating]) -> NDArray[np.bool_]:
        return ((starts >= origin) & (ends <= origin + extent)).all(1)

    lefts = np.unique(starts[wanted, 0])
    lefts = lefts[(lefts <= starts[first, 0]) & (lefts + extent[0] >= ends[first, 0])]
    origins = [np.minimum([left, starts[first, 1]], limits - extent) for left in lefts]
    origin = max(origins, key=lambda candidate: (held(candidate) & wanted).sum())
    left, top = origin.astype(int).tolist()
    return Window(top, left, int(extent[1]), int(extent[0])), held(origin)


def tile_size(size: Size, side: int) -> Size:
    """The picture's shape with `side` as its longer side, but a panorama's tiles are not as thin as it is."""
    height, width = (min(length, max(round(length * side / max(size)), side * 9 // 16)) for length in size)
    return height, width


def tiles(size: Size, side: int) -> Iterator[Window]:
    """Overlapping windows that cover the picture."""
    shape = tile_size(size, side)
    tops, lefts = (
        np.linspace(0, length - part, math.ceil((length / part - 1) / (1 - _TILE_OVERLAP)) + 1).round()
        for length, part in zip(size, shape, strict=True)
    )
    return (Window(int(top), int(left), *shape) for top in tops for left in lefts)


def plan_tiles(size: Size, input_size: int) -> list[Window]:
    """The whole picture and, if it is large, ever smaller tiles down to the detector's own scale."""
    return [tile for side in window_sides(size, input_size) for tile in tiles(size, side)]


def merge_tiles(plan: Sequence[Window], found: Sequence[Boxes], size: Size) -> Boxes:
    """The picture's boxes, from those found in each tile of `plan_tiles`."""
    if len(plan) == 1:
        return found[0]
    parts = []
    for tile, boxes in zip(plan, found, strict=True):
        corners = boxes.corners + np.array([tile.left, tile.top] * 2, np.float32)
        # A coarse tile's small boxes are often wrong, so each is left to a finer tile if one holds it whole.
        is_small = np.sqrt(_areas(corners)) < CLEAR_SHARE * max(tile.size)
        is_left = np.zeros(len(corners), bool)
        for finer in (other for other in plan if max(other.size) < max(tile.size)):
            is_left |= is_small & _is_whole_in(finer, corners, size)
        parts.append(boxes._replace(corners=corners).rows(_is_whole_in(tile, corners, size) & ~is_left))
    return _suppressed(Boxes(*map(np.concatenate, zip(*parts, strict=True))))


def _areas(corners: Corners) -> NDArray[np.floating]:
    return (corners[:, 2:] - corners[:, :2]).clip(0).prod(1)


def _is_whole_in(tile: Window, corners: Corners, size: Size) -> NDArray[np.bool_]:
    """Whether each box keeps clear of the tile's seams. The picture's own border is no seam."""
    extent, origin = np.array(tile.size[::-1]), np.array([tile.left, tile.top])
    clears_start = (corners[:, :2] >= origin + _SEAM * extent) | (origin == 0)
    clears_end = (corners[:, 2:] <= origin + (1 - _SEAM) * extent) | (origin + extent == size[::-1])
    return (clears_start & clears_end).all(1)


def _suppressed(boxes: Boxes) -> Boxes:
    """Non-maximum suppression within each class."""
    boxes = boxes.rows(np.argsort(-boxes.scores, kind="stable"))
    corners, areas = boxes.corners, _areas(boxes.corners)
    is_kept = np.ones(len(corners), bool)
    for row, box in enumerate(corners):
        if is_kept[row]:
            shared = _areas(np.hstack([np.maximum(corners[:, :2], box[:2]), np.minimum(corners[:, 2:], box[2:])]))
            is_same = (shared > _SAME_OBJECT_IOU * (areas + areas[row] - shared)) & (boxes.labels == boxes.labels[row])
            is_kept[row + 1 :] &= ~is_same[row + 1 :]
    return boxes.rows(is_kept)
