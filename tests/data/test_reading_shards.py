import hashlib
import json
import pickle
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import plap
from datasets_on_disk import generated
from plap import DamagedShards, PlapError
from plap.jobs.generate import Relight
from plap.pictures import codecs
from plap.pictures.reading import ReadOptions
from plap.sources.demo import open_demo
from plap.sources.options import SourceOptions

both_layouts = pytest.mark.parametrize("layout", ["parquet", "coco"])


def demo_set(layout, **options):
    return generated("demo", None, **{"limit": 3, "shard_size": 2, "format": layout} | options)


@both_layouts
@settings(max_examples=8)
@given(
    seed=st.integers(0, 2**32), level=st.sampled_from(["mild", "moderate", "severe", "dusk", "night"]), split=st.text()
)
def test_both_layouts_round_trip(layout, seed, level, split):
    source = open_demo(SourceOptions(split=split, count=2, seed=seed))
    relight = Relight(plap.load_levels(), [level], 2, seed, None)
    made = [relight(item.load(source.dropped, ReadOptions())) for item in source.items]
    with tempfile.TemporaryDirectory() as out:
        shards = generated(source, None, severity=level, variants=2, seed=seed, format=layout, out=out)
        assert list(shards) == made
    for variant in made[0].variants:
        assert np.array_equal(variant.image.pixels(), plap.render(made[0].image.pixels(), variant.lighting))


@both_layouts
def test_a_set_is_a_sequence(layout):
    shards = demo_set(layout)
    samples = list(shards)
    assert (
        len(shards) == 3
        and shards[-1] == samples[2]
        and shards[1:] == samples[1:]
        and shards[np.int64(0)] == samples[0]
    )
    assert pickle.loads(pickle.dumps(shards))[1] == samples[1]
    assert [(key.id, key.objects) for key in shards.index()] == [(own.id, len(own.objects)) for own in samples]
    with pytest.raises(IndexError):
        shards[3]


def test_demo_masks_are_exact_and_never_overlap():
    for sample in demo_set("parquet"):
        assert sample.image.pixels().shape == (sample.height, sample.width, 3)
        assert sum(instance.mask().astype(int) for instance in sample.instances).max() == 1


def test_the_manifest_holds_no_path():
    demo_set("parquet", out=Path("out").absolute())
    assert Path.cwd().name not in Path("out/manifest.json").read_text()


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 4] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("layout", "pattern"),
    [("parquet", "shard-00000*"), ("coco", "shard-00000*.json"), ("coco", "*00000-of*/00000-clean*")],
)
@pytest.mark.parametrize("damage", [flip_a_bit, Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-9])])
def test_damage_is_refused_and_the_same_command_repairs_it(layout, pattern, damage):
    samples = list(demo_set(layout))
    damage(next(Path("out").glob(pattern)))
    for read in (lambda: list(plap.open_shards("out")), lambda: plap.verify("out")):
        with pytest.raises(DamagedShards, match="shard-00000"):
            read()
    assert list(demo_set(layout)) == samples


def test_random_access_notices_damage_too():
    demo_set("parquet")
    flip_a_bit(next(Path("out").glob("shard-00000*")))
    with pytest.raises(DamagedShards, match="checksum"):
        plap.open_shards("out")[0]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda manifest: manifest.update(version=3, shards="new"), "newer.*Upgrade"),
        (lambda manifest: manifest.update(format="other"), "not the manifest of a shard set"),
        (lambda manifest: manifest["shards"].pop(), "do not add up"),
        (lambda manifest: manifest.pop("layout"), "damaged"),
        *(
            (lambda manifest, path=path: manifest["shards"][0].update(path=path), "outside its folder")
            for path in ("../other.parquet", "/etc/passwd", "a/../../b", "C:\\b", "s3://bucket/b")
        ),
    ],
)
def test_a_manifest_that_cannot_be_trusted_is_refused(edit, message):
    demo_set("parquet", limit=2, shard_size=1)
    manifest = json.loads(Path("out/manifest.json").read_text())
    edit(manifest)
    Path("out/manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(PlapError, match=message):
        plap.open_shards("out")


def test_a_parent_folder_names_the_sets_in_it():
    demo_set("parquet", out="sets/train")
    with pytest.raises(PlapError, match="sets/train"):
        plap.open_shards("sets")


STORED = Path(__file__).parents[1] / "stored"


@both_layouts
def test_format_1_still_opens_whole_and_redraws(layout):
    """These sets were written by release 0.1.0. They must never be written again."""
    shutil.copytree(STORED / f"shards-1-{layout}", "set")
    (sample,) = plap.open_shards("set")
    assert (sample.id, sample.width, sample.height) == ("ramp", 12, 8)
    assert [(own.category, own.rle.box) for own in sample.instances] == [("dog", (2, 1, 5, 4))]
    assert sample.ignore.area == 12
    assert len({name for variant in sample.variants for name in variant.operations}) == 14
    assert plap.verify("set", redraw=True).redrawn == len(sample.variants)
    levels, seed = plap.load_levels(), plap.inspect("set").settings["seed"]
    for variant in sample.variants:
        assert variant.lighting == plap.sample_recipe(levels, variant.severity, seed, "ramp", variant.index)
        assert codecs.decode(variant.image.data).shape == (8, 12, 3)


def test_format_2_still_opens_and_draws_the_same_pixels():
    """This set was written by release 0.5.0. It must never be written again."""
    (sample,) = plap.open_shards(STORED / "shards-2-recipes")
    drawn = b"".join(variant.image.pixels().tobytes() for variant in sample.variants)
    assert (sample.id, len(sample.variants)) == ("ramp", 18)
    assert hashlib.sha256(drawn).hexdigest() == "802498cf86caecdca117d3722bbf6c1534a30bc97b0dcc1d48ff6ea31c611515"
