"""Brightening, the teacher, and the share of a loss that is recovered."""

import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import lca
import plap
from datasets_on_disk import generated, noise, save_image, scene
from lca.evaluation import evaluate, teacher
from lca.evaluation.summary import summarise
from lca.hardware import choose_hardware
from lca.modeling.exposure import brighten_canvases, curve_of, tone_curve
from lca.modeling.placement import Framing
from plap import PlapError
from plap.pictures.masks import Rle

DAY = scene(0)
DARK = DAY // 12
BOX = [60, 40, 220, 200]


def test_a_dark_picture_is_lifted_and_then_counts_as_well_exposed():
    lifted = lca.brighten(DARK)
    assert DARK.mean() < 15 and 90 < lifted.mean() < 140 and np.mean(lifted == 255) < 0.02
    assert np.array_equal(lca.brighten(lifted), lifted)


def test_daylight_and_a_night_with_lamps_are_left_alone():
    street = DARK.copy()
    street[:30, :30] = 255
    for pixels in (DAY, street):
        assert np.array_equal(lca.brighten(pixels), pixels)


def test_a_few_hot_pixels_do_not_stop_brightening():
    hot = DARK.copy()
    hot[::40, ::40] = 255
    assert lca.brighten(hot).mean() == pytest.approx(lca.brighten(DARK).mean(), rel=0.1)


@given(st.integers(0, 255), st.integers(1, 30), st.integers(1, 30))
def test_the_curve_never_darkens_or_reverses_and_keeps_black(largest, width, height):
    pixels = (noise(0, width, height) * (largest / 255)).astype(np.uint8)
    curve = tone_curve(torch.tensor(pixels).permute(2, 0, 1))
    assert curve[0] == 0 and curve[-1] == 255 and (curve.diff() >= 0).all() and (curve >= torch.arange(256)).all()


def test_a_large_noisy_photograph_gets_the_curve_that_its_canvas_gets():
    photo = np.random.RandomState(0).normal(4, 3, (1500, 4096, 3)).clip(0).astype(np.uint8)
    photo[:, 2000:] += 12
    canvas = Framing(1024, 1024, False).place(photo)
    assert curve_of(photo)[:16].tolist() == pytest.approx(tone_curve(canvas[:3], canvas[3])[:16].tolist(), abs=12)


def test_padding_does_not_count_as_darkness():
    wide = np.full((20, 200, 3), 120, np.uint8)
    canvases = torch.stack([Framing(128, 128, False).place(pixels) for pixels in (wide, wide // 12)])
    day, night = brighten_canvases(canvases)
    assert torch.equal(day, canvases[0]) and night[0, 0, 0] == pytest.approx(115, abs=30) and not night[:, 20:].any()


def test_predict_brightens_by_default_and_load_as_the_run_was_trained(tiny_sam, trained, cli):
    def logits(pixels, run=None, **options):
        predictor = lca.load(run, backbone=tiny_sam, image_size=128, precision="float32", **options)
        predictor.set_image(pixels)
        return predictor.predict(box=BOX)[2]

    for run, by_default in ((None, False), (trained("decoder"), False), (trained("night"), True)):
        assert np.array_equal(logits(DARK, run), logits(DARK, run, brighten=by_default))
        assert not np.allclose(logits(DARK, run), logits(DARK, run, brighten=not by_default), atol=1e-3)
        assert np.array_equal(logits(DAY, run, brighten=True), logits(DAY, run, brighten=False))

    def score(model=None, **options):
        made = lca.predict(DARK, model=model, box=BOX, overwrite=True, **options)
        return json.loads(made.annotations.read_text())["annotations"][0]["score"]

    options = {"backbone": tiny_sam, "image_size": 128}
    assert score(**options) == score(lca.load(brighten=True, **options)) != score(brighten=False, **options)
    with pytest.raises(PlapError, match=r"^brighten would have no effect"):
        score(lca.load(**options), brighten=False)


def test_only_an_evaluation_with_dark_pictures_has_the_brightened_row(tiny_sam, trained):
    Path("dim.toml").write_text("luma = [6]\nlamp_share = [0]\nambient = [1]")
    shards = generated("demo", None, limit=2, split="val", severity="camera", camera="dim.toml")
    options = {"backbone": tiny_sam, "image_size": 128, "precision": "float32", "prompt": "box"}
    evaluation = lca.evaluate(shards, trained("night"), **options)
    assert evaluation.distinct("model") == ["stock", "brightened", "night"]
    assert (
        evaluation.result("brightened", "clean", "box").gain
        == 0
        != evaluation.result("brightened", "camera", "box").gain
    )
    night, brightened = (evaluation.result(name, "camera", "box") for name in ("night", "brightened"))
    assert night.gain_over_brightened == pytest.approx(night.miou - brightened.miou)

    rows = evaluation.instances.to_pandas().query("condition == 'camera' and sample == 0 and instance == 0")
    x, y, width, height = shards[0].objects[0].rle.box
    for name, run in (("brightened", None), ("night", trained("night"))):
        predictor = lca.load(run, backbone=tiny_sam, image_size=128, precision="float32", brighten=True)
        predictor.set_image(shards[0].variants[0].image.pixels())
        _, (score,), _ = predictor.predict(box=[x, y, x + width, y + height], multimask_output=False)
        assert rows.set_index("model")["score"][name] == pytest.approx(score, abs=1e-4)

    assert lca.evaluate(shards, severity="clean", **options).distinct("model") == ["stock"]


def recovered(stock, model):
    """Each model is its clean and dark IoU, around which 40 images scatter."""
    random = np.random.RandomState(0)
    rows = [
        {"model": name, "condition": light, "prompt": "box", "sample": image, "iou": iou + random.normal(0, 0.005)}
        for name, ious in (("stock", stock), ("model", model))
        for light, iou in zip(("clean", "dark"), ious, strict=True)
        for image in range(40)
    ]
    return summarise(pa.Table.from_pylist(rows), ["clean", "dark"])[-1]


@pytest.mark.parametrize(
    ("model", "share"),
    [((0.8, 0.7), 0.5), ((0.9, 0.7), 0), ((0.85, 0.8), 0.75), ((0.6, 0.6), 0), ((0.8, 0.5), -0.5)],
    ids=["robust", "better in any light", "both", "worse by day", "worse at night"],
)
def test_recovered_leaves_out_gains_by_day_and_is_not_raised_by_losses_by_day(model, share):
    result = recovered((0.8, 0.6), model)
    low, high = result.recovered_interval
    assert result.recovered == pytest.approx(share, abs=0.02) and low < result.recovered < high < low + 0.05


def test_nothing_is_recovered_where_nothing_was_lost():
    assert recovered((0.8, 0.801), (0.8, 0.9)).recovered is None


@pytest.fixture
def pairs(monkeypatch):
    """Unlabelled tripod pairs, and thresholds that a tiny random teacher can meet."""
    for name, value in {"LEAST_PREDICTED_IOU": -9, "LEAST_STABILITY": 0, "AREA_SHARES": (0.001, 1)}.items():
        monkeypatch.setattr(teacher, name, value)
    monkeypatch.setattr(teacher, "POINTS_PER_SIDE", 2)
    for seed in range(2):
        save_image(f"bright/{seed}.png", scene(seed))
        save_image(f"dark/{seed}.png", scene(seed) // 12)
    return plap.ingest_pairs("folder", root="bright", variants={"dark": "dark"}, out="pairs", workers=1)


def test_a_teacher_labels_each_picture_once_and_the_scores_are_called_agreement(
    pairs, tiny_sam, tiny_sam2, cli, monkeypatch
):
    labelled, original = [], teacher.confident_masks
    monkeypatch.setattr(teacher, "confident_masks", lambda *given: labelled.append(given[1]) or original(*given))
    command = "lca evaluate --shards pairs --image-size 128 --json a.json --report a.html --backbone"
    printed = cli(command, tiny_sam, "--teacher", tiny_sam2)
    first = Path("a.json").read_text()
    assert "greement" in printed and "model-labelled" in Path("a.html").read_text() and "brightened" in printed
    assert json.loads(first)["settings"]["teacher"] == tiny_sam2.name
    assert len(labelled) == 2 and np.array_equal(labelled[0], DAY)

    next(teacher.labels_folder().glob("*/*.json")).write_text('["cut sho')
    cli(command, tiny_sam, "--teacher", tiny_sam2)
    assert len(labelled) == 3 and Path("a.json").read_text() == first


def test_a_model_may_not_mark_its_own_work(pairs, tiny_sam):
    with pytest.raises(PlapError, match="mark its own work"):
        lca.evaluate(pairs, backbone=tiny_sam, teacher=tiny_sam, image_size=128)


def test_a_teacher_that_finds_nothing_says_so(pairs, tiny_sam, tiny_sam2, monkeypatch):
    monkeypatch.setattr(teacher, "LEAST_PREDICTED_IOU", 9)
    with pytest.raises(PlapError, match="sure of no object"):
        lca.evaluate(pairs, backbone=tiny_sam, teacher=tiny_sam2, image_size=128)


def test_the_teacher_keeps_each_confident_stable_object_once(tiny_sam, monkeypatch):
    """The four quarters of the picture hold a sure object, an unsure one, a faint one and the background."""
    model = lca.load(backbone=tiny_sam, image_size=128).model.image_encoder.segmenter

    def decode(features, prompts):
        logits, ious = torch.full((len(prompts.points), 4, 32, 32), -20.0), torch.zeros(len(prompts.points), 4)
        for row, (column, line) in enumerate((prompts.points[:, 0] // 64).int().tolist()):
            quarter = slice(16 * line + 2, 16 * line + 14), slice(16 * column + 2, 16 * column + 14)
            logit, iou, where = [(20, 0.95, quarter), (20, 0.7, quarter), (0.5, 0.95, quarter), (20, 1, ())][
                2 * line + column
            ]
            logits[row, 2][where], ious[row, 2] = logit, iou
        return logits, ious

    monkeypatch.setattr(model, "decode", decode)
    (found,) = teacher.confident_masks(model, noise(0, 128, 128), choose_hardware("cpu"))
    assert isinstance(found, Rle) and found.box == (8, 8, 48, 48)


def test_the_report_opens_with_what_is_recovered(tiny_sam, trained, monkeypatch):
    shards, original = generated("demo", None, limit=2, split="val", severity="night"), evaluate.score_models

    def with_known_scores(*arguments):
        scores = original(*arguments)
        in_the_dark = {"stock": 0.6, "brightened": 0.65, "night": 0.7}
        ious = [0.8 if row["condition"] == "clean" else in_the_dark[row["model"]] for row in scores.to_pylist()]
        return scores.set_column(scores.schema.get_field_index("iou"), "iou", pa.array(ious, pa.float32()))

    monkeypatch.setattr(evaluate, "score_models", with_known_scores)
    lca.evaluate(shards, trained("night"), prompt="box", report="a.html", json="a.json")
    opening = " ".join(re.sub("<.*?>", "", Path("a.html").read_text()).split()).partition("stock's drop")[0]
    assert "night light costs stock 20.0 points. brightened recovers 25%. night recovers 50%." in opening
    assert json.loads(Path("a.json").read_text())["results"][-1]["recovered"] == pytest.approx(0.5)
