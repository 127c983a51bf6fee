"""`lca train`: from shards and settings to a run folder."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from torch.utils.tensorboard import SummaryWriter

from lca.hardware import choose_hardware, explaining_memory
from lca.modeling.loading import load_backbone
from lca.settings import DEFAULT_BACKBONE, TrainSettings
from lca.training.data import select_rows
from lca.training.run_folder import RunFolder
from lca.training.trainer import Trainer
from plap.errors import require
from plap.paths import user_path
from plap.progress import Progress, silent
from plap.shards.reader import open_shards
from plap.shards.storage import WORK

log = logging.getLogger("lca")


@explaining_memory("Lower --batch-size, --instances or --cache-gb.")
def train(
    shards: str | Path | Sequence[str | Path],
    *,
    out: str | Path | None = None,
    val_shards: str | Path | None = None,
    backbone: str | Path = DEFAULT_BACKBONE,
    device: str | None = None,
    precision: str = "auto",
    workers: int | None = None,
    cache_gb: float | None = None,
    compile: bool | None = None,
    save_every: int | None = None,
    progress: Progress = silent,
    **settings: Any,
) -> Path:
    """Train and return the run folder. `settings` are the fields of `TrainSettings`.

    Calling it again resumes an interrupted run, and returns at once from a finished one.
    """
    chosen = TrainSettings(**settings)
    require(save_every is None or save_every >= 1, "--save-every must be at least 1.")
    require(cache_gb is None or cache_gb >= 0, "--cache-gb must be 0 or more.")
    locations = [shards] if isinstance(shards, str | Path) else shards
    validation = open_shards(val_shards) if val_shards else None
    data = select_rows([open_shards(location) for location in locations], validation, chosen)
    hardware = choose_hardware(device, precision, distributed=True)
    run = RunFolder(out or f"runs/{chosen.method}")
    trainer = Trainer(chosen, data, validation, load_backbone(backbone, chosen.image_size, hardware), hardware, run)
    local_weights = user_path(backbone)
    inputs = {
        "backbone": str(local_weights.absolute() if local_weights.exists() else backbone),
        "shards": list(map(str, locations)),
        "val_shards": val_shards and str(val_shards),
    }
    identity = trainer.identity()
    run.check(identity)
    with ExitStack() as stack:
        first_step = run.restore(trainer.model, trainer.optimizer)
        # This also makes every process read the folder before the first one writes to it.
        require(
            len(set(hardware.gather(first_step))) == 1, f"Put --out on a disk that every node sees: {run.path} differs."
        )
        if first_step == trainer.steps:
            log.info("%s is already trained.", run.path)
            return run.path
        metrics = None
        if hardware.is_first:
            stack.enter_context(run.files.lock())
            run.begin(identity, inputs)
            run.save_state(trainer.model, trainer.optimizer, first_step)
            metrics = stack.enter_context(SummaryWriter(str(run.path), purge_step=first_step + 1))
        trainer.run(first_step, metrics, workers, cache_gb, compile, save_every, progress)
    if hardware.is_first:
        run.files.remove(WORK)
    hardware.gather(None)  # the checkpoints exist when any process returns
    return run.path
