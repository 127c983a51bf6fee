"""Prompts drawn from a target's mask."""

from dataclasses import dataclass

import numpy as np
import torch

from lca.modeling.placement import Placement
from lca.modeling.segmenter import Prompts
from lca.protocols import Protocol
from plap.pictures.masks import Rle
from plap.seeding import Draws

_OFF_THE_CANVAS = [-1.0, -1.0]


@dataclass(frozen=True)
class ObjectPrompt:
    """All that any kind of prompt may say of one object, in canvas pixels."""

    box: list[float]
    positive_point: list[float]
    negative_point: list[float]


def draw_prompt(rle: Rle, placement: Placement, draws: Draws, jitter: float = 0.0) -> ObjectPrompt:
    """A random pixel on the mask and one off it, and the box, whose edges move by up to `jitter` of its side."""
    pixels = [_random_pixel(rle, draws, on_mask) for on_mask in (True, False)]
    # A mask that fills the picture leaves no pixel for the negative point.
    positive, negative = (placement.to_canvas(pixel).tolist() if pixel else _OFF_THE_CANVAS for pixel in pixels)
    x, y, width, height = rle.box
    shifts = [jitter * side * draws.uniform(-1, 1) for side in (width, height, width, height)]
    corners = np.add([x, y, x + width, y + height], shifts).reshape(2, 2)
    return ObjectPrompt(placement.to_canvas(corners).ravel().tolist(), positive, negative)


def _random_pixel(rle: Rle, draws: Draws, on_mask: bool) -> tuple[int, int] | None:
    """x and y, found from the run lengths without drawing the mask."""
    runs = rle.runs()
    # The runs alternate between background and mask, and start with background.
    wanted = slice(int(on_mask), None, 2)
    run_ends, pixels_so_far = runs.cumsum()[wanted], runs[wanted].cumsum()
    if not pixels_so_far[-1]:
        return None
    rank = draws.below(int(pixels_so_far[-1]))
    run = np.searchsorted(pixels_so_far, rank, side="right")
    column_major_index = int(run_ends[run] - (pixels_so_far[run] - rank))
    return divmod(column_major_index, rle.height)


def make_prompts(objects: list[ObjectPrompt], kind: str, protocol: Protocol) -> Prompts:
    boxes = torch.tensor([prompt.box for prompt in objects]).view(-1, 4) if "box" in kind else None
    if "point" not in kind:
        return Prompts(boxes=boxes)
    points = torch.tensor([[prompt.positive_point, prompt.negative_point] for prompt in objects]).view(-1, 2, 2)
    labels = torch.tensor([1, 0]).repeat(len(objects), 1)
    used = slice(2 if protocol.negative_point else 1)
    return Prompts(points[:, used], labels[:, used].contiguous(), boxes)
