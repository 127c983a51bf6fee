"""The records that pass between sources, shards and the trainer."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plap.errors import BadInput
from plap.pictures.codecs import Picture
from plap.pictures.limits import check_instance_count
from plap.pictures.masks import Rle

CLEAN = "clean"
"""The condition of a sample's own image; every other condition is a severity's name."""


@dataclass(frozen=True, slots=True)
class Instance:
    category: str
    rle: Rle
    is_crowd: bool = False

    def mask(self) -> NDArray[np.bool_]:
        """H x W bool."""
        return self.rle.decode()


@dataclass(frozen=True, slots=True)
class Variant:
    """The sample's scene under other light."""

    severity: str
    image: Picture
    lighting: dict[str, Any]
    """A recipe, `{"operations": [...]}`, or the lighting config of a render."""
    index: int = 0
    """Counts the sample's variants of this severity, from 0."""

    @property
    def operations(self) -> list[str]:
        """The names in its recipe; none for a render or a photograph."""
        is_recipe = self.lighting.keys() == {"operations"}
        return [operation["name"] for operation in self.lighting["operations"]] if is_recipe else []


@dataclass(frozen=True, slots=True, kw_only=True)
class Sample:
    """One source image with its instances and all its variants, mildest first."""

    id: str
    image: Picture
    width: int
    height: int
    instances: tuple[Instance, ...] = ()
    variants: tuple[Variant, ...] = ()
    ignore: Rle | None = None
    """Pixels that neither the loss nor the score counts."""
    metadata: dict[str, Any] = field(default_factory=dict)
    """What the source says of the image: its file name, id, licence, or lighting."""

    def __post_init__(self) -> None:
        check_instance_count(self.id, len(self.instances))
        for rle in [self.ignore, *(instance.rle for instance in self.instances)]:
            if rle and (rle.width, rle.height) != (self.width, self.height):
                raise BadInput(
                    "mask of another size",
                    f"{self.id} is {self.width}×{self.height} but has a {rle.width}×{rle.height} mask",
                )

    @property
    def stored_pictures(self) -> list[Picture]:
        """The clean picture, and the variants that are more than a recipe."""
        return [self.image, *(variant.image for variant in self.variants if variant.image.is_stored)]

    @property
    def objects(self) -> list[Instance]:
        """The instances that are trained on and scored: all but the crowds."""
        return [instance for instance in self.instances if not instance.is_crowd]


@dataclass(frozen=True, slots=True)
class Category:
    id: int
    """From 1. The id in COCO-JSON shards."""
    name: str
    source_ids: tuple[str, ...] = ()
    """What the source's annotation file calls it."""


def number_categories(names: list[str]) -> list[Category]:
    return [Category(number, name) for number, name in enumerate(dict.fromkeys(names), 1)]
