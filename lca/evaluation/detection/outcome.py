"""What an evaluation of detectors returns."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from lca.evaluation.detection.figures import DetectorScore
from lca.evaluation.summary import STOCK
from plap.records import CLEAN


@dataclass(frozen=True, kw_only=True)
class DetectorEvaluation:
    settings: dict[str, Any]
    average_precision: list[DetectorScore]
    """A row for each light and model, over all categories."""
    by_category: list[DetectorScore]

    def result(self, model: str, condition: str = CLEAN) -> DetectorScore:
        return {(row.model, row.condition): row for row in self.average_precision}[model, condition]

    def table(self, *, by_category: bool = False) -> tuple[list[str], list[list[str]]]:
        """A header and rows of text, without the columns that would be empty."""
        has_lights = len({row.condition for row in self.average_precision}) > 1
        rows = [
            {
                "condition": row.condition if has_lights or row.condition != CLEAN else "",
                "category": f"{', '.join(row.categories)} ({row.objects:,})" if by_category else "",
                "model": row.model,
                "box AP": row.shown("box_ap"),
                "over stock": row.shown_gain(STOCK),
                "over the row above": "" if row.previous == STOCK else row.shown_gain(row.previous),
                "mask AP": row.shown("ap"),
                "recall": row.shown("recall"),
                "false positives": row.shown("false_positives"),
            }
            for row in (self.by_category if by_category else self.average_precision)
        ]
        header = [name for name in (rows[0] if rows else ()) if any(row[name] for row in rows)]
        return header, [[row[name] for name in header] for row in rows]

    def to_json(self) -> bytes:
        return json.dumps(asdict(self), indent=2).encode() + b"\n"
