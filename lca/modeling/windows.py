"""Windows of a large picture, in which its small objects are seen at a scale that the model can use."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from lca.modeling.placement import Size, Window
from lca.settings import FULL_SIZE

LEAST_SHRINKING = 2
"""A picture gets windows only if one pass would shrink it more than this, and never if it fits SAM's own size."""
CLEAR_SHARE, LEAST_CLEAR = 1 / 8, 64
"""An object is clear in the model's input from this share of its side, but never from fewer pixels than this."""
MOST_ENLARGEMENT = 1.6
"""SAM does better on a small object that is enlarged, as a 640 px photograph is by this much."""
_MARGIN = 0.05  # This share of a window's side is kept clear around each object, as context.
_TILE_OVERLAP = 0.25

Corners = NDArray[np.floating]
"""N x 4: left, top, right, bottom."""


def is_large(size: Size, input_size: int) -> bool:
    return max(size) > max(LEAST_SHRINKING * input_size, FULL_SIZE)


def window_sides(size: Size, input_size: int, enlargement: float = 1) -> list[int]:
    """The picture's longer side, then sides that are each at least half the last, down to that enlargement."""
    if not is_large(size, input_size):
        return [max(size)]
    least = input_size / enlargement
    steps = math.ceil(math.log2(max(size) / least))
    return np.geomspace(max(size), least, steps + 1).round().astype(int).tolist()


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
    origin = max(origins, key=lambda own: (held(own) & wanted).sum())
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
