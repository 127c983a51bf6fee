"""The files that an evaluation writes, and how each is recognised when it is to be replaced."""

from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from lca.evaluation.scoring import SCHEMA
from lca.settings import EvalSettings
from plap.errors import require
from plap.files import OutputFile
from plap.text_files import read_json


class ScoreFiles(NamedTuple):
    json: OutputFile | None
    instances: OutputFile | None
    report: OutputFile | None


def check_score_files(settings: EvalSettings) -> ScoreFiles:
    files = ScoreFiles(
        json_file(settings.json) if settings.json else None,
        parquet_file(settings.instances) if settings.instances else None,
        report_file(settings.report) if settings.report else None,
    )
    paths = [file.path.resolve() for file in files if file]
    require(len(set(paths)) == len(paths), "Give --json, --instances and --report each a file of its own.")
    return files


def to_parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink)
    return sink.getvalue().to_pybytes()


def json_file(path: str | Path) -> OutputFile:
    def is_ours(earlier: Path) -> bool:
        return read_json(earlier, "JSON", dict).keys() >= {"settings", "average_precision"}

    return OutputFile(path, "an earlier evaluation", is_ours)


def parquet_file(path: str | Path) -> OutputFile:
    def is_ours(earlier: Path) -> bool:
        return {"model", "clean_luma", "iou"} <= {*pq.read_schema(earlier).names} <= {*SCHEMA.names}

    return OutputFile(path, "an earlier table of scores", is_ours)


def report_file(path: str | Path) -> OutputFile:
    def is_ours(earlier: Path) -> bool:
        with earlier.open("rb") as file:
            return b"<title>Lighting evaluation: " in file.read(1000)

    return OutputFile(path, "an earlier report", is_ours)
