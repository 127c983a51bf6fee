"""The index: every sample's key in one small file, so that opening a set need not look into its shards."""

from contextlib import suppress

import msgspec
import xxhash

from plap.shards.manifest import Manifest
from plap.shards.rows import RowKey
from plap.shards.storage import Folder

INDEX = "samples.index"


class _Index(msgspec.Struct):
    checksum: str
    keys: list[RowKey]


def _checksum(manifest: Manifest, keys: list[RowKey]) -> str:
    """It covers the shards' hashes too, so an index never serves another set."""
    return xxhash.xxh3_128_hexdigest(msgspec.json.encode([manifest.identity, keys]))


def write_index(folder: Folder, manifest: Manifest, keys: list[RowKey]) -> None:
    folder.write(INDEX, msgspec.json.encode(_Index(_checksum(manifest, keys), keys)), durable=True)


def read_index(folder: Folder, manifest: Manifest) -> list[RowKey] | None:
    """None if it is missing or damaged. The shards hold the same keys."""
    with suppress(FileNotFoundError, ValueError):
        index = msgspec.json.decode(folder.read(INDEX), type=_Index)
        if index.checksum == _checksum(manifest, index.keys):
            return index.keys
    return None
