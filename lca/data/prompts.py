"""Prompts drawn from a labelled mask, and which of SAM's four outputs answers them."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lca.modeling.placement import Framing
from lca.modeling.segmenter import Prompts
from plap.pictures.masks import Rle
from plap.seeding import Draws

KINDS = {"standard": ("box+point", "box", "point"), "paper": ("box+point",)}


@dataclass(frozen=True)
class Cues:
    """All that any kind of prompt may say of one object, in canvas pixels."""

    box: list[float]
    on_object: list[float]
    off_object: list[float]


def draw_cues(rle: Rle, framing: Framing, draws: Draws, looseness: float = 0.0) -> Cues:
    """The tight box, each edge moved by up to `looseness` of its side, and a random pixel on and off the mask."""
    runs = rle.runs()
    starts = runs.cumsum() - runs
    scale = framing.scale((rle.height, rle.width))

    def random_pixel(parity: int) -> list[float]:
        passed = runs[parity::2].cumsum()
        if not passed[-1]:  # the mask fills the picture
            return [-1.0, -1.0]
        rank = draws.below(int(passed[-1]))
        run = 2 * int(np.searchsorted(passed, rank, side="right")) + parity
        place = starts[run] + runs[run] - (passed[run // 2] - rank)
        return (np.array(divmod(place, rle.height)) * scale).tolist()

    on_object, off_object = random_pixel(1), random_pixel(0)
    x, y, width, height = rle.box
    slips = [looseness * side * draws.uniform(-1, 1) for side in (width, height, width, height)]
    box = (np.array([x, y, x + width, y + height]) + slips) * np.tile(scale, 2)
    return Cues(box.tolist(), on_object, off_object)


def make_prompts(cues: list[Cues], kind: str, protocol: str) -> Prompts:
    boxes = torch.tensor([cue.box for cue in cues]).view(-1, 4) if "box" in kind else None
    if "point" not in kind:
        return Prompts(boxes=boxes)
    used = 2 if protocol == "paper" else 1
    points = torch.tensor([[cue.on_object, cue.off_object] for cue in cues]).view(-1, 2, 2)[:, :used]
    return Prompts(points, torch.tensor([1, 0])[:used].repeat(len(cues), 1), boxes)


def is_ambiguous(kind: str, protocol: str) -> bool:
    """Whether the answer is the best of three outputs, rather than the single-mask output."""
    return protocol == "paper" or "box" not in kind


def choose_output(logits: Tensor, ious: Tensor, ambiguous: bool) -> tuple[Tensor, Tensor]:
    """N x 1 x h x w logits and N predicted IoUs, out of all four."""
    rows = torch.arange(len(ious), device=ious.device)
    chosen = ious[:, 1:].argmax(1) + 1 if ambiguous else torch.zeros_like(rows)
    return logits[rows, chosen][:, None], ious[rows, chosen]
