"""Finding a YOLO dataset's class names, splits, images and label files."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from plap.errors import PlapError, bullets, require
from plap.sources.base import IMAGE_SUFFIXES, find_images, walk
from plap.sources.split_names import SPLIT_NAMES, split_in
from plap.text_files import read_text

YAML_SUFFIXES = (".yaml", ".yml")
NAME_LISTS = ("classes.txt", "obj.names")


@dataclass(frozen=True)
class Layout:
    images: dict[str, list[Path]]
    """By split. A dataset without splits has the one key ''."""
    names: dict[int, str] = field(default_factory=dict)
    """Empty if the dataset names no classes."""
    description: str | None = None


def label_file(image: Path) -> Path:
    """Where Ultralytics looks, which is `labels` in place of the last `images`; or else beside the image."""
    folders = list(image.parent.parts)
    depth = max((depth for depth, name in enumerate(folders) if name.lower() == "images"), default=None)
    if depth is not None:
        for name in ("labels", "Labels"):
            if Path(*folders[:depth], name).is_dir():
                return Path(*folders[:depth], name, *folders[depth + 1 :], f"{image.stem}.txt")
    return image.with_suffix(".txt")


def holds_yolo(root: Path) -> bool:
    return any(label_file(image).is_file() for image in find_images(root).values())


def read_layout(root: Path) -> Layout:
    """`root` is the dataset's folder or its YAML file."""
    files = [root] if root.is_file() else _yaml_files(root)
    require(len(files) < 2, f"{root} has several YAML files. Give one of them as --root:{bullets(files)}")
    if not files:
        return Layout(_images_by_folder(root), listed_names(root))
    (path,), document = files, _read_yaml(files[0])
    require("kpt_shape" not in document, f"{path} is for keypoints. Export the dataset for segmentation.")
    entries = {split: entry for key, entry in document.items() if entry and (split := SPLIT_NAMES.get(key))}
    images = {split: list(dict.fromkeys(_images_of(entry, path))) for split, entry in entries.items()}
    names = _names(document.get("names"), path) or listed_names(path.parent)
    description = document.get("description")
    return Layout(
        images or _images_by_folder(path.parent), names, description if isinstance(description, str) else None
    )


def listed_names(root: Path) -> dict[int, str]:
    """From a list with one name on each line. labelImg leaves a copy of it in each folder."""
    paths = [folder / name for folder, names in walk(root, 2) for name in names if name.lower() in NAME_LISTS]
    lists = {tuple(line.strip() for line in read_text(path).rstrip().splitlines()) for path in paths}
    require(len(lists) < 2, f"These lists of classes differ, so an index is ambiguous:{bullets(paths)}")
    return {index: name for names in lists for index, name in enumerate(names) if name}


def _yaml_files(root: Path) -> list[Path]:
    paths = [folder / name for folder, names in walk(root, 0) for name in names if name.lower().endswith(YAML_SUFFIXES)]
    return [path for path in paths if _read_yaml(path).keys() & {"names", "train"}]


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        # This loader leaves every value as text, so a class called `no` or `010` keeps its name.
        document = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise PlapError(f"{path} is not YAML: {' '.join(str(error).split())[:300]}") from error
    return (
        {key: value for key, value in document.items() if value not in ("null", "~")}
        if isinstance(document, dict)
        else {}
    )


def _names(given: Any, path: Path) -> dict[int, str]:
    with suppress(ValueError, AttributeError):
        pairs = enumerate(given) if isinstance(given, list) else (given or {}).items()
        return {int(index): name.strip() for index, name in pairs}
    raise PlapError(f"`names` in {path} must be a list of names, or a map from indices to names.")


def _images_by_folder(root: Path) -> dict[str, list[Path]]:
    """Without a YAML file, the folders that have label files hold the images, and their names say the splits."""
    images = list(find_images(root).values())
    labelled_folders = {image.parent for image in images if label_file(image).is_file()}
    by_split: dict[str, list[Path]] = {}
    for image in images:
        if image.parent in labelled_folders or label_file(image).parent != image.parent:
            by_split.setdefault(split_in(image.parent.relative_to(root).as_posix()) or "", []).append(image)
    return by_split


def _images_of(entry: Any, yaml_file: Path) -> Iterator[Path]:
    """A split's entry is a folder, a text file that lists images, or a list of those."""
    for written in entry if isinstance(entry, list) else [entry]:
        require(isinstance(written, str), f"A split in {yaml_file} must be a path, or a list of paths.")
        path = _locate(written, [yaml_file.parent])
        if path.is_dir():
            yield from find_images(path).values()
        elif path.is_file():
            lines = filter(None, map(str.strip, read_text(path).splitlines()))
            listed = [_locate(line, [path.parent, yaml_file.parent]) for line in lines]
            yield from (image for image in listed if image.suffix.lower() in IMAGE_SUFFIXES)


def _locate(written: str, homes: list[Path]) -> Path:
    """The longest end of a path that exists in the dataset. Its start, like the YAML's `path`, is someone else's."""
    parts = [part for part in written.replace("\\", "/").split("/") if part not in ("", ".", "..") and ":" not in part]
    # Dropping a split's own folder could lead to another split's images.
    last_start = max((depth for depth, part in enumerate(parts) if part.lower() in SPLIT_NAMES), default=len(parts))
    candidates = [
        home.joinpath(*parts[start:]) for start in range(max(1, min(last_start + 1, len(parts)))) for home in homes
    ]
    return next(filter(os.path.exists, candidates), candidates[0])
