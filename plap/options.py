"""Options as Python callers and the command line give them."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar, cast

T = TypeVar("T")

Words = str | int | Iterable[str | int]
"""A comma-separated list, a number, or the words themselves."""


def split_words(words: Words) -> list[str]:
    parts = words if isinstance(words, Iterable) and not isinstance(words, str) else str(words).split(",")
    return [str(part).strip() for part in parts]


def one_or_several(given: Any) -> list[Any]:
    """The elements of a list, tuple or iterator; anything else, such as a path or a shard set, alone."""
    is_several = isinstance(given, Sequence | set) or hasattr(given, "__next__")
    return list(given) if is_several and not isinstance(given, str | os.PathLike) else [given]


def take(kind: type[T], options: dict[str, Any]) -> T:
    """Build the dataclass `kind` from the options that are its fields, and remove those from `options`."""
    # A NumPy number would do for computing, and then fail when the settings are written as JSON.
    options.update({name: value.item() for name, value in options.items() if getattr(value, "shape", None) == ()})
    names = [field.name for field in dataclasses.fields(cast(Any, kind))]
    return kind(**{name: options.pop(name) for name in names if name in options})


def changed_fields(settings: Any, names: Iterable[str]) -> Mapping[str, bool]:
    """Whether each of a dataclass's named fields differs from its default."""
    defaults = {field.name: field.default for field in dataclasses.fields(settings)}
    return {name: getattr(settings, name) != defaults[name] for name in names}


def describe_changes(earlier: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """A line for each setting in which a resumed run differs from the one that it resumes."""
    changes = []
    for name in dict.fromkeys([*earlier, *now]):
        before, after = earlier.get(name), now.get(name)
        if before != after:
            brief = len(f"{before}{after}") < 120
            changes.append(f"{name}: was {before}, now {after}" if brief else f"{name}: changed")
    return changes
