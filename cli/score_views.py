"""Scores, as the terminal shows them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lca.settings import FULL_SIZE

from .terminal import say, table

if TYPE_CHECKING:
    from lca.evaluation.detection.outcome import DetectorEvaluation
    from lca.evaluation.outcome import Evaluation
    from lca.evaluation.summary import Result
    from lca.reproduction.tables import Table


def evaluation(outcome: Evaluation) -> None:
    first, settings = outcome.results[0], outcome.settings
    say(
        f"{settings['backbone']} at {settings['image_size']} px, {settings['protocol']} protocol: "
        f"{first.instances:,} objects in {first.images:,} images."
    )
    measure = f"Agreement with labels made by {settings['teacher']}, as mIoU" if settings["teacher"] else "mIoU"
    say(f"{measure} × 100, with 95% paired bootstrap intervals over images.")
    if len(outcome.distinct("condition")) > 1:
        say("Recovered is the share of stock's drop that comes back, apart from any gain in clean light.")
    say("")
    stock = f"stock at {settings['image_size']} px"
    _results(outcome.results, stock)
    if outcome.full_size_results:
        _results([row for row in outcome.full_size_results if row.model != "stock"], f"SAM at {FULL_SIZE} px")
    if outcome.dark_results:
        say(f"{outcome.dark_caption}:\n")
        _results(outcome.dark_results, stock)
    if outcome.average_precision:
        table(
            ["condition", "model", "AP", "AP50", "AP75"],
            [
                (row.condition, row.model, *(f"{100 * value:.1f}" for value in (row.ap, row.ap50, row.ap75)))
                for row in outcome.average_precision
            ],
            text_columns=2,
        )


def detector_evaluation(outcome: DetectorEvaluation) -> None:
    settings = outcome.settings
    mask_model = " on ".join(filter(None, [settings["mask_model"], settings["backbone"]]))
    masks = f", with masks by {mask_model} at {settings['image_size']} px" if settings["backbone"] else ""
    say(f"{settings['detector']} on {settings['images']:,} images{masks}.")
    measure = "AP" if settings["has_labels"] else "Agreement with each detector's own clean detections, as AP"
    say(f"{measure} × 100, with 95% paired bootstrap intervals over images.")
    say(f"Recall and false positives a picture are for boxes that score {settings['min_score']} or more.\n")
    _detector_table(*outcome.table())
    if outcome.by_category and settings["has_labels"]:
        _detector_table(*outcome.table(by_category=True))


def _detector_table(header: list[str], rows: list[list[str]]) -> None:
    table(header, rows, text_columns=header.index("model") + 1)


def _results(results: list[Result], baseline: str) -> None:
    columns = {"miou": "mIoU", "gain": f"gain over {baseline}", "drop": "drop from clean"}
    optional = {"recovered": "recovered", "gain_over_brightened": "over brightened"}
    columns |= {name: title for name, title in optional.items() if any(row.shown(name) for row in results)}
    table(
        ["prompt", "condition", "model", *columns.values()],
        [(row.prompt, row.condition, row.model, *map(row.shown, columns)) for row in results],
        text_columns=3,
    )


def tables(reproduced: list[Table]) -> None:
    for shown in reproduced:
        say(f"{shown.title}\n{shown.method}\n")
        table(shown.header, shown.rows)
