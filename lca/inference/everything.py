"""Masks with no prompt: click on a grid, and keep the masks that are confident, stable and new.

The thresholds are those of SAM's own generator. Here they are applied to the low-resolution logits, only the masks
that survive are drawn at the picture's size, and a point that an earlier click already explains is not clicked.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import nms

from lca.inference.prompting import Masks, prompts_at_a_time
from lca.inference.views import CELL, LOGITS_PER_CELL, View, Viewer
from lca.modeling.outputs import MULTIMASK
from lca.modeling.segmenter import Prompts
from lca.settings import FULL_SIZE
from plap.progress import Progress, silent

SAME_BOX_IOU = 0.7
ALIKE_IN_A_MASK = 0.6
"""Two points whose features have this cosine, within one confident mask, are taken to select the same masks."""
ALIKE_NEARBY = 0.85
"""A point with this cosine to a neighbour that gave no mask is taken to give none either."""
_NEARBY = 2.2  # Neighbours are at most this many steps of the grid apart.


@dataclass(frozen=True, kw_only=True)
class Thresholds:
    points_per_side: int
    min_score: float
    """The least predicted IoU."""
    min_stability: float
    """The least share of a mask's area that is left when its threshold moves from −1 to 1."""

    @classmethod
    def usual(cls, image_size: int) -> Self:
        """SAM's own at its own size. A smaller input has fewer features to click on, and is less sure of its masks."""
        halvings = math.log2(FULL_SIZE / image_size)
        return cls(
            points_per_side=min(32, image_size // CELL),
            min_score=0.88 - 0.04 * halvings,
            min_stability=0.95 - 0.05 * halvings,
        )


class _Candidate(NamedTuple):
    logits: Tensor
    score: float
    box: list[float]
    area: int


@torch.inference_mode()
def segment_everything(viewer: Viewer, thresholds: Thresholds, progress: Progress = silent) -> Masks:
    """The most confident first."""
    view = viewer.view(viewer.whole)
    points = _grid(view, thresholds.points_per_side).to(viewer.hardware.device)
    columns, rows = (points * (LOGITS_PER_CELL / CELL)).long().T
    embeddings = view.features[0][0, :, rows // LOGITS_PER_CELL, columns // LOGITS_PER_CELL].T
    embeddings = F.normalize(embeddings - embeddings.mean(0), dim=1)
    grid_step = max(view.placement.target.size) / thresholds.points_per_side

    kept: list[_Candidate] = []
    waiting = torch.ones(len(points), dtype=torch.bool, device=points.device)
    while waiting.any():
        clicked = waiting.nonzero()[: prompts_at_a_time(viewer), 0]
        waiting[clicked] = False
        by_click = _click(viewer, view, points[clicked], thresholds)
        for click, candidates in zip(clicked, by_click, strict=True):
            cosines = embeddings @ embeddings[click]
            if candidates:
                smallest = min(candidates, key=lambda candidate: candidate.area)
                waiting &= ~((smallest.logits[rows, columns] > 0) & (cosines > ALIKE_IN_A_MASK))
            else:
                distances = (points - points[click]).abs().amax(1)
                waiting &= ~((distances < _NEARBY * grid_step) & (cosines > ALIKE_NEARBY))
        kept = _suppressed([*kept, *(candidate for candidates in by_click for candidate in candidates)])
        progress("Clicking", len(points) - int(waiting.sum()), len(points))
    return [(view.mask(candidate.logits, view.grid), candidate.score) for candidate in kept]


def _grid(view: View, side: int) -> Tensor:
    """N x 2 on the canvas. They are shuffled, so that those clicked together lie far apart."""
    shares = (torch.arange(side) + 0.5) / side
    points = torch.cartesian_prod(shares, shares) * torch.tensor(view.placement.target.size[::-1])
    return points[np.random.RandomState(0).permutation(len(points))]


def _click(viewer: Viewer, view: View, points: Tensor, thresholds: Thresholds) -> list[list[_Candidate]]:
    """Each point's masks that pass the thresholds."""
    attended = viewer.model.attend(view.features, Prompts(points[:, None], torch.ones_like(points[:, :1])))
    height, width = (max(1, round(side * LOGITS_PER_CELL / CELL)) for side in view.placement.target.size)
    by_click: list[list[_Candidate]] = [[] for _ in points]
    for row, scores in enumerate(attended.ious[:, MULTIMASK].tolist()):
        if max(scores) < thresholds.min_score:  # The scores are known before any mask is drawn.
            continue
        masks = viewer.model.logits(view.features, attended.rows(slice(row, row + 1)), view.grid)[0, MULTIMASK]
        for logits, score in zip(masks, scores, strict=True):
            if score < thresholds.min_score:
                continue
            on_picture = logits[:height, :width]
            mask = on_picture > 0
            if not (area := int(mask.count_nonzero())):
                continue
            stability = _stability(on_picture)
            if abs(stability - thresholds.min_stability) < _stability_error(area):
                restored, _, _ = view.at_most_canvas_size.restore_above(-1, logits, view.grid)
                stability = _stability(restored)
            if stability >= thresholds.min_stability:
                by_click[row].append(_Candidate(logits.clone(), score, _box(mask), area))
    return by_click


def _stability_error(area: int) -> float:
    """How far the stability of this many logits can lie from that of the drawn mask, which decides a close call."""
    return 0.01 + 0.7 / math.sqrt(area)


def _stability(logits: Tensor) -> float:
    return float((logits > 1).count_nonzero() / (logits > -1).count_nonzero().clamp(min=1))


def _box(mask: Tensor) -> list[float]:
    columns, rows = mask.any(0).nonzero()[:, 0], mask.any(1).nonzero()[:, 0]
    return [float(columns[0]), float(rows[0]), float(columns[-1] + 1), float(rows[-1] + 1)]


def _suppressed(candidates: list[_Candidate]) -> list[_Candidate]:
    boxes = torch.tensor([candidate.box for candidate in candidates]).view(-1, 4)
    scores = torch.tensor([candidate.score for candidate in candidates])
    return [candidates[row] for row in nms(boxes, scores, SAME_BOX_IOU).tolist()]
