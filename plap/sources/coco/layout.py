"""Finding the annotation file and the images in the layouts of COCO, CVAT, Roboflow, Label Studio and labelme."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from plap.errors import PlapError, bullets, require
from plap.sources.base import json_files, tidy_name, walk
from plap.sources.split_names import split_in
from plap.text_files import read_text

_BY_NAME = re.compile(r"instances_.*|_annotations\.coco\.json")
_OTHER_TASKS = re.compile(r"(captions|person_keypoints|image_info|stuff|panoptic|labels)_.*")
_IMAGE_FOLDERS = ("images", "JPEGImages", "data", "img", "imgs")


def find_annotation_files(root: Path) -> list[Path]:
    return [path for path in json_files(root, 2) if _holds_instances(path)]


def holds_coco(place: Path) -> bool:
    is_named_coco = place.name.lower().startswith("coco")
    return bool(is_named_coco and find_annotation_files(place)) or any(place.glob("annotations/instances_*.json"))


def _holds_instances(path: Path) -> bool:
    if _BY_NAME.fullmatch(path.name):
        return True
    if not _OTHER_TASKS.fullmatch(path.name):
        with suppress(PlapError):
            text = read_text(path)
            return '"annotations"' in text and '"images"' in text
    return False


def locate_images(
    file_names: list[str], root: Path, annotations: Path, images: Path | None = None
) -> list[tuple[Path, str]]:
    """For each `file_name`, the file it means and its name within the image folder.

    Names written with the same folder are looked for in one real folder: a missing file is then reported,
    never replaced by a namesake from another split or a folder of previews.
    """
    bases = [images] if images else _likely_folders(root, annotations)
    by_folder: dict[str, dict[int, str]] = defaultdict(dict)
    for position, file_name in enumerate(file_names):
        written, _, name = file_name.replace("\\", "/").replace("\0", "\ufffd").rpartition("/")
        by_folder[written][position] = name

    listing = cache(_Listing)
    located = {}
    claimed: dict[str, str] = {}
    for written, names in by_folder.items():
        best = _real_folder(written, list(names.values()), bases, listing)
        inner = min((best.relative_to(base).parts for base in bases if best.is_relative_to(base)), key=len)
        prefix = "".join(f"{part}/" for part in inner)
        for position, name in names.items():
            name = listing(best).find(name) or name
            located[position] = best / name, prefix + name
            other = claimed.setdefault(f"{best}/{name}", written)
            require(
                other == written or not listing(best).find(name),
                f"{annotations} lists {name} under both {other!r} and {written!r}, but only {best / name} "
                "exists. Restore the folders, so that each image has its own file.",
            )
    if located and not any(path.exists() for path, _ in located.values()):
        raise _no_images(file_names[0], located[0][0].name, root, bases)
    return [located[position] for position in range(len(file_names))]


def _real_folder(written: str, names: list[str], bases: list[Path], listing: Callable[[Path], "_Listing"]) -> Path:
    """The folder that holds these names and matches the most of the end of the written path."""
    parts = [part for part in written.split("/") if part not in ("", ".", "..") and ":" not in part]
    # Another computer's folders may have been flattened. A split's own folder, if missing, is just missing.
    within_export = "/".join(parts) == written.removeprefix("./")
    must_keep = int(within_export and bool(parts and split_in(parts[-1])))
    for start in range(len(parts) + 1 - must_keep):
        counts: dict[Path, tuple[Path, int]] = {}
        for folder in bases:
            for part in parts[start:]:
                folder /= listing(folder).find(part) or part
            if count := listing(folder).count(names):
                counts.setdefault(folder.resolve(), (folder, count))
        if counts:
            (likeliest, count), *others = counts.values()
            as_likely = [folder for folder, found in others if found >= count]
            require(
                not as_likely,
                f"Several folders hold these images. Choose with --images:{bullets([likeliest, *as_likely])}",
            )
            return likeliest
    return bases[0].joinpath(*parts)


def _likely_folders(root: Path, annotations: Path) -> list[Path]:
    subset = annotations.stem.removeprefix("instances_")
    in_own_folder = annotations.parent.name.lower() == "annotations"
    homes = dict.fromkeys([annotations.parent.parent if in_own_folder else annotations.parent, root])
    folders = [home / inner for home in homes for inner in (*_IMAGE_FOLDERS, "")]
    return [path for folder in folders for path in (folder / subset, folder) if path.is_dir()]


class _Listing:
    """A folder's names, found however Windows, macOS or a URL spelled them."""

    def __init__(self, folder: Path) -> None:
        self.names = set(os.listdir(folder)) if folder.is_dir() else set()  # noqa: PTH208 (no Path for each)
        self.spellings: dict[str, list[str]] = defaultdict(list)

    def find(self, name: str) -> str | None:
        if name in self.names:
            return name
        if not self.spellings:
            for present in self.names:
                self.spellings[tidy_name(present).casefold()].append(present)
        for spelling in (name, unquote(name)):
            if len(found := self.spellings.get(tidy_name(spelling).casefold(), [])) == 1:
                return found[0]
        return None

    def count(self, names: Iterable[str]) -> int:
        return sum(self.find(name) is not None for name in names) if self.names else 0


def _no_images(file_name: str, name: str, root: Path, bases: list[Path]) -> PlapError:
    elsewhere = [folder for folder, names in walk(root) if name in names]
    hint = f"\nThese folders hold a file of that name:{bullets(elsewhere)}" if elsewhere else ""
    return PlapError(
        f"None of the images was found, {file_name} for one. Looked in:{bullets(bases)}{hint}\n"
        "Name their folder (--images, or the argument of `lca predict`), or export again with the images included."
    )
