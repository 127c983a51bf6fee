"""No command replaces what it did not write."""

import errno
import json
import shutil
from pathlib import Path

import pytest
import torch

import lca
from datasets_on_disk import SECRET, files_in, noise, save_image, save_json, save_with_metadata
from lca.training import metrics
from plap import PlapError

BOX = [4, 6, 34, 26]
ANNOTATIONS = Path("predictions/annotations/instances_default.json")


@pytest.fixture
def predict(trained):
    save_image("photos/a.jpg")
    return lambda **options: lca.predict("photos", **{"box": BOX, "model": trained()} | options)


def rename_the_annotations():
    ANNOTATIONS.rename(ANNOTATIONS.with_name("monday.json"))


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        rename_the_annotations,
        lambda: save_image("predictions/images/holiday.jpg"),
        lambda: save_image("predictions/images/a.jpg", noise(7)),
        lambda: save_image("predictions/overlays/a.jpg"),
        lambda: save_json(ANNOTATIONS, json.loads(ANNOTATIONS.read_text()) | {"annotations": []}),
    ],
)
def test_predict_replaces_only_what_it_wrote(predict, change, overwrite):
    predict()
    change()
    before = files_in("predictions")
    with pytest.raises(PlapError, match="other files"):
        predict(overwrite=overwrite)
    assert files_in("predictions") == before


def test_photos_put_there_after_a_failed_run_survive(predict):
    with pytest.raises(PlapError, match="outside the image"):
        predict(box=[900, 1, 990, 9])
    mine = save_image("predictions/images/mine.jpg")
    with pytest.raises(PlapError, match="other files"):
        predict(overwrite=True)
    assert mine.exists()


@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_overwriting_leaves_nothing_of_the_earlier_predictions_and_keeps_notes(predict, format):
    save_image("photos/b.jpg")
    predict(format=format)
    Path("photos/b.jpg").unlink()
    Path("predictions/notes.txt").write_text("mine")
    predict(overwrite=True, overlays=False)
    assert set(files_in("predictions")) == {
        ".lca-predictions",
        "notes.txt",
        "images/a.jpg",
        f"annotations/{ANNOTATIONS.name}",
    }


def test_a_second_predict_on_one_folder_is_refused(predict):
    def meanwhile(stage, done, total):
        if stage == "Predicting":
            with pytest.raises(PlapError, match="Another process is writing"):
                predict(overwrite=True)

    assert predict(progress=meanwhile).images == 1 and Path("predictions/images/a.jpg").exists()


def test_predictions_hold_no_metadata_unless_asked(predict):
    save_with_metadata("photos/a.jpg", noise())
    predict()
    assert SECRET not in b"".join(files_in("predictions").values())
    predict(keep_metadata=True, overwrite=True)
    assert SECRET in Path("predictions/images/a.jpg").read_bytes()


@pytest.mark.parametrize("option", ["--json", "--instances", "--report", "quality"])
def test_scores_replace_their_own_earlier_output_and_nothing_else(cli, demo, trained, option):
    shutil.copytree(demo[1], "val")
    shutil.copytree(trained(), "run")
    save_json("yolo.json", [{"image_id": 1, "category_id": 1, "segmentation": []}])
    Path("page.html").write_text("<!doctype html><title>Mine</title>")
    command = f"lca evaluate --shards val --model run --limit 1 --severity clean {option}"
    command = "plap quality val --no-fid --limit 1 --json" if option == "quality" else command
    before = files_in(".")
    for victim in (
        "run/best.safetensors",
        "run/settings.json",
        "val/manifest.json",
        next(Path("val").glob("shard-*")),
        "yolo.json",
        "page.html",
    ):
        assert "is never replaced" in cli(command, victim, status=1)
    assert files_in(".") == before
    for _ in range(2):
        cli(command, "scores")
    assert set(files_in(".")) == {*before, "scores"}


def test_two_outputs_cannot_share_a_file(cli, demo):
    assert "a file of its own" in cli("lca evaluate --json x --report x --shards", demo[1], status=1)


def test_an_export_never_replaces_its_base_weights(cli, demo, quick, trained):
    (base,) = lca.export(trained("decoder"), format="sam", out="weights")
    run = lca.train(demo[0], method="decoder", **quick | {"backbone": base, "steps": 1})
    assert "files to be read" in cli("lca export --format sam --out weights --overwrite", run, status=1)


@pytest.mark.parametrize("moves", range(4))
def test_a_kill_while_publishing_does_not_block_the_folder(predict, monkeypatch, moves):
    predict()
    allowed, move = iter(range(moves)), Path.replace

    def limited(source, target):
        if "draft" in source.parts and next(allowed, None) is None:
            raise KeyboardInterrupt
        return move(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", limited)
        predict(box=[1, 1, 40, 30], overwrite=True)
    assert not ANNOTATIONS.exists() and predict(overwrite=True).masks == 1


def test_an_export_replaces_only_an_export(cli, trained):
    for _ in range(2):
        cli("lca export --format sam --out weights --overwrite", trained("decoder"))
    torch.save({"mine": torch.ones(1)}, "weights/sam.pth")
    assert "other files" in cli("lca export --format sam --out weights --overwrite", trained("decoder"), status=1)


def disk_is_full(*arguments, **options):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("victim", [(metrics.RecordWriter, "write"), (Path, "replace")])
def test_a_disk_that_fills_during_training_is_a_message_and_the_run_resumes(demo, quick, monkeypatch, victim):
    def fill(stage, done, total):
        if done == 1:
            patch.setattr(*victim, disk_is_full)

    with monkeypatch.context() as patch, pytest.raises(PlapError, match=r"Free some space.*resume"):
        lca.train(demo[0], out="run", save_every=1, progress=fill, **quick)
    runs = [lca.train(demo[0], out=out, save_every=1, **quick) for out in ("run", "straight")]
    assert len({(run / "best.safetensors").read_bytes() for run in runs}) == 1


def test_a_disk_that_fills_during_an_export_is_a_message(trained):
    resource = pytest.importorskip("resource")
    run, limits = trained("decoder"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
    try:
        with pytest.raises(PlapError, match="Cannot write to sam"):
            lca.export(run, format="sam", out="sam")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not files_in("sam")
