"""Running models over a shard set: one row for each object, picture, prompt kind and model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from lca.data.prefetch import prefetch
from lca.data.prompts import KINDS, Cues, choose_output, draw_cues, is_ambiguous, make_prompts
from lca.evaluation.iou import Judge
from lca.hardware import Hardware, moved
from lca.modeling.backbones.base import Features
from lca.modeling.placement import Framing
from lca.modeling.segmenter import Prompts, Segmenter
from plap.progress import Progress, silent
from plap.records import CLEAN, Picture, Sample
from plap.seeding import Draws
from plap.shards.reader import ShardSet

CLEAN_VIEW = -1
"""The clean picture's number, where the variants count from 0."""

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


class Scene(NamedTuple):
    """A sample made ready for the model."""

    position: int
    sample: Sample
    views: list[View]
    canvases: Tensor
    prompts: dict[str, Prompts]
    clean_luma: float


@dataclass(frozen=True)
class Scoring:
    shards: ShardSet
    framing: Framing
    protocol: str = "standard"
    seed: int = 0
    severities: Sequence[str] | None = None
    """The variants to score beside the clean pictures; by default all."""
    kinds: Sequence[str] | None = None
    keep_masks: bool = False
    """Store the first prompt kind's predictions, as RLE counts."""

    def cues(self, sample: Sample) -> list[Cues]:
        """They depend on the seed and the object alone, so every model and condition gets the same."""
        return [
            draw_cues(instance.rle, self.framing, Draws("prompt", self.seed, sample.id, number))
            for number, instance in enumerate(sample.objects)
        ]

    def views(self, sample: Sample) -> list[tuple[View, Picture]]:
        views = [(View(CLEAN, CLEAN_VIEW, ""), sample.image)]
        for number, variant in enumerate(sample.variants):
            if self.severities is None or variant.severity in self.severities:
                views.append((View(variant.severity, number, ",".join(variant.operations)), variant.image))
        return views

    def __call__(self, position: int) -> Scene:
        sample = self.shards[position]
        views, cues = self.views(sample), self.cues(sample)
        canvases = torch.stack([self.framing.place(picture.pixels()) for _, picture in views])
        *colours, area = canvases[0, :, ::4, ::4].sum((1, 2)).tolist()
        prompts = {kind: make_prompts(cues, kind, self.protocol) for kind in self.kinds or KINDS[self.protocol]}
        labels = Sample(
            id=sample.id,
            image=Picture(b""),  # the canvases stand in for the pictures
            width=sample.width,
            height=sample.height,
            instances=sample.instances,
            ignore=sample.ignore,
        )
        return Scene(position, labels, [view for view, _ in views], canvases, prompts, _LUMA @ colours / area)


@torch.inference_mode()
def score_models(
    models: dict[str, Segmenter],
    scoring: Scoring,
    positions: Sequence[int],
    hardware: Hardware,
    workers: int | None = None,
    progress: Progress = silent,
) -> pa.Table:
    """Score the samples at `positions`. Under torchrun each process takes a share and all get the whole."""
    share = positions[hardware.rank :: hardware.world_size]
    batches = []
    progress("Scoring", 0, len(share))
    for done, scene in enumerate(prefetch(scoring, share, hardware, workers), 1):
        batches.append(_score_scene(models, scene, scoring, hardware))
        progress("Scoring", done, len(share))
    table = pa.concat_tables(hardware.gather(pa.Table.from_batches(batches, SCHEMA).combine_chunks()))
    return table.sort_by("sample")


def _score_scene(models: dict[str, Segmenter], scene: Scene, scoring: Scoring, hardware: Hardware) -> pa.RecordBatch:
    sample, objects = scene.sample, scene.sample.objects
    judge = Judge(sample, scoring.framing, scoring.protocol, hardware)
    prompts = {kind: asked.to(hardware.device) for kind, asked in scene.prompts.items()}
    labels: list[dict[str, Any]] = []
    results = []
    masks: list[str | None] = []
    for view, name, features in _encoded(models, scene, hardware):
        for kind in prompts:
            keep = scoring.keep_masks and kind == next(iter(prompts))
            for rows in judge.chunks():
                outputs = models[name].decode(features, prompts[kind].rows(rows))
                logits, scores = choose_output(*outputs, is_ambiguous(kind, scoring.protocol))
                found = judge.masks(logits)
                results.append(torch.stack([judge.ious(found, rows), scores], 1))
                masks += judge.encoded(logits, found) if keep else [None] * len(found)
            labels += [{"model": name, "prompt": kind, **view._asdict()}] * len(objects)
    ious, scores = torch.cat(results).cpu().numpy().T  # the only wait for the card
    repeats = len(labels) // len(objects)
    columns = {key: [label[key] for label in labels] for key in labels[0]} | {
        "sample": [scene.position] * len(labels),
        "sample_id": [sample.id] * len(labels),
        "instance": list(range(len(objects))) * repeats,
        "category": [instance.category for instance in objects] * repeats,
        "area": [instance.rle.area for instance in objects] * repeats,
        "clean_luma": [scene.clean_luma] * len(labels),
        "iou": ious,
        "score": scores,
        "mask": masks,
    }
    return pa.RecordBatch.from_pydict(columns, SCHEMA)


def _encoded(models: dict[str, Segmenter], scene: Scene, hardware: Hardware) -> Iterator[tuple[View, str, Features]]:
    """Each picture's features under each model. The frozen trunk runs once for all of them."""
    backbone = next(iter(models.values())).backbone
    positions = set().union(*(model.constants for model in models.values()))
    together = 4 if hardware.is_cuda else max(1, 512**2 // backbone.canvas**2)
    for start in range(0, len(scene.views), together):
        canvases = moved(scene.canvases[start : start + together], hardware.device)
        with hardware.autocast():
            constants = backbone.activations(canvases, positions)
            encoded = {name: model.encode(canvases, constants) for name, model in models.items()}
        for row, view in enumerate(scene.views[start : start + together]):
            for name, features in encoded.items():
                yield view, name, tuple(maps[row : row + 1] for maps in features)
