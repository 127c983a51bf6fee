"""A capture kept as COCO JSON. It has no poses, so only its masks can pair its frames."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from plap.errors import bullets, require
from plap.grouping import natural_key
from plap.records import Instance
from plap.sources.base import Dropped
from plap.sources.coco.dataset import CocoItem, open_coco
from plap.sources.coco.document import key
from plap.sources.coco.layout import find_annotation_files
from plap.sources.options import SourceOptions
from plap.text_files import read_json
from unity_tools.formats.frames import Capture, Frame, Masks


class _Images(msgspec.Struct):
    images: list[dict[str, Any]]


@dataclass(frozen=True)
class CocoMasks(Masks):
    files: tuple[Path, ...]
    categories: list[str]
    item: CocoItem

    def labels(self) -> bytes:
        return self.item.labels()

    def check(self, picture: Path) -> None:
        self.item.check()

    def instances(self, dropped: Dropped) -> list[Instance]:
        return self.item.instances(self.item.header(), dropped)

    def label_map(self) -> NDArray[np.uint32]:
        header = self.item.header()
        labels = np.zeros((header.width, header.height), np.uint32).T
        # The masks are sorted, so that overlaps come out the same however the file lists them.
        for number, instance in enumerate(sorted(self.instances(Counter()), key=lambda found: found.rle.counts), 1):
            labels[instance.mask()] = number
        return labels


def find_export(location: Path) -> Path | None:
    if location.is_file():
        return location
    candidates = find_annotation_files(location)
    # Unity's converter writes bbox.json and semantic.json beside instances.json.
    candidates = [path for path in candidates if "instance" in path.name] or candidates
    require(len(candidates) < 2, f"{location} holds several COCO files. Name one as the capture:{bullets(candidates)}")
    return candidates[0] if candidates else None


def read_export(name: str, annotations: Path) -> Capture:
    """An image's extra fields stand in for metrics. Its frames count in the natural order of their names."""
    source = open_coco(SourceOptions(annotations=annotations, crowds="instances"))
    fields = {key(image["id"]): image for image in read_json(annotations, "a COCO file", _Images).images}
    items = [item for item in source.items if isinstance(item, CocoItem)]
    items.sort(key=lambda item: natural_key(item.id))
    capture = Capture(name, annotations.parent)
    for number, item in enumerate(items):
        categories = [item.category_names.get(key(entry.category_id), "") for entry in item.annotations]
        frame = Frame(
            capture=name,
            sequence=number,
            step=0,
            sensor="camera",
            id=f"{name}/{item.id}",
            picture=item.files[0],
            masks=CocoMasks((), list(filter(None, categories)), item) if item.annotations else None,
            camera=(item.image.width, item.image.height),
            metrics=fields[key(item.image.id)],
        )
        capture.frames.append(frame)
    return capture
