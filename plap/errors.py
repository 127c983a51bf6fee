"""The errors a user can fix. Each message says what was wrong and what to try next."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class PlapError(Exception):
    """A problem with the settings, the data or the machine, not with the program."""


class BadInput(PlapError):
    """One image or its labels cannot be used. `--skip-bad` counts it under `reason` and goes on."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}"


class DamagedShards(PlapError):
    """A shard set is not as it was written."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise PlapError(message)


def require_choice(option: str, value: object, choices: Iterable[str]) -> None:
    choices = list(choices)
    require(value in choices, f"{option} must be one of {', '.join(choices)}, not {value!r}.")


def refuse_unused(context: str, **given: object) -> None:
    """Refuse the options that were given, as anything but None or False, although `context` would ignore them."""
    names = ["--" + name.replace("_", "-") for name, value in given.items() if value is not None and value is not False]
    require(not names, f"{' and '.join(names)} would have no effect with {context}.")


def bullets(lines: Iterable[object], most: int = 10) -> str:
    """An indented list for a message, cut after `most` lines."""
    shown = [str(line) for line in lines]
    if len(shown) > most:
        shown[most:] = [f"... and {len(shown) - most:,} more"]
    return "".join(f"\n  {line}" for line in shown)


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn the failed import of an optional dependency into the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise PlapError(
            f'This needs {error.name}, which is not installed. In your clone of PLAP-LCA, run: pip install ".[{extra}]"'
        ) from error
