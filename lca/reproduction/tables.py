"""Our figures and the paper's, side by side."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lca.evaluation.summary import STOCK, summarise
from lca.hardware import choose_hardware
from lca.modeling.additions.catalogue import configure_additions
from lca.modeling.backbones.loading import load_backbone
from lca.modeling.segmenter import Segmenter
from lca.reproduction import paper
from lca.reproduction.studies import Model, Study
from lca.settings import TrainSettings
from plap.files import OutputFile
from plap.records import CLEAN
from plap.text_files import read_json

VARIANT = "variant"


@dataclass(frozen=True)
class Table:
    title: str
    method: str
    """How the figures were measured."""
    header: list[str]
    rows: list[list[str]]


def score_table(study: Study, scored: dict[Model, Path], seed: int, method: str) -> Table:
    parts = []
    for label, model in study.models.items():
        scores = pq.read_table(scored[model], columns=["prompt", "condition", "sample", "iou"])
        pooled = pc.if_else(pc.equal(scores["condition"], CLEAN), CLEAN, VARIANT)
        parts.append(
            scores.drop_columns("condition")
            .append_column("condition", pooled)
            .append_column("model", pa.repeat(label, len(scores)))
        )
    results = {
        (r.model, r.condition): r for r in summarise(pa.concat_tables(parts), [CLEAN, VARIANT], seed, study.baseline)
    }
    rows = []
    for label in dict.fromkeys([*study.reported, *study.models]):
        clean, variant = results.get((label, CLEAN)), results.get((label, VARIANT))
        ours = [f"{100 * result.miou:.1f}" if result else "-" for result in (clean, variant)]
        theirs = [f"{100 * miou:.1f}" for miou in study.reported.get(label, ())] or ["-", "-"]
        rows.append([label, *ours, variant.shown("gain") if variant else "", *theirs])
    return Table(
        study.title,
        f"{method}, {results[study.baseline, CLEAN].images} images.",
        ["", "clean", "variant", f"variant − {study.baseline}", "paper clean", "paper variant"],
        rows,
    )


def parameter_table(source: str | Path) -> Table:
    backbone = load_backbone(source, 1024, choose_hardware("cpu", "float32"))
    rows = []
    for method, reported in paper.PARAMETERS.items():
        trainable = added = 0
        if method != STOCK:
            settings = TrainSettings(method=method, blocks=paper.COUNTED_BLOCKS)
            additions = Segmenter(backbone, configure_additions(settings, backbone)).additions
            sizes = {addition: sum(weights.numel() for weights in addition.parameters()) for addition in additions}
            trainable = sum(sizes.values())
            # What merges into the stock weights takes their place, and adds nothing to the total.
            added = sum(size for addition, size in sizes.items() if addition.why_not_merged)
        rows.append(
            [method, f"{backbone.stock_size + added:,}", f"{trainable:,}", *(f"{count:.1f}M" for count in reported)]
        )
    return Table(
        "Table 9: parameters",
        f"With {paper.COUNTED_BLOCKS} adapters.",
        ["", "all", "trainable", "paper all", "paper trainable"],
        rows,
    )


def table_file(path: Path) -> OutputFile:
    return OutputFile(path, "an earlier table", lambda earlier: bool(read_json(earlier, "a table", Table)))
