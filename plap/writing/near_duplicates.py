"""Finding the images that show nearly the same thing: a burst, neighbouring video frames, a resized copy."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image

from plap.errors import BadInput
from plap.grouping import natural_key
from plap.pictures.headers import open_image
from plap.pictures.similarity import SIGNATURE_LENGTH, Plane, best_match, edge_field, quick_brightness, signature
from plap.progress import Progress
from plap.sources.base import Item
from plap.writing.workers import Workers

# Unrelated COCO photographs reach about 0.6 and 7. A view that has moved by a fifth still has a strength over 20.
_ALIKE = 0.88
_OVERLAPPING = 15

_SIDE = 64
_FILES_PER_TASK = 256
_ROWS_AT_A_TIME = 256


def near_duplicates(items: Sequence[Item], workers: Workers, progress: Progress) -> list[list[Item]]:
    """Lists of items that belong together. They may overlap.

    Any two images are compared as they lie. Neighbours in the order of their names are also compared under every
    shift, since a camera moves between frames.
    """
    items = sorted((item for item in items if item.files), key=lambda item: natural_key(item.id))
    paths = [item.files[0] for item in items]
    # Each task also takes the first file of the next, so that every pair of neighbours meets.
    tasks = [(start, paths[start : start + _FILES_PER_TASK + 1]) for start in range(0, len(paths), _FILES_PER_TASK)]
    signatures = np.zeros((len(items), SIGNATURE_LENGTH), np.float32)
    bonds = []
    for done, (start, task_signatures, overlaps) in enumerate(workers.map(_describe, tasks), 1):
        signatures[start : start + len(task_signatures)] = task_signatures
        bonds += [[place, place + 1] for place, overlap in enumerate(overlaps, start) if overlap]
        progress("Comparing images", done, len(tasks))
    bonds += _alike(signatures)
    return [[items[place] for place in bond] for bond in bonds]


def _describe(task: tuple[int, list[Path]]) -> tuple[int, list[Plane], list[bool]]:
    """The task's start, each file's signature, and whether each overlaps the next."""
    start, paths = task
    thumbnails = [_thumbnail(path) for path in paths]
    edges = [edge_field(thumbnail) for thumbnail in thumbnails]
    overlaps = [best_match(first, second).strength > _OVERLAPPING for first, second in pairwise(edges)]
    return start, [signature(thumbnail) for thumbnail in thumbnails], overlaps


def _thumbnail(path: Path) -> Plane:
    with suppress(BadInput), open_image(path) as image:
        plane = Image.fromarray(quick_brightness(image, 96))
        return np.asarray(plane.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))
    return np.zeros((_SIDE, _SIDE), np.float32)  # An unreadable file is like nothing, and is reported when loaded.


def _alike(signatures: Plane) -> Iterator[list[int]]:
    """Groups of positions whose signatures are alike, directly or through others."""
    groups = np.arange(len(signatures))
    for start in range(0, len(signatures), _ROWS_AT_A_TIME):
        alike = signatures[start : start + _ROWS_AT_A_TIME] @ signatures[start:].T > _ALIKE
        for row in alike[alike.sum(1) > 1]:
            met = np.unique(groups[start:][row])
            if len(met) > 1:
                groups[np.isin(groups, met)] = met[0]
    yield from ([place, int(group)] for place, group in enumerate(groups) if place != group)
