"""What the page says in words and tables."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lca.evaluation.outcome import Evaluation
from lca.evaluation.summary import LEAST_IMAGES, STOCK, Result
from lca.settings import FULL_SIZE
from plap.records import CLEAN

_WORDINGS = {
    "better": "better than {rival} in {light}, by {points} points",
    "worse": "worse than {rival} in {light}, by {points} points",
    "level": "not measurably different from {rival} in {light}",
    "unknown": f"compared with {{rival}} on under {LEAST_IMAGES} images in {{light}}, too few to tell",
}
_SIZES = ("small (under 32² px)", "medium", "large (96² px and over)")


@dataclass(frozen=True)
class Verdict:
    model: str
    rival: str
    tone: str
    headline: str
    rows: list[tuple[Result, Result]]
    """The stock result and the model's, for each condition."""
    regressions: list[Result]
    """Under the other prompt kinds."""


@dataclass(frozen=True)
class Recovery:
    """One model under one kind of prompt, in a light that costs the stock model something."""

    stock: Result
    in_the_dark: Result
    by_day: Result


@dataclass(frozen=True)
class Slice:
    name: str
    count: int
    mious: list[float | None]
    """One for each model."""


def tone(result: Result) -> str:
    """`better` or `worse` only where the interval leaves out zero, and `unknown` where there is no interval."""
    if result.gain_interval is None:
        return "unknown"
    low, high = result.gain_interval
    return "better" if low > 0 else "worse" if high < 0 else "level"


def recoveries(evaluation: Evaluation) -> list[Recovery]:
    """The light that costs most under the first kind of prompt comes first."""
    rows = [
        Recovery(
            evaluation.result(STOCK, row.condition, row.prompt), row, evaluation.result(row.model, CLEAN, row.prompt)
        )
        for row in evaluation.results
        if row.recovered is not None
    ]
    costs = {row.in_the_dark.condition: row.stock.drop or 0 for row in reversed(rows)}
    return sorted(rows, key=lambda row: -costs[row.in_the_dark.condition])


def verdict(evaluation: Evaluation, model: str, baseline: str = STOCK) -> Verdict:
    """Against the stock model at the evaluation's size, or against `FULL_SIZE_STOCK`."""
    size = evaluation.settings["image_size"] if baseline == STOCK else FULL_SIZE
    rival = f"SAM at its own {size} px" if size == FULL_SIZE else f"stock at {size} px"
    prompt = evaluation.distinct("prompt")[0]
    compared = evaluation.results if baseline == STOCK else evaluation.full_size_results
    results = [row for row in compared if row.model == model]
    leading = [row for row in results if row.prompt == prompt]
    clauses = []
    for name, wording in _WORDINGS.items():
        if rows := [row for row in leading if tone(row) == name]:
            everywhere = len(rows) == len(leading) > 1
            light = "every light tested" if everywhere else f"{_listed([row.condition for row in rows])} light"
            clauses.append(wording.format(rival=rival, light=light, points=_span(rows)))
    tones = {tone(row) for row in leading} - {"level", "unknown"}
    return Verdict(
        model,
        rival,
        tones.pop() if len(tones) == 1 else "level",
        "is " + "; ".join(clauses) + ".",
        [(evaluation.result(baseline, row.condition, prompt), row) for row in leading],
        [row for row in results if row.prompt != prompt and tone(row) == "worse"],
    )


def _span(rows: list[Result]) -> str:
    sizes = [100 * abs(row.gain or 0) for row in rows]
    smallest, largest = f"{min(sizes):.1f}", f"{max(sizes):.1f}"
    return smallest if smallest == largest else f"{smallest} to {largest}"


def _listed(words: list[str]) -> str:
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else words[0]


def breakdowns(scores: pa.Table, models: list[str]) -> dict[str, list[Slice]]:
    """mIoU by operation, object size and category, over the variants if there are any."""
    varied = scores.filter(pc.field("condition") != CLEAN)
    scores = (varied if len(varied) else scores).select(["model", "iou", "operations", "area", "category"])
    operations = pc.split_pattern(scores["operations"], ",")
    each = scores.take(pc.list_parent_indices(operations)).append_column("name", pc.list_flatten(operations))
    sizes = pa.array(_SIZES).take(np.digitize(scores["area"].to_numpy(), [32**2, 96**2]))
    tables = {
        "operation": _slices(each.filter(pc.field("name") != ""), models),
        "object size": sorted(
            _slices(scores.append_column("name", sizes), models), key=lambda part: _SIZES.index(part.name)
        ),
        "category": _slices(scores.append_column("name", scores["category"]), models),
    }
    return {title: rows for title, rows in tables.items() if rows}


def _slices(scores: pa.Table, models: list[str]) -> list[Slice]:
    rows = scores.group_by(["name", "model"]).aggregate([("iou", "mean"), ("iou", "count")]).to_pylist()
    means = {(row["name"], row["model"]): row["iou_mean"] for row in rows}
    slices = [
        Slice(row["name"], row["iou_count"], [means.get((row["name"], model)) for model in models])
        for row in rows
        if row["model"] == STOCK
    ]
    return sorted(slices, key=lambda part: (-part.count, part.name))


def paired(scores: pa.Table, model: str) -> pa.Table:
    """The model's rows with the stock model's `stock_iou` and `stock_mask` beside them, and the `gain`."""
    keys = ["sample", "variant", "instance"]
    stock = scores.filter(pc.field("model") == STOCK).select([*keys, "iou", "mask"])
    both = scores.filter(pc.field("model") == model).join(
        stock.rename_columns([*keys, "stock_iou", "stock_mask"]), keys
    )
    both = both.append_column("gain", pc.subtract(both["iou"], both["stock_iou"]))
    return both.sort_by([("gain", "descending"), *((key, "ascending") for key in keys)])


def drops(scores: pa.Table, model: str, condition: str) -> np.ndarray:
    """Each image's clean mIoU less its mIoU under the condition, in points."""
    rows = scores.filter(pc.field("model") == model)
    clean, varied = (
        rows.filter(pc.field("condition") == name)
        .group_by("sample")
        .aggregate([("iou", "mean")])
        .rename_columns(["sample", column])
        for name, column in ((CLEAN, "before"), (condition, "after"))
    )
    both = varied.join(clean, "sample").sort_by("sample")
    return 100 * (both["before"].to_numpy() - both["after"].to_numpy())
