"""The two ways of framing, prompting and scoring. This module imports no torch."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Protocol:
    name: str
    stretches: bool
    """Whether every picture is stretched to a square, whatever the backbone was trained on."""
    prompt_kinds: tuple[str, ...]
    negative_point: bool
    """Whether a prompt with a point on the object also has one off it."""
    always_multimask: bool
    """Whether a prompt with a box, too, is answered by the best of SAM's three masks."""
    iou_size: tuple[int, int] | None
    """The height and width at which masks are compared, or None for the picture's own."""
    windows: bool
    """Whether the small objects of a large picture are seen in windows of it."""
    loose_box_share: float
    """The share of the boxes in training that are not tight."""

    def is_multimask(self, kind: str) -> bool:
        return self.always_multimask or "box" not in kind


STANDARD = Protocol(
    name="standard",
    stretches=False,
    prompt_kinds=("box+point", "box", "point"),
    negative_point=False,
    always_multimask=False,
    iou_size=None,
    windows=True,
    loose_box_share=0.25,
)
"""SAM as people use it."""

PAPER = Protocol(
    name="paper",
    stretches=True,
    prompt_kinds=("box+point",),
    negative_point=True,
    always_multimask=True,
    iou_size=(256, 256),
    windows=False,
    loose_box_share=0,
)
"""The paper's Figure 7."""

PROTOCOLS = {protocol.name: protocol for protocol in (STANDARD, PAPER)}
