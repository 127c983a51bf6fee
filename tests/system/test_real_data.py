"""Other people's datasets and captures, from $PLAP_TEST_DATA."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import supervision
from PIL import Image, ImageDraw
from pycocotools.coco import COCO

import plap
from datasets_on_disk import generated
from plap.pictures.masks import Rle
from unity_tools import open_capture

pytestmark = pytest.mark.real

SOLO = ["solo-person", "solo-groceries", "solo-cubes-steps"]


@pytest.mark.parametrize(
    ("root", "split", "annotations"),
    [
        ("coco", "val", "annotations/instances_val2017.json"),
        ("exports/roboflow_facades", None, "test/_annotations.coco.json"),
        ("exports/cvat_car_parts", None, "annotations/instances_default.json"),
    ],
)
def test_coco_masks_equal_pycocotools(real_data, root, split, annotations):
    coco, shards = COCO(real_data / root / annotations), generated(root=real_data / root, split=split)
    assert len(shards) == len(coco.imgs)
    for sample in shards:
        for instance, annotation in zip(sample.instances, coco.imgToAnns[sample.metadata["image_id"]], strict=True):
            assert np.array_equal(instance.mask(), coco.annToMask(annotation))
            assert (instance.category, instance.is_crowd) == (
                coco.cats[annotation["category_id"]]["name"],
                annotation["iscrowd"],
            )


@pytest.mark.parametrize(
    ("root", "base", "first"),
    [("voc", "VOCdevkit/VOC2012", ["dog", "chair"]), ("exports/labelme2voc", "", ["person", "person", "bottle"])],
)
def test_voc_masks_equal_the_palettes(real_data, root, base, first):
    shards = generated("voc", real_data / root)
    assert [instance.category for instance in shards[0].instances] == first
    for sample in shards:
        palette = np.asarray(Image.open(real_data / root / base / f"SegmentationObject/{sample.id}.png"))
        for instance, number in zip(sample.instances, sorted(set(np.unique(palette)) - {0, 255}), strict=True):
            assert np.array_equal(instance.mask(), palette == number)
        assert not (palette == 255).any() or sample.ignore.decode()[palette == 255].all()


def test_the_box_only_export_names_its_cause(cli, real_data):
    assert "boxes only" in cli(
        "plap generate --dataset coco --root", real_data / "exports/roboflow_apples_boxes_only", status=1
    )


@pytest.mark.parametrize("name", SOLO)
def test_unity_instances_equal_what_unity_counted(cli, real_data, name):
    frames = json.loads((real_data / f"unity/{name}.expected.json").read_text())["frames"]
    for sample, frame in zip(generated(open_capture(real_data / "unity" / name), None), frames, strict=True):
        found = sorted((own.category, int(own.mask().sum()), list(own.rle.box)) for own in sample.instances)
        assert found == sorted((own["label_name"], own["pixels"], own["bbox_xywh"]) for own in frame["instances"])
    output = cli("plap ingest-unity --order reference,mild --out pairs", real_data / "unity" / name, status=1)
    assert "no lighting pairs" in output and ("pixels differ" in output or name == "solo-groceries")


def test_the_capture_without_masks_names_the_labeler(cli, real_data):
    assert "InstanceSegmentationLabeler" in cli("plap ingest-unity", real_data / "unity/legacy-lights-nomask", status=1)


def test_a_real_capture_copied_once_for_each_lighting_trains(cli, real_data, demo, tiny_sam):
    gains = {"reference": 1, "mild": 0.7, "moderate": 0.4, "severe": 0.1}
    for level, gain in gains.items():
        for source in (real_data / "unity/solo-cubes-steps").rglob("*.*"):
            if source.is_file():
                path = Path(level, source.relative_to(real_data / "unity/solo-cubes-steps"))
                path.parent.mkdir(parents=True, exist_ok=True)
                if path.name.endswith("camera.png"):
                    Image.open(source).point(lambda value, gain=gain: value * gain).save(path, compress_level=1)
                else:
                    shutil.copyfile(source, path)
    assert "10 mild, 10 moderate, 10 severe" in cli("plap ingest-unity --out out --order", ",".join(gains), *gains)
    means = [own.image.pixels().mean() for own in plap.open_shards("out")[7].variants]
    assert means == sorted(means, reverse=True)
    for command in ("plap verify out", "plap preview out"):
        cli(command)
    for run, sets in (("alone", ["out"]), ("together", ["out", demo[0]])):
        cli(f"lca train --image-size 128 --steps 2 --out {run} --backbone", tiny_sam, "--shards", *sets)
    assert "40 objects in 10 images" in cli("lca evaluate --shards out --model alone together")


@pytest.mark.parametrize("part", ["tune", "val"])
def test_every_real_dark_pair_aligns(real_data, part):
    folder = real_data / "dark-pairs" / part
    sets = plap.ingest_pairs("folder", root=folder / "bright", variants={"night": folder / "dark"}, workers=1)
    assert plap.inspect(sets).counts.variants == {"night": 60}


@pytest.mark.parametrize(
    ("folder", "dataset", "areas"),
    [
        ("labelme2voc-npy", "voc", {"cat": 1200, "dog": 2400}),
        ("cvat-Background-label", "voc", {"Bone": 1200, "Background": 2400}),
        ("unity-listed-black", "unity", {"crate": 2400}),
        ("supervision-crowds", "coco", {"solid": 1064, "ring": 1048, "occluded": 2262}),
    ],
)
def test_files_rebuilt_from_bug_reports(cli, real_data, folder, dataset, areas):
    cli(f"plap generate --dataset {dataset} --out out --root", real_data / "faults" / folder)
    assert {own.category: own.rle.area for own in plap.open_shards("out")[0].objects} == areas


def test_yolo_masks_are_those_of_supervisions_reader(real_data):
    root = real_data / "exports/yolo_donuts"
    theirs = supervision.DetectionDataset.from_yolo(
        str(root / "images"), str(root / "labels"), str(root / "donut.yaml"), True
    )
    by_id = {Path(path).stem: found for path, found in theirs.annotations.items()}
    shards = generated(None, root, store="recipes")
    assert (len(shards), shards.manifest.counts.categories) == (10, {"donut": 53})
    for sample in shards[:3]:
        for instance, mask in zip(sample.instances, by_id[sample.id].mask, strict=True):
            assert instance.rle.iou(Rle.from_mask(mask)) > 0.98  # It rounds the points that Ultralytics cuts off.


def test_labelme_masks_are_those_of_its_own_drawing(real_data):
    root = real_data / "exports/labelme_orchard"
    shards = generated(None, root, store="recipes")
    assert shards.manifest.counts.categories == {"aguacate": 6, "manzana": 10}
    for sample in shards:
        shapes = json.loads((root / f"data_annotated/{sample.id}.json").read_text())["shapes"]
        for instance, shape in zip(sample.instances, shapes, strict=True):
            expected = Image.new("L", (sample.width, sample.height))
            ImageDraw.Draw(expected).polygon(list(map(tuple, shape["points"])), outline=1, fill=1)
            assert np.array_equal(instance.mask(), expected)
