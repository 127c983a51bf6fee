"""`lca train`: from shards and settings to a run folder."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from lca.hardware import choose_hardware, explaining_memory
from lca.settings import DEFAULT_BACKBONE, DEFAULT_DETECTOR, HardwareOptions, RunOptions, TrainSettings
from lca.training.detection.task import DetectorTask
from lca.training.run_folder import RunFolder
from lca.training.segmenter_task import SegmenterTask
from lca.training.selection import select_rows
from lca.training.task import Task
from lca.training.trainer import Trainer
from lca.training.unused import unused_settings
from lca.training.validation import Validation
from plap.errors import refuse_unused
from plap.files import WORK, explaining_write_errors, user_path
from plap.options import changed_fields, one_or_several, take
from plap.progress import Progress, silent
from plap.shards.reader import Shards, open_shards


@explaining_memory("Lower --batch-size, --instances or --cache-gb.")
def train(
    shards: Shards | Sequence[Shards],
    *,
    out: str | Path | None = None,
    val_shards: Shards | None = None,
    backbone: str | Path = DEFAULT_BACKBONE,
    detector: str | Path | None = None,
    progress: Progress = silent,
    **options: Any,
) -> Path:
    """Train and return the run folder. `options` are the fields of `TrainSettings`, `RunOptions` and `HardwareOptions`.

    Calling it again resumes an interrupted run, and returns at once from a finished one.
    """
    hardware_options, run_options = take(HardwareOptions, options), take(RunOptions, options)
    settings = TrainSettings(**options)
    refuse_unused(f"--method {settings.method}", **changed_fields(settings, unused_settings(settings)))
    if settings.method_spec.detects:
        refuse_unused(
            "--method detector",
            backbone=backbone != DEFAULT_BACKBONE,
            compile=run_options.compile,
            cache_gb=run_options.cache_gb,
        )
    else:
        refuse_unused(f"--method {settings.method}", detector=detector)
        if settings.crop or settings.method_spec.distils:
            refuse_unused("crops or --method night, which are never cached", cache_gb=bool(run_options.cache_gb))
    sets = [open_shards(location, "train") for location in one_or_several(shards)]
    held_out = None if val_shards is None else open_shards(val_shards, "val")
    data = select_rows(sets, held_out, settings)
    hardware = choose_hardware(**vars(hardware_options), distributed=True)
    folder = RunFolder(out or f"runs/{settings.method}")
    task: Task
    if settings.method_spec.detects:
        source_name, source = "detector", detector or DEFAULT_DETECTOR
        task = DetectorTask(settings, data, source, hardware)
    else:
        source_name, source = "backbone", backbone
        task = SegmenterTask(settings, data, source, hardware)
    validation = None if held_out is None else Validation(held_out, hardware)
    trainer = Trainer(settings, data, validation, task, hardware, folder)
    local_weights = user_path(source)
    inputs = {
        source_name: str(local_weights.absolute() if local_weights.exists() else source),
        "shards": list(map(str, sets)),
        "val_shards": None if held_out is None else str(held_out),
    }

    folder.check(trainer.identity())
    with explaining_write_errors(folder.path, "run the same command; it will resume"), ExitStack() as stack:
        if hardware.is_first:
            stack.enter_context(folder.files.lock())
            stack.callback(shutil.rmtree, folder.path / WORK, ignore_errors=True)
        # No process reads the folder while the first may still be writing an earlier call's checkpoint.
        hardware.gather(None)
        folder.check(trainer.identity())
        trainer.train(inputs, run_options, progress)
    hardware.gather(None)  # The checkpoints exist when any process returns.
    return folder.path
