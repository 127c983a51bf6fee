"""A COCO file that is written as it grows."""

import itertools
import json
from pathlib import Path
from typing import Any

from plap.exporting.samples import Entry
from plap.records import Category
from plap.shards.coco_document import CocoDocument, mask_fields


class CocoStream:
    """Add to its `document`, and `flush` to move the annotations so far to disk."""

    def __init__(self, document: CocoDocument, path: Path) -> None:
        self.document, self.path = document, path
        self._separator = ""
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text('{"annotations":[')

    def flush(self) -> None:
        with self.path.open("a") as file:
            for annotation in self.document.annotations:
                file.write(self._separator + json.dumps(annotation, separators=(",", ":")))
                self._separator = ","
        self.document.annotations.clear()

    def finish(self) -> None:
        self.flush()
        others = {name: value for name, value in vars(self.document).items() if name != "annotations"}
        with self.path.open("a") as file:
            file.write("]," + json.dumps(others, separators=(",", ":")).removeprefix("{"))


def write_coco(path: Path, entries: list[Entry], categories: list[Category], credit: dict[str, Any]) -> None:
    """Each variant is an image of its own, with a copy of its sample's annotations."""
    document = CocoDocument.for_dataset(categories, credit)
    stream, annotation_ids = CocoStream(document, path), itertools.count(1)
    category_ids = {category.name: category.id for category in categories}
    for file_names, width, height, instances, image_credit in entries:
        masks = [mask_fields(instance.rle) for instance in instances]
        for file_name in file_names:
            document.add_image(len(document.images) + 1, file_name, width, height, **image_credit)
            for instance, mask in zip(instances, masks, strict=True):
                document.add_annotation(next(annotation_ids), category_ids[instance.category], mask, instance.is_crowd)
        stream.flush()
    stream.finish()
