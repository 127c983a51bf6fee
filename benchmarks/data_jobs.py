"""Making and reading shards."""

import hashlib
import json
import random
import shutil
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import plap
import unity_tools
from benchmarks import inputs, peer_script
from benchmarks.timing import BIN, Row, Setup, best_of, peak_memory, process, seconds
from plap.lighting.levels import CAMERA_LEVELS

ALBUMENTATIONS = "Albumentations"
RECIPE_RUNS = ("--workers 1 --store recipes", "--workers 1 --store recipes --variants 17")


def startup(setup: Setup) -> Iterator[Row]:
    for command in ("plap", "lca"):
        yield Row(f"`{command} --help`", *best_of(5, process(BIN / command, "--help")), "", None, "s")


def relight(setup: Setup) -> Iterator[Row]:
    operations, levels = peer_script.like_operations(), plap.load_levels()
    import albumentations  # only now, when its check for updates is off

    for label, size, count in (("COCO size", None, 100), ("2048×1024", (2048, 1024), 30)):
        photos = [Image.open(path).convert("RGB") for path in inputs.photographs(setup)[:count]]
        photos = [np.array(photo.resize(size) if size else photo) for photo in photos]
        work = [(photo, level, str(n)) for n, photo in enumerate(photos) for level in levels.levels]
        plans = [(photo, plap.sample_recipe(levels, level, 0, name)["operations"]) for photo, level, name in work]

        def theirs(plans=plans):
            for pixels, planned in plans:
                for operation in planned:
                    pixels = operations[operation["name"]](image=pixels)["image"]

        ours, peer = best_of(setup.repeats + 1, _rendering(work), theirs)
        yield Row(f"Relighting, {label}", 1e3 * ours / len(work), ALBUMENTATIONS, 1e3 * peer / len(work), "ms")
        if not size:
            shot_noise = albumentations.ShotNoise(p=1)
            jobs = [_rendering([(photo, level, str(n)) for n, photo in enumerate(photos)]) for level in CAMERA_LEVELS]
            *ours, peer = (
                1e3 * took / count
                for took in best_of(
                    2, *jobs, lambda photos=photos, noise=shot_noise: [noise(image=photo) for photo in photos]
                )
            )
            for level, took in zip(CAMERA_LEVELS, ours, strict=True):
                yield Row(f"`{level}`, COCO size", took, "its ShotNoise", peer, "ms")


def _rendering(work):
    levels = plap.load_levels()

    def run():
        for pixels, level, name in work:
            plap.render(pixels, plap.sample_recipe(levels, level, 0, name))

    return run


def _generating(setup: Setup, dataset: str, root: Path, *more: object):
    out = setup.scratch / "out"
    return process(BIN / "plap", "generate", "--dataset", dataset, "--root", root, "--out", out, *more, fresh=out)


def _peer(setup: Setup, kind: str, photos: Path, suffix: str = "jpg"):
    out = setup.scratch / "out"
    return process(sys.executable, peer_script.__file__, kind, photos, out, suffix, fresh=out)


def generate(setup: Setup) -> Iterator[Row]:
    root = inputs.repeated_coco(setup, setup.images)
    one, two, as_json, recipes, fifty, script, codec = best_of(
        setup.repeats,
        *(
            _generating(setup, "coco", root, *options.split())
            for options in ("--workers 1", "--workers 2", "--workers 1 --format coco", *RECIPE_RUNS)
        ),
        *(_peer(setup, kind, root / "images") for kind in ("albumentations", "codec")),
    )
    job = f"`plap generate`, {setup.images:,} images"
    yield Row(job, one, "Albumentations + OpenCV", script, "s")
    yield Row(job, one, "codec alone", codec, "s")
    yield Row("The same, two workers", two, "one worker", one, "s")
    yield Row("The same, COCO-JSON", as_json, "Parquet", one, "s")
    yield Row("The same, three recipes", recipes, "Albumentations + OpenCV", script, "s")
    yield Row("The same, 51 recipes", fifty, "three recipes", recipes, "s")
    source_size = sum(path.stat().st_size for path in (root / "images").iterdir())
    for label, options in zip(("three", "51"), RECIPE_RUNS, strict=True):
        _generating(setup, "coco", root, *options.replace("--workers 1", "").split())()
        size = plap.inspect(setup.scratch / "out").counts.size
        yield Row(f"Size with {label} recipes", size / 1e6, "the source's images", source_size / 1e6, "MB")


def other_sources(setup: Setup) -> Iterator[Row]:
    for label, size, count, suffix in (
        ("2048×1024 PNG", (2048, 1024), 40, "png"),
        ("24 MP JPEG", (6000, 4000), 16, "jpg"),
    ):
        root = inputs.resized_photographs(setup, size, count, suffix)
        jobs = _generating(setup, "folder", root, "--workers", 1), _peer(setup, "codec", root, suffix)
        ours, codec = best_of(setup.repeats, *jobs)
        yield Row(f"`plap generate`, {count} × {label}", ours, "codec alone", codec, "s")


def read(setup: Setup) -> Iterator[Row]:
    for layout in ("parquet", "coco"):
        out = setup.scratch / f"read-{layout}"
        (shards,) = plap.generate(
            "coco", root=inputs.repeated_coco(setup, setup.images), format=layout, out=out
        ).values()
        order = random.Random(0).sample(range(len(shards)), len(shards))
        files = [path for path in out.rglob("*") if path.is_file()]
        hashing, in_order, shuffled, verifying = (
            1e3 * took / len(shards)
            for took in best_of(
                setup.repeats,
                lambda files=files: [hashlib.sha256(path.read_bytes()) for path in files],
                lambda out=out: [sample.id for sample in plap.open_shards(out)],
                lambda shards=shards, order=order: [shards[index].id for index in order],
                process(BIN / "plap", "verify", out, "--workers", 1),
            )
        )
        for job, took in (("Iteration", in_order), ("Random access", shuffled), ("`plap verify`", verifying)):
            yield Row(f"{job}, {layout}", took, "reading + SHA-256", hashing, "ms an image")
        shutil.rmtree(out)


def loading(setup: Setup) -> Iterator[Row]:
    """What a trainer reads of a sample: its clean picture and one variant."""

    def reading(shards):
        order = random.Random(0).sample(range(len(shards)), len(shards))
        return lambda: [
            (sample := shards[n]).image.pixels().size + sample.variants[n % len(sample.variants)].image.pixels().size
            for n in order
        ]

    for severity in ("1,2,3", "camera"):
        options = {"root": setup.coco, "split": "val", "severity": severity}
        sets = [
            plap.generate("coco", store=store, out=setup.scratch / f"{store}-{severity}", **options)["val"]
            for store in ("recipes", "pixels")
        ]
        ours, theirs = (1e3 * took / len(sets[0]) for took in best_of(setup.repeats + 1, *map(reading, sets)))
        yield Row(f"Loading a pair from recipes, `{severity}`", ours, "from pixels", theirs, "ms")


def many_shards(setup: Setup) -> Iterator[Row]:
    """Full shards, linked under new names until there are 2,000."""
    for layout in ("parquet", "coco"):
        out = setup.scratch / f"many-{layout}"
        few = plap.generate("coco", root=setup.coco, split="val", limit=192, format=layout, out=out)["val"]
        manifest = json.loads((out / "manifest.json").read_text())
        originals, manifest["shards"] = manifest["shards"], []
        for number in range(2000):
            shard = originals[number % len(originals)]
            (out / f"link-{number}").hardlink_to(out / shard["path"])
            manifest["shards"].append(shard | {"path": f"link-{number}"})
        manifest["counts"]["samples"] = sum(shard["samples"] for shard in manifest["shards"])
        (out / "manifest.json").write_text(json.dumps(manifest))
        many = plap.open_shards(out)
        for position in range(0, len(many), originals[0]["samples"]):
            many[position]  # An epoch meets each shard for the first time only once in 64 reads.
        ours, cached = best_of(setup.repeats, *(partial(_read_at_random, shards, 1000) for shards in (many, few)))
        yield Row(f"Random access in 2,000 shards, {layout}", ours, "in 3 shards", cached, "ms an image")


def _read_at_random(shards, count: int) -> None:
    for _ in range(count):
        shards[random.randrange(len(shards))]


def unity(setup: Setup) -> Iterator[Row]:
    capture, out = inputs.crowded_capture(setup, 8), setup.scratch / "unity"
    masks = list(capture.glob("*/*.mask.png"))
    ours, decoding = best_of(
        setup.repeats,
        lambda: unity_tools.ingest_unity(capture, order="reference,1,2,3", out=out, overwrite=True, workers=1),
        lambda: [Image.open(path).load() and None for path in masks],
    )
    job = "`ingest_unity`, 1920×1080, 200 instances"
    yield Row(job, 1e3 * ours / len(masks), "decoding its mask", 1e3 * decoding / len(masks), "ms a frame")


def scale(setup: Setup) -> Iterator[Row]:
    out = setup.scratch / "scale"

    def generating(root, **stop):
        shutil.rmtree(out, ignore_errors=True)
        return peak_memory(
            BIN / "plap", "generate", "--dataset=coco", "--root", root, "--out", out, "--workers=2", **stop
        )

    small, large = (generating(inputs.repeated_coco(setup, count)) for count in (setup.images // 2, setup.images * 5))
    for figure, peer, unit in zip(large, small, ("s", "GiB"), strict=True):
        yield Row(f"`plap generate`, {setup.images * 5:,} images", figure, "a tenth as many", peer, unit)

    root = inputs.repeated_coco(setup, 118_000, 860_000)
    loading = seconds(lambda: json.loads((root / "instances_val.json").read_bytes()))
    planning, _ = generating(root, until=(out / ".unfinished/plan.json").exists)
    _, memory = generating(root, until=lambda: len(list(out.glob("shard-*"))) >= 10)
    yield Row("Planning 118,000 images", planning, "`json.load`", loading, "s")
    yield Row("The same, until ten shards are written", memory, "", None, "GiB")
