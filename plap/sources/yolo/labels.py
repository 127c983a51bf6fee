"""One image's YOLO label file."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from plap.errors import BadInput, PlapError
from plap.pictures.limits import check_instance_count
from plap.text_files import read_text

_MOST_OUTSIDE = 0.1  # An augmentation can push a point a little way out of the picture.


@dataclass(frozen=True)
class Label:
    class_index: int
    points: NDArray[np.float32]
    """N x 2 fractions of the picture: a polygon, or a box's two corners."""
    score: float | None = None

    @property
    def is_box(self) -> bool:
        return len(self.points) == 2


def read_labels(path: Path) -> list[Label]:
    """A row that is repeated counts once, as it does in Ultralytics' loader."""
    try:
        lines = read_text(path).splitlines()
    except PlapError as error:
        raise BadInput("unusable label file", str(error)) from error
    check_instance_count(path, len(lines))
    labels: dict[str, Label] = {}
    for number, line in enumerate(lines, 1):
        if words := line.split():
            try:
                labels[" ".join(words)] = _label(words)
            except ValueError as error:
                raise BadInput("unusable label file", f"{path}, line {number}: {error}") from error
    return list(labels.values())


def _label(words: list[str]) -> Label:
    with np.errstate(over="ignore"):
        class_index, numbers = float(words[0]), np.array(words[1:], np.float32)
    if class_index < 0 or not class_index.is_integer():
        raise ValueError(f"{words[0]} is not a class index")
    if not (np.abs(numbers - 0.5) <= 0.5 + _MOST_OUTSIDE).all():
        raise ValueError("YOLO's coordinates run from 0 to 1, and these do not")
    if len(numbers) in (4, 5):  # A detector may put its score after the box.
        centre, size, score = numbers[:2], numbers[2:4], numbers[4:].tolist()
        return Label(int(class_index), np.stack([centre - size / 2, centre + size / 2]), *score)
    if len(numbers) < 6 or len(numbers) % 2:
        raise ValueError(f"{len(numbers)} numbers after the class are neither a box nor a polygon's x and y")
    return Label(int(class_index), numbers.reshape(-1, 2))
