"""Refusing unusable images early, and all together."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from plap.errors import BadInput, PlapError, bullets, require
from plap.pictures.depth import FULL_RANGE, SENSOR_WHITE_LEVELS
from plap.pictures.headers import Header, open_image
from plap.pictures.reading import ReadOptions, highlight_value
from plap.pictures.similarity import quick_brightness
from plap.progress import Progress, counted
from plap.sources.base import Dropped, Item

log = logging.getLogger("plap")

_FILES_TO_MEASURE = 200
_FILES_TO_GLANCE_AT = 12
_DARK_MEAN = 40


class Checked(NamedTuple):
    dropped: Dropped
    """What reading the usable images will leave out."""
    most_pixels: int
    """The most pixels that any one picture has."""


def check_items(
    items: Sequence[Item],
    options: ReadOptions,
    skip_bad: bool,
    progress: Progress,
    check_header: Callable[[Path, Header], None] = lambda path, header: None,
) -> Checked:
    """Stop before any work if an image is known to be unusable, naming every such image."""
    most_pixels = 0
    problems, unknown_depth = [], []
    extra_pages: dict[Path, int] = {}
    for done, item in enumerate(items, 1):
        try:
            headers = item.check()
            for path, header in headers.items():
                check_header(path, header)
        except BadInput as problem:
            problems.append(problem)
        else:
            unknown_depth += [path for path, header in headers.items() if header.depth and not header.depth.is_stated]
            most_pixels = max([most_pixels, *(header.width * header.height for header in headers.values())])
            extra_pages |= {path: header.pages - 1 for path, header in headers.items() if header.pages > 1}
        if done % 1000 == 0 or done == len(items):
            progress("Checking", done, len(items))
    if problems and not skip_bad:
        raise unusable(problems)
    require(len(problems) < len(items), f"No image can be used:{bullets(problems)}")
    if not options.white_level:
        _require_full_range(unknown_depth)
    if extra_pages:
        log.warning("Only the first page of these is read. Save each page as a file:%s", bullets(extra_pages, 5))
    return Checked(Counter({"page or frame after a file's first": sum(extra_pages.values())}), most_pixels)


def _require_full_range(paths: list[Path]) -> None:
    """One dark file cannot show its white level, but a set in which nothing is bright is probably not 16-bit."""
    highlights = []
    for path in paths[:: math.ceil(len(paths) / _FILES_TO_MEASURE) or 1]:
        with suppress(BadInput):  # It is reported when it is loaded.
            highlights.append(highlight_value(path))
            if highlights[-1] > SENSOR_WHITE_LEVELS[-1]:
                return
    if highlights:
        largest = max(highlights)
        raise PlapError(
            f"{paths[0]} has more than 8 bits and does not say which value is white. The highlights of such "
            f"files reach only {largest:g}. Pass --white-level: 1023 for a 10-bit camera, 4095 "
            f"for 12 bits, 16383 for 14, or {FULL_RANGE} if the pictures really are that dark."
        )


def warn_if_dark(items: Sequence[Item]) -> None:
    """Relighting is meant for well-lit pictures. A few, spread over the set, show whether these are."""
    means = []
    for item in items[:: math.ceil(len(items) / _FILES_TO_GLANCE_AT) or 1]:
        with suppress(BadInput, IndexError), open_image(item.files[0]) as image:
            means.append(quick_brightness(image, 64).mean())
    if (dark := sum(mean < _DARK_MEAN for mean in means)) and 4 * dark >= len(means):
        log.warning(
            "%d of the %d photographs looked at are dark already, so their variants may show next to nothing. "
            "Relight daytime pictures. Dark ones are for `plap calibrate` and `plap ingest-pairs`.",
            dark,
            len(means),
        )


@contextmanager
def skipping_bad(skip_bad: bool, dropped: Dropped) -> Iterator[None]:
    """For a fault that shows only when a file is read."""
    try:
        yield
    except BadInput as problem:
        if not skip_bad:
            raise unusable([problem]) from problem
        log.warning("Skipped. %s", problem)
        dropped[problem.reason] += 1


def unusable(problems: list[BadInput]) -> PlapError:
    images = counted(len(problems), "image")
    return PlapError(f"{images} cannot be used:{bullets(problems)}\nFix them, or pass --skip-bad to leave them out.")
