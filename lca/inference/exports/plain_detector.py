"""A detector's run as a plain `transformers` folder."""

from pathlib import Path

from safetensors.torch import load_file, save

from lca.checkpoint import Checkpoint, copy_weights, reporting_damage
from lca.inference.exports.plain_weights import MARK, TRANSFORMERS_WEIGHTS, write_brightening
from lca.modeling.detector.classes import relabel
from lca.modeling.detector.detector import Sizing
from lca.modeling.detector.pretrained import Pretrained
from lca.modeling.hub import quiet_transformers


def write_transformers(run: Checkpoint, pretrained: Pretrained, folder: Path) -> None:
    model, processor = pretrained.model, pretrained.processor
    relabel(model, run.description.additions["classes"])
    with reporting_damage(run.path):
        copy_weights(run.weights, dict(model.named_parameters()))
    sizing = Sizing.of(processor).with_side(run.description.image_size)
    if sizing.keeps_aspect:
        processor.size = {"shortest_edge": sizing.height, "longest_edge": sizing.width}
    with quiet_transformers():
        model.save_pretrained(folder)
        processor.save_pretrained(folder)
    # The note is how a later export knows that it may replace the folder's files.
    weights = folder / TRANSFORMERS_WEIGHTS
    weights.write_bytes(save(load_file(weights), {"format": "pt", "note": MARK}))
    write_brightening(folder)
