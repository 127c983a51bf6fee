"""What only a real GPU can show. Each test holds it against the CPU."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lca
from datasets_on_disk import noise
from lca.settings import METHODS

pytestmark = pytest.mark.gpu
backbones = pytest.mark.parametrize("backbone", ["tiny_sam", "tiny_sam2"])


def first_loss(run):
    return EventAccumulator(str(run)).Reload().Scalars("loss/total")[0].value


@backbones
@pytest.mark.parametrize("method", [name for name, method in METHODS.items() if not method.detects])
def test_training_has_the_cpus_loss(request, gpu, demo, quick, backbone, method):
    options = quick | {"backbone": request.getfixturevalue(backbone), "method": method}
    on_cpu = lca.train(demo[0], out="cpu", **options)
    on_gpu = lca.train(demo[0], out="gpu", **options | {"device": gpu, "precision": "auto", "workers": 2})
    assert first_loss(on_gpu) == pytest.approx(first_loss(on_cpu), rel=0.05)
    assert all(weight.isfinite().all() for weight in load_file(on_gpu / "last.safetensors").values())


@pytest.mark.parametrize("family", ["detr", "rf_detr"])
def test_a_detector_has_the_cpus_loss(gpu, demo, tiny_detector, family):
    options = {"method": "detector", "detector": tiny_detector(family), "steps": 2}
    on_cpu = lca.train(demo[0], out="cpu", device="cpu", precision="float32", **options)
    on_gpu = lca.train(demo[0], out="gpu", device=gpu, workers=2, **options)
    assert first_loss(on_gpu) == pytest.approx(first_loss(on_cpu), rel=0.1)
    assert 0 <= lca.evaluate(demo[1], detector=on_gpu, boxes_only=True, device=gpu).result("gpu").box_ap <= 1


def test_compiled_training_has_the_eager_loss(gpu, demo, quick):
    torch.compiler.reset()
    options = quick | {"device": gpu, "steps": 1}
    eager, compiled = (lca.train(demo[0], out=str(own), compile=own, **options) for own in (False, True))
    assert first_loss(compiled) == pytest.approx(first_loss(eager), rel=0.01)


@backbones
def test_scores_and_masks_are_the_cpus(request, gpu, demo, trained, backbone):
    run = trained("night", backbone=request.getfixturevalue(backbone))
    ious, logits = [], []
    for device in ("cpu", gpu):
        evaluation = lca.evaluate(demo[1], run, device=device, precision="float32")
        ious.append(evaluation.instances["iou"].to_numpy().mean())
        predictor = lca.load(run, device=device, precision="float32")
        predictor.set_image(noise())
        logits.append(predictor.predict(box=np.array([4, 4, 30, 20]))[2])
    assert ious[1] == pytest.approx(ious[0], abs=0.005)
    np.testing.assert_allclose(*logits, atol=0.02 * np.abs(logits[0]).max())
