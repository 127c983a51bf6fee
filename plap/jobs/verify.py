"""`plap verify`: is a set still what was written, and do its recipes still draw its pixels?"""

import os
from dataclasses import dataclass, field

import numpy as np

from plap.errors import DamagedShards, bullets
from plap.pictures import codecs
from plap.progress import Progress, silent
from plap.records import Sample
from plap.shards.layouts import check_shard, open_shard, reporting_damage
from plap.shards.manifest import Layout, Shard, read_manifest
from plap.shards.reader import Shards, open_shards
from plap.shards.rows import from_row
from plap.shards.storage import Folder
from plap.writing.workers import Workers


@dataclass
class Verified:
    samples: int = 0
    redrawn: int = 0
    without_recipe: int = 0
    without_pixels: int = 0
    """Variants that are stored as recipes alone, so that there is nothing to compare them with."""
    problems: list[str] = field(default_factory=list)


def verify(
    shards: Shards, *, redraw: bool = False, workers: int | None = None, progress: Progress = silent
) -> Verified:
    """Check every hash and checksum, raising `DamagedShards` with all that is wrong."""
    # Opening a set stops at its first missing shard, and here every problem is wanted.
    folder = Folder(os.fspath(shards)) if isinstance(shards, str | os.PathLike) else open_shards(shards).folder
    manifest = read_manifest(folder)
    tasks = [(folder, manifest.layout, shard, redraw) for shard in manifest.shards]
    parts = []
    # Hashing a small set takes less time than starting a process.
    with Workers(workers or (None if redraw or manifest.counts.size > 2e9 else 1)) as pool:
        for part in pool.map(_verify_shard, tasks):
            parts.append(part)
            progress("Verifying", len(parts), len(tasks))
    if problems := sorted(problem for part in parts for problem in part.problems):
        raise DamagedShards(f"{folder} failed verification:{bullets(problems, 20)}")
    return Verified(
        samples=manifest.counts.samples,
        redrawn=sum(part.redrawn for part in parts),
        without_recipe=sum(part.without_recipe for part in parts),
        without_pixels=sum(part.without_pixels for part in parts),
    )


def _verify_shard(task: tuple[Folder, Layout, Shard, bool]) -> Verified:
    folder, layout, shard, redraw = task
    verified = Verified()
    try:
        check_shard(folder, layout, shard)
        with reporting_damage(folder, shard.path):
            opened = open_shard(folder, layout, shard.path)
            for index in range(shard.samples):
                sample = from_row(opened.row(index))
                if redraw:
                    _redraw(sample, verified)
    except DamagedShards as error:
        verified.problems.append(str(error))
    return verified


def _redraw(sample: Sample, verified: Verified) -> None:
    from plap.lighting.render import render  # Only --redraw pays for loading Numba.

    stored = [variant for variant in sample.variants if variant.image.is_stored]
    variants = [variant for variant in stored if variant.operations]
    verified.without_pixels += len(sample.variants) - len(stored)
    verified.without_recipe += len(stored) - len(variants)
    if not variants:
        return
    clean = sample.image.pixels()
    for variant in variants:
        data = codecs.encode(render(clean, variant.lighting), variant.image.format)
        # Another version of a codec may pack the same pixels differently.
        if data == variant.image.data or np.array_equal(codecs.decode(data), variant.image.pixels()):
            verified.redrawn += 1
        else:
            verified.problems.append(
                f"{sample.id}: the recipe of {variant.severity} {variant.index} draws other pixels"
            )
