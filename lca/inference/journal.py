"""The masks of the pictures that are done, kept so that the same command resumes a job that was killed."""

import shutil
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import msgspec
import xxhash

from lca.inference.output_folder import Prediction
from plap.files import WORK, atomic_file


class Outcome(msgspec.Struct):
    """What one picture gave."""

    predictions: list[Prediction] = []
    dropped: dict[str, int] = {}
    without_mask: list[str] = []

    def drop(self, reason: str, explanation: str | None = None) -> None:
        self.dropped[reason] = self.dropped.get(reason, 0) + 1
        self.without_mask += [explanation] if explanation else []


class Journal:
    """An entry is named by a digest of all that shapes it, so one from other weights or settings is never found."""

    def __init__(self, out: Path, settings: str) -> None:
        self.folder = out / f"{WORK}.masks"
        self._settings = f"{version('plap-lca')} {settings}".encode()

    def entry(self, *picture: bytes) -> Path:
        digests = b"".join(map(xxhash.xxh3_128_digest, (self._settings, *picture)))
        return self.folder / xxhash.xxh3_128_hexdigest(digests)

    def read(self, entry: Path) -> Outcome | None:
        # A power cut may have emptied the file, and then its picture is done again.
        with suppress(FileNotFoundError, msgspec.DecodeError):
            return msgspec.json.decode(entry.read_bytes(), type=Outcome)
        return None

    def write(self, entry: Path, outcome: Outcome) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with atomic_file(entry, self.folder) as file:
            file.write(msgspec.json.encode(outcome))

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
