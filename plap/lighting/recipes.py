"""Choosing a recipe: plain JSON data that holds every parameter needed to draw a variant."""

import math
from collections.abc import Callable
from typing import Any

from plap.errors import require
from plap.lighting.camera_ranges import CameraRanges
from plap.lighting.levels import Level, Levels
from plap.lighting.operations import PARAMETERS
from plap.pictures.codecs import ImageFormat
from plap.seeding import Draws

Operation = dict[str, Any]
Recipe = dict[str, list[Operation]]

DUSK_LAMPS = {  # These are linear RGB gains that remain after a camera's white balance. We chose them by eye.
    "neutral": (1.0, 1.0, 1.0),
    "twilight": (0.6, 0.85, 1.35),
    "sodium": (1.5, 0.8, 0.2),
    "warm_led": (1.25, 0.95, 0.6),
    "cool_led": (0.8, 1.05, 1.2),
}


def sample_recipe(
    levels: Levels, severity: str | int, seed: int, sample_id: str, index: int = 0, camera: CameraRanges | None = None
) -> Recipe:
    """The recipe of one variant. It depends on these arguments and nothing else."""
    severity, *others = levels.resolve(severity)
    require(not others, "A recipe has one severity.")
    return Sampler(levels, severity, camera or CameraRanges()).sample(seed, sample_id, index)


class Sampler:
    """One level's recipes. Its tables are worked out once, since a set may hold millions of recipes."""

    def __init__(self, levels: Levels, severity: str, camera: CameraRanges) -> None:
        self.severity, self._camera = severity, camera
        level = levels.levels.get(severity, Level(1, {}))
        self._max_operations = level.max_operations
        self._names = [name for name in PARAMETERS if name in level.operations]
        self._ranges = {name: {key: level.ranges(name, key) for key in PARAMETERS[name]} for name in self._names}
        self._ruled_out = {name: {name, *levels.conflicts_of(name)} for name in self._names}

    def sample(self, seed: int, sample_id: str, index: int) -> Recipe:
        draws = Draws(seed, sample_id, self.severity, index)
        if self.severity == "camera":
            return {"operations": [_operation("camera", _camera(self._camera, draws))]}
        if self.severity in _CAMERAS:
            return {"operations": [_operation(self.severity, _CAMERAS[self.severity](draws))]}
        chosen = self._choose(draws)
        return {"operations": [self._parametrise(name, draws) for name in self._names if name in chosen]}

    def _choose(self, draws: Draws) -> list[str]:
        wanted = 1 + draws.below(self._max_operations)
        chosen, pool = [draws.choice(self._names)], self._names
        while len(chosen) < wanted:
            ruled_out = self._ruled_out[chosen[-1]]
            pool = [name for name in pool if name not in ruled_out]
            if not pool:
                break
            chosen.append(draws.choice(pool))
        return chosen

    def _parametrise(self, name: str, draws: Draws) -> Operation:
        strengths = {key: draws.uniform(*draws.choice(ranges)) for key, ranges in self._ranges[name].items()}
        return _operation(name, strengths | _placement(name, draws))


def _operation(name: str, parameters: dict[str, Any]) -> Operation:
    return {"name": name} | {key: _rounded(value) for key, value in parameters.items()}


def _rounded(value: Any) -> Any:
    if isinstance(value, float):
        # Six digits read well, and hide the last bits in which maths libraries differ.
        return float(f"{value:.6g}")
    return [_rounded(part) for part in value] if isinstance(value, list) else value


def _placement(name: str, draws: Draws) -> dict[str, float]:
    """The parameters that say where an operation falls, not how hard. They are the same at every level."""
    match name:
        case "color_cast":
            return {"hue": draws.uniform(0, 360)}
        case "vignette":
            return {"x": draws.uniform(0.4, 0.6), "y": draws.uniform(0.4, 0.6)}
        case "shadow":
            return {"angle": draws.uniform(0, 360), "offset": draws.uniform(-0.2, 0.2)}
        case "flare":
            along, inset = draws.uniform(), draws.uniform(0, 0.1)
            x, y = draws.choice([(along, inset), (along, 1 - inset), (inset, along), (1 - inset, along)])
            return {"x": x, "y": y}
        case "grain":
            return {"seed": draws.bits()}
    return {}


def _sensor(draws: Draws, ratio: float) -> Operation:
    """The constants of Chen et al., "Instance Segmentation in the Dark", for 1 / `ratio` of the light."""
    shot_gain = draws.log_uniform(3.5, 14)
    return {
        "red_gain": draws.uniform(1.9, 2.4),
        "blue_gain": draws.uniform(1.5, 1.9),
        "ratio": ratio,
        "shot_gain": shot_gain,
        "read_sigma": math.exp(0.6771 * math.log(shot_gain) + 1.5122),
        "camera_gain": ratio ** draws.uniform(),
        "seed": draws.bits(),
    }


def _night(draws: Draws) -> Operation:
    return _sensor(draws, draws.log_uniform(10, 100))


def _dusk(draws: Draws) -> Operation:
    cast = draws.uniform(0.3, 1)
    lamp = draws.choice(list(DUSK_LAMPS))
    return {
        **_sensor(draws, 2 ** draws.uniform(1.5, 6)),
        "lamp": lamp,
        "cast": [1 + cast * (gain - 1) for gain in DUSK_LAMPS[lamp]],
        "pool_x": draws.uniform(),
        "pool_y": draws.uniform(),
        "pool_radius": draws.uniform(0.2, 0.6),
        "ambient": draws.uniform(0.25, 1),
        "glare": draws.choice([0.0, 0.0, draws.uniform(0.3, 2)]),
        "glare_x": draws.uniform(),
        "glare_y": draws.uniform(0, 0.6),
        "glare_radius": draws.uniform(0.02, 0.08),
        "demosaic": draws.uniform(),
        "denoise": draws.choice([0.0, draws.uniform()]),
        "jpeg_quality": 60 + draws.below(41),
    }


def _camera(ranges: CameraRanges, draws: Draws) -> Operation:
    drawn = ranges.draw(draws)
    tint, lamp_share = drawn.pop("shadow_tint"), drawn.pop("lamp_share")
    lamps = 1 + draws.below(12) if lamp_share else 0
    return drawn | {
        "jpeg_quality": round(drawn["jpeg_quality"]),
        "shoulder": draws.uniform(0, 0.7),
        "shadow_tint": [tint * draws.uniform(-1, 1) for _ in "RGB"],
        "motion_angle": draws.uniform(0, 180),
        "pools": [[draws.uniform(), draws.uniform(0.3, 1), draws.uniform(0.08, 0.25)] for _ in range(3)],
        "lamps": [
            [draws.uniform(), draws.uniform(0, 0.6), draws.uniform(0, 1.5) * lamp_share / lamps] for _ in range(lamps)
        ],
        "seed": draws.bits(),
    }


_CAMERAS: dict[str, Callable[[Draws], Operation]] = {"dusk": _dusk, "night": _night}


def variant_format(severity: str, source_format: ImageFormat) -> ImageFormat:
    """`camera` ends with its own compression, and a second one would wipe out its faint noise."""
    return "png" if severity == "camera" else source_format
