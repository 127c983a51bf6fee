"""Shard sets, as the terminal shows them."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from plap.progress import readable_size

from .terminal import say, table

if TYPE_CHECKING:
    from lca.evaluation.quality import Quality
    from plap.shards.manifest import Manifest
    from plap.shards.reader import ShardSet


def summary(sets: dict[str, ShardSet]) -> None:
    for shards in sets.values():
        _totals(str(shards.folder), shards.manifest)


def _totals(location: str, manifest: Manifest) -> None:
    counts = manifest.counts
    variants = ", ".join(f"{counts.variants[name]:,} {name}" for name in manifest.severities)
    say(f"{location}: {manifest.dataset} {manifest.split}, {readable_size(counts.size)}")
    say(f"  shards     {len(manifest.shards):,} ({manifest.layout})")
    say(f"  images     {counts.samples:,} ({counts.samples_without_objects:,} without objects)")
    say(f"  instances  {counts.instances:,} ({counts.crowds:,} crowds)")
    say(f"  variants   {variants or 'none'}")
    for reason, count in Counter(skipped.reason for skipped in counts.skipped).items():
        say(f"  skipped    {count:,} × {reason}")
    for reason, count in counts.dropped.items():
        say(f"  dropped    {count:,} × {reason}")


def details(location: str, manifest: Manifest) -> None:
    counts = manifest.counts
    _totals(location, manifest)
    say()
    if counts.categories:
        table(["category", "instances"], [(name, f"{n:,}") for name, n in Counter(counts.categories).most_common()])
    if levels := [name for name in manifest.severities if name in counts.operations]:
        names = sorted({name for used in counts.operations.values() for name in used})
        table(
            ["operation", *levels],
            [(name, *(f"{counts.operations[level].get(name, 0):,}" for level in levels)) for name in names],
        )
    if counts.skipped:
        table(["skipped", "reason"], [(skipped.id, skipped.reason) for skipped in counts.skipped], text_columns=2)


def quality(rows: list[Quality]) -> None:
    table(
        ["level", "pairs", "SSIM", "FSIM", "FID"],
        [
            (
                row.severity,
                f"{row.pairs:,}",
                f"{row.ssim:.4f}",
                f"{row.fsim:.4f}",
                "-" if row.fid is None else f"{row.fid:.2f}",
            )
            for row in rows
        ],
    )
