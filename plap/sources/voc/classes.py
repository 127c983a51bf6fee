"""The class names of a VOC folder. A list that is read one line off mislabels every object, so nothing is guessed."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from plap.errors import BadInput, PlapError, require
from plap.sources.label_maps import BLACK, IS_COLOUR, VOID, pack_colour, read_label_map
from plap.text_files import read_text

log = logging.getLogger("plap")

VOC_CLASSES = (
    "aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike "
    "person pottedplant sheep sofa train tvmonitor"
).split()

_LISTINGS = ("class_names.txt", "labelmap.txt", "labels.txt", "classes.txt")
_BACKGROUND = re.compile(r"_*(back ?ground|bg|unlabell?ed|void|none)_*", re.IGNORECASE)
_HEADER = re.compile(
    r"((class|label|name|categor[yi]|id|index|number|colou?r|[rgb])(e?s)?\b[\s,;:_|]*)+", re.IGNORECASE
)
_COMMENT = re.compile(r"(^|\s)(#|//).*|^(;\s*\w|%|--|==|\*\*).*")
_GAP = r"[\s,;:.)=|]+"
_NUMBERED_LINE = re.compile(rf"(?P<before>(\d+{_GAP})*)(?P<name>.*?)(?P<after>({_GAP}\d+)*)")


@dataclass(frozen=True)
class Classes:
    names: dict[int, str]
    """By palette index and by packed colour."""
    shared_colours: dict[int, list[str]] = field(default_factory=dict)
    """The colours that several classes have, which cannot name an object."""


class _Entry(NamedTuple):
    name: str
    value: int | None = None
    colour: int | None = None


def voc_colour(index: int) -> int:
    """VOC's palette deals the index's bits out to red, green and blue in turn, filling each from its highest bit."""
    channels = [0, 0, 0]
    for bit in range(9):
        place, channel = divmod(bit, 3)
        if index & (1 << bit):
            channels[channel] |= 128 >> place
    return pack_colour(*channels)


def read_classes(base: Path, class_masks: Iterable[Path]) -> Classes:
    """From a list of names, CVAT's `name:r,g,b::` lines, or VOC's own twenty."""
    listing = next((base / name for name in _LISTINGS if (base / name).is_file()), None)
    if not listing:
        if not base.name.startswith("VOC20"):
            log.warning("%s has no class_names.txt, so its classes get the names of VOC's twenty.", base)
        return _classes(_from_one([_Entry(name) for name in VOC_CLASSES]))
    lines = [line.strip() for line in read_text(listing).splitlines()]
    if listing.name == "labelmap.txt" and any("::" in line for line in lines):
        return _classes(_cvat_entries(listing, lines))

    entries = _entries(lines)
    require(entries, f"{listing} names no class.")
    require(
        not all(re.search("[,;\t]", entry.name) for entry in entries),
        f"{listing} has several columns, as in {entries[0].name!r}. Keep the names, and their numbers if you wish.",
    )
    if entries[0].value is not None:
        return _classes(_by_number(listing, entries, class_masks))
    return _classes(_from_one(_without_background(listing, entries, class_masks)))


def _classes(entries: list[_Entry]) -> Classes:
    by_index = {entry.value or 0: entry.name for entry in entries}
    by_colour = defaultdict(list)
    for name, index, colour in entries:
        by_colour[colour or voc_colour(index or 0)].append(name)
    shared = {colour: names for colour, names in by_colour.items() if len(set(names)) > 1}
    return Classes(by_index | {colour: names[-1] for colour, names in by_colour.items()}, shared)


def _from_one(entries: list[_Entry]) -> list[_Entry]:
    return [entry._replace(value=index) for index, entry in enumerate(entries, 1)]


def _cvat_entries(listing: Path, lines: list[str]) -> list[_Entry]:
    """CVAT's background is the label named exactly so, or the black one. `Background` is a class like any other."""
    entries = []
    for line in lines:
        if line and not line.startswith("#"):
            try:
                name, colour, *_ = line.rsplit(":", 3)
                entries.append(_Entry(name, colour=pack_colour(*map(int, colour.split(","))) if colour else None))
            except (TypeError, ValueError) as error:
                raise PlapError(f"{listing} must have lines of the form name:r,g,b::, not {line!r}.") from error
    black = [entry.name for entry in entries if entry.colour == BLACK]
    background = "background" if any(entry.name == "background" for entry in entries) else next(iter(black), None)
    return _from_one([entry for entry in entries if entry.name != background])


def _entries(lines: list[str]) -> list[_Entry]:
    """The lines less comments and headers. Numbers are an index or a colour if every line has them, else a name."""
    lines = [_unquoted(_COMMENT.sub("", line)) for line in lines]
    lines = [line for line in lines if line and line != "__ignore__"]
    if len(lines) > 1 and _HEADER.fullmatch(lines[0].replace("_", " ")):
        lines = [line for line in lines if line != lines[0]]
    numbered = [_numbered(line) for line in lines]
    # A numbered list may start with a title. "Type 1" and "Type 2" are names.
    has_title = len(lines) > 2 and numbered[0] == _Entry(lines[0]) and not _BACKGROUND.fullmatch(lines[0])
    body = numbered[1:] if has_title else numbered
    has_index, has_colour = ({entry[part] is not None for entry in body} for part in (1, 2))
    if {True} in (has_index, has_colour) and len(has_index) == 1 and len({entry.name for entry in body}) == len(body):
        return body
    return [_Entry(line) for line in lines]


def _unquoted(text: str) -> str:
    return text.replace('"', "").strip().strip(",;").strip().strip("'")


def _numbered(line: str) -> _Entry:
    parts = _NUMBERED_LINE.fullmatch(line)
    assert parts  # Every part of the pattern is optional.
    numbers = [int(number) for number in re.findall(r"\d+", f"{parts['before']} {parts['after']}")]
    if len(numbers) not in (1, 3, 4) or not parts["name"]:
        return _Entry(line)
    index = numbers[0] if len(numbers) != 3 else None
    return _Entry(_unquoted(parts["name"]), index, pack_colour(*numbers[-3:]) if len(numbers) > 1 else None)


def _by_number(listing: Path, entries: list[_Entry], class_masks: Iterable[Path]) -> list[_Entry]:
    numbers = {entry.value or 0: entry for entry in entries}
    require(len(numbers) == len(entries), f"{listing} gives one number to two classes.")
    first, second, *_ = [*sorted(numbers), None]
    background = second if numbers[first or 0].name == "__ignore__" else first
    offset = 0
    if background and _BACKGROUND.fullmatch(numbers[background].name):
        offset = background  # The list counts its lines, not the masks' values.
    elif first == 1:
        _require_all_used(listing, entries[0], max(numbers), class_masks)
    return [entry._replace(value=number - offset) for number, entry in numbers.items() if offset < number != VOID]


def _without_background(listing: Path, entries: list[_Entry], class_masks: Iterable[Path]) -> list[_Entry]:
    """The entries of the values from 1 on. Value 0 is the background, whether or not the list names it."""
    names = [entry.name for entry in entries]
    if "_background_" in names:  # labelme always gives this name the value 0, so what comes before it is a title.
        return entries[names.index("_background_") + 1 :]
    if names[-len(VOC_CLASSES) :] == VOC_CLASSES:
        return entries[-len(VOC_CLASSES) :]
    if _BACKGROUND.fullmatch(names[0]) or entries[0].colour == BLACK:
        require(
            not any(map(_BACKGROUND.fullmatch, names[1:2])),
            f"{listing} starts with two names for the background. Number its lines as in the masks, from 0.",
        )
        return entries[1:]
    entries = [entry for entry in entries if entry.name != "background"]
    _require_all_used(listing, entries[0], len(entries), class_masks)
    return entries


def _require_all_used(listing: Path, first: _Entry, last_value: int, class_masks: Iterable[Path]) -> None:
    """If the masks use the value that the list's last line would have, its first line cannot be the background."""
    for path in class_masks:
        with suppress(BadInput):  # It is reported when it is loaded.
            labels = read_label_map(path)
            colours_decide = first.colour is not None and labels.max() >= IS_COLOUR
            if colours_decide or np.isin(labels, (last_value, voc_colour(last_value))).any():
                return
    raise PlapError(
        f"It is unclear whether {first.name!r}, the first line of {listing}, is the value 0 or 1 in the masks. Make "
        "`background` the first line, in place of your own name for it and of any title, or number the lines from 0."
    )
