"""What every source hands to the shard writer."""

import os
import re
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import xxhash

from plap.errors import BadInput
from plap.files import MANIFEST, PREDICTIONS_MARK, WORK
from plap.pictures.headers import Header
from plap.pictures.reading import ReadOptions
from plap.records import Category, Sample

Dropped = Counter[str]
"""Labels left out, counted by reason."""

IMAGE_SUFFIXES = ".jpg .jpeg .jpe .jfif .png .tif .tiff .webp .bmp .avif .gif .ppm .pgm .jp2".split()
# These cannot be read, but they are listed so that they get a message.
IMAGE_SUFFIXES += ".heic .heif .jxl .exr".split()


@dataclass(frozen=True)
class Item(ABC):
    """One source image, not yet read. It travels to a worker, so it carries its own labels."""

    id: str
    files: tuple[Path, ...]
    """Every file that `load` reads, the image first."""

    @abstractmethod
    def check(self) -> dict[Path, Header]:
        """Raise `BadInput` for whatever can be known without decoding a picture. Returns its photographs' headers."""

    @abstractmethod
    def load(self, dropped: Dropped, options: ReadOptions) -> Sample: ...

    @property
    def image_name(self) -> str:
        """The id, less whatever tells apart several listings of one image."""
        return self.id

    @property
    def scene(self) -> str:
        """Items of one scene stay on one side of a split."""
        # Roboflow names each augmented copy NAME.rf.HASH.
        return re.sub(r"\.rf\.[0-9a-zA-Z]+.*", "", self.image_name)

    def labels(self) -> bytes:
        """Whatever shapes the sample and is not in `files`."""
        return b""

    def digest(self) -> str:
        """Changes when an input does, wherever the files lie and whenever they were copied."""
        digest = xxhash.xxh3_64(self.id.encode() + b"\0" + self.labels())
        for path in self.files:
            with suppress(OSError):
                digest.update(path.read_bytes())
        return digest.hexdigest()


@dataclass(frozen=True)
class UnusableItem(Item):
    """A file that could not even be listed. It is reported, or skipped, together with the other bad files."""

    problem: BadInput

    def check(self) -> dict[Path, Header]:
        raise self.problem

    def load(self, dropped: Dropped, options: ReadOptions) -> Sample:
        raise self.problem


@dataclass(frozen=True, kw_only=True)
class Source:
    dataset: str
    split: str
    items: Sequence[Item]
    categories: list[Category] = field(default_factory=list)
    dropped: Dropped = field(default_factory=Counter)
    """What was left out while listing."""
    credit: dict[str, Any] = field(default_factory=dict)
    """The source's own `info` and `licenses`."""
    options: dict[str, Any] = field(default_factory=dict)
    """The choices that shaped how it was read."""
    severities: list[str] = field(default_factory=list)
    """The levels of the variants that its samples will have, mildest first."""
    most_variants: int = 0
    """The most variants that any one sample will have."""
    is_unpacked: bool = False
    """Whether some of its files lie in this computer's temporary folder."""


def walk(root: Path, depth: int | None = None) -> Iterator[tuple[Path, list[str]]]:
    """Each folder under `root` with its file names, leaving out hidden files and our own output."""
    seen = set()
    for name, folders, files in os.walk(root, followlinks=True):
        folder = Path(name)
        is_shard_set = WORK in folders or (MANIFEST in files and any(file.startswith("shard-") for file in files))
        is_predictions = PREDICTIONS_MARK in files and folder != root
        if is_shard_set or is_predictions or folder.resolve() in seen:
            folders.clear()
            continue
        seen.add(folder.resolve())
        deeper = depth is None or len(folder.relative_to(root).parts) < depth
        folders[:] = sorted(inner for inner in folders if deeper and not inner.startswith((".", "__MACOSX")))
        yield folder, sorted(file for file in files if not file.startswith("."))


def json_files(root: Path, depth: int | None = None) -> list[Path]:
    return [folder / name for folder, names in walk(root, depth) for name in names if name.lower().endswith(".json")]


def find_images(root: Path) -> dict[str, Path]:
    """The image files under a folder, by id."""
    paths = [folder / name for folder, names in walk(root) for name in names]
    paths = [path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES]
    return dict(zip(ids_for([path.relative_to(root).as_posix() for path in paths]), paths, strict=True))


def ids_for(names: list[str]) -> list[str]:
    """File names without their suffix, except where only the suffix tells two apart."""
    names = [tidy_name(name) for name in names]
    stems = {name: name.rpartition(".")[0] or name for name in names}
    uses = Counter(stems.values())
    return [stems[name] if uses[stems[name]] == 1 else name for name in names]


def names_within(paths: list[Path]) -> list[str]:
    """Each file's path from the folder that holds them all."""
    home = os.path.commonpath([path.parent for path in paths]) if paths else ""
    return [tidy_name(path.relative_to(home).as_posix()) for path in paths]


def tidy_name(name: str) -> str:
    """One spelling for an accented name: macOS writes its letters decomposed, other systems composed."""
    return unicodedata.normalize("NFC", name.encode(errors="surrogateescape").decode(errors="backslashreplace"))
