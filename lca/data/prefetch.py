"""Preparing inputs in worker processes while the model runs."""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import loky.backend
import torch
from torch.utils.data import DataLoader, Dataset

from lca.hardware import Hardware
from plap.errors import PlapError

T = TypeVar("T")


class _Calls(Dataset[Any]):
    def __init__(self, prepare: Callable[[int], Any]) -> None:
        self.prepare = prepare

    def __getitem__(self, index: int) -> Any:
        try:
            return self.prepare(index)
        except PlapError as error:  # Torch would bury the message in a traceback.
            return error


def _unchanged(item: T) -> T:
    return item


def _worker_context() -> Any:
    """A worker that is not forked would run the caller's script again, unless loky starts it."""
    method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    return multiprocessing.get_context("fork") if method == "fork" else loky.backend.get_context("loky")


def prefetch(prepare: Callable[[int], T], indices: Sequence[int], hardware: Hardware) -> Iterator[T]:
    """`prepare(index)` for each index, in order."""
    workers = min(hardware.loader_workers, len(indices))
    loader = DataLoader(
        _Calls(prepare),
        batch_size=None,
        sampler=indices,
        collate_fn=_unchanged,
        num_workers=workers,
        multiprocessing_context=_worker_context() if workers else None,
        pin_memory=hardware.is_cuda,
        generator=torch.Generator(),  # A generator of its own leaves the caller's random state alone.
    )
    for item in loader:
        if isinstance(item, PlapError):
            raise item
        yield item
