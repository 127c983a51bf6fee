"""Grouping unsorted things by a key, in order of first appearance."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

T = TypeVar("T")


def grouped(things: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for thing in things:
        groups[key(thing)].append(thing)
    return list(groups.values())


def natural_key(name: str) -> str:
    """Sorts `frame2` before `frame10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
