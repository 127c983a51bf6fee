"""What a worker does: make one shard from its items, or check one made earlier."""

import tempfile
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import chain
from typing import Any

import msgspec
import xxhash

from plap.errors import BadInput, DamagedShards, PlapError, bullets
from plap.records import Category, Sample
from plap.shards.coco_json import write_coco_json
from plap.shards.layouts import Measured, check_shard, open_shard
from plap.shards.manifest import Counts, Layout, Shard, Skipped
from plap.shards.parquet import write_parquet
from plap.shards.rows import Row, RowKey, to_row
from plap.shards.storage import Folder
from plap.sources.base import Dropped, Item
from plap.sources.checking import unusable

MakeSample = Callable[[Item, Dropped], Sample]

RELEASE = version("plap-lca")
_BATCH_PIXELS = 10**7


class Receipt(msgspec.Struct, frozen=True):
    shard: Shard
    counts: Counts
    release: str
    keys: list[RowKey]


@dataclass(frozen=True, kw_only=True)
class ShardTask:
    folder: Folder
    layout: Layout
    name: str
    items: Sequence[Item]
    make: MakeSample
    skip_bad: bool
    overwrite: bool
    first_image_id: int
    categories: list[Category]
    credit: dict[str, Any]


def write_shard(task: ShardTask) -> Receipt:
    counts = Counts()
    keys: list[RowKey] = []
    digests = {item.id: item.digest() for item in task.items}

    def rows(batch: list[Sample]) -> list[Row]:
        made = [to_row(sample, digests[sample.id]) for sample in batch]
        keys.extend(RowKey(*(row[name] for name in RowKey._fields)) for row in made)
        return made

    with (
        task.folder.create(task.name) as file,
        Measured(file) as measured,
        closing(_one_ahead(_batches(_samples(task, counts)))) as batches,
    ):
        if task.layout == "parquet":
            write_parquet(measured, map(rows, batches))
        else:
            pictures = task.name.removesuffix(".json")
            counts.size = write_coco_json(
                measured,
                task.folder,
                pictures,
                chain.from_iterable(map(rows, batches)),
                task.first_image_id,
                task.categories,
                task.credit,
            )
    counts.size += measured.size
    shard = Shard(task.name, counts.samples, measured.size, measured.sha256, _combine(digests))
    return Receipt(shard, counts, RELEASE, keys)


def _samples(task: ShardTask, counts: Counts) -> Iterator[Sample]:
    """Each item's sample. The samples, and whatever is left out on the way, are added to `counts`."""
    for item in task.items:
        dropped: Dropped = Counter()
        try:
            sample = task.make(item, dropped)
        except BadInput as problem:
            if not task.skip_bad:
                raise unusable([problem]) from problem
            counts.skipped.append(Skipped(item.id, problem.reason))
        else:
            counts.add(Counts(dropped=dropped))
            counts.add(Counts.of(sample))
            yield sample


def _batches(samples: Iterable[Sample]) -> Iterator[list[Sample]]:
    """Coding a picture empties the processor's caches, so the work around it is quicker a few samples at a time."""
    batch, pixels = [], 0
    for sample in samples:
        batch.append(sample)
        pixels += sample.width * sample.height * (1 + len(sample.variants))
        if pixels >= _BATCH_PIXELS:
            yield batch
            batch, pixels = [], 0
    if batch:
        yield batch


def _one_ahead(batches: Iterator[list[Sample]]) -> Generator[list[Sample], None, None]:
    """The next batch is made while this one is hashed and written, so a slow disk or store does not hold it up."""
    with ThreadPoolExecutor(1) as maker:
        coming = maker.submit(next, batches, None)
        while batch := coming.result():
            coming = maker.submit(next, batches, None)
            yield batch


def dry_run_shard(task: ShardTask) -> Shard:
    """What `write_shard` would write, leaving the set as it is."""
    with tempfile.TemporaryDirectory() as scratch, Folder(scratch).lock():
        return write_shard(replace(task, folder=Folder(scratch))).shard


def recheck_shard(work: tuple[ShardTask, Shard]) -> tuple[str, bool]:
    """The shard's name and whether it can be kept. Changed inputs are refused, unless overwriting."""
    task, shard = work
    try:
        check_shard(task.folder, task.layout, shard)
    except DamagedShards:
        return shard.path, False
    digests = {item.id: item.digest() for item in task.items}
    if _combine(digests) != shard.inputs:
        if task.overwrite:
            return shard.path, False
        stored = {key.id: key.input_digest for key in open_shard(task.folder, task.layout, shard.path).keys()}  # noqa: SIM118
        changed = [name for name, digest in stored.items() if digests.get(name) != digest]
        raise PlapError(
            f"These images or their labels have changed since {task.folder} was written:"
            f"{bullets(changed or sorted(digests.keys() - stored.keys()))}\n"
            "Choose another --out, or pass --overwrite to start again."
        )
    return shard.path, True


def sampled_size(work: tuple[MakeSample, Item]) -> int:
    make, item = work
    try:
        sample = make(item, Counter())
    except BadInput:
        return 0
    return sum(len(picture.data) for picture in sample.stored_pictures)


def _combine(digests: dict[str, str]) -> str:
    return xxhash.xxh3_128_hexdigest("".join(digests.values()).encode())
