"""From dark photographs to the `camera` level's ranges: fit its parameters to each, and keep their quantiles."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from plap.lighting.camera import develop
from plap.lighting.camera_ranges import MEANINGS, CameraRanges
from plap.lighting.measurement import Noise, Tones, measure_motion, measure_noise, measure_tones
from plap.pictures.codecs import Pixels

Parameters = dict[str, float]

_DAYTIME_CONTRAST = 1.6  # A daytime photograph's 95th percentile of luma is about this many times its median.
_STILL_EDGES = 2.0  # A scene's own edges differ in width by about this many pixels, with no motion at all.
_PIPELINES = [
    {"demosaic": demosaic, "denoise": denoise, "sharpen": sharpen}
    for demosaic, (denoise, sharpen) in product((0, 0.5, 1), ((0, 0), (0.4, 0), (0.8, 0), (0.8, 0.6), (1, 0)))
]
_GREY_SPREAD = 0.1  # In a grey picture, only rounding sets the channels apart.
_PATCH = 128
_SCALE_WEIGHTS = np.array([0.5, 0.35, 0.15])  # The coarser the detail, the more of it is the scene and not noise.
_QUANTILES = np.linspace(0.08, 0.92, 5)  # The ends are left out, so that one odd photograph does not set a range.


def fit_picture(pixels: Pixels, jpeg_quality: int) -> Parameters:
    tones = measure_tones(pixels)
    return {
        **_fit_light(tones),
        **_fit_pipeline(measure_noise(pixels), tones.median, jpeg_quality),
        "motion": measure_motion(pixels) - _STILL_EDGES,
        "jpeg_quality": jpeg_quality,
        "saturation": 0 if np.ptp(pixels[::4, ::4], axis=2).mean() < _GREY_SPREAD else 1,
    }


def ranges_of(fits: Sequence[Parameters]) -> CameraRanges:
    ranges = {}
    for name, (widest, _) in MEANINGS.items():
        values = [fit[name] for fit in fits]
        is_one_kind = name == "saturation" and len(set(values)) == 1
        quantiles = np.clip(values[:1] if is_one_kind else np.quantile(values, _QUANTILES), *widest)
        ranges[name] = tuple(float(f"{value:.3g}") for value in quantiles)
    return CameraRanges(**ranges)


def _fit_light(tones: Tones) -> Parameters:
    median = max(tones.median, 0.5)
    black = min(tones.darkest / median - tones.black_share - 0.05, 0.5)
    contrast = max((tones.highlights / median - black) / (1 - black), _DAYTIME_CONTRAST)
    # A picture whose highlights are dim lies wholly in the toe of the camera's curve. Contrast beyond what the toe
    # can explain comes from pools of light.
    steepest_toe = float(np.interp(tones.highlights, [30, 120], [2.8, 1.2]))
    toe = min(math.log(contrast, _DAYTIME_CONTRAST), steepest_toe)
    return {
        "luma": median,
        "toe": toe,
        "black": black,
        "shadow_tint": tones.shadow_tint,
        "red": tones.red,
        "blue": tones.blue,
        "ambient": (_DAYTIME_CONTRAST**toe / contrast) ** 2,
        "lamp_share": tones.burnt_share,
    }


def _fit_pipeline(real: Noise, luma: float, jpeg_quality: int) -> Parameters:
    """Develop a flat patch in each pipeline, and keep the one whose noise comes nearest at every scale."""
    patch = np.full((3, _PATCH, _PATCH), luma, np.float32)

    def fit(pipeline: Parameters) -> tuple[float, Parameters]:
        noise, colour_noise = 1.5 * float(real.luma.min()) + 0.2, 1.0
        for _ in range(4):
            tried = pipeline | {"noise": noise, "colour_noise": colour_noise}
            simulated = measure_noise(develop(patch, jpeg_quality=jpeg_quality, seed=0, **tried))
            luma_gaps, colour_gaps = _gaps(real.luma, simulated.luma), _gaps(real.colour, simulated.colour)
            noise *= math.exp(luma_gaps @ _SCALE_WEIGHTS)
            colour_noise *= math.exp((colour_gaps - luma_gaps) @ _SCALE_WEIGHTS)
        return float((luma_gaps**2 + colour_gaps**2) @ _SCALE_WEIGHTS), tried

    _, best = min(map(fit, _PIPELINES), key=lambda fitted: fitted[0])
    return best


def _gaps(real: np.ndarray, simulated: np.ndarray) -> np.ndarray:
    """Log ratios, with a floor that stands for the rounding to 8 bits."""
    return np.log((real + 0.2) / (simulated + 0.2))
