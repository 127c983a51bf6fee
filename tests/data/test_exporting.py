"""`plap export`, and the polygons that YOLO gets."""

import json
from pathlib import Path

import numpy as np
import pytest
import supervision
import yaml
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage

import plap
from datasets_on_disk import coco_document, files_in, generated, save_export, save_image
from plap.errors import PlapError
from plap.exporting.names import file_stems
from plap.pictures.masks import Rle
from plap.pictures.polygons import fill_polygon, trace

masks = arrays(bool, st.tuples(st.integers(1, 12), st.integers(1, 12)))


@given(masks, st.tuples(*[st.integers(0, 2)] * 4))
def test_a_window_is_the_mask_within_its_box(mask, margins):
    whole = np.pad(mask, np.reshape(margins, (2, 2)))
    rle = Rle.from_window(mask, margins[0], margins[2], *whole.shape)
    assert rle == Rle.from_mask(whole)
    assert Rle.from_window(*rle.window(), *whole.shape) == rle


@given(masks.filter(np.any))
def test_a_polygon_loses_no_pixel(mask):
    drawn = fill_polygon(trace(Rle.from_mask(mask)), *mask.shape).decode()
    assert drawn[mask].all()
    if ndimage.label(mask)[1] == 1 and np.array_equal(ndimage.binary_fill_holes(mask), mask):
        assert np.array_equal(drawn, mask)


def test_holes_and_parts_survive_with_a_line_between_parts():
    y, x = np.ogrid[:90, :200]
    ring = abs(np.hypot(x - 45, y - 45) - 30) < 9
    assert np.array_equal(fill_polygon(trace(Rle.from_mask(ring)), 90, 200).decode(), ring)
    both = ring | (np.hypot(x - 150, y - 45) < 20)
    assert (fill_polygon(trace(Rle.from_mask(both)), 90, 200).decode() != both).sum() < 70  # They are 46 px apart.


@pytest.fixture
def sets():
    return plap.generate("demo", limit=8, val_fraction=0.25, severity="1,night", workers=1, out="shards")


@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_export_then_generate_returns_the_masks(cli, sets, format):
    printed = cli(f"plap export shards --format {format} --out relit --workers 2")
    assert "18 train images, 6 val images" in printed and ("mean IoU of 0.99" in printed) == (format == "yolo")
    for split, shards in sets.items():
        again = {sample.id: sample for sample in generated(None, "relit", split=split, out=split)}
        for sample in shards:
            pictures = {sample.id: sample.image} | {
                f"{sample.id}_{own.severity}-0": own.image for own in sample.variants
            }
            for name, picture in pictures.items():
                back = again.pop(name)
                assert back.image.data == picture.data
                for ours, theirs in zip(sample.instances, back.instances, strict=True):
                    least = 1 if format == "coco" else 0.999 if ndimage.label(ours.mask())[1] == 1 else 0.9
                    assert ours.category == theirs.category
                    assert ours.rle.iou(theirs.rle) >= least
        assert not again


@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_supervision_loads_it(sets, format):
    plap.export(sets, format=format, out="relit", severity="night", workers=1)
    if format == "coco":
        dataset = supervision.DetectionDataset.from_coco(
            "relit/images/val", "relit/annotations/instances_val.json", True
        )
    else:
        dataset = supervision.DetectionDataset.from_yolo(
            "relit/images/val", "relit/labels/val", "relit/data.yaml", True
        )
    assert len(dataset) == 4
    for sample in sets["val"]:
        (found,) = (own for path, own in dataset.annotations.items() if Path(path).stem == sample.id)
        for instance, mask, class_id in zip(sample.instances, found.mask, found.class_id, strict=True):
            assert dataset.classes[class_id] == instance.category and instance.rle.iou(Rle.from_mask(mask)) > 0.95


def test_a_yolo_source_keeps_its_file_names_and_class_indices():
    save_image("export/images/row 1/IMG_7.JPEG", format="jpeg")
    save_image("export/images/b.webp")
    Path("export/labels/row 1").mkdir(parents=True)
    Path("export/labels/row 1/IMG_7.txt").write_text("5 0.25 0.25 0.5 0.25 0.5 0.75")
    Path("export/data.yaml").write_text("train: images\nnames: {5: 'no', 2: pêche}", "utf-8")
    plap.export(generated(None, store="recipes"), format="yolo", out="relit", workers=1)
    assert {*files_in("relit/images/train")} == {"row 1/IMG_7.JPEG", "row 1/IMG_7_mild-0.JPEG", "b.png", "b_mild-0.png"}
    assert Path("relit/labels/train/row 1/IMG_7_mild-0.txt").read_text().startswith("5 ")
    names = yaml.safe_load(Path("relit/data.yaml").read_bytes())["names"]
    assert (names[5], names[2], len(names)) == ("no", "pêche", 6)


def test_no_name_leaves_the_folder_or_replaces_another():
    assert file_stems(["../a", "/etc/b", "A", "a", "c:\\d", "images/e"]) == [
        "_./a",
        "etc/b",
        "A",
        "a-2",
        "c__d",
        "images_/e",
    ]
    save_export(coco_document(["a.jpg", "a_mild-0.jpg"]))
    plap.export(generated(), format="coco", out="relit", workers=1)
    assert len(files_in("relit/images")) == 4


def test_crowds_stay_in_coco_and_are_counted_for_yolo():
    save_export(coco_document(iscrowd=1))
    shards = generated()
    assert plap.export(shards, format="yolo", out="yolo").dropped == {"crowd, which YOLO has no mark for": 1}
    plap.export(shards, format="coco", out="coco")
    assert json.loads(Path("coco/annotations/instances_train.json").read_text())["annotations"][0]["iscrowd"] == 1


def test_only_an_unedited_export_is_replaced(sets):
    options = {"out": "relit", "workers": 1}
    plap.export(sets, format="yolo", **options)
    with pytest.raises(PlapError, match="--overwrite"):
        plap.export(sets, format="yolo", **options)
    plap.export(sets, format="coco", overwrite=True, **options)
    assert not any(name.endswith((".txt", ".yaml")) for name in files_in("relit"))
    Path("relit/annotations/instances_val.json").write_text("mine")
    with pytest.raises(PlapError, match="other files"):
        plap.export(sets, format="coco", overwrite=True, **options)
    with pytest.raises(PlapError, match="in another split too"):
        plap.export([sets["val"], generated("demo", None, limit=8)], format="coco", out="other")
    with pytest.raises(PlapError, match="one set for each split"):
        plap.export([sets["val"], sets["val"]], format="coco", out="other")
