"""Running models over a shard set: one row for each object, picture, prompt kind and model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from lca.data.prefetch import prefetch
from lca.data.prompts import ObjectPrompt, draw_prompt, make_prompts
from lca.data.targets import Targets, TargetSource, labels_of
from lca.evaluation.iou import IouScorer
from lca.evaluation.large_pictures import score_in_windows
from lca.hardware import Hardware, moved
from lca.inference.views import Viewer
from lca.modeling.backbones.base import Features
from lca.modeling.exposure import needs_brightening
from lca.modeling.outputs import choose_output
from lca.modeling.placement import Framing, Placement
from lca.modeling.segmenter import Prompts, Segmenter
from lca.modeling.windows import is_large
from lca.protocols import STANDARD, Protocol
from plap.grouping import grouped
from plap.pictures.codecs import Picture
from plap.progress import Progress, silent
from plap.records import CLEAN, Sample
from plap.seeding import Draws
from plap.shards.reader import ShardSet

CLEAN_VIEW = -1
"""The clean picture's number, where the variants count from 0."""

_BY_SAMPLE = [("sample", "ascending"), ("model", "ascending")]
_LUMA = np.array([0.299, 0.587, 0.114])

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


class View(NamedTuple):
    """One of a sample's pictures."""

    condition: str
    variant: int
    """Its place among the sample's variants; −1 for the clean picture."""
    operations: str
    luma: float


class Scene(NamedTuple):
    """A sample made ready for the model."""

    position: int
    sample_id: str
    targets: Targets
    placement: Placement
    views: list[View]
    canvases: Tensor
    is_brightened: list[bool]
    """For each view, whether brightening changes it."""
    prompts: dict[str, Prompts]
    large_pictures: list[Picture]
    """Each view's picture if they are too large for one pass, or else none."""


@dataclass(frozen=True)
class Scoring:
    """Call it with a sample's position for that sample's `Scene`."""

    shards: ShardSet
    framing: Framing
    protocol: Protocol = STANDARD
    seed: int = 0
    severities: Sequence[str] | None = None
    """The variants to score beside the clean pictures; by default all."""
    kinds: Sequence[str] | None = None
    keep_masks: bool = False
    """Store the first prompt kind's predictions, as RLE counts."""
    targets_of: TargetSource = labels_of

    @property
    def prompt_kinds(self) -> Sequence[str]:
        return self.kinds or self.protocol.prompt_kinds

    def placement(self, sample: Sample) -> Placement:
        return self.framing.placement((sample.height, sample.width))

    def object_prompts(self, sample: Sample) -> list[ObjectPrompt]:
        """They depend on the seed and the object alone, so every model and condition gets the same."""
        placement = self.placement(sample)
        return [
            draw_prompt(instance.rle, placement, Draws("prompt", self.seed, sample.id, number))
            for number, instance in enumerate(self.targets_of(sample).objects)
        ]

    def views(self, sample: Sample) -> Iterator[tuple[View, Tensor, Picture]]:
        """Each picture that is scored, with its canvas."""
        pictures = [(CLEAN, CLEAN_VIEW, "", sample.image)]
        for number, variant in enumerate(sample.variants):
            if self.severities is None or variant.severity in self.severities:
                pictures.append((variant.severity, number, ",".join(variant.operations), variant.image))
        for condition, number, operations, picture in pictures:
            canvas = self.placement(sample).place(picture.pixels())
            yield View(condition, number, operations, _mean_luma(canvas)), canvas, picture

    def __call__(self, position: int) -> Scene:
        sample = self.shards[position]
        views, canvases, pictures = zip(*self.views(sample), strict=True)
        objects = self.object_prompts(sample)
        has_windows = self.protocol.windows and is_large((sample.height, sample.width), self.framing.image_size)
        return Scene(
            position=position,
            sample_id=sample.id,
            targets=self.targets_of(sample),
            placement=self.placement(sample),
            views=list(views),
            canvases=torch.stack(canvases),
            prompts={kind: make_prompts(objects, kind, self.protocol) for kind in self.prompt_kinds},
            is_brightened=[needs_brightening(canvas) for canvas in canvases],
            large_pictures=list(pictures) if has_windows else [],
        )


def _mean_luma(canvas: Tensor) -> float:
    """From every fourth pixel of the picture, without the padding."""
    *colour_sums, pixels = canvas[:, ::4, ::4].sum((1, 2)).tolist()
    return _LUMA @ colour_sums / pixels


@torch.inference_mode()
def score_models(
    models: dict[str, Segmenter],
    scoring: Scoring,
    positions: Sequence[int],
    hardware: Hardware,
    progress: Progress = silent,
) -> pa.Table:
    """Score the samples at `positions`. Under torchrun each process takes a share and all get the whole."""
    share = positions[hardware.rank :: hardware.world_size]
    batches = []
    progress("Scoring", 0, len(share))
    for done, scene in enumerate(prefetch(scoring, share, hardware), 1):
        batches.append(_score_scene(models, scene, scoring, hardware))
        progress("Scoring", done, len(share))
    table = pa.concat_tables(hardware.gather(pa.Table.from_batches(batches, SCHEMA).combine_chunks()))
    # Rows follow the models' order, whatever order they were computed in.
    order = pc.index_in(table["model"], pa.array(list(models)))
    return table.take(pc.sort_indices(pa.table([table["sample"], order], ["sample", "model"]), _BY_SAMPLE))


def _score_scene(models: dict[str, Segmenter], scene: Scene, scoring: Scoring, hardware: Hardware) -> pa.RecordBatch:
    objects = scene.targets.objects
    labels: list[dict[str, Any]] = []
    results = []
    masks: list[str | None] = []
    scored = (
        _in_windows(models, scene, scoring) if scene.large_pictures else _in_one_pass(models, scene, scoring, hardware)
    )
    for view, names, kind, own_results, own_masks in scored:
        for name in names:
            results += own_results
            masks += own_masks
            labels += [{"model": name, "prompt": kind, **view._asdict()}] * len(objects)
    ious, scores = torch.cat(results).cpu().numpy().T  # This is the only place where the CPU waits for the GPU.
    repeats = len(labels) // len(objects)
    columns = {key: [label[key] for label in labels] for key in labels[0]} | {
        "sample": [scene.position] * len(labels),
        "sample_id": [scene.sample_id] * len(labels),
        "instance": list(range(len(objects))) * repeats,
        "category": [instance.category for instance in objects] * repeats,
        "area": [instance.rle.area for instance in objects] * repeats,
        "clean_luma": [scene.views[0].luma] * len(labels),
        "iou": ious,
        "score": scores,
        "mask": masks,
    }
    return pa.RecordBatch.from_pydict(columns, SCHEMA)


_Scored = Iterator[tuple[View, list[str], str, list[Tensor], Sequence[str | None]]]
"""A view, the models that give the same there, a prompt kind, and what `_score_prompts` returns."""


def _in_one_pass(models: dict[str, Segmenter], scene: Scene, scoring: Scoring, hardware: Hardware) -> _Scored:
    scorer = IouScorer(scene.targets, scene.placement, scoring.protocol, hardware)
    prompts = {kind: asked.to(hardware.device) for kind, asked in scene.prompts.items()}
    for view, names, features in _encode(models, scene, hardware):
        for kind in prompts:
            keep = scoring.keep_masks and kind == scoring.prompt_kinds[0]
            yield view, names, kind, *_score_prompts(models[names[0]], features, prompts[kind], kind, scorer, keep)


def _in_windows(models: dict[str, Segmenter], scene: Scene, scoring: Scoring) -> _Scored:
    for view, picture, is_dark in zip(scene.views, scene.large_pictures, scene.is_brightened, strict=True):
        pixels = picture.pixels()
        keys = {name: name if model.additions else is_dark and model.brightens for name, model in models.items()}
        for names in grouped(models, keys.__getitem__):
            viewer = Viewer(models[names[0]], scoring.framing, pixels)
            for kind, prompts in scene.prompts.items():
                results, masks = score_in_windows(viewer, prompts, scene.placement, scene.targets)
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
    models: dict[str, Segmenter], scene: Scene, hardware: Hardware
) -> Iterator[tuple[View, list[str], Features]]:
    """Each picture's features, with the names of the models that have them. No work is done twice."""
    backbone = next(iter(models.values())).backbone
    together = 4 if hardware.is_cuda else max(1, 512**2 // backbone.canvas**2)
    for is_dark, run in groupby(range(len(scene.views)), scene.is_brightened.__getitem__):
        numbers = list(run)
        end = numbers[-1] + 1
        for start in numbers[::together]:
            rows = slice(start, min(start + together, end))
            encoded = _encode_batch(models, moved(scene.canvases[rows], hardware.device), is_dark, hardware)
            for row, view in enumerate(scene.views[rows]):
                for names, features in encoded:
                    yield view, names, tuple(maps[row : row + 1] for maps in features)


def _encode_batch(
    models: dict[str, Segmenter], canvases: Tensor, is_dark: bool, hardware: Hardware
) -> list[tuple[list[str], Features]]:
    """The frozen trunk runs once for each exposure, and the untrained models share one result."""
    encoded = []
    for names in grouped(models, lambda name: is_dark and models[name].brightens):
        first = models[names[0]]
        exposed = first.expose(canvases) if is_dark else canvases
        positions = set().union(*(models[name].frozen_positions for name in names))
        with hardware.autocast():
            frozen_activations = first.backbone.activations(exposed, positions)
            for alike in grouped(names, lambda name: name if models[name].additions else None):
                encoded.append((alike, models[alike[0]].encode(exposed, frozen_activations)))
    return encoded
