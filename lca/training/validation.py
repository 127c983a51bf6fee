"""Scoring a model on the held-out set during training, and checking that the set is held out."""

import logging
import math
from dataclasses import dataclass

import torch

from lca.data.fingerprints import Fingerprints, take_fingerprints
from lca.evaluation.scoring import Scoring, score_models
from lca.hardware import Hardware
from lca.modeling.backbones.base import Backbone
from lca.modeling.segmenter import Segmenter
from lca.protocols import Protocol
from lca.training.selection import refuse_shared
from plap.errors import bullets
from plap.progress import Progress
from plap.shards.reader import ShardSet

log = logging.getLogger("lca")

VALIDATIONS = 5
MOST_IMAGES = 200


def validation_steps(steps: int) -> set[int]:
    return {math.ceil(steps * part / VALIDATIONS) for part in range(1, VALIDATIONS + 1)}


@dataclass
class Validation:
    shards: ShardSet
    backbone: Backbone
    """At the size at which the model is used, which a run on crops is not trained at."""
    protocol: Protocol
    hardware: Hardware

    def __post_init__(self) -> None:
        labelled = [position for position, key in enumerate(self.shards.index()) if key.objects]
        self.positions = labelled[:: math.ceil(len(labelled) / MOST_IMAGES)]

    def fingerprint(self, training_pictures: Fingerprints, progress: Progress) -> Fingerprints:
        """Of the images that are scored. Any that the run trains on are refused."""
        held_out = take_fingerprints(self.shards, self.positions, self.hardware, progress)
        identical, similar = training_pictures.overlap(held_out)
        refuse_shared(identical, self.shards)
        if similar:
            log.warning("%d validation images have near-duplicates in training:%s", len(similar), bullets(similar, 3))
        return Fingerprints.of(held_out)

    def score(self, model: Segmenter) -> dict[str, float]:
        """The mIoU of each `condition/prompt kind`."""
        if model.backbone is not self.backbone:
            model = Segmenter.restore(self.backbone, model.config, model.state_dict())
        scoring = Scoring(self.shards, self.backbone.framing(self.protocol), self.protocol)
        # Validation is too short to repay compiling the blocks again.
        with torch.compiler.set_stance("force_eager"):
            scores = score_models({"model": model.eval()}, scoring, self.positions, self.hardware)
        rows = scores.group_by(["condition", "prompt"], use_threads=False).aggregate([("iou", "mean")]).to_pylist()
        return {f"{row['condition']}/{row['prompt']}": row["iou_mean"] for row in rows}
