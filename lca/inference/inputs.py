"""The images that `lca predict` is given: files, folders, a COCO file's, or pictures in memory."""

import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lca.data.detections import annotation_file, is_results_file
from lca.inference.box_files import BoxItem, open_coco_boxes, open_export, open_results
from lca.inference.yolo_boxes import is_yolo, open_yolo_boxes
from lca.settings import PredictSettings
from plap.errors import BadInput, PlapError, refuse_unused, require
from plap.files import user_path
from plap.options import one_or_several
from plap.pictures import codecs
from plap.pictures.codecs import Picture
from plap.pictures.headers import Header
from plap.pictures.reading import Photo, ReadOptions, photo_of, read_photo
from plap.pictures.video import VideoHeader, describe_video, numbered_frames
from plap.records import Category, Sample
from plap.shards.reader import ShardSet
from plap.sources.base import Dropped, Item, Source, UnusableItem, ids_for, names_within, tidy_name
from plap.sources.coco.dataset import CocoItem
from plap.sources.folder import FolderItem, open_folder
from plap.sources.options import SourceOptions
from plap.sources.video import find_videos, frame_id

OneImage = str | os.PathLike[str] | NDArray[np.uint8] | Image.Image | Picture
Images = OneImage | Sequence[OneImage]

UNNAMED = "1"
"""The category id of an object whose prompt gives none."""


@dataclass(frozen=True)
class MemoryItem(Item):
    image: Any

    def check(self) -> dict[Path, Header]:
        return {}

    def load(self, dropped: Dropped, options: ReadOptions) -> Sample:
        photo = photo_of(self.image, self.id)
        return Sample(id=self.id, image=photo, width=photo.header.width, height=photo.header.height)


@dataclass(frozen=True)
class VideoItem(Item):
    every: int

    @cached_property
    def video(self) -> VideoHeader:
        return describe_video(self.files[0])

    def check(self) -> dict[Path, Header]:
        return {self.files[0]: self.video.header}

    def load(self, dropped: Dropped, options: ReadOptions) -> Sample:
        raise TypeError("A video is many pictures, which `read_pictures` gives.")


def picture_count(item: Item) -> int:
    with suppress(BadInput):
        if isinstance(item, VideoItem):
            return math.ceil(item.video.frames / item.every)
    return 1


def read_pictures(item: Item, options: ReadOptions) -> Iterator[tuple[Item, Photo]]:
    """An image, or a video's frames one at a time."""
    if isinstance(item, UnusableItem):
        raise item.problem
    if isinstance(item, VideoItem):
        for number, pixels in numbered_frames(item.files[0], item.every):
            photo = Photo(codecs.encode(pixels, "jpeg"), pixels, Header(pixels.shape[1], len(pixels), 1), lossy=True)
            yield replace(item, id=frame_id(item.id, number)), photo
    elif isinstance(item, MemoryItem):
        yield item, photo_of(item.image, item.id)
    else:
        yield item, read_photo(item.files[0], options)


def open_inputs(images: Images | None, settings: PredictSettings) -> Source:
    given = [] if images is None else one_or_several(images)
    if settings.boxes:
        source = _with_boxes(given, annotation_file(settings.boxes), settings)
    else:
        require(given, "Name an image, a folder of images, or a COCO file with --boxes.")
        source = replace(_list_images(given), categories=[Category(1, settings.category, (UNNAMED,))])
    source = _with_videos(source, settings.every)
    require(source.items, f"{settings.boxes or given[0]} holds no images.")
    return source


def _with_videos(source: Source, every: int | None) -> Source:
    items = list(source.items)
    for place, item in enumerate(items):
        if isinstance(item, FolderItem) and find_videos(item.files[0]):
            items[place] = VideoItem(item.id, item.files, every or 1)
    refuse_unused("no video", every=every and not any(isinstance(item, VideoItem) for item in items))
    return replace(source, items=items)


def _with_boxes(given: list[Any], boxes: Path, settings: PredictSettings) -> Source:
    if is_yolo(boxes):
        refuse_unused("YOLO's labels", annotations=settings.annotations, image_ids=settings.image_ids)
        source = open_yolo_boxes(boxes, _image_folder(given), settings.exif_masks)
    elif not is_results_file(boxes):
        source = open_export(boxes, _image_folder(given), settings)
    elif settings.annotations:
        annotations = user_path(settings.annotations).absolute()
        listing = open_coco_boxes(annotations, _image_folder(given), settings)
        source = open_results(boxes, replace(listing, dropped=Counter()), settings)
    else:
        require(given, f"{boxes} names images only by id. Give their folder, or their COCO file as --annotations.")
        source = open_results(boxes, _list_images(given), settings)
    items = [BoxItem(**vars(item)) if isinstance(item, CocoItem) else item for item in source.items]
    has_scores = any(entry.score is not None for item in items for entry in getattr(item, "annotations", ()))
    require(has_scores or not settings.min_score, f"--min-score would have no effect, since {boxes} has no scores.")
    return replace(source, items=items)


def _image_folder(given: list[Any]) -> Path | None:
    if not given:
        return None
    if len(given) > 1 or not _is_path(given[0]) or _existing(given[0]).is_file():
        raise PlapError("A COCO file lists its own images. Give only their folder, or nothing.")
    return _existing(given[0])


def _is_path(image: object) -> bool:
    return isinstance(image, str | os.PathLike)


def _existing(location: str | os.PathLike[str]) -> Path:
    path = Path(os.path.abspath(user_path(location)))  # noqa: PTH100 (a link keeps its own name)
    require(path.exists(), f"{path} does not exist.")
    return path


def _list_files(location: str | os.PathLike[str]) -> Source:
    """A folder's images or, if it has none, its videos."""
    root = _existing(location)
    source = open_folder(SourceOptions(root=root))
    videos = find_videos(root) if root.is_dir() else []
    if source.items:
        return replace(source, dropped=source.dropped + Counter({"video in a folder of images": len(videos)}))
    names = [tidy_name(path.relative_to(root).as_posix()) for path in videos]
    listed = zip(ids_for(names), videos, names, strict=True)
    return replace(source, items=[FolderItem(clip, (path,), name) for clip, path, name in listed])


def _list_images(given: list[Any]) -> Source:
    """In the order given. Files are named by their path from the folder that holds them all."""
    if len(given) == 1 and _is_path(given[0]):
        return _list_files(given[0])
    listings = {place: _list_files(image) for place, image in enumerate(given) if _is_path(image)}
    paths = [item.files[0] for listing in listings.values() for item in listing.items]
    require(len(set(paths)) == len(paths), "Name each image once.")
    names = dict(zip(paths, names_within(paths), strict=True))
    ids = dict(zip(names, ids_for(list(names.values())), strict=True))
    items: list[Item] = []
    for place, image in enumerate(given):
        if place in listings:
            items += [
                FolderItem(ids[item.files[0]], item.files, names[item.files[0]]) for item in listings[place].items
            ]
        else:
            require(
                not isinstance(image, ShardSet), "Score shards with `lca evaluate`, or pass their samples' `.image`."
            )
            pixels = image.pixels() if isinstance(image, Picture) else image
            items.append(MemoryItem(f"in-memory/{place + 1:04d}", (), pixels))
    dropped: Dropped = sum((listing.dropped for listing in listings.values()), Counter())
    return Source(dataset="folder", split="train", items=items, dropped=dropped)
