"""Drawing a recipe. Stored shards pin this output, so any change to a pixel needs a new format version."""

from collections.abc import Callable
from typing import Any

import numpy as np

from plap.errors import require
from plap.lighting import kernels, operations
from plap.lighting.camera import camera
from plap.lighting.dusk import dusk
from plap.lighting.kernels import Floats
from plap.lighting.night import night
from plap.lighting.operations import FLARE_COLOUR, PARAMETERS, TONES, Values
from plap.lighting.recipes import Recipe
from plap.pictures.codecs import Pixels

_CAMERAS: dict[str, Callable[..., Pixels]] = {"dusk": dusk, "night": night, "camera": camera}
_ABSENT = np.empty(0, np.float32), np.empty(0, np.float32)
_NO_TABLE = np.empty((0, 0), np.float32)
_IDENTITY = np.repeat(np.arange(256)[:, None] / 255, 3, axis=1)

Steps = dict[str, dict[str, Any]]


def render(pixels: Pixels, recipe: Recipe) -> Pixels:
    """A new H x W x 3 uint8 image: `pixels` under the recipe's lighting."""
    pixels = np.asarray(pixels)
    require(
        pixels.dtype == np.uint8 and pixels.ndim == 3 and pixels.shape[2] == 3,
        f"Expected H x W x 3 uint8 pixels, not {pixels.shape} {pixels.dtype}.",
    )
    # One memory layout means one compiled version of each kernel.
    pixels = np.require(pixels, requirements=["C", "W"])
    names = [operation["name"] for operation in recipe["operations"]]
    steps = {op["name"]: {key: op[key] for key in op if key != "name"} for op in recipe["operations"]}
    if len(names) == 1 and names[0] in _CAMERAS:
        return _CAMERAS[names[0]](pixels, **steps[names[0]])
    require(
        names == [name for name in PARAMETERS if name in steps],
        f"A recipe holds each operation at most once, in this order: {', '.join(PARAMETERS)}.",
    )
    return _compose(pixels, steps)


def _compose(pixels: Pixels, steps: Steps) -> Pixels:
    height, width, _ = pixels.shape
    rows, out = pixels.reshape(height, -1), np.empty_like(pixels)
    if steps.keys() <= TONES.keys():
        table = (_tone_table(rows, steps) + np.float32(0.5)).astype(np.uint8)
        kernels.look_up(pixels.ravel(), table, out.ravel())
        return out

    def terms(name: str, profile: Callable[..., tuple[Values, Values]], colour: Any = 1) -> tuple[Floats, Floats]:
        if name not in steps:
            return _ABSENT
        across, down = profile(width, height, **steps[name])
        return (across[:, None] * (np.ones(3) * colour)).astype(np.float32).ravel(), down.astype(np.float32)

    shadow_strength = steps.get("shadow", {}).pop("strength", 0)
    grain = steps.get("grain", {"sigma": 0, "seed": 0})
    kernels.compose(
        rows,
        _tone_table(rows, steps) if steps.keys() & TONES.keys() else _NO_TABLE,
        terms("vignette", operations.vignette),
        terms("shadow", operations.shadow_edge),
        float(shadow_strength),
        terms("flare", operations.flare, 255 * np.array(FLARE_COLOUR)),
        255.0 * grain["sigma"],
        grain["seed"],
        out.reshape(height, -1),
    )
    return out


def _tone_table(rows: Pixels, steps: Steps) -> Floats:
    """3 x 256: what the tone operations, one after another, make of each value, from 0 to 255."""
    values = _IDENTITY
    for name, parameters in steps.items():
        if name == "contrast":  # Contrast comes first, so the image's own mean is the right one.
            parameters = {**parameters, "mean": kernels.channel_means(rows) / 255}
        if name in TONES:
            values = TONES[name](values, **parameters).clip(0, 1)
    return np.ascontiguousarray(values.T * 255, dtype=np.float32)
