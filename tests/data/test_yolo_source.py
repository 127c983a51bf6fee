"""YOLO datasets, as Ultralytics, Roboflow, CVAT and labelImg leave them."""

from pathlib import Path

import numpy as np
import pytest

from datasets_on_disk import HEIGHT, WIDTH, generated, noise, save_image
from plap.errors import PlapError

SQUARE = "0.25 0.25 0.5 0.25 0.5 0.75 0.25 0.75"


def save(files, root="export"):
    for name, text in files.items():
        path = Path(root, name)
        if text is None:
            save_image(path)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode() if isinstance(text, str) else text)


def one_image(labels, names="names: [cat, dog]"):
    save({"images/a.jpg": None, "labels/a.txt": labels, "data.yaml": f"train: images\n{names}"})


def two_splits(images, labels):
    pairs = (("train", "a"), ("valid", "b"))
    return {f"{images}/{name}.jpg".format(split): None for split, name in pairs} | {
        f"{labels}/{name}.txt".format(split): f"1 {SQUARE}" for split, name in pairs
    }


LAYOUTS = {
    "ultralytics": two_splits("images/{}", "labels/{}")
    | {"d.yaml": "path: ../datasets/x\ntrain: images/train\nval: images/valid\ntest:\nnames:\n  0: cat\n  1: dog"},
    "roboflow": two_splits("{}/images", "{}/labels")
    | {"data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 2\nnames: ['cat', 'dog']"},
    "windows": two_splits("images/{}", "labels/{}")
    | {"data.yml": "train: C:\\me\\set\\images\\train\nval: [/home/me/set/images/valid/]\nnames: {1: dog, 0: cat}"},
    "cvat": two_splits("images/{}", "labels/{}")
    | {"data.yaml": "path: .\ntrain: train.txt\nval: val.txt\nnames: [cat, dog]"}
    | {"train.txt": "data/images/train/a.jpg\n", "val.txt": "./images/valid/b.jpg\r\n"},
    "no yaml": two_splits("{}/images", "{}/labels") | {"classes.txt": "\ufeffcat\r\ndog\r\n\r\n"},
    "darknet": {"obj/a.jpg": None, "obj/a.txt": f"1 {SQUARE}", "more/b.jpg": None, "more/b.txt": f"1 {SQUARE}"}
    | {"train.txt": "data/obj/a.jpg", "valid.txt": "data/more/b.jpg", "obj.names": "cat\ndog"},
    "nested": two_splits("all/set/images/{}", "all/set/labels/{}")
    | {"all/data.yaml": "path: set\ntrain: images/train\nval: images/valid\nnames: [cat, dog]", "other.yml": "a: ["},
    "side by side": two_splits("{}", "{}") | {"train/classes.txt": "cat\ndog", "valid/classes.txt": "cat\ndog\n"},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_its_splits_names_and_masks(layout):
    save(LAYOUTS[layout])
    expected = np.zeros((HEIGHT, WIDTH), bool)
    expected[8:25, 12:25] = True  # YOLO's loaders fill the pixels on the outline too.
    for split, name in ((None, "a"), ("val", "b")):
        (sample,) = shards = generated(None, split=split, out=name)
        assert (shards.manifest.dataset, sample.id, sample.instances[0].category) == ("yolo", name, "dog")
        assert np.array_equal(sample.instances[0].mask(), expected)
        assert not shards.manifest.counts.dropped


def test_a_missing_split_is_never_replaced_by_another():
    save({"images/train/a.jpg": None, "labels/train/a.txt": f"0 {SQUARE}"})
    save({"data.yaml": "train: images/train\nval: ../valid/images\nnames: [cat]"})
    with pytest.raises(PlapError, match="No file holds the split 'val'"):
        generated("yolo", split="val")


@pytest.mark.parametrize(
    "labels",
    [f"\ufeff0 {SQUARE}\r\n\r\n", f"0.0\t{SQUARE}  ", f"0 {SQUARE}\n0 {SQUARE}", f"0 {SQUARE}".encode("utf-16")],
)
def test_label_files_as_editors_save_them(labels):
    one_image(labels)
    assert [own.rle.box for own in generated("yolo")[0].instances] == [(12, 8, 13, 17)]


def test_names_stay_text():
    one_image(f"0 {SQUARE}\n1 {SQUARE}\n2 {SQUARE}", "names: [no, 010, 1.10]")
    assert [own.category for own in generated("yolo", "export/data.yaml")[0].instances] == ["no", "010", "1.10"]


def test_empty_and_missing_files_are_background_and_boxes_are_counted(cli):
    one_image(f"0 {SQUARE}\n1 0.5 0.5 0.2 0.2")
    save({"images/b.jpg": None, "labels/b.txt": "", "images/c.jpg": None, "labels/gone.txt": f"0 {SQUARE}"})
    printed = cli("plap generate --root export --workers 1")
    for expected in ("3 (2 without objects)", "1 × box without a mask", "1 × label file of no image", "c.jpg"):
        assert expected in printed


def test_boxes_alone_are_refused_with_the_way_out():
    one_image("1 0.5 0.5 0.2 0.2")
    with pytest.raises(PlapError, match="lca predict --boxes"):
        generated("yolo")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0 12 8 24 8 24 24", "line 2: YOLO's coordinates run from 0 to 1"),
        ("0 0.1 0.1 nan 0.1 0.5 0.5", "line 2: YOLO's coordinates"),
        ("0 0,25 0,25 0,5 0,25 0,5 0,75", "line 2: .*0,25"),
        (f"0 {SQUARE} 0.9", "line 2: 9 numbers"),
        (f"cat {SQUARE}", "line 2: .*cat"),
        (f"7 {SQUARE}", "class 7, which has no name"),
    ],
)
def test_a_bad_row_is_named_and_can_be_skipped(row, message):
    one_image(f"0 {SQUARE}")
    save({"images/b.jpg": None, "labels/b.txt": f"0 {SQUARE}\n{row}"})
    with pytest.raises(PlapError, match=message):
        generated("yolo")
    assert not Path("out").exists()
    assert [own.id for own in generated("yolo", skip_bad=True).manifest.counts.skipped] == ["b"]


@pytest.mark.parametrize(
    ("names", "message"),
    [("names: [a", "is not YAML"), ("names: cat", "must be a list"), ("kpt_shape: [17, 3]", "keypoints")],
)
def test_a_bad_yaml_is_named(names, message):
    one_image(f"0 {SQUARE}", names)
    with pytest.raises(PlapError, match=message):
        generated("yolo")


def test_labels_lie_on_the_upright_photograph():
    one_image(f"0 {SQUARE}")
    save_image("export/images/a.jpg", noise(), orientation=6)
    assert generated("yolo")[0].instances[0].rle.box == (8, 12, 9, 25)
    assert generated("yolo", exif_masks="stored", out="stored")[0].instances[0].rle.box == (7, 12, 17, 13)
