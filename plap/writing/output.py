"""The options that every producer of shards shares, and the steps from a source to finished sets."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from plap.errors import require, require_choice
from plap.files import MANIFEST
from plap.pictures.reading import ReadOptions
from plap.progress import Progress, silent
from plap.records import Sample
from plap.shards.manifest import Layout
from plap.shards.reader import ShardSet
from plap.shards.storage import Folder
from plap.sources.base import Dropped, Item, Source
from plap.sources.checking import check_items
from plap.writing.holdout import split_source
from plap.writing.shrinking import shrunk
from plap.writing.workers import Workers
from plap.writing.writer import Job, Writer

_WORKER_BYTES = 300e6
_READING_BYTES = 16  # For each pixel, to decode, turn and store a picture.


class Transform(Protocol):
    """What a producer does to each sample as it is loaded."""

    def __call__(self, sample: Sample) -> Sample: ...

    @property
    def bytes_per_pixel(self) -> float:
        """The most memory that it takes. It is 0 if it never looks at the pixels."""


@dataclass(frozen=True)
class _Make:
    options: ReadOptions
    max_size: int | None
    transform: Transform | None

    def __call__(self, item: Item, dropped: Dropped) -> Sample:
        sample = item.load(dropped, self.options)
        if self.max_size:
            sample = shrunk(sample, self.max_size, dropped)
        return self.transform(sample) if self.transform else sample


@dataclass(frozen=True, kw_only=True)
class Output:
    out: str | Path | None = None
    """A folder or URL; by default `shards/DATASET-SPLIT`. With `val_fraction` it gets `train` and `val`."""
    format: Layout = "parquet"
    shard_size: int | None = None
    """Samples in a shard; by default 64, or fewer for large images."""
    limit: int | None = None
    max_size: int | None = None
    """Shrink pictures whose longer side is over this, and their masks with them."""
    val_fraction: float | None = None
    group_by: str | None = None
    """A regular expression: ids for which it matches the same text stay on one side of the split."""
    skip_bad: bool = False
    overwrite: bool = False
    white_level: int | None = None
    keep_metadata: bool = False
    workers: int | None = None
    scheduler: str | None = None
    progress: Progress = silent

    def __post_init__(self) -> None:
        require_choice("--format", self.format, ("parquet", "coco"))
        for option, value in (
            ("--shard-size", self.shard_size),
            ("--limit", self.limit),
            ("--max-size", self.max_size),
        ):
            require(value is None or value >= 1, f"{option} must be at least 1.")
        require(self.val_fraction is None or 0 < self.val_fraction < 1, "--val-fraction must lie between 0 and 1.")
        require(self.val_fraction or not self.group_by, "--group-by needs --val-fraction.")

    def start_workers(self) -> Workers:
        return Workers(self.workers, self.scheduler)

    def write(
        self,
        source: Source,
        settings: dict[str, Any],
        workers: Workers,
        transform: Transform | None = None,
    ) -> dict[str, ShardSet]:
        """Write the source as one set, or as two with `val_fraction`. Returns them by split.

        `settings` are the producer's own, and `transform` is applied to each sample as it is loaded.
        """
        require(
            not (self.scheduler and source.is_unpacked),
            "A cluster's workers need the images as files on a shared disk. Unpack them, or leave out --scheduler.",
        )
        bytes_per_pixel = transform.bytes_per_pixel if transform else 0
        reading = ReadOptions(
            white_level=self.white_level, keep_metadata=self.keep_metadata, needs_pixels=bytes_per_pixel > 0
        )
        parts = self._parts(source, reading, workers, bytes_per_pixel)
        settings = settings | source.options | ({"max_size": self.max_size} if self.max_size else {})
        settings |= {name: getattr(self, name) for name in ("val_fraction", "group_by", "white_level", "keep_metadata")}
        jobs = [
            Job(
                source=part,
                out=self._location(part),
                make=_Make(reading, self.max_size, transform),
                settings=settings,
                layout=self.format,
                shard_size=self.shard_size,
                skip_bad=self.skip_bad,
                overwrite=self.overwrite,
            )
            for part in parts
        ]
        # Both sets are planned before either is written, so that a refusal comes first.
        writers = {job.source.split: Writer(job, workers, self.progress) for job in jobs}
        return {split: writer.run() for split, writer in writers.items()}

    def _parts(self, source: Source, reading: ReadOptions, workers: Workers, bytes_per_pixel: float) -> list[Source]:
        """The source's first `limit` items, checked, and split into train and val if that was asked for."""
        items = sorted(source.items, key=lambda item: item.id)[: self.limit]
        require(items, f"The {source.dataset} source has no images in the split {source.split!r}.")
        left_out, most_pixels = check_items(items, reading, self.skip_bad, self.progress)
        shrunk_pixels = min(most_pixels, (self.max_size or most_pixels) ** 2)
        workers.fit_memory(_WORKER_BYTES + _READING_BYTES * most_pixels + bytes_per_pixel * shrunk_pixels)
        source = replace(source, items=items, dropped=source.dropped + left_out)
        if not self.val_fraction:
            return [source]
        is_a_set = self.out is not None and MANIFEST in Folder(self.out).sizes()
        require(not is_a_set, f"{self.out} is a shard set already. Choose another --out.")
        return split_source(source, self.val_fraction, self.group_by, workers, self.progress)

    def _location(self, source: Source) -> str:
        if self.out is None:
            return "shards/" + re.sub(r"[^\w.-]", "_", f"{source.dataset}-{source.split}")
        return f"{str(self.out).rstrip('/')}/{source.split}" if self.val_fraction else str(self.out)
