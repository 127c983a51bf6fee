"""How long jobs report. Notices go to the `plap` and `lca` loggers."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with the stage's name, the amount done and the total."""


def silent(stage: str, done: int, total: int) -> None:
    """Report nothing."""


def readable_size(size: float) -> str:
    for unit in ("kB", "MB", "GB", "TB"):
        size /= 1000
        if size < 1000 or unit == "TB":
            break
    return f"{size:.1f} {unit}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)
