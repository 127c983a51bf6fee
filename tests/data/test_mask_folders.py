import numpy as np
import pytest

import plap
from datasets_on_disk import HEIGHT, WIDTH, generated, save_image
from plap import PlapError

LABELS = np.zeros((HEIGHT, WIDTH), np.uint8)
LABELS[2:12, 2:12], LABELS[15:30, 20:40] = 1, 2


@pytest.mark.parametrize("values", [[0, 128, 255], [0, 1, 2], [(0, 0, 0), (0, 0, 200), (9, 9, 9)]])
@pytest.mark.parametrize("name", ["a.png", "a_mask.png"])
def test_each_value_or_colour_is_an_object(values, name):
    for image in ("a.jpg", "unlabelled.jpg"):
        save_image(f"export/images/{image}")
    save_image(f"export/masks/{name}", np.array(values, np.uint8)[LABELS])
    shards = generated("masks")
    assert np.array_equal([own.mask() for own in shards[0].instances], [LABELS == 1, LABELS == 2])
    assert shards.manifest.counts.dropped == {"image without a mask file": 1}


@pytest.mark.parametrize("first", [1, 3])
def test_a_border_of_255_around_numbered_objects_is_ignored(first):
    labels = np.array([0, first, first + 1], np.uint8)[LABELS]
    labels[1, 1:13] = 255
    save_image("export/images/a.jpg")
    save_image("export/masks/a.png", labels)
    (sample,) = generated("masks")
    assert np.array_equal([own.mask() for own in sample.instances], [LABELS == 1, LABELS == 2])
    assert np.array_equal(sample.ignore.decode(), labels == 255)


def test_masks_are_not_relit_as_photographs(cli):
    save_image("export/images/a.png")
    save_image("export/masks/a.png", LABELS * np.uint8(100))
    output = cli("plap generate --dataset folder --root export --out out")
    assert "look like labels" in output and "--dataset masks" in output
    assert [sample.id for sample in plap.open_shards("out")] == ["images/a"]


def test_photographs_of_masks_are_photographs():
    for folder in ("masks", "hats"):
        save_image(f"export/{folder}/a.png")
    assert len(generated("folder")) == 2


@pytest.mark.parametrize(
    ("name", "message"), [("masks/a.jpg", "must be PNG"), ("masks/b.png", "named like"), ("x/a.png", "one folder")]
)
def test_what_is_no_mask_folder_says_why(name, message):
    save_image("export/images/a.jpg")
    save_image(f"export/{name}", LABELS)
    with pytest.raises(PlapError, match=message):
        generated("masks")
