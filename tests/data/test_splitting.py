import shutil

import numpy as np
import pytest
from PIL import Image

import plap
from datasets_on_disk import noise, save_image, scene
from plap import PlapError
from plap.writing import near_duplicates


def split(names, **options):
    for seed, name in enumerate(names):
        save_image(f"photos/{name}.jpg", noise(seed))
    options = {"severity": 1, "workers": 1, "val_fraction": 0.25, "out": "out"} | options
    sets = plap.generate("folder", root="photos", **options)
    return [{sample.id for sample in sets[side]} for side in ("train", "val")]


def test_each_image_goes_to_one_side_whatever_the_seed():
    names = [f"IMG #{number}" for number in range(20)]
    train, val = split(names)
    assert (len(train), len(val), train | val) == (15, 5, set(names))
    assert split(names, seed=5, out="other") == [train, val]
    assert plap.inspect("out/val").split == "val"


@pytest.mark.parametrize("fraction", [0.01, 0.99])
def test_neither_side_is_empty(fraction):
    assert all(split(["a", "b", "c"], val_fraction=fraction))


@pytest.mark.parametrize(
    ("pattern", "group_by"), [("field{}/{}", r"field\d"), ("day{}_{}", r"(\d)_"), ("p{}_jpg.rf.{}", None)]
)
def test_groups_and_roboflows_copies_stay_together(pattern, group_by):
    train, val = split([pattern.format(group, n) for group in range(4) for n in range(3)], group_by=group_by)
    assert len(val) == 3 and not {name[:-1] for name in train} & {name[:-1] for name in val}


def test_copies_of_one_picture_stay_together():
    for number in range(8):
        shutil.copy(save_image(f"photos/{number}.jpg", noise(number)), f"photos/copy of {number}.jpg")
    assert not set.intersection(*({name[-1] for name in side} for side in split([], val_fraction=0.5)))


@pytest.mark.parametrize(("group_by", "message"), [("x", "does not match"), ("(", "not a regular"), ("a", "one scene")])
def test_a_pattern_that_cannot_split_says_why(group_by, message):
    with pytest.raises(PlapError, match=message):
        split(["a1", "a2"], group_by=group_by)


def save_clip(name, seed, frames=5):
    """A camera that pans by a tenth of its view between frames."""
    view = scene(seed, 160 + 16 * frames, 120)
    for frame in range(frames):
        save_image(f"photos/{name.format(frame)}.jpg", view[:, 16 * frame :][:, :160])


@pytest.mark.parametrize("workers", [1, 2])
def test_neighbouring_frames_stay_together(monkeypatch, workers):
    monkeypatch.setattr(near_duplicates, "_FILES_PER_TASK", 7)
    for clip in range(4):
        save_clip(f"frame{clip}{{}}", clip)
    train, val = split([], workers=workers)
    assert len(val) == 5 and not {name[:-1] for name in train} & {name[:-1] for name in val}


def test_a_burst_stays_together_under_any_names_size_and_exposure():
    for number in range(8):
        save_image(f"photos/a{number}.jpg", np.rot90(scene(number)), orientation=6)
        save_image(f"photos/z{number}.png", Image.fromarray(scene(number)[2:, 2:] // 2).resize((200, 150)))
    train, val = split([], val_fraction=0.5)
    assert len(val) == 8 and not {name[-1] for name in train} & {name[-1] for name in val}


def test_one_clip_is_split_only_by_groups_that_the_user_names():
    save_clip("frame{}", 0, frames=8)
    with pytest.raises(PlapError, match=r"one video.*--group-by"):
        split([])
    assert [len(side) for side in split([], group_by=".*")] == [6, 2]
