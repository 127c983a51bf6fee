"""The frozen blocks' output for a picture never changes, so a run that meets the picture again keeps it."""

import gc
import os
from collections.abc import Collection, Hashable

import torch
from torch import Tensor

from lca.hardware import Hardware, host_memory, moved
from lca.modeling.backbones.base import Activations, Backbone

_GPU_RESERVE = 14 * 2**30  # This many bytes are left to training itself.
_WORTH_THE_GPU = 8 * 2**30


class ActivationCache:
    """It lives for one run, in which the weights, size, precision and shards are fixed; a key names the picture.

    Nothing is evicted: under a shuffle, any full cache is hit equally often.
    """

    def __init__(self, backbone: Backbone, hardware: Hardware, gigabytes: float | None) -> None:
        """By default it takes what a large GPU has to spare, or else a quarter of the machine's memory."""
        self.backbone, self.device = backbone, hardware.device
        self.free_memory = 0
        if hardware.is_cuda:  # An earlier run in this process would count against this one.
            gc.collect()
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(self.device)
            self.free_memory = torch.cuda.mem_get_info(self.device)[0]
        spare = self.free_memory - _GPU_RESERVE
        host = host_memory() / 4 / int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        usual = spare if spare >= _WORTH_THE_GPU else host
        self.budget = usual if gigabytes is None else gigabytes * 1e9
        self.home = self.device if self.budget <= spare else torch.device("cpu")
        # Kernels round differently at each batch size. A fixed one makes cached and fresh results equal.
        self.chunk = 4 if hardware.is_cuda else 1
        self.size = 0
        self._entries: dict[Hashable, Activations] = {}

    def fetch(self, canvases: Tensor, keys: list[Hashable], positions: Collection[int]) -> Activations:
        """`Backbone.activations` for a batch. A key must always be asked for at the same positions."""
        if not positions:
            return {}
        found = {key: self._entries[key] for key in keys if key in self._entries}
        missing = list({key: row for row, key in enumerate(keys) if key not in found}.values())
        for start in range(0, len(missing), self.chunk):
            rows = missing[start : start + self.chunk]
            padding = [rows[-1]] * (self.chunk - len(rows))
            filled = torch.stack([canvases[row] for row in rows + padding])
            computed = self.backbone.activations(filled, positions)
            for place, row in enumerate(rows):
                found[keys[row]] = {position: tensor[place] for position, tensor in computed.items()}
                self._keep(keys[row], found[keys[row]])
        return {
            position: torch.stack([moved(found[key][position], self.device) for key in keys]) for position in positions
        }

    def _keep(self, key: Hashable, entry: Activations) -> None:
        size = sum(tensor.nbytes for tensor in entry.values())
        if self.home.type == "cuda":  # A large batch or backbone may need more than the reserve.
            training = torch.cuda.max_memory_allocated(self.device) - self.size
            self.budget = min(self.budget, self.free_memory - 1.5 * training)
        if self.size + size <= self.budget:
            self._entries[key] = {position: tensor.to(self.home, copy=True) for position, tensor in entry.items()}
            self.size += size
