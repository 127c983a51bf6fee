"""A COCO file that is written as it grows."""

import json
from pathlib import Path

from plap.shards.coco_document import CocoDocument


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
