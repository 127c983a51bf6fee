"""`plap calibrate`: fit the `camera` level to a user's own night pictures, and show real beside simulated."""

import logging
import os
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from plap.errors import require
from plap.files import OutputFile, user_path
from plap.lighting.calibration import Parameters, fit_picture, ranges_of
from plap.lighting.camera_ranges import HEADING, CameraRanges
from plap.lighting.levels import load_levels
from plap.lighting.measurement import LEAST_SIDE, measure_noise, measure_tones
from plap.lighting.recipes import sample_recipe
from plap.lighting.render import render
from plap.pictures.codecs import Pixels
from plap.pictures.overlay import shrink
from plap.pictures.reading import ReadOptions
from plap.pictures.sheets import TILE, SheetFile, Tile
from plap.progress import Progress, silent
from plap.sources.shots import Shot, Shots

log = logging.getLogger("plap")

MOST_PICTURES = 100
LEAST_PICTURES = 10
MOST_LUMA = 90
_ROWS = 6
_TITLES = ("real", "simulated", "real: the centre, lifted", "simulated: the centre, lifted")


@dataclass(frozen=True)
class Calibration:
    """It stands for its TOML file wherever a path is wanted, as in `plap.generate(..., camera=calibration)`."""

    path: Path
    sheet: Path
    ranges: CameraRanges
    pictures: int

    def __fspath__(self) -> str:
        return str(self.path)


def calibrate(
    photos: str | os.PathLike[str],
    *,
    out: str | Path = "camera.toml",
    sheet: str | Path | None = None,
    day: str | os.PathLike[str] | None = None,
    white_level: int | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Calibration:
    """`photos` is a folder, a photograph or a video. `day` holds scenes for the sheet, and plays no part in the fit."""
    out = user_path(out)
    require(out.suffix == ".toml", f"Name the ranges .toml, not {out.name}.")
    ranges_file = OutputFile(out, "an earlier calibration", _is_calibration)
    require(overwrite or not out.exists(), f"{out} exists, and may have been edited. Pass --overwrite to replace it.")
    sheet_file = SheetFile(sheet or out.with_suffix(".png"), "plap calibrate", "an earlier calibration's sheet")
    options = ReadOptions(white_level=white_level)
    night_shots = Shots(user_path(photos), MOST_PICTURES, options, skip_bad)
    scenes = [shot.pixels for shot in Shots(user_path(day), _ROWS, options, skip_bad)] if day else []

    fits, shown = _fit(night_shots, progress)
    require(
        fits,
        f"{photos} holds no dark picture: each has a median luma over {MOST_LUMA}, or a side under {LEAST_SIDE} px.",
    )
    if len(fits) < LEAST_PICTURES:
        log.warning("The ranges rest on only %d of your pictures, so they may be too narrow.", len(fits))
    ranges = ranges_of(fits)
    scenes = [scene for scene in scenes if min(scene.shape[:2]) >= LEAST_SIDE]
    rows = _rows(shown, scenes or [_stand_in(shot.pixels) for shot in shown], ranges)
    return Calibration(ranges_file.save(ranges.to_toml().encode()), sheet_file.save(_TITLES, rows), ranges, len(fits))


def _is_calibration(path: Path) -> bool:
    return path.read_text("utf-8-sig").startswith(HEADING)


def _fit(shots: Shots, progress: Progress) -> tuple[list[Parameters], list[Shot]]:
    """Each dark shot's parameters, and a few of those shots for the sheet, darkest first."""
    fits: list[Parameters] = []
    shown: list[Shot] = []
    left_out = 0
    for done, shot in enumerate(shots, 1):
        if min(shot.pixels.shape[:2]) >= LEAST_SIDE and measure_tones(shot.pixels).median <= MOST_LUMA:
            fits.append(fit_picture(shot.pixels, shot.jpeg_quality))
            if len(shown) < _ROWS * done / len(shots):
                shown.append(shot)
        else:
            left_out += 1
        progress("Measuring", done, len(shots))
    if fits and left_out:
        log.warning("Left out as not dark, or too small to measure: %d of the pictures.", left_out)
    return fits, sorted(shown, key=lambda shot: measure_tones(shot.pixels).median)


def _stand_in(night: Pixels) -> Pixels:
    """Something like the scene by day: the picture without its noise and its cast, and with its shadows lifted."""
    smooth = np.asarray(Image.fromarray(night).filter(ImageFilter.GaussianBlur(1.5)), np.float32) + 0.5
    balanced = smooth / smooth.mean((0, 1))
    return (130 * np.sqrt(balanced)).clip(0, 255).astype(np.uint8)


def _rows(real: list[Shot], scenes: list[Pixels], ranges: CameraRanges) -> list[list[Tile]]:
    """Darkest first on both sides, so that like stands beside like."""
    levels = load_levels()
    # The draws are spread over the range of luma, which so few random ones would not be.
    lumas = np.quantile(ranges.luma, (np.arange(len(real)) + 0.5) / len(real))
    rows = []
    for number, (shot, scene, luma) in enumerate(zip(real, cycle(scenes), lumas.tolist(), strict=False)):
        recipe = sample_recipe(levels, "camera", 0, "sheet", number, ranges)
        recipe["operations"][0]["luma"] = luma
        simulated = replace(shot, name="", pixels=render(scene, recipe))
        rows.append([_whole(shot), _whole(simulated), _centre(shot.pixels), _centre(simulated.pixels)])
    return rows


def _whole(shot: Shot) -> Tile:
    return shrink(shot.pixels, TILE), f"median luma {measure_tones(shot.pixels).median:.1f}  {shot.name}"


def _centre(pixels: Pixels) -> Tile:
    """At twice its size and lifted to a mean of 90, so that the noise shows."""
    height, width = TILE // 3, TILE // 2
    top, left = max(0, len(pixels) - height) // 2, max(0, pixels.shape[1] - width) // 2
    centre = pixels[top : top + height, left : left + width]
    lifted = (centre * (90 / max(centre.mean(), 1))).clip(0, 255).astype(np.uint8)
    return lifted.repeat(2, 0).repeat(2, 1), f"noise {measure_noise(pixels).luma.mean():.1f}"
