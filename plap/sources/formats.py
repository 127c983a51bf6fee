"""The table of dataset formats. The command line reads it for `--help`, so it imports no format until one is used."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from plap.errors import PlapError, bullets, refuse_unused, require, require_choice
from plap.files import user_path
from plap.options import changed_fields
from plap.sources.options import SourceOptions

if TYPE_CHECKING:
    from plap.sources.base import Source


@dataclass(frozen=True)
class PublicDataset:
    """How to find a well-known dataset when no `--root` is given."""

    recogniser: str
    """`module:function`, which says whether a folder holds it."""
    folder_names: tuple[str, ...]
    how_to_get: str


@dataclass(frozen=True)
class Format:
    opener: str
    """`module:function`, which takes `SourceOptions` and returns a `Source`."""
    options: tuple[str, ...] = ("root",)
    """The fields of `SourceOptions` that it reads, apart from `split`. Any other is refused."""
    public: PublicDataset | None = None


FORMATS = {
    "voc": Format(
        "plap.sources.voc.dataset:open_voc",
        ("root", "exif_masks", "download"),
        PublicDataset(
            "plap.sources.voc.dataset:find_voc",
            ("voc", "VOC"),
            "add --download to fetch VOCtrainval_11-May-2012.tar (2 GB), which unpacks to VOCdevkit/VOC2012",
        ),
    ),
    "coco": Format(
        "plap.sources.coco.dataset:open_coco",
        ("root", "annotations", "images", "crowds", "exif_masks", "download"),
        PublicDataset(
            "plap.sources.coco.layout:holds_coco",
            ("coco", "COCO", "coco2017"),
            "add --download to fetch COCO 2017 (train 19 GB, val 1 GB)",
        ),
    ),
    "cityscapes": Format(
        "plap.sources.cityscapes:open_cityscapes",
        ("root", "download"),
        PublicDataset(
            "plap.sources.cityscapes:holds_cityscapes",
            ("cityscapes", "Cityscapes"),
            "unpack leftImg8bit_trainvaltest.zip and gtFine_trainvaltest.zip from "
            "https://www.cityscapes-dataset.com (it needs an account) into ./cityscapes",
        ),
    ),
    "masks": Format("plap.sources.mask_folders:open_masks", ("root", "exif_masks")),
    "folder": Format("plap.sources.folder:open_folder"),
    "demo": Format("plap.sources.demo:open_demo", ()),
}

_OPTIONAL = ("root", "annotations", "images", "crowds", "exif_masks", "download")


def open_dataset(dataset: str | Source, options: SourceOptions) -> Source:
    """List a dataset without reading its pictures. A source that is listed already only takes the split's name."""
    if not isinstance(dataset, str):
        refuse_unused(f"--dataset {dataset.dataset}", **changed_fields(options, _OPTIONAL))
        return replace(dataset, split=options.split or dataset.split)
    require_choice("--dataset", dataset, FORMATS)
    spec = FORMATS[dataset]
    ignored = [name for name in _OPTIONAL if name not in spec.options]
    refuse_unused(f"--dataset {dataset}", **changed_fields(options, ignored))

    if options.download:
        from plap.sources.download import download

        root = options.root or user_path(os.environ.get("PLAP_DATA") or "data").absolute() / dataset
        download(dataset, options.split or "train", root)
        options = replace(options, root=root)
    if spec.public and not (options.root or options.annotations):
        options = replace(options, root=_search(dataset, spec.public))
    for folder in (options.root, options.images):
        require(not folder or folder.is_dir(), f"{folder} is not a folder.")
    return resolve_name(spec.opener)(options)


def _search(dataset: str, public: PublicDataset) -> Path:
    here = Path.cwd()
    homes = [here, here / "data", here / "datasets"]
    if shared := os.environ.get("PLAP_DATA"):
        homes.append(user_path(shared).absolute())
    holds_dataset = resolve_name(public.recogniser)
    for place in [home / name for home in homes for name in ("", *public.folder_names)]:
        if place.is_dir() and holds_dataset(place):
            return place
    raise PlapError(
        f"Found no {dataset} data. Looked in these folders, and in {' and '.join(public.folder_names)} "
        f"under each:{bullets(homes)}\nPass --root DIR, set PLAP_DATA, or {public.how_to_get}."
    )
