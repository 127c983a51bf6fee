"""Randomness that depends only on a key: never on order, process or NumPy's version."""

import hashlib
import json
import math
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


class Draws:
    """A stream of numbers: draw n is the first 53 bits of SHA-256(SHA-256(key as JSON), n)."""

    def __init__(self, *key: str | int) -> None:
        self._key = hashlib.sha256(json.dumps(key).encode()).digest()
        self._count = 0

    def bits(self) -> int:
        """53 random bits, which any JSON reader keeps exactly."""
        digest = hashlib.sha256(self._key + self._count.to_bytes(8, "big")).digest()
        self._count += 1
        return int.from_bytes(digest[:8], "big") >> 11

    def uniform(self, low: float = 0.0, high: float = 1.0) -> float:
        return low + (high - low) * self.bits() / 2**53

    def log_uniform(self, low: float, high: float) -> float:
        return low * math.pow(high / low, self.uniform())

    def below(self, count: int) -> int:
        return (self.bits() * count) >> 53

    def choice(self, options: Sequence[T]) -> T:
        if len(options) == 1:  # The draw is spent, but it need not be computed.
            self._count += 1
            return options[0]
        return options[self.below(len(options))]

    def sample(self, options: Sequence[T], count: int) -> list[T]:
        """Up to `count` of the options, in random order and without repeats."""
        pool = list(options)
        count = min(count, len(pool))
        for place in range(count):
            other = place + self.below(len(pool) - place)
            pool[place], pool[other] = pool[other], pool[place]
        return pool[:count]
