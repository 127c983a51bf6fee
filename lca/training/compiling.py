"""Compiling the parts of a training step, where a compiler is to be had."""

import logging
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

log = logging.getLogger("lca")

_MOST_SHAPES = 64  # SAM 2's blocks share their code but differ in shape, and each shape is a graph of its own.


def compiler_works(device: torch.device, backend: Any) -> bool:
    """Compile one small function, so that a missing compiler is said once and not for every block."""
    try:
        torch.compile(_probe, backend=backend)(torch.ones(8, device=device))
    except Exception as error:  # A missing C++ compiler, Triton or CUDA toolkit each fail in their own way.
        cause = next(iter(str(getattr(error, "inner_exception", error)).splitlines()), repr(error))
        log.warning("PyTorch cannot compile here, so training runs uncompiled, which is slower. (%s)", cause[:200])
        return False
    return True


def _probe(x: Tensor) -> Tensor:
    return x.sin() + 1


def recompile_allowance() -> AbstractContextManager[Any]:
    config: Any = torch.compiler.config
    if hasattr(config, "recompile_limit"):
        return config.patch(recompile_limit=_MOST_SHAPES)
    return torch._dynamo.config.patch(cache_size_limit=_MOST_SHAPES)  # Older releases have no public name for it.


def compile_with_dynamic_axis(function: Callable[..., Any], axes: Iterable[int], backend: Any) -> Callable[..., Any]:
    """Compile for any length of one axis of each positional argument, which is a tensor or a tuple of them.

    `dynamic=True` would make heights and widths symbolic too, and inductor cannot lower the decoder then.
    """
    compiled, axes = torch.compile(function, backend=backend, dynamic=False), list(axes)

    def call(*arguments: Any, **options: Any) -> Any:
        for argument, axis in zip(arguments, axes, strict=True):
            for tensor in argument if isinstance(argument, tuple) else [argument]:
                if tensor is not None:
                    # This is the documented way to mark one axis, and it has no public name.
                    torch._dynamo.maybe_mark_dynamic(tensor, axis)
        return compiled(*arguments, **options)

    return call
