"""Variants that exist as files, rendered or photographed, instead of being drawn from a recipe."""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from plap.errors import BadInput
from plap.lighting.levels import mildest_first
from plap.pictures.alignment import misalignment
from plap.pictures.reading import Header, ReadOptions, read_header, read_photo
from plap.records import Picture, Sample, Variant
from plap.shards.reader import ShardSet
from plap.sources.base import Dropped, Item, Source
from plap.writing.output import Output
from plap.writing.workers import Workers


@dataclass(frozen=True)
class Counterpart:
    severity: str
    path: Path
    lighting: dict[str, Any]


@dataclass(frozen=True)
class PairedItem(Item):
    reference: Item
    counterparts: tuple[Counterpart, ...]
    """Mildest first."""
    read: Callable[[Path, ReadOptions], Picture]
    trust_rotation: bool
    check_alignment: bool

    @property
    def scene(self) -> str:
        return self.reference.scene

    def labels(self) -> bytes:
        return (
            self.reference.labels()
            + json.dumps([[counterpart.severity, counterpart.lighting] for counterpart in self.counterparts]).encode()
        )

    def check(self) -> dict[Path, Header]:
        return self.reference.check() | self._counterpart_headers()

    def _counterpart_headers(self) -> dict[Path, Header]:
        header = read_header(self.files[0])
        headers = {counterpart.path: read_header(counterpart.path) for counterpart in self.counterparts}
        for path, other in headers.items():
            if (other.width, other.height) != (header.width, header.height):
                first, second = (f"{size.width}×{size.height}" for size in (other, header))
                raise BadInput("pair of different sizes", f"{path} is {first} and {self.files[0]} {second}")
            # A camera that points down tags the same framing differently from shot to shot.
            undecided = other.orientation != header.orientation and other.stored_size == header.stored_size
            if undecided and not self.trust_rotation:
                raise BadInput(
                    "pair with different EXIF rotations",
                    f"{path} and {self.files[0]}; give both one rotation or, if they align in an image "
                    "viewer, pass --exif-masks upright",
                )
        return headers

    def load(self, dropped: Dropped, options: ReadOptions) -> Sample:
        self._counterpart_headers()
        sample = self.reference.load(dropped, options)
        seen: Counter[str] = Counter()
        variants = []
        for counterpart in self.counterparts:
            picture = self.read(counterpart.path, options)
            if self.check_alignment and (fault := misalignment(sample.image.pixels(), picture.pixels())):
                raise BadInput(
                    "pair that does not align",
                    f"against {self.files[0]}, {counterpart.path} {fault}. If the two do align, pass "
                    "--no-check-alignment",
                )
            variants.append(Variant(counterpart.severity, picture, counterpart.lighting, seen[counterpart.severity]))
            seen[counterpart.severity] += 1
        return replace(sample, variants=tuple(variants))


def write_pairs(
    source: Source,
    counterparts: dict[str, list[Counterpart]],
    output: Output,
    workers: Workers,
    *,
    settings: dict[str, Any],
    levels: Iterable[str] = (),
    read: Callable[[Path, ReadOptions], Picture] = read_photo,
    trust_rotation: bool = False,
    check_alignment: bool = False,
) -> dict[str, ShardSet]:
    """Write each item with the counterparts listed under its id. `levels` orders names of the user's own."""
    severities = mildest_first(
        [*levels, *(counterpart.severity for listed in counterparts.values() for counterpart in listed)]
    )
    items = []
    for item in source.items:
        listed = sorted(counterparts.get(item.id, []), key=lambda counterpart: severities.index(counterpart.severity))
        items.append(
            PairedItem(
                item.id,
                (*item.files, *(counterpart.path for counterpart in listed)),
                item,
                tuple(listed),
                read,
                trust_rotation,
                check_alignment,
            )
        )
    return output.write(
        replace(source, items=items),
        workers,
        settings=settings | {"severity": severities},
        severities=severities,
        most_pictures=1 + max(map(len, counterparts.values()), default=0),
    )
