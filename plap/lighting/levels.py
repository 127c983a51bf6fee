"""Severity levels and conflicts, read from TOML."""

import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import msgspec

from plap.errors import PlapError, require
from plap.files import user_path
from plap.lighting.operations import PARAMETERS
from plap.options import Words, split_words
from plap.records import CLEAN

_NAME = r"[a-z][a-z0-9_-]{0,39}"
PAPER_LEVELS = Path(__file__).with_name("levels.toml")
CAMERA_LEVELS = ("dusk", "night", "camera")
"""Levels that model a sensor instead of composing operations. A levels file leaves them as they are."""


class Level(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    max_operations: Annotated[int, msgspec.Meta(ge=1)]
    operations: dict[str, dict[str, list[float | list[float]]]]

    def ranges(self, operation: str, parameter: str) -> list[list[float]]:
        given = self.operations[operation][parameter]
        nested = [bounds for bounds in given if isinstance(bounds, list)]
        flat = [bound for bound in given if not isinstance(bound, list)]
        return [*nested, flat] if flat or not nested else nested


class Levels(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    levels: dict[str, Level]
    """Mildest first."""
    conflicts: list[tuple[str, str]] = []

    @property
    def numbered(self) -> dict[str, str]:
        return {str(number): name for number, name in enumerate(self.levels, 1)}

    def conflicts_of(self, operation: str) -> set[str]:
        return {name for pair in self.conflicts if operation in pair for name in pair} - {operation}

    def resolve(self, severity: Words | None) -> list[str]:
        """Names, mildest first, for names or numbers from 1. None means every level of the file."""
        if severity is None:
            return list(self.levels)
        numbered = self.numbered
        asked = {numbered.get(word, word) for word in map(str.lower, split_words(severity))}
        known = [*self.levels, *CAMERA_LEVELS]
        if not asked or asked - set(known):
            choices = ", ".join([*(f"{number} ({name})" for number, name in numbered.items()), *CAMERA_LEVELS])
            unknown = ", ".join(map(repr, sorted(asked - set(known))))
            raise PlapError(f"Unknown severity {unknown}. Choose from {choices}.")
        return [name for name in known if name in asked]


def load_levels(path: str | Path | None = None) -> Levels:
    """The levels in a TOML file, or the paper's."""
    path = user_path(path or PAPER_LEVELS)
    try:
        levels = msgspec.convert(tomllib.loads(path.read_text("utf-8-sig")), Levels)
        _check(levels)
    except RecursionError as error:
        raise PlapError(f"Cannot use the levels in {path}: it is nested too deeply.") from error
    except (OSError, ValueError, PlapError) as error:
        raise PlapError(f"Cannot use the levels in {path}: {error}") from error
    return levels


def _check(levels: Levels) -> None:
    require(levels.levels, "it defines no level.")
    named = [name for pair in levels.conflicts for name in pair]
    named += [name for level in levels.levels.values() for name in level.operations]
    for name in named:
        require(name in PARAMETERS, f"{name!r} is not one of {', '.join(PARAMETERS)}.")
    for name, level in levels.levels.items():
        require(name not in (CLEAN, *CAMERA_LEVELS), f"the name {name!r} is reserved.")
        require(re.fullmatch(_NAME, name), f"name level {name!r} in lower case, without spaces.")
        require(level.operations, f"level {name} has no operations.")
        for operation, given in level.operations.items():
            widest = PARAMETERS[operation]
            require(given.keys() == widest.keys(), f"{name}.{operation} takes {' and '.join(widest)}.")
            for parameter, (least, most) in widest.items():
                for bounds in level.ranges(operation, parameter):
                    require(
                        len(bounds) == 2 and least <= bounds[0] <= bounds[1] <= most,
                        f"{name}.{operation}.{parameter} must be [low, high] within {least} to {most}.",
                    )


def mildest_first(names: Iterable[str]) -> list[str]:
    """The built-in levels in their own order, then any others in the order given."""
    names = list(dict.fromkeys(names))
    built_in = [*load_levels().levels, *CAMERA_LEVELS]
    return [name for name in built_in if name in names] + [name for name in names if name not in built_in]


def level_name(text: object) -> str:
    """A level as users write it for renders and photographs: a name, or 0 for the reference and 1 to 3."""
    word = re.sub(r"\.0*$", "", str(text).strip().lower())
    word = {"0": CLEAN, "reference": CLEAN, "1": "mild", "2": "moderate", "3": "severe"}.get(word, word)
    require(
        re.fullmatch(_NAME, word),
        f"{text!r} is not a level. Use reference, mild, moderate, severe (or 0 to 3), or one word of your own.",
    )
    return word
