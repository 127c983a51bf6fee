"""A run's scalars, in a file that TensorBoard reads."""

import time
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter


class MetricsFile:
    """Torch's `SummaryWriter` writes from a thread, where a full disk is a traceback. This raises in the caller."""

    def __init__(self, folder: Path, first_step: int) -> None:
        # TensorBoard reads the files in the order of their names.
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        self.path = folder / f"events.out.tfevents.{seconds:010d}.{nanoseconds:09d}"
        self._append(file_version="brain.Event:2")
        # This hides whatever an interrupted run logged after its last checkpoint.
        self._append(step=first_step, session_log=SessionLog(status=SessionLog.START))

    def add(self, scalars: dict[str, float], step: int) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._append(step=step, summary=Summary(value=values))

    def _append(self, **fields: Any) -> None:
        with self.path.open("ab") as file:
            RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())
