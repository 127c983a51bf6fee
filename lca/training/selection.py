"""Which samples a run trains on, and the checks that keep its validation honest."""

import logging
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lca.modeling.detector.classes import class_key
from lca.settings import TrainSettings
from plap.errors import bullets, refuse_unused, require
from plap.lighting.levels import CAMERA_LEVELS
from plap.options import changed_fields
from plap.shards.reader import ShardSet

log = logging.getLogger("lca")


@dataclass(frozen=True)
class TrainingData:
    sets: list[ShardSet]
    rows: NDArray[np.int64]
    """R x 2: a set's number and a sample's index in it."""
    has_masks: bool


def select_rows(sets: list[ShardSet], validation: ShardSet | None, settings: TrainSettings) -> TrainingData:
    require(sets, "Name at least one shard set with --shards.")
    indexes = [shards.index() for shards in sets]
    has_masks = any(key.objects for index in indexes for key in index)
    require(
        has_masks or settings.method_spec.distils,
        f"These shards hold no labelled objects, which --method {settings.method} needs. "
        "--method night trains without masks.",
    )
    require(
        has_masks or any(shards.manifest.severities for shards in sets),
        "These shards hold neither masks nor variants, so there is nothing to learn from.",
    )
    if not has_masks:
        unused = ["decoder_lr", "instances", "distillation_weight"]
        refuse_unused("shards that hold no masks", **changed_fields(settings, unused))
    generated = [shards.manifest for shards in sets if shards.manifest.settings.get("producer") == "generate"]
    if (
        settings.method_spec.distils
        and len(generated) == len(sets)
        and not any({*CAMERA_LEVELS} & {*manifest.severities} for manifest in generated)
    ):
        log.warning("These shards have no dark variants to learn from. Generate them with --severity camera.")
    if settings.method_spec.detects:
        _check_classes(sets)
    if validation is not None:
        held_out = validation.index()
        require(any(key.objects for key in held_out), f"{validation.folder} holds no labelled objects to score.")
        names = {key.image_sha256: key.id for key in held_out}
        shared = [
            f"{key.id} (as {names[key.image_sha256]})"
            for index in indexes
            for key in index
            if key.image_sha256 in names
        ]
        refuse_shared(shared, validation)
    rows = [
        (number, position)
        for number, index in enumerate(indexes)
        for position, key in enumerate(index)
        if key.objects or settings.method_spec.distils or settings.method_spec.detects
    ]
    return TrainingData(sets, np.array(rows, np.int64), has_masks)


def _check_classes(sets: list[ShardSet]) -> None:
    """A detector learns that whatever has no label is background."""
    classes = [{class_key(category.name) for category in shards.manifest.categories} for shards in sets]
    for shards, labelled in zip(sets, classes, strict=True):
        require(
            labelled,
            f"{shards} has no labels, so a detector would learn that it holds no objects. Leave it out, "
            "or put any pictures that really are empty into a labelled dataset.",
        )
        if lacking := sorted(set().union(*classes) - labelled):
            log.warning(
                "%s lacks these classes, so any in its pictures count as background:%s", shards, bullets(lacking)
            )


def refuse_shared(shared: list[str], validation: ShardSet) -> None:
    require(
        not shared,
        f"{len(shared):,} training images are in {validation} too, so its scores would mislead:{bullets(shared)}\n"
        "Split one source with `plap generate --val-fraction`.",
    )
