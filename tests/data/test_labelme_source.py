"""labelme's own JSON."""

import base64
import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from datasets_on_disk import HEIGHT, WIDTH, generated, noise, save_image, save_json
from plap.errors import PlapError

TRIANGLE = [[4.6, 3.2], [30.5, 6.9], [8.1, 24.7]]


def encoded(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "png")
    return base64.b64encode(file.getvalue()).decode()


def shape(kind="polygon", points=TRIANGLE, label="leaf", **more):
    return {"label": label, "points": points, "shape_type": kind, "group_id": None, "flags": {}} | more


def save(shapes, name="a", image=True, **more):
    if image:
        save_image(f"export/{name}.png", noise())
    document = {"shapes": shapes, "imagePath": f"..\\old\\{Path(name).name}.png", "imageData": None}
    save_json(f"export/{name}.json", document | {"imageHeight": HEIGHT, "imageWidth": WIDTH} | more)


@pytest.mark.parametrize(
    ("given", "call", "corners"),
    [
        (shape(), "polygon", TRIANGLE),
        (shape(None, [[-9.5, 3], [60, 6], [8, 40]]), "polygon", [[-9.5, 3], [60, 6], [8, 40]]),
        (shape("rectangle", [[30.5, 4], [10, 20.9]]), "rectangle", [[10, 4], [30.5, 20.9]]),
        (shape("circle", [[20.5, 15], [23.5, 19]]), "ellipse", [[15.5, 10], [25.5, 20]]),
    ],
)
def test_shapes_are_drawn_as_labelme_draws_them(given, call, corners):
    save([given])
    expected = Image.new("L", (WIDTH, HEIGHT))
    getattr(ImageDraw.Draw(expected), call)(list(map(tuple, corners)), outline=1, fill=1)
    assert np.array_equal(generated(None)[0].instances[0].mask(), expected)


def test_groups_masks_and_what_is_no_object():
    patch = np.eye(4, dtype=np.uint8)
    save(
        [
            shape("rectangle", [[0, 0], [3, 3]], group_id=0),
            shape("mask", [[40.2, 20], [43.2, 23]], mask=encoded(patch), group_id=0),
            shape(label="stem", group_id=0),
            shape(label="__ignore__"),
            shape("line", [[0, 0], [9, 9]]),
            shape("point", [[5, 5]]),
        ]
    )
    save_image("export/not-labelled-yet.png")
    (sample,) = shards = generated("labelme")
    leaf, stem = sample.instances
    assert (leaf.rle.area, stem.category, sample.ignore) == (16 + 4, "stem", stem.rle)
    assert np.array_equal(leaf.mask()[20:24, 40:44], patch)
    assert shards.manifest.counts.dropped == {"line or point": 2, "image without a labelme file": 1}


def test_the_embedded_image_serves_when_the_file_is_gone_or_resized():
    save([shape()], "gone", image=False, imageData=encoded(noise(1)))
    save([shape()], "resized", imageData=encoded(noise(2)))
    save_image("export/resized.png", noise(0, 24, 16))
    gone, resized = generated(None)
    assert np.array_equal(gone.image.pixels(), noise(1)) and np.array_equal(resized.image.pixels(), noise(2))
    assert len(generated(None)) == 2  # The same command finds the set complete.


def test_split_folders_stay_apart():
    save([shape()], "train/a")
    save([shape()], "val/b")
    assert [[own.id for own in generated(None, split=split, out=split)] for split in ("train", "val")] == [["a"], ["b"]]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: Path("export/b.json").write_text('{"shapes": [{"la'), "b.json is not a labelme file"),
        (lambda: save([shape()], "b", imageWidth=99), "was labelled at 99×32"),
        (lambda: save([shape("cuboid")], "b"), "shape 1: a cuboid"),
        (lambda: save([shape("mask", [[0, 0], [3, 3]], mask="AAAA")], "b"), "shape 1: its mask is not an image"),
        (lambda: Path("export/b.png").unlink(), "missing file"),
    ],
)
def test_a_bad_file_is_named_and_can_be_skipped(damage, message):
    save([shape()])
    save([shape()], "b")
    damage()
    with pytest.raises(PlapError, match=message):
        generated(None)
    assert [sample.id for sample in generated(None, skip_bad=True)] == ["a"]


def test_a_namesake_in_another_folder_is_not_taken_for_the_image():
    save([shape()], "a/1", image=False, imageData=encoded(noise(5)))
    save([shape()], "b/1")
    save([shape()], "c/labels/1", image=False, imagePath="..\\photos\\1.png")
    save_image("export/c/photos/1.png", noise(6))
    assert np.array_equal([sample.image.pixels() for sample in generated(None)], [noise(5), noise(), noise(6)])


def test_a_folder_called_test_does_not_hide_the_others():
    for name in ("monday/a", "tuesday/b", "test/c"):
        save([shape()], name)
    assert [sample.id for sample in generated(None)] == ["monday/a", "tuesday/b"]
