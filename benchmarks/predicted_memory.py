"""The peak memory of a training step on a GPU, predicted without one: `python -m benchmarks.predicted_memory`.

The step runs at full size on fake CPU tensors, which have shapes but no data, and takes the GPU's route through
attention. The count is of live tensors, so it leaves out the allocator's slack and the driver's own memory.
"""

import tempfile
import weakref
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from segment_anything import sam_model_registry
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import plap
from lca.hardware import Hardware
from lca.modeling.backbones import attention, base, sam
from lca.settings import RunOptions, TrainSettings
from lca.training import segmenter_task
from lca.training.order import Order
from lca.training.selection import select_rows
from lca.training.trainer import PAIRS_PER_PROCESS

ROUTES = {
    "CUDA": (torch.bfloat16, True),
    "CUDA before Ampere, in bfloat16": (torch.bfloat16, False),
    "MPS": (torch.float32, False),
}
"""Each device's precision, and whether it has a fused attention kernel."""


class _LiveBytes(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.sizes, self.now, self.peak = {}, 0, 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **(options or {}))
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and id(storage := tensor.untyped_storage()) not in self.sizes:
                self.sizes[id(storage)] = storage.nbytes()
                self.now += storage.nbytes()
                weakref.finalize(storage, self._free, id(storage))
        self.peak = max(self.peak, self.now)
        return result

    def _free(self, key):
        self.now -= self.sizes.pop(key)


def predicted_gib(route: str, method: str) -> float:
    """For SAM ViT-B under the default settings, with every image giving as many objects as a step takes."""
    dtype, is_fused = ROUTES[route]
    settings, hardware = TrainSettings(method=method), Hardware(torch.device("cpu"), dtype)
    with torch.device("meta"):
        stock = sam_model_registry["vit_b"]()
    tiles = attention._attend_in_tiles
    with (
        tempfile.TemporaryDirectory() as scratch,
        mock.patch.object(base.Base, "of", lambda name, weights: base.Base(name, "")),
        mock.patch.object(sam, "read_sam", lambda path: stock.to_empty(device="cpu")),
        mock.patch.object(attention, "has_fused_kernel", lambda device, dtype: is_fused),
        mock.patch.object(attention, "_attend_in_tiles", lambda *parts, recompute: tiles(*parts, recompute=True)),
    ):
        (shards,) = plap.generate("demo", limit=12, severity="night", out=scratch, workers=1).values()
        data = select_rows([shards], None, settings)
        backbone = sam.SamBackbone("sam-vit-base", Path(scratch), settings.crop or settings.image_size).freeze(
            hardware.device, dtype
        )
        with mock.patch.object(segmenter_task, "load_backbone", lambda *_: backbone):
            task = segmenter_task.SegmenterTask(settings, data, "", hardware)
        crowded = np.array([(0, row) for row, key in enumerate(shards.index()) if key.objects >= settings.instances])
        order = Order([shards], crowded, settings, steps=1, batch_size=settings.batch_size or PAIRS_PER_PROCESS)
        batch = task.batches(order)(0)
        objective = task.objective(order, 0, RunOptions(cache_gb=0, compile=False))

        task.model.train()
        with FakeTensorMode(allow_non_fake_inputs=True) as fake, _LiveBytes() as live:
            loss = objective(tree_map_only(torch.Tensor, partial(fake.from_tensor, static_shapes=True), batch))["total"]
            torch.autograd.grad(loss, list(task.model.parameters()), allow_unused=True)
    frozen, trained = (sum(tensor.nbytes for tensor in part.state_dict().values()) for part in (backbone, task.model))
    # Each trained weight also has AdamW's two moments.
    return (live.peak + frozen + 3 * trained) / 2**30


if __name__ == "__main__":
    for route in ROUTES:
        figures = [f"{method} {predicted_gib(route, method):.1f} GiB" for method in ("lca+decoder", "night")]
        print(f"{route}: {', '.join(figures)}", flush=True)
