"""Checkpoints: trained weights in safetensors, with the identity of the base they were trained on."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import torch
import xxhash
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from lca.data.fingerprints import Fingerprints
from lca.hardware import Hardware
from lca.modeling.backbones.base import Backbone
from lca.modeling.backbones.loading import load_backbone
from lca.modeling.detector.detector import Detector
from lca.modeling.detector.pretrained import Pretrained
from lca.modeling.hub import Base
from lca.modeling.segmenter import Segmenter
from lca.protocols import PROTOCOLS
from plap.errors import PlapError, require
from plap.files import user_path
from plap.text_files import read_json

log = logging.getLogger("lca")

FORMAT = "plap-lca-checkpoint"
VERSION = 1
BEST, LAST, SETTINGS = "best.safetensors", "last.safetensors", "settings.json"

_STARTS_AT_ZERO = re.compile(r"pointwise|channel\.mlp\.2|log_gain\.2|residual")
_STRETCH = 256


class Description(msgspec.Struct, frozen=True, kw_only=True):
    format: str = FORMAT
    version: int = VERSION
    base: Base
    additions: dict[str, Any]
    method: str
    protocol: str
    image_size: int
    step: int
    steps: int
    validation_score: float | None = msgspec.field(default=None, name="validation_miou")
    """The mIoU, or a detector's box AP."""
    trained_on: tuple[str, ...] = ()
    chosen_on: str | None = None
    """Releases before 0.3.0 had these two digests of whole sets in place of the fingerprints."""
    training_pictures: Fingerprints | None = None
    validation_pictures: Fingerprints | None = None


def encode_tensors(tensors: dict[str, Tensor], description: Any) -> bytes:
    stored = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    fields = msgspec.to_builtins(description)
    fields["checksum"] = _checksum(stored, fields)
    return save(stored, {"lca": msgspec.json.encode(fields).decode()})


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the description, once they are seen to be as they were written."""
    with reporting_damage(path), safe_open(path, "pt") as file:
        fields = msgspec.json.decode((file.metadata() or {}).get("lca", "{}"), type=dict[str, Any])
        require(fields.get("format") == FORMAT, f"{path} was not written by `lca train`, or its header is damaged.")
        require(
            fields["version"] == VERSION,
            f"{path} has checkpoint format {fields['version']}, newer than the {VERSION} this release reads. "
            "Upgrade PLAP-LCA.",
        )
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is not a dict)
        _check_intact(tensors, fields)
    return tensors, fields


@torch.no_grad()
def copy_weights(stored: dict[str, Tensor], weights: dict[str, Tensor]) -> None:
    """Copy stored weights into a model's own tensors, which must have the same names and shapes."""
    stored_shapes = {name: tensor.shape for name, tensor in stored.items()}
    model_shapes = {name: tensor.shape for name, tensor in weights.items()}
    if stored_shapes != model_shapes:
        raise ValueError("its tensors are not those of this model")
    for name, tensor in stored.items():
        weights[name].copy_(tensor)


@contextmanager
def reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, OSError, ValueError, LookupError, RuntimeError, TypeError) as error:
        raise PlapError(f"{path} is damaged or is not a checkpoint: {str(error)[:400]}. Copy it again.") from error


def _checksum(tensors: dict[str, Tensor], fields: dict[str, Any]) -> str:
    digest = xxhash.xxh3_128(msgspec.json.encode(fields, order="sorted"))
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{list(tensor.shape)}{tensor.dtype}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _check_intact(tensors: dict[str, Tensor], fields: dict[str, Any]) -> None:
    checksum = fields.pop("checksum", None)
    if checksum is not None and checksum != _checksum(tensors, fields):
        raise ValueError("it does not match its checksum")
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise ValueError(f"{name} holds values that are not finite")
        # Without a checksum, the mark of an interrupted copy is zeros among weights that began as random numbers.
        if checksum is None and name.endswith(".weight") and not _STARTS_AT_ZERO.search(name):
            values = tensor.reshape(-1)
            stretches = values[: len(values) // _STRETCH * _STRETCH].view(-1, _STRETCH)
            if not stretches.any(1).all():
                raise ValueError(f"part of {name} has been overwritten with zeros")


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    description: Description
    weights: dict[str, Tensor]

    @property
    def is_detector(self) -> bool:
        return self.description.method == "detector"

    def load_backbone(self, hardware: Hardware, source: str | Path | None = None, size: int | None = None) -> Backbone:
        """The base it was trained on: from `source`, from where the run found it, or from Hugging Face."""
        self._require_segmenter()
        source = source or self._base_source("backbone", "Say where they are with --backbone.")
        return load_backbone(source, self.description.image_size if size is None else size, hardware)

    def _require_segmenter(self) -> None:
        require(not self.is_detector, f"{self.path} is a detector. Give it as --detector.")

    def attach(self, backbone: Backbone) -> Segmenter:
        self._require_segmenter()
        self._check_base(backbone.base)
        with reporting_damage(self.path):
            return Segmenter.restore(backbone, self.description.additions, self.weights)

    def read_pretrained(self) -> Pretrained:
        """The detector that it was tuned from."""
        require(self.is_detector, f"{self.path} is a run of SAM, not a detector. Give it as --model.")
        source = self._base_source("detector", f"Put their path under `detector` in a {SETTINGS} beside it.")
        pretrained = Pretrained.read(source)
        self._check_base(pretrained.base)
        return pretrained

    def load_detector(self, hardware: Hardware) -> Detector:
        pretrained = self.read_pretrained()
        detector = Detector(pretrained, hardware, self.description.additions["classes"], self.description.image_size)
        with reporting_damage(self.path):
            copy_weights(self.weights, detector.weights())
        return detector

    def _base_source(self, key: str, advice: str) -> str:
        name, settings = self.description.base.name, self.path.with_name(SETTINGS)
        if "/" in name:
            return name
        source = read_json(settings, "a run's settings", dict).get(key, "") if settings.is_file() else ""
        require(source and Path(source).exists(), f"{self.path} was trained on the local weights {name}. {advice}")
        return source

    def _check_base(self, given: Base) -> None:
        trained_on = self.description.base
        require(
            trained_on.digest == given.digest,
            f"{self.path} was trained on {trained_on.name} ({trained_on.digest[:8]}), and these base weights are "
            f"{given.name} ({given.digest[:8]}). Its results would be wrong on them.",
        )


def detector_run(source: str | Path) -> Checkpoint | None:
    """The checkpoint that `--detector` names, or None if it names a pretrained model."""
    path = user_path(source)
    return read_checkpoint(path) if path.exists() and not (path / "config.json").exists() else None


def read_detector(source: str | Path, hardware: Hardware) -> Detector:
    run = detector_run(source)
    return run.load_detector(hardware) if run else Detector(Pretrained.read(source), hardware)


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
    with reporting_damage(path):
        description = msgspec.convert(fields, Description)
    require(description.protocol in PROTOCOLS, f"{path} is damaged: it names no known protocol.")
    if _is_unfinished(path, description):
        log.warning("%s is from step %d of %d: the run is unfinished.", path, description.step, description.steps)
    return Checkpoint(path, description, weights)


def _is_unfinished(path: Path, description: Description) -> bool:
    if description.step == description.steps:
        return False
    if description.validation_score is None:
        return True
    # A finished run's best may be from an earlier step.
    with suppress(PlapError):
        return read_tensors(path.with_name(LAST))[1]["step"] < description.steps
    return False
