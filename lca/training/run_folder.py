"""A run folder: its settings, checkpoints and the state that resumes it."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch import Tensor

from lca.checkpoint import (
    BEST,
    FORMAT,
    LAST,
    SETTINGS,
    VERSION,
    Description,
    copy_weights,
    encode_tensors,
    read_tensors,
    reporting_damage,
)
from lca.settings import TrainSettings
from lca.training.optimizer import Optimizer
from plap.errors import PlapError, bullets, require
from plap.files import refuse_foreign, user_path
from plap.options import describe_changes
from plap.shards.storage import Folder
from plap.text_files import read_json

RESUME = "resume.safetensors"


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        require("://" not in str(path), f"A run folder must be on a local or mounted disk, not at {path}.")
        self.path = user_path(path)
        self.files = Folder(self.path)
        self.best_score: float | None = None

    def check(self, identity: dict[str, Any]) -> None:
        """Refuse a folder that holds another run, or someone's other files."""
        require(not self.path.is_file(), f"{self.path} is a file. Choose another --out.")
        names = [name for name in self.files.sizes() if not name.startswith(".")]
        earlier = read_json(self.path / SETTINGS, "a run's settings", dict).get("run") if SETTINGS in names else None
        if not isinstance(earlier, dict):
            refuse_foreign(self.path, "a training run", names)
        elif self._has_checkpoint():
            require(
                earlier.get("method") != "night" or "rank" in earlier,
                f"{self.path} holds a run of the night method from before release 0.4.0. Its checkpoints still load, "
                "but it cannot be trained further. Choose another --out.",
            )
            # Only the settings that the method uses must agree. One that was added since has had its default.
            earlier = asdict(TrainSettings()) | _migrated(earlier)
            changes = describe_changes({name: earlier.get(name) for name in identity}, identity)
            require(
                not changes, f"{self.path} holds a run with other settings:{bullets(changes)}\nChoose another --out."
            )

    def unusable_checkpoints(self, validates: bool) -> list[str]:
        """The damaged checkpoints, all of which the resume state can replace."""
        damaged = []
        for name in (BEST, LAST):
            try:
                if (self.path / name).exists():
                    read_tensors(self.path / name)
            except PlapError as error:
                if name == BEST and validates:
                    raise PlapError(f"{error} Or delete it, and later weights will take its place.") from error
                damaged.append(name)
        return damaged

    def _has_checkpoint(self) -> bool:
        return any((self.path / name).exists() for name in (BEST, LAST))

    def begin(self, identity: dict[str, Any], locations: dict[str, Any]) -> None:
        """`identity` is what a resumed run must repeat; `locations` says where its inputs lay."""
        self.files.write(SETTINGS, json.dumps({**locations, "run": identity}, indent=2).encode(), durable=True)

    def restore(self, weights: dict[str, Tensor], optimizer: Optimizer) -> int:
        """Load the last saved state, if any. Returns the number of steps already taken."""
        if not self._has_checkpoint():
            return 0
        require(
            (self.path / RESUME).exists(), f"{self.path} has no {RESUME}, so it cannot go on. Choose another --out."
        )
        tensors, state = read_tensors(self.path / RESUME)
        with reporting_damage(self.path / RESUME):
            copy_weights({name: tensor for name, tensor in tensors.items() if ":" not in name}, weights)
            optimizer.restore({name: tensor for name, tensor in tensors.items() if ":" in name}, state["optimizer"])
            self.best_score = state["best_miou"] if (self.path / BEST).exists() else None
            return state["step"]

    def save(
        self, weights: dict[str, Tensor], optimizer: Optimizer, description: Description, *, validates: bool
    ) -> None:
        """The resume state goes last, so a crash in between only repeats some steps."""
        checkpoint, score = encode_tensors(weights, description), description.validation_score
        improved = score is not None and (self.best_score is None or score > self.best_score)
        if improved or not validates:
            self.files.write(BEST, checkpoint, durable=True)
            self.best_score = score
        self.files.write(LAST, checkpoint, durable=True)
        self.save_state(weights, optimizer, description.step)

    def save_state(self, weights: dict[str, Tensor], optimizer: Optimizer, step: int) -> None:
        moments, scale = optimizer.state()
        state = {"format": FORMAT, "version": VERSION, "step": step, "best_miou": self.best_score, "optimizer": scale}
        self.files.write(RESUME, encode_tensors(weights | moments, state), durable=True)


def _migrated(identity: dict[str, Any]) -> dict[str, Any]:
    """Release 0.1.0 stored null for its default rate."""
    return identity | {"adapter_lr": 1e-4} if identity.get("adapter_lr") is None else identity
