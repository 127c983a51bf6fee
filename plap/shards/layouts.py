"""One shard's files, whichever the layout."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import pyarrow as pa

from plap.errors import DamagedShards
from plap.shards.coco_json import CocoJsonShard
from plap.shards.manifest import Layout, Shard
from plap.shards.parquet import ParquetShard
from plap.shards.storage import Folder

OpenShard = ParquetShard | CocoJsonShard


def open_shard(folder: Folder, layout: Layout, name: str) -> OpenShard:
    return ParquetShard(folder, name) if layout == "parquet" else CocoJsonShard(folder, name)


class Measured(io.RawIOBase):
    """Passes writes on, and keeps their size and SHA-256 so that a shard need not be read back."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._digest, self.size = file, hashlib.sha256(), 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._digest.update(data)
        self.size += len(data)
        return self._file.write(data)

    @property
    def sha256(self) -> str:
        return self._digest.hexdigest()


def check_hash(folder: Folder, name: str, sha256: str) -> None:
    with reporting_damage(folder, name):
        digest = hashlib.sha256()
        for chunk in folder.chunks(name):
            digest.update(chunk)
        if digest.hexdigest() != sha256:
            raise ValueError("its SHA-256 is not the recorded one")


def check_shard(folder: Folder, layout: Layout, shard: Shard) -> None:
    """Hash every byte of a shard, raising `DamagedShards` at the first file that differs."""
    check_hash(folder, shard.path, shard.sha256)
    if layout == "coco":
        for name, sha256 in CocoJsonShard(folder, shard.path).picture_hashes().items():
            check_hash(folder, name, sha256)


@contextmanager
def reporting_damage(folder: Folder, name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, RecursionError, pa.ArrowException) as error:
        # An error from the system, such as a denied permission or too many open files, says nothing of the bytes.
        if isinstance(error, OSError) and error.errno and not isinstance(error, FileNotFoundError):
            raise
        cause = f"{error.filename or 'it'} is missing" if isinstance(error, FileNotFoundError) else error
        raise DamagedShards(
            f"{folder}/{name} is damaged: {cause}. Copy it again, or run the command that wrote the set, "
            "which rewrites only what is damaged."
        ) from error
