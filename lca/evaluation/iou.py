"""From logits to IoUs, at the size that the protocol says."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lca.data.targets import Targets
from lca.hardware import Hardware, moved
from lca.modeling.placement import Placement
from lca.protocols import Protocol
from plap.pictures.masks import Rle

_MOST_PIXELS_KEPT = 2**29


class IouScorer:
    """Compares predicted masks with one sample's targets, within the window that the model saw."""

    def __init__(self, targets: Targets, placement: Placement, protocol: Protocol, hardware: Hardware) -> None:
        self.placement, self.protocol, self.device = placement, protocol, hardware.device
        self.objects, self.ignore = targets.objects, targets.ignore
        self.size = protocol.iou_size or placement.source.size
        self.is_whole_picture = self.size == targets.size == placement.source.size
        self.picture_size = targets.size
        # A GPU wants large batches, and a CPU wants them to stay in its caches.
        most_pixels = 2**27 if hardware.is_cuda else 2**22
        self.chunk = max(1, most_pixels // max(self.size[0] * self.size[1], placement.canvas**2))

    def chunks(self) -> list[slice]:
        """The objects, in batches that fit."""
        return [slice(start, start + self.chunk) for start in range(0, len(self.objects), self.chunk)]

    def masks(self, logits: Tensor) -> Tensor:
        """N x h x w bool, at the size at which they are compared."""
        return self.placement.restore(logits, self.size)[:, 0] > 0

    def ious(self, masks: Tensor, rows: slice) -> Tensor:
        """The IoU of each mask with its object in `rows`."""
        if self._all_truths is None:
            truths = self._draw([instance.rle for instance in self.objects[rows]])
        else:
            truths = self._all_truths[rows]
        intersection, union = masks & truths, masks | truths
        if self._valid_pixels is not None:
            intersection, union = intersection & self._valid_pixels, union & self._valid_pixels
        return _count(intersection) / _count(union).clamp(min=1)

    def ious_of(self, masks: list[Rle]) -> list[float]:
        """The same for one finished mask of each object."""
        if self.is_whole_picture and not self.ignore:  # Run lengths are compared without being drawn.
            return [mask.iou(truth.rle) for mask, truth in zip(masks, self.objects, strict=True)]
        return torch.cat([self.ious(self._draw(masks[rows]), rows) for rows in self.chunks()]).tolist()

    def run_lengths(self, logits: Tensor, masks: Tensor) -> list[str]:
        """The masks over the whole picture at its own size, as RLE counts."""
        if not self.is_whole_picture:
            rows, columns = self.placement.source.slices
            masks = masks.new_zeros(len(masks), *self.picture_size)
            masks[:, rows, columns] = self.placement.restore(logits)[:, 0] > 0
        return [Rle.from_mask(transposed.T).counts for transposed in masks.mT.contiguous().cpu().numpy()]

    @cached_property
    def _all_truths(self) -> Tensor | None:
        fits = len(self.objects) * self.size[0] * self.size[1] <= _MOST_PIXELS_KEPT
        return self._draw([instance.rle for instance in self.objects]) if fits else None

    @cached_property
    def _valid_pixels(self) -> Tensor | None:
        return ~self._draw([self.ignore]) if self.ignore else None

    def _draw(self, masks: list[Rle]) -> Tensor:
        # Decoded masks are column-major, so they travel transposed and are turned on the device.
        windows = np.stack([rle.decode()[self.placement.source.slices].T for rle in masks])
        transposed = moved(torch.from_numpy(windows), self.device)
        if self.size != self.placement.source.size:
            transposed = F.interpolate(transposed[None].byte(), self.size[::-1], mode="nearest-exact")[0].bool()
        return transposed.mT.contiguous()


def _count(masks: Tensor) -> Tensor:
    return masks.flatten(1).view(torch.uint8).sum(1, dtype=torch.int32)
