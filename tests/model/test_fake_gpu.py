"""Every forward pass on fake CUDA tensors, which catch a tensor on the wrong device or of the wrong type."""

import numpy as np
import pytest
import torch

import lca.evaluation.evaluate
import lca.inference.predict
import lca.training.train
from datasets_on_disk import generated, noise
from fake_cuda import CUDA, fake_cuda
from lca.checkpoint import read_checkpoint
from lca.hardware import Hardware
from lca.settings import METHODS
from lca.training import trainer

pytestmark = pytest.mark.filterwarnings("ignore:.*(pin_memory|GradScaler)")
backbones = pytest.mark.parametrize("backbone", ["tiny_sam", "tiny_sam2"])


def test_the_fake_gpu_refuses_a_tensor_that_was_left_on_the_cpu():
    with fake_cuda(torch.bfloat16), pytest.raises(RuntimeError, match="device"):
        torch.ones(3, device=CUDA) + torch.ones(3)


@backbones
@pytest.mark.parametrize("method", [name for name, method in METHODS.items() if not method.detects])
def test_training_and_validating(request, demo, quick, monkeypatch, backbone, method):
    losses = []
    # A backward pass needs a driver, and there are no values to save.
    monkeypatch.setattr(trainer.Optimizer, "step", lambda self, loss, step: losses.append(loss))
    for name in ("save", "save_state"):
        monkeypatch.setattr(trainer.RunFolder, name, lambda *_, **__: None)
    held_out = generated("demo", None, split="val", limit=1)
    options = quick | {"backbone": request.getfixturevalue(backbone), "steps": 1 if method != "night" else 3}
    with fake_cuda(torch.float16 if method == "lca" else torch.bfloat16) as calls, torch.no_grad():
        lca.train(demo[0], val_shards=held_out if method == "lca" else None, method=method, **options)
    assert {(loss.device, loss.dtype, loss.shape) for loss in losses} == {(CUDA, torch.float32, ())}
    assert "scaled_dot_product_attention" in calls


@backbones
@pytest.mark.parametrize("protocol", ["standard", "paper"])
def test_evaluating(request, demo, trained, backbone, protocol):
    run = trained("night", backbone=request.getfixturevalue(backbone))
    with fake_cuda(torch.bfloat16):
        evaluation = lca.evaluate(demo[1], run, limit=1, severity="clean", protocol=protocol, ap=True)
    assert evaluation.settings["hardware"] == "a fake GPU, bfloat16" and evaluation.result("night").instances


@backbones
def test_predicting(request, trained, backbone):
    run = trained("night", backbone=request.getfixturevalue(backbone))
    with fake_cuda(torch.bfloat16):
        predictor = lca.load(run)
        made = [
            lca.predict(noise(), model=predictor, overwrite=True, **prompt).masks
            for prompt in ({"box": [4, 4, 30, 20]}, {"point": [[9, 9], [20, 20]]})
        ]
        predictor.set_image(noise())
        masks, _, logits = predictor.predict(np.array([[9, 9]]), np.array([1]), mask_input=np.zeros((1, 32, 32)))
    assert predictor.device == CUDA and made == [1, 2] and (masks.shape, logits.shape) == ((3, 32, 48), (3, 32, 32))


@pytest.mark.parametrize("family", ["rf_detr"])
def test_detecting(trained_detector, family):
    """A detector's loss matches boxes by their values, so only its forward pass can run without any."""
    run = read_checkpoint(trained_detector(family))
    with fake_cuda(torch.bfloat16), torch.no_grad():
        outputs = run.load_detector(Hardware(CUDA, torch.bfloat16)).candidates(torch.zeros(1, 3, 128, 128, device=CUDA))
    assert [(part.device, part.dtype) for part in outputs] == [(CUDA, torch.float32)] * 2 + [(CUDA, torch.int64)]
