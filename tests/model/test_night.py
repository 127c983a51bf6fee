"""The night method: crops, low-rank updates, distillation, and merging into plain weights."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from segment_anything import SamPredictor

import lca
import plap
from datasets_on_disk import generated, scene
from lca import TrainSettings
from lca.hardware import choose_hardware
from lca.modeling.backbones.loading import load_backbone
from lca.modeling.backbones.sam_weights import read_sam
from lca.modeling.placement import Framing
from lca.modeling.segmenter import Segmenter
from lca.training import batches
from lca.training.batches import Batches
from lca.training.crops import MOST_ZOOM, choose_crop
from lca.training.losses import mask_matching_loss
from lca.training.order import Order
from plap import PlapError
from plap.pictures.masks import Rle
from plap.seeding import Draws

SIDES = st.integers(1, 3000)
BOX = [60, 40, 220, 200]


@given(SIDES, SIDES, st.booleans(), st.integers())
def test_a_crop_lies_in_its_picture_and_on_its_canvas(height, width, stretch, seed):
    framing = Framing(1024, 1024, stretch)
    crop = choose_crop((height, width), framing, 224, [], Draws(seed))
    source, target = crop.source, crop.target
    assert (
        0 <= source.top < source.top + source.height <= height
        and 0 <= source.left < source.left + source.width <= width
    )
    assert 1 <= min(target.size) <= max(target.size) <= 224
    if min(height, width) > 300:
        full_scale = framing.placement((height, width)).scale
        assert (full_scale / crop.scale > 0.97).all() and (full_scale / crop.scale < 1.03 * MOST_ZOOM).all()


@given(st.integers(0, 299), st.integers(0, 399), st.integers(1, 400), st.booleans(), st.integers())
def test_a_crop_holds_its_object_whole(top, left, side, stretch, seed):
    mask = np.zeros((300, 400), bool)
    mask[top : top + side, left : left + side] = True
    crop = choose_crop(
        mask.shape, Framing(1024, 1024, stretch), 224, [plap.Instance("a", Rle.from_mask(mask))], Draws(seed)
    )
    assert mask[crop.source.slices].sum() == mask.sum()


@pytest.mark.parametrize("has_object", [False, True])
def test_crops_of_a_large_picture_have_the_scale_of_its_windows(has_object):
    size, framing = (3000, 4000), Framing(1024, 1024, False)
    objects = [plap.Instance("a", Rle.from_window(np.ones((40, 40)), 900, 900, *size))] * has_object
    scales = [choose_crop(size, framing, 224, objects, Draws(seed), in_windows=True).scale[0] for seed in range(40)]
    assert max(scales) > 1.3
    assert min(scales) > 1 if has_object else min(scales) < 0.3


def test_a_crop_is_exposed_as_its_whole_picture_and_some_stay_clean():
    Path("dim.toml").write_text("luma = [6]\nlamp_share = [0]\nambient = [1]")
    shards = generated("demo", None, limit=1, severity="camera", camera="dim.toml")
    settings = TrainSettings(method="night", clean_weight=0.5)
    batch = Batches(Order([shards], np.array([[0, 0]]), settings, 1, 12), Framing(1024, 1024, True), crop_canvas=128)(0)
    lifted = lca.brighten(shards[0].variants[0].image.pixels())
    assert {key.variant for key in batch.keys[12:]} == {None, 0}
    for canvas, key in zip(batch.canvases[12:], batch.keys[12:], strict=True):
        expected = key.placement.place(shards[0].image.pixels() if key.variant is None else lifted)
        assert canvas.float().mean() == pytest.approx(expected.float().mean(), abs=2)


def test_matching_masks_costs_nothing_at_the_teachers_and_as_much_for_a_small_object_as_a_large():
    def masks(side, shift=0):
        logits = torch.full((1, 4, 128, 128), -10.0)
        logits[..., :side, shift : side + shift] = 10
        return logits, torch.full((1, 4), 0.9)

    assert mask_matching_loss(*masks(16), *masks(16), multimask=True) == pytest.approx(0, abs=1e-3)
    small, large = (mask_matching_loss(*masks(side, side // 4), *masks(side), multimask=False) for side in (16, 64))
    assert small > 1 and small == pytest.approx(large, rel=0.05)


@pytest.mark.parametrize("backbone", ["tiny_sam", "tiny_sam2"])
def test_updates_start_at_nothing_fold_exactly_and_leave_the_backbone_alone(request, backbone):
    frozen = load_backbone(request.getfixturevalue(backbone), 128, choose_hardware("cpu", "float32"))
    canvas = frozen.framing().place(scene())[None]
    model, stock = Segmenter(frozen, {"rank": 2}), Segmenter(frozen).encode(canvas)
    torch.testing.assert_close(model.encode(canvas), stock)

    weights = {name: 0.1 * torch.randn_like(tensor) for name, tensor in model.state_dict().items()}
    model.load_state_dict(weights)
    folded = Segmenter.restore(frozen, model.config, weights)
    torch.testing.assert_close(folded.encode(canvas), model.encode(canvas), atol=1e-4, rtol=1e-4)
    assert not torch.allclose(folded.encode(canvas)[0], stock[0], atol=1e-2)
    assert {type(layer) for layer in folded.encoder.modules()} == {type(layer) for layer in frozen.modules()}
    torch.testing.assert_close(Segmenter(frozen).encode(canvas), stock, atol=0, rtol=0)


@pytest.mark.parametrize("method", ["night", "lca+decoder"])
def test_a_run_on_crops_resumes_exactly_and_is_validated_and_used_at_full_size(demo, quick, method):
    options = quick | {"method": method, "image_size": 256, "crop_size": 128, "steps": 2, "val_shards": demo[1]}

    def stop(stage, done, total):
        if (stage, done) == ("Training", 1):
            raise KeyboardInterrupt

    straight = lca.train(demo[0], out="straight", **options)
    with pytest.raises(KeyboardInterrupt):
        lca.train(demo[0], out="resumed", progress=stop, **options)
    resumed = lca.train(demo[0], out="resumed", **options)
    assert (straight / "last.safetensors").read_bytes() == (resumed / "last.safetensors").read_bytes()

    evaluation = lca.evaluate(demo[1], {"run": straight / "last.safetensors"}, precision="float32")
    mean = np.mean([row.miou for row in evaluation.results if row.model == "run"])
    stored = lca.checkpoint.read_checkpoint(straight / "last.safetensors").description
    assert evaluation.settings["image_size"] == 256 and stored.validation_score == pytest.approx(mean, abs=1e-4)


@pytest.mark.parametrize("backbone", ["tiny_sam", "tiny_sam2"])
def test_the_trainer_cuts_crops_at_the_scale_of_the_image_size(request, demo, quick, backbone, monkeypatch):
    windows, original = [], batches.choose_crop
    monkeypatch.setattr(
        batches,
        "choose_crop",
        lambda *given, in_windows: windows.append((given[0], original(*given[:3], [], given[4]))) or windows[-1][1],
    )
    options = {"backbone": request.getfixturevalue(backbone), "image_size": 1024, "steps": 1}
    lca.train(demo[0], method="night", **quick | options)
    assert windows and all(0.21 < max(crop.source.size) / max(size) < 0.22 * MOST_ZOOM for size, crop in windows)


def our_logits(run, pixels):
    predictor = lca.load(run, precision="float32")
    predictor.set_image(pixels)
    return predictor.predict(box=np.array(BOX))[2]


def test_merged_weights_give_our_masks_in_segment_anything(trained):
    run = trained("night", image_size=256)
    lca.export(run, format="sam", out="plain")
    predictor = SamPredictor(read_sam(Path("plain/sam.pth")))
    predictor.set_image(scene())
    assert predictor.predict(box=np.array(BOX))[2] == pytest.approx(our_logits(run, scene()), abs=2e-3)


def test_merged_weights_give_our_masks_in_transformers(trained, tiny_sam2):
    run = trained("night", backbone=tiny_sam2, image_size=256)
    written = lca.export(run, format="transformers", out="plain")
    assert lca.export(run, format="transformers", out="plain", overwrite=True) == written
    assert load_file("plain/model.safetensors").keys() == load_file(tiny_sam2 / "model.safetensors").keys()
    processor = transformers.Sam2Processor.from_pretrained("plain", size={"height": 256, "width": 256}, target_size=256)
    inputs = processor(images=scene(), input_boxes=[[BOX]], return_tensors="pt")

    def logits(folder):
        return transformers.Sam2Model.from_pretrained(folder)(**inputs).pred_masks[0, 0].detach().numpy()

    ours = our_logits(run, scene())
    assert np.abs(logits("plain") - ours).mean() < 0.1 * np.abs(logits(tiny_sam2) - ours).mean()


def test_the_exported_brightening_is_ours_and_needs_none_of_our_code(trained):
    lca.export(trained("night"), format="sam", out="plain")
    dark = scene() // 12
    assert np.array_equal(runpy.run_path("plain/brighten.py")["brighten"](dark), lca.brighten(dark))
    script = "import sys; sys.modules.update(lca=None, plap=None); import brighten"
    subprocess.run([sys.executable, "-B", "-c", script], cwd="plain", check=True)
    assert np.array_equal(
        runpy.run_path("plain/brighten.py")["brighten"](dark[..., ::-1]), lca.brighten(dark)[..., ::-1]
    )
    lca.export(trained("decoder"), format="sam", out="plain", overwrite=True)
    assert [path.name for path in Path("plain").iterdir()] == ["sam.pth"]


def test_an_export_never_replaces_a_published_model(trained, tiny_sam2):
    run = trained("night", backbone=tiny_sam2, image_size=256)
    with pytest.raises(PlapError, match="Choose another"):
        lca.export(run, format="transformers", out=tiny_sam2, overwrite=True)
    with pytest.raises(PlapError, match="Use --format transformers or --format onnx"):
        lca.export(run, format="sam", out="plain")
    with pytest.raises(PlapError, match="lone file"):
        lca.export(trained("night"), format="transformers", out="plain")


def test_the_onnx_encoder_brightens(trained):
    from lca.inference.exports.sam_graphs import agreement
    from lca.inference.predictor import load_segmenter

    run = trained("night")
    lca.export(run, format="onnx", out="onnx")
    model, framing = load_segmenter(run, None, None, choose_hardware("cpu", "float32"))
    assert agreement(model, framing, Path("onnx"), scene() // 12) > 0.99
    model.brightens = False
    assert agreement(model, framing, Path("onnx"), scene() // 12) < 0.99
