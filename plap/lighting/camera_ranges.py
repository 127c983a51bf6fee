"""The ranges from which the `camera` level draws its parameters, and their TOML file."""

import os
import tomllib

import msgspec

from plap.errors import PlapError, require
from plap.files import user_path
from plap.seeding import Draws

Quantiles = tuple[float, ...]
"""Evenly spaced quantiles, lowest first. Two numbers are a uniform range, and one is a constant."""

HEADING = "# Ranges for `plap generate --camera`, fitted by `plap calibrate`."

MEANINGS = {
    "luma": ((0.5, 255), "The picture's median luma, out of 255."),
    "toe": ((0.5, 4), "The power to which values are raised. Above 1, shadows sink."),
    "black": ((-1, 0.9), "The level of black as a share of luma. Below 0, shadows are crushed."),
    "shadow_tint": ((0, 20), "The most by which a channel's black is off, in 8-bit levels."),
    "red": ((0, 10), "The gain of red beside green."),
    "blue": ((0, 10), "The gain of blue beside green."),
    "ambient": ((0.001, 1), "The light outside the pools of light, beside 1 at their centres."),
    "lamp_share": ((0, 0.5), "The share of the picture that lamps burn out."),
    "motion": ((0, 100), "The length of the motion blur, in pixels."),
    "noise": ((0, 64), "The noise that denoising leaves, in 8-bit levels."),
    "colour_noise": ((0, 4), "What is left of the noise's colour. At 0 the noise is grey."),
    "demosaic": ((0, 1), "The share of the noise that neighbouring pixels have in common."),
    "denoise": ((0, 1), "The share of faint detail that the camera smears away."),
    "sharpen": ((0, 4), "The strength of the unsharp mask."),
    "jpeg_quality": ((1, 100), "The quality of the compression. At 100 there is none."),
    "saturation": ((0, 1), "What is left of all colour. At 0 the picture is grey, as an infrared camera's is."),
}
"""Each parameter's widest range and what it means."""


class CameraRanges(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The defaults span an underexposed still camera and a vehicle's video camera under street lamps."""

    luma: Quantiles = (2, 5, 10, 20, 45)
    toe: Quantiles = (1.1, 2.6)
    black: Quantiles = (-0.25, 0, 0.3)
    shadow_tint: Quantiles = (0, 0.4, 1.5)
    red: Quantiles = (0.6, 0.95, 1.5)
    blue: Quantiles = (0.55, 0.9, 1.25)
    ambient: Quantiles = (0.05, 0.4, 1, 1)
    lamp_share: Quantiles = (0, 0, 0, 0.02)
    motion: Quantiles = (0, 0, 0, 6)
    noise: Quantiles = (0.7, 1.5, 2, 3.5)
    colour_noise: Quantiles = (0.4, 1.2)
    demosaic: Quantiles = (0, 0, 0.5, 1)
    denoise: Quantiles = (0, 0, 0.3, 1)
    sharpen: Quantiles = (0, 0, 0.8)
    jpeg_quality: Quantiles = (75, 95, 100, 100, 100)
    saturation: Quantiles = (1,)

    def __post_init__(self) -> None:
        for name, quantiles in msgspec.structs.asdict(self).items():
            (least, most), _ = MEANINGS[name]
            is_in_range = all(least <= value <= most for value in quantiles)
            require(
                quantiles and is_in_range and list(quantiles) == sorted(quantiles),
                f"{name} must be a list of numbers, lowest first, within {least} to {most}.",
            )

    def draw(self, draws: Draws) -> dict[str, float]:
        return {name: _draw(quantiles, draws) for name, quantiles in msgspec.structs.asdict(self).items()}

    def to_toml(self) -> str:
        lines = [
            HEADING,
            "# Each list holds evenly spaced quantiles. One that is left out has its default.",
        ]
        for name, quantiles in msgspec.structs.asdict(self).items():
            lines += ["", f"# {MEANINGS[name][1]}", f"{name} = {list(quantiles)}"]
        return "\n".join(lines) + "\n"


def _draw(quantiles: Quantiles, draws: Draws) -> float:
    if len(quantiles) == 1:
        return quantiles[0]
    place = draws.uniform(0, len(quantiles) - 1)
    below = int(place)
    low, high = quantiles[below], quantiles[min(below + 1, len(quantiles) - 1)]
    return low + (high - low) * (place - below)


def load_camera(path: str | os.PathLike[str]) -> CameraRanges:
    """The ranges in a TOML file."""
    path = user_path(path)
    try:
        return msgspec.convert(tomllib.loads(path.read_text("utf-8-sig")), CameraRanges)
    except (OSError, ValueError, RecursionError, PlapError) as error:
        raise PlapError(f"Cannot use the camera in {path}: {error}") from error
