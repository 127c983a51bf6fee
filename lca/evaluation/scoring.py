"""Running models over a shard set: one row for each object, picture, prompt kind and model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from lca.data.prefetch import prefetch
from lca.data.prompts import ObjectPrompt, draw_prompt, make_prompts
from lca.data.targets import Targets, TargetSource, labels_of
from lca.evaluation.iou import IouScorer
from lca.hardware import Hardware, moved
from lca.modeling.backbones.base import Features
from lca.modeling.outputs import choose_output
from lca.modeling.placement import Framing, Placement
from lca.modeling.segmenter import Prompts, Segmenter
from lca.protocols import STANDARD, Protocol
from plap.pictures.codecs import Picture
from plap.progress import Progress, silent
from plap.records import CLEAN, Sample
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
    sample_id: str
    targets: Targets
    placement: Placement
    views: list[View]
    canvases: Tensor
    prompts: dict[str, Prompts]
    clean_luma: float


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

    def views(self, sample: Sample) -> list[tuple[View, Picture]]:
        views = [(View(CLEAN, CLEAN_VIEW, ""), sample.image)]
        for number, variant in enumerate(sample.variants):
            if self.severities is None or variant.severity in self.severities:
                views.append((View(variant.severity, number, ",".join(variant.operations)), variant.image))
        return views

    def __call__(self, position: int) -> Scene:
        sample = self.shards[position]
        placement, views, objects = self.placement(sample), self.views(sample), self.object_prompts(sample)
        canvases = torch.stack([placement.place(picture.pixels()) for _, picture in views])
        return Scene(
            position=position,
            sample_id=sample.id,
            targets=self.targets_of(sample),
            placement=placement,
            views=[view for view, _ in views],
            canvases=canvases,
            prompts={kind: make_prompts(objects, kind, self.protocol) for kind in self.prompt_kinds},
            clean_luma=_mean_luma(canvases[0]),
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
    return table.sort_by("sample")


def _score_scene(models: dict[str, Segmenter], scene: Scene, scoring: Scoring, hardware: Hardware) -> pa.RecordBatch:
    objects = scene.targets.objects
    scorer = IouScorer(scene.targets, scene.placement, scoring.protocol, hardware)
    prompts = {kind: asked.to(hardware.device) for kind, asked in scene.prompts.items()}
    labels: list[dict[str, Any]] = []
    results = []
    masks: list[str | None] = []
    for view, name, features in _encode(models, scene, hardware):
        for kind in prompts:
            keep = scoring.keep_masks and kind == next(iter(prompts))
            for rows in scorer.chunks():
                outputs = models[name].decode(features, prompts[kind].rows(rows))
                logits, scores = choose_output(*outputs, scoring.protocol.is_multimask(kind))
                found = scorer.masks(logits)
                results.append(torch.stack([scorer.ious(found, rows), scores], 1))
                masks += scorer.run_lengths(logits, found) if keep else [None] * len(found)
            labels += [{"model": name, "prompt": kind, **view._asdict()}] * len(objects)
    ious, scores = torch.cat(results).cpu().numpy().T  # This is the only place where the CPU waits for the GPU.
    repeats = len(labels) // len(objects)
    columns = {key: [label[key] for label in labels] for key in labels[0]} | {
        "sample": [scene.position] * len(labels),
        "sample_id": [scene.sample_id] * len(labels),
        "instance": list(range(len(objects))) * repeats,
        "category": [instance.category for instance in objects] * repeats,
        "area": [instance.rle.area for instance in objects] * repeats,
        "clean_luma": [scene.clean_luma] * len(labels),
        "iou": ious,
        "score": scores,
        "mask": masks,
    }
    return pa.RecordBatch.from_pydict(columns, SCHEMA)


def _encode(models: dict[str, Segmenter], scene: Scene, hardware: Hardware) -> Iterator[tuple[View, str, Features]]:
    """Each picture's features under each model. The frozen trunk runs once for all of them."""
    backbone = next(iter(models.values())).backbone
    positions = set().union(*(model.frozen_positions for model in models.values()))
    together = 4 if hardware.is_cuda else max(1, 512**2 // backbone.canvas**2)
    for start in range(0, len(scene.views), together):
        canvases = moved(scene.canvases[start : start + together], hardware.device)
        with hardware.autocast():
            frozen_activations = backbone.activations(canvases, positions)
            encoded = {name: model.encode(canvases, frozen_activations) for name, model in models.items()}
        for row, view in enumerate(scene.views[start : start + together]):
            for name, features in encoded.items():
                yield view, name, tuple(maps[row : row + 1] for maps in features)
