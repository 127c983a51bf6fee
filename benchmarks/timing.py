"""Measuring, and what a measurement is reported as."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

BIN = Path(sys.executable).parent
HEADER = "| Job | Unit | Ours | Peer | Peer's | Peer ÷ ours |\n|---|---|--:|---|--:|--:|"


@dataclass(frozen=True)
class Row:
    job: str
    ours: float
    peer: str
    theirs: float | None
    unit: str

    def __str__(self) -> str:
        """The ratio is the peer's figure over ours: above 1, we take less."""
        beside = f"{_figure(self.theirs)} | {self.theirs / self.ours:.2f}" if self.theirs else " | "
        return f"| {self.job} | {self.unit} | {_figure(self.ours)} | {self.peer} | {beside} |"


def _figure(number: float) -> str:
    return f"{number:.3g}" if number < 999 else f"{number:,.0f}"


@dataclass(frozen=True)
class Setup:
    coco: Path
    scratch: Path
    images: int
    repeats: int
    photos: int
    image_size: int
    pairs: int
    steps: int


def best_of(repeats: int, *jobs: Callable[[], object]) -> list[float]:
    """Each job's least time in seconds. They take turns, so that a slow spell hits all alike."""
    times = [[seconds(job) for job in jobs] for _ in range(repeats)]
    return [min(runs) for runs in zip(*times, strict=True)]


def seconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    reported = job()
    return reported if isinstance(reported, float) else time.perf_counter() - start


def process(*command: object, fresh: Path | None = None) -> Callable[[], float]:
    """A whole process as a job. `fresh` is its output folder, emptied before the clock starts."""

    def run() -> float:
        if fresh:
            shutil.rmtree(fresh, ignore_errors=True)
            os.sync()
        start = time.perf_counter()
        subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        return time.perf_counter() - start

    return run


def peak_memory(*command: object, until: Callable[[], bool] = lambda: False) -> tuple[float, float]:
    """A process's seconds, and the most GiB that it and its workers held together."""
    start, peak = time.perf_counter(), 0
    with psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as running:
        while running.poll() is None and not until():
            try:
                peak = max(
                    peak, sum(member.memory_info().rss for member in (running, *running.children(recursive=True)))
                )
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.05)
        elapsed = time.perf_counter() - start
        if running.poll() is None:
            running.kill()
        elif running.returncode:
            raise subprocess.CalledProcessError(running.returncode, running.args)
    return elapsed, peak / 2**30
