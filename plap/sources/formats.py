"""Opening a dataset by name, wherever it usually lies."""

import os
from collections.abc import Callable
from pathlib import Path

from plap.errors import PlapError, bullets, refuse_unused, require, require_choice
from plap.files import user_path
from plap.sources.base import Source
from plap.sources.cityscapes import find_part, open_cityscapes
from plap.sources.coco.dataset import Crowds, open_coco
from plap.sources.coco.layout import find_annotation_files
from plap.sources.demo import open_demo
from plap.sources.folder import open_folder
from plap.sources.mask_folders import open_masks
from plap.sources.orientation import ExifMasks
from plap.sources.voc.dataset import find_voc, open_voc

DATASETS = ("voc", "coco", "cityscapes", "masks", "folder", "demo")

_RECOGNISERS: dict[str, Callable[[Path], object]] = {
    "voc": find_voc,
    "coco": lambda place: (
        (place.name.lower().startswith("coco") and find_annotation_files(place))
        or any(place.glob("annotations/instances_*.json"))
    ),
    "cityscapes": lambda place: find_part(place, "leftImg8bit"),
}
_FOLDER_NAMES = {
    "voc": ("voc", "VOC"),
    "coco": ("coco", "COCO", "coco2017"),
    "cityscapes": ("cityscapes", "Cityscapes"),
}
_HOW_TO_GET = {
    "voc": "add --download to fetch VOCtrainval_11-May-2012.tar (2 GB), which unpacks to VOCdevkit/VOC2012",
    "coco": "add --download to fetch COCO 2017 (train 19 GB, val 1 GB)",
    "cityscapes": "unpack leftImg8bit_trainvaltest.zip and gtFine_trainvaltest.zip from "
    "https://www.cityscapes-dataset.com (it needs an account) into ./cityscapes",
}


def open_dataset(
    dataset: str,
    *,
    root: str | Path | None = None,
    annotations: str | Path | None = None,
    images: str | Path | None = None,
    split: str | None = None,
    crowds: Crowds = "auto",
    exif_masks: ExifMasks | None = None,
    download: bool = False,
    limit: int | None = None,
    seed: int = 0,
) -> Source:
    """List a dataset without reading its pictures. `limit` and `seed` say which scenes `demo` draws."""
    require_choice("--dataset", dataset, DATASETS)
    require_choice("--crowds", crowds, ("auto", "keep", "instances"))
    require_choice("--exif-masks", exif_masks or "upright", ("upright", "stored"))
    require(dataset == "coco" or not (annotations or images), "--annotations and --images go with --dataset coco.")
    refuse_unused(
        f"--dataset {dataset}",
        root=root if dataset == "demo" else None,
        crowds=crowds != "auto" and dataset != "coco",
        exif_masks=None if dataset in ("coco", "voc", "masks") else exif_masks,
    )
    folder, image_folder = (user_path(path).absolute() if path else None for path in (root, images))
    if download:
        from plap.sources.download import download as fetch

        folder = folder or user_path(os.environ.get("PLAP_DATA") or "data").absolute() / dataset
        fetch(dataset, split or "train", folder)
    if dataset == "demo":
        return open_demo(split, limit, seed)
    for path in (folder, image_folder):
        require(not path or path.is_dir(), f"{path} is not a folder.")
    if dataset == "coco":
        file = user_path(annotations) if annotations else None
        return open_coco(folder if folder or file else _search("coco"), split, file, image_folder, crowds, exif_masks)
    if dataset in ("folder", "masks"):
        if not folder:
            raise PlapError(f"--dataset {dataset} needs --root DIR, the folder of images.")
        return open_folder(folder, split) if dataset == "folder" else open_masks(folder, split, exif_masks)
    folder = folder or _search(dataset)
    return open_voc(folder, split, exif_masks) if dataset == "voc" else open_cityscapes(folder, split)


def _search(dataset: str) -> Path:
    here = Path.cwd()
    homes = [here, here / "data", here / "datasets"]
    if shared := os.environ.get("PLAP_DATA"):
        homes.append(user_path(shared).absolute())
    places = [home / name for home in homes for name in ("", *_FOLDER_NAMES[dataset])]
    for place in places:
        if place.is_dir() and _RECOGNISERS[dataset](place):
            return place
    raise PlapError(
        f"Found no {dataset} data. Looked in these folders, and in {' and '.join(_FOLDER_NAMES[dataset])} "
        f"under each:{bullets(homes)}\nPass --root DIR, set PLAP_DATA, or {_HOW_TO_GET[dataset]}."
    )
