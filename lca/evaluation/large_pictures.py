"""Scoring a picture that is too large for one pass, through the windows that `lca predict` uses."""

import numpy as np
import torch
from torch import Tensor

from lca.data.targets import Targets
from lca.inference.prompting import segment_prompts
from lca.inference.views import Viewer
from lca.modeling.placement import Placement
from lca.modeling.segmenter import Prompts
from plap.pictures.masks import Rle


def score_in_windows(
    viewer: Viewer, prompts: Prompts, placement: Placement, targets: Targets
) -> tuple[Tensor, list[str]]:
    """N x 2, each object's IoU and predicted IoU; and each object's mask. `prompts` lie on the placement's canvas."""
    boxes = np.empty(0) if prompts.boxes is None else placement.from_canvas(prompts.boxes.view(-1, 2, 2).numpy())
    clicks = np.empty(0)
    if prompts.points is not None and prompts.labels is not None:
        clicks = np.dstack([placement.from_canvas(prompts.points.numpy()), prompts.labels.numpy()])
    masks = segment_prompts(viewer, boxes, clicks)
    rows = [
        (_iou(rle, truth.rle, targets.ignore), score)
        for (rle, score), truth in zip(masks, targets.objects, strict=True)
    ]
    return torch.tensor(rows, device=viewer.hardware.device), [rle.counts for rle, _ in masks]


def _iou(found: Rle, truth: Rle, ignore: Rle | None) -> float:
    if ignore is None:
        return found.iou(truth)
    # Adding the ignored pixels to both masks, and then taking their count off, leaves them out.
    found_area, true_area, union = (
        Rle.union([*masks, ignore]).area - ignore.area for masks in ([found], [truth], [found, truth])
    )
    return (found_area + true_area - union) / max(union, 1)
