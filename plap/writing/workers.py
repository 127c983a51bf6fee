"""Running tasks in this process, in worker processes or on a Dask cluster, through one loop."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import ExitStack
from itertools import islice
from typing import Self, TypeVar

import loky

from plap.errors import PlapError, needs_extra, refuse_unused, require
from plap.memory import host_memory
from plap.progress import readable_size

log = logging.getLogger("plap")

Task = TypeVar("Task")
Result = TypeVar("Result")

_MEMORY_SHARE = 0.7  # The rest is left to other programs.
_DIED = "A worker died, most often for lack of memory. Run the same command to resume, with fewer --workers."


class Workers:
    """A context manager. Processes start at the first job that has more than one task."""

    def __init__(self, count: int | None = None, scheduler: str | None = None) -> None:
        require(count is None or count >= 1, "--workers must be at least 1.")
        refuse_unused("--scheduler", workers=bool(scheduler) and (count or 1) > 1)
        self.count = count or loky.cpu_count()
        self._count_was_given = count is not None
        self.scheduler = scheduler
        self._executor: Executor | None = None
        self._deaths: tuple[type[Exception], ...] = (BrokenExecutor,)
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def fit_memory(self, bytes_each: float) -> None:
        """Use no more workers than the machine has memory for, unless their number was given."""
        fitting = max(1, int(_MEMORY_SHARE * host_memory() / bytes_each))
        if fitting < self.count and not (self._count_was_given or self.scheduler):
            log.info(
                "Using %d of the %d cores, since a worker may need %s.", fitting, self.count, readable_size(bytes_each)
            )
            self._cleanup.close()
            self._executor, self.count = None, fitting

    def map(self, function: Callable[[Task], Result], tasks: list[Task]) -> Iterator[Result]:
        """The results, in the order they finish."""
        if not self.scheduler and (self.count == 1 or len(tasks) <= 1):
            return map(function, tasks)
        return self._spread(function, iter(tasks))

    def _spread(self, function: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
        if not self._executor:
            self._executor = self._connect() if self.scheduler else self._start()
        # A bounded queue keeps memory flat; a cluster's is long because the cluster may grow.
        window = 1024 if self.scheduler else 2 * self.count
        running: set[Future[Result]] = set()
        try:
            while True:
                more = islice(tasks, window - len(running))
                running |= {self._executor.submit(function, task) for task in more}
                if not running:
                    return
                finished, running = wait(running, return_when=FIRST_COMPLETED)
                for future in finished:
                    yield future.result()
        except self._deaths as error:
            raise PlapError(_DIED) from error

    def _start(self) -> Executor:
        # Unlike the standard pool, loky needs no `__main__` guard in the caller's script.
        pool = loky.ProcessPoolExecutor(
            self.count, initializer=_follow_parent, initargs=(os.getpid(),), env={"OPENBLAS_NUM_THREADS": "1"}
        )
        self._cleanup.callback(pool.shutdown, kill_workers=True)
        return pool

    def _connect(self) -> Executor:
        with needs_extra("dask"):
            import distributed
        try:
            client = self._cleanup.enter_context(distributed.Client(self.scheduler, set_as_default=False))
        except (OSError, ValueError) as error:
            raise PlapError(f"Cannot reach a Dask scheduler at {self.scheduler}: {error}") from error
        self._deaths = (distributed.KilledWorker,)
        return client.get_executor(pure=False)


def _follow_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and never outlive it."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
