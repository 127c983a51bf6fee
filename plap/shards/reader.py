"""Reading a shard set of either layout."""

import operator
import os
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from pathlib import Path, PurePosixPath
from typing import Any, overload

from plap.errors import PlapError, require_choice
from plap.lighting.levels import load_levels
from plap.options import Words, split_words
from plap.records import CLEAN, Sample
from plap.shards.index import read_index
from plap.shards.layouts import OpenShard, check_hash, open_shard, reporting_damage
from plap.shards.manifest import Manifest, read_manifest
from plap.shards.rows import RowKey, from_row
from plap.shards.storage import Folder


class ShardSet:
    """A sequence of `Sample`s. Every sample is checked against its checksum as it is read."""

    def __init__(self, location: str | Path) -> None:
        self.folder = Folder(location)
        self.manifest = read_manifest(self.folder)
        sizes = self.folder.sizes()
        for shard in self.manifest.shards:
            with reporting_damage(self.folder, shard.path):
                if shard.path not in sizes:
                    raise FileNotFoundError
                if sizes[shard.path] != shard.size:
                    raise ValueError(f"it has {sizes[shard.path]:,} bytes, not {shard.size:,}")
        self._starts = [0, *accumulate(shard.samples for shard in self.manifest.shards)]
        self._open: dict[tuple[int, int], OpenShard] = {}

    def __repr__(self) -> str:
        return f"<ShardSet {self.folder}: {len(self)} samples>"

    def __str__(self) -> str:
        return str(self.folder)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_open": {}}

    def __len__(self) -> int:
        return self._starts[-1]

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> list[Sample]: ...
    def __getitem__(self, index: int | slice) -> Sample | list[Sample]:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"{self.folder} has {len(self)} samples, so none at index {index}")
        position = index % len(self)
        number = bisect_right(self._starts, position) - 1
        with reporting_damage(self.folder, self.manifest.shards[number].path):
            return from_row(self._shard(number).row(position - self._starts[number]))

    def __iter__(self) -> Iterator[Sample]:
        for number, shard in enumerate(self.manifest.shards):
            check_hash(self.folder, shard.path, shard.sha256)
            for position in range(self._starts[number], self._starts[number + 1]):
                yield self[position]

    def index(self) -> list[RowKey]:
        """Each sample's id, image hash and number of objects, without reading a picture."""
        if (keys := read_index(self.folder, self.manifest)) is not None:
            return keys
        keys = []
        for number, shard in enumerate(self.manifest.shards):
            with reporting_damage(self.folder, shard.path):
                keys += self._shard(number).keys()
        return keys

    @property
    def name(self) -> str:
        """The last part of its path."""
        return PurePosixPath(self.folder.root).name

    @property
    def identity(self) -> str:
        """Equal for two sets exactly when they hold the same bytes."""
        return self.manifest.identity

    def _shard(self, number: int) -> OpenShard:
        key = os.getpid(), number  # A forked worker must not share its parent's file positions.
        shard = self._open.pop(key, None) or open_shard(
            self.folder, self.manifest.layout, self.manifest.shards[number].path
        )
        self._open[key] = shard
        if len(self._open) > shard.most_open:
            del self._open[next(iter(self._open))]
        return shard


Shards = str | os.PathLike[str] | ShardSet | Mapping[str, ShardSet]
"""A set's folder or URL, an open set, or the sets by split that a producer returns."""


def open_shards(location: Shards, split: str | None = None) -> ShardSet:
    """Open a finished shard set in a folder, or at a URL such as `s3://bucket/set`.

    Of a producer's result, take its only set, or else the one of `split`.
    """
    if isinstance(location, Mapping):
        name = next(iter(location)) if len(location) == 1 else split
        if name is None or name not in location:
            raise PlapError(f"These are the sets {', '.join(location)}. Choose one, as in sets['val'].")
        return location[name]
    if isinstance(location, ShardSet):
        return location
    if not isinstance(location, str | os.PathLike):
        raise PlapError(
            f"Expected a shard set or its path, not a {type(location).__name__}. `limit` takes a part of one."
        )
    return ShardSet(os.fspath(location))


def inspect(location: Shards) -> Manifest:
    """A set's settings, categories and counts, once its shards are seen to be present."""
    return open_shards(location).manifest


def choose_conditions(sets: Sequence[ShardSet], severity: Words | None) -> list[str]:
    """`clean`, then those of the sets' levels that `severity` names. By default it names them all."""
    levels = list(dict.fromkeys(name for shards in sets for name in shards.manifest.severities))
    if severity is None:
        return [CLEAN, *levels]
    # The numbers 1 to 3 hold unless a set came from a levels file that numbers its own levels otherwise.
    paper = load_levels()
    used = {name for shards in sets for name in shards.manifest.settings.get("levels", {}).get("levels", {})}
    numbered = paper.numbered if used <= paper.levels.keys() else {}
    wanted = [numbered.get(word, word) for word in split_words(severity)]
    for word in wanted or [""]:
        require_choice("--severity", word, [CLEAN, *levels])
    return [CLEAN, *(name for name in levels if name in wanted)]
