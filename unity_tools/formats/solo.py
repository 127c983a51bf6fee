"""SOLO, Perception's layout from 1.0, and the dialects that earlier builds wrote."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from plap.errors import BadInput, PlapError
from plap.text_files import read_json
from unity_tools.formats.colours import colour_masks, label_names_in
from unity_tools.formats.frames import Capture, Frame, as_list, camera_key, field_of, frame_id

_FRAME_FILES = "sequence.*/step*.frame_data.json"


def is_solo(root: Path) -> bool:
    return any(root.glob(_FRAME_FILES))


def read_solo(name: str, root: Path) -> Capture:
    """The folders are listed, since `metadata.json` is missing after a crash and its totals can be wrong."""
    listing = root / "annotation_definitions.json"
    definitions = read_json(listing, "Perception's annotation definitions", dict) if listing.exists() else {}
    label_names = label_names_in(as_list(field_of(definitions, "annotationDefinitions", "annotation_definitions")))
    numbered = {
        (int(match[1]), int(match[2])): path
        for path in root.glob(_FRAME_FILES)
        if (match := re.fullmatch(r"sequence\.(\d+)/step(\d+)\.frame_data\.json", f"{path.parent.name}/{path.name}"))
    }
    capture = Capture(name, root)
    waiting: dict[int, list[Any]] = {}  # A step without a capture passes its metrics on to the next.
    for (sequence, step), path in sorted(numbered.items()):
        try:
            data = read_json(path, "a SOLO frame", dict)
            data["metrics"] = waiting.pop(sequence, []) + as_list(data.get("metrics"))
            if not data.get("captures"):
                waiting[sequence] = data["metrics"]
            capture.frames.extend(list(_frames(name, sequence, step, path, data, label_names)))
        except PlapError as error:
            capture.problems.append(BadInput("unreadable frame file", str(error)))
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            capture.problems.append(BadInput("unreadable frame file", f"{path} is not laid out as SOLO ({error!r})"))
    return capture


def _frames(name: str, sequence: int, step: int, path: Path, data: Any, label_names: dict[int, str]) -> Iterator[Frame]:
    for view in as_list(data.get("captures")):
        sensor = str(view.get("id") or "camera")
        metrics = {
            str(metric.get("id")): field_of(metric, "value", "values")
            for metric in as_list(data.get("metrics"))
            if field_of(metric, "sensorId", "sensor_id") in (None, "", sensor)
        }
        annotations = as_list(view.get("annotations"))
        # Labelers are found by their type, since their id is the user's own text.
        painted = [
            entry for entry in annotations if "InstanceSegmentation" in entry.get("@type", "") and entry.get("filename")
        ]
        fullest: Any = max(painted, key=lambda entry: len(as_list(entry.get("instances"))), default=None)
        labelled = [*(entry.get("values") for entry in annotations), *metrics.values()]
        yield Frame(
            capture=name,
            sequence=sequence,
            step=step,
            sensor=sensor,
            id=frame_id(name, sequence, step, sensor),
            picture=path.parent / view["filename"].replace("\\", "/") if view.get("filename") else None,
            masks=fullest
            and colour_masks(
                path.parent / fullest["filename"].replace("\\", "/"),
                as_list(fullest.get("instances")),
                labelled,
                label_names,
            ),
            camera=camera_key(
                view.get("position"),
                view.get("rotation"),
                view.get("projection"),
                field_of(view, "matrix", "intrinsic"),
                tuple(round(side) for side in as_list(view.get("dimension"))),
            ),
            metrics=metrics,
        )
