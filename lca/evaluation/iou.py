"""From logits to IoUs, at the size that the protocol says."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lca.hardware import Hardware, moved
from lca.modeling.placement import Framing, Size
from plap.pictures.masks import Rle
from plap.records import Sample

PAPER_SIZE = (256, 256)


class Judge:
    """Compares predictions with one sample's objects, as the protocol says."""

    def __init__(self, sample: Sample, framing: Framing, protocol: str, hardware: Hardware) -> None:
        self.framing, self.device = framing, hardware.device
        self.objects = sample.objects
        self.picture_size: Size = (sample.height, sample.width)
        self.size = PAPER_SIZE if protocol == "paper" else self.picture_size
        self.kept = ~self.placed([sample.ignore]) if sample.ignore else None
        # A card wants large batches; a processor wants them to stay in its caches.
        most_pixels = 2**27 if hardware.is_cuda else 2**22
        self.chunk = max(1, most_pixels // max(self.size[0] * self.size[1], self.framing.canvas**2))

    @cached_property
    def _truths(self) -> Tensor | None:
        fits = len(self.objects) * self.size[0] * self.size[1] <= 2**29
        return self.placed([instance.rle for instance in self.objects]) if fits else None

    def chunks(self) -> list[slice]:
        return [slice(start, start + self.chunk) for start in range(0, len(self.objects), self.chunk)]

    def masks(self, logits: Tensor) -> Tensor:
        return self.framing.restore(logits, self.size)[:, 0] > 0

    def ious(self, found: Tensor, rows: slice) -> Tensor:
        truth = self._truths[rows] if self._truths is not None else self.placed([o.rle for o in self.objects[rows]])
        both, either = found & truth, found | truth
        if self.kept is not None:
            both, either = both & self.kept, either & self.kept
        return _count(both) / _count(either).clamp(min=1)

    def ious_of(self, masks: list[Rle]) -> list[float]:
        """Of one finished mask for each object."""
        if self.size == self.picture_size and self.kept is None:  # Run lengths are compared without being drawn.
            return [mask.iou(truth.rle) for mask, truth in zip(masks, self.objects, strict=True)]
        return torch.cat([self.ious(self.placed(masks[rows]), rows) for rows in self.chunks()]).tolist()

    def encoded(self, logits: Tensor, found: Tensor) -> list[str]:
        if self.size != self.picture_size:
            found = self.framing.restore(logits, self.picture_size)[:, 0] > 0
        return [Rle.from_mask(columns.T).counts for columns in found.mT.contiguous().cpu().numpy()]

    def placed(self, masks: list[Rle]) -> Tensor:
        columns = moved(torch.from_numpy(np.stack([rle.decode().T for rle in masks])), self.device)
        if self.size != self.picture_size:
            columns = F.interpolate(columns[None].byte(), self.size, mode="nearest-exact")[0].bool()
        return columns.mT.contiguous()


def _count(masks: Tensor) -> Tensor:
    return masks.flatten(1).view(torch.uint8).sum(1, dtype=torch.int32)
