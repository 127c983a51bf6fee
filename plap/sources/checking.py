"""Refusing unusable images early, and all together."""

from collections.abc import Sequence

from plap.errors import BadInput, PlapError, bullets, require
from plap.progress import Progress
from plap.sources.base import Item


def check_items(items: Sequence[Item], skip_bad: bool, progress: Progress) -> None:
    """Stop before any work if an image is known to be unusable, naming every such image."""
    problems = []
    for done, item in enumerate(items, 1):
        try:
            item.check()
        except BadInput as problem:
            problems.append(problem)
        if done % 1000 == 0 or done == len(items):
            progress("Checking", done, len(items))
    if problems and not skip_bad:
        raise unusable(problems)
    require(len(problems) < len(items), f"No image can be used:{bullets(problems)}")


def unusable(problems: list[BadInput]) -> PlapError:
    images = "1 image" if len(problems) == 1 else f"{len(problems):,} images"
    return PlapError(f"{images} cannot be used:{bullets(problems)}\nFix them, or pass --skip-bad to leave them out.")
