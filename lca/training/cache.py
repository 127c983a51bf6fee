"""The frozen blocks' output for a picture never changes, so a run that meets the picture again keeps it."""

import gc
import os
from collections.abc import Collection, Hashable

import torch
from torch import Tensor

from lca.hardware import Hardware, moved
from lca.modeling.backbones.base import Activations, Backbone
from plap.memory import host_memory

_GPU_RESERVE = 14 * 2**30  # This many bytes are left to training itself.
_WORTH_THE_GPU = 8 * 2**30


class ActivationCache:
    """It lives for one run, in which the weights, size, precision and shards are fixed; a key names the picture.

    Nothing is evicted: under a shuffle, any full cache is hit equally often.
    """

    def __init__(self, backbone: Backbone, hardware: Hardware, gigabytes: float | None) -> None:
        """By default it takes what a large GPU has to spare, or else a part of the machine's memory."""
        self.backbone, self.device = backbone, hardware.device
        self.free_memory = 0
        if hardware.is_cuda:  # An earlier run in this process would count against this one.
            gc.collect()
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(self.device)
            self.free_memory = torch.cuda.mem_get_info(self.device)[0]
        spare = self.free_memory - _GPU_RESERVE
        # A Mac's GPU has no memory of its own, so there the cache and the training share the host's.
        share = 1 / 8 if self.device.type == "mps" else 1 / 4
        host = share * host_memory() / int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        usual = spare if spare >= _WORTH_THE_GPU else host
        self.budget = usual if gigabytes is None else gigabytes * 1e9
        self.home = self.device if self.budget <= spare else torch.device("cpu")
        # Kernels round differently at each batch size. One picture at a time keeps a CPU's runs exactly repeatable,
        # and a GPU's are not in any case. A few fixed sizes keep down the number of shapes to compile.
        self.chunk_sizes = (4, 2, 1) if hardware.is_cuda else (1,)
        self.size = 0
        self._entries: dict[Hashable, Activations] = {}

    def fetch(self, canvases: Tensor, keys: list[Hashable], positions: Collection[int]) -> Activations:
        """`Backbone.activations` for a batch. A key must always be asked for at the same positions."""
        if not positions:
            return {}
        found = {key: self._entries[key] for key in keys if key in self._entries}
        missing = list({key: row for row, key in enumerate(keys) if key not in found}.values())
        while missing:
            size = next(size for size in self.chunk_sizes if size <= len(missing))
            rows, missing = missing[:size], missing[size:]
            computed = self.backbone.activations(torch.stack([canvases[row] for row in rows]), positions)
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
