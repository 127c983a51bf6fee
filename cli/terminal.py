"""What both commands share: errors as messages, notices, progress bars and tables."""

import logging
import os
import sys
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
            raise  # click exits quietly
        except (PlapError, OSError) as error:
            raise click.ClickException(plain(str(error))) from error
        except MemoryError as error:
            raise click.ClickException("Out of memory. Use fewer --workers, or a smaller batch.") from error
        except KeyboardInterrupt:
            click.echo("\nInterrupted. Writing shards or training resumes if you run the same command.", err=True)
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
    from rich.cells import cell_len

    cells = [[plain(str(cell)).replace("\n", "\\n") for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    for row in cells:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        padded = [c + gap if i < text_columns else gap + c for i, (c, gap) in enumerate(zip(row, gaps, strict=True))]
        say("  ".join(padded).rstrip())
    say()


@contextmanager
def progress_bars() -> Iterator[Progress]:
    from tqdm import tqdm

    bars: dict[str, Any] = {}

    def show(stage: str, done: int, total: int) -> None:
        if stage not in bars:
            interval = 0.1 if sys.stderr.isatty() else 30  # a log file gets an occasional line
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


def options(*decorators: Any) -> Any:
    """Several options as one decorator, for commands that share them."""

    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


reading_options = options(
    click.option("--white-level", type=int, help="What is white in 16-bit files, such as 4095 for a 12-bit camera."),
    click.option("--keep-metadata", is_flag=True, help="Leave EXIF data, GPS positions included, in the pictures."),
)


class SpreadOptions(click.Command):
    """Lets a repeatable option take several values in a row, as in `--shards a b` or `--shards sets/*`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        repeatable = {name for option in self.params if option.multiple for name in option.opts}
        spread: list[str] = []
        current = None
        for word in args:
            if word.startswith("-"):
                current = word if word in repeatable else None
            elif current and spread[-1] != current:
                spread.append(current)
            spread.append(word)
        return super().parse_args(ctx, spread)
