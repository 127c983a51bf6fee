"""Images without labels."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from plap.images import read_header, read_photo
from plap.records import Sample
from plap.sources.base import Dropped, Item, Source, find_images, tidy_name, walk

_CAMERA_RAW = (".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2")


@dataclass(frozen=True)
class FolderItem(Item):
    file_name: str

    def check(self) -> None:
        read_header(self.files[0])

    def load(self, dropped: Dropped) -> Sample:
        photo = read_photo(self.files[0])
        width, height = photo.header.width, photo.header.height
        return Sample(id=self.id, image=photo, width=width, height=height, metadata={"file_name": self.file_name})


def list_images(root: Path) -> list[FolderItem]:
    """The images under a folder, or the one that `root` is."""
    if root.is_file():
        return [FolderItem(tidy_name(root.stem), (root,), tidy_name(root.name))]
    return [
        FolderItem(sample_id, (path,), tidy_name(path.relative_to(root).as_posix()))
        for sample_id, path in find_images(root).items()
    ]


def open_folder(root: Path, split: str | None = None) -> Source:
    raw = sum(name.lower().endswith(_CAMERA_RAW) for _, names in walk(root) for name in names)
    return Source(
        dataset="folder", split=split or "train", items=list_images(root), dropped=Counter({"camera RAW file": raw})
    )
