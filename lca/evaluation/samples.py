"""Which of a sample's pictures are scored, and the canvases and prompts that every model gets for them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lca.data.prompts import ObjectPrompt, draw_prompt, make_prompts
from lca.data.targets import Targets, TargetSource, labels_of
from lca.modeling.exposure import needs_brightening
from lca.modeling.placement import Framing, Placement
from lca.modeling.segmenter import Prompts
from lca.modeling.windows import is_large
from lca.protocols import STANDARD, Protocol
from plap.pictures.codecs import Picture
from plap.records import CLEAN, Sample
from plap.seeding import Draws
from plap.shards.reader import ShardSet

CLEAN_VARIANT = -1
"""The clean picture's number, where the variants count from 0."""
_LUMA = np.array([0.299, 0.587, 0.114])


def pictures_of(sample: Sample, severities: Collection[str] | None = None) -> Iterator[tuple[int, str, Picture]]:
    """The number, condition and picture of the clean one, and then of the variants of these levels or of all."""
    yield CLEAN_VARIANT, CLEAN, sample.image
    for number, variant in enumerate(sample.variants):
        if severities is None or variant.severity in severities:
            yield number, variant.severity, variant.image


class ScoredPicture(NamedTuple):
    """One of a sample's pictures."""

    condition: str
    variant: int
    """Its place among the sample's variants; −1 for the clean picture."""
    operations: str
    luma: float


class PreparedSample(NamedTuple):
    """A sample made ready for the model."""

    position: int
    sample_id: str
    targets: Targets
    placement: Placement
    views: list[ScoredPicture]
    canvases: Tensor
    is_brightened: list[bool]
    """For each view, whether brightening changes it."""
    prompts: dict[str, Prompts]
    large_pictures: list[Picture]
    """Each view's picture if they are too large for one pass, or else none."""


@dataclass(frozen=True)
class Scoring:
    """Call it with a sample's position for that sample's `PreparedSample`."""

    shards: ShardSet
    framing: Framing
    protocol: Protocol = STANDARD
    seed: int = 0
    severities: Sequence[str] | None = None
    """The variants to score beside the clean pictures; by default all."""
    kinds: Sequence[str] | None = None
    keep_masks: bool = False
    """Store the first prompt kind's predictions, as RLE counts."""
    targets_of: TargetSource = labels_of

    @property
    def prompt_kinds(self) -> Sequence[str]:
        return self.kinds or self.protocol.prompt_kinds

    def placement(self, sample: Sample) -> Placement:
        return self.framing.placement((sample.height, sample.width))

    def object_prompts(self, sample: Sample) -> list[ObjectPrompt]:
        """They depend on the seed and the object alone, so every model and condition gets the same."""
        placement = self.placement(sample)
        return [
            draw_prompt(instance.rle, placement, Draws("prompt", self.seed, sample.id, number))
            for number, instance in enumerate(self.targets_of(sample).objects)
        ]

    def views(self, sample: Sample) -> Iterator[tuple[ScoredPicture, Tensor, Picture]]:
        """Each picture that is scored, with its canvas."""
        for number, condition, picture in pictures_of(sample, self.severities):
            operations = "" if number == CLEAN_VARIANT else ",".join(sample.variants[number].operations)
            canvas = self.placement(sample).place(picture.pixels())
            yield ScoredPicture(condition, number, operations, _mean_luma(canvas)), canvas, picture

    def __call__(self, position: int) -> PreparedSample:
        sample = self.shards[position]
        views, canvases, pictures = zip(*self.views(sample), strict=True)
        objects = self.object_prompts(sample)
        has_windows = self.protocol.windows and is_large((sample.height, sample.width), self.framing.image_size)
        return PreparedSample(
            position=position,
            sample_id=sample.id,
            targets=self.targets_of(sample),
            placement=self.placement(sample),
            views=list(views),
            canvases=torch.stack(canvases),
            prompts={kind: make_prompts(objects, kind, self.protocol) for kind in self.prompt_kinds},
            is_brightened=[needs_brightening(canvas) for canvas in canvases],
            large_pictures=list(pictures) if has_windows else [],
        )


def _mean_luma(canvas: Tensor) -> float:
    """From every fourth pixel of the picture, without the padding."""
    *colour_sums, pixels = canvas[:, ::4, ::4].sum((1, 2)).tolist()
    return _LUMA @ colour_sums / pixels
