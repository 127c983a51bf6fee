"""Preparing inputs in worker processes while the model runs."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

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


def prefetch(prepare: Callable[[int], T], indices: Sequence[int], hardware: Hardware) -> Iterator[T]:
    """`prepare(index)` for each index, in order."""
    loader = DataLoader(
        _Calls(prepare),
        batch_size=None,
        sampler=indices,
        collate_fn=_unchanged,
        num_workers=min(hardware.loader_workers, len(indices)),
        pin_memory=hardware.is_cuda,
        generator=torch.Generator(),  # A generator of its own leaves the caller's random state alone.
    )
    for item in loader:
        if isinstance(item, PlapError):
            raise item
        yield item
