"""Checkpoints: trained weights in safetensors, with the identity of the base they were trained on."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from lca.hardware import Hardware
from lca.modeling.backbone import Backbone, Base
from lca.modeling.loading import load_backbone
from lca.modeling.segmenter import Additions, Segmenter
from plap.errors import PlapError, require
from plap.paths import user_path
from plap.text_files import read_json

log = logging.getLogger("lca")

FORMAT = "plap-lca-checkpoint"
VERSION = 1
BEST, LAST, SETTINGS = "best.safetensors", "last.safetensors", "settings.json"


class Description(msgspec.Struct, frozen=True, kw_only=True):
    format: str = FORMAT
    version: int = VERSION
    base: Base
    additions: Additions
    method: str
    protocol: str
    image_size: int
    step: int
    steps: int
    validation_miou: float | None = None
    trained_on: tuple[str, ...] = ()
    chosen_on: str | None = None
    """Digests of the sets' photographs, so that a score on them is not taken for a held-out one."""


def encode_tensors(tensors: dict[str, Tensor], description: Any) -> bytes:
    stored = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    return save(stored, {"lca": msgspec.json.encode(description).decode()})


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            description = msgspec.json.decode((file.metadata() or {}).get("lca", "{}"))
            require(description.get("format") == FORMAT, f"{path} was not written by `lca train`.")
            require(
                description["version"] == VERSION,
                f"{path} has checkpoint format {description['version']}, newer than the {VERSION} this release "
                "reads. Upgrade PLAP-LCA.",
            )
            return file.get_tensors(), description
    except (SafetensorError, OSError, ValueError) as error:
        raise PlapError(f"{path} is damaged or is not a safetensors file: {error}") from error


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    description: Description
    weights: dict[str, Tensor]

    def load_backbone(self, hardware: Hardware, source: str | Path | None = None, size: int | None = None) -> Backbone:
        """The base it was trained on: from `source`, from where the run found it, or from Hugging Face."""
        name = self.description.base.name
        if source is None and "/" not in name:
            settings = self.path.with_name(SETTINGS)
            source = read_json(settings, "a run's settings").get("backbone") if settings.is_file() else None
            require(
                source and Path(source).exists(),
                f"{self.path} was trained on the local weights {name}. Say where they are with --backbone.",
            )
        return load_backbone(source or name, size or self.description.image_size, hardware)

    def attach(self, backbone: Backbone) -> Segmenter:
        trained_on = self.description.base
        require(
            trained_on.digest == backbone.base.digest,
            f"{self.path} was trained on {trained_on.name} ({trained_on.digest[:8]}), and these base weights are "
            f"{backbone.base.name} ({backbone.base.digest[:8]}). Its masks would be wrong on them.",
        )
        model = Segmenter(backbone, self.description.additions)
        model.load_state_dict(self.weights, strict=True)
        return model.requires_grad_(False)


def read_checkpoint(run: str | Path) -> Checkpoint:
    """A run folder's best checkpoint, or a checkpoint file."""
    path = user_path(run)
    require(path.exists(), f"{path} does not exist. Name a folder that `lca train` wrote, or a checkpoint in it.")
    if path.is_dir():
        found = [path / name for name in (BEST, LAST) if (path / name).is_file()]
        require(found, f"{path} holds no checkpoint yet. Name a folder that `lca train` wrote.")
        path = found[0]
    weights, fields = read_tensors(path)
    require("optimizer" not in fields, f"{path} is only for resuming. Use {BEST} or {LAST} beside it.")
    description = msgspec.convert(fields, Description)
    if _is_unfinished(path, description):
        log.warning("%s is from step %d of %d: the run is unfinished.", path, description.step, description.steps)
    return Checkpoint(path, description, weights)


def _is_unfinished(path: Path, description: Description) -> bool:
    if description.step == description.steps:
        return False
    if description.validation_miou is None:
        return True
    # A finished run's best may be from an earlier step.
    last = path.with_name(LAST)
    return last.is_file() and read_tensors(last)[1]["step"] < description.steps
