import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from plap import load_levels, render, sample_recipe
from plap.lighting.operations import to_linear, to_srgb

LEVELS = load_levels()


def operation(severity, seed, **changes):
    return sample_recipe(LEVELS, severity, seed, "a")["operations"][0] | changes


@given(st.integers())
def test_night_draws_the_benchmarks_constants(seed):
    op = operation("night", seed)
    assert 1.9 <= op["red_gain"] <= 2.4 and 1.5 <= op["blue_gain"] <= 1.9
    assert 10 <= op["ratio"] <= 100 and 3.5 <= op["shot_gain"] <= 14
    assert 1 <= op["camera_gain"] <= op["ratio"]
    assert np.log(op["read_sigma"]) == pytest.approx(0.6771 * np.log(op["shot_gain"]) + 1.5122, abs=1e-4)


def test_nights_ratio_is_log_uniform():
    ratios = np.log10([operation("night", seed)["ratio"] for seed in range(1000)])
    assert stats.kstest(ratios, stats.uniform(1, 1).cdf).pvalue > 0.01


@pytest.mark.parametrize("value", [0, 20, 110, 255])
@pytest.mark.parametrize("changes", [{}, {"ratio": 10, "shot_gain": 3.5}, {"read_sigma": 0, "ratio": 100}])
def test_night_has_the_distribution_of_the_plain_sensor_model(value, changes):
    op, random = operation("night", value, **changes, camera_gain=8), np.random.RandomState(0)
    pixels = np.full((200, 200, 3), value, np.uint8)
    gains = np.array([op["red_gain"], 1, op["blue_gain"]])
    signal = to_linear(pixels / 255) / gains * 15871 / op["ratio"]
    signal = op["shot_gain"] * random.poisson(signal / op["shot_gain"]) + random.normal(
        0, op["read_sigma"], pixels.shape
    )
    plain = np.round(255 * to_srgb(np.clip(signal / 15871 * gains * op["camera_gain"], 0, 1)))
    ours = render(pixels, {"operations": [op]})
    for channel in range(3):
        assert stats.ks_2samp(ours[..., channel].ravel(), plain[..., channel].ravel()).statistic < 0.015


@given(st.integers())
def test_dusk_takes_one_and_a_half_to_six_stops(seed):
    assert 1.5 <= round(np.log2(operation("dusk", seed)["ratio"]), 4) <= 6


PLAIN_DUSK = {
    "ambient": 1,
    "glare": 0,
    "denoise": 0,
    "jpeg_quality": 100,
    "cast": [1, 1, 1],
    "ratio": 16,
    "camera_gain": 16,
}


def dusk(**changes):
    grey = np.full((128, 128, 3), 120, np.uint8)
    return render(grey, {"operations": [operation("dusk", 0, **PLAIN_DUSK | changes)]}).astype(float)


def test_demosaicing_correlates_dusks_noise_and_denoising_lessens_it():
    def neighbours(image):
        return np.corrcoef(image[:, 1:].mean(2).ravel(), image[:, :-1].mean(2).ravel())[0, 1]

    assert neighbours(dusk(demosaic=1)) > 0.4 > 0.05 > abs(neighbours(dusk(demosaic=0)))
    assert dusk(demosaic=0, denoise=1).std() < 0.5 * dusk(demosaic=0).std()
    assert dusk(ratio=3, camera_gain=3).mean() == pytest.approx(120, abs=2)


def test_dusk_has_uneven_light_casts_and_glare():
    pool = dusk(ambient=0.25, pool_x=0, pool_y=0, pool_radius=0.3)
    assert pool[:16, :16].mean() > pool[-16:, -16:].mean() + 30
    red, _, blue = dusk(cast=[1.5, 0.8, 0.2]).mean((0, 1))
    assert red > blue + 60
    assert dusk(glare=2, glare_x=0.5, glare_y=0.5, glare_radius=0.05)[62:66, 62:66].mean() > 245
