"""A mask for each of one picture's prompts, whatever the picture's size and however many they are."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from lca.inference.views import CELL, View, Viewer
from lca.modeling.outputs import choose_output
from lca.modeling.segmenter import Attended, Prompts
from lca.modeling.windows import Window, is_large, plan_windows
from plap.pictures.masks import Rle
from plap.progress import Progress, silent

Masks = list[tuple[Rle, float]]
"""Each with its predicted IoU."""

_CELLS_AROUND = 2  # A box's mask is first looked for this many features beyond it.


@torch.inference_mode()
def segment_prompts(
    viewer: Viewer, boxes: ArrayLike = (), clicks: ArrayLike = (), progress: Progress = silent
) -> Masks:
    """`boxes` is N x 4 corners and `clicks` N x K x 3 as x, y and label, in the picture. Either may be empty."""
    corners, points = np.array(boxes, float).reshape(-1, 4), np.array(clicks, float)
    if len(corners):
        return _in_windows(viewer, corners, corners, points, progress)
    if not len(points):
        return []
    masks = list(_decode(viewer, viewer.view(viewer.whole), corners, points))
    if not is_large(viewer.size, viewer.framing.image_size):
        return masks
    # A click does not say how large its object is, so the first pass finds that out.
    extents = np.array([_extent(rle, clicked) for (rle, _), clicked in zip(masks, points, strict=True)])
    return _in_windows(viewer, extents, corners, points, progress, whole_masks=masks)


def _extent(rle: Rle, points: np.ndarray) -> list[float]:
    corners = np.reshape(rle.corners if rle.area else (), (-1, 2))
    covered = np.concatenate([corners, points[points[:, 2] > 0, :2]])
    return [*covered.min(0), *covered.max(0)]


def _in_windows(
    viewer: Viewer,
    extents: np.ndarray,
    corners: np.ndarray,
    points: np.ndarray,
    progress: Progress,
    whole_masks: Masks | None = None,
) -> Masks:
    found = {}
    for window, rows in plan_windows(extents, viewer.size, viewer.framing.image_size):
        masks: Iterator[tuple[Rle, float]]
        if whole_masks and window == viewer.whole:
            masks = (whole_masks[row] for row in rows)
        else:
            window_corners = corners[rows] if len(corners) else corners
            window_points = points[rows] if len(points) else points
            masks = _decode(viewer, viewer.view(window), window_corners, window_points)
        for row, mask in zip(rows, masks, strict=True):
            found[row] = mask
            progress("Segmenting", len(found), len(extents))
    return [found[row] for row in range(len(extents))]


def _decode(viewer: Viewer, view: View, corners: np.ndarray, points: np.ndarray) -> Iterator[tuple[Rle, float]]:
    boxes = torch.tensor(view.placement.to_canvas(corners.reshape(-1, 2, 2))).float().flatten(1)
    prompts = Prompts(boxes=boxes if len(boxes) else None)
    if len(points):
        on_canvas, labels = torch.tensor(view.placement.to_canvas(points[..., :2])), torch.tensor(points[..., 2])
        prompts = prompts._replace(points=on_canvas.float(), labels=labels.float())
    is_lone_point = not len(boxes) and points.shape[1] == 1
    prompts, chunk = prompts.to(viewer.hardware.device), prompts_at_a_time(viewer)
    for start in range(0, max(len(boxes), len(points)), chunk):
        attended = viewer.model.attend(view.features, prompts.rows(slice(start, start + chunk)))
        for row in range(len(attended.ious)):
            near = _cells_around(boxes[start + row].tolist(), view.grid) if len(boxes) else view.grid
            yield _mask(viewer, view, attended.rows(slice(row, row + 1)), near, is_lone_point)


def prompts_at_a_time(viewer: Viewer) -> int:
    """A GPU wants large batches, and a CPU wants them to stay in its caches."""
    return 64 if viewer.hardware.is_cuda else 4 * (1024 // viewer.framing.canvas) ** 2


def _cells_around(box: Sequence[float], grid: Window) -> Window:
    starts = np.clip(np.floor_divide(box[:2], CELL) - _CELLS_AROUND, 0, np.subtract(grid.size[::-1], 1))
    ends = np.clip(np.floor_divide(box[2:], CELL) + _CELLS_AROUND + 1, starts + 1, grid.size[::-1])
    left, top, width, height = (int(number) for number in (*starts, *(ends - starts)))
    return Window(top, left, height, width)


def _mask(viewer: Viewer, view: View, attended: Attended, cells: Window, multimask: bool) -> tuple[Rle, float]:
    outputs = viewer.model.backbone.postprocess(viewer.model.logits(view.features, attended, cells), attended.ious)
    logits, iou = choose_output(*outputs, multimask)
    if _leaves(logits[0, 0], cells, view.grid):
        return _mask(viewer, view, attended, view.grid, multimask)
    return view.mask(logits[0, 0], cells), iou.tolist()[0]


def _leaves(logits: Tensor, cells: Window, grid: Window) -> bool:
    """Whether the mask reaches an edge of these features beyond which the picture goes on."""
    edges = []
    for axis, (part, length) in enumerate(zip(cells.slices, grid.size, strict=True)):
        if part.start > 0:
            edges.append(logits.select(axis, 0))
        if part.stop < length:
            edges.append(logits.select(axis, -1))
    return bool(edges) and bool(torch.cat(edges).max().item() > 0)
