"""Filling the page's template."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lca.evaluation.outcome import Evaluation
from lca.evaluation.report import charts, findings, pictures
from lca.evaluation.report.templates import render
from lca.evaluation.samples import Scoring
from lca.evaluation.summary import BRIGHTENED, FULL_SIZE_STOCK, STOCK, UNTRAINED
from lca.hardware import Hardware
from lca.modeling.segmenter import Segmenter


def render_report(
    evaluation: Evaluation, scoring: Scoring, segmenters: dict[str, Segmenter], hardware: Hardware
) -> str:
    models, conditions, prompts = map(evaluation.distinct, ("model", "condition", "prompt"))
    scores = evaluation.instances.filter(pc.field("prompt") == prompts[0])
    baselines = [name for name in (FULL_SIZE_STOCK, STOCK) if name in models]
    compared = [name for name in models if name not in UNTRAINED] or [name for name in models if name == BRIGHTENED]

    def details(number: int, model: str) -> dict[str, Any]:
        both = findings.paired(scores, model)
        hardest = [name for name in conditions if name in both["condition"].unique().to_pylist()][-1]
        hard: pa.Table = both.filter(pc.field("condition") == hardest)
        strips: list[pictures.Strip] = []
        channels = None
        if model in segmenters:
            # A small object is a speck on the encoder's grid.
            visible = hard.filter(pc.field("area") >= pc.quantile(hard["area"], 0.75)[0].as_py())
            (row,) = visible.slice(0, 1).to_pylist()
            strips, channels = pictures.attention(row, segmenters[STOCK], segmenters[model], scoring, hardware)
        return {
            "name": model,
            "hardest": hardest,
            "distribution": charts.distribution(hard, model, number),
            "gains": [pictures.example(row, scoring) for row in pictures.extremes(both, +1)],
            "regressions": [pictures.example(row, scoring) for row in pictures.extremes(both, -1)],
            "attention": strips,
            "channels": channels,
        }

    return render(
        "page.html",
        evaluation=evaluation,
        settings=evaluation.settings,
        models=models,
        prompt=prompts[0],
        recoveries=findings.recoveries(evaluation),
        verdicts=[findings.verdict(evaluation, model, baseline) for model in compared for baseline in baselines],
        robustness=charts.robustness(evaluation, scores) if len(conditions) > 1 else None,
        details=[details(number, model) for number, model in enumerate(models) if model in compared],
        breakdowns=findings.breakdowns(scores, models),
    )
