"""A shard set's folder, on a local disk or behind an fsspec URL."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import filelock
import fsspec
from fsspec.implementations.local import LocalFileSystem

from plap.errors import PlapError
from plap.paths import user_path

WORK = ".unfinished"
"""The writer's own subfolder, which it removes last."""


class Folder:
    def __init__(self, location: str | Path) -> None:
        self.location = str(location)
        try:
            if "://" in self.location:
                self._fs, self.root = fsspec.url_to_fs(self.location, use_listings_cache=False)
            else:  # fsspec would read "::" in a plain path as a chain of URLs
                self._fs, self.root = LocalFileSystem(), user_path(location).absolute().as_posix()
        except (ImportError, ValueError) as error:
            raise PlapError(f'Cannot open {location}: {error}. For s3://, run: pip install ".[s3]"') from error
        self.is_local = isinstance(self._fs, LocalFileSystem)
        if not self.is_local:
            try:
                self.sizes()
            except Exception as error:  # each store's client has error classes of its own
                raise PlapError(f"Cannot reach {location}: {error}. Check the credentials and endpoint.") from error

    @property
    def fs(self) -> fsspec.AbstractFileSystem:
        # A connection does not survive a fork, and fsspec keeps one for each process.
        return self._fs if self.is_local else fsspec.url_to_fs(self.location, use_listings_cache=False)[0]

    def __str__(self) -> str:
        return self.location

    def path(self, name: str) -> str:
        return f"{self.root.rstrip('/')}/{name}"

    def sizes(self, subfolder: str = "") -> dict[str, int]:
        """The names directly within, with their sizes in bytes."""
        try:
            entries = self.fs.ls(self.path(subfolder), detail=True)
        except FileNotFoundError:
            return {}
        itself = self.path(subfolder).rstrip("/")
        paths = {entry["name"].rstrip("/"): entry["size"] for entry in entries}
        return {path.rpartition("/")[2]: size for path, size in paths.items() if path != itself}

    def open(self, name: str) -> BinaryIO:
        if self.is_local:
            return Path(self.path(name)).open("rb")
        return self.fs.open(self.path(name), "rb", cache_type="none")

    def read(self, name: str) -> bytes:
        return self.fs.cat_file(self.path(name))

    def chunks(self, name: str) -> Iterator[bytes]:
        with self.open(name) as file:
            while chunk := file.read(2**20 if self.is_local else 2**25):
                yield chunk

    @contextmanager
    def create(self, name: str) -> Iterator[BinaryIO]:
        """A file that appears under its name only once it is complete."""
        if not self.is_local:
            upload = self.fs.open(self.path(name), "wb", autocommit=False)
            try:
                with upload:
                    yield upload
            except BaseException:
                upload.discard()
                raise
            upload.commit()
            return
        draft, target = Path(self.path(f"{WORK}/{uuid.uuid4().hex}.part")), Path(self.path(name))
        try:
            with draft.open("wb") as file:
                yield file
            target.parent.mkdir(exist_ok=True)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)

    def write(self, name: str, data: bytes, *, durable: bool = False) -> None:
        with self.create(name) as file:
            file.write(data)
            if durable and self.is_local:
                file.flush()
                os.fsync(file.fileno())

    def claim(self, name: str, data: bytes) -> None:
        """Write a file, raising `FileExistsError` if another writer was first."""
        if self.is_local:  # `lock` already keeps others out
            self.write(name, data, durable=True)
        else:
            self.fs.pipe_file(self.path(name), data, mode="create")

    def flush(self, name: str) -> None:
        """Make a file, or a subfolder's files, survive a power cut."""
        path = Path(self.path(name))
        if self.is_local and path.exists():
            for file in path.iterdir() if path.is_dir() else [path]:
                with file.open("rb+") as handle:
                    os.fsync(handle.fileno())

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.fs.rm(self.path(name), recursive=True)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Keep other writers out. The system drops the lock if this process dies.

        Object stores have no such lock. There `claim` refuses other settings, and a second writer with the
        same settings only writes the same bytes.
        """
        if not self.is_local:
            yield
            return
        Path(self.path(WORK)).mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(self.path(f"{WORK}/lock")).acquire(timeout=0)
        except filelock.Timeout:
            raise PlapError(f"Another process is writing to {self}. Wait for it, or choose another --out.") from None
        with held:
            yield
