"""Named masks from a detector and SAM, and their scores."""

import json
from pathlib import Path

import numpy as np
import pytest
import supervision
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import lca
import plap
from lca.evaluation.average_precision import Tally
from lca.modeling.detector.detector import Detector
from lca.modeling.windows import Boxes
from plap.errors import PlapError
from plap.pictures.masks import Rle


@pytest.fixture
def sam(tiny_sam):
    return {"backbone": tiny_sam, "image_size": 128, "precision": "float32"}


@pytest.fixture
def dark(demo):
    return plap.open_shards(demo[1])[0].image.pixels() // 8


def test_arrays_go_into_supervision_and_equal_the_written_masks(trained_detector, sam, dark):
    finder = lca.load_detector(trained_detector(), **sam)
    found = finder(dark, min_score=0)
    detections = supervision.Detections(**found._asdict())
    assert detections.mask.shape == (12, *dark.shape[:2])
    assert list(detections["class_name"]) == [finder.classes[label] for label in found.class_id]

    written = COCO(lca.predict(dark, detector=finder, min_score=0).annotations)
    kept = detections[found.mask.any((1, 2))]
    assert len(kept) > 0
    for entry, mask, score, name in zip(
        written.anns.values(), kept.mask, kept.confidence, kept["class_name"], strict=True
    ):
        assert np.array_equal(Rle.from_coco(entry["segmentation"]).decode(), mask)
        assert (written.cats[entry["category_id"]]["name"], entry["score"]) == (name, pytest.approx(score, abs=1e-4))


def test_nothing_found_is_empty_arrays(trained_detector, sam, dark):
    found = lca.load_detector(trained_detector(), **sam)(Image.fromarray(dark), min_score=1)
    assert len(supervision.Detections(**found._asdict())) == 0 and found.mask.shape == (0, *dark.shape[:2])


def test_the_detector_sees_the_brightened_picture(tiny_detr, sam, dark):
    lifting, plain = (lca.load_detector(tiny_detr, brighten=brighten, **sam) for brighten in (True, False))
    assert np.array_equal(lifting(dark, min_score=0).xyxy, plain(lca.brighten(dark), min_score=0).xyxy)
    assert not np.array_equal(lifting(dark, min_score=0).xyxy, plain(dark, min_score=0).xyxy)


def test_the_command_keeps_cocos_ids_and_only_the_classes_asked_for(cli, tiny_detr, tiny_sam, dark):
    Image.fromarray(dark).save("night.png")
    command = f"lca predict night.png --detector {tiny_detr} --backbone {tiny_sam} --image-size 128 --min-score 0"
    cli(f"{command} --classes ball,car")
    document = json.loads(Path("predictions/annotations/instances_default.json").read_text())
    assert {own["id"]: own["name"] for own in document["categories"]} == {2: "Ball", 3: "car"}
    assert np.median(Image.open("predictions/overlays/night.jpg")) > 2 * np.median(dark)
    assert "has no class kiwi" in cli(f"{command} --classes kiwi --out other", status=1)
    assert "finds its own boxes" in cli(f"{command} --box 1,1,9,9", status=1)


@given(st.lists(st.tuples(st.integers(0, 3), st.lists(st.sampled_from([0.0, 0.6, 0.8, 1.0]), max_size=4)), min_size=1))
def test_weighing_an_image_equals_repeating_it(images):
    weighed, repeated, count = Tally(), Tally(), 0
    for image, (weight, ious) in enumerate(images):
        scores = [1 / (1 + rank + image / 1000) for rank in range(len(ious))]
        arguments = scores, np.eye(len(ious), 4) * np.array(ious)[:, None], [False] * 4
        weighed.add(image, *arguments)
        for _ in range(weight):
            repeated.add(count, *arguments)
            count += 1
    weights = np.array([[weight for weight, _ in images]], float)
    expected = repeated.average_precision(np.ones((1, count)))
    np.testing.assert_allclose(weighed.average_precision(weights), expected, atol=1e-9)


@pytest.fixture
def sloppy(monkeypatch):
    """A set, and detectors that return its labels shifted, with a false box. A tuned one shifts them less."""
    (shards,) = plap.generate("demo", limit=12, severity="night", workers=1, out="set").values()
    samples = {sample.image.pixels().tobytes(): sample for sample in shards}

    def detect(self, pixels, min_score):
        sample, names = samples.get(pixels.tobytes()), [name.lower() for name in self.classes]
        random = np.random.RandomState(pixels.sum() % 1000)
        rows = [[0, 0, 9, 9, 0.6, names.index("ball")]]
        for own in sample.objects if sample else ():
            if own.category in names:
                x, y, width, height = own.rle.box + random.uniform(0, 4 if "star" in names else 12, 4)
                rows.append([x, y, x + width, y + height, random.uniform(0.1, 1), names.index(own.category)])
        table = np.array(sorted(rows, key=lambda row: -row[4]), np.float32)
        return Boxes(table[:, :4], table[:, 4], table[:, 5].astype(int)).rows(table[:, 4] >= min_score)

    monkeypatch.setattr(Detector, "detect_in_one_pass", detect)
    return shards


def test_box_and_mask_ap_are_those_of_pycocotools_on_what_predict_writes(sloppy, trained_detector, sam):
    evaluation = lca.evaluate(sloppy, detector=trained_detector(), severity="clean", **sam)
    finder = lca.load_detector(trained_detector(), **sam)
    labels, results = [], []
    for image, sample in enumerate(sloppy):
        for own in sample.instances:
            fields = {"bbox": [*own.rle.box], "segmentation": own.rle.to_coco(), "area": own.rle.area, "iscrowd": 0}
            category = finder.classes.index(own.category)
            labels.append({"id": len(labels) + 1, "image_id": image, "category_id": category, **fields})
        for (x, y, x1, y1), mask, score, label in zip(*finder(sample.image.pixels(), min_score=0.05)[:4], strict=True):
            fields = {"bbox": [x, y, x1 - x, y1 - y], "segmentation": Rle.from_mask(mask).to_coco(), "score": score}
            results.append({"image_id": image, "category_id": label, **fields})
    truth = COCO()
    images = [{"id": number, "height": own.height, "width": own.width} for number, own in enumerate(sloppy)]
    truth.dataset = {"info": {}, "images": images, "annotations": labels, "categories": [{"id": n} for n in range(4)]}
    truth.createIndex()
    row = evaluation.result("detector")
    for kind, ours in (("bbox", (row.box_ap, row.box_ap50)), ("segm", (row.ap, row.ap50))):
        reference = COCOeval(truth, truth.loadRes(results), kind)
        reference.evaluate(), reference.accumulate(), reference.summarize()
        assert ours == pytest.approx(reference.stats[:2], abs=1e-6)

    assert 0.3 < row.box_ap_interval[0] < row.box_ap < row.box_ap_interval[1] < 1
    assert row.box_gains["stock"] == pytest.approx(row.box_ap - evaluation.result("stock").box_ap)
    confident = sum(result["score"] >= 0.5 for result in results)
    assert row.recall * row.objects + row.false_positives * 12 == pytest.approx(confident)
    assert row.false_positives >= 1


def test_the_command_scores_by_light_and_class_and_draws_scenes(cli, sloppy, trained_detector):
    command = f"lca evaluate --shards {sloppy} --boxes-only --json scores.json --report report.html --detector"
    printed = cli(command, trained_detector())
    assert "stock has no class of these names" in printed and "was trained on" in printed and "mask AP" not in printed
    document = json.loads(Path("scores.json").read_text())
    rows = {(row["condition"], row["model"]): row for row in document["average_precision"]}
    assert rows["night", "detector"]["recall"] == 0 < rows["clean", "detector"]["recall"]
    stock = {
        row["categories"][0]: row["box_ap"]
        for row in document["by_category"]
        if (row["model"], row["condition"]) == ("stock", "clean")
    }
    assert stock["ball"] > 0 == stock["star"]
    page = Path("report.html").read_text()
    assert "The most missed" in page and "detector: 0 found" in page
    # Its own files may be replaced.
    assert "score 0.05 or more" in cli(command, trained_detector(), "--min-score", 0)


def test_a_tuned_mask_model_is_named_and_checked_for_overlap(cli, demo, tiny_detr, trained):
    printed = cli(
        f"lca evaluate --shards {demo[0]} --limit 2 --severity clean --detector {tiny_detr} --model", trained()
    )
    assert "with masks by lca+decoder" in printed and "The mask model lca+decoder was trained on" in printed


def test_unlabelled_pairs_are_scored_against_the_bright_shot(demo, tiny_detr, sam, monkeypatch):
    for light, divisor in (("bright", 1), ("same", 1), ("dark", 10)):
        Path(light).mkdir()
        for sample in plap.open_shards(demo[1]):
            Image.fromarray(sample.image.pixels() // divisor).save(f"{light}/{sample.id}.png")
    plap.ingest_pairs("folder", root="bright", variants={"same": "same", "dark": "dark"}, out="pairs", workers=1)

    def detect(self, pixels, min_score):
        boxes = Boxes(np.float32([[9, 9, 99, 99], [50, 50, 200, 150]]), np.float32([0.9, 0.6]), np.array([1, 3]))
        return boxes.rows((boxes.scores >= min_score) & (pixels.mean() > 40))

    monkeypatch.setattr(Detector, "detect_in_one_pass", detect)
    evaluation = lca.evaluate("pairs", detector=tiny_detr, **sam)
    assert {(row.condition, row.model): row.box_ap for row in evaluation.average_precision} == pytest.approx(
        {("same", "stock"): 1, ("same", "brightened"): 1, ("dark", "stock"): 0, ("dark", "brightened"): 1}
    )
    assert evaluation.result("stock", "same").categories == ["person"]
    assert "agreement with itself" in evaluation.settings["caveats"][-1]


@pytest.mark.parametrize("options", [{"prompt": "box"}, {"teacher": "sam2.1-large"}, {"instances": "a.parquet"}])
def test_options_for_prompted_models_are_refused(demo, tiny_detr, options):
    with pytest.raises(PlapError, match="no effect with --detector"):
        lca.evaluate(demo[1], detector=tiny_detr, **options)
