"""Targets for pictures that nobody has labelled: a stronger model's confident masks on the clean picture."""

import hashlib
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import platformdirs
import torch
from torch import Tensor

from lca.data.targets import Targets
from lca.hardware import Hardware
from lca.modeling.outputs import choose_output
from lca.modeling.placement import Placement
from lca.modeling.segmenter import Prompts, Segmenter
from plap.files import atomic_file, explaining_write_errors
from plap.pictures.codecs import Pixels
from plap.pictures.masks import Rle
from plap.progress import Progress
from plap.records import Instance, Sample
from plap.shards.reader import ShardSet

log = logging.getLogger("lca")

CATEGORY = "object"
POINTS_PER_SIDE = 12
LEAST_PREDICTED_IOU = 0.88  # This is the threshold of SAM's own mask generator.
LEAST_STABILITY = 0.92
AREA_SHARES = (0.001, 0.5)
"""Of the picture. A smaller mask is a few cells of the decoder's output, and a larger one is background."""
MOST_OVERLAP = 0.5
_RULE = 1  # It is part of each kept file's name, so it must grow whenever the choice of masks changes.


@dataclass(frozen=True)
class TeacherTargets:
    """Call it with a sample for its `Targets`."""

    counts: dict[str, list[str]]
    """The masks of each sample id, as RLE counts."""

    def __call__(self, sample: Sample) -> Targets:
        masks = (Rle(sample.height, sample.width, counts) for counts in self.counts.get(sample.id, ()))
        instances = tuple(Instance(CATEGORY, rle) for rle in masks)
        return Targets(size=(sample.height, sample.width), instances=instances, ignore=sample.ignore)


def labels_folder() -> Path:
    return Path(os.environ.get("PLAP_CACHE") or platformdirs.user_cache_dir("plap-lca", appauthor=False)) / "teacher"


def label(
    shards: ShardSet, positions: Sequence[int], teacher: Segmenter, hardware: Hardware, progress: Progress
) -> TeacherTargets:
    """Each picture is labelled once: its masks are kept under the digests of the picture and of the teacher."""
    folder = labels_folder() / f"{teacher.backbone.base.digest}-{_RULE}"
    share = hardware.share(positions)
    counts = {}
    for done, position in enumerate(share, 1):
        sample = shards[position]
        path = folder / f"{hashlib.sha256(sample.image.data).hexdigest()}.json"
        try:
            counts[sample.id] = msgspec.json.decode(path.read_bytes(), type=list[str])
        except (OSError, msgspec.DecodeError):
            counts[sample.id] = [rle.counts for rle in confident_masks(teacher, sample.image.pixels(), hardware)]
            _keep(path, counts[sample.id])
        progress("Labelling", done, len(share))
    log.info("The masks of %s are kept in %s.", teacher.backbone.base.name, folder)
    return TeacherTargets({name: masks for part in hardware.gather(counts) for name, masks in part.items()})


def _keep(path: Path, counts: list[str]) -> None:
    with explaining_write_errors(path.parent, "set PLAP_CACHE to a folder that you can write to"):
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_file(path, path.parent) as file:
            file.write(msgspec.json.encode(counts))


@torch.inference_mode()
def confident_masks(model: Segmenter, pixels: Pixels, hardware: Hardware) -> list[Rle]:
    """Click on a grid of points, and keep the masks that the model is sure of and has not found before."""
    placement = model.backbone.framing().placement(pixels.shape[:2])
    with hardware.autocast():
        features = model.encode(placement.place(pixels)[None].to(hardware.device))
    kept: list[Rle] = []
    covered = torch.zeros(pixels.shape[:2], dtype=torch.bool)
    for row in _grid(pixels.shape[:2]):
        points = row[~covered[row[:, 1], row[:, 0]]]
        if not len(points):
            continue
        on_canvas = torch.from_numpy(placement.to_canvas(points.numpy())).float()
        prompts = Prompts(on_canvas[:, None], torch.ones(len(points), 1)).to(hardware.device)
        logits, predicted_ious = choose_output(*model.decode(features, prompts), multimask=True)
        for index in predicted_ious.argsort(descending=True, stable=True).tolist():
            if predicted_ious[index] < LEAST_PREDICTED_IOU:
                break
            mask = _stable_mask(logits[index : index + 1], placement)
            if mask is None:
                continue
            rle = Rle.from_mask(mask.numpy())
            if all(rle.iou(other) <= MOST_OVERLAP for other in kept):
                kept.append(rle)
                covered |= mask
    return kept


def _grid(size: tuple[int, int]) -> Tensor:
    """Rows x columns x 2: the x and y of whole pixels."""
    shares = (torch.arange(POINTS_PER_SIDE) + 0.5) / POINTS_PER_SIDE
    columns, rows = torch.meshgrid(shares * size[1], shares * size[0], indexing="xy")
    return torch.stack([columns, rows], -1).long()


def _stable_mask(logits: Tensor, placement: Placement) -> Tensor | None:
    """H x W bool, or None if moving the threshold changes its area much, or it is not of an object's size."""
    restored = placement.restore(logits)[0, 0]
    tight_area, area, loose_area = ((restored > threshold).sum().item() for threshold in (1, 0, -1))
    least, most = (share * restored.numel() for share in AREA_SHARES)
    is_usable = least <= area <= most and tight_area >= LEAST_STABILITY * loose_area
    return (restored > 0).cpu() if is_usable else None
