"""Whatever would make a score mislead is counted, named or refused."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import lca
import plap
from datasets_on_disk import (
    HEIGHT,
    WIDTH,
    coco_document,
    generated,
    rle_of,
    save_export,
    save_image,
    save_json,
    save_with_metadata,
    scene,
)
from lca.evaluation.average_precision import ScoredMask, average_precision
from plap import Instance, PlapError
from plap.pictures.masks import Rle


def labelled(root, pictures, **options):
    """Shards of these pictures: arrays, or the bytes of files."""
    document = coco_document([f"{root}{number}.png" for number in range(len(pictures))])
    for image, picture in zip(document["images"], pictures, strict=True):
        path = save_image(f"{root}/{image['file_name']}", None if isinstance(picture, bytes) else picture)
        if isinstance(picture, bytes):
            path.write_bytes(picture)
        image["width"], image["height"] = Image.open(path).size
    save_json(f"{root}/labels.json", document)
    return generated(root=root, out=f"{root}-shards", **options)


def caveats(shards, run):
    return " ".join(lca.evaluate(shards, run, prompt="box", severity="clean").settings["caveats"])


def test_overlap_with_training_is_counted_picture_by_picture(quick):
    tagged = save_with_metadata("tagged.png", scene(0)).read_bytes()
    train = labelled("train", [tagged, *map(scene, range(1, 4))], severity="night", keep_metadata=True)
    run = lca.train(train, **quick)
    resized = np.asarray(Image.fromarray(scene(2)).resize((200, 150)))
    test = labelled("test", [scene(0), train[1].variants[0].image.data, resized, scene(8), scene(9)])
    found = caveats(test, run)
    assert "trained on 2 of these 5 images" in found and "near-duplicates of 1 of these 5 images" in found
    assert "trained on" not in caveats(labelled("new", [scene(8), scene(9)]), run)


def test_a_training_variant_among_the_validation_images_is_refused(quick):
    train = labelled("train", [scene(0), scene(1)], severity="night")
    with pytest.raises(PlapError, match="1 training images are in val-shards too"):
        lca.train(train, val_shards=labelled("val", [train[0].variants[0].image.data, scene(5)]), **quick)


def test_a_model_is_compared_with_sam_only_at_sams_own_size(cli, trained, tiny_sam):
    generated("demo", None, limit=10, split="test")
    command = "lca evaluate --shards out --severity clean --prompt box --json s.json --report r.html --model"
    output = cli(command, trained())
    assert "gain over stock at 128 px" in output and "--full-size" in output
    assert "stock at 128 px in clean light" in Path("r.html").read_text()
    assert "SAM at its own" not in Path("r.html").read_text()

    assert "gain over SAM at 1024 px" in cli(command, trained(), "--full-size")
    assert "SAM at its own 1024 px in clean light" in Path("r.html").read_text()
    rows = {row["model"]: row for row in json.loads(Path("s.json").read_text())["full_size_results"]}
    full = lca.evaluate("out", backbone=tiny_sam, severity="clean", prompt="box").result("stock", prompt="box").miou
    assert rows["stock-1024"]["miou"] == pytest.approx(full)
    assert rows["lca+decoder"]["gain"] == pytest.approx(rows["lca+decoder"]["miou"] - full)


def test_few_images_are_too_few_to_tell(demo, trained):
    lca.evaluate(demo[1], trained(), report="r.html")
    assert "too few to tell." in Path("r.html").read_text() and "not measurably" not in Path("r.html").read_text()


def test_labels_that_sam_made_are_said_to_flatter_it(trained):
    made = lca.predict(save_image("a.jpg"), box=[4, 6, 34, 26], model=trained())
    assert "model-labelled" in caveats(generated(root=made), trained())


def square(place):
    x, y = 8 * (place % 6), 8 * (place // 6 % 4)
    return [x, y, x + 7, y, x + 7, y + 7, x, y + 7]


def save_squares(image_ids, names=None):
    """An export with a square at another place in each image. Returns its annotations, which are perfect results."""
    names = names or [f"photo{number}.jpg" for number in range(len(image_ids))]
    document = coco_document(names) | {"categories": [{"id": 0, "name": "thing"}]}
    for place, image_id in enumerate(image_ids):
        document["images"][place]["id"] = image_id
        document["annotations"][place] |= {"image_id": image_id, "category_id": 0, "segmentation": [square(place)]}
    save_export(document)
    return document["annotations"]


@pytest.fixture
def score(tiny_sam):
    def run(results, shards="out", **options):
        file = save_json("yolo.json", results)
        return lca.evaluate(shards, results=file, backbone=tiny_sam, image_size=128, prompt="box", ap=True, **options)

    return run


def miou(evaluation):
    return evaluation.result("yolo", prompt="box").miou


def ap(evaluation):
    return next(row.ap for row in evaluation.average_precision if row.model == "yolo")


@pytest.mark.parametrize("layout", ["parquet", "coco"])
def test_a_sources_ids_score_the_same_on_either_layout(score, layout):
    results = save_squares([7, 3, 139, 285, 632, 724])
    generated(format=layout)
    assert miou(score(results)) == 1


def test_ids_that_fit_two_readings_stop_until_one_is_chosen(score):
    results = save_squares(range(1, 7))
    generated(format="coco")
    with pytest.raises(PlapError, match=r"--image-ids shards(.|\n)*--image-ids source"):
        score(results)
    assert miou(score(results, image_ids="source")) == 1
    named = [own | {"file_name": f"C:\\runs\\photo{own['image_id'] - 1}.jpg"} for own in results]
    assert miou(score(named)) == 1


def test_the_shards_own_ids_are_known_although_some_are_the_sources_too(score):
    save_squares(range(1, 7))
    generated(format="coco")
    results = json.loads(next(Path("out").glob("shard-*.json")).read_text())["annotations"]
    assert score(results).result("yolo", "mild", "box").miou == 1


def test_results_for_a_whole_dataset_are_not_taken_for_its_val_shards_ids(score):
    results = save_squares(range(1, 21))
    plap.generate("coco", root="export", format="coco", val_fraction=0.25, out="out", workers=1)
    with pytest.raises(PlapError, match="several ways"):
        score(results, "out/val")
    evaluation = score(results, "out/val", image_ids="source")
    assert miou(evaluation) == 1 and evaluation.settings["unmatched_detections"] == {"yolo": 15}


@pytest.mark.parametrize("layout", ["parquet", "coco"])
def test_false_positives_on_images_without_objects_count(score, layout):
    hit, stray = save_squares([101, 102])
    save_json("export/labels.json", json.loads(Path("export/labels.json").read_text()) | {"annotations": [hit]})
    generated(format=layout)
    assert ap(score([hit | {"score": 0.5}, stray | {"score": 0.9}])) == pytest.approx(0.5)


def test_ap_counts_every_detection_of_a_crowded_image(score):
    pixels = np.eye(HEIGHT * WIDTH, dtype=bool)[::5].reshape(-1, HEIGHT, WIDTH)
    objects = [{"image_id": 1, "category_id": 1, "segmentation": rle_of(mask)} for mask in pixels]
    generated(root=save_export(coco_document() | {"annotations": objects}))
    evaluation = score(objects, severity="clean")
    assert len(objects) > 300 and (miou(evaluation), ap(evaluation)) == (1, pytest.approx(1))


def bar(start, length):
    return Rle.from_runs([start, length, 60 - start - length], 60, 1)


bars = st.builds(bar, st.integers(0, 12), st.integers(8, 30))
categories = st.sampled_from("ab")
pictures = st.tuples(
    st.lists(st.builds(Instance, categories, bars, st.sampled_from([False, False, True])), max_size=5),
    st.lists(st.builds(ScoredMask, categories, bars, st.sampled_from([0.2, 0.5, 0.7, 0.9])), max_size=6),
)


@given(st.lists(pictures, max_size=4))
def test_ap_equals_pycocotools(drawn):
    drawn = [([Instance("a", bar(0, 20))], [ScoredMask("a", bar(0, 15), 0.5)]), *drawn]
    sides = []
    for side in (0, 1):
        entries = [(image_id, entry) for image_id, picture in enumerate(drawn) for entry in picture[side]]
        annotations = [
            {"id": number, "image_id": image_id, "category_id": ord(entry.category), "area": entry.rle.area}
            | {"segmentation": entry.rle.to_coco()}
            | ({"score": entry.score} if side else {"iscrowd": int(entry.is_crowd)})
            for number, (image_id, entry) in enumerate(entries, 1)
        ]
        coco = COCO()
        images = [{"id": number, "height": 60, "width": 1} for number in range(len(drawn))]
        coco.dataset = {"images": images, "annotations": annotations, "categories": [{"id": 97}, {"id": 98}]}
        coco.createIndex()
        sides.append(coco)
    reference = COCOeval(*sides, "segm")
    for step in (reference.evaluate, reference.accumulate, reference.summarize):
        step()
    ours = average_precision(drawn)
    assert [ours.mean(), ours[0], ours[5]] == pytest.approx(reference.stats[:3])


def test_a_namesake_in_another_folder_is_another_picture(score):
    own, other = save_squares([1, 2], ["cam1/a.jpg", "cam1/b.jpg"])
    generated()
    named = [own | {"file_name": "/data/cam1/a.jpg"}, other | {"file_name": "b.jpg"}]
    evaluation = score([*named, other | {"file_name": "cam2/a.jpg", "score": 9}])
    assert ap(evaluation) == pytest.approx(1) and evaluation.settings["unmatched_detections"] == {"yolo": 1}
    with pytest.raises(PlapError, match=r"No file_name.*--image-ids"):
        score([own | {"file_name": "zebra.jpg"}])


def test_a_whole_coco_file_is_matched_by_class_names_and_checked_for_size(score):
    (result,) = save_squares([1], ["a.jpg"])
    shards = generated()
    sample, name = shards[0], shards.manifest.categories[0].name
    image = {"id": 1, "file_name": "a.jpg", "width": sample.width, "height": sample.height}
    document = {
        "images": [image],
        "categories": [{"id": 7, "name": name.upper()}, {"id": 8, "name": "zebra"}],
        "annotations": [result | {"category_id": 7}, result | {"category_id": 8}],
    }
    evaluation = score(document)
    assert ap(evaluation) == pytest.approx(1)
    assert "1 × mask of zebra, a class that the shards lack" in " ".join(evaluation.settings["caveats"])
    polygon = result | {"category_id": 7, "segmentation": [[0, 0, 20, 0, 20, 20]]}
    with pytest.raises(PlapError, match="size is not the image's"):
        score(document | {"images": [image | {"width": 2 * sample.width}], "annotations": [polygon]})


def test_polygons_that_cannot_be_drawn_are_counted(score):
    (own,) = save_squares([1])
    generated()
    caveats = score([own | {"segmentation": [[0, 0], [7, 0], [7, 7]]}]).settings["caveats"]
    assert "3 × polygon of under three points" in " ".join(caveats)


def test_predictions_are_scored_prompted_with_and_predicted_on_again(trained):
    shards = generated(root=save_export(coco_document(["a.jpg", "b.tif"], bbox=[4, 4, 26, 20])))
    made = lca.predict(boxes="export/labels.json", model=trained())
    evaluation = lca.evaluate(shards, trained(), results=made, prompt="box", seed=np.int64(1), json="scores.json")
    assert evaluation.result("predictions", prompt="box").miou > 0
    assert lca.predict(boxes=made, model=trained(), out="refined").images == 2
    assert lca.predict(made, box=[1, 1, 9, 9], model=trained(), out="again").images == 2


def test_pictures_are_not_alike_for_sharing_a_white_backdrop(quick):
    def on_white(seed):
        return np.pad(scene(seed, 120, 120), ((90, 90), (90, 90), (0, 0)), constant_values=255)

    run = lca.train(labelled("train", list(map(on_white, range(3)))), **quick)
    assert "near-duplicates" not in caveats(labelled("test", list(map(on_white, range(3, 6)))), run)
