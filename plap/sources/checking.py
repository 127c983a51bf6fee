"""Refusing unusable images early, and all together."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from plap.errors import BadInput, PlapError, bullets, require
from plap.pictures.depth import FULL_RANGE, SENSOR_WHITE_LEVELS
from plap.pictures.reading import ReadOptions, highlight_value
from plap.progress import Progress
from plap.sources.base import Dropped, Item

log = logging.getLogger("plap")

_FILES_TO_MEASURE = 200


def check_items(items: Sequence[Item], options: ReadOptions, skip_bad: bool, progress: Progress) -> Dropped:
    """Stop before any work if an image is known to be unusable, naming every such image.

    Returns what reading the others will leave out.
    """
    problems, unknown_depth = [], []
    extra_pages: dict[Path, int] = {}
    for done, item in enumerate(items, 1):
        try:
            headers = item.check()
        except BadInput as problem:
            problems.append(problem)
        else:
            unknown_depth += [path for path, header in headers.items() if header.depth and not header.depth.is_stated]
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
    return Counter({"page or frame after a file's first": sum(extra_pages.values())})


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


def unusable(problems: list[BadInput]) -> PlapError:
    images = "1 image" if len(problems) == 1 else f"{len(problems):,} images"
    return PlapError(f"{images} cannot be used:{bullets(problems)}\nFix them, or pass --skip-bad to leave them out.")
