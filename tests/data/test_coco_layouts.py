"""Finding the annotation file and the images."""

import unicodedata
from pathlib import Path

import pytest

from datasets_on_disk import coco_document, generated, save_image, save_json
from plap import PlapError


@pytest.mark.parametrize(
    ("annotations", "written", "actual"),
    [
        ("annotations/instances_train2017.json", "a.jpg", "train2017/a.jpg"),
        ("annotations/instances_train2017.json", "a.jpg", "images/train2017/a.jpg"),
        ("annotations/instances_default.json", "a.jpg", "images/a.jpg"),
        ("annotations/instances_default.json", "day 1/a.jpg", "images/default/day 1/a.jpg"),
        ("task 5/annotations/instances_Train.json", "a.jpg", "task 5/images/Train/a.jpg"),
        ("train/_annotations.coco.json", "a.jpg", "train/a.jpg"),
        ("result.json", "images\\1a2b-a.jpg", "images/1a2b-a.jpg"),
        ("result.json", "../../label-studio/media/upload/3/1a2b-a.jpg", "images/1a2b-a.jpg"),
        ("result.json", "/data/local-files/?d=set/my%20photo.jpg", "images/my photo.jpg"),
        ("result.json", "C:\\Users\\ana\\Desktop\\a.jpg", "images/a.jpg"),
        ("annotations.json", "JPEGImages\\a.jpg", "JPEGImages/a.jpg"),
        ("annotations.json", "été/Pêche 1.JPG", unicodedata.normalize("NFD", "été/pêche 1.jpg")),
    ],
)
def test_each_tools_layout_is_found(annotations, written, actual):
    save_json(f"export/{annotations}", coco_document([written]))
    save_json("export/notes.json", {"images": 3})
    save_json("export/annotations/captions_train2017.json", coco_document())
    save_image("export/Visualization/a.jpg")
    image = save_image(f"export/{actual}")
    assert generated()[0].image.data == image.read_bytes()


def roboflow(*splits):
    for split in splits:
        save_json(f"export/{split}/_annotations.coco.json", coco_document(["a.jpg", "b.jpg"]))
        for name in "ab":
            save_image(f"export/{split}/{name}.jpg")


@pytest.mark.parametrize(("split", "folder"), [(None, "train"), ("val", "valid"), ("test", "test")])
def test_the_split_chooses_among_several_files(split, folder):
    roboflow("train", "valid", "test")
    assert generated(split=split)[0].image.data == Path(f"export/{folder}/a.jpg").read_bytes()


def test_candidates_are_listed_when_none_stands_out():
    roboflow("monday", "tuesday")
    with pytest.raises(PlapError, match=r"--annotations:\n  monday/_annotations.coco.json\n  tuesday/"):
        generated()
    assert len(generated(annotations="tuesday/_annotations.coco.json")) == 2


def test_another_split_never_stands_in_for_the_one_asked_for():
    roboflow("train")
    with pytest.raises(PlapError, match="No file holds the split 'val'"):
        generated(split="val")


def test_a_namesake_never_stands_in_for_a_missing_file():
    roboflow("train", "valid")
    Path("export/train/b.jpg").rename("export/b.jpg")
    with pytest.raises(PlapError, match=r"train/b\.jpg|Several folders"):
        generated()


def test_images_elsewhere_are_suggested_not_guessed():
    save_json("export/labels.json", coco_document())
    save_image("export/frames/a.jpg")
    with pytest.raises(PlapError, match=r"(?s)export/frames.*--images"):
        generated()
    assert len(generated(images="export/frames")) == 1


def test_two_folders_flattened_into_one_are_refused():
    save_json("export/labels.json", coco_document(["monday/a.jpg", "tuesday/a.jpg"]))
    save_image("export/images/a.jpg")
    with pytest.raises(PlapError, match="under both 'monday' and 'tuesday'"):
        generated()


def test_a_path_in_the_file_cannot_reach_outside_the_export():
    private = save_image("private/a.jpg").absolute()
    save_json("export/labels.json", coco_document([str(private), "../private/a.jpg"]))
    with pytest.raises(PlapError, match="None of the images"):
        generated()


def test_an_image_labelled_twice_gives_two_samples():
    save_json("export/result.json", coco_document(["a.jpg", "a.jpg"]))
    save_image("export/a.jpg")
    assert [sample.id for sample in generated()] == ["a#1", "a#2"]


@pytest.mark.parametrize("present", ["ab", ""])
def test_a_splits_own_folder_is_never_swapped_for_a_fuller_one(present):
    save_json("export/annotations/instances_val.json", coco_document([f"val/{name}.jpg" for name in "abc"]))
    for path in (*(f"val/{name}" for name in present), *"abc"):
        save_image(f"export/images/{path}.jpg")
    with pytest.raises(PlapError, match=r"missing file.*val/c\.jpg|None of the images"):
        generated()


def test_a_name_that_no_file_can_have_is_a_missing_file():
    save_json("export/labels.json", coco_document(["a.jpg", "b.jpg\0"]))
    save_image("export/a.jpg")
    with pytest.raises(PlapError, match="missing file"):
        generated()
