"""Where and in what precision the model runs, alone or as one of torchrun's processes."""

import atexit
import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import loky
import torch
import torch.distributed as dist

from lca.settings import PRECISIONS
from plap.errors import PlapError, require, require_choice

T = TypeVar("T")

log = logging.getLogger("lca")

_OUT_OF_MEMORY = re.compile(r"out of memory|Invalid buffer size|can't allocate memory|not enough memory")


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype
    workers: int | None = None
    rank: int = 0
    world_size: int = 1

    def __str__(self) -> str:
        name = torch.cuda.get_device_name(self.device) if self.is_cuda else self.device.type.upper()
        copies = f"{self.world_size} × " if self.world_size > 1 else ""
        return f"{copies}{name}, {str(self.dtype).removeprefix('torch.')}"

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    @property
    def is_first(self) -> bool:
        """The one process that writes files and prints."""
        return self.rank == 0

    def autocast(self) -> Any:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    @property
    def loader_workers(self) -> int:
        """On a CPU the model needs every core. Beside a GPU, the loader does."""
        if self.workers is not None:
            return self.workers
        cores = loky.cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        return max(1, min(12, cores - 1)) if self.is_cuda else 0

    def share(self, positions: Sequence[int]) -> Sequence[int]:
        """This process's part of some work, which `gather` then puts together."""
        return positions[self.rank :: self.world_size]

    def gather(self, value: T) -> list[T]:
        """Every process's value, by rank."""
        values = [value] * self.world_size
        if self.world_size > 1:
            dist.all_gather_object(values, value)
        return values

    def total(self, part: torch.Tensor) -> torch.Tensor:
        if self.world_size > 1:
            part = part.clone()
            dist.all_reduce(part)
        return part


def moved(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Only CUDA may copy in the background: MPS can read the source after it is freed."""
    return tensor.to(device, non_blocking=device.type == "cuda")


@contextmanager
def explaining_memory(advice: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        # Only CUDA has an error class for this. MPS and the CPU raise a plain RuntimeError.
        if not isinstance(error, torch.OutOfMemoryError) and not _OUT_OF_MEMORY.search(str(error)):
            raise
        raise PlapError(f"The device ran out of memory. {advice}") from error


def choose_hardware(
    device: str | None = None, precision: str = "auto", workers: int | None = None, *, distributed: bool = False
) -> Hardware:
    """CUDA, else MPS, else the CPU. With `distributed`, join torchrun's other processes if there are any."""
    require_choice("--precision", precision, PRECISIONS)
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    try:
        place = torch.device(device or next(kind for kind in available if available[kind]))
    except RuntimeError as error:
        raise PlapError(f"--device must be cuda, cuda:N, mps or cpu, not {device!r}.") from error
    require(available.get(place.type), f"PyTorch finds no {place.type} device on this machine.")
    if device is None and place.type == "cpu" and torch.cuda.device_count():
        log.warning(
            "PyTorch cannot use this computer's GPU, so the CPU is used. Its driver may be too old for this build."
        )
    if place.type == "cuda":
        place = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) if place.index is None else place.index)
        require(place.index < torch.cuda.device_count(), f"This machine has no {place}.")
        _check_architecture(place)
    dtype = _fastest_dtype(place) if precision == "auto" else getattr(torch, precision)
    if not distributed or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return Hardware(place, dtype, workers)
    if place.type == "cuda":
        torch.cuda.set_device(place)  # NCCL sends objects through the current device.
    if not dist.is_initialized():
        dist.init_process_group("nccl" if place.type == "cuda" else "gloo")
        # The group's threads can otherwise deadlock the interpreter's exit.
        atexit.register(dist.destroy_process_group)
    return Hardware(place, dtype, workers, dist.get_rank(), dist.get_world_size())


def _check_architecture(device: torch.device) -> None:
    """A wheel without code for this GPU installs and finds it, and then fails at the first kernel."""
    if torch.version.hip:
        return
    major, minor = torch.cuda.get_device_capability(device)
    built_for = torch.cuda.get_arch_list()
    for kind, built_major, built_minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(built_for)):
        # Machine code runs within its own generation, and PTX on anything later.
        is_not_newer = (int(built_major), int(built_minor)) <= (major, minor)
        if is_not_newer and (kind == "compute" or int(built_major) == major):
            return
    wheel = "cu126" if major < 10 else "cu128"
    raise PlapError(
        f"This PyTorch has no code for the {torch.cuda.get_device_name(device)} (sm_{major}{minor}), only for "
        f"{', '.join(built_for)}. Use --device cpu, or install a build that has:\n"
        f"  pip install --force-reinstall torch torchvision --index-url https://download.pytorch.org/whl/{wheel}"
    )


def _fastest_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.get_device_capability(device) >= (8, 0)
        return torch.bfloat16 if has_bfloat16 else torch.float16
    # Older releases of PyTorch cannot tell what a CPU has, and then it gets float32.
    abilities: Any = getattr(torch.cpu, "get_capabilities", dict)() if device.type == "cpu" else {}
    return torch.bfloat16 if abilities.get("avx512_bf16") or abilities.get("amx_bf16") else torch.float32
