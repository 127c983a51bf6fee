"""Finding a YOLO dataset's class names, splits, images and label files."""

import os
import re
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
            path = Path(*folders[:depth], name, *folders[depth + 1 :], f"{image.stem}.txt")
            if path.is_file() or (Path(*folders[:depth], name).is_dir() and not image.with_suffix(".txt").is_file()):
                return path
    return image.with_suffix(".txt")


def holds_yolo(root: Path) -> bool:
    return any(label_file(image).is_file() for image in find_images(root).values())


def read_layout(root: Path) -> Layout:
    """`root` is the dataset's folder or its YAML file."""
    files = [root] if root.is_file() else _yaml_files(root)
    require(len(files) < 2, f"{root} has several YAML files. Give one of them as --root:{bullets(files)}")
    if not files:
        return Layout(_images_without_yaml(root), listed_names(root))
    (path,), document = files, _read_yaml(files[0])
    require("kpt_shape" not in document, f"{path} is for keypoints. Export the dataset for segmentation.")
    entries = {split: entry for key, entry in document.items() if entry and (split := SPLIT_NAMES.get(key))}
    images = {
        split: list(dict.fromkeys(_images_of(entry, _homes(path, document.get("path")))))
        for split, entry in entries.items()
    }
    names = _names(document.get("names"), path) or listed_names(path.parent)
    description = document.get("description")
    return Layout(
        images or _images_without_yaml(path.parent), names, description if isinstance(description, str) else None
    )


def listed_names(root: Path) -> dict[int, str]:
    """From a list with one name on each line. labelImg leaves a copy of it in each folder."""
    paths = [folder / name for folder, names in walk(root, 2) for name in names if name.lower() in NAME_LISTS]
    lists = {tuple(line.strip() for line in read_text(path).rstrip().splitlines()) for path in paths}
    require(len(lists) < 2, f"These lists of classes differ, so an index is ambiguous:{bullets(paths)}")
    return {index: name for names in lists for index, name in enumerate(names) if name}


def _yaml_files(root: Path) -> list[Path]:
    """The nearest ones that describe a dataset."""
    paths = [folder / name for folder, names in walk(root, 2) for name in names if name.lower().endswith(YAML_SUFFIXES)]
    paths = [path for path in paths if re.search(r"(?m)^(names|train)\s*:", read_text(path))]
    return [path for path in paths if len(path.parts) == min(len(other.parts) for other in paths)]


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


def _images_without_yaml(root: Path) -> dict[str, list[Path]]:
    """Darknet's lists say the splits. Without them, the folders that have label files hold the images."""
    if lists := [path for path in sorted(root.glob("*.txt")) if path.stem in SPLIT_NAMES]:
        return {SPLIT_NAMES[path.stem]: list(_images_of(path.name, [root])) for path in lists}
    images = list(find_images(root).values())
    labelled_folders = {image.parent for image in images if label_file(image).is_file()}
    by_split: dict[str, list[Path]] = {}
    for image in images:
        if image.parent in labelled_folders or label_file(image).parent != image.parent:
            split = next(filter(None, map(split_in, image.parent.relative_to(root).parts)), "")
            by_split.setdefault(split, []).append(image)
    return by_split


def _homes(yaml_file: Path, written: Any) -> list[Path]:
    """Where the splits may lie. The YAML's own `path` is usually someone else's, so it must stay in its folder."""
    stated = Path(os.path.normpath(yaml_file.parent / str(written or ".").replace("\\", "/")))
    return [stated, yaml_file.parent] if stated.is_relative_to(yaml_file.parent) else [yaml_file.parent]


def _images_of(entry: Any, homes: list[Path]) -> Iterator[Path]:
    """A split's entry is a folder, a text file that lists images, or a list of those."""
    entries = entry if isinstance(entry, list) else [entry]
    require(all(isinstance(written, str) for written in entries), "A split must be a path, or a list of paths.")
    paths = [_locate(written, homes) for written in entries]
    # A split that is missing altogether was not downloaded. One that lacks a part would be read wrongly.
    missing = [path for path in paths if not path.exists()]
    require(len(missing) in (0, len(paths)), f"Part of a split is missing:{bullets(missing)}")
    for path in paths:
        if path.is_dir():
            yield from find_images(path).values()
        elif path.is_file():
            lines = filter(None, map(str.strip, read_text(path).splitlines()))
            listed = [_locate(line, [path.parent, *homes]) for line in lines]
            yield from (image for image in listed if image.suffix.lower() in IMAGE_SUFFIXES)


def _locate(written: str, homes: list[Path]) -> Path:
    """The longest end of a path that exists in the dataset. Its start is often from another computer."""
    parts = [part for part in written.replace("\\", "/").split("/") if part not in ("", ".", "..") and ":" not in part]
    # Dropping a split's own folder could lead to another split's images.
    last_start = max((depth for depth, part in enumerate(parts) if part.lower() in SPLIT_NAMES), default=len(parts))
    candidates = [
        home.joinpath(*parts[start:]) for start in range(max(1, min(last_start + 1, len(parts)))) for home in homes
    ]
    return next(filter(os.path.exists, candidates), candidates[0])
