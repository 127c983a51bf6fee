"""What a worker of `plap export` does: write some samples' pictures and label files."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from plap.exporting.ledger import write_file
from plap.exporting.names import suffix_for
from plap.exporting.yolo import PolygonLoss, label_text
from plap.lighting.recipes import variant_format
from plap.pictures import codecs
from plap.pictures.codecs import Picture
from plap.records import Instance, Sample, Variant
from plap.shards.reader import ShardSet


class ExportTask(NamedTuple):
    shards: ShardSet
    split: str
    stems: dict[int, str]
    """By position."""
    separator: str
    levels: list[str]
    yolo_classes: list[str] | None
    draft: Path


class Entry(NamedTuple):
    """One sample's files, with what a COCO file says of each."""

    file_names: list[str]
    width: int
    height: int
    instances: tuple[Instance, ...]
    credit: dict[str, Any]


@dataclass
class Written:
    entries: dict[tuple[str, int], Entry] = field(default_factory=dict)
    """By split and position."""
    hashes: dict[str, str] = field(default_factory=dict)
    dropped: Counter[str] = field(default_factory=Counter)
    loss: PolygonLoss = field(default_factory=PolygonLoss)

    def add(self, other: "Written") -> None:
        self.entries |= other.entries
        self.hashes |= other.hashes
        self.dropped += other.dropped
        self.loss.ious += other.loss.ious


def write_samples(task: ExportTask) -> Written:
    written = Written()
    for position, stem in task.stems.items():
        sample = task.shards[position]
        pictures = {stem: sample.image}
        for variant in sample.variants:
            if variant.severity in task.levels:
                pictures[f"{stem}{task.separator}{variant.severity}-{variant.index}"] = _as_file(variant, sample)
        source_name = sample.metadata.get("file_name")
        file_names = [name + suffix_for(picture, source_name) for name, picture in pictures.items()]
        for file_name, picture in zip(file_names, pictures.values(), strict=True):
            written.hashes |= write_file(task.draft, f"images/{task.split}/{file_name}", picture.data)

        written.dropped["region that is ignored in scoring"] += bool(sample.ignore)
        if task.yolo_classes is not None:
            written.dropped["crowd, which YOLO has no mark for"] += len(sample.instances) - len(sample.objects)
            objects = [(task.yolo_classes.index(instance.category), instance.rle) for instance in sample.objects]
            text = label_text(objects, written.loss)
            for name in pictures:
                written.hashes |= write_file(task.draft, f"labels/{task.split}/{name}.txt", text)
        credit = {name: value for name, value in sample.metadata.items() if name in ("license", "flickr_url")}
        written.entries[task.split, position] = Entry(file_names, sample.width, sample.height, sample.instances, credit)
    return written


def _as_file(variant: Variant, sample: Sample) -> Picture:
    """A recipe's picture is a JPEG if its source was one. A rotated JPEG is stored as PNG, so its name decides."""
    if variant.image.is_stored:
        return variant.image
    was_jpeg = str(sample.metadata.get("file_name")).lower().endswith((".jpg", ".jpeg"))
    image_format = variant_format(variant.severity, "jpeg" if was_jpeg else sample.image.format)
    return Picture(codecs.encode(variant.image.pixels(), image_format))
