import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import xxhash
from safetensors.torch import save_file
from segment_anything import SamAutomaticMaskGenerator, SamPredictor

import lca
import plap
from datasets_on_disk import noise
from lca.evaluation.samples import Scoring
from lca.modeling.backbones.sam_weights import read_sam
from plap import PlapError
from references import transformers_logits
from tiny_models import save_tiny_sam

shapes = pytest.mark.parametrize("size", [(90, 60), (60, 90)])
CLICKS = {"point_coords": np.array([[20, 30], [50, 10]]), "point_labels": np.array([1, 0])}
BOX = {"box": np.array([5, 8, 50, 55])}


@shapes
@pytest.mark.parametrize("multimask", [False, True])
@pytest.mark.parametrize(
    "prompt", [CLICKS, BOX, CLICKS | BOX, CLICKS | {"mask_input": noise(1, 64, 64).T[:1] / 32 - 4}, {}]
)
def test_it_drops_in_for_sam_predictor(tiny_sam, size, multimask, prompt):
    ours, stock = lca.load(backbone=tiny_sam, image_size=256, precision="float32"), SamPredictor(read_sam(tiny_sam))
    answers = []
    for predictor in (ours, stock):
        predictor.set_image(noise(0, *size), "BGR")
        answers.append(
            [
                *predictor.predict(**prompt, multimask_output=multimask, return_logits=True),
                predictor.get_image_embedding().numpy(),
            ]
        )
    for own, expected in zip(*answers, strict=True):
        assert own.dtype == expected.dtype
        np.testing.assert_allclose(own, expected, atol=2e-4)


@shapes
@pytest.mark.parametrize("multimask", [False, True])
@pytest.mark.parametrize("prompt", [CLICKS, BOX, CLICKS | BOX])
def test_sam2_is_transformers_own(tiny_sam2, size, multimask, prompt):
    predictor = lca.load(backbone=tiny_sam2, image_size=256, precision="float32")
    predictor.set_image(pixels := noise(0, *size))
    _, scores, logits = predictor.predict(**prompt, multimask_output=multimask)
    expected_logits, expected_scores = transformers_logits(tiny_sam2, pixels, 256, prompt, multimask)
    np.testing.assert_allclose(logits, expected_logits, atol=0.01 * np.abs(expected_logits).max())  # another resizer
    np.testing.assert_allclose(scores, expected_scores, atol=1e-3)


def test_the_decoder_runs_in_float32_whatever_the_encoder_does(tiny_sam):
    full, half = (lca.load(backbone=tiny_sam, image_size=128, precision=own) for own in ("float32", "bfloat16"))
    for predictor in (full, half):
        predictor.set_image(noise())
    assert not torch.equal(full.features, half.features)
    half.features = full.features
    np.testing.assert_allclose(half.predict(**BOX)[2], full.predict(**BOX)[2], atol=1e-6)


def generate(model, pixels):
    options = {"points_per_side": 3, "pred_iou_thresh": -9, "stability_score_thresh": 0, "box_nms_thresh": 1}
    masks = SamAutomaticMaskGenerator(model, **options).generate(pixels)
    return np.array([own["segmentation"] for own in sorted(masks, key=lambda own: own["predicted_iou"])])


def test_the_automatic_mask_generator_finds_the_stock_masks(tiny_sam):
    ours = lca.load(backbone=tiny_sam, image_size=256, precision="float32").model.to("cpu")
    assert (generate(ours, noise()) != generate(read_sam(tiny_sam), noise())).mean() < 1e-3


@pytest.mark.parametrize(
    ("backbone", "method"), [("tiny_sam", "lca+decoder"), ("tiny_sam", "night"), ("tiny_sam2", "night")]
)
def test_a_loaded_run_gives_the_masks_that_were_scored(request, demo, trained, backbone, method):
    run = trained(method, backbone=request.getfixturevalue(backbone))
    shards, predictor = plap.open_shards(demo[1]), lca.load(run, precision="float32")
    sample, framing = shards[0], predictor.model.framing
    box = Scoring(shards, framing).object_prompts(sample)[0].box / np.tile(
        framing.placement((sample.height, sample.width)).scale, 2
    )
    rows = lca.evaluate(
        demo[1], run, limit=1, severity="clean", prompt="box", precision="float32"
    ).instances.to_pandas()
    for own, tolerance in ((predictor, 1e-4), (SamPredictor(predictor.model), 0.02)):
        own.set_image(sample.image.pixels())
        (found,), truth = own.predict(box=box, multimask_output=False)[0], sample.objects[0].mask()
        assert (found & truth).sum() / (found | truth).sum() == pytest.approx(
            rows[rows.model == method].iou.iloc[0], abs=tolerance
        )
    assert generate(predictor.model, noise()).shape[1:] == (32, 48)


def test_the_wrong_base_weights_are_refused(trained, tiny_sam):
    with pytest.raises(PlapError, match=r"trained on tiny\.safetensors.*other\.safetensors"):
        lca.load(trained(), backbone=save_tiny_sam(Path("other.safetensors"), seed=1))
    shutil.copy(trained() / "best.safetensors", "alone.safetensors")
    with pytest.raises(PlapError, match="--backbone"):
        lca.load("alone.safetensors")
    assert lca.load("alone.safetensors", backbone=tiny_sam).model.image_encoder.img_size == 128


def format_1(tiny_sam, version=1):
    """A checkpoint as release 0.1.0 lays it out. Later releases must load exactly this."""
    shapes = {"gamma": [], "channel.mlp.0.weight": [16, 64], "channel.mlp.2.weight": [64, 16]}
    shapes |= {
        "spatial.conv.weight": [1, 2, 7, 7],
        "contrast.intensity.weight": [1, 64],
        "contrast.intensity.bias": [1],
    }
    shapes |= {"contrast.refine.weight": [1, 1, 3, 3], "contrast.refine.bias": [1], "reduce.0.weight": [64, 1, 3, 3]}
    shapes |= {"reduce.1.weight": [64], "reduce.1.bias": [64], "pointwise.weight": [64, 64]}
    shapes = {f"adapters.2.{name}": shape for name, shape in shapes.items()}
    front = {"log_gain.0": [32, 6], "log_gain.2": [3, 32], "narrow.0": [48, 96, 1, 1], "narrow.1": [24, 48, 1, 1]}
    convolutions = {"down.0.0": [24, 12], "down.1.0.0": [48, 24], "down.1.1.0": [48, 48], "down.2.0.0": [96, 48]}
    convolutions |= {"down.2.1.0": [96, 96], "up.0.0": [48, 48], "up.1.0": [24, 24], "residual": [12, 24]}
    for name, shape in (front | {name: [*shape, 3, 3] for name, shape in convolutions.items()}).items():
        shapes |= {f"front.{name}.weight": shape, f"front.{name}.bias": shape[:1]}
    tensors = {name: torch.full(shape, 0.01) for name, shape in shapes.items()}
    tensors |= {f"decoder.{name}": tensor for name, tensor in read_sam(tiny_sam).mask_decoder.state_dict().items()}
    digest = xxhash.xxh3_128()
    for name, tensor in sorted(read_sam(tiny_sam).state_dict().items()):
        digest.update(name.encode() + tensor.half().numpy().tobytes())
    description = {
        "format": "plap-lca-checkpoint",
        "version": version,
        "base": {"name": "tiny.safetensors", "digest": digest.hexdigest()},
        "additions": {"blocks": 1, "adapter": "v3", "front": True, "decoder": True},
    } | {"method": "night", "protocol": "standard", "image_size": 160, "step": 5, "steps": 5, "validation_miou": None}
    save_file(tensors, "stored.safetensors", {"lca": json.dumps(description)})
    return tensors


def test_checkpoint_format_1_loads_whole_and_a_newer_one_is_refused(tiny_sam):
    tensors = format_1(tiny_sam)
    torch.testing.assert_close(
        lca.load("stored.safetensors", backbone=tiny_sam).model.image_encoder.segmenter.state_dict(), tensors
    )
    format_1(tiny_sam, version=2)
    with pytest.raises(PlapError, match="Upgrade"):
        lca.load("stored.safetensors", backbone=tiny_sam)
