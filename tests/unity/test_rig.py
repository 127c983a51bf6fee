import json
import re
from pathlib import Path

import tree_sitter
import tree_sitter_c_sharp

from unity_tools import write_rig
from unity_tools.pairing.statements import METRIC
from unity_tools.rig import RANDOMIZER, SUN_LUX


def configs(count, **options):
    return json.loads(write_rig(count, **options)[0].read_text())["configs"]


def test_configs_follow_the_papers_rig():
    ranges = {
        "reference": (45, 60, 5500, 6500, {0}),
        "mild": (15, 35, 4000, 5000, {0, 1}),
        "moderate": (0, 10, 2700, 3500, {2}),
        "severe": (-90, -1, 1800, 2500, {1}),
    }
    rig = configs(60)
    assert [own["level"] for own in rig] == list(ranges) * 60
    assert {json.dumps(own["exposure"]) for own in rig} == {'{"mode": "Fixed", "ev100": 9.0}'}
    for level, (low, high, warmest, coolest, lamps) in ranges.items():
        lights = [own["lights"] for own in rig if own["level"] == level]
        assert {sum(lamp["enabled"] for lamp in own[1:]) for own in lights} == lamps
        for sun, *_ in lights:
            assert low <= sun["rotation"][0] <= high and warmest <= sun["temperature"] <= coolest
            assert level != "mild" or 0.2 <= round(abs(sun["intensity"] / SUN_LUX - 1), 3) <= 0.3


def test_configs_are_seeded_and_never_replaced_unasked(cli):
    assert configs(2, out="a") == configs(5, out="b")[:8] != configs(2, out="c", seed=1)
    assert "exists and differs" in cli("plap unity-rig --out a --seed 1", status=1)
    cli("plap unity-rig --out d")
    assert Path("d", RANDOMIZER.name).exists()


def test_the_randomizer_parses_and_reads_the_fields_we_write():
    source = RANDOMIZER.read_text()
    parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_c_sharp.language()))
    assert not parser.parse(source.encode()).root_node.has_error
    assert parser.parse(source.replace(";", "", 12).encode()).root_node.has_error
    (config, *_), fields = configs(1), set(re.findall(r"public [\w\[\]]+ (\w+);", source))
    assert {*config, *config["exposure"], *config["lights"][0]} - {"sequence", "step"} <= fields
    assert f'"{METRIC}"' in source


def test_the_randomizer_changes_the_lights_only_some_frames_before_a_capture():
    source = RANDOMIZER.read_text()
    assert int(re.search(r"LeastSettlingFrames = (\d+)", source)[1]) >= 2
    assert "settling < LeastSettlingFrames || perceptionCamera.firstCaptureFrame != settling" in source
    steps = ["currentIterationFrame % FramesPerLevel == 0", "Apply(light)", "ShouldCaptureThisFrame", "ReportMetric"]
    assert re.search(".*".join(map(re.escape, steps)), source, re.DOTALL)
