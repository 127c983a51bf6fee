"""A detector's batches: a window of each picture, clean or relit, with the box of every object in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_area, box_convert

from lca.hardware import moved
from lca.modeling.detector.classes import class_key
from lca.modeling.detector.detector import Sizing
from lca.modeling.exposure import brighten
from lca.modeling.windows import Size, Window, tile_size, window_sides
from lca.training.order import Example, Order
from plap.records import Instance
from plap.seeding import Draws

LEAST_WINDOW = 0.55
"""A window has between this share of each side and all of it."""
_LEAST_SHOWN = 0.25  # A window that shows less of a box than this does not show what it holds.

Labels = dict[str, Tensor]
"""As `transformers` takes them: N `class_labels`, and N x 4 `boxes` as centres and sizes from 0 to 1."""


class DetectorBatch(NamedTuple):
    images: Tensor
    """B x 3 x H x W uint8, each padded below and to the right."""
    inside: Tensor | None
    """B x H x W, which is False on the padding; None if there is none."""
    labels: list[Labels]
    seed: int
    """For the model's own randomness: dropout, and the noised boxes that some families train on."""

    def to(self, device: torch.device) -> "DetectorBatch":
        inside = None if self.inside is None else moved(self.inside, device)
        labels = [{name: moved(tensor, device) for name, tensor in of_image.items()} for of_image in self.labels]
        return DetectorBatch(moved(self.images, device), inside, labels, self.seed)


@dataclass
class DetectorBatches:
    """Call it with a step for this process's share of that step's batch."""

    order: Order
    sizing: Sizing
    """How a training window is resized."""
    full_sizing: Sizing
    """How a picture or a tile is resized when the detector is used."""
    classes: Sequence[str]

    def __post_init__(self) -> None:
        self._labels_by_key = {class_key(name): label for label, name in enumerate(self.classes)}

    def __call__(self, step: int) -> DetectorBatch:
        images, labels = zip(*map(self._example, self.order.examples(step)), strict=True)
        height, width = np.max([image.shape[1:] for image in images], axis=0).tolist()
        padded = torch.zeros(len(images), 3, height, width, dtype=torch.uint8)
        inside = torch.zeros(len(images), height, width, dtype=torch.bool)
        for row, image in enumerate(images):
            padded[row, :, : image.shape[1], : image.shape[2]] = image
            inside[row, : image.shape[1], : image.shape[2]] = True
        seed = Draws("step", self.order.settings.seed, step, self.order.rank).bits()
        return DetectorBatch(padded, None if inside.all() else inside, list(labels), seed)

    def _example(self, example: Example) -> tuple[Tensor, Labels]:
        sample, draws = example.sample, example.draws
        is_clean = draws.uniform() < self.order.settings.clean_share
        picture = sample.image if is_clean or example.variant is None else sample.variants[example.variant].image
        size = sample.height, sample.width
        # A large picture is detected in tiles of several sizes, so it is trained on at each of them.
        sides = window_sides(size, max(self.full_sizing.input_size(size)))
        window = _choose_window(size, tile_size(size, draws.choice(sides)) if len(sides) > 1 else size, draws)
        # Exposure is decided on the whole picture, as it is at inference.
        image = self.sizing.resize(brighten(picture.pixels())[window.slices])
        labels = self._labels(sample.objects, window)
        if draws.uniform() < 0.5:
            image = image.flip(2)
            labels["boxes"][:, 0] = 1 - labels["boxes"][:, 0]
        return image, labels

    def _labels(self, objects: list[Instance], window: Window) -> Labels:
        corners = torch.tensor([instance.rle.corners for instance in objects], dtype=torch.float32).view(-1, 4)
        origin, extent = torch.tensor([window.left, window.top] * 2), torch.tensor([window.width, window.height] * 2)
        whole = (corners - origin) / extent
        shown = whole.clamp(0, 1)
        is_shown = box_area(shown) > _LEAST_SHOWN * box_area(whole)
        classes = torch.tensor(
            [self._labels_by_key[class_key(instance.category)] for instance in objects], dtype=torch.long
        )
        return {"class_labels": classes[is_shown], "boxes": box_convert(shown[is_shown], "xyxy", "cxcywh")}


def _choose_window(size: Size, tile: Size, draws: Draws) -> Window:
    share = draws.uniform(LEAST_WINDOW, 1)
    height, width = (max(1, round(share * side)) for side in tile)
    return Window(draws.below(size[0] - height + 1), draws.below(size[1] - width + 1), height, width)
