"""Large pictures, no prompt, video, and jobs that are killed."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO
from segment_anything import SamAutomaticMaskGenerator

import lca
import plap
from datasets_on_disk import files_in, generated, noise, save_image, save_json, save_video, scene
from lca.checkpoint import read_detector
from lca.hardware import choose_hardware
from lca.inference import everything, segmenting
from lca.inference.prompting import segment_prompts
from lca.inference.views import View, Viewer
from lca.modeling.detector.detector import Detector
from lca.modeling.placement import Framing
from lca.modeling.segmenter import Segmenter
from lca.modeling.windows import Boxes, Window, plan_windows, tiles
from lca.settings import TrainSettings
from lca.training.batches import Batches
from lca.training.order import Order
from plap.errors import PlapError
from plap.pictures.masks import Rle, split_label_map
from plap.pictures.video import describe_video

backbones = pytest.mark.parametrize("backbone", ["tiny_sam", "tiny_sam2"])


@pytest.fixture
def sam(tiny_sam):
    return lca.load(backbone=tiny_sam, image_size=128, precision="float32", brighten=True)


def masks_in(predictions):
    return [Rle.from_coco(entry["segmentation"]) for entry in COCO(predictions.annotations).anns.values()]


fractions = st.floats(0, 1)


@given(st.tuples(st.integers(20, 6000), st.integers(20, 6000)), st.lists(st.tuples(*[fractions] * 4), max_size=30))
def test_each_box_is_served_once_by_a_window_that_holds_it(size, drawn):
    starts, shares = np.split(np.reshape(drawn, (-1, 4)), 2, axis=1)
    corners = np.hstack([starts, starts + (1 - starts) * shares**4]) * (size[::-1] * 2)
    plan = plan_windows(corners, size, 512)
    assert sorted(row for _, rows in plan for row in rows) == list(range(len(corners)))
    for (top, left, height, width), rows in plan:
        assert 0 <= top <= size[0] - height and 0 <= left <= size[1] - width
        assert (corners[rows, :2] >= [left, top]).all() and (
            corners[rows, 2:] <= [left + width + 1e-6, top + height + 1e-6]
        ).all()


def test_neighbours_share_a_window_and_a_small_picture_has_one():
    corners = np.array([[900, 900, 930, 930], [1000, 1100, 1040, 1130], [3000, 200, 3030, 230], [0, 0, 3000, 2500]])
    plan = plan_windows(corners, (3000, 4000), 512)
    assert [(window.size, rows) for window, rows in plan] == [
        ((320, 320), [2]),
        ((320, 320), [0, 1]),
        ((3000, 4000), [3]),
    ]
    assert plan_windows(corners / 4, (750, 1000), 512) == [((0, 0, 750, 1000), [0, 1, 2, 3])]


@given(st.tuples(st.integers(9, 400), st.integers(9, 400)), st.booleans(), st.integers(0, 99))
def test_a_mask_drawn_where_it_lies_is_the_one_drawn_over_the_whole_picture(size, stretch, seed):
    random = np.random.RandomState(seed)
    logits = torch.full((32, 32), -1.0)
    top, left = random.randint(28, size=2)
    logits[top : top + 9, left : left + 5] += 3 * torch.from_numpy(random.rand(32, 32))[top : top + 9, left : left + 5]
    view = View(Framing(128, 128, stretch).placement(size), (logits,), size)
    expected = view.placement.restore(logits[None, None])[0, 0]
    differs = view.mask(logits, Window(0, 0, 8, 8)).decode() != (expected > 0).numpy()
    assert (expected[differs].abs() < 1e-3).all()


@backbones
def test_part_of_the_logits_equals_that_part_of_all(request, backbone):
    predictor = lca.load(backbone=request.getfixturevalue(backbone), image_size=128, precision="float32")
    viewer, prompts = predictor.viewer(scene()), lca.modeling.segmenter.Prompts(boxes=torch.rand(3, 4) * 99)
    with torch.no_grad():
        features = viewer.view(viewer.whole).features
        attended = viewer.model.attend(features, prompts)
        part, whole = (viewer.model.logits(features, attended, cells) for cells in (Window(1, 2, 3, 5), None))
    torch.testing.assert_close(part, whole[..., 4:16, 8:28])


def test_a_small_object_in_a_large_picture_gets_the_mask_of_its_window(sam):
    pixels, box = scene(0, 1100, 600), np.array([500, 300, 520, 330])
    (((top, left, height, width), _),) = plan_windows(box[None], (600, 1100), 128)
    ((ours, _),) = segment_prompts(sam.viewer(pixels), [box])
    ((alone, _),) = segment_prompts(
        sam.viewer(pixels[top : top + height, left : left + width]), [box - [left, top] * 2]
    )
    assert ours.area and ours == Rle.from_window(alone.decode(), top, left, 600, 1100)


def test_exposure_is_decided_once_for_a_picture(sam, monkeypatch):
    seen, encode = [], Segmenter.encode
    monkeypatch.setattr(Segmenter, "encode", lambda self, canvases: seen.append(canvases) or encode(self, canvases))
    pixels = np.full((600, 1100, 3), 10, np.uint8)
    for lamp in (10, 255):
        pixels[:200] = lamp
        segment_prompts(sam.viewer(pixels), [[500, 500, 520, 520]])
    assert seen[0][0, 0].min() > 100 and seen[1][0, 0].max() == 10


@pytest.fixture
def orchard():
    boxes = [[60 + 200 * place, 80 + 110 * place, 24, 20] for place in range(4)]
    save_image("export/a.png", scene(0, 1100, 600))
    polygons = [[x, y, x + w, y, x + w, y + h, x, y + h] for x, y, w, h in boxes]
    annotations = [
        {"image_id": 1, "category_id": 1, "bbox": box, "segmentation": [own]}
        for box, own in zip(boxes, polygons, strict=True)
    ]
    document = {"images": [{"id": 1, "file_name": "a.png"}], "categories": [{"id": 1, "name": "fruit"}]}
    save_json("export/labels.json", document | {"annotations": annotations})
    return generated()


def test_evaluation_scores_the_masks_that_predict_gives(orchard, sam, tiny_sam):
    evaluation = lca.evaluate(orchard, backbone=tiny_sam, image_size=128, precision="float32", severity="clean")
    masks = masks_in(lca.predict(boxes="export/labels.json", model=sam))
    expected = np.mean([mask.iou(own.rle) for mask, own in zip(masks, orchard[0].objects, strict=True)])
    assert expected > 0 and evaluation.result("stock", prompt="box").miou == pytest.approx(expected, abs=1e-3)


def test_training_sees_the_same_windows(orchard):
    batch = Batches(Order([orchard], np.array([[0, 0]]), TrainSettings(), 1, 8), Framing(128, 128, False))(0)
    assert {key.placement.source.size for key in batch.keys} == {(80, 80)}
    assert len(set(batch.keys)) > 2 and (batch.targets.sum((1, 2)) / 255).tolist() == pytest.approx(
        [480 * (64 / 80) ** 2] * 8, abs=8
    )


@pytest.mark.parametrize("size", [(200, 8000), (3000, 4000), (9000, 1000)])
def test_tiles_cover_the_picture_and_are_never_thin(size):
    covered = np.zeros(size, bool)
    for window in tiles(size, 1333):
        covered[window.slices] = True
        assert min(window.size) >= min(*size, 749)
    assert covered.all()


def test_tiles_find_each_object_once_and_whole(tiny_detr, monkeypatch):
    def squares(self, pixels, min_score):
        """It sees only what is 8 px wide in its input."""
        found = [rle.box for value, rle in split_label_map(pixels[..., 0]).items() if value != 200]
        corners = np.float32([[x, y, x + w, y + h] for x, y, w, h in found if w * 213 / pixels.shape[1] >= 8]).reshape(
            -1, 4
        )
        return Boxes(corners, np.full(len(corners), 0.9, np.float32), np.ones(len(corners), int))

    monkeypatch.setattr(Detector, "detect_in_one_pass", squares)
    pixels = np.full((900, 1200, 3), 200, np.uint8)
    expected = [[10 + 47 * n, 20 + 17 * n, 24 + 47 * n, 34 + 17 * n] for n in range(24)] + [[300, 500, 700, 880]]
    for value, (x0, y0, x1, y1) in enumerate(expected):
        pixels[y0:y1, x0:x1] = value
    found = read_detector(tiny_detr, choose_hardware("cpu")).detect(pixels, 0.5)
    assert sorted(found.corners.tolist()) == sorted(expected)


@backbones
def test_everything_finds_the_masks_of_sams_generator(request, backbone, monkeypatch):
    monkeypatch.setattr(everything, "ALIKE_IN_A_MASK", 2)
    monkeypatch.setattr(everything, "ALIKE_NEARBY", 2)
    predictor = lca.load(backbone=request.getfixturevalue(backbone), image_size=128, precision="float32")
    pixels = scene(0, 128, 128)
    ours = masks_in(lca.predict(pixels, model=predictor, points_per_side=3, min_score=-9, min_stability=0))
    theirs = SamAutomaticMaskGenerator(predictor.model, 3, pred_iou_thresh=0, stability_score_thresh=0).generate(pixels)
    assert len(ours) == len(theirs) > 0
    assert all(own.iou(Rle.from_mask(other["segmentation"])) > 0.99 for own, other in zip(ours, theirs, strict=True))


def test_a_close_call_on_stability_is_decided_as_on_the_drawn_mask():
    view = View(Framing(128, 128, False).placement((60, 90)), (), (60, 90))
    logits = torch.full((32, 32), -9.0)
    logits[15:24, 4:9] = torch.from_numpy(np.random.RandomState(0).uniform(-2, 9, (9, 5)))  # It runs into the padding.
    restored, _, _ = view.at_most_canvas_size.restore_above(-1, logits[: 4 * view.grid.height], view.grid)
    assert everything._stability(restored) == everything._stability(view.placement.restore(logits[None, None])) > 0
    large = View(Framing(128, 128, False).placement((3000, 4000)), (), (3000, 4000))
    assert large.at_most_canvas_size.picture_size == (96, 128)


def test_everything_skips_explained_points_and_shows_progress(sam, monkeypatch):
    clicks, click, shown = [], everything._click, []
    monkeypatch.setattr(everything, "prompts_at_a_time", lambda viewer: 2)
    monkeypatch.setattr(everything, "_click", lambda *given: clicks.extend(given[2]) or click(*given))
    lca.predict(scene(), model=sam, min_score=-9, min_stability=0, progress=lambda *report: shown.append(report))
    assert 0 < len(clicks) < 64 and ("Clicking", 64, 64) in shown


def test_a_video_gives_annotations_and_an_overlay_video(cli, tiny_sam):
    save_video("clip.mp4", [scene(seed, 96, 64) // 8 for seed in range(5)], rotation=90)
    assert "3 images" in cli(f"lca predict clip.mp4 --every 2 --box 5,5,60,90 --image-size 128 --backbone {tiny_sam}")
    names = [sample.id for sample in generated(None, "predictions")]
    assert names == ["clip-000000", "clip-000002", "clip-000004"]
    header, frame_rate, frames = describe_video(Path("predictions/overlays/clip.mp4"))
    assert (header.width, header.height, frame_rate, frames) == (64, 96, 2.5, 3)


def test_a_killed_job_resumes_and_only_under_the_same_settings(sam, monkeypatch):
    for number in range(4):
        save_image(f"photos/{number}.png", noise(number))
    lca.predict("photos", model=sam, box=[4, 4, 30, 20], out="unbroken")

    def stop(stage, done, total):
        if (stage, done) == ("Predicting", 3):
            raise KeyboardInterrupt

    calls = []
    monkeypatch.setattr(segmenting, "segment_prompts", lambda *given: calls.append(1) or segment_prompts(*given))
    for box in ([4, 4, 30, 20], [4, 4, 30, 22]):
        with pytest.raises(KeyboardInterrupt):
            lca.predict("photos", model=sam, box=box, progress=stop)
    lca.predict("photos", model=sam, box=[4, 4, 30, 20])
    assert len(calls) == 3 + 3 + 1 and files_in("predictions") == files_in("unbroken")


def test_every_prompt_is_checked_before_a_model_runs(sam, monkeypatch):
    monkeypatch.setattr(Viewer, "view", None)
    save_image("photos/a.png", scene())
    save_image("photos/z.png")
    with pytest.raises(PlapError, match=r"z\.png is 48×32"):
        lca.predict("photos", model=sam, box=[100, 100, 200, 200])


@pytest.mark.parametrize("is_detectors", [False, True])
def test_yolo_boxes_in_and_polygons_out(sam, is_detectors):
    save_image("set/images/a.png", scene(0, 200, 100))
    Path("set/labels").mkdir()
    Path("set/labels/a.txt").write_text(
        "1 0.5 0.5 0.4 0.6 0.9\n0 0.2 0.2 0.2 0.2 0.1" if is_detectors else "1 0.5 0.5 0.4 0.6"
    )
    Path("set/classes.txt").write_text("cat\ndog")
    given = {"images": "set/images", "min_score": 0.5} if is_detectors else {}
    written = lca.predict(boxes="set", model=sam, format="yolo", **given)
    (expected,) = masks_in(lca.predict(Image.open("set/images/a.png"), box=[60, 20, 140, 80], model=sam, out="coco"))
    shards = generated(None, written)
    (instance,) = shards[0].instances
    assert instance.category == "dog" and instance.rle.iou(expected) > 0.98
    assert "model-labelled" in json.dumps(plap.inspect(shards).credit)
