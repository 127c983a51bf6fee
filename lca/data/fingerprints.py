"""Fingerprints of the pictures that a run saw, so that a score on them is not taken for a held-out one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from lca.data.prefetch import prefetch
from lca.hardware import Hardware
from plap.pictures.metadata import strip_metadata
from plap.pictures.similarity import SIGNATURE_LENGTH, signature_of
from plap.progress import Progress
from plap.shards.reader import ShardSet

_MOST_DIFFERING_BITS = 12
_ROWS_AT_A_TIME = 256
_WORTH_A_PROGRESS_BAR = 500


class Fingerprint(NamedTuple):
    """Of one sample."""

    id: str
    hashes: list[bytes]
    """Of its clean picture and of each variant, less their metadata."""
    look: bytes
    """The signs of the clean picture's signature, which survive resizing and compression."""


class Overlap(NamedTuple):
    """The ids of the samples that a run has seen."""

    identical: list[str]
    similar: list[str]


class Fingerprints(msgspec.Struct, frozen=True):
    """Of many samples, packed for a checkpoint. They hold no names."""

    hashes: bytes
    looks: bytes

    @classmethod
    def of(cls, samples: Sequence[Fingerprint]) -> Self:
        hashes = {digest for sample in samples for digest in sample.hashes}
        return cls(b"".join(sorted(hashes)), b"".join(sorted({sample.look for sample in samples})))

    def overlap(self, samples: Sequence[Fingerprint]) -> Overlap:
        seen = {self.hashes[start : start + 8] for start in range(0, len(self.hashes), 8)}
        identical = [sample.id for sample in samples if seen.intersection(sample.hashes)]
        others = [sample for sample in samples if seen.isdisjoint(sample.hashes) and any(sample.look)]
        seen_looks = _signs(self.looks)
        similar = []
        for start in range(0, len(others), _ROWS_AT_A_TIME):
            some = others[start : start + _ROWS_AT_A_TIME]
            agreement = _signs(b"".join(sample.look for sample in some)) @ seen_looks.T
            differing_bits = (SIGNATURE_LENGTH - agreement.max(1)) / 2
            similar += [
                sample.id for sample, bits in zip(some, differing_bits, strict=True) if bits <= _MOST_DIFFERING_BITS
            ]
        return Overlap(identical, similar)


def _signs(looks: bytes) -> NDArray[np.float32]:
    bits = np.unpackbits(np.frombuffer(looks, np.uint8)).reshape(-1, SIGNATURE_LENGTH)
    return 2 * bits.astype(np.float32) - 1


@dataclass(frozen=True)
class _Fingerprinter:
    shards: ShardSet

    def __call__(self, position: int) -> Fingerprint:
        sample = self.shards[position]
        pictures = [sample.image, *(variant.image for variant in sample.variants)]
        hashes = [xxhash.xxh3_64_digest(strip_metadata(picture.data)) for picture in pictures]
        return Fingerprint(sample.id, hashes, np.packbits(signature_of(sample.image.data) > 0).tobytes())


def take_fingerprints(
    shards: ShardSet, positions: Sequence[int], hardware: Hardware, progress: Progress
) -> list[Fingerprint]:
    """Under torchrun each process takes a share and all get the whole."""
    share = positions[hardware.rank :: hardware.world_size]
    found = []
    for fingerprint in prefetch(_Fingerprinter(shards), share, hardware):
        found.append(fingerprint)
        if len(share) >= _WORTH_A_PROGRESS_BAR:
            progress("Fingerprinting", len(found), len(share))
    return [fingerprint for part in hardware.gather(found) for fingerprint in part]
