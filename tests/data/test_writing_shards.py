"""Determinism, resuming, and refusing to write over what is not this run's."""

import errno
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import plap
from datasets_on_disk import (
    coco_document,
    files_in,
    generated,
    noise,
    save_export,
    save_image,
    save_json,
    save_with_metadata,
)
from plap import PlapError
from plap.shards import storage
from plap.writing import writer

NAMES = [f"{name}.jpg" for name in "abcde"]


@pytest.fixture(autouse=True)
def export():
    return save_export(coco_document(NAMES))


def write(**options):
    return generated(**{"shard_size": 2} | options)


@pytest.mark.parametrize("layout", ["parquet", "coco"])
def test_one_worker_and_three_write_the_same_bytes(layout):
    write(format=layout, severity="3,night")
    shutil.copytree("export", "elsewhere")
    write(format=layout, severity="3,night", workers=3, out="other", root="elsewhere")
    assert files_in("out") == files_in("other")


def test_a_subset_has_the_variants_of_the_whole():
    whole = write(severity="1,2,3", variants=2)
    part = write(severity=3, limit=2, shard_size=1, out="part")
    assert [sample.variants for sample in part] == [sample.variants[4:5] for sample in whole[:2]]
    assert write(severity=3, seed=1, out="reseeded")[0].variants != part[0].variants


class Killed(BaseException):
    pass


@pytest.mark.parametrize("layout", ["parquet", "coco"])
@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt(), Killed()])
@pytest.mark.parametrize("overwriting", [False, True])
def test_a_fault_at_any_write_step_resumes_to_the_same_bytes(layout, fault, overwriting, monkeypatch):
    options = {"format": layout, "limit": 3}
    write(**options, out="whole")
    write(**options, out="earlier", seed=9)
    for step in itertools.count():
        out = f"broken-{step}"
        if overwriting:
            shutil.copytree("earlier", out)
        calls = itertools.count()

        def faulty(function, step=step, calls=calls):
            def call(*arguments, **named):
                if next(calls) == step:
                    raise fault
                return function(*arguments, **named)

            return call

        with monkeypatch.context() as patch:
            for owner, name in (
                (Path, "replace"),
                (os, "fsync"),
                (storage.Folder, "create"),
                (storage.Folder, "remove"),
            ):
                patch.setattr(owner, name, faulty(getattr(owner, name)))
            try:
                write(**options, out=out, overwrite=overwriting)
                break
            except (PlapError, KeyboardInterrupt, Killed) as error:
                assert not isinstance(error, PlapError) or "Free some space" in str(error)
        if Path(out, "manifest.json").exists():  # whatever looks finished is whole
            assert plap.verify(out).samples == 3
        write(**options, out=out, overwrite=overwriting)
        assert files_in(out) == files_in("whole")
    assert step > 10


def stop_after_one_shard(stage, done, total):
    if stage == "Writing" and done:
        raise KeyboardInterrupt


def interrupted(**options):
    with pytest.raises(KeyboardInterrupt):
        write(progress=stop_after_one_shard, **options)


def test_resuming_keeps_finished_shards_and_an_unfinished_set_says_so():
    interrupted()
    with pytest.raises(PlapError, match="unfinished"):
        plap.open_shards("out")
    (first,) = Path("out").glob("shard-*")
    before = first.stat()
    assert len(write()) == 5
    assert (first.stat().st_ino, first.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


@pytest.mark.parametrize("victim", ["main", "worker", "ctrl-c"])
def test_a_real_signal_resumes_to_the_same_bytes(victim):
    options = {"limit": 48, "shard_size": 2, "severity": "night"}
    words = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    command = [Path(sys.executable).with_name("plap"), "generate", "--dataset=demo", "--workers=2", "--out=out", *words]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)
    while not list(Path("out").glob(".unfinished/*.receipt.json")):
        assert process.poll() is None
        time.sleep(0.005)
    workers = [own for own in psutil.Process(process.pid).children() if "popen_loky" in " ".join(own.cmdline())]
    if victim == "ctrl-c":
        os.killpg(process.pid, signal.SIGINT)
    else:
        (process if victim == "main" else workers[0]).kill()
    errors = process.communicate(timeout=60)[1]  # it ends only once no worker holds the pipe
    assert process.returncode != 0 and not Path("out/manifest.json").exists()
    assert "Traceback" not in errors and (victim == "main" or "same command" in errors)
    for out in ("out", "whole"):
        generated("demo", None, out=out, **options)
    assert files_in("out") == files_in("whole")


@pytest.mark.parametrize("begin", [write, interrupted])
@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1}, "seed: was 0, now 1"),
        ({"severity": 2}, "severity"),
        ({"variants": 2}, "variants"),
        ({"format": "coco"}, "format"),
        ({"limit": 4}, "images: was 5, now 4"),
        ({"crowds": "instances"}, "crowds"),
    ],
)
def test_changed_settings_are_refused_by_name(begin, change, named):
    begin()
    before = files_in("out")
    with pytest.raises(PlapError, match=named):
        write(**change)
    assert files_in("out") == before
    write(**change, overwrite=True)
    write(**change, out="fresh")
    assert files_in("out") == files_in("fresh")


@pytest.mark.parametrize("begin", [write, interrupted])
@pytest.mark.parametrize("changed", ["image", "label"])
def test_changed_inputs_are_refused_by_name(begin, changed):
    begin()
    if changed == "image":
        save_image("export/b.jpg", noise(99))
    else:
        document = coco_document(NAMES)
        document["annotations"][1]["segmentation"] = [[1, 1, 9, 1, 9, 9]]
        save_json("export/labels.json", document)
    with pytest.raises(PlapError, match=r"have changed.*\n  b\n"):
        write()


def test_a_bad_file_found_late_can_be_fixed_and_the_run_resumed():
    good = Path("export/e.jpg").read_bytes()
    Path("export/e.jpg").write_bytes(good[:-300])
    with pytest.raises(PlapError, match=r"e\.jpg"):
        write()
    Path("export/e.jpg").write_bytes(good)
    assert len(write()) == 5


def test_a_second_writer_is_refused():
    with storage.Folder("out").lock(), pytest.raises(PlapError, match="Another process is writing"):
        write()


@pytest.mark.parametrize("name", ["thesis.tex", "manifest.json", "shard-00000-of-00003.parquet"])
@pytest.mark.parametrize("overwrite", [False, True])
def test_someones_other_files_are_never_touched(name, overwrite):
    save_json(f"out/{name}", {"mine": True})
    with pytest.raises(PlapError, match=name):
        write(overwrite=overwrite)
    assert os.listdir("out") == [name]  # noqa: PTH208


def test_a_large_run_says_its_size_first(cli, monkeypatch):
    monkeypatch.setattr(writer, "_LARGE_RUN", 1)
    output = cli("plap generate --dataset coco --root export --out out --workers 1")
    expected = float(output.partition("Expected size: about ")[2].split()[0]) * 1000
    pictures = sum(len(own.image.data) for sample in plap.open_shards("out") for own in (sample, *sample.variants))
    assert expected == pytest.approx(pictures, rel=0.02)


def test_an_interrupted_overwrite_resumes_too():
    write(seed=9)
    interrupted(overwrite=True)
    before = next(Path("out").glob("shard-00000*")).stat().st_mtime_ns
    write(overwrite=True)
    assert next(Path("out").glob("shard-00000*")).stat().st_mtime_ns == before

    interrupted(overwrite=True)
    changed = save_image("export/a.jpg", noise(99))
    assert write(overwrite=True)[0].image.data == changed.read_bytes()


def test_a_set_is_never_split_into_itself():
    write()
    with pytest.raises(PlapError, match="a shard set already"):
        write(val_fraction=0.5, overwrite=True)


@pytest.mark.parametrize("layout", ["parquet", "coco"])
def test_a_repair_that_cannot_restore_a_shard_leaves_it_alone(layout):
    for name in "abc":
        save_image(f"photos/{name}.png")
    generated("folder", "photos", format=layout)
    damaged = max(Path("out").rglob("*.*"), key=lambda path: (path.name != "manifest.json", path.stat().st_size))
    damaged.write_bytes(damaged.read_bytes()[:-1] + b"?")
    before = files_in("out")
    save_image("photos/b.png", noise(99))
    with pytest.raises(PlapError, match="cannot be restored"):
        generated("folder", "photos", format=layout)
    assert {name: data for name, data in files_in("out").items() if not name.startswith(".")} == before


def test_a_finished_set_from_before_metadata_was_stripped_says_so(cli):
    write(keep_metadata=True)
    manifest = json.loads(Path("out/manifest.json").read_text())
    del manifest["settings"]["keep_metadata"]
    save_json("out/manifest.json", manifest)
    assert "may hold GPS" in cli("plap generate --dataset coco --root export --severity 1 --shard-size 2 --out out")


def test_a_set_begun_before_metadata_was_stripped_resumes_without_any():
    save_with_metadata("export/a.jpg", noise())
    interrupted(keep_metadata=True)
    for path in Path("out/.unfinished").glob("*.json"):
        fields = json.loads(path.read_text())
        save_json(
            path, {name: fields[name] for name in fields if name not in ("keep_metadata", "white_level", "release")}
        )
    write()
    write(out="fresh")
    assert files_in("out") == files_in("fresh")
