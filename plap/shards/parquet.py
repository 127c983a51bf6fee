"""Parquet shards: one row, and one row group, for each sample."""

import json
from collections.abc import Iterable
from io import RawIOBase
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from plap.shards.rows import Row, RowKey
from plap.shards.storage import Folder

_PICTURE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
_RLE = pa.struct([("size", pa.list_(pa.int32())), ("counts", pa.string())])
_INSTANCE = pa.struct(
    [
        ("category", pa.string()),
        ("is_crowd", pa.bool_()),
        ("segmentation", _RLE),
        ("area", pa.int32()),
        ("bbox", pa.list_(pa.int32())),
    ]
)
_VARIANT = pa.struct([("severity", pa.string()), ("index", pa.int32()), ("image", _PICTURE), ("lighting", pa.string())])
_ROW = pa.struct(
    [
        ("id", pa.string()),
        ("width", pa.int32()),
        ("height", pa.int32()),
        ("image", _PICTURE),
        ("instances", pa.list_(_INSTANCE)),
        ("ignore", _RLE),
        ("variants", pa.list_(_VARIANT)),
        ("metadata", pa.string()),
        ("objects", pa.int32()),
        ("image_sha256", pa.string()),
        ("input_digest", pa.string()),
        ("checksum", pa.string()),
    ]
)


def _features(kind: pa.DataType) -> Any:
    """A type as Hugging Face `datasets` describes it, which is how it learns to show the pictures."""
    if kind == _PICTURE:
        return {"_type": "Image"}
    if pa.types.is_struct(kind):
        return {field.name: _features(field.type) for field in kind}
    if pa.types.is_list(kind):
        return [_features(kind.value_type)]
    return {"dtype": str(kind), "_type": "Value"}


SCHEMA = pa.schema(list(_ROW), {"huggingface": json.dumps({"info": {"features": _features(_ROW)}})})


def write_parquet(file: RawIOBase, batches: Iterable[list[Row]]) -> None:
    # Pictures are compressed already, and statistics of one-row groups only copy the row.
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    with pa.output_stream(file, buffer_size=2**16) as stream, pq.ParquetWriter(stream, SCHEMA, **options) as writer:
        for rows in batches:
            # A group of its own lets a shuffling reader fetch one sample and nothing else.
            writer.write_table(pa.Table.from_struct_array(pa.array(rows, _ROW)), row_group_size=1)


class ParquetShard:
    most_open = 32  # Each holds a file handle, and about a megabyte for its footer.

    def __init__(self, folder: Folder, name: str) -> None:
        self._file = pq.ParquetFile(folder.path(name) if folder.is_local else folder.open(name), pre_buffer=True)

    def row(self, index: int) -> Row:
        return self._file.read_row_group(index, use_threads=False).to_pylist()[0]

    def keys(self) -> list[RowKey]:
        table = self._file.read(list(RowKey._fields), use_threads=False)
        return [RowKey(**row) for row in table.to_pylist()]
