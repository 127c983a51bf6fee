"""The annotations of COCO files, with each fault that real exports have."""

from pathlib import Path

import numpy as np
import pytest

from datasets_on_disk import (
    HEIGHT,
    TRIANGLE,
    WIDTH,
    coco_document,
    generated,
    noise,
    polygon_mask,
    rle_of,
    save_export,
    save_image,
    save_json,
)
from plap import PlapError
from plap.pictures.headers import turn_upright
from plap.pictures.masks import Rle

MASK = polygon_mask([TRIANGLE])
RUNS = Rle.from_mask(MASK).runs().tolist()
SQUARE = [20, 10, 40, 10, 40, 30, 20, 30]


def only_instance(**options):
    (sample,) = generated(**options)
    (instance,) = sample.instances
    return instance


@pytest.mark.parametrize(
    ("segmentation", "mask"),
    [
        ([TRIANGLE], MASK),
        (TRIANGLE, MASK),
        ([[str(number) for number in TRIANGLE]], MASK),
        ([TRIANGLE, SQUARE], polygon_mask([TRIANGLE, SQUARE])),
        ([[-5, -5, 60, 0, 60, 40]], polygon_mask([[-5, -5, 60, 0, 60, 40]])),
        (rle_of(MASK), MASK),
        ({"size": [HEIGHT, WIDTH], "counts": RUNS}, MASK),
        ({"size": [float(HEIGHT), float(WIDTH)], "counts": list(map(float, RUNS))}, MASK),
    ],
)
def test_every_form_of_mask_equals_pycocotools(segmentation, mask):
    save_export(coco_document(segmentation=segmentation))
    assert np.array_equal(only_instance().mask(), mask)


def test_ids_from_zero_or_as_strings_and_one_name_on_two_ids():
    document = coco_document(["a.jpg", "b.jpg"])
    document["images"][0]["id"], document["images"][1]["id"] = 0, "img-b"
    document["categories"] = [{"id": 0, "name": "wall"}, {"id": "3", "name": "wall"}, {"id": 4, "name": "door"}]
    document["annotations"][0] |= {"image_id": "0", "category_id": 0}
    document["annotations"][1] |= {"image_id": "img-b", "category_id": 3.0}
    save_export(document)
    shards = generated()
    assert [[own.category for own in sample.instances] for sample in shards] == [["wall"], ["wall"]]
    assert [(own.id, own.name, own.source_ids) for own in shards.manifest.categories] == [
        (1, "wall", ("0", "3")),
        (2, "door", ("4",)),
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark(encoding):
    save_json(save_export() / "labels.json", coco_document(), encoding)
    assert np.array_equal(only_instance().mask(), MASK)


def test_sizes_may_be_left_out():
    document = coco_document()
    document["images"][0] |= {"width": None, "height": 0}
    save_export(document)
    assert np.array_equal(only_instance().mask(), MASK)


CVAT_LICENCE = {"licenses": [{"name": "", "id": 0, "url": ""}]}


@pytest.mark.parametrize(
    ("extra", "attributes", "crowds", "is_crowd"),
    [
        ({}, {}, "auto", True),
        (CVAT_LICENCE, {}, "auto", False),
        ({}, {"attributes": {"occluded": False}}, "auto", False),
        (CVAT_LICENCE, {}, "keep", True),
        ({}, {}, "instances", False),
    ],
)
def test_cvats_brush_masks_are_instances_and_cocos_crowds_are_not(extra, attributes, crowds, is_crowd):
    save_export(coco_document(segmentation=rle_of(MASK), iscrowd=1, **attributes) | extra)
    assert only_instance(crowds=crowds).is_crowd is is_crowd


def test_what_is_dropped_is_counted(cli):
    document = coco_document(["a.jpg", "empty.jpg"])
    first = document["annotations"][0]
    document["annotations"] = [
        first | {"segmentation": [[1, 1, 20, 20], TRIANGLE]},
        first | {"segmentation": [[1, 1]]},
        first | {"segmentation": []},
        first | {"segmentation": [[100, 100, 110, 100, 110, 110]]},
        first | {"image_id": 99},
    ]
    save_export(document)
    output = cli("plap generate --dataset coco --root export --out out --severity 1")
    shards = generated()
    assert np.array_equal(shards[0].instances[0].mask(), MASK)
    assert [len(sample.instances) for sample in shards] == [1, 0]
    assert shards.manifest.counts.dropped == {
        "polygon of under three points": 2,
        "annotation without a mask": 1,
        "mask with no pixels": 1,
        "annotation of an unlisted image": 1,
    }
    assert "2 × polygon of under three points" in output and "1 without objects" in output


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        ({"segmentation": {"size": [HEIGHT, WIDTH], "counts": RUNS[:-1]}}, "runs cover"),
        ({"segmentation": {"size": [HEIGHT, WIDTH], "counts": [*RUNS, 5]}}, "runs cover"),
        ({"segmentation": rle_of(MASK[:, :40]) | {"size": [HEIGHT, WIDTH]}}, "runs cover"),
        ({"segmentation": {"size": [HEIGHT, WIDTH], "counts": [-1, HEIGHT * WIDTH + 1]}}, "negative"),
        ({"segmentation": rle_of(MASK.T)}, "is 48×32 but has a 32×48 mask"),
        ({"segmentation": [[*TRIANGLE, 3]]}, "odd number"),
        ({"segmentation": [[0, 0, 1e12, 0, 5, 5]]}, "far outside"),
        ({"segmentation": [[0.1, 0.1, 0.9, 0.2, 0.5, 0.8]]}, "from 0 to 1"),
        ({"segmentation": [[4, 4, "nan", 6, 8, 24]]}, "not a number"),
        ({"segmentation": "mask1.png"}, "unusable mask"),
        ({"category_id": 7}, "category_id 7"),
    ],
)
def test_a_mask_that_would_be_misplaced_stops_the_run_or_is_skipped(annotation, message):
    document = coco_document(["a.jpg", "b.jpg"])
    document["annotations"][1] |= annotation
    save_export(document)
    with pytest.raises(PlapError, match=message) as caught:
        generated()
    assert "b.jpg" in str(caught.value) and "--skip-bad" in str(caught.value)
    shards = generated(skip_bad=True)
    assert [sample.id for sample in shards] == ["a"]
    assert [skipped.id for skipped in shards.manifest.counts.skipped] == ["b"]


def test_an_image_resized_after_labelling_is_refused():
    save_image(save_export() / "a.jpg", noise(0, 24, 16))
    with pytest.raises(PlapError, match="is 24×16 but was labelled at 48×32"):
        generated()


def test_missing_and_unreadable_files_are_all_named_before_anything_is_written(cli):
    root = save_export(coco_document(["a.jpg", "gone.jpg", "text.jpg"]))
    (root / "gone.jpg").unlink()
    (root / "text.jpg").write_text("not a picture")
    output = cli("plap generate --dataset coco --root export --out out", status=1)
    assert "gone.jpg" in output and "text.jpg" in output and not Path("out").exists()
    output = cli("plap generate --dataset coco --root export --out out --skip-bad")
    assert "1 × missing file" in output and "1 × unreadable file" in output


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (coco_document(segmentation=[], bbox=[1, 1, 9, 9]), "boxes only.*lca predict"),
        (coco_document() | {"images": coco_document()["images"] * 2}, "more than one image"),
        (coco_document() | {"categories": [{"id": 1, "name": "a"}, {"id": 1, "name": "b"}]}, "more than one category"),
        (coco_document(area=float("nan")), "near.*NaN"),
        (coco_document() | {"annotations": [{}]}, r"image_id.*annotations\[0\]"),
        (coco_document() | {"annotations": coco_document()["annotations"] * 100_001}, "limit is 100,000"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(document, message):
    save_export(document)
    with pytest.raises(PlapError, match=message):
        generated()


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("drawn_upright", [True, False])
@pytest.mark.parametrize("segmentation", [[TRIANGLE], rle_of(MASK)])
def test_the_declared_size_decides_which_way_a_mask_lies(orientation, drawn_upright, segmentation):
    root = save_export(coco_document(segmentation=segmentation))
    save_image(root / "a.jpg", noise(0, HEIGHT, WIDTH) if drawn_upright else noise(), orientation)
    assert np.array_equal(only_instance().mask(), MASK if drawn_upright else turn_upright(MASK, orientation))


@pytest.mark.parametrize(("orientation", "width"), [(3, WIDTH), (2, WIDTH), (6, HEIGHT)])
def test_an_ambiguous_rotation_names_the_option_that_settles_it(orientation, width):
    document = coco_document()
    document["images"][0]["width"] = width
    save_image(save_export(document) / "a.jpg", noise(0, width, HEIGHT), orientation)
    with pytest.raises(PlapError, match="--exif-masks"):
        generated(skip_bad=True)
    mask = polygon_mask([TRIANGLE], width)
    assert np.array_equal(only_instance(exif_masks="upright").mask(), mask)
    assert np.array_equal(only_instance(exif_masks="stored", out="other").mask(), turn_upright(mask, orientation))


def test_a_polygon_of_zeros_is_an_empty_mask():
    save_export(coco_document(segmentation=[[0] * 6]))
    assert generated().manifest.counts.dropped == {"mask with no pixels": 1}


def test_supervisions_masks_with_holes_are_instances():
    categories = [{"id": 1, "name": "ring", "supercategory": "common-objects"}]
    save_export(coco_document(segmentation=rle_of(MASK), iscrowd=1) | {"categories": categories})
    assert not only_instance().is_crowd


@pytest.mark.parametrize(
    ("annotation", "polygons"),
    [
        ({"segmentation": [[40.0, 30.0, 20.0, 10.0]], "bbox": [20, 10, 21, 21], "area": 441}, [SQUARE]),
        ({"segmentation": [TRIANGLE, [20, 10, 40, 30]], "bbox": [4, 4, 37, 27], "area": 700}, [TRIANGLE, SQUARE]),
    ],
)
def test_labelmes_rectangles_are_two_corners(annotation, polygons):
    save_export(coco_document(**annotation))
    assert np.array_equal(only_instance().mask(), polygon_mask(polygons))


@pytest.mark.parametrize(
    "line_or_circle", [{"bbox": [20, 10, 9, 9], "area": 20}, {"bbox": [9, 0, 23, 22], "area": 390}]
)
def test_labelmes_other_shapes_of_two_points_are_not_rectangles(line_or_circle):
    save_export(coco_document(segmentation=[[20, 10, 28, 18]], **line_or_circle))
    assert generated().manifest.counts.dropped == {"polygon of under three points": 1}


def test_label_studios_export_says_that_it_leaves_out_brush_masks(cli):
    document = coco_document(["a.jpg", "b.jpg"]) | {"info": {"contributor": "Label Studio"}}
    for status in (0, 1):
        document["annotations"].pop()
        save_export(document)
        assert "Brush labels to COCO" in cli("plap generate --dataset coco --root export", status=status)


def test_deep_nesting_is_a_message(cli):
    nested = "[" * 100_000 + "]" * 100_000
    Path("nested.toml").write_text(f"conflicts = {nested}")
    Path("nested.json").write_text(f'{{"info": {nested}, "images": [], "annotations": []}}')
    assert "nested too deeply" in cli("plap generate --dataset demo --levels nested.toml", status=1)
    assert "nested too deeply" in cli("plap generate --dataset coco --annotations nested.json", status=1)
    Path("nested.json").rename("manifest.json")
    assert "damaged" in cli("plap inspect .", status=1)
