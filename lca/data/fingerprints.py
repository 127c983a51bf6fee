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

_ALIKE = 0.93  # From this cosine between their signatures, two pictures are near-duplicates.
_FLAT = 0.03  # A smaller gradient than this has no sign.
_ROWS_AT_A_TIME = 256
_WORTH_A_PROGRESS_BAR = 500


class Fingerprint(NamedTuple):
    """The hashes and the signature of one sample's pictures."""

    id: str
    hashes: list[bytes]
    """The clean picture and each stored variant are hashed without their metadata."""
    signature: bytes
    """The clean picture's signature, coarsely, which survives resizing and compression."""


class Overlap(NamedTuple):
    """The ids of the samples that a run has seen."""

    identical: list[str]
    similar: list[str]


class Fingerprints(msgspec.Struct, frozen=True):
    """The fingerprints of many samples, packed for a checkpoint. They hold no names."""

    hashes: bytes
    signatures: bytes = msgspec.field(name="looks")

    @classmethod
    def of(cls, samples: Sequence[Fingerprint]) -> Self:
        hashes = {digest for sample in samples for digest in sample.hashes}
        return cls(b"".join(sorted(hashes)), b"".join(sorted({sample.signature for sample in samples})))

    def overlap(self, samples: Sequence[Fingerprint]) -> Overlap:
        seen = {self.hashes[start : start + 8] for start in range(0, len(self.hashes), 8)}
        identical = [sample.id for sample in samples if seen.intersection(sample.hashes)]
        others = [sample for sample in samples if seen.isdisjoint(sample.hashes)]
        seen_signatures = _unpack(self.signatures)
        similar = []
        for start in range(0, len(others), _ROWS_AT_A_TIME):
            some = others[start : start + _ROWS_AT_A_TIME]
            likeness = (_unpack(b"".join(sample.signature for sample in some)) @ seen_signatures.T).max(1)
            similar += [sample.id for sample, cosine in zip(some, likeness, strict=True) if cosine >= _ALIKE]
        return Overlap(identical, similar)


def _pack(signature: NDArray[np.float32]) -> bytes:
    """Two bits for each gradient: rising, falling or flat. Two pictures are not alike for being flat in one place."""
    return np.packbits([signature > _FLAT, signature < -_FLAT]).tobytes()


def _unpack(signatures: bytes) -> NDArray[np.float32]:
    """As unit vectors."""
    bits = np.unpackbits(np.frombuffer(signatures, np.uint8)).reshape(-1, 2, SIGNATURE_LENGTH).astype(np.float32)
    signs = bits[:, 0] - bits[:, 1]
    return signs / np.maximum(np.linalg.norm(signs, axis=1, keepdims=True), 1)


@dataclass(frozen=True)
class _Fingerprinter:
    shards: ShardSet

    def __call__(self, position: int) -> Fingerprint:
        sample = self.shards[position]
        hashes = [xxhash.xxh3_64_digest(strip_metadata(picture.data)) for picture in sample.stored_pictures]
        return Fingerprint(sample.id, hashes, _pack(signature_of(sample.image.data)))


def take_fingerprints(
    shards: ShardSet, positions: Sequence[int], hardware: Hardware, progress: Progress
) -> list[Fingerprint]:
    """Under torchrun each process takes a share and all get the whole."""
    share = hardware.share(positions)
    found = []
    for fingerprint in prefetch(_Fingerprinter(shards), share, hardware):
        found.append(fingerprint)
        if len(share) >= _WORTH_A_PROGRESS_BAR:
            progress("Fingerprinting", len(found), len(share))
    return [fingerprint for part in hardware.gather(found) for fingerprint in part]
