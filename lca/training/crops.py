"""The part of a picture that a step sees: a small crop at about full scale, or a window of a large picture."""

import numpy as np

from lca.modeling.placement import Framing, Placement
from lca.modeling.windows import MOST_ENLARGEMENT, Size, Window, plan_windows, tiles, window_sides
from plap.records import Instance
from plap.seeding import Draws

MOST_ZOOM = 1.5
"""A crop shows up to this many times as much of each side as it would at full scale, which varies the noise's grain."""
_MARGIN = 1.2  # An object is shown with this many times its own extent.


def choose_crop(
    size: Size, framing: Framing, canvas: int, objects: list[Instance], draws: Draws, *, in_windows: bool = False
) -> Placement:
    """A window anywhere in a picture without objects, or else around one of them, wide enough to hold it whole."""
    picture = np.array(size)
    zoom = draws.log_uniform(1, MOST_ZOOM)
    chosen = [draws.choice(objects)] if objects else []
    # Shrinking a large picture whole would average away the noise that prediction meets in its windows.
    as_predicted = choose_window(size, framing, chosen, draws) if in_windows else framing.placement(size)
    scale = as_predicted.scale[::-1] / zoom
    corner, extent = np.zeros(2), picture
    if chosen:
        x, y, width, height = chosen[0].rle.box
        corner, extent = np.array([y, x]), np.array([height, width])
        shown = np.minimum(_MARGIN * extent, picture) * scale
        scale = scale / max(1, shown.max() / canvas)
    sides = np.clip(np.round(canvas / scale), 1, picture)

    # The window may slide as far as keeps the smaller of the two within the larger.
    shifts = np.array([draws.uniform(), draws.uniform()]) * (extent - sides)
    top, left = np.clip(np.round(corner + shifts), 0, picture - sides).astype(int).tolist()
    on_canvas = [canvas] * 2 if framing.stretch else np.clip(np.round(sides * scale), 1, canvas).astype(int).tolist()
    source = Window(top, left, *sides.astype(int).tolist())
    return Placement(source, Window(0, 0, *on_canvas), canvas, framing.stretch)


def choose_window(size: Size, framing: Framing, objects: list[Instance], draws: Draws) -> Placement:
    """One of the windows that prediction would use for these objects, each as often as it has objects; or any tile."""
    if not objects:
        side = draws.choice(window_sides(size, framing.image_size, MOST_ENLARGEMENT))
        return framing.placement(size, draws.choice(list(tiles(size, side))))
    corners = np.array([instance.rle.corners for instance in objects], float)
    windows = [window for window, rows in plan_windows(corners, size, framing.image_size) for _ in rows]
    return framing.placement(size, draws.choice(windows))
