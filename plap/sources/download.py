"""Fetching VOC and COCO from their publishers."""

from dataclasses import dataclass
from pathlib import Path

import pooch

from plap.errors import PlapError, require
from plap.files import Destination


@dataclass(frozen=True)
class Archive:
    url: str
    checksum: str


_COCO = "http://images.cocodataset.org"
_COCO_LABELS = Archive(f"{_COCO}/annotations/annotations_trainval2017.zip", "md5:f4bbac642086de4f52a3fdda2de5fa2c")
_VOC = Archive(
    "https://thor.robots.ox.ac.uk/pascal/VOC/voc2012/VOCtrainval_11-May-2012.tar",
    "md5:6cd6e144f989b92b3379bac3b3de84fd",
)
ARCHIVES = {
    ("voc", "train"): [_VOC],
    ("voc", "val"): [_VOC],
    ("voc", "trainval"): [_VOC],
    ("coco", "train"): [_COCO_LABELS, Archive(f"{_COCO}/zips/train2017.zip", "md5:cced6f7f71b7629ddf16f17bbcfab6b2")],
    ("coco", "val"): [_COCO_LABELS, Archive(f"{_COCO}/zips/val2017.zip", "md5:442b8da7639aecaf257c1dceb8ba8c80")],
}


def download(dataset: str, split: str, root: Path) -> None:
    """Fetch, check and unpack a split under `root`. Archives already unpacked there are left alone."""
    offered = ", ".join(" ".join(pair) for pair in ARCHIVES)
    require((dataset, split) in ARCHIVES, f"--download can fetch only these: {offered}.")
    for archive in ARCHIVES[dataset, split]:
        name = archive.url.rpartition("/")[2]
        unpacked = root / f".{name}.unpacked"
        if unpacked.exists():
            continue
        unpack = pooch.Unzip if name.endswith(".zip") else pooch.Untar
        # A file that is there already, such as annotations that were edited, is replaced only by its equal.
        with Destination(folder=root, what=f"the file in {name}").draft() as draft:
            try:
                path = pooch.retrieve(archive.url, archive.checksum, name, root, progressbar=True)
            except (OSError, ValueError) as error:
                raise PlapError(f"Could not fetch {archive.url}: {error}") from error
            unpack(extract_dir=str(draft))(path, "download", None)
        unpacked.touch()
        Path(path).unlink()
