import json
from pathlib import Path

import numpy as np
import pytest

import plap
from datasets_on_disk import save_json
from plap import PlapError
from unity_captures import LEVELS, metric, picture, playing, save_solo
from unity_tools import ingest_unity, write_rig


def ingest(captures="solo", **options):
    return ingest_unity(captures, out="out", workers=1, **options)["train"]


def steps_of(sample, viewpoint=0):
    """Each level's step, told from its pixels."""
    pictures = {"reference": sample.image, **{own.severity: own.image for own in sample.variants}}
    return {
        level: next(step for step in range(5) if np.array_equal(own.pixels(), picture(viewpoint, step)[..., :3]))
        for level, own in pictures.items()
    }


IN_ORDER = {level: step for step, level in enumerate(LEVELS)}


def test_moving_objects_give_no_pairs_and_the_near_misses_are_shown(cli):
    save_solo(moving=True)
    output = cli("plap ingest-unity solo --order reference,mild,moderate,severe", status=1)
    assert "step000/camera and solo/sequence00000/step001/camera: 1.30% of the pixels differ" in output


@pytest.mark.parametrize(
    "change", [{"position": [9, 9, 9]}, {"rotation": [0, 1, 0, 0]}, {"projection": "Isometric"}, {"matrix": [2] * 9}]
)
def test_equal_masks_under_another_camera_do_not_pair(change):
    save_solo(sequences=1, steps=2, edit=lambda frame, _, step: step and frame["captures"][0].update(change))
    with pytest.raises(PlapError, match="no lighting pairs"):
        ingest(order="reference,mild")


def test_levels_are_never_guessed(cli):
    save_solo(edit=lambda frame, _, step: frame.update(metrics=[metric("mood", step)]))
    output = cli("plap ingest-unity solo", status=1)
    assert all(text in output for text in ("2 viewpoints", "4 frames: solo/sequence00001", "--order", "are: mood"))


def test_order_runs_over_the_steps():
    save_solo(steps=5)
    assert steps_of(ingest(order="severe,skip,reference,fog,1")[0]) == {
        "severe": 0,
        "reference": 2,
        "fog": 3,
        "mild": 4,
    }


def test_order_runs_over_the_captures():
    folders = [save_solo(f"{level}/solo", steps=1, first_light=step) for step, level in enumerate(LEVELS)]
    shards = ingest(folders, order=LEVELS)
    assert shards[1].id == "reference/solo/sequence00001/step000/camera" and steps_of(shards[1], 10) == IN_ORDER


def test_order_runs_over_sequences_of_one_step():
    def one_viewpoint(frame, sequence, step):
        frame["captures"][0]["position"] = [0, 0, 0]

    save_solo(sequences=2, steps=1, edit=one_viewpoint)
    (sample,) = ingest(order="reference,mild")
    assert np.array_equal(sample.variants[0].image.pixels(), picture(10, 0)[..., :3])


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("mood", lambda step: step),
        ("mood", lambda step: [LEVELS[step].title()]),
        ("mood.light.level", lambda step: [{"light": {"level": LEVELS[step]}, "other": 1}]),
        ("mood.level", lambda step: json.dumps({"level": step, "other": 1})),
    ],
)
def test_a_metric_field_gives_the_level(field, value):
    save_solo(edit=lambda frame, _, step: frame.update(metrics=[metric("mood", value(3 - step))]))
    assert steps_of(ingest(level_field=field)[0]) == {level: 3 - step for level, step in IN_ORDER.items()}
    with pytest.raises(PlapError, match="The metrics are:\n  mood"):
        ingest(level_field="moon")


@pytest.mark.parametrize("told_by", ["metric", "option", "folder"])
def test_a_rigs_configs_give_the_levels_and_are_kept(told_by):
    rig, _ = write_rig(2, out="solo" if told_by == "folder" else "rig")
    save_solo(edit=playing(rig) if told_by == "metric" else None)
    sample = ingest(lighting=rig if told_by == "option" else None)[1]
    configs = json.loads(rig.read_text())["configs"]
    assert steps_of(sample, 10) == IN_ORDER
    kept = [sample.metadata["lighting"], *(variant.lighting for variant in sample.variants)]
    assert [(own["lights"], own["exposure"]) for own in kept] == [
        (own["lights"], own["exposure"]) for own in configs[4:]
    ]


def test_a_sidecar_may_name_files():
    save_solo(sequences=1, steps=2)
    configs = [{"file": "sequence.0\\step1.camera.png", "level": "reference"}, {"file": "step0.camera.png", "level": 3}]
    assert steps_of(ingest(lighting=save_json("own.json", configs))[0]) == {"reference": 1, "severe": 0}


@pytest.mark.parametrize("mask_frame_has_picture", [False, True])
def test_masks_rendered_once_serve_a_stated_viewpoint(mask_frame_has_picture):
    def edit(frame, sequence, step):
        if step:
            del frame["captures"][0]["annotations"]
        else:
            frame["metrics"] = [metric("scenario_iteration", sequence + 7)]
            frame["captures"][0].update({} if mask_frame_has_picture else {"filename": None})

    save_solo(steps=5, edit=edit)
    order = ["skip"] * mask_frame_has_picture + LEVELS
    with pytest.raises(PlapError, match="--viewpoint-field"):
        ingest(order=order)
    sample = ingest(order=order, viewpoint_field="scenario_iteration")[1]
    assert len(sample.instances) == 3 and steps_of(sample, 10) == {level: step + 1 for level, step in IN_ORDER.items()}


def test_incomplete_viewpoints_are_reported(cli):
    save_solo(sequences=3)
    for name in ("sequence.1/step1", "sequence.2/step0"):
        Path(f"solo/{name}.frame_data.json").unlink()
    output = cli("plap ingest-unity solo --order reference,mild,moderate,severe --out out")
    assert "sequence00001/step000/camera lacks mild" in output and "lacks reference" in output
    assert "3 × frame without a partner" in output
    assert steps_of(plap.open_shards("out")[1], 10) == {"reference": 0, "moderate": 2, "severe": 3}


def test_splits_are_by_scene():
    rig, _ = write_rig(6)
    save_solo(sequences=6, edit=playing(rig, scenes=("flat", "loft", "barn")))
    sets = ingest_unity("solo", val_fraction=0.3, out="out", workers=1)
    train, val = ({sample.metadata["scene"] for sample in sets[side]} for side in ("train", "val"))
    assert (len(train), len(val), len(train | val)) == (2, 1, 3)


def test_two_cameras_go_through_every_command(cli, demo, tiny_sam):
    rig, _ = write_rig(2)
    save_solo(cameras=("camera", "camera_0"), edit=playing(rig))
    assert "4 mild, 4 moderate, 4 severe" in cli("plap ingest-unity solo --out out")
    assert "intact: 4 images" in cli("plap verify out --redraw --workers 1")
    cli("plap preview out")
    for run, sets in (("alone", ["out"]), ("together", ["out", demo[0]])):
        output = cli(f"lca train --image-size 128 --steps 2 --out {run} --backbone", tiny_sam, "--shards", *sets)
        assert f"on {4 + 6 * (run == 'together')} images" in output
    cli("lca evaluate --shards out --model alone together --json scores.json")
    rows = json.loads(Path("scores.json").read_text())["results"]
    assert {row["condition"] for row in rows} == {"clean", *LEVELS[1:]} and len(rows) == 4 * 4 * 3


def test_an_order_that_fits_both_captures_and_steps_must_say_which():
    folders = [save_solo(name, sequences=1, steps=2, first_light=2 * n) for n, name in enumerate(("solo", "solo_1"))]
    with pytest.raises(PlapError, match="--order-over"):
        ingest(folders, order="reference,severe")
    for over, steps in (("steps", [1, 3]), ("captures", [2, 3])):
        (sample,) = ingest(folders, order="reference,severe", order_over=over, overwrite=True)
        assert np.array_equal([own.image.pixels() for own in sample.variants], [picture(0, n)[..., :3] for n in steps])


@pytest.mark.parametrize(
    ("order", "message"), [(LEVELS[:3], "4 frames, and --order has 3"), (LEVELS[::-1], "contradicts")]
)
def test_an_order_that_would_mislabel_is_refused(order, message):
    save_solo(edit=playing(write_rig(2)[0]))
    Path("solo/sequence.0/step0.frame_data.json").unlink()
    with pytest.raises(PlapError, match=message):
        ingest(order=order)


def test_a_scene_named_before_the_first_capture_holds_against_any_grouping():
    def edit(frame, sequence, step):
        if not step:
            frame.update(captures=[], metrics=[metric("room", sequence // 3)])

    save_solo(sequences=6, steps=3, edit=edit)
    options = {"order": "reference,mild", "scene_field": "room", "val_fraction": 0.5, "group_by": r"sequence\d+"}
    sets = ingest_unity("solo", workers=1, **options)
    assert sorted([sample.metadata["scene"] for sample in own] for own in sets.values()) == [["0"] * 3, ["1"] * 3]
