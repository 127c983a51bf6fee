"""The types that new features build on: a placement, targets, an addition and a source format."""

import re
import sys
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import lca
import plap
from datasets_on_disk import noise, save_image
from lca import settings
from lca.data.targets import Targets, labels_of
from lca.evaluation.iou import IouScorer
from lca.evaluation.samples import Scoring
from lca.evaluation.scoring import score_models
from lca.hardware import choose_hardware
from lca.modeling.additions import catalogue
from lca.modeling.backbones.loading import load_backbone
from lca.modeling.placement import Framing, Placement
from lca.modeling.segmenter import Segmenter
from lca.modeling.windows import Window
from lca.protocols import STANDARD
from plap.lighting import operations
from plap.pictures.masks import Rle
from plap.sources import formats

CPU = choose_hardware("cpu", "float32")
MASK = np.zeros((32, 48), bool)
MASK[10:20, 12:44] = True
CROP = Placement(source=Window(8, 8, 16, 24), target=Window(16, 32, 64, 96), canvas=128)


def test_a_crop_lies_where_its_placement_says():
    canvas = CROP.place(np.dstack([MASK * np.uint8(255)] * 3))
    assert Rle.from_mask(canvas[3].numpy()).box == (32, 16, 96, 64)
    assert Rle.from_mask(canvas[0].numpy() > 127).box == (48, 24, 80, 40)
    assert CROP.to_canvas([[12, 10], [32, 20]]).tolist() == [[48, 24], [128, 64]]
    assert Rle.from_mask(CROP.coverage(MASK, 64) > 127).box == (24, 12, 40, 20)
    assert Rle.from_mask(CROP.coverage(None, 64)).box == (16, 8, 48, 32)


def test_a_crop_is_scored_within_its_window():
    instances = (plap.Instance("a", Rle.from_mask(MASK)), plap.Instance("b", Rle.from_runs([0, 5, 1531], 32, 48)))
    targets = Targets(size=(32, 48), instances=instances).visible(CROP)
    assert [own.rle.box for own in targets.objects] == [(12, 10, 20, 10)]
    logits = torch.from_numpy(CROP.coverage(MASK, 64) / 255 - 0.5).float()[None, None]
    scorer = IouScorer(targets, CROP, STANDARD, CPU)
    assert scorer.ious(scorer.masks(logits), slice(0, 1)).tolist() == [1]
    assert scorer.run_lengths(logits, scorer.masks(logits)) == [targets.objects[0].rle.counts]


@pytest.mark.parametrize("stretch", [False, True])
def test_a_window_is_framed_as_the_cropped_picture_would_be_and_has_its_own_key(stretch):
    framing, window = Framing(128, 128, stretch), Window(8, 8, 16, 24)
    placement = framing.placement((32, 48), window)
    assert torch.equal(placement.place(noise()), framing.place(noise()[window.slices]))
    assert len({placement, framing.placement((32, 48), window._replace(left=9)), framing.placement((32, 48))}) == 3


def first_object_only(sample):
    return replace(labels_of(sample), instances=sample.instances[:1])


def test_scores_follow_the_targets_and_not_the_labels(demo, tiny_sam):
    model = Segmenter(load_backbone(tiny_sam, 128, CPU))
    scoring = Scoring(plap.open_shards(demo[1]), model.backbone.framing(), severities=[], kinds=["box"])
    every, first = (
        score_models({"stock": model}, own, [0, 1], CPU).to_pandas()
        for own in (scoring, replace(scoring, targets_of=first_object_only))
    )
    assert first["iou"].tolist() == pytest.approx(every.query("instance == 0")["iou"].tolist(), abs=1e-3)
    assert len(every) > len(first) == 2


@pytest.fixture
def examples(monkeypatch):
    """The code of docs/extending.md, as the module that its table rows name."""
    module = ModuleType("examples")
    monkeypatch.setitem(sys.modules, "examples", module)
    page = (Path(__file__).parents[2] / "docs/extending.md").read_text("utf-8")
    exec("\n".join(re.findall(r"(?s)```python\n(.*?)```", page)), vars(module))
    return module


def test_an_addition_is_one_class_and_one_row(examples, demo, quick, monkeypatch):
    monkeypatch.setitem(catalogue.ADDITIONS, "shift", examples.Shift)
    monkeypatch.setitem(settings.METHODS, "shift", settings.Method(("shift",)))
    run = lca.train(demo[0], method="shift", **quick)
    assert load_file(run / "best.safetensors")["shift.offset"].any()
    assert lca.evaluate(demo[1], run, limit=2, report="report.html").result("shift").gain != 0
    with pytest.raises(plap.PlapError, match="No stock layer"):
        lca.export(run, format="sam", out="sam")


def test_a_source_format_is_one_file_and_one_row(examples, monkeypatch):
    monkeypatch.setitem(formats.FORMATS, "numpy", formats.Format("examples:open_numpy"))
    np.save(save_image("leaves/a.jpg").with_suffix(".npy"), MASK)
    (sample,) = plap.generate("numpy", root="leaves", workers=1)["train"]
    assert np.array_equal(sample.objects[0].mask(), MASK) and len(sample.variants) == 3
    with pytest.raises(plap.PlapError, match="--crowds would have no effect"):
        plap.generate("numpy", crowds="keep")


def test_a_tone_operation_is_one_function_and_two_rows(examples, monkeypatch):
    monkeypatch.setitem(operations.TONES, "lift_blacks", examples.lift_blacks)
    monkeypatch.setitem(operations.PARAMETERS, "lift_blacks", {"amount": (0, 1)})
    Path("mine.toml").write_text("[levels.faded]\nmax_operations = 1\noperations.lift_blacks.amount = [0.2, 0.2]")
    recipe = plap.sample_recipe(plap.load_levels("mine.toml"), "faded", 0, "a")
    assert np.array_equal(plap.render(noise(), recipe), np.round(51 + 0.8 * noise()))
