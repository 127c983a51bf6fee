"""The manifest: written last, and the only thing a reader trusts."""

import hashlib
import re
from collections import Counter
from typing import Any, Literal

import msgspec

from plap.errors import DamagedShards, PlapError, require
from plap.files import MANIFEST, WORK
from plap.records import Category, Sample
from plap.shards.storage import Folder

FORMAT = "plap-shards"
VERSION = 1
RECIPES_VERSION = 2
"""Of a set whose variants have no pictures. Any other set is written as format 1, which more readers know."""

Layout = Literal["parquet", "coco"]


class Shard(msgspec.Struct, frozen=True):
    path: str
    samples: int
    size: int
    sha256: str
    inputs: str
    """A digest of the files and labels it was made from."""


class Skipped(msgspec.Struct, frozen=True):
    id: str
    reason: str


class Counts(msgspec.Struct):
    samples: int = 0
    samples_without_objects: int = 0
    instances: int = 0
    crowds: int = 0
    size: int = 0
    """Of the shards and their pictures, in bytes."""
    categories: dict[str, int] = {}
    variants: dict[str, int] = {}
    operations: dict[str, dict[str, int]] = {}
    dropped: dict[str, int] = {}
    """Labels and frames left out, by reason."""
    skipped: list[Skipped] = []
    """Whole images that `--skip-bad` passed over."""

    @classmethod
    def of(cls, sample: Sample) -> "Counts":
        operations: dict[str, Any] = {}
        for variant in sample.variants:
            operations.setdefault(variant.severity, Counter()).update(variant.operations)
        return cls(
            samples=1,
            samples_without_objects=int(not sample.objects),
            instances=len(sample.instances),
            crowds=len(sample.instances) - len(sample.objects),
            categories=Counter(instance.category for instance in sample.instances),
            variants=Counter(variant.severity for variant in sample.variants),
            operations={severity: names for severity, names in operations.items() if names},
        )

    def add(self, other: "Counts") -> None:
        for name in ("samples", "samples_without_objects", "instances", "crowds", "size"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        for name in ("categories", "variants", "operations", "dropped"):
            _add_into(getattr(self, name), getattr(other, name))
        self.skipped.extend(other.skipped)


def _add_into(total: dict[str, Any], counts: dict[str, Any]) -> None:
    for name, count in counts.items():
        if isinstance(count, dict):
            _add_into(total.setdefault(name, {}), count)
        elif count:
            total[name] = total.get(name, 0) + count


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: str = FORMAT
    version: int = VERSION
    layout: Layout
    dataset: str
    split: str
    settings: dict[str, Any]
    severities: list[str]
    """Mildest first."""
    categories: list[Category]
    credit: dict[str, Any]
    libraries: dict[str, str]
    counts: Counts
    shards: list[Shard]

    @property
    def identity(self) -> str:
        """Equal for two sets exactly when they hold the same bytes."""
        return hashlib.sha256("".join(shard.sha256 for shard in self.shards).encode()).hexdigest()

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"


class _Stamp(msgspec.Struct):
    format: Any = None
    version: Any = None


def check_inside(path: str, folder: Folder) -> str:
    """Refuse a stored path that could lead out of the set's folder."""
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)*", path):
        raise DamagedShards(f"{folder} names the file {path!r}, which may lie outside its folder.")
    return path


def read_manifest(folder: Folder) -> Manifest:
    try:
        data = folder.read(MANIFEST)
    except (FileNotFoundError, NotADirectoryError):
        raise _not_a_set(folder) from None
    try:
        stamp = msgspec.json.decode(data, type=_Stamp)
        require(stamp.format == FORMAT, f"{folder}/{MANIFEST} is not the manifest of a shard set.")
        require(
            stamp.version in (VERSION, RECIPES_VERSION),
            f"{folder} has shard format {stamp.version}, newer than the {RECIPES_VERSION} this release reads. "
            "Upgrade PLAP-LCA.",
        )
        manifest = msgspec.json.decode(data, type=Manifest)
    except (ValueError, RecursionError) as error:
        raise DamagedShards(f"{folder}/{MANIFEST} is damaged: {error}.") from error
    for shard in manifest.shards:
        check_inside(shard.path, folder)
    if sum(shard.samples for shard in manifest.shards) != manifest.counts.samples:
        raise DamagedShards(f"{folder}/{MANIFEST} is damaged: its shards do not add up to its count.")
    return manifest


def _not_a_set(folder: Folder) -> PlapError:
    if not folder.fs.isdir(folder.root):
        return PlapError(f"{folder} is not a folder. Name the folder that `plap generate` wrote.")
    names = folder.sizes()
    if WORK in names:
        return PlapError(f"{folder} is unfinished. Run the command that began it again; it will resume.")
    inner = [f"{folder}/{name}" for name in sorted(names)[:100] if folder.is_file(f"{name}/{MANIFEST}")]
    hint = f" These are: {', '.join(inner)}." if inner else ""
    return PlapError(f"{folder} has no {MANIFEST}, so it is not a shard set.{hint}")
