"""The layout of Perception up to 0.11: one `Dataset<guid>` folder of tables beside folders of pictures."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from plap.errors import BadInput, PlapError
from plap.pictures.headers import read_header
from plap.text_files import read_json
from unity_tools.formats.colours import colour_masks, label_names_in
from unity_tools.formats.frames import Capture, Frame, as_list, camera_key, frame_id

_CAPTURE_FILES = "*/captures_*.json"


def is_legacy(root: Path) -> bool:
    return any(root.glob(_CAPTURE_FILES))


def read_legacy(name: str, root: Path) -> Capture:
    capture = Capture(name, root)
    tables = min(root.glob(_CAPTURE_FILES)).parent

    def rows(pattern: str, key: str) -> list[Any]:
        found = []
        for path in sorted(tables.glob(pattern), key=lambda path: (len(path.name), path.name)):
            try:
                found += as_list(read_json(path, "a Perception table", dict).get(key))
            except PlapError as error:
                capture.problems.append(BadInput("unreadable frame file", str(error)))
        return found

    try:
        definitions = rows("annotation_definitions.json", "annotation_definitions")
        metric_names = {
            metric["id"]: metric.get("name") for metric in rows("metric_definitions.json", "metric_definitions")
        }
        metrics = defaultdict(list)
        for row in rows("metrics_*.json", "metrics"):
            row["name"] = metric_names.get(row.get("metric_definition")) or str(row.get("metric_definition"))
            metrics[row["sequence_id"], row["step"]].append(row)
        mask_labelers = {labeler["id"] for labeler in definitions if labeler.get("name") == "instance segmentation"}
        label_names = label_names_in(definitions)
        sequences: dict[str, int] = {}  # Sequences are named by GUIDs, which are numbered here in the files' order.
        for row in rows("captures_*.json", "captures"):
            sequence = sequences.setdefault(row["sequence_id"], len(sequences))
            frame_metrics = _metrics(metrics[row["sequence_id"], row["step"]], row.get("id"))
            capture.frames.append(_frame(capture, sequence, row, frame_metrics, mask_labelers, label_names))
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise PlapError(f"{tables} is not laid out as a Perception dataset ({error!r}).") from error
    return capture


def _metrics(rows: list[Any], capture_id: str | None) -> dict[str, Any]:
    """One step can have many rows of one metric."""
    merged: dict[str, list[Any]] = defaultdict(list)
    for row in rows:
        if row.get("capture_id") in (None, "", capture_id):
            merged[row["name"]] += as_list(row.get("values"))
    return {name: values[0] if len(values) == 1 else values for name, values in merged.items()}


def _frame(
    capture: Capture,
    sequence: int,
    row: Any,
    metrics: dict[str, Any],
    mask_labelers: set[str],
    label_names: dict[int, str],
) -> Frame:
    def file(record: Any) -> Path:
        return capture.root / record["filename"].replace("\\", "/")

    annotations = as_list(row.get("annotations"))
    masks = None
    for annotation in annotations:
        entries = as_list(annotation.get("values"))
        # An interrupted run leaves no definitions; only this labeler gives instances a colour.
        is_masks = annotation.get("annotation_definition") in mask_labelers or (
            entries and isinstance(entries[0], dict) and entries[0].keys() >= {"instance_id", "color"}
        )
        if is_masks and annotation.get("filename"):
            labelled = [*(other.get("values") for other in annotations), *metrics.values()]
            masks = colour_masks(file(annotation), entries, labelled, label_names)
    picture = file(row) if row.get("filename") else None
    size = None
    with suppress(BadInput):  # A bad file is reported when its frame is used.
        if measured := picture or (masks and masks.files[0]):
            size = read_header(measured).stored_size
    # Up to 0.9 the world pose is the ego's and the sensor's is an offset; later the ego's is the identity.
    sensor, ego = row["sensor"], row.get("ego") or {}
    position, rotation = ([*as_list(ego.get(part)), *as_list(sensor.get(part))] for part in ("translation", "rotation"))
    return Frame(
        capture=capture.name,
        sequence=sequence,
        step=row["step"],
        sensor=str(sensor["sensor_id"]),
        id=frame_id(capture.name, sequence, row["step"], sensor["sensor_id"]),
        picture=picture,
        masks=masks,
        camera=camera_key(position, rotation, sensor.get("projection"), sensor.get("camera_intrinsic"), size),
        metrics=metrics,
    )
