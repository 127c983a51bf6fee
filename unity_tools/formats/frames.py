"""One camera's view at one step, whichever layout it was read from."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plap.errors import BadInput
from plap.records import Instance
from plap.sources.base import Dropped

_GRID = 1024  # Poses are compared to about a millimetre.
_GRID_OFFSET = 0.37  # The offset keeps the round numbers that people type away from the cells' edges.


class Masks(ABC):
    """A frame's instance masks, not yet read."""

    files: tuple[Path, ...]
    categories: list[str]

    @abstractmethod
    def labels(self) -> bytes:
        """Whatever shapes the instances and is not in `files`."""

    @abstractmethod
    def check(self, picture: Path) -> None: ...

    @abstractmethod
    def instances(self, dropped: Dropped) -> list[Instance]: ...

    @abstractmethod
    def label_map(self) -> NDArray[np.uint32]:
        """H x W: one arbitrary value for each region."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Frame:
    capture: str
    sequence: int
    step: int
    sensor: str
    id: str
    picture: Path | None
    masks: Masks | None
    camera: tuple[Any, ...]
    """Equal for frames of one pose, projection and size."""
    metrics: dict[str, Any]


@dataclass(frozen=True)
class Capture:
    name: str
    root: Path
    frames: list[Frame] = field(default_factory=list)
    problems: list[BadInput] = field(default_factory=list)
    """Frame files that could not be read."""


def frame_id(capture: str, sequence: int, step: int, sensor: str) -> str:
    return f"{capture}/sequence{sequence:05d}/step{step:03d}/{sensor}"


def camera_key(
    position: Any, rotation: Any, projection: Any, matrix: Any, size: tuple[int, ...] | None
) -> tuple[Any, ...]:
    # A quaternion and its negative are one rotation, and have one outer product.
    turn = np.outer(rotation or [], rotation or [])
    numbers = np.concatenate([np.ravel(part if part is not None else []) for part in (position, turn, matrix)])
    return (*np.floor(numbers.astype(float) * _GRID + _GRID_OFFSET).tolist(), str(projection).lower(), size)


def field_of(record: Any, *spellings: str) -> Any:
    """The first of several spellings that is present: Perception's dialects differ."""
    return next((record[name] for name in spellings if record.get(name) is not None), None)


def as_list(value: Any) -> list[Any]:
    """Perception leaves an empty list out, and some builds write a list of one as its element or put nulls in it."""
    return [element for element in (value if isinstance(value, list) else [value]) if element is not None]
