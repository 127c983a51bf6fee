"""Images without labels."""

import logging
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from plap.errors import bullets
from plap.files import PREDICTIONS_MARK
from plap.pictures.headers import Header, read_header
from plap.pictures.reading import ReadOptions, read_photo
from plap.records import Sample
from plap.sources.base import Dropped, Item, Source, find_images, tidy_name, walk
from plap.sources.mask_folders import find_mask_folders
from plap.sources.options import SourceOptions
from plap.sources.split_names import split_named

log = logging.getLogger("plap")

_CAMERA_RAW = (".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2")


@dataclass(frozen=True)
class FolderItem(Item):
    file_name: str

    def check(self) -> dict[Path, Header]:
        return {self.files[0]: read_header(self.files[0])}

    def load(self, dropped: Dropped, options: ReadOptions) -> Sample:
        photo = read_photo(self.files[0], options)
        width, height = photo.header.width, photo.header.height
        return Sample(id=self.id, image=photo, width=width, height=height, metadata={"file_name": self.file_name})


def _list_images(root: Path) -> list[FolderItem]:
    """The images under a folder, or the one that `root` is."""
    if root.is_file():
        return [FolderItem(tidy_name(root.stem), (root,), tidy_name(root.name))]
    return [
        FolderItem(sample_id, (path,), tidy_name(path.relative_to(root).as_posix()))
        for sample_id, path in find_images(root).items()
    ]


def open_folder(options: SourceOptions) -> Source:
    root = options.folder
    if (root / PREDICTIONS_MARK).exists():  # The overlays beside these are not photographs.
        root = root / "images"
    raw = sum(name.lower().endswith(_CAMERA_RAW) for _, names in walk(root) for name in names)
    items = _list_images(root)
    photographs = items
    if root.is_dir() and (mask_folders := find_mask_folders(root, (item.files[0] for item in items))):
        photographs = [item for item in items if not any(map(item.files[0].is_relative_to, mask_folders))]
        log.warning(
            "These folders look like labels, so they are left out. `plap generate --dataset %s` reads them.%s",
            "voc" if (root / "JPEGImages").is_dir() else "masks",
            bullets(mask_folders),
        )
    splits = {split_named(folder) for item in photographs for folder in item.id.split("/")[:-1]} - {None}
    if len(splits) > 1:
        log.warning("%s holds the folders of several splits, and all are read as one. Give one of them instead.", root)
    dropped = Counter({"camera RAW file": raw, "file in a folder of masks": len(items) - len(photographs)})
    return Source(dataset="folder", split=options.split or "train", items=photographs, dropped=dropped)
