import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from pycocotools.coco import COCO
from segment_anything import SamPredictor

import lca
from datasets_on_disk import coco_document, files_in, generated, noise, save_export, save_image, save_json
from lca.hardware import choose_hardware
from lca.inference.box_files import open_export, upright_boxes
from lca.inference.exports import sam_graphs
from lca.inference.predictor import load_segmenter
from lca.modeling.backbones.sam_weights import read_sam
from lca.settings import PredictSettings
from plap.pictures.headers import turn_upright
from plap.pictures.masks import Rle

BOXES = coco_document(["a.jpg", "b.jpg"], segmentation=[], bbox=[4, 6, 30, 20])


def predicted():
    return COCO("predictions/annotations/instances_default.json")


def expected(run, path, **prompt):
    from PIL import Image

    predictor = lca.load(run)
    predictor.set_image(np.asarray(Image.open(path)))
    masks, scores, _ = predictor.predict(
        **{name: np.array(own) for name, own in prompt.items()}, multimask_output="box" not in prompt
    )
    return masks[scores.argmax()]


def test_a_box_only_export_becomes_masks_that_generate_accepts(cli, trained):
    save_export(BOXES)
    assert "2 masks on 2 images" in cli("lca predict --boxes export/labels.json --model", trained())
    sample = generated(root="predictions")[1]
    assert sample.instances[0].category == "thing" and Path("predictions/overlays/b.jpg").exists()
    assert np.array_equal(sample.instances[0].mask(), expected(trained(), "export/b.jpg", box=[4, 6, 34, 26]))
    assert "model-labelled" in predicted().dataset["info"]["description"]


@pytest.mark.parametrize("with_annotations", [False, True])
def test_a_detectors_results_are_boxes_too(trained, with_annotations):
    save_export(coco_document(["0001.jpg", "0002.jpg"]))
    detections = [{"image_id": 2, "category_id": 1, "bbox": [4, 6, 30, 20], "score": score} for score in (0.9, 0.1)]
    where = {"annotations": "export/labels.json"} if with_annotations else {"images": "export"}
    made = lca.predict(boxes=save_json("found.json", detections), model=trained(), min_score=0.5, **where)
    (annotation,) = predicted().dataset["annotations"]
    assert (annotation["image_id"], annotation["score"], made.dropped) == (2, 0.9, {"box below --min-score": 1})
    assert predicted().cats[1]["name"] == ("thing" if with_annotations else "1")


@pytest.mark.parametrize("orientation", range(2, 9))
def test_boxes_turn_with_their_photograph(orientation):
    save_image(save_export(BOXES) / "a.jpg", noise(), orientation)
    item = open_export(
        Path("export/labels.json"), None, PredictSettings(boxes="labels.json", exif_masks="stored")
    ).items[0]
    mask = np.zeros((32, 48), bool)
    mask[6:26, 4:34] = True
    x, y, width, height = Rle.from_mask(turn_upright(mask, orientation)).box
    assert upright_boxes(item, item.header())[0] == [x, y, x + width, y + height]


@pytest.mark.parametrize(
    ("words", "prompt"),
    [
        ("--box 4,6,34,26", {"box": [4, 6, 34, 26]}),
        ("--point 9,12", {"point_coords": [[9, 12]], "point_labels": [1]}),
        ("--box 4,6,34,26 --point 9,12,0", {"box": [4, 6, 34, 26], "point_coords": [[9, 12]], "point_labels": [0]}),
    ],
)
def test_boxes_and_points_on_one_image(cli, trained, words, prompt):
    cli(f"lca predict {save_image('a.png')} {words} --category weed --model", trained())
    coco = predicted()
    assert np.array_equal(coco.annToMask(coco.anns[1]), expected(trained(), "a.png", **prompt))
    assert coco.cats[coco.anns[1]["category_id"]]["name"] == "weed"


def test_without_a_prompt_everything_is_segmented(trained):
    lenient = {"points_per_side": 2, "min_score": -9, "min_stability": 0}  # A tiny model is never sure.
    save_image("photos/in/a.jpg")
    for _ in range(2):  # its own output is not an input
        assert lca.predict(".", model=trained(), overwrite=True, **lenient).images == 1
    assert predicted().anns and predicted().imgs[1]["file_name"] == "photos/in/a.jpg"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("export --box 1,1,9,9", "--overwrite"),
        ("export --out export", "files to be read"),
        ("export --box 900,1,990,9 --overwrite", "outside the image"),
        ("--boxes predictions/annotations/instances_default.json --overwrite", "files to be read"),
        ("export/a.jpg --out notes --overwrite", "other files"),
        ("export --box 9,9,1,1", "X0 < X1"),
        ("export --point 900,9 --out new", "outside the image"),
        ("export --point 1,1,0", "Background points need"),
        ("nowhere", "does not exist"),
    ],
)
def test_predict_refuses_and_loses_nothing(cli, trained, words, message):
    save_json("notes/mine.json", {})
    lca.predict(save_export(BOXES), box=[[1, 1, 9, 9]], model=trained())
    before = [files_in(folder) for folder in ("predictions", "export", "notes")]
    assert message in cli(f"lca predict {words} --model", trained(), status=1)
    assert [files_in(folder) for folder in ("predictions", "export", "notes")] == before


@pytest.mark.parametrize(("backbone", "method"), [("tiny_sam", "night"), ("tiny_sam2", "lca+decoder")])
def test_onnx_agrees_with_pytorch_in_portrait_and_landscape(request, cli, trained, backbone, method):
    run = trained(method, backbone=request.getfixturevalue(backbone))
    cli("lca export --format onnx --out onnx", run)
    model, framing = load_segmenter(run, None, None, choose_hardware("cpu", "float32"))
    for size in ((90, 61), (61, 90)):
        assert sam_graphs.agreement(model, framing, Path("onnx"), noise(0, *size)) >= 0.99
    stock, _ = load_segmenter(None, request.getfixturevalue(backbone), 128, choose_hardware("cpu", "float32"))
    assert sam_graphs.agreement(stock, framing, Path("onnx")) < 0.99  # so the check can fail

    names = [own.name for own in onnxruntime.InferenceSession("onnx/decoder.onnx").get_inputs()]
    sams_own = ["image_embeddings", "point_coords", "point_labels", "mask_input", "has_mask_input", "orig_im_size"]
    assert [name for name in names if "high_res" not in name] == sams_own
    assert json.loads(Path("onnx/preprocessing.json").read_text())["size"] == 128
    assert str(Path(lca.__file__).parent).encode() not in b"".join(files_in("onnx").values())


def test_a_decoder_only_run_is_a_stock_checkpoint(cli, trained):
    run = trained("decoder", image_size=256)
    cli("lca export --format sam --out sam", run)
    assert "image_encoder.pos_embed" in torch.load("sam/sam.pth", weights_only=True)
    logits = []
    for predictor in (SamPredictor(read_sam(Path("sam/sam.pth"))), lca.load(run, precision="float32")):
        predictor.set_image(noise())
        logits.append(predictor.predict(box=np.array([4, 6, 34, 26]))[2])
    np.testing.assert_allclose(*logits, atol=2e-4)
    assert "--overwrite" in cli("lca export --format sam --out sam", run, status=1)


def test_an_adapter_cannot_be_merged(cli, trained):
    assert "gates depend on the image" in cli("lca export --format sam --out sam", trained(), status=1)
    assert not files_in("sam")
