"""Writing a shard set: plan, resume, run, publish. It never learns where its samples came from."""

import logging
import shutil
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import xxhash

from plap.errors import bullets, require
from plap.files import MANIFEST, WORK, explaining_write_errors
from plap.progress import Progress, readable_size
from plap.shards.index import read_index, write_index
from plap.shards.manifest import RECIPES_VERSION, VERSION, Counts, Layout, Manifest, Shard
from plap.shards.reader import ShardSet
from plap.shards.storage import Folder
from plap.sources.base import Item, Source
from plap.writing.journal import Journal
from plap.writing.tasks import MakeSample, Receipt, ShardTask, dry_run_shard, recheck_shard, sampled_size, write_shard
from plap.writing.workers import Workers

log = logging.getLogger("plap")

_LIBRARIES = ("plap-lca", "pillow", "simplejpeg", "imagecodecs", "pyarrow", "pycocotools")
_INPUT_PER_SHARD = 2**24  # With three variants, this many bytes of input make a shard of 50 to 100 MB.
_MOST_PER_SHARD = 64
_LARGE_RUN = 200e6  # From this many bytes of input, the expected size is announced.


@dataclass(frozen=True, kw_only=True)
class Job:
    """One shard set to be written."""

    source: Source
    out: str
    make: MakeSample
    settings: dict[str, Any]
    """All that shapes the samples, apart from the inputs. A rerun must have the same."""
    layout: Layout
    shard_size: int | None
    skip_bad: bool
    overwrite: bool


class Writer:
    """Constructing one plans and checks the job without writing; `run` then writes it."""

    def __init__(self, job: Job, workers: Workers, progress: Progress) -> None:
        self.job, self.workers, self.progress = job, workers, progress
        self.folder = Folder(job.out)
        self.items = sorted(job.source.items, key=lambda item: item.id)
        repeated = [name for name, uses in Counter(item.id for item in self.items).items() if uses > 1]
        require(not repeated, f"Several images have the same name. Rename them:{bullets(repeated)}")

        self.input_size = _input_size(self.items)
        shard_size = job.shard_size or _default_shard_size(self.input_size / len(self.items))
        self.tasks = self._plan(shard_size)
        ids = xxhash.xxh3_64_hexdigest("\0".join(item.id for item in self.items).encode())
        settings = {
            "dataset": job.source.dataset,
            "split": job.source.split,
            **job.settings,
            "format": job.layout,
            "shard_size": shard_size,
            "images": len(self.items),
            "image_ids": ids,
            "categories": xxhash.xxh3_64_hexdigest(repr(job.source.categories).encode()),
        }
        self.journal = Journal(self.folder, settings, job.overwrite)
        self.journal.check()

    def run(self) -> ShardSet:
        with explaining_write_errors(self.folder, "run the same command; it will resume"):
            with self.folder.lock():
                if manifest := self.journal.check():
                    self._repair(manifest)
                    if read_index(self.folder, manifest) is None:
                        write_index(self.folder, manifest, ShardSet(self.job.out).index())
                else:
                    self.journal.begin()
                    self._publish(self._complete())
            self.folder.remove(WORK)
        return ShardSet(self.job.out)

    def _plan(self, shard_size: int) -> dict[str, ShardTask]:
        starts = range(0, len(self.items), shard_size)
        suffix = "parquet" if self.job.layout == "parquet" else "json"
        tasks = [
            ShardTask(
                folder=self.folder,
                layout=self.job.layout,
                name=f"shard-{number:05d}-of-{len(starts):05d}.{suffix}",
                items=self.items[start : start + shard_size],
                make=self.job.make,
                skip_bad=self.job.skip_bad,
                overwrite=self.job.overwrite,
                first_image_id=start * (1 + self.job.source.most_variants) + 1,
                categories=self.job.source.categories,
                credit=self.job.source.credit,
            )
            for number, start in enumerate(starts)
        ]
        return {task.name: task for task in tasks}

    def _intact(self, shards: list[Shard]) -> set[str]:
        intact = set()
        work = [(self.tasks[shard.path], shard) for shard in shards]
        for done, (name, is_intact) in enumerate(self.workers.map(recheck_shard, work), 1):
            if is_intact:
                intact.add(name)
            self.progress("Checking earlier shards", done, len(work))
        return intact

    def _complete(self) -> list[Receipt]:
        receipts = self.journal.receipts()
        intact = self._intact([receipt.shard for receipt in receipts.values()])
        if intact:
            log.info("Resuming: %d of %d shards are done.", len(intact), len(self.tasks))
        elif self.input_size >= _LARGE_RUN:
            self._announce_size()
        receipts |= self._write(intact)
        return [receipts[name] for name in self.tasks]

    def _repair(self, manifest: Manifest) -> None:
        if "keep_metadata" not in manifest.settings:
            log.warning(
                "%s was written before metadata was stripped, so it may hold GPS positions. --overwrite removes them.",
                self.folder,
            )
        intact = self._intact(manifest.shards)
        if len(intact) == len(manifest.shards):
            log.info("%s is already complete.", self.folder)
            return
        # A damaged shard still holds good samples, so only its exact likeness may replace it.
        remade = self.workers.map(dry_run_shard, [task for name, task in self.tasks.items() if name not in intact])
        differing = sorted(shard.path for shard in remade if shard not in manifest.shards)
        require(
            not differing,
            f"The inputs or libraries have changed since {self.folder} was written, so these shards cannot be "
            f"restored:{bullets(differing)}\nPass --overwrite to start again.",
        )
        log.info("Rewriting %d damaged shards.", len(manifest.shards) - len(intact))
        self._write(intact)

    def _write(self, skip: set[str]) -> dict[str, Receipt]:
        """Write every other shard."""
        done = sum(len(self.tasks[name].items) for name in skip)
        self.progress("Writing", done, len(self.items))
        receipts = {}
        # The disk catches up in the background while the next shard is made.
        with ThreadPoolExecutor(1) as disk:
            flushes = [disk.submit(self._flush, name) for name in skip]
            for receipt in self.workers.map(
                write_shard, [task for name, task in self.tasks.items() if name not in skip]
            ):
                name = receipt.shard.path
                self.journal.record(receipt)
                flushes.append(disk.submit(self._flush, name))
                receipts[name] = receipt
                done += len(self.tasks[name].items)
                self.progress("Writing", done, len(self.items))
            for flush in flushes:
                flush.result()
        return receipts

    def _flush(self, name: str) -> None:
        self.folder.flush(name)
        self.folder.flush(name.rpartition(".")[0])

    def _announce_size(self) -> None:
        samples = self.items[:: max(1, len(self.items) // 6)][:6]
        made = sum(self.workers.map(sampled_size, [(self.job.make, item) for item in samples]))
        expected = made / max(1, _input_size(samples)) * self.input_size
        free = f"; {readable_size(shutil.disk_usage(self.folder.root).free)} free" if self.folder.is_local else ""
        log.info("Expected size: about %s%s.", readable_size(expected), free)

    def _publish(self, receipts: list[Receipt]) -> None:
        source = self.job.source
        counts = Counts()
        for part in [Counts(dropped=source.dropped), *(receipt.counts for receipt in receipts)]:
            counts.add(part)
        reasons = Counter(skipped.reason for skipped in counts.skipped)
        require(counts.samples, f"No image could be used:{bullets(f'{why}: {n}' for why, n in reasons.items())}")
        manifest = Manifest(
            version=RECIPES_VERSION if self.job.settings.get("store") == "recipes" else VERSION,
            layout=self.job.layout,
            dataset=source.dataset,
            split=source.split,
            settings=self.journal.settings,
            severities=[name for name in source.severities if name in counts.variants],
            categories=source.categories,
            credit=source.credit,
            libraries={name: version(name) for name in _LIBRARIES},
            counts=counts,
            shards=[receipt.shard for receipt in receipts],
        )
        write_index(self.folder, manifest, [key for receipt in receipts for key in receipt.keys])
        self.folder.write(MANIFEST, manifest.encode(), durable=True)


def _input_size(items: Sequence[Item]) -> int:
    size = 0
    for item in items:
        for path in item.files:
            with suppress(OSError):  # A missing file is reported when its item is checked.
                size += path.stat().st_size
    return size


def _default_shard_size(mean_input: float) -> int:
    """A power of two, so that fixing one bad file all but never changes the plan."""
    fitting = max(1, int(_INPUT_PER_SHARD / max(1, mean_input)))
    return min(_MOST_PER_SHARD, 2 ** (fitting.bit_length() - 1))
