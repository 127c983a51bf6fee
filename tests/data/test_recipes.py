import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datasets_on_disk import generated, noise
from plap import PlapError, load_levels, render, sample_recipe

LEVELS = load_levels()
NAMES = ["mild", "moderate", "severe"]
CONFLICTS = [{"warm", "cool"}, {"exposure", "brightness"}, {"haze", "contrast"}, {"flare", "haze"}]
NESTED = {  # Table 6: the value that changes nothing, then each level's outer bounds
    "exposure": ("ev", [(0, 0), (-0.3, 0.3), (-0.8, 0.8), (-1.5, 1.5)]),
    "brightness": ("percent", [(0, 0), (-15, 15), (-30, 30), (-45, 45)]),
    "contrast": ("factor", [(1, 1), (0.9, 1.1), (0.75, 1.25), (0.6, 1.4)]),
    "gamma": ("gamma", [(1, 1), (0.85, 1.15), (0.7, 1.3), (0.55, 1.5)]),
}
PLAIN = {
    "warm": ("tint", [(0.03, 0.07), (0.08, 0.14), (0.15, 0.25)]),
    "cool": ("tint", [(0.03, 0.07), (0.08, 0.14), (0.15, 0.25)]),
    "vignette": ("strength", [(0.1, 0.2), (0.2, 0.4), (0.4, 0.65)]),
    "shadow": ("strength", [(0.2, 0.35), (0.35, 0.55), (0.55, 0.75)]),
    "grain": ("sigma", [(0.01, 0.02), (0.02, 0.04), (0.04, 0.07)]),
}


@given(seed=st.integers(), sample_id=st.text(), level=st.integers(1, 3))
def test_recipes_keep_to_their_level(seed, sample_id, level):
    for index in range(20):
        operations = sample_recipe(LEVELS, NAMES[level - 1], seed, sample_id, index)["operations"]
        names = {op["name"] for op in operations}
        assert 1 <= len(operations) == len(names) <= level
        assert not any(pair <= names for pair in CONFLICTS)
        assert level == 3 or not names & {"color_cast", "flare"}
        for op in operations:
            if op["name"] in NESTED:
                key, bounds = NESTED[op["name"]]
                assert bounds[level][0] <= op[key] <= bounds[level][1]
                assert not bounds[level - 1][0] < op[key] < bounds[level - 1][1]
            elif op["name"] in PLAIN:
                key, bounds = PLAIN[op["name"]]
                assert bounds[level - 1][0] <= op[key] <= bounds[level - 1][1]


@given(seed=st.integers(), level=st.integers(1, 3))
def test_every_operation_is_reachable(seed, level):
    recipes = [sample_recipe(LEVELS, NAMES[level - 1], seed, str(n))["operations"] for n in range(200)]
    wanted = {*NESTED, *PLAIN, "haze", *(["color_cast", "flare"] if level == 3 else [])}
    assert {op["name"] for recipe in recipes for op in recipe} == wanted


def test_counts_are_uniform_and_contrast_may_meet_flare():
    recipes = [{op["name"] for op in sample_recipe(LEVELS, "severe", 0, str(n))["operations"]} for n in range(3000)]
    assert all(900 < count < 1100 for count in Counter(map(len, recipes)).values())
    assert any({"contrast", "flare"} <= recipe for recipe in recipes)


@given(seed=st.integers(), severity=st.sampled_from([*NAMES, "dusk", "night"]))
def test_a_stored_recipe_redraws_its_pixels(seed, severity):
    recipe = sample_recipe(LEVELS, severity, seed, "a")
    assert np.array_equal(render(noise(), json.loads(json.dumps(recipe))), render(noise(), recipe))


@pytest.mark.parametrize(
    ("asked", "names"),
    [(None, NAMES), (3, ["severe"]), ("3, 1", ["mild", "severe"]), ("night,Mild,dusk,1", ["mild", "dusk", "night"])],
)
def test_severities_come_mildest_first(asked, names):
    assert LEVELS.resolve(asked) == names


def test_an_unknown_severity_lists_the_choices():
    with pytest.raises(PlapError, match=r"'7'.*3 \(severe\), dusk, night"):
        LEVELS.resolve("1,7")


OWN_LEVELS = """
conflicts = [["gamma", "haze"]]
[levels.fog]
max_operations = 2
operations = { haze = { amount = [0.6, 0.7] }, gamma = { gamma = [[0.5, 0.5], [2, 2]] } }
"""


def test_a_toml_file_replaces_the_levels():
    Path("own.toml").write_text(OWN_LEVELS, "utf-8-sig")
    (sample,) = generated("demo", None, limit=1, levels="own.toml", severity=None, variants=12)
    assert [(variant.severity, variant.index) for variant in sample.variants] == [("fog", n) for n in range(12)]
    assert {tuple(variant.operations) for variant in sample.variants} == {("haze",), ("gamma",)}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("haze = {", "fog = {", "'fog' is not one of"),
        ("amount", "strength", "takes amount"),
        ("[0.6, 0.7]", "[0.7, 0.6]", r"must be \[low, high\]"),
        ("[0.6, 0.7]", "[nan, 1]", r"must be \[low, high\]"),
        ("levels.fog", "levels.night", "reserved"),
        ("max_operations", "most", "unknown field `most`"),
        ("= 2", "2", "line 4"),
    ],
)
def test_a_wrong_levels_file_names_its_fault(old, new, message):
    Path("own.toml").write_text(OWN_LEVELS.replace(old, new))
    with pytest.raises(PlapError, match=message):
        load_levels("own.toml")


def test_a_recipes_severity_may_be_a_number():
    levels = load_levels()
    assert sample_recipe(levels, 3, 0, "a") == sample_recipe(levels, "severe", 0, "a")
    with pytest.raises(PlapError, match="Unknown severity"):
        sample_recipe(levels, "noon", 0, "a")
