"""A shard set's folder, on a local disk or behind an fsspec URL."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO, cast

import fsspec
from fsspec.implementations.local import LocalFileSystem

from plap import files
from plap.errors import PlapError
from plap.files import WORK, user_path


@contextmanager
def _reaching(location: str) -> Iterator[None]:
    """A store that does not answer, or asks us to slow down, has not damaged anything."""
    try:
        yield
    except (FileNotFoundError, FileExistsError):
        raise
    except Exception as error:  # Each store's client has error classes of its own.
        raise PlapError(
            f"Cannot reach {location}: {error}. Check the credentials, the endpoint and the connection, and run the "
            "same command again."
        ) from error


class _RemoteFile(io.RawIOBase):
    """An open file on an object store, whose failures are reported as the store's."""

    def __init__(self, file: Any, location: str) -> None:
        self._file, self._location = file, location

    def read(self, size: int | None = -1) -> bytes:
        with _reaching(self._location):
            return self._file.read(size)

    def write(self, data: Any) -> int:
        with _reaching(self._location):
            return self._file.write(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


class Folder:
    def __init__(self, location: str | Path) -> None:
        self.location = str(location)
        try:
            if "://" in self.location:
                self._fs, self.root = fsspec.url_to_fs(self.location, use_listings_cache=False)
            else:  # fsspec would read "::" in a plain path as a chain of URLs.
                self._fs, self.root = LocalFileSystem(), user_path(location).absolute().as_posix()
        except (ImportError, ValueError) as error:
            raise PlapError(f'Cannot open {location}: {error}. For s3://, run: pip install ".[s3]"') from error
        self.is_local = isinstance(self._fs, LocalFileSystem)

    def _access(self) -> Any:
        return nullcontext() if self.is_local else _reaching(self.location)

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
            with self._access():
                entries = self.fs.ls(self.path(subfolder), detail=True)
        except FileNotFoundError:
            return {}
        itself = self.path(subfolder).rstrip("/")
        paths = {entry["name"].rstrip("/"): entry["size"] for entry in entries}
        return {path.rpartition("/")[2]: size for path, size in paths.items() if path != itself}

    def open(self, name: str) -> BinaryIO:
        if self.is_local:
            return Path(self.path(name)).open("rb")
        with self._access():
            return cast(BinaryIO, _RemoteFile(self.fs.open(self.path(name), "rb", cache_type="none"), self.location))

    def is_file(self, name: str = "") -> bool:
        with self._access():
            return self.fs.isfile(self.path(name).rstrip("/"))

    def read(self, name: str) -> bytes:
        with self._access():
            return self.fs.cat_file(self.path(name))

    def read_range(self, name: str, start: int, end: int) -> bytes:
        with self._access():
            return self.fs.cat_file(self.path(name), start=start, end=end)

    def chunks(self, name: str) -> Iterator[bytes]:
        with self.open(name) as file:
            while chunk := file.read(2**20 if self.is_local else 2**25):
                yield chunk

    @contextmanager
    def create(self, name: str) -> Iterator[BinaryIO]:
        """A file that appears under its name only once it is complete."""
        if self.is_local:
            with files.atomic_file(Path(self.path(name)), Path(self.path(WORK))) as file:
                yield file
            return
        with self._access():
            upload = self.fs.open(self.path(name), "wb", autocommit=False)
        try:
            yield cast(BinaryIO, _RemoteFile(upload, self.location))
            with self._access():
                upload.close()
                upload.commit()
        except BaseException:
            with suppress(Exception):  # The store may be what failed.
                upload.discard()
            if isinstance(upload, fsspec.spec.AbstractBufferedFile):
                upload.closed = True  # Or it would try to upload again when it is collected.
            raise

    def write(self, name: str, data: bytes, *, durable: bool = False) -> None:
        with self.create(name) as file:
            file.write(data)
            if durable and self.is_local:
                file.flush()
                os.fsync(file.fileno())

    def claim(self, name: str, data: bytes) -> None:
        """Write a file, raising `FileExistsError` if another writer was first."""
        if self.is_local:  # `lock` already keeps others out.
            self.write(name, data, durable=True)
        else:
            with self._access():
                self.fs.pipe_file(self.path(name), data, mode="create")

    def flush(self, name: str) -> None:
        """Make a file, or a subfolder's files, survive a power cut."""
        if self.is_local:
            files.flush(Path(self.path(name)))

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError), self._access():
            self.fs.rm(self.path(name), recursive=True)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Keep other writers out. The system drops the lock if this process dies.

        Object stores have no such lock. There `claim` refuses other settings, and a second writer with the
        same settings only writes the same bytes.
        """
        with files.locked(Path(self.path(WORK)), self) if self.is_local else nullcontext():
            yield
