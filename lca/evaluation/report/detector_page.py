"""Filling the template of the page on detectors."""

from collections.abc import Sequence

from lca.evaluation.detection.outcome import DetectorEvaluation
from lca.evaluation.detection.scenes import Scene
from lca.evaluation.report.scenes import match_scene, strip
from lca.evaluation.report.templates import render
from lca.evaluation.summary import STOCK
from plap.grouping import grouped
from plap.shards.reader import ShardSet

SCENES = 4


def render_report(evaluation: DetectorEvaluation, scenes: Sequence[Scene], shards: ShardSet) -> str:
    """The scenes show the last model beside the stock one, in the last light."""
    last, min_score = evaluation.average_precision[-1], evaluation.settings["min_score"]
    models = list(dict.fromkeys([STOCK, last.model]))
    in_last_light = [scene for scene in scenes if scene.condition == last.condition]
    one_of_each = [variants[0] for variants in grouped(in_last_light, lambda scene: scene.position)]
    matches = [[match_scene(scene, model, min_score) for model in (STOCK, last.model)] for scene in one_of_each]
    counts = {
        "The most missed": [len(tuned.missed) for _, tuned in matches],
        "The most false positives": [len(tuned.false) for _, tuned in matches],
        "The largest gains over stock": [len(tuned.found) - len(stock.found) for stock, tuned in matches],
    }
    galleries = {}
    for title, by_scene in counts.items():
        ranked = sorted(range(len(by_scene)), key=by_scene.__getitem__, reverse=True)[:SCENES]
        galleries[title] = [strip(one_of_each[row], models, min_score, shards) for row in ranked if by_scene[row] > 0]
    return render(
        "detector_page.html",
        evaluation=evaluation,
        settings=evaluation.settings,
        headlines=[row for row in evaluation.average_precision if row.condition == last.condition],
        galleries=galleries,
    )
