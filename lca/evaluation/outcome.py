"""What an evaluation returns."""

import json
from dataclasses import asdict, dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lca.evaluation.average_precision import AveragePrecision
from lca.evaluation.summary import Result
from plap.records import CLEAN

DARK_LUMA = 60


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    settings: dict[str, Any]
    results: list[Result]
    dark_results: list[Result]
    """The same over the clean pictures that are dark already, with a mean luma under `DARK_LUMA`."""
    average_precision: list[AveragePrecision]
    instances: pa.Table
    """One row for each object, picture, prompt kind and model."""

    @property
    def dark_caption(self) -> str:
        return f"The {self.dark_results[0].images:,} photographs that are dark already (mean luma under {DARK_LUMA})"

    def result(self, model: str, condition: str = CLEAN, prompt: str = "box+point") -> Result:
        return {(row.model, row.condition, row.prompt): row for row in self.results}[model, condition, prompt]

    def distinct(self, field: str) -> list[str]:
        """The models, conditions or prompts, in the order they are shown."""
        return list(dict.fromkeys(getattr(row, field) for row in self.results))

    def to_json(self) -> bytes:
        tables = {
            name: [asdict(row) for row in getattr(self, name)]
            for name in ("results", "dark_results", "average_precision")
        }
        return json.dumps({"settings": self.settings, **tables}, indent=2).encode() + b"\n"


def to_parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink)
    return sink.getvalue().to_pybytes()
