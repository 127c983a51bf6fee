"""Which sample and variant each place in a run has. They follow from the seed, the epoch and the position alone."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lca.settings import TrainSettings
from plap.records import Sample
from plap.seeding import Draws
from plap.shards.reader import ShardSet


class Example(NamedTuple):
    """One use of a sample in a run."""

    set_number: int
    sample_index: int
    sample: Sample
    variant: int | None
    """None if the sample has no variants."""
    draws: Draws
    """For whatever else is random in this use."""


def shuffled(rows: NDArray[np.int64], seed: int, epoch: int) -> NDArray[np.int64]:
    # RandomState's streams, unlike Generator's, are the same in every NumPy version.
    shuffler = np.random.RandomState(Draws("order", seed, epoch).below(2**32))
    return rows[shuffler.permutation(len(rows))]


@dataclass
class Order:
    sets: list[ShardSet]
    rows: NDArray[np.int64]
    """R x 2: a set's number and a sample's index in it."""
    settings: TrainSettings
    steps: int
    batch_size: int
    rank: int = 0
    world_size: int = 1

    def __post_init__(self) -> None:
        self._epoch, self._shuffled = -1, self.rows

    def examples(self, step: int) -> list[Example]:
        """This process's share of a step."""
        positions = range(step * self.batch_size, (step + 1) * self.batch_size)
        return [self._example(position, step) for position in positions[self.rank :: self.world_size]]

    def _example(self, position: int, step: int) -> Example:
        epoch, place = divmod(position, len(self.rows))
        if epoch != self._epoch:
            self._epoch, self._shuffled = epoch, shuffled(self.rows, self.settings.seed, epoch)
        set_number, sample_index = self._shuffled[place].tolist()
        sample = self.sets[set_number][sample_index]
        draws = Draws("pair", self.settings.seed, epoch, place)
        return Example(set_number, sample_index, sample, self._choose_variant(sample, step, draws), draws)

    def _choose_variant(self, sample: Sample, step: int, draws: Draws) -> int | None:
        """The curriculum: the mildest level at first, then one more at even intervals."""
        levels = list(dict.fromkeys(variant.severity for variant in sample.variants))
        ramp = self.settings.curriculum * self.steps
        if step < ramp:
            levels = levels[: 1 + int((len(levels) - 1) * step / ramp)]
        options = [number for number, variant in enumerate(sample.variants) if variant.severity in levels]
        return draws.choice(options) if options else None
