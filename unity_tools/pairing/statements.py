"""What a capture says, explicitly, of each frame's level, lighting, viewpoint and scene."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from plap.errors import PlapError, bullets, require
from plap.files import user_path
from plap.lighting.levels import level_name
from plap.text_files import read_json
from unity_tools.formats.frames import Capture, Frame, as_list

METRIC = "plap_lighting"
"""Our randomizer's metric: the frame's lighting config, as a JSON string."""

SIDECAR = "lighting.json"
_ABOUT_LIGHT = re.compile("light|lamp|sun|sky|exposure|illumin", re.IGNORECASE)

Config = dict[str, Any]


@dataclass(frozen=True)
class Stated:
    level: str | None
    lighting: Config
    viewpoint: str | None
    scene: str


def read_statements(
    captures: list[Capture],
    *,
    sidecar: str | Path | None = None,
    level_field: str | None = None,
    viewpoint_field: str | None = None,
    scene_field: str | None = None,
) -> dict[Frame, Stated]:
    """An option wins over our metric, and our metric over a `lighting.json` found in the capture's folder."""
    frames = [frame for capture in captures for frame in capture.frames]
    levels = _field_values(frames, "--level-field", level_field, whole_sequence=False)
    viewpoints = _field_values(frames, "--viewpoint-field", viewpoint_field, whole_sequence=True)
    scenes = _field_values(frames, "--scene-field", scene_field, whole_sequence=True)
    given = _Sidecar(user_path(sidecar)) if sidecar else None
    statements = {}
    for capture in captures:
        found = _Sidecar(capture.root / SIDECAR) if (capture.root / SIDECAR).is_file() else None
        for frame in capture.frames:
            config = (given and given.config(frame)) or _reported(frame) or (found and found.config(frame)) or {}
            level = levels.get(frame) if level_field else config.get("level")
            viewpoint = viewpoints.get(frame, config.get("viewpoint"))
            # A config that only names a level says less than the capture's own metrics.
            lighting = config if "lights" in config else config | _light_metrics(frame)
            statements[frame] = Stated(
                level=None if level is None else level_name(level),
                lighting=lighting,
                viewpoint=None if viewpoint is None else str(viewpoint),
                scene=str(scenes.get(frame, config.get("scene") or capture.name)),
            )
    return statements


class _Sidecar:
    """`{"configs": [...]}`, each for a `file` or a `sequence` and/or `step`; or one config for every frame."""

    def __init__(self, path: Path) -> None:
        document = read_json(path, "a lighting config", dict[str, Any] | list[Any])
        configs = document if isinstance(document, list) else as_list(document.get("configs", document))
        self.configs: dict[tuple[str, ...], Config] = {}
        for config in configs:
            require(isinstance(config, dict) and "level" in config, f'Every config in {path} needs a "level".')
            key = (
                (str(config["file"]).replace("\\", "/"),)
                if "file" in config
                else _place(config.get("sequence"), config.get("step"))
            )
            require(key not in self.configs, f"{path} has two configs for the same frames: {' '.join(key)}.")
            self.configs[key] = config

    def config(self, frame: Frame) -> Config | None:
        parts = frame.picture.parts if frame.picture else ()
        keys = [("/".join(parts[start:]),) for start in range(len(parts))]
        places = [_place(sequence, step) for sequence in (frame.sequence, None) for step in (frame.step, None)]
        return next((self.configs[key] for key in (*keys, *places) if key in self.configs), None)


def _place(sequence: Any, step: Any) -> tuple[str, str]:
    return f"sequence {'any' if sequence is None else sequence}", f"step {'any' if step is None else step}"


def _reported(frame: Frame) -> Config | None:
    for value in as_list(frame.metrics.get(METRIC))[-1:]:
        config = _unwrapped(value)
        if not isinstance(config, dict):
            raise PlapError(f"The {METRIC} metric of {frame.id} is not a lighting config: {value!r:.80}")
        return config
    return None


def _unwrapped(value: Any) -> Any:
    """A string survives both of Perception's endpoints, so configs travel as JSON inside one."""
    try:
        return json.loads(value) if isinstance(value, str) and value.startswith("{") else value
    except (ValueError, RecursionError):
        return value


def _light_metrics(frame: Frame) -> Config:
    found: Config = {}
    for name, value in frame.metrics.items():
        if _ABOUT_LIGHT.search(name):
            found[name] = value
            continue
        for record in as_list(value):  # The Metadata labeler puts lights inside a record, as SceneLight-NAME.
            if isinstance(record, dict):
                found |= {key: reading for key, reading in record.items() if _ABOUT_LIGHT.search(key)}
    return {"metrics": found} if found else {}


def _field_values(frames: list[Frame], option: str, name: str | None, *, whole_sequence: bool) -> dict[Frame, Any]:
    if name is None:
        return {}
    values = {
        frame: _look_up({"sequence": frame.sequence, "step": frame.step} | frame.metrics, name) for frame in frames
    }
    values = {frame: value for frame, value in values.items() if value is not None}
    known = sorted({metric for frame in frames for metric in frame.metrics})
    require(values, f"No frame has a single value at {option} {name}. The metrics are:{bullets(known, 30)}")
    if whole_sequence:  # Only a sequence's first step reports a metric such as scenario_iteration.
        said = defaultdict(set)
        for frame, value in values.items():
            said[frame.capture, frame.sequence].add(value)
        values |= {frame: min(options) for frame in frames if len(options := said[frame.capture, frame.sequence]) == 1}
    return values


def _look_up(value: Any, path: str) -> Any:
    """The one plain value at a dotted path. Names may hold dots themselves."""
    found = set()
    for record in map(_unwrapped, as_list(value)):
        if not path and not isinstance(record, dict | list):
            found.add(record)
        elif isinstance(record, dict):
            keys = [key for key in record if f"{path}.".startswith(f"{key}.") or (not path and len(record) == 1)]
            found |= {_look_up(record[key], path[len(key) + 1 :]) for key in keys}
    found.discard(None)
    return found.pop() if len(found) == 1 else None
