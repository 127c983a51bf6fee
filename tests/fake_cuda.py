"""A GPU that holds no data. Its tensors are PyTorch's fake ones, which check devices, shapes and types as CUDA does."""

import sys
from contextlib import contextmanager

import pytest
import torch
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.overrides import TorchFunctionMode

from lca.hardware import Hardware

CUDA = torch.device("cuda", 0)
_READS = {"cpu", "tolist", "item", "__bool__", "__float__"}


class _Transfers(TorchFunctionMode):
    """Whatever is sent to CUDA or made there becomes fake, and whatever is read back is filled with ones."""

    def __init__(self):
        super().__init__()
        self.fake_mode = FakeTensorMode(allow_non_fake_inputs=True)
        self.calls = set()

    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = options or {}, getattr(function, "__name__", "")
        if arguments and isinstance(arguments[0], FakeTensor):
            self.calls.add(name)
            if name in _READS:
                return function(torch.ones(arguments[0].shape, dtype=arguments[0].dtype), *arguments[1:], **options)
        devices = [own for own in (*arguments, options.get("device")) if isinstance(own, torch.device)]
        if CUDA in devices and name in ("tensor", "as_tensor"):
            return self._send(function(*arguments, **options | {"device": None}))
        if CUDA in devices and name == "to" and not isinstance(arguments[0], FakeTensor):
            on_cpu = [torch.device("cpu") if isinstance(own, torch.device) else own for own in arguments]
            return self._send(function(*on_cpu, **{key: options[key] for key in options if key != "device"}))
        if CUDA in devices or (name == "new_tensor" and isinstance(arguments[0], FakeTensor)):
            with self.fake_mode:
                return function(*arguments, **options)
        return function(*arguments, **options)

    def _send(self, tensor):
        with self.fake_mode:
            return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=CUDA)


def _convert(module, function, recurse=True):
    """`Module.to`, which cannot put fake data into the parameters that a module has, with new parameters."""
    for inner in module.modules():
        for name, old in list(inner.named_parameters(recurse=False)):
            setattr(inner, name, torch.nn.Parameter(function(old.detach()), old.requires_grad))
        for name, old in list(inner.named_buffers(recurse=False)):
            setattr(inner, name, function(old))
    return module


@contextmanager
def fake_cuda(dtype, capability=(9, 0)):
    """Every command runs on the fake GPU. Yields the names of the functions that were called on its tensors."""
    hardware = Hardware(CUDA, dtype, workers=0)
    answers = {
        "get_device_name": "a fake GPU",
        "get_device_capability": capability,
        "is_bf16_supported": True,
        "mem_get_info": (80 * 2**30,) * 2,
        "max_memory_allocated": 0,
        "reset_peak_memory_stats": None,
        "empty_cache": None,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, answer in answers.items():
            patch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
        patch.setattr(torch.nn.Module, "_apply", _convert)
        patch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
        for name, module in list(sys.modules.items()):
            if name.startswith("lca.") and hasattr(module, "choose_hardware"):
                patch.setattr(module, "choose_hardware", lambda *_, **__: hardware)
        with _Transfers() as transfers:
            yield transfers.calls
