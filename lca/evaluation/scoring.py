"""Running models over a shard set: one row for each object, picture, prompt kind and model."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from lca.data.prefetch import prefetch
from lca.evaluation.iou import IouScorer
from lca.evaluation.large_pictures import score_in_windows
from lca.evaluation.samples import PreparedSample, ScoredPicture, Scoring
from lca.hardware import Hardware, moved
from lca.inference.views import Viewer
from lca.modeling.backbones.base import Features
from lca.modeling.outputs import choose_output
from lca.modeling.segmenter import Prompts, Segmenter
from plap.grouping import grouped
from plap.progress import Progress, silent

_BY_SAMPLE = [("sample", "ascending"), ("model", "ascending")]
SCHEMA = pa.schema(
    [
        ("model", pa.string()),
        ("condition", pa.string()),
        ("prompt", pa.string()),
        ("sample", pa.int32()),
        ("sample_id", pa.string()),
        ("variant", pa.int32()),
        ("instance", pa.int32()),
        ("category", pa.string()),
        ("area", pa.int32()),
        ("operations", pa.string()),
        ("clean_luma", pa.float32()),
        ("luma", pa.float32()),
        ("iou", pa.float32()),
        ("score", pa.float32()),
        ("mask", pa.string()),
    ]
)


@torch.inference_mode()
def score_models(
    models: dict[str, Segmenter],
    scoring: Scoring,
    positions: Sequence[int],
    hardware: Hardware,
    progress: Progress = silent,
) -> pa.Table:
    """Score the samples at `positions`. Under torchrun each process takes a share and all get the whole."""
    share = hardware.share(positions)
    batches = []
    progress("Scoring", 0, len(share))
    for done, prepared in enumerate(prefetch(scoring, share, hardware), 1):
        batches.append(_score_sample(models, prepared, scoring, hardware))
        progress("Scoring", done, len(share))
    table = pa.concat_tables(hardware.gather(pa.Table.from_batches(batches, SCHEMA).combine_chunks()))
    # Rows follow the models' order, whatever order they were computed in.
    order = pc.index_in(table["model"], pa.array(list(models)))
    return table.take(pc.sort_indices(pa.table([table["sample"], order], ["sample", "model"]), _BY_SAMPLE))


def _score_sample(
    models: dict[str, Segmenter], prepared: PreparedSample, scoring: Scoring, hardware: Hardware
) -> pa.RecordBatch:
    objects = prepared.targets.objects
    labels: list[dict[str, Any]] = []
    results = []
    masks: list[str | None] = []
    scored = (
        _in_windows(models, prepared, scoring)
        if prepared.large_pictures
        else _in_one_pass(models, prepared, scoring, hardware)
    )
    for view, names, kind, own_results, own_masks in scored:
        for name in names:
            results += own_results
            masks += own_masks
            labels += [{"model": name, "prompt": kind, **view._asdict()}] * len(objects)
    ious, scores = torch.cat(results).cpu().numpy().T  # This is the only place where the CPU waits for the GPU.
    repeats = len(labels) // len(objects)
    columns = {key: [label[key] for label in labels] for key in labels[0]} | {
        "sample": [prepared.position] * len(labels),
        "sample_id": [prepared.sample_id] * len(labels),
        "instance": list(range(len(objects))) * repeats,
        "category": [instance.category for instance in objects] * repeats,
        "area": [instance.rle.area for instance in objects] * repeats,
        "clean_luma": [prepared.views[0].luma] * len(labels),
        "iou": ious,
        "score": scores,
        "mask": masks,
    }
    return pa.RecordBatch.from_pydict(columns, SCHEMA)


_Scored = Iterator[tuple[ScoredPicture, list[str], str, list[Tensor], Sequence[str | None]]]
"""A view, the models that give the same there, a prompt kind, and what `_score_prompts` returns."""


def _in_one_pass(
    models: dict[str, Segmenter], prepared: PreparedSample, scoring: Scoring, hardware: Hardware
) -> _Scored:
    scorer = IouScorer(prepared.targets, prepared.placement, scoring.protocol, hardware)
    prompts = {kind: asked.to(hardware.device) for kind, asked in prepared.prompts.items()}
    for view, names, features in _encode(models, prepared, hardware):
        for kind in prompts:
            keep = scoring.keep_masks and kind == scoring.prompt_kinds[0]
            yield view, names, kind, *_score_prompts(models[names[0]], features, prompts[kind], kind, scorer, keep)


def _in_windows(models: dict[str, Segmenter], prepared: PreparedSample, scoring: Scoring) -> _Scored:
    for view, picture, is_dark in zip(prepared.views, prepared.large_pictures, prepared.is_brightened, strict=True):
        pixels = picture.pixels()
        by_exposure = _by_exposure(models, is_dark)
        for names in (alike for group in by_exposure for alike in _by_weights(models, group)):
            viewer = Viewer(models[names[0]], scoring.framing, pixels)
            for kind, prompts in prepared.prompts.items():
                results, masks = score_in_windows(viewer, prompts, prepared.placement, prepared.targets)
                keep = scoring.keep_masks and kind == scoring.prompt_kinds[0]
                yield view, names, kind, [results], masks if keep else [None] * len(masks)


def _score_prompts(
    model: Segmenter, features: Features, prompts: Prompts, kind: str, scorer: IouScorer, keep_masks: bool
) -> tuple[list[Tensor], list[str | None]]:
    """Chunks of N x 2, each object's IoU and predicted IoU; and each object's mask."""
    results = []
    masks: list[str | None] = []
    for rows in scorer.chunks():
        outputs = model.decode(features, prompts.rows(rows))
        logits, scores = choose_output(*outputs, scorer.protocol.is_multimask(kind))
        found = scorer.masks(logits)
        results.append(torch.stack([scorer.ious(found, rows), scores], 1))
        masks += scorer.run_lengths(logits, found) if keep_masks else [None] * len(found)
    return results, masks


def _encode(
    models: dict[str, Segmenter], prepared: PreparedSample, hardware: Hardware
) -> Iterator[tuple[ScoredPicture, list[str], Features]]:
    """Each picture's features, with the names of the models that have them. No work is done twice."""
    backbone = next(iter(models.values())).backbone
    together = 4 if hardware.is_cuda else max(1, 512**2 // backbone.canvas**2)
    for is_dark, run in groupby(range(len(prepared.views)), prepared.is_brightened.__getitem__):
        numbers = list(run)
        end = numbers[-1] + 1
        for start in numbers[::together]:
            rows = slice(start, min(start + together, end))
            encoded = _encode_batch(models, moved(prepared.canvases[rows], hardware.device), is_dark, hardware)
            for row, view in enumerate(prepared.views[rows]):
                for names, features in encoded:
                    yield view, names, tuple(maps[row : row + 1] for maps in features)


def _encode_batch(
    models: dict[str, Segmenter], canvases: Tensor, is_dark: bool, hardware: Hardware
) -> list[tuple[list[str], Features]]:
    """The frozen trunk runs once for each exposure, and the untrained models share one result."""
    encoded = []
    for names in _by_exposure(models, is_dark):
        first = models[names[0]]
        exposed = first.expose(canvases) if is_dark else canvases
        positions = set().union(*(models[name].frozen_positions for name in names))
        with hardware.autocast():
            frozen_activations = first.backbone.activations(exposed, positions)
            for alike in _by_weights(models, names):
                encoded.append((alike, models[alike[0]].encode(exposed, frozen_activations)))
    return encoded


def _by_exposure(models: dict[str, Segmenter], is_dark: bool) -> list[list[str]]:
    """The names, in groups that see the same pixels."""
    return grouped(models, lambda name: is_dark and models[name].brightens)


def _by_weights(models: dict[str, Segmenter], names: list[str]) -> list[list[str]]:
    """Each trained model alone, and the untrained ones together."""
    return grouped(names, lambda name: name if models[name].additions else None)
