"""A sample of the photographs and video frames in a folder or file, for jobs that only measure them."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from plap.errors import require
from plap.pictures.codecs import Pixels
from plap.pictures.headers import open_image
from plap.pictures.reading import ReadOptions, read_photo
from plap.pictures.video import spread_frames
from plap.progress import silent
from plap.sources.checking import check_items, skipping_bad
from plap.sources.folder import open_folder
from plap.sources.options import SourceOptions
from plap.sources.video import find_videos

_STANDARD_TABLE_MEAN = 57.625  # This is the mean of JPEG's example table for luma, which libjpeg uses at quality 50.
_OTHER_LOSSY_QUALITY = 90  # Video, WebP and AVIF have no such table, so a common quality stands in.


@dataclass(frozen=True)
class Shot:
    name: str
    pixels: Pixels
    jpeg_quality: int
    """How hard its file was compressed, on JPEG's scale. It is 100 for a lossless file."""


class Shots:
    """Iterate over it for about `count` shots, spread evenly over the files."""

    def __init__(self, root: Path, count: int, options: ReadOptions, skip_bad: bool) -> None:
        require(root.exists(), f"{root} does not exist.")
        self.options, self.skip_bad = options, skip_bad
        videos = find_videos(root)
        photos = [] if videos == [root] else open_folder(SourceOptions(root=root)).items
        require(photos or videos, f"{root} holds no photographs or videos.")

        share = math.ceil(count / 2) if photos and videos else count
        self.photos = photos[:: math.ceil(len(photos) / share) or 1]
        self.videos = videos[:: math.ceil(len(videos) / share) or 1]
        self.frames_of_each = share // max(len(self.videos), 1)
        if self.photos:
            check_items(self.photos, options, skip_bad, silent)

    def __len__(self) -> int:
        """A short video gives fewer."""
        return len(self.photos) + len(self.videos) * self.frames_of_each

    def __iter__(self) -> Iterator[Shot]:
        # Videos go first, so that a missing PyAV is said before any work is done.
        for path in [*self.videos, *(item.files[0] for item in self.photos)]:
            with skipping_bad(self.skip_bad, Counter()):
                yield from self._frames(path) if path in self.videos else [self._photograph(path)]

    def _frames(self, path: Path) -> Iterator[Shot]:
        for seconds, pixels in spread_frames(path, self.frames_of_each):
            yield Shot(f"{path.name} at {seconds:.1f} s", pixels, _OTHER_LOSSY_QUALITY)

    def _photograph(self, path: Path) -> Shot:
        photo = read_photo(path, self.options)
        with open_image(path) as image:
            tables = getattr(image, "quantization", None)
        unstated = _OTHER_LOSSY_QUALITY if photo.lossy else 100
        quality = _quality_of(tables[0]) if tables else unstated
        return Shot(path.name, photo.pixels(), quality)


def _quality_of(table: list[int]) -> int:
    """The inverse of libjpeg's rule for scaling its table."""
    percent = 100 * float(np.mean(table)) / _STANDARD_TABLE_MEAN
    return round(100 - percent / 2 if percent <= 100 else 5000 / percent)
