"""The pairs and prompts of each of a segmenter's steps."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lca.data.prompts import ObjectPrompt, draw_prompt, make_prompts
from lca.data.targets import Targets, labels_of
from lca.hardware import moved
from lca.modeling.exposure import curve_of
from lca.modeling.placement import Framing, Placement
from lca.modeling.segmenter import Prompts
from lca.modeling.windows import is_large
from lca.training.crops import choose_crop, choose_window
from lca.training.order import Example, Order
from plap.pictures.codecs import Picture
from plap.seeding import Draws

_BOX_JITTER = 0.08  # People and detectors do not draw tight boxes.
_CLICKS = 4
_LEAST_SHOWN = 0.5  # A crop that shows less of an object than this does not show what it is.


class PictureKey(NamedTuple):
    """Names one canvas within a run."""

    set_number: int
    sample_index: int
    variant: int | None
    placement: Placement


class Batch(NamedTuple):
    canvases: Tensor
    """2B x 4 x S x S uint8: B clean pictures, then a variant of each."""
    keys: list[Hashable]
    """A `PictureKey` for each of those."""
    valid_pixels: Tensor
    """B x L x L uint8: how much of each cell is neither padding nor ignored."""
    kind: str
    prompts: Prompts
    pair_indices: Tensor
    """N: the pair that each prompt belongs to."""
    targets: Tensor
    """N x L x L uint8: how much of each cell the object covers."""
    clicks: Tensor
    """B x K x 2: random points of each picture, at which distillation compares masks."""

    def to(self, device: torch.device) -> "Batch":
        tensors = ("canvases", "valid_pixels", "pair_indices", "targets", "clicks")
        on_device: dict[str, Any] = {name: moved(getattr(self, name), device) for name in tensors}
        return self._replace(prompts=self.prompts.to(device), **on_device)


class _Pair(NamedTuple):
    clean: Tensor
    relit: Tensor
    clean_key: PictureKey
    relit_key: PictureKey
    valid_pixels: NDArray[np.uint8]
    prompts: list[ObjectPrompt]
    masks: list[NDArray[np.uint8]]
    clicks: list[list[float]]


@dataclass
class Batches:
    """Call it with a step for this process's share of that step's batch."""

    order: Order
    framing: Framing
    crop_canvas: int | None = None
    """The side of a crop's canvas, or None to place pictures whole."""

    def __post_init__(self) -> None:
        # Masks are compared on this grid: the logits' own at 1024 px, and a finer one than theirs for small inputs.
        self.loss_size = min(256, (self.crop_canvas or self.framing.canvas) // 2)
        self.settings = self.order.settings

    def __call__(self, step: int) -> Batch:
        pairs = [self._pair(example) for example in self.order.examples(step)]
        # With one kind of prompt in a step, the decoder runs as one batch.
        kinds = self.settings.protocol_spec.prompt_kinds
        return self._collate(pairs, kinds[step % len(kinds)])

    def _pair(self, example: Example) -> _Pair:
        set_number, sample_index, sample, variant, draws = example
        if self.settings.method_spec.distils and draws.uniform() < self.settings.clean_share:
            variant = None

        targets = labels_of(sample)
        placement = self.framing.placement(targets.size)
        in_windows = self.settings.protocol_spec.windows and is_large(targets.size, self.framing.image_size)
        if self.crop_canvas:
            placement = choose_crop(
                targets.size, self.framing, self.crop_canvas, targets.objects, draws, in_windows=in_windows
            )
        elif in_windows:
            placement = choose_window(targets.size, self.framing, targets.objects, draws)
        clean = self._canvas(sample.image, placement)
        relit = clean if variant is None else self._canvas(sample.variants[variant].image, placement)
        clean_key = PictureKey(set_number, sample_index, None, placement)

        targets = targets.visible(placement, _LEAST_SHOWN)
        valid_pixels = placement.coverage(~targets.ignore.decode() if targets.ignore else None, self.loss_size)
        prompts, masks = self._choose_objects(targets, placement, draws)
        clicks = [[draws.uniform(0, side) for side in placement.target.size[::-1]] for _ in range(_CLICKS)]
        return _Pair(clean, relit, clean_key, clean_key._replace(variant=variant), valid_pixels, prompts, masks, clicks)

    def _canvas(self, picture: Picture, placement: Placement) -> Tensor:
        pixels = picture.pixels()
        canvas = placement.place(pixels)
        if self.settings.method_spec.brightens:
            # Exposure is decided on the whole picture, as it is at inference, and not on the crop.
            canvas[:3] = curve_of(pixels)[canvas[:3].long()]
        return canvas

    def _choose_objects(
        self, targets: Targets, placement: Placement, draws: Draws
    ) -> tuple[list[ObjectPrompt], list[NDArray[np.uint8]]]:
        loose_share = self.settings.protocol_spec.loose_box_share
        prompts, masks = [], []
        for instance in draws.sample(targets.objects, self.settings.instances):
            is_loose = loose_share > 0 and draws.uniform() < loose_share
            prompts.append(draw_prompt(instance.rle, placement, draws, _BOX_JITTER if is_loose else 0))
            masks.append(placement.coverage(instance.mask(), self.loss_size))
        return prompts, masks

    def _collate(self, pairs: list[_Pair], kind: str) -> Batch:
        prompts = [prompt for pair in pairs for prompt in pair.prompts]
        pair_indices = [index for index, pair in enumerate(pairs) for _ in pair.prompts]
        masks = np.array([mask for pair in pairs for mask in pair.masks], np.uint8)
        return Batch(
            canvases=torch.stack([pair.clean for pair in pairs] + [pair.relit for pair in pairs]),
            keys=[*(pair.clean_key for pair in pairs), *(pair.relit_key for pair in pairs)],
            valid_pixels=torch.from_numpy(np.array([pair.valid_pixels for pair in pairs])),
            kind=kind,
            prompts=make_prompts(prompts, kind, self.settings.protocol_spec),
            pair_indices=torch.tensor(pair_indices, dtype=torch.long),
            targets=torch.from_numpy(masks.reshape(-1, self.loss_size, self.loss_size)),
            clicks=torch.tensor([pair.clicks for pair in pairs]),
        )
