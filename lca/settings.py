"""The settings of each command. This module imports no torch, so the command line can show its defaults."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, get_args

from lca.protocols import PROTOCOLS, Protocol
from plap.errors import PlapError, refuse_unused, require, require_choice
from plap.options import Words, changed_fields, split_words
from plap.sources.options import ExifMasks


@dataclass(frozen=True)
class Method:
    """A choice of what to train and how. The defaults are the paper's."""

    additions: tuple[str, ...]
    """Names from `lca.modeling.additions.catalogue`."""
    adapter_lr: float = 1e-4
    clean_weight: float = 0.5
    distils: bool = False
    """Whether it learns from the stock model's view of the clean picture, which needs no masks."""
    brightens: bool = False
    crop_size: int | None = None
    detects: bool = False
    """Whether it trains a detector, and not SAM."""


METHODS = {
    "lca+decoder": Method(("adapters", "decoder")),
    "lca": Method(("adapters",)),
    "decoder": Method(("decoder",)),
    "night": Method(
        ("low_rank", "decoder"), adapter_lr=3e-4, clean_weight=0.2, distils=True, brightens=True, crop_size=224
    ),
    "detector": Method((), clean_weight=0.4, brightens=True, detects=True),
}
ADAPTERS = ("v1", "v2", "v3")
PRECISIONS = ("auto", "float32", "bfloat16", "float16")
ONNX_PRECISIONS = ("float32", "float16", "int8")
DEFAULT_BACKBONE = "facebook/sam-vit-base"
DEFAULT_TEACHER = "sam2.1-large"
DEFAULT_DETECTOR = "facebook/detr-resnet-50"
DEFAULT_EPOCHS = 10
DETECTOR_EPOCHS = 12.5
DETECTOR_PICTURES = 2500
"""A detector sees at least this many, however small the set."""
MIN_DETECTION_SCORE = 0.5
DEFAULT_CROPS = 12_000
LEAST_SIZE, FULL_SIZE = 128, 1024
LARGEST_FRACTION = 1.01
"""Coordinates that never pass this are fractions of the image. A detector's may pass the border a little."""
IMAGE_IDS = ("source", "stems", "shards")
PREDICTED_ANNOTATIONS = "annotations/instances_default.json"
MODEL_LABELLED = "Masks model-labelled by PLAP-LCA"
"""How `lca predict` describes its output, and so how an evaluation knows it."""

Named = str | Path | Sequence[str | Path] | Mapping[str, str | Path]
"""Paths, shown under their last part; or a mapping from the names to show."""


def check_image_size(size: int) -> None:
    require(LEAST_SIZE <= size <= FULL_SIZE, f"--image-size must lie between {LEAST_SIZE} and {FULL_SIZE}, not {size}.")


@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    """All that shapes the trained weights. A run resumes only under the same settings."""

    method: str = "lca+decoder"
    adapter: str = "v3"
    blocks: int | None = None
    """How many of the last blocks get an adapter: by default the paper's 2."""
    rank: int = 16
    """The rank of the night method's updates."""
    protocol: str = "standard"
    image_size: int = FULL_SIZE
    crop_size: int | None = None
    """Train on crops of this side, at about the scale of `image_size`. By default only `night` does, at 224."""
    steps: int | None = None
    epochs: int | None = None
    """Passes over the images, each with one of its variants."""
    batch_size: int | None = None
    """Pairs in a step, over all processes; by default 4 for each."""
    instances: int = 4
    """The most objects of one image in a step. It bounds memory, however crowded the image."""
    curriculum: float = 0.3
    """The share of the run over which harder levels join the mildest. The paper gives no figure."""
    seed: int = 0

    # The paper's numbers.
    adapter_lr: float | None = None
    """By default the paper's 1e-4, or 3e-4 for `night`."""
    gate_lr: float = 2e-3
    """For each adapter's γ. Its three attention gates train at `adapter_lr`."""
    decoder_lr: float = 5e-5
    clean_weight: float | None = None
    """λs: the clean stream's share of the loss, by default 0.5. `night` sees this share of its crops clean: 0.2."""
    consistency_weight: float = 0.1
    """λc: the weight of the difference between the clean picture's mask and the variant's."""
    distillation_weight: float = 1.0
    """For `night` with masks: on matching the stock model, beside 1 for the labels. It is not in the paper."""
    detector_size: int | None = None
    """The shorter side of the detector's input. By default 0.8 of its own, if it takes other sizes."""
    detector_lr: float = 5e-5

    def __post_init__(self) -> None:
        require_choice("--method", self.method, METHODS)
        require_choice("--adapter", self.adapter, ADAPTERS)
        require_choice("--protocol", self.protocol, PROTOCOLS)
        check_image_size(self.image_size)
        require(self.crop_size is None or self.crop_size >= LEAST_SIZE, f"--crop-size must be at least {LEAST_SIZE}.")
        require(
            self.detector_size is None or self.detector_size >= LEAST_SIZE,
            f"--detector-size must be at least {LEAST_SIZE}.",
        )
        require(self.steps is None or self.epochs is None, "Give --steps or --epochs, not both.")
        for name, value in vars(self).items():
            option = "--" + name.replace("_", "-")
            if value is not None and name in ("blocks", "rank", "steps", "epochs", "batch_size", "instances"):
                require(value >= 1, f"{option} must be at least 1.")
            elif value is not None and name in ("curriculum", "clean_weight"):
                require(0 <= value <= 1, f"{option} must lie between 0 and 1.")
            elif value is not None and name.endswith(("_lr", "_weight")):
                require(0 <= value < math.inf, f"{option} must be a number, 0 or more.")

    @property
    def protocol_spec(self) -> Protocol:
        return PROTOCOLS[self.protocol]

    @property
    def method_spec(self) -> Method:
        return METHODS[self.method]

    @property
    def peak_adapter_lr(self) -> float:
        return self.method_spec.adapter_lr if self.adapter_lr is None else self.adapter_lr

    @property
    def clean_share(self) -> float:
        return self.method_spec.clean_weight if self.clean_weight is None else self.clean_weight

    @property
    def crop(self) -> int | None:
        """None where the run takes whole pictures, as it does if a crop would be no smaller."""
        side = self.crop_size or self.method_spec.crop_size
        return side if side and (side < self.image_size or self.method_spec.detects) else None


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """How a training run is carried out. These may change when it is resumed."""

    cache_gb: float | None = None
    compile: bool | None = None
    """By default, long runs on CUDA are compiled."""
    save_every: int | None = None
    """Steps between checkpoints. By default a minute's worth."""

    def __post_init__(self) -> None:
        require(self.save_every is None or self.save_every >= 1, "--save-every must be at least 1.")
        require(self.cache_gb is None or self.cache_gb >= 0, "--cache-gb must be 0 or more.")


@dataclass(frozen=True, kw_only=True)
class HardwareOptions:
    device: str | None = None
    """`cuda`, `cuda:N`, `mps` or `cpu`. By default the first of those present."""
    precision: str = "auto"
    workers: int | None = None
    """Loader processes. By default none on a CPU, and up to 12 for a GPU."""

    def __post_init__(self) -> None:
        require_choice("--precision", self.precision, PRECISIONS)
        require(self.workers is None or self.workers >= 0, "--workers must be 0 or more.")


@dataclass(frozen=True, kw_only=True)
class EvalSettings:
    protocol: str = "standard"
    image_size: int | None = None
    """By default the models' own, or 1024."""
    full_size: bool = False
    """Also score the stock model at its own 1024 px."""
    backbone: str | Path | None = None
    """The base weights. By default those of the runs, or SAM ViT-B."""
    teacher: str | Path | None = None
    """The backbone whose masks on the clean pictures are the targets. By default only sets without labels have one."""
    severity: Words | None = None
    """The levels to score beside the clean pictures. By default all."""
    prompt: Words | None = None
    limit: int | None = None
    seed: int = 0
    ap: bool = False
    detector: Named | None = None
    """Detectors to score in place of prompted models: runs, or `transformers` models by name or folder."""
    boxes_only: bool = False
    min_score: float | None = None
    """The score from which a detection counts for recall and false positives. By default 0.5."""
    image_ids: str | None = None
    """What the image ids of a results file are, where several readings fit."""
    json: str | Path | None = None
    instances: str | Path | None = None
    report: str | Path | None = None

    def __post_init__(self) -> None:
        require_choice("--protocol", self.protocol, PROTOCOLS)
        require_choice("--image-ids", self.image_ids or "source", IMAGE_IDS)
        require(self.limit is None or self.limit >= 1, "--limit must be at least 1.")
        if self.image_size is not None:
            check_image_size(self.image_size)
        if self.detector:
            prompted = ["protocol", "full_size", "teacher", "prompt", "image_ids", "instances"]
            refuse_unused("--detector", **changed_fields(self, prompted))
            require(self.min_score is None or 0 <= self.min_score <= 1, "--min-score must lie between 0 and 1.")
        else:
            refuse_unused("no --detector", **changed_fields(self, ["boxes_only", "min_score"]))

    @property
    def protocol_spec(self) -> Protocol:
        return PROTOCOLS[self.protocol]


class Budget(NamedTuple):
    steps: int | None
    """Of each run, or None for the default number of epochs."""
    image_size: int
    images: int | None
    """How many are scored, or None for all."""

    @property
    def length(self) -> str:
        return f"{self.steps} steps" if self.steps else f"{DEFAULT_EPOCHS} epochs"


BUDGETS = {"quick": Budget(30, 256, 32), "full": Budget(None, FULL_SIZE, None)}
TABLES = ("2", "3", "4", "5", "9", "10")


@dataclass(frozen=True, kw_only=True)
class ReproduceSettings:
    out: str | Path = "runs/reproduce"
    tables: Words = TABLES
    budget: str = "quick"
    steps: int | None = None
    image_size: int | None = None
    limit: int | None = None
    """These three override the budget's."""
    protocol: str = "standard"
    backbone: str | Path = DEFAULT_BACKBONE
    seed: int = 0

    def __post_init__(self) -> None:
        require_choice("--budget", self.budget, BUDGETS)
        require_choice("--protocol", self.protocol, PROTOCOLS)
        for number in self.table_numbers:
            require_choice("--tables", number, TABLES)
        require(self.steps is None or self.steps >= 1, "--steps must be at least 1.")
        require(self.limit is None or self.limit >= 1, "--limit must be at least 1.")
        if self.image_size is not None:
            check_image_size(self.image_size)

    @cached_property
    def table_numbers(self) -> list[str]:
        return split_words(self.tables)

    @property
    def chosen_budget(self) -> Budget:
        usual = BUDGETS[self.budget]
        return Budget(self.steps or usual.steps, self.image_size or usual.image_size, self.limit or usual.images)


@dataclass(frozen=True, kw_only=True)
class PredictSettings:
    box: Any = ()
    """Left, top, right and bottom: one box or several, as lists, an array or a tensor."""
    point: Any = ()
    """x and y, with a third number 0 for background: one point or several."""
    boxes: str | Path | None = None
    """A COCO file of boxes, a detector's results, or YOLO labels."""
    annotations: str | Path | None = None
    image_ids: str | None = None
    detector: Any = None
    """A run, a `transformers` model's name or folder, or what `lca.load_detector` returned."""
    classes: Words | None = None
    """Those of the detector's classes that are wanted. By default all."""
    min_score: float | None = None
    """By default 0.5 for a detector and 0 for a file of boxes. With no prompt, it is the least predicted IoU."""
    min_stability: float | None = None
    points_per_side: int | None = None
    """These two are for no prompt. Their defaults follow the model's size."""
    every: int | None = None
    """Take every Nth frame of a video."""
    exif_masks: ExifMasks | None = None
    category: str = "object"
    out: str | Path = "predictions"
    format: str = "coco"
    overlays: bool = True
    skip_bad: bool = False
    overwrite: bool = False

    def __post_init__(self) -> None:
        require(
            self.boxes is None or isinstance(self.boxes, str | os.PathLike),
            "`boxes` names a file. Pass coordinates as `box`.",
        )
        require_choice("--image-ids", self.image_ids or "source", IMAGE_IDS[:2])
        require_choice("--format", self.format, ("coco", "yolo"))
        require_choice("--exif-masks", self.exif_masks or "upright", get_args(ExifMasks))
        if self.detector is None:
            refuse_unused("no --detector", classes=self.classes)
        else:
            is_prompted = self.boxes or self.boxes_given or self.points_given
            require(not is_prompted, "--detector finds its own boxes. Leave out --box, --point and --boxes.")
            refuse_unused("--detector, which has its own categories", **changed_fields(self, ["category"]))
        if self.boxes:
            require(not (self.boxes_given or self.points_given), "Give --boxes FILE, or --box and --point, not both.")
            refuse_unused("--boxes, which has its own categories", **changed_fields(self, ["category"]))
        else:
            refuse_unused("no --boxes", **changed_fields(self, ["annotations", "image_ids", "exif_masks"]))
        if self.boxes_given or self.points_given:
            refuse_unused("--box or --point", min_score=bool(self.min_score))
        if self.boxes or self.boxes_given or self.points_given or self.detector is not None:
            refuse_unused("prompts or a detector", **changed_fields(self, ["min_stability", "points_per_side"]))
        require(self.boxes or (self.min_score or 0) <= 1, "--min-score must be at most 1.")
        require(self.every is None or self.every >= 1, "--every must be at least 1.")
        require(
            self.points_per_side is None or 1 <= self.points_per_side <= 256,
            "--points-per-side must lie between 1 and 256.",
        )
        require(self.min_stability is None or 0 <= self.min_stability <= 1, "--min-stability must lie between 0 and 1.")
        on_object = [label for _, _, label in self.points_given if label]
        require(
            len(self.boxes_given) < 2 or not on_object, "With several boxes it is unclear which a --point belongs to."
        )
        require(
            self.boxes_given or on_object or not self.points_given,
            "Background points need a --box or a point on the object.",
        )

    @cached_property
    def boxes_given(self) -> list[list[float]]:
        boxes = _rows("--box", self.box)
        for box in boxes:
            is_ordered = len(box) == 4 and box[0] < box[2] and box[1] < box[3]
            require(is_ordered, "A --box is X0,Y0,X1,Y1 with X0 < X1 and Y0 < Y1.")
        require(not boxes or max(map(max, boxes)) > LARGEST_FRACTION, "A --box is in pixels, not from 0 to 1.")
        return boxes

    @cached_property
    def points_given(self) -> list[list[float]]:
        """x, y and a label: 1 on the object, 0 off it."""
        points = [[*point, 1] if len(point) == 2 else point for point in _rows("--point", self.point)]
        for point in points:
            require(len(point) == 3 and point[2] in (0, 1), "A --point is X,Y, or X,Y,0 for background.")
        is_fractional = bool(points) and all(0 < x < 1 and 0 < y < 1 for x, y, _ in points)
        require(not is_fractional, "A --point is in pixels, not from 0 to 1.")
        return points


def _rows(option: str, given: Any) -> list[list[float]]:
    """One row of numbers or several, from lists, arrays or tensors."""
    try:
        rows = [] if given is None else list(given)
        is_flat = bool(rows) and not isinstance(rows[0], Sequence) and getattr(rows[0], "ndim", 0) == 0
        if is_flat:
            rows = [rows]
        numbers = [[float(number) for number in row] for row in rows]
    except (TypeError, ValueError) as error:
        raise PlapError(f"{option} takes numbers: one row of them, or several.") from error
    require(all(math.isfinite(number) for row in numbers for number in row), f"{option} takes finite numbers.")
    return numbers
