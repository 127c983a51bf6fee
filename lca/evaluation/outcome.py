"""What an evaluation returns."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

import pyarrow as pa

from lca.evaluation.average_precision import AveragePrecision
from lca.evaluation.summary import Result
from plap.records import CLEAN

DARK_LUMA = 60


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    settings: dict[str, Any]
    results: list[Result]
    full_size_results: list[Result] = field(default_factory=list)
    """With `--full-size`, the same with the gains taken over the stock model at 1024 px."""
    dark_results: list[Result]
    """The same over the clean pictures that are dark already, with a mean luma under `DARK_LUMA`."""
    average_precision: list[AveragePrecision]
    instances: pa.Table
    """One row for each object, picture, prompt kind and model."""

    @property
    def dark_caption(self) -> str:
        count = self.dark_results[0].images
        photographs = "photograph that is" if count == 1 else f"{count:,} photographs that are"
        return f"The {photographs} dark already (mean luma under {DARK_LUMA})"

    def result(self, model: str, condition: str = CLEAN, prompt: str = "box+point") -> Result:
        return {(row.model, row.condition, row.prompt): row for row in self.results}[model, condition, prompt]

    def distinct(self, column: str) -> list[str]:
        """The models, conditions or prompts, in the order they are shown."""
        return list(dict.fromkeys(getattr(row, column) for row in self.results))

    def to_json(self) -> bytes:
        tables = {
            name: [asdict(row) for row in getattr(self, name)]
            for name in ("results", "full_size_results", "dark_results", "average_precision")
        }
        return json.dumps({"settings": self.settings, **tables}, indent=2).encode() + b"\n"
