"""Class lists and masks as labelme, CVAT and people write them."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from datasets_on_disk import HEIGHT, WIDTH, generated, save_image
from plap import PlapError
from plap.sources.voc.classes import VOC_CLASSES, voc_colour

OBJECTS = np.zeros((HEIGHT, WIDTH), np.uint8)
OBJECTS[2:12, 2:12], OBJECTS[15:30, 20:40] = 1, 2


def save_voc(listing, text, class_values=(1, 2), objects=OBJECTS, suffix=""):
    """`class_values` are indices or colours, one for each object."""
    values = np.array([np.zeros_like(class_values[0]), *class_values], np.uint8)
    save_image("export/JPEGImages/a.jpg")
    save_image(f"export/SegmentationObject{suffix}/a.png", objects)
    save_image(f"export/SegmentationClass{suffix}/a.png", values[OBJECTS])
    Path("export", listing).write_text(text)


def names():
    return [instance.category for instance in generated("voc")[0].instances]


@pytest.mark.parametrize(
    "text",
    [
        "_background_\ncat\ndog\nbird",
        "__ignore__\n_background_\ncat\ndog\nbird",
        "Back ground\ncat\ndog\nbird",
        "cat\ndog",
        "name\nbackground\ncat\ndog\nbird",
        "Class names\ncat\ndog",
        "Farm animals, 2026\n\n_background_\ncat\ndog\nbird",
        "# index 0 is the background\nbackground  # not an animal\n// pets\ncat # Felis\ndog\nbird",
        '"background",\n"cat",\n"dog",\n"bird",',
        "0 soil\n1 cat\n2 dog\n3 bird",
        "0: soil\n2: dog\n1: cat",
        "1. background\n2. cat\n3. dog\n4. bird",
        "1\tcat\n2\tdog",
        "1 __ignore__\n2 _background_\n3 cat\n4 dog\n5 bird",
        "background\n; my pets\n--- small ones ---\ncat\ndog\nbird",
        "id,name\n0,soil\n1,cat\n2,dog\n3,bird",
        "My animals\nsoil 0\ncat 1\ndog 2\nbird 3",
        "soil 0 0 0\ncat 128 0 0\ndog 0 128 0\nbird 128 128 0",
    ],
)
def test_a_list_as_people_write_it(text):
    save_voc("class_names.txt", text)
    assert names() == ["cat", "dog"]


@pytest.mark.parametrize("first_lines", [["Hintergrund"], ["VOC labels", "everything else"], []])
def test_vocs_twenty_under_any_first_lines(first_lines):
    save_voc("labels.txt", "\n".join([*first_lines, *VOC_CLASSES]), (15, 8))
    assert names() == ["person", "cat"]


@pytest.mark.parametrize(
    "text",
    [
        "soil\ncat\ndog",
        "cat\ndog\nbird",
        "My animals\nbackground\ncat\ndog",
        "1 other\n2 cat\n3 dog",
        "other 9 9 9\ncat 200 0 0\ndog 0 200 0",
        "void\nbackground\ncat\ndog",
    ],
)
def test_a_list_that_may_be_off_by_one_stops(text):
    save_voc("classes.txt", text)
    with pytest.raises(PlapError, match=r"classes\.txt.* from 0"):
        names()


def test_a_third_column_is_not_taken_for_part_of_the_names():
    save_voc("class_names.txt", "0,soil,checked\n1,cat,checked\n2,dog,checked")
    with pytest.raises(PlapError, match="several columns"):
        names()


@pytest.mark.parametrize("lines", [["Type 1", "Type 2"], ["_background_", "2 euro", "1 pound"]])
def test_numbers_may_be_part_of_names(lines):
    save_voc("class_names.txt", "\n".join(lines))
    assert names() == lines[-2:]


def test_the_palette_is_vocs():
    colours = [voc_colour(index) & 0xFFFFFF for index in (1, 2, 15, 20, 255)]
    assert colours == [0x800000, 0x008000, 0xC08080, 0x004080, 0xE0E0C0]


def test_labelmes_pictures_lie_beside_its_numpy_files():
    save_voc("class_names.txt", "_background_\ncat\ndog", suffix="PNG")
    for folder in ("SegmentationObject", "SegmentationClass"):
        Path("export", folder).mkdir()
        np.save(f"export/{folder}/a.npy", OBJECTS)
    assert names() == ["cat", "dog"]


def test_a_cvat_label_called_background_is_a_class():
    text = "# label:color_rgb:parts:actions\nBackground:0,215,255::\nBone:48,112,32::\nbackground:0,0,0::"
    save_voc("labelmap.txt", text, [(48, 112, 32), (0, 215, 255)])
    assert names() == ["Bone", "Background"]


def test_two_cvat_labels_of_one_colour_stop():
    save_voc("labelmap.txt", "background:0,0,0::\ncat:48,112,32::\ndog:48,112,32::", [(48, 112, 32)] * 2)
    with pytest.raises(PlapError, match="cat and dog share a colour"):
        names()


@pytest.mark.parametrize(("last_class", "objects"), [((48, 112, 32), 255), ((224, 224, 192), 254)])
def test_the_255th_object_is_void_only_if_it_has_no_class(last_class, objects):
    numbers = np.arange(HEIGHT * WIDTH).reshape(HEIGHT, WIDTH) // 6
    palette = np.array([list(voc_colour(index).to_bytes(4))[1:] for index in range(256)], np.uint8)
    save_voc("labelmap.txt", "background:0,0,0::\ncell:48,112,32::", objects=Image.fromarray(palette[numbers]))
    classes = np.array([(0, 0, 0), *[(48, 112, 32)] * 254, last_class], np.uint8)
    save_image("export/SegmentationClass/a.png", classes[numbers])
    assert names() == ["cell"] * objects
