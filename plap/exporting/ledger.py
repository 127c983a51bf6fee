"""A dataset's folder that knows which of its files we wrote, by their hashes. An edited file is the user's."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import xxhash

from plap.errors import PlapError, bullets, require
from plap.files import LITTER, WORK, Destination, refuse_foreign
from plap.text_files import read_json


def write_file(draft: Path, name: str, data: bytes) -> dict[str, str]:
    """Returns its entry for `Ledger.write`."""
    path = draft / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return {name: xxhash.xxh3_64_hexdigest(data)}


def entry_for(draft: Path, name: str) -> dict[str, str]:
    """For a file that was written in some other way."""
    return {name: _hash_of(draft / name)}


def _hash_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()


@dataclass
class Ledger:
    folder: Path
    mark: str
    """The hidden file that holds the hashes."""
    what: str

    def destination(self, names: Sequence[str], inputs: Sequence[Path], overwrite: bool) -> Destination:
        """The folder, once it is known to be safe to write. `names` are what such a dataset may hold."""
        folder = self.folder
        inside = [path for path in inputs if path.resolve().is_relative_to(folder.resolve())]
        require(not inside, f"--out {folder} holds files to be read. Choose another.{bullets(inside, 3)}")
        if folder.is_dir() and not (folder / self.mark).exists():
            refuse_foreign(
                folder, self.what, [path.name for path in folder.iterdir() if not path.name.startswith(WORK)]
            )
        destination = Destination(
            folder=folder, what=self.what, names=[self.mark, *names], is_ours=self._is_ours, overwrite=overwrite
        )
        destination.check()
        return destination

    def write(self, draft: Path, hashes: dict[str, str]) -> None:
        # The mark is published first. It knows the earlier files too, in case that is as far as publishing gets.
        entries = {name: [digest, *self._earlier.get(name, [])[:1]] for name, digest in sorted(hashes.items())}
        write_file(draft, self.mark, json.dumps(entries).encode())

    def lists(self, name: str) -> bool:
        """Whether the earlier output has this file."""
        return name in self._earlier

    @cached_property
    def _earlier(self) -> dict[str, list[str]]:
        with suppress(PlapError):
            return read_json(self.folder / self.mark, "a list of hashes", dict[str, list[str]])
        return {}

    def _is_ours(self, path: Path) -> bool:
        # Ultralytics leaves a cache beside the labels that it has read.
        is_cache = path.suffix == ".cache" and path.with_suffix("").is_dir()
        if path.name in (self.mark, *LITTER) or is_cache:
            return True
        hashes = self._earlier.get(path.relative_to(self.folder).as_posix(), [])
        return _hash_of(path) in hashes
