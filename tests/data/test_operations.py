"""Each operation against its textbook formula, written here for whole images and without tables."""

import colorsys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from datasets_on_disk import noise
from plap import PlapError, load_levels, render, sample_recipe
from plap.lighting.operations import PARAMETERS

LEVELS = load_levels()
seeds = st.integers(0, 2**40)


def textbook(image, op):
    height, width, _ = image.shape
    y, x = np.mgrid[:height, :width] + 0.5
    match op["name"]:
        case "exposure":
            light = np.where(image <= 0.04045, image / 12.92, ((image + 0.055) / 1.055) ** 2.4) * 2 ** op["ev"]
            return np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
        case "brightness":
            return image * (1 + op["percent"] / 100)
        case "contrast":
            return (image - image.mean((0, 1))) * op["factor"] + image.mean((0, 1))
        case "gamma":
            return image ** (1 / op["gamma"])
        case "warm":
            return image * [1 + op["tint"], 1, 1 - op["tint"]]
        case "cool":
            return image * [1 - op["tint"], 1, 1 + op["tint"]]
        case "color_cast":
            pure = np.array(colorsys.hls_to_rgb(op["hue"] / 360, 0.5, 1))
            return image * (1 + op["strength"] * (pure - pure.mean()))
        case "haze":
            return image * (1 - op["amount"]) + op["amount"] * np.array([0.82, 0.85, 0.88])
        case "vignette":
            cx, cy = op["x"] * width, op["y"] * height
            farthest = max(
                np.hypot(cx - corner_x, cy - corner_y) for corner_x in (0, width) for corner_y in (0, height)
            )
            return image * (1 - op["strength"] * (np.hypot(x - cx, y - cy) / farthest) ** 2)[..., None]
        case "shadow":
            cos, sin = np.cos(np.radians(op["angle"])), np.sin(np.radians(op["angle"]))
            along = ((x - width / 2) * cos + (y - height / 2) * sin) / (abs(cos) * width + abs(sin) * height)
            t = np.clip((along - op["offset"]) * op["sharpness"] + 0.5, 0, 1)
            return image * (1 - op["strength"] * (3 * t**2 - 2 * t**3))[..., None]
        case "flare":
            distance = np.hypot(x - op["x"] * width, y - op["y"] * height) / (op["radius"] * max(width, height))
            return image + op["strength"] * np.exp(-(distance**2) / 2)[..., None] * [1, 0.96, 0.82]


def expected(pixels, operations):
    image = pixels / 255
    for op in operations:
        image = textbook(image, op).clip(0, 1)
    return image * 255


def draw(name, seed):
    recipes = (sample_recipe(LEVELS, "severe", seed, "image", index) for index in range(1000))
    return next(op for recipe in recipes for op in recipe["operations"] if op["name"] == name)


@pytest.mark.parametrize("name", [name for name in PARAMETERS if name != "grain"])
@given(seed=seeds, width=st.integers(1, 40), height=st.integers(1, 40))
def test_an_operation_is_its_formula_rounded(name, seed, width, height):
    pixels, op = noise(seed % 1000, width, height), draw(name, seed)
    before = pixels.copy()
    out = render(pixels, {"operations": [op]})
    assert out.dtype == np.uint8
    assert np.abs(out - expected(pixels, [op])).max() <= 0.51
    assert np.array_equal(pixels, before)


@given(seed=seeds, severity=st.sampled_from(list(LEVELS.levels)))
def test_a_recipe_is_rounded_only_once(seed, severity):
    operations = [op for op in sample_recipe(LEVELS, severity, seed, "a")["operations"] if op["name"] != "grain"]
    pixels = noise(seed % 1000)
    assert np.abs(render(pixels, {"operations": operations}) - expected(pixels, operations)).max() <= 0.51


def test_grain_is_independent_gaussian_noise():
    grey = np.full((300, 301, 3), 128, np.uint8)
    first, second = (
        render(grey, {"operations": [{"name": "grain", "sigma": 0.06, "seed": n}]}) - 128.0 for n in (1, 2)
    )
    assert abs(first.mean()) < 0.1
    assert first.std() == pytest.approx(0.06 * 255, rel=0.01)
    assert abs(stats.kurtosis(first.ravel())) < 0.05
    for other in (second, *(np.roll(first, 1, axis) for axis in range(3))):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.01


def test_views_and_read_only_arrays_render_like_copies():
    view = noise()[::-1, :, ::-1]
    view.flags.writeable = False
    recipe = {"operations": [draw("vignette", 0)]}
    assert np.array_equal(render(view, recipe), render(view.copy(), recipe))


def test_a_recipe_out_of_order_is_refused():
    with pytest.raises(PlapError, match="in this order"):
        render(noise(), {"operations": [draw("grain", 0), draw("gamma", 0)]})
