"""Meta's weights, from Hugging Face, on COCO photographs from $PLAP_TEST_DATA."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from segment_anything import SamPredictor
from torchvision.ops import box_iou, masks_to_boxes

import lca
from datasets_on_disk import generated
from lca.hardware import choose_hardware
from lca.inference.exports import sam_graphs
from lca.inference.predictor import load_segmenter
from lca.modeling.backbones.sam_weights import read_sam
from lca.modeling.detector.pretrained import Pretrained
from lca.training.optimizer import Optimizer
from references import transformers_logits

pytestmark = pytest.mark.real

CLICK = {"point_coords": np.array([[250, 240]]), "point_labels": np.array([1])}
BOX = {"box": np.array([100, 120, 380, 400])}


@pytest.fixture(scope="module")
def photographs(real_data):
    """A landscape and a portrait."""
    pictures = [Image.open(path) for path in sorted((real_data / "coco/val2017").iterdir())]
    return [
        np.array(next(own for own in pictures if own.size == size).convert("RGB")) for size in ((640, 480), (480, 640))
    ]


def iou(first, second):
    return ((first & second).sum((1, 2)) / (first | second).sum((1, 2))).min()


def test_we_match_sam_predictor_at_full_size(photographs):
    ours = lca.load(precision="float32")
    backbone = ours.model.image_encoder.backbone
    assert backbone.stock_size == 93_735_472
    stock = SamPredictor(read_sam(backbone.path))
    for pixels in photographs:
        for predictor in (ours, stock):
            predictor.set_image(pixels)
        np.testing.assert_allclose(ours.get_image_embedding().cpu(), stock.get_image_embedding(), atol=1e-3)
        for prompt in (CLICK, BOX, CLICK | BOX):
            found, expected = (own.predict(**prompt) for own in (ours, stock))
            assert iou(found[0], expected[0]) > 0.999
            np.testing.assert_allclose(found[1], expected[1], atol=1e-3)


def test_we_match_transformers_sam2_at_full_size(photographs):
    ours = lca.load(backbone="sam2.1-tiny", precision="float32")
    for pixels in photographs:
        ours.set_image(pixels)
        for prompt, multimask in ((CLICK, True), (BOX, False)):
            _, scores, logits = ours.predict(**prompt, multimask_output=multimask)
            expected, expected_scores = transformers_logits(
                "facebook/sam2.1-hiera-tiny", pixels, 1024, prompt, multimask
            )
            assert iou(logits > 0, expected > 0) > 0.99
            np.testing.assert_allclose(scores, expected_scores, atol=0.01)


def test_real_sam_trains_labels_boxes_and_exports(cli, real_data, photographs):
    for split in ("train", "val"):
        generated(root=real_data / "coco", split=split, severity=3, limit=24, out=split)
    run = lca.train("train", image_size=224, steps=20, batch_size=2)
    assert lca.evaluate("val", run, prompt="box").result("lca+decoder", "severe", "box").gain_interval[0] > 0

    cli(
        "lca predict --model",
        run,
        "--boxes",
        real_data / "exports/roboflow_apples_boxes_only/test/_annotations.coco.json",
    )
    assert generated(root="predictions").manifest.counts.instances == 28

    lca.export(run, format="onnx", out="onnx")
    model, framing = load_segmenter(run, None, None, choose_hardware("cpu", "float32"))
    assert all(sam_graphs.agreement(model, framing, Path("onnx"), pixels) >= 0.99 for pixels in photographs)


def test_float16_skips_none_of_the_first_steps(demo, monkeypatch):
    scales, step = [], Optimizer.step

    def recording(self, loss, number):
        step(self, loss, number)
        scales.append(self.scaler.get_scale())

    monkeypatch.setattr(Optimizer, "step", recording)
    lca.train(demo[0], method="decoder", precision="float16", steps=3, batch_size=1, instances=1, image_size=128)
    assert scales == [2**10] * 3


@pytest.mark.parametrize(("backbone", "family"), [("sam2.1-tiny", "Sam2"), ("sam-vit-base", "Sam")])
def test_a_merged_night_run_gives_our_masks_in_transformers_alone(real_data, backbone, family):
    generated(root=real_data / "coco", split="train", severity="camera", limit=4)
    run = lca.train("out", method="night", backbone=backbone, steps=3, batch_size=1, adapter_lr=2e-3)
    lca.export(run, format="transformers", out="tuned")
    dark = np.array(Image.open(real_data / "dark-pairs/tune/dark/477.png").convert("RGB"))
    boxes = [[160, 165, 275, 245], [355, 65, 470, 200]]
    ours = lca.load(run, precision="float32")
    ours.set_image(lca.brighten(dark))
    expected = ours.predict(box=np.array(boxes), multimask_output=False)[0][:, 0]

    model, report = getattr(transformers, f"{family}Model").from_pretrained("tuned", output_loading_info=True)
    processor = getattr(transformers, f"{family}Processor").from_pretrained("tuned")
    lifted = runpy.run_path("tuned/brighten.py")["brighten"](dark)
    inputs = processor(images=lifted, input_boxes=[boxes], return_tensors="pt")
    with torch.no_grad():
        logits = model(**inputs, multimask_output=False).pred_masks
    sizes = [inputs[name] for name in ("original_sizes", "reshaped_input_sizes") if name in inputs]
    (masks,) = processor.post_process_masks(logits, *sizes)
    assert not report["missing_keys"] and iou(masks[:, 0].numpy(), expected) > 0.98


def test_brightening_lifts_real_dark_shots_and_spares_daylight_and_lamps(real_data):
    def share_changed(folder):
        pictures = [np.array(Image.open(path).convert("RGB")) for path in (real_data / folder).iterdir()]
        return np.mean([not np.array_equal(lca.brighten(pixels), pixels) for pixels in pictures])

    assert share_changed("dark-pairs/tune/dark") > 0.9
    assert share_changed("coco/train2017") < 0.02 and share_changed("street/night-tune/images") < 0.25


def test_detr_gives_the_boxes_of_transformers_and_keeps_them_in_the_dark(photographs):
    finder, pixels = lca.load_detector(backbone="sam2.1-tiny", image_size=512), photographs[0]
    pretrained = Pretrained.read("detr-resnet-50")
    with torch.no_grad():
        outputs = pretrained.model(**pretrained.processor(images=pixels, return_tensors="pt"))
    (expected,) = pretrained.processor.post_process_object_detection(outputs, 0.98, [pixels.shape[:2]])
    found, dark = finder(pixels), finder(pixels // 12)
    assert len(expected["labels"]) >= 2
    for own, least_iou in ((found, 0.9), (dark, 0.6)):
        ious, nearest = box_iou(expected["boxes"], torch.from_numpy(own.xyxy)).max(1)
        assert ious.min() > least_iou and own.class_id[nearest].tolist() == expected["labels"].tolist()
    assert box_iou(masks_to_boxes(torch.from_numpy(found.mask[:1])), torch.from_numpy(found.xyxy[:1])) > 0.7
