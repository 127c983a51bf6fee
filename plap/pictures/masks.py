"""Masks as COCO run-length encodings: column-major runs, starting with background."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pycocotools import mask as coco_mask


@dataclass(frozen=True, slots=True)
class Rle:
    height: int
    width: int
    counts: str
    """COCO's compressed string."""

    @classmethod
    def from_coco(cls, rle: Any) -> Self:
        height, width = rle["size"]
        counts = rle["counts"]
        return cls(int(height), int(width), counts if isinstance(counts, str) else counts.decode())

    @classmethod
    def from_mask(cls, mask: NDArray[Any]) -> Self:
        return cls.from_coco(coco_mask.encode(np.asfortranarray(mask, dtype=np.uint8)))

    @classmethod
    def from_window(cls, mask: NDArray[Any], top: int, left: int, height: int, width: int) -> Self:
        """A height x width mask that is empty but for `mask`, at a cost that depends on `mask` alone."""
        # Counting down each column, with a blank pixel at both ends, finds where runs start and stop.
        columns, rows = np.nonzero(np.diff(mask.T.astype(bool), axis=1, prepend=False, append=False))
        edges = (columns + left) * height + rows + top
        # A run that reaches the bottom of one column may go on at the top of the next.
        joints = np.flatnonzero(edges[1:] == edges[:-1])
        runs = np.diff(np.delete(edges, np.concatenate([joints, joints + 1])), prepend=0, append=height * width)
        return cls.from_runs(runs if runs[-1] else runs[:-1], height, width)

    @classmethod
    def from_runs(cls, runs: Sequence[int] | NDArray[np.int64], height: int, width: int) -> Self:
        lengths = np.asarray(runs, np.int64)
        # pycocotools trusts the runs, and would shift or overrun the mask.
        if lengths.size and lengths.min() < 0:
            raise ValueError("a run's length is negative")
        if lengths.sum() != height * width:
            raise ValueError(f"its runs cover {lengths.sum():,} pixels, not {width}×{height}")
        uncompressed: Any = {"size": [height, width], "counts": lengths.tolist()}
        return cls.from_coco(coco_mask.frPyObjects(uncompressed, height, width))

    @classmethod
    def from_polygons(cls, polygons: list[list[float]], height: int, width: int) -> Self:
        parts: Any = coco_mask.frPyObjects(polygons, height, width)
        return cls.from_coco(parts[0] if len(parts) == 1 else coco_mask.merge(parts))

    @classmethod
    def union(cls, masks: Sequence["Rle"]) -> Self:
        return cls.from_coco(coco_mask.merge([mask.to_coco() for mask in masks]))

    def to_coco(self) -> Any:
        return {"size": [self.height, self.width], "counts": self.counts}

    def runs(self) -> NDArray[np.int64]:
        """The run lengths, which pycocotools gives no access to."""
        codes = np.frombuffer(self.counts.encode(), np.uint8).astype(np.int64) - 48
        if not codes.size or codes.min() < 0 or codes.max() > 63 or codes[-1] & 32:
            raise ValueError("its counts are not a COCO run-length string")
        # A number is groups of five bits, lowest first; bit 5 continues it and the last bit 4 is its sign.
        ends = np.flatnonzero(codes < 32)
        starts = np.concatenate([[0], ends[:-1] + 1])
        groups = ends - starts + 1
        places = np.arange(codes.size) - np.repeat(starts, groups)
        runs = np.add.reduceat((codes & 31) << (5 * places), starts)
        runs -= (codes[ends] >> 4) << (5 * groups)
        # From the fourth on, each is stored as its difference from the run two before.
        runs[1::2] = runs[1::2].cumsum()
        runs[2::2] = runs[2::2].cumsum()
        return runs

    def decode(self) -> NDArray[np.bool_]:
        """H x W."""
        runs = self.runs()
        values = (np.arange(runs.size) & 1).astype(bool)
        return np.repeat(values, runs).reshape(self.width, self.height).T

    def window(self) -> tuple[NDArray[np.bool_], int, int]:
        """The part of the mask within its box, and that box's top and left."""
        left, top, width, height = self.box
        runs = self.runs()
        starts, lengths = runs.cumsum()[:-1:2], runs[1::2]
        # A run crosses from one column to the next only if the box has the full height, so none leaves the box.
        columns, rows = np.divmod(starts[lengths > 0], self.height)
        starts = (columns - left) * height + rows - top
        edges = np.column_stack([starts, starts + lengths[lengths > 0]]).ravel()
        runs = np.diff(edges, prepend=0, append=width * height)
        return np.repeat(np.arange(runs.size) % 2 == 1, runs).reshape(width, height).T, top, left

    def resized(self, height: int, width: int) -> "Rle":
        """A pixel is set if the mask covers half of it."""
        mask, top, left = self.window()
        if not mask.size:
            return Rle.from_window(mask, 0, 0, height, width)
        origin, scales = np.array([top, left]), np.array([self.height / height, self.width / width])
        first = np.floor(origin / scales).astype(int)
        last = np.minimum(np.ceil((origin + mask.shape) / scales).astype(int), [height, width])
        margin = int(scales.max()) + 2
        (y0, x0), (y1, x1) = (corner * scales - origin + margin for corner in (first, last))
        padded = Image.fromarray(np.pad(mask, margin) * np.uint8(255))
        coverage = padded.resize((last - first)[::-1].tolist(), Image.Resampling.BOX, (x0, y0, x1, y1))
        return Rle.from_window(np.asarray(coverage) >= 128, first[0], first[1], height, width)

    def iou(self, other: "Rle") -> float:
        return float(coco_mask.iou([self.to_coco()], [other.to_coco()], [0])[0][0])

    @property
    def area(self) -> int:
        return int(coco_mask.area(self.to_coco()))

    @property
    def box(self) -> tuple[int, int, int, int]:
        """The tight box as x, y, width, height."""
        x, y, width, height = coco_mask.toBbox(self.to_coco()).tolist()
        return int(x), int(y), int(width), int(height)

    @property
    def corners(self) -> tuple[int, int, int, int]:
        """The tight box as left, top, right, bottom."""
        x, y, width, height = self.box
        return x, y, x + width, y + height


def split_label_map(labels: NDArray[Any]) -> dict[int, Rle]:
    """The mask of every value in an H x W integer map, at a cost that does not grow with their number."""
    height, width = labels.shape
    changes = np.empty(labels.shape, bool)
    changes[0, 0] = True
    changes[0, 1:] = labels[0, 1:] != labels[-1, :-1]
    np.not_equal(labels[1:], labels[:-1], out=changes[1:])
    rows, columns = np.divmod(np.flatnonzero(changes), width)
    starts = np.sort(columns * height + rows)
    values = labels[starts % height, starts // height]

    by_value = np.argsort(values, kind="stable")
    spans = np.column_stack([starts, np.append(starts[1:], labels.size)])[by_value]
    distinct, firsts = np.unique(values[by_value], return_index=True)
    masks = {}
    for value, value_spans in zip(distinct.tolist(), np.split(spans, firsts[1:]), strict=True):
        edges = np.concatenate([[0], value_spans.ravel(), [labels.size]])
        runs = edges[1:] - edges[:-1]
        masks[value] = Rle.from_runs(runs if runs[-1] else runs[:-1], height, width)
    return masks
