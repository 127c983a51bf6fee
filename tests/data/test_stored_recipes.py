"""`--store recipes`, and the index that spares a reader a look into every shard."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import plap
from datasets_on_disk import files_in, generated, save_image, scene
from plap.errors import DamagedShards, PlapError
from plap.shards import reader

EVERY_LEVEL = "1,2,3,dusk,night,camera"


@pytest.fixture
def photos():
    save_image("photos/a.jpg", scene(0))
    save_image("photos/b.png", scene(1))
    save_image("photos/turned.jpg", scene(2), orientation=6)
    return {"dataset": "folder", "root": "photos", "severity": EVERY_LEVEL, "variants": 2}


@pytest.mark.parametrize("max_size", [None, 100])
def test_recipes_give_the_samples_of_a_lossless_set(photos, max_size):
    recipes = generated(**photos, store="recipes", max_size=max_size, out="recipes")
    pixels = generated(**photos, image_format="png", max_size=max_size, out="pixels")
    for drawn, stored in zip(recipes, pixels, strict=True):
        drawn.image.pixels()[:] = 0
        assert drawn.image.data == stored.image.data and len(drawn.variants) == 12
        for ours, theirs in zip(pickle.loads(pickle.dumps(drawn)).variants, stored.variants, strict=True):
            assert np.array_equal(ours.image.pixels(), theirs.image.pixels())
            assert (ours.image.data, ours.lighting, ours.index) == (theirs.image.data, theirs.lighting, theirs.index)
    assert recipes.manifest.counts.size < pixels.manifest.counts.size / 5
    assert (recipes.manifest.version, pixels.manifest.version) == (2, 1)
    verified = plap.verify(recipes, redraw=True, workers=1)
    assert (verified.samples, verified.redrawn) == (3, 0) and verified.without_pixels > 0


def test_a_damaged_jpeg_is_found_without_its_pixels(photos):
    data = Path("photos/a.jpg").read_bytes()
    Path("photos/a.jpg").write_bytes(data[: len(data) // 2])
    with pytest.raises(PlapError, match=r"a\.jpg"):
        generated(**photos, store="recipes")


def test_a_changed_recipe_is_damage(photos):
    shards = generated(**photos, store="recipes")
    path = Path("out", shards.manifest.shards[0].path)
    path.write_bytes(path.read_bytes().replace(b'"ratio": ', b'"ratio":1'))
    with pytest.raises(DamagedShards, match="checksum"):
        plap.open_shards("out")[0]


@pytest.mark.parametrize("options", [{"format": "coco"}, {"image_format": "png"}])
def test_options_for_stored_pictures_are_refused(photos, options):
    with pytest.raises(PlapError, match="--store recipes"):
        generated(**photos, store="recipes", **options)


def test_the_index_answers_without_opening_a_shard(demo, monkeypatch):
    expected = [(sample.id, len(sample.objects)) for sample in plap.open_shards(demo[0])]
    monkeypatch.setattr(reader, "open_shard", None)
    assert [(key.id, key.objects) for key in plap.open_shards(demo[0]).index()] == expected


@pytest.mark.parametrize("fault", ["missing", "edited", "another set's"])
def test_a_faulty_index_is_passed_over_and_written_again(demo, fault):
    shards = generated("demo", None, limit=3)
    expected, files, path = shards.index(), files_in("out"), Path("out/samples.index")
    if fault == "missing":
        path.unlink()
    elif fault == "edited":
        path.write_text(json.dumps(json.loads(path.read_text()) | {"keys": [["x", "y", 0, "z"]]}))
    else:
        shutil.copy(demo[1] / path.name, path)
    assert plap.open_shards("out").index() == expected
    generated("demo", None, limit=3)
    assert files_in("out") == files
