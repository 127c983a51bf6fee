"""The images that a run is scored on as it trains, and the check that they are held out."""

import logging
import math
from dataclasses import dataclass

from lca.data.fingerprints import Fingerprints, take_fingerprints
from lca.hardware import Hardware
from lca.training.selection import refuse_shared
from plap.errors import bullets
from plap.progress import Progress
from plap.shards.reader import ShardSet

log = logging.getLogger("lca")

MOST_IMAGES = 200


@dataclass
class Validation:
    shards: ShardSet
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
