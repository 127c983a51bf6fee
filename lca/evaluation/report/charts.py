"""The page's charts, as data URIs."""

import base64
import io
from collections.abc import Callable
from functools import wraps
from typing import Any

import matplotlib
import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure

from lca.evaluation.outcome import Evaluation
from lca.evaluation.report.findings import drops
from lca.evaluation.summary import STOCK

_STYLE: Any = {
    "text.parse_math": False,  # A run's name may hold a dollar sign.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 10,
    "legend.frameon": False,
}
_COLOURS = ("#8a8f98", "#1769aa", "#d9822b", "#2e8b57", "#8e44ad", "#c0392b", "#17a2b8", "#6d4c41")


def data_uri(data: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def colour(number: int) -> str:
    """Grey for the stock model, which comes first."""
    grey, *others = _COLOURS
    return others[(number - 1) % len(others)] if number else grey


def _chart(draw: Callable[..., None]) -> Callable[..., str]:
    @wraps(draw)
    def drawn(*arguments: Any, height: float = 3.6) -> str:
        with matplotlib.rc_context(_STYLE):
            figure = Figure(figsize=(10, height), layout="constrained")
            draw(figure, *arguments)
            figure.savefig(encoded := io.BytesIO(), format="png", dpi=150, metadata={"Software": None})
        return data_uri(encoded.getvalue(), "png")

    return drawn


@_chart
def distribution(figure: Figure, both: pa.Table, model: str, number: int) -> None:
    """The paper's Fig. 4."""
    histogram, scatter = figure.subplots(1, 2, width_ratios=(3, 2))
    stock, tuned = both["stock_iou"].to_numpy(), both["iou"].to_numpy()
    for ious, name, shade in ((stock, STOCK, colour(0)), (tuned, model, colour(number))):
        histogram.hist(ious, np.linspace(0, 1, 26), color=shade, alpha=0.55, label=f" {name}: mean {ious.mean():.3f}")
    histogram.set(xlabel="IoU of an object", ylabel="objects")
    histogram.legend(loc="upper left")
    scatter.plot([0, 1], [0, 1], color="black", linewidth=0.8)
    scatter.scatter(stock, tuned, 7, colour(number), alpha=min(0.7, max(0.08, 400 / len(tuned))), linewidths=0)
    scatter.set(xlabel="IoU of stock", ylabel=f"IoU of {model}", xlim=(0, 1), ylim=(0, 1), aspect=1)
    scatter.set_title(
        f"better on {(tuned > stock).sum():,} of {len(tuned):,} ({(tuned > stock).mean():.0%})", fontsize=10
    )


@_chart
def robustness(figure: Figure, evaluation: Evaluation, scores: pa.Table) -> None:
    """The paper's Fig. 9."""
    means, violins, pooled = figure.subplots(1, 3)
    models, conditions = evaluation.distinct("model"), evaluation.distinct("condition")[1:]
    prompt, width = evaluation.distinct("prompt")[0], 0.8 / len(models)
    for number, model in enumerate(models):
        rows = [
            row for row in evaluation.results if (row.model, row.prompt) == (model, prompt) and row.drop is not None
        ]
        if not rows:
            continue
        places = [conditions.index(row.condition) - 0.4 + (number + 0.5) * width for row in rows]
        means.bar(places, [100 * (row.drop or 0) for row in rows], width, color=colour(number), label=f" {model}")
        means.vlines(
            places, *(100 * np.array([row.drop_interval or (0, 0) for row in rows]).T), color="black", linewidth=1
        )
        spreads = [drops(scores, model, row.condition) for row in rows]
        for place, spread in zip(places, spreads, strict=True):
            if np.ptp(spread):
                for body in violins.violinplot(spread, [place], widths=width, showextrema=False)["bodies"]:
                    body.set(facecolor=colour(number), alpha=0.8)
        pooled.hist(
            np.concatenate(spreads).clip(-20, 20), np.linspace(-20, 20, 41), histtype="step", color=colour(number)
        )
    for axes, title in ((means, "mean drop, with its interval"), (violins, "each image's drop")):
        axes.axhline(0, color="black", linewidth=0.6)
        axes.set_xticks(range(len(conditions)), conditions, rotation=30 if len(conditions) > 3 else 0)
        axes.set(ylabel="points of mIoU", title=title, xlim=(-0.5, len(conditions) - 0.5))
    pooled.set(xlabel="drop in points, cut at ±20", ylabel="images", title="all levels together")
    figure.legend(loc="outside upper center", ncols=min(4, len(models)))


@_chart
def channel_gate(figure: Figure, gates: dict[str, np.ndarray]) -> None:
    axes = figure.subplots()
    order = np.argsort(next(iter(gates.values())))
    for number, (condition, values) in reversed(list(enumerate(gates.items()))):
        axes.plot(values[order], color=colour(number), linewidth=0.6 if number else 2, label=condition)
    axes.set(xlabel="channels, in order of their clean value", ylabel="channel gate", ylim=(-0.02, 1.02))
    axes.legend()
