"""From a command's options to a listed source."""

import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

from plap.errors import PlapError, bullets, refuse_unused, require, require_choice
from plap.files import explaining_write_errors, user_path
from plap.options import changed_fields
from plap.sources.archives import unzip
from plap.sources.base import Source
from plap.sources.formats import FORMATS, PublicDataset
from plap.sources.options import SourceOptions
from plap.sources.recognition import innermost, recognise

log = logging.getLogger("plap")

_OPTIONAL = ("root", "annotations", "images", "crowds", "exif_masks", "download", "every")


@contextmanager
def open_dataset(
    dataset: str | Source | None, options: SourceOptions, *, has_counterparts: bool = False
) -> Iterator[Source]:
    """List a dataset without reading its pictures. What had to be unpacked for it lasts until the block ends.

    A source that is listed already only takes the split's name.
    """
    if isinstance(dataset, Source):
        refuse_unused(f"--dataset {dataset.dataset}", **changed_fields(options, _OPTIONAL))
        yield replace(dataset, split=options.split or dataset.split)
        return
    with tempfile.TemporaryDirectory(prefix="plap-") as scratch:
        options = replace(options, scratch=Path(scratch))
        if options.root and options.root.is_file() and options.root.suffix.lower() == ".zip":
            with explaining_write_errors(Path(scratch).parent, "run it again, or set TMPDIR"):
                options.root = innermost(unzip(options.root, Path(scratch)))
        dataset = dataset or _recognised(options)
        if has_counterparts and dataset in FORMATS and "exif_masks" not in FORMATS[dataset].options:
            options.exif_masks = None  # Here the option only vouches for the counterparts' rotations.
        source = _list(dataset, options)
        yield replace(source, is_unpacked=any(Path(scratch).iterdir()))


def _recognised(options: SourceOptions) -> str:
    if options.annotations:
        return "coco"
    require(options.root, "Give the dataset as --root, or name a public one with --dataset.")
    require(options.folder.exists(), f"{options.root} does not exist.")
    dataset = recognise(options.folder)
    log.info("Reading it as --dataset %s.", dataset)
    return dataset


def _list(dataset: str, options: SourceOptions) -> Source:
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
        require(not folder or folder.is_dir() or (spec.takes_a_file and folder.is_file()), f"{folder} is not a folder.")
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
