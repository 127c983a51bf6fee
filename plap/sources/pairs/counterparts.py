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
from plap.pictures.codecs import Picture
from plap.pictures.headers import Header, read_header
from plap.pictures.reading import ReadOptions, read_photo
from plap.records import Sample, Variant
from plap.sources.base import Dropped, Item, Source


@dataclass(frozen=True)
class Counterpart:
    severity: str
    path: Path
    lighting: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class PairOptions:
    read: Callable[[Path, ReadOptions], Picture] = read_photo
    trust_rotation: bool = False
    """Accept a counterpart whose EXIF rotation differs from its reference's."""
    check_alignment: bool = False


@dataclass(frozen=True)
class PairedItem(Item):
    reference: Item
    counterparts: tuple[Counterpart, ...]
    """Mildest first."""
    pairing: PairOptions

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
            if undecided and not self.pairing.trust_rotation:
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
            picture = self.pairing.read(counterpart.path, options)
            if self.pairing.check_alignment and (fault := misalignment(sample.image.pixels(), picture.pixels())):
                raise BadInput(
                    "pair that does not align",
                    f"against {self.files[0]}, {counterpart.path} {fault}. If the two do align, pass "
                    "--no-check-alignment",
                )
            variants.append(Variant(counterpart.severity, picture, counterpart.lighting, seen[counterpart.severity]))
            seen[counterpart.severity] += 1
        return replace(sample, variants=tuple(variants))


def with_counterparts(
    source: Source, counterparts: dict[str, list[Counterpart]], levels: Iterable[str], options: PairOptions
) -> Source:
    """Each item with the counterparts listed under its id. `levels` orders the names that are the user's own."""
    met = [counterpart.severity for listed in counterparts.values() for counterpart in listed]
    severities = mildest_first([*levels, *met])
    items = []
    for item in source.items:
        listed = sorted(counterparts.get(item.id, []), key=lambda counterpart: severities.index(counterpart.severity))
        files = (*item.files, *(counterpart.path for counterpart in listed))
        items.append(PairedItem(item.id, files, item, tuple(listed), options))
    most_variants = max(map(len, counterparts.values()), default=0)
    return replace(source, items=items, severities=severities, most_variants=most_variants)
