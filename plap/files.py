"""The one rule for replacing a file, and the one way of writing it.

A command replaces only what it recognises as its own earlier output, and never something that it reads. It writes
under a lock, into a draft that takes its final name only once it is complete.
"""

import errno
import filecmp
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from plap.errors import PlapError, bullets, require

WORK = ".unfinished"
"""The subfolder that holds a writer's lock and drafts."""

MANIFEST = "manifest.json"
PREDICTIONS_MARK = ".lca-predictions"
"""These two mark a folder as a shard set or as predictions, which a search for images passes over."""

LITTER = frozenset({".DS_Store", "Thumbs.db", "desktop.ini", "lost+found"})
"""What operating systems leave in folders. It is nobody's work."""

_SECONDS_TO_WAIT = 30


def user_path(text: str | os.PathLike[str]) -> Path:
    """With a leading `~` expanded, which a shell leaves alone in `--out=~/x`. A name like `~old` stays a name."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path's own raises for an unknown user)


def refuse_foreign(location: object, what: str, foreign: Iterable[object]) -> None:
    """Stop if writing `what` at `location` would replace, or mix with, files that are not its own."""
    names = sorted(str(name) for name in foreign if Path(str(name)).name not in LITTER)
    require(
        not names,
        f"{location} holds other files. Each of these exists and differs from {what}, so it is never replaced. "
        f"Choose another --out.{bullets(names)}",
    )


@contextmanager
def explaining_write_errors(location: object, advice: str = "run the same command") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Fix that"
        raise PlapError(f"Cannot write to {location}: {error}. {remedy} and {advice}.") from error


@contextmanager
def locked(work: Path, location: object, wait: float = 0) -> Iterator[None]:
    """Keep other writers out of the folder `work`. The system drops the lock if this process dies."""
    import filelock  # It is slow to import, and `--help` loads this module.

    deadline = time.monotonic() + wait
    while True:
        try:
            work.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(work / "lock").acquire(timeout=0)
            break
        except (filelock.Timeout, FileNotFoundError, FileExistsError):  # The holder removes the folder when it is done.
            require(
                time.monotonic() < deadline,
                f"Another process is writing to {location}. Wait for it, or choose another --out.",
            )
            time.sleep(0.05)
    with lock:
        yield


@contextmanager
def atomic_file(path: Path, work: Path) -> Iterator[BinaryIO]:
    """A file that appears at `path` only once it is complete. Until then it lies in the folder `work`."""
    draft = work / f"{uuid.uuid4().hex}.part"
    try:
        with draft.open("wb") as file:
            yield file
        _move(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def flush(path: Path) -> None:
    """Make a file, or a folder's files, survive a power cut."""
    for file in files_under(path):
        with file.open("rb+") as handle:
            os.fsync(handle.fileno())


def files_under(path: Path) -> list[Path]:
    """Every file in a folder and its subfolders, or the file that `path` is. A link counts as a file."""
    if path.is_dir() and not path.is_symlink():
        return [file for entry in sorted(path.iterdir()) for file in files_under(entry)]
    return [path] if os.path.lexists(path) else []


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)


def _never(path: Path) -> bool:
    return False


@dataclass(frozen=True, kw_only=True)
class Destination:
    """Where a command writes files that belong together, and how it knows its earlier output there."""

    folder: Path
    what: str
    """For messages: "an earlier export"."""
    names: Sequence[str] = ()
    """The files and subfolders that are replaced as a whole. The last appears last, so it marks the output complete."""
    is_ours: Callable[[Path], bool] = _never
    inputs: Sequence[Path] = ()
    overwrite: bool = True
    """Whether earlier output may be replaced. It never extends to other files."""

    def check(self) -> None:
        """Call it before a long job, so that a mistyped path cannot lose the result."""
        self._refuse(self._present())
        existing = next(folder for folder in (self.folder, *self.folder.absolute().parents) if folder.exists())
        require(existing.is_dir(), f"{existing} is a file, so nothing can be written in it.")
        require(os.access(existing, os.W_OK), f"Cannot write to {existing}: it is read-only.")

    @contextmanager
    def draft(self, wait: float = 0) -> Iterator[Path]:
        """An empty folder to write into. If the block succeeds, its files take the place of the earlier output."""
        self.check()
        # Each output has a lock of its own, since one folder may hold several.
        work = self.folder / ".".join([WORK, *(Path(name).name for name in self.names[-1:])])[:100]
        draft = work / "draft"
        with explaining_write_errors(self.folder), locked(work, self.folder, wait):
            try:
                shutil.rmtree(draft, ignore_errors=True)  # A killed run may have left one.
                draft.mkdir(parents=True)
                yield draft
                self._publish(draft)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
                # Once the lock is gone the next writer may start, so only an empty folder is removed after it.
                with suppress(OSError):
                    (work / "lock").unlink()
                    work.rmdir()

    def _present(self) -> list[Path]:
        return [file for name in self.names for file in files_under(self.folder / name)]

    def _publish(self, draft: Path) -> None:
        drafts = {self.folder / file.relative_to(draft): file for file in files_under(draft)}
        present = {*self._present(), *filter(os.path.lexists, drafts)}
        # Files may have appeared while the job ran. One that equals its replacement loses nothing.
        self._refuse([path for path in present if not _same_bytes(path, drafts.get(path))])
        flush(draft)
        last = self.folder / self.names[-1] if self.names else None
        if last and len(drafts) > 1:
            last.unlink(missing_ok=True)  # A crash must not leave a mix of old and new that looks complete.
        for stale in present - drafts.keys():
            stale.unlink(missing_ok=True)
        for target in sorted(drafts, key=lambda path: path == last):
            _move(drafts[target], target)

    def _refuse(self, present: list[Path]) -> None:
        replaced = {path.resolve() for path in present}
        read = [path for path in self.inputs if replaced and path.resolve() in replaced]
        require(not read, f"The output would replace files to be read. Choose another place for it.{bullets(read, 3)}")
        foreign = [path for path in present if not self.may_replace(path)]
        refuse_foreign(self.folder, self.what, [path.relative_to(self.folder) for path in foreign])
        require(self.overwrite or not present, f"{self.folder} holds {self.what}. Pass --overwrite to replace it.")

    def may_replace(self, path: Path) -> bool:
        with suppress(OSError, ValueError, PlapError):  # What cannot be read as our output is not our output.
            return path.is_file() and (not path.stat().st_size or self.is_ours(path))
        return False


def _same_bytes(path: Path, other: Path | None) -> bool:
    return other is not None and path.is_file() and filecmp.cmp(path, other, shallow=False)


class OutputFile:
    """A `Destination` of one file. Making one checks that the file may be written."""

    def __init__(self, path: str | Path, what: str, is_ours: Callable[[Path], bool]) -> None:
        self.path = user_path(path)
        require(not self.path.is_dir(), f"{self.path} is a folder. Name a file.")
        self._destination = Destination(folder=self.path.parent, what=what, names=[self.path.name], is_ours=is_ours)
        require(
            not os.path.lexists(self.path) or self._destination.may_replace(self.path),
            f"{self.path} exists and is not {what}, so it is never replaced. Choose another name.",
        )
        self._destination.check()

    def save(self, data: bytes) -> Path:
        # Another writer of a single file is done in a moment, and giving up would lose this result.
        with self._destination.draft(wait=_SECONDS_TO_WAIT) as draft:
            (draft / self.path.name).write_bytes(data)
        return self.path
