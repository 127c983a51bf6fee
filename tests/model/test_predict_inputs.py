"""Boxes, ids and pictures as detectors, labelling tools and Python programs hand them over."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import lca
import plap
from datasets_on_disk import coco_document, noise, save_export, save_image, save_json
from lca.inference import segmenting
from plap import PlapError
from plap.pictures.masks import Rle

BOX = [4, 6, 34, 26]


def output():
    return json.loads(Path("predictions/annotations/instances_default.json").read_text())


@pytest.fixture
def predict(trained, monkeypatch):
    """With a model that answers each box with exactly that box, so that the output shows what it was asked."""

    def boxes_as_masks(viewer, boxes, clicks=(), progress=None):
        masks = np.zeros((len(boxes), *viewer.size), bool)
        for mask, (left, top, right, bottom) in zip(masks, np.round(boxes).astype(int), strict=True):
            mask[top:bottom, left:right] = True
        return [(Rle.from_mask(mask), 1.0) for mask in masks]

    monkeypatch.setattr(segmenting, "segment_prompts", boxes_as_masks)
    return lambda *images, **options: lca.predict(*images, model=trained(), overwrite=True, **options)


def boxes_by_file():
    names = {image["id"]: image["file_name"] for image in output()["images"]}
    return {names[own["image_id"]]: own["bbox"] for own in output()["annotations"]}


def detection(image_id, category_id=1, **fields):
    return {"image_id": image_id, "category_id": category_id, "bbox": [image_id, 2, 9, 9], "score": 0.9} | fields


def test_stems_are_not_taken_for_an_annotation_files_ids(predict):
    save_export(coco_document(["0003.png", "0001.png", "0002.png"]))
    options = {"boxes": "found.json", "annotations": "export/labels.json"}
    wanted = {f"000{number}.png": [number, 2, 9, 9] for number in (1, 2, 3)}

    save_json("found.json", [detection(number, file_name=f"000{number}.png") for number in (1, 2, 3)])
    predict(**options)
    assert boxes_by_file() == wanted
    save_json("found.json", [detection(number) for number in (1, 2, 3)])
    with pytest.raises(PlapError, match="--image-ids stems"):
        predict(**options)
    predict(**options, image_ids="stems")
    assert boxes_by_file() == wanted


@pytest.mark.parametrize(("given", "written"), [([18, 1, 3, 2], [18, 1, 3, 2]), ([10, 0, 2], [11, 1, 3])])
def test_a_detectors_category_ids_are_kept_unless_cvat_would_lose_one(predict, given, written):
    save_image("photos/7.jpg")
    predict("photos", boxes=save_json("found.json", [detection(7, own) for own in given]))
    names = {own["id"]: own["name"] for own in output()["categories"]}
    assert [own["category_id"] for own in output()["annotations"]] == written
    assert [names[own] for own in written] == list(map(str, given))


def test_detections_on_other_images_are_counted(predict):
    save_image("photos/7.jpg")
    made = predict("photos", boxes=save_json("found.json", [detection(7), detection(8), detection(8)]))
    assert (made.masks, made.dropped) == (1, {"detection on an unknown image": 2})


@pytest.mark.parametrize(("rotation", "around"), [(0, [14, 14, 20, 4]), (90, [22, 6, 4, 20]), (60.0, [17, 6, 14, 20])])
def test_a_rotated_box_prompts_with_the_box_around_it(predict, rotation, around):
    save_export(coco_document(segmentation=[], bbox=[14, 14, 20, 4], attributes={"rotation": rotation}))
    predict(boxes="export/labels.json")
    assert boxes_by_file() == {"a.jpg": around}


@pytest.mark.parametrize(
    ("bbox", "message"),
    [([0.1, 0.2, 0.5, 0.5], "from 0 to 1"), ([1, 2, "nan", 9], "not four numbers"), ([1, 2, 9, 9, 45], "not four")],
)
def test_boxes_that_would_be_misread_are_refused(predict, bbox, message):
    save_export(coco_document(segmentation=[], bbox=bbox))
    with pytest.raises(PlapError, match=message):
        predict(boxes="export/labels.json")


def test_a_box_without_a_mask_is_named_with_the_reason(predict, cli, trained):
    save_export(coco_document(segmentation=[], bbox=[5.1, 6, 0.2, 9]))
    (note,) = predict(boxes="export/labels.json").without_mask
    assert note.startswith("a.jpg, thing, box 5.1,6,5.3,15: at 0.5×24.0 px") and "too small" in note
    assert note in cli("lca predict --boxes export/labels.json --overwrite --model", trained())


@pytest.mark.parametrize("box", [BOX, [BOX], np.array(BOX), np.array([BOX], np.float32), torch.tensor([BOX])])
def test_boxes_may_be_arrays(predict, box):
    predict(save_image("a.png"), box=box)
    assert boxes_by_file() == {"a.png": [4, 6, 30, 20]}


def test_images_may_be_arrays_pil_images_and_lists(predict):
    paths = [save_image(f"{folder}/a.png", noise()) for folder in ("north", "south")]
    for images, count in ((noise(), 1), (Image.open(paths[0]), 1), (paths, 2), ([str(paths[0]), noise()], 2)):
        assert predict(images, box=BOX).masks == count
        stored = [Image.open(f"predictions/images/{own['file_name']}") for own in output()["images"]]
        assert np.array_equal(stored, [noise()] * count)
    with pytest.raises(PlapError, match="uint8"):
        predict(noise() / 255, box=BOX)


def test_twelve_bits_need_their_white_level(predict):
    path = save_image("a.tif", (noise()[..., 0] * 16.06).round().astype(np.uint16))
    with pytest.raises(PlapError, match="--white-level"):
        predict(path, box=BOX)
    predict(path, box=BOX, white_level=4095)
    assert np.array_equal(np.asarray(Image.open("predictions/images/a.png"))[..., 0], noise()[..., 0])


@pytest.mark.parametrize("size", [(600, 1), (1, 600)])
@pytest.mark.parametrize("backbone", ["tiny_sam", "tiny_sam2"])
def test_a_very_thin_image(request, backbone, size):
    predictor = lca.load(backbone=request.getfixturevalue(backbone), image_size=128)
    made = lca.predict(noise(0, *size), model=predictor, box=[0, 0, *size])
    assert made.masks + len(made.without_mask) == 1
    predictor.set_image(noise(0, *size))
    assert predictor.predict(point_coords=[[0, 0]], point_labels=[1])[0].shape == (3, *size[::-1])


def test_several_boxes_give_a_mask_each(trained):
    predictor = lca.load(trained())
    predictor.set_image(Image.fromarray(noise()))
    boxes = np.array([BOX, [1, 1, 9, 9], [20, 5, 40, 30], [0, 0, 48, 32]])
    together = predictor.predict(box=boxes, multimask_output=False)
    assert [part.shape for part in together] == [(4, 1, 32, 48), (4, 1), (4, 1, 32, 32)]
    for row, box in enumerate(boxes):
        for batched, alone in zip(together, predictor.predict(box=box, multimask_output=False), strict=True):
            assert np.array_equal(batched[row], alone)
    assert predictor.predict(box=boxes[:0])[0].shape == (0, 3, 32, 48)
    with pytest.raises(PlapError, match="first axis"):
        predictor.predict([[1, 1]], [1], boxes)


def test_each_calls_result_feeds_the_next(quick):
    sets = plap.generate("demo", limit=6, val_fraction=0.3, workers=1)
    assert plap.verify(sets["val"]).samples == plap.inspect(sets["val"]).counts.samples == 2
    assert plap.preview(sets["val"]).exists() and lca.measure_quality(sets["val"], fid=False, limit=1)
    run = lca.train(sets, val_shards=sets["val"], **quick)
    assert lca.train([sets["train"]], val_shards=sets, **quick) == run
    assert lca.evaluate(sets, run, severity=3).distinct("condition") == ["clean", "severe"]
    made = lca.predict(sets["val"][0].image, model=lca.load(run), box=[0, 0, 200, 200])
    assert plap.inspect(plap.generate("coco", root=made, out="again")).counts.instances == made.masks
    with pytest.raises(PlapError, match="Choose one"):
        plap.inspect(sets)


@pytest.mark.parametrize(
    ("command", "option"),
    [
        ("lca train --shards x --method decoder --blocks 2", "--blocks"),
        ("lca train --shards x --method decoder --adapter-lr 1e-3", "--adapter-lr"),
        ("lca train --shards x --method lca --decoder-lr 1e-3", "--decoder-lr"),
        ("lca train --shards x --distillation-weight 2", "--distillation-weight"),
        ("lca predict export --box 1,1,9,9 --min-score 0.3", "--min-score"),
        ("lca predict export --annotations export/labels.json", "--annotations"),
        ("lca predict --boxes export/labels.json --min-score 0.3", "--min-score"),
        ("lca predict --boxes export/labels.json --annotations export/labels.json", "--annotations"),
        ("lca predict --boxes export/labels.json --category weed", "--category"),
        ("lca evaluate --shards set --image-ids stems", "--image-ids"),
        ("lca reproduce --shards set --val-shards set --tables 4 --results x.json", "--results"),
        ("plap generate --dataset folder --root export --crowds keep", "--crowds"),
        ("plap generate --dataset folder --root export --exif-masks stored", "--exif-masks"),
        ("plap generate --dataset demo --root export", "--root"),
        ("plap generate --dataset demo --workers 2 --scheduler x", "--workers"),
        ("plap ingest-unity solo --order-over steps", "--order-over"),
        ("plap quality set --no-fid --inception x", "--inception"),
        ("plap preview set --id a --count 2", "--count"),
    ],
)
def test_an_option_that_would_be_ignored_is_refused(cli, command, option):
    plap.generate("coco", root=save_export(coco_document(bbox=[1, 1, 9, 9])), severity=1, out="set")
    assert f"{option} would have no effect" in cli(command, status=1)


@pytest.mark.parametrize("prompt", [{"box": [0.1, 0.1, 1.003, 0.9]}, {"point": [0.5, 0.5]}])
def test_prompts_from_0_to_1_are_refused(predict, prompt):
    with pytest.raises(PlapError, match="not from 0 to 1"):
        predict(noise(), **prompt)
