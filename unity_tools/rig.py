"""`plap unity-rig`: seeded lighting configs after the paper's rig, for our randomizer to play back.

Elevations, temperatures and the mild level's 20–30% are the paper's. Intensities and exposure are ours,
scaled so that the reference is well exposed and lamps can compete with the sun.
"""

import json
from pathlib import Path
from typing import Any

from plap.errors import require
from plap.files import Destination, user_path
from plap.seeding import Draws
from unity_tools.pairing.statements import SIDECAR

LEVELS = ("reference", "mild", "moderate", "severe")
RANDOMIZER = Path(__file__).with_name("PlapLightingRandomizer.cs")
EXPOSURE_EV100 = 9.0
SUN_LUX = 2000
LAMPS = ("Fill", "Ceiling", "Key")

_SUN = {  # Each level has a range of elevation in degrees and one of colour temperature in kelvin.
    "reference": ((45, 60), (5500, 6500)),
    "mild": ((15, 35), (4000, 5000)),
    "moderate": ((0, 8), (2700, 3500)),
    "severe": ((-15, -3), (1800, 2500)),
}


def write_rig(viewpoints: int = 16, *, seed: int = 0, out: str | Path = "unity-rig") -> list[Path]:
    """Write `lighting.json` and the C# randomizer into a folder, and return their paths."""
    require(viewpoints >= 1, "--viewpoints must be at least 1.")
    configs = [_config(seed, viewpoint, level) for viewpoint in range(viewpoints) for level in LEVELS]
    document = {"format": "plap-unity-rig", "version": 1, "seed": seed, "configs": configs}
    files = {SIDECAR: json.dumps(document, indent=1).encode(), RANDOMIZER.name: RANDOMIZER.read_bytes()}
    # Users edit these files, so only an identical one may be replaced.
    folder = user_path(out)
    with Destination(folder=folder, what="this very rig").draft() as draft:
        for name, data in files.items():
            (draft / name).write_bytes(data)
    return [folder / name for name in files]


def _config(seed: int, viewpoint: int, level: str) -> dict[str, Any]:
    draws = Draws("rig", seed, viewpoint, level)
    elevations, temperatures = _SUN[level]
    lumens: dict[str, float] = {}
    match level:
        case "reference":
            sun = 1.0
        case "mild":
            sun = 1 + draws.choice([-1, 1]) * draws.uniform(0.2, 0.3)
            if draws.uniform() < 0.3:
                lumens["Fill"] = draws.uniform(2_000, 5_000)
        case "moderate":
            sun = draws.uniform(0.15, 0.35)
            lumens = {"Fill": draws.uniform(2_000, 6_000), "Ceiling": draws.uniform(8_000, 16_000)}
        case _:
            sun = draws.uniform(0.01, 0.05)
            harsh, extreme = draws.uniform(10_000, 30_000), draws.uniform(300_000, 600_000)
            lumens = draws.choice([{"Key": harsh}, {"Key": harsh}, {"Ceiling": extreme}])

    # Unity points a light along its z axis, so turning it about x by the elevation aims it down from there.
    rotation = [draws.uniform(*elevations), draws.uniform(0, 360), 0]
    lights = [_light("Sun", "Directional", sun * SUN_LUX, "Lux", draws.uniform(*temperatures), rotation, [0, 0, 0])]
    for name in LAMPS:
        height = 1.2 if name == "Ceiling" else draws.uniform(-0.3, 0.8)
        position = [draws.uniform(-1.2, 1.2), height, draws.uniform(0.3, 1.5)]
        lights.append(
            _light(name, "Point", lumens.get(name, 0), "Lumen", draws.uniform(*temperatures), [0, 0, 0], position)
        )
    return {
        "viewpoint": viewpoint,
        "level": level,
        "sequence": viewpoint,
        "step": LEVELS.index(level),
        "exposure": {"mode": "Fixed", "ev100": EXPOSURE_EV100},
        "lights": lights,
    }


def _light(
    name: str, kind: str, intensity: float, unit: str, kelvin: float, rotation: list[float], position: list[float]
) -> dict[str, Any]:
    return {
        "name": name,
        "type": kind,
        "enabled": intensity > 0,
        "intensity": round(intensity, 1),
        "unit": unit,
        "temperature": round(kelvin),
        "rotation": [round(angle, 2) for angle in rotation],
        "position": [round(metres, 3) for metres in position],
    }
