"""Meta's weights, from Hugging Face, on COCO photographs from $PLAP_TEST_DATA."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from segment_anything import SamPredictor

import lca
from datasets_on_disk import generated
from lca.hardware import choose_hardware
from lca.inference import onnx_graphs
from lca.inference.predictor import load_segmenter
from lca.modeling.backbones.sam_weights import read_sam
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
    assert all(onnx_graphs.agreement(model, framing, Path("onnx"), pixels) >= 0.99 for pixels in photographs)


def test_float16_skips_none_of_the_first_steps(demo, monkeypatch):
    scales, step = [], Optimizer.step

    def recording(self, loss, number):
        step(self, loss, number)
        scales.append(self.scaler.get_scale())

    monkeypatch.setattr(Optimizer, "step", recording)
    lca.train(demo[0], method="decoder", precision="float16", steps=3, batch_size=1, instances=1, image_size=128)
    assert scales == [2**10] * 3
