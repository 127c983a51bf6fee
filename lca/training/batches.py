"""The pairs and prompts of each step. They follow from the seed, the epoch and the position alone."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from lca.data.prompts import KINDS, draw_cues, make_prompts
from lca.hardware import moved
from lca.modeling.placement import Framing
from lca.modeling.segmenter import Prompts
from lca.settings import TrainSettings
from plap.records import Sample
from plap.seeding import Draws
from plap.shards.reader import ShardSet

_LOOSE_SHARE, _LOOSENESS = 0.25, 0.08  # people and detectors do not draw tight boxes


class Batch(NamedTuple):
    canvases: Tensor
    """2B x 4 x S x S uint8: B clean pictures, then a variant of each."""
    keys: list[str]
    """Names each of those pictures within the run."""
    counted: Tensor
    """B x L x L uint8: how much of each cell is neither padding nor void."""
    kind: str
    prompts: Prompts
    owners: Tensor
    """N: the pair that each prompt belongs to."""
    targets: Tensor
    """N x L x L uint8: how much of each cell the object covers."""

    def to(self, device: torch.device) -> "Batch":
        tensors = ("canvases", "counted", "owners", "targets")
        there: dict[str, Any] = {name: moved(getattr(self, name), device) for name in tensors}
        return self._replace(prompts=self.prompts.to(device), **there)


def shuffled(rows: NDArray[np.int64], seed: int, epoch: int) -> NDArray[np.int64]:
    # RandomState's streams, unlike Generator's, are the same in every NumPy version.
    shuffler = np.random.RandomState(Draws("order", seed, epoch).below(2**32))
    return rows[shuffler.permutation(len(rows))]


class Batches:
    """Call it with a step for this process's share of that step's batch."""

    def __init__(
        self,
        sets: list[ShardSet],
        rows: NDArray[np.int64],
        settings: TrainSettings,
        framing: Framing,
        *,
        steps: int,
        batch_size: int,
        share: slice = slice(None),
    ) -> None:
        """`rows` is R x 2: a set's number and a sample's index in it."""
        self.sets, self.rows, self.settings, self.framing = sets, rows, settings, framing
        self.steps, self.batch_size, self.share = steps, batch_size, share
        # Masks are compared on this grid: the logits' own at 1024 px, and a finer one for small inputs.
        self.loss_size = min(256, framing.canvas // 2)
        self._order = -1, rows

    def __call__(self, step: int) -> Batch:
        settings, kinds = self.settings, KINDS[self.settings.protocol]
        clean, varied, clean_keys, varied_keys, counted, cues, owners, targets = ([] for _ in range(8))
        for owner, position in enumerate(range(step * self.batch_size, (step + 1) * self.batch_size)[self.share]):
            epoch, place = divmod(position, len(self.rows))
            number, index = self._shuffled(epoch)[place].tolist()
            sample = self.sets[number][index]
            draws = Draws("pair", settings.seed, epoch, place)
            variant = self._choose_variant(sample, step, draws)

            clean.append(self.framing.place(sample.image.pixels()))
            varied.append(clean[-1] if variant is None else self.framing.place(sample.variants[variant].image.pixels()))
            clean_keys.append(f"{number}/{index}")
            varied_keys.append(f"{number}/{index}/{variant}")
            kept = ~sample.ignore.decode() if sample.ignore else np.ones((1, 1), bool)
            counted.append(self._coverage(kept, sample))
            for instance in draws.sample(sample.objects, settings.instances):
                loose = settings.protocol == "standard" and draws.uniform() < _LOOSE_SHARE
                cues.append(draw_cues(instance.rle, self.framing, draws, _LOOSENESS * loose))
                owners.append(owner)
                targets.append(self._coverage(instance.mask(), sample))
        # One kind of prompt a step makes one decoder batch.
        kind = kinds[step % len(kinds)]
        return Batch(
            torch.stack(clean + varied),
            clean_keys + varied_keys,
            torch.from_numpy(np.array(counted)),
            kind,
            make_prompts(cues, kind, settings.protocol),
            torch.tensor(owners, dtype=torch.long),
            torch.from_numpy(np.array(targets, np.uint8).reshape(-1, self.loss_size, self.loss_size)),
        )

    def _shuffled(self, epoch: int) -> NDArray[np.int64]:
        if self._order[0] != epoch:
            self._order = epoch, shuffled(self.rows, self.settings.seed, epoch)
        return self._order[1]

    def _choose_variant(self, sample: Sample, step: int, draws: Draws) -> int | None:
        """The curriculum: the mildest level at first, then one more at even intervals."""
        levels = list(dict.fromkeys(variant.severity for variant in sample.variants))
        ramp = self.settings.curriculum * self.steps
        reached = levels[: 1 + int((len(levels) - 1) * step / ramp)] if step < ramp else levels
        options = [number for number, variant in enumerate(sample.variants) if variant.severity in reached]
        return draws.choice(options) if options else None

    def _coverage(self, mask: NDArray[np.bool_], sample: Sample) -> NDArray[np.uint8]:
        """The mask on the loss grid, from 0 to 255, and 0 on the padding."""
        resized = self.framing.resized((sample.height, sample.width))
        height, width = (max(1, round(side * self.loss_size / self.framing.canvas)) for side in resized)
        grid = np.zeros((self.loss_size, self.loss_size), np.uint8)
        # Transposed, because masks are column-major.
        columns = Image.fromarray(mask.T.view(np.uint8) * np.uint8(255))
        grid[:height, :width] = np.asarray(columns.resize((height, width), Image.Resampling.BOX)).T
        return grid
