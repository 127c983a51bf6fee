"""Instance masks as Perception paints them: one exact RGBA colour for each object."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plap.errors import BadInput
from plap.pictures.headers import open_image, read_header
from plap.pictures.limits import check_instance_count
from plap.pictures.masks import split_label_map
from plap.records import Instance
from plap.sources.base import Dropped
from plap.sources.orientation import mask_orientation
from unity_tools.formats.frames import Masks, as_list, field_of

UNLABELLED = "unlabelled"
"""The category of an object that no labeler names. SAM needs only its mask."""


def pack(colour: Any) -> int:
    """The integer that a pixel's four bytes make. Alpha matters: ids above 1024 differ from others only there."""
    channels = [colour[name] for name in "rgba"] if isinstance(colour, dict) else colour
    return int.from_bytes(bytes(int(channel) for channel in channels), "little")


_BACKGROUNDS = {pack([0, 0, 0, 255]), pack([0, 0, 0, 0])}


@dataclass(frozen=True)
class ColourMasks(Masks):
    files: tuple[Path, ...]
    colours: list[int]
    categories: list[str]

    def labels(self) -> bytes:
        return repr([self.colours, self.categories]).encode()

    def check(self, picture: Path) -> None:
        check_instance_count(self.files[0], len(self.colours))
        mask_orientation(picture, read_header(picture), read_header(self.files[0]).stored_size, "upright")

    def label_map(self) -> NDArray[np.uint32]:
        with open_image(self.files[0]) as image:
            if image.format != "PNG":
                raise BadInput("unusable mask", f"{self.files[0]} holds a {image.format}, which blurs its colours")
            rgba = np.asarray(image if image.mode == "RGBA" else image.convert("RGBA"))
        return rgba.view("<u4")[..., 0]

    def instances(self, dropped: Dropped) -> list[Instance]:
        painted = split_label_map(self.label_map())
        listed = dict(zip(self.colours, self.categories, strict=True))
        # An entry in the background's colour would take the whole background for its mask.
        dropped["listed object in the background's colour"] += sum(colour in _BACKGROUNDS for colour in self.colours)
        listed = {colour: category for colour, category in listed.items() if colour not in _BACKGROUNDS}
        unseen, unlisted = listed.keys() - painted.keys(), painted.keys() - listed.keys() - _BACKGROUNDS
        if unlisted and listed and unseen == listed.keys():
            raise BadInput("unusable mask", f"{self.files[0]} has none of its listed colours; was it converted?")
        dropped["listed object with no pixels"] += len(unseen)
        dropped["object missing from the label config"] += len(unlisted)
        return [Instance(category, painted[colour]) for colour, category in listed.items() if colour in painted]


def colour_masks(
    path: Path, entries: list[Any], other_labelers: Iterable[Any], label_names: dict[int, str]
) -> ColourMasks:
    """Mask entries had no label before Perception 1.0; it is then joined from boxes or rendered object info."""
    named: dict[Any, str] = {}
    for record in (*entries, *(record for values in other_labelers for record in as_list(values))):
        if isinstance(record, dict) and (instance := field_of(record, "instanceId", "instance_id")) is not None:
            name = field_of(record, "labelName", "label_name") or label_names.get(
                field_of(record, "labelId", "label_id")
            )
            if name:
                named.setdefault(instance, str(name))
    return ColourMasks(
        (path,),
        [pack(field_of(entry, "color", "rgba")) for entry in entries],
        [named.get(field_of(entry, "instanceId", "instance_id"), UNLABELLED) for entry in entries],
    )


def label_names_in(definitions: list[Any]) -> dict[int, str]:
    """Label ids to names, from every labeler's config. The mask labeler's own wins."""
    masks_last = sorted(
        definitions, key=lambda labeler: "instance" in f"{labeler.get('@type')}{labeler.get('name')}".lower()
    )
    labels = [label for definition in masks_last for label in as_list(definition.get("spec"))]
    return {label["label_id"]: label["label_name"] for label in labels if "label_id" in label and "label_name" in label}
