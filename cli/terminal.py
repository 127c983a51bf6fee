"""What both commands share: errors as messages, notices, progress bars and tables."""

import logging
import os
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from plap.errors import PlapError
from plap.progress import Progress

IS_FIRST = os.environ.get("RANK", "0") == "0"
"""Under torchrun only one process speaks."""

SETTINGS = {"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110}


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        for name in ("plap", "lca"):
            logger = logging.getLogger(name)
            logger.handlers, logger.propagate = [_Notices()], False
            logger.setLevel(logging.INFO if IS_FIRST else logging.ERROR)
        try:
            return self.run(ctx)
        except BrokenPipeError:
            raise  # Click exits quietly on this.
        except (PlapError, OSError) as error:
            raise click.ClickException(plain(str(error))) from error
        except MemoryError as error:
            raise click.ClickException("Out of memory. Use fewer --workers, or a smaller batch.") from error
        except KeyboardInterrupt:
            click.echo(
                "\nInterrupted. Writing shards, training or predicting resumes if you run the same command.", err=True
            )
            raise click.exceptions.Exit(130) from None

    def run(self, ctx: click.Context) -> Any:
        return super().invoke(ctx)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(plain(prefix + record.getMessage()), sys.stderr)


def plain(text: str) -> str:
    """Spell out control characters, so that a name in a user's file cannot steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


def say(text: str = "") -> None:
    if IS_FIRST:
        click.echo(plain(text))


def table(header: Sequence[str], rows: Iterable[Sequence[object]], *, text_columns: int = 1) -> None:
    """Columns of text, then right-aligned columns of figures. Nothing is cut to fit the terminal."""
    cells = [[plain(str(cell)).replace("\n", "\\n") for cell in row] for row in (header, *rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    for row in cells:
        padded = []
        for column, cell in enumerate(row):
            gap = " " * (widths[column] - _width(cell))
            padded.append(cell + gap if column < text_columns else gap + cell)
        say("  ".join(padded).rstrip())
    say()


def _width(text: str) -> int:
    """In a terminal, an East Asian character takes two columns and a combining accent takes none."""
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else not unicodedata.combining(c) for c in text)


@contextmanager
def progress_bars() -> Iterator[Progress]:
    from tqdm import tqdm

    bars: dict[str, Any] = {}

    def show(stage: str, done: int, total: int) -> None:
        if stage not in bars:
            interval = 0.1 if sys.stderr.isatty() else 30  # A log file gets only an occasional line.
            bars[stage] = tqdm(
                desc=stage,
                total=total,
                initial=done,
                leave=False,
                delay=interval,
                mininterval=interval,
                disable=not IS_FIRST,
            )
        bars[stage].update(done - bars[stage].n)
        if done >= total:
            bars.pop(stage).close()

    try:
        yield show
    finally:
        for bar in bars.values():
            bar.close()
