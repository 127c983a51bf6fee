import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lca
import plap
from datasets_on_disk import generated, save_image, save_json
from lca.checkpoint import read_checkpoint
from lca.modeling.backbones.base import Backbone
from lca.training import segmenter_task, trainer
from plap import PlapError


def weights(run, name="last"):
    return load_file(Path(run, f"{name}.safetensors"))


def logged(run, tag):
    return {event.step: event.value for event in EventAccumulator(str(run)).Reload().Scalars(tag)}


def stop_at(step):
    def progress(stage, done, total):
        if done == step:
            raise KeyboardInterrupt

    return progress


@pytest.fixture
def trainers(monkeypatch):
    """Each trainer made, with copies of its trained and frozen weights from before the first step."""
    made, original = [], trainer.Trainer.__post_init__

    def record(self):
        original(self)
        made.append(
            (
                self,
                *({k: v.clone() for k, v in own.state_dict().items()} for own in (self.task.model, self.task.backbone)),
            )
        )

    monkeypatch.setattr(trainer.Trainer, "__post_init__", record)
    return made


@pytest.mark.parametrize("backbone", ["tiny_sam", "tiny_sam2"])
@pytest.mark.parametrize(
    ("settings", "parts"),
    [
        ({}, {"adapters", "decoder"}),
        ({"method": "lca", "adapter": "v1"}, {"adapters"}),
        ({"method": "lca", "adapter": "v2", "blocks": 3, "protocol": "paper"}, {"adapters"}),
        ({"method": "decoder"}, {"decoder"}),
        ({"method": "night"}, {"low_rank", "decoder"}),
    ],
)
def test_every_trained_tensor_moves_and_frozen_ones_stay_put(request, demo, quick, trainers, backbone, settings, parts):
    run = lca.train(demo[0], **quick | settings | {"backbone": request.getfixturevalue(backbone), "steps": 4})
    ((made, before, frozen),) = trainers
    saved = weights(run)
    assert {name.partition(".")[0] for name in saved} == parts and saved.keys() == before.keys()
    # A bias that a softmax or a min-max cancels gets no gradient.
    unmoved = [name for name in saved if torch.equal(saved[name], before[name])]
    assert all(name.endswith(("k_proj.bias", "intensity.bias")) for name in unmoved), unmoved
    torch.testing.assert_close(made.task.backbone.state_dict(), frozen, atol=0, rtol=0)


def test_the_three_groups_have_the_papers_rates(demo, quick, trainers):
    lca.train(demo[0], **quick)
    groups = trainers[0][0].optimizer.adamw.param_groups
    assert [(own["peak_lr"], own["weight_decay"]) for own in groups] == [(1e-4, 1e-2), (2e-3, 0), (5e-5, 5e-2)]
    assert [own.numel() for own in groups[1]["params"]] == [1, 1]


@pytest.mark.parametrize(
    "settings", [{}, {"method": "night"}, {"precision": "bfloat16"}, {"precision": "float16", "method": "lca"}]
)
def test_six_steps_equal_three_a_restart_and_three_more(demo, quick, settings):
    options = quick | settings | {"steps": 6, "save_every": 3}
    lca.train(demo[0], out="straight", **options)
    with pytest.raises(KeyboardInterrupt):
        lca.train(demo[0], out="resumed", progress=stop_at(4), **options)
    assert read_checkpoint("resumed").description.step == 3
    lca.train(demo[0], out="resumed", **options)
    for name in ("last", "best", "resume"):
        assert Path(f"resumed/{name}.safetensors").read_bytes() == Path(f"straight/{name}.safetensors").read_bytes()
    assert logged("resumed", "loss/total") == logged("straight", "loss/total") != {}


@pytest.mark.parametrize("method", ["lca+decoder", "night"])
def test_the_cache_workers_and_recomputing_change_no_weight(demo, quick, method, monkeypatch):
    encoded, original = [], Backbone.activations
    monkeypatch.setattr(Backbone, "activations", lambda *arguments: encoded.append(1) or original(*arguments))
    options = quick | {"method": method, "steps": 12}
    lca.train(demo[0], out="cached", **options)
    assert method == "night" or len(encoded) <= 6 * 3  # no picture twice
    encoded.clear()
    monkeypatch.setattr(segmenter_task, "_RECOMPUTE_ABOVE", 0)
    lca.train(demo[0], out="plain", cache_gb=0, workers=1, **options)
    assert len(encoded) >= 22
    torch.testing.assert_close(weights("cached"), weights("plain"), atol=0, rtol=0)


def test_the_loss_falls(demo, quick):
    losses = logged(lca.train(demo[0], **quick | {"steps": 60, "decoder_lr": 2e-3}), "loss/segmentation")
    assert losses[60] < 0.85 * losses[10]


def test_night_learns_from_photographs_without_masks(quick):
    for number, sample in enumerate(generated("demo", None, limit=4, out="drawn")):
        save_image(f"photos/{number}.png", sample.image.pixels())
    generated("folder", "photos", severity="night")
    with pytest.raises(PlapError, match="--method night trains without masks"):
        lca.train("out", **quick)
    run = lca.train("out", method="night", **quick | {"steps": 30, "adapter_lr": 1e-3})
    assert not any(name.startswith("decoder") for name in weights(run))
    losses = logged(run, "loss/distillation")
    assert losses[30] < 0.9 * losses[10]


def test_best_is_chosen_on_the_validation_set(demo, quick, monkeypatch, cli):
    lca.train(demo[0], val_shards=demo[1], out="real", **quick)
    result = lca.evaluate(demo[1], "real/last.safetensors", precision="float32").result("last", "severe", "box")
    assert logged("real", "miou/severe/box")[3] == pytest.approx(result.miou)

    scores = iter([0.1, 0.5, 0.2])
    monkeypatch.setattr(trainer.Trainer, "_validate", lambda *_: next(scores))
    with pytest.raises(KeyboardInterrupt):
        lca.train(demo[0], val_shards=demo[1], out="run", progress=stop_at(2), **quick)
    assert "unfinished" in cli("lca evaluate --limit 1 --model run --shards", demo[1])
    lca.train(demo[0], val_shards=demo[1], out="run", **quick)
    assert "unfinished" not in cli("lca evaluate --limit 1 --model run --shards", demo[1])
    assert [read_checkpoint(path).description.step for path in ("run", "run/last.safetensors")] == [2, 3]


def test_overlapping_train_and_val_sets_are_refused(demo, quick):
    generated("demo", None, limit=1, severity="night", format="coco")
    with pytest.raises(PlapError, match="demo-train-000000"):
        lca.train(demo[0], val_shards="out", **quick)


def test_a_run_folder_is_never_taken_over(demo, quick, cli):
    run = lca.train(demo[0], **quick)
    stamp = (run / "last.safetensors").stat().st_mtime_ns
    assert lca.train(demo[0], **quick) == run == Path("runs/lca+decoder")
    for changed, message in (
        ({"seed": 1}, "seed: was 0, now 1"),
        ({"shards": demo[1]}, "shards: was"),
        ({"out": "runs"}, "other files"),
    ):
        with pytest.raises(PlapError, match=message):
            lca.train(**{"shards": demo[0]} | quick | changed)
    assert (run / "last.safetensors").stat().st_mtime_ns == stamp
    assert json.loads((run / "settings.json").read_text())["run"]["steps"] == 3
    assert str(quick["backbone"].parent).encode() not in (run / "best.safetensors").read_bytes()


def test_a_best_checkpoint_kept_alone_is_never_replaced(demo, quick):
    run = lca.train(demo[0], **quick)
    for name in ("last", "resume"):
        (run / f"{name}.safetensors").unlink()
    for changed, message in (({"seed": 1}, "other settings"), ({}, "cannot go on")):
        with pytest.raises(PlapError, match=message):
            lca.train(demo[0], **quick | changed)


def test_a_run_of_an_earlier_release_resumes_unless_its_method_is_gone(demo, quick):
    def begin_as_release_0_1_0(method):
        options = quick | {"method": method, "save_every": 1}
        with pytest.raises(KeyboardInterrupt):
            lca.train(demo[0], progress=stop_at(2), **options)
        stored = json.loads(Path(f"runs/{method}/settings.json").read_text())
        known = {name: value for name, value in stored["run"].items() if name not in ("rank", "crop_size")}
        save_json(f"runs/{method}/settings.json", stored | {"run": known | {"adapter_lr": None}})
        return options

    assert read_checkpoint(lca.train(demo[0], **begin_as_release_0_1_0("lca"))).description.step == 3
    with pytest.raises(PlapError, match="checkpoints still load"):
        lca.train(demo[0], **begin_as_release_0_1_0("night"))


def test_a_run_that_saved_nothing_may_change_its_settings(demo, quick):
    with pytest.raises(KeyboardInterrupt):
        lca.train(demo[0], progress=stop_at(1), **quick)
    assert (
        read_checkpoint(lca.train(demo[0], **quick | {"method": "lca", "out": "runs/lca+decoder"})).description.method
        == "lca"
    )


def test_a_diverging_run_stops_and_saves_nothing_bad(demo, quick):
    with pytest.raises(PlapError, match="stopped being finite"):
        lca.train(demo[0], out="run", save_every=1, **quick | {"decoder_lr": 1e4, "gate_lr": 1e18, "steps": 5})
    assert all(tensor.isfinite().all() for tensor in weights("run").values())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--image-size 64", "between 128 and 1024"),
        ("--steps 2 --epochs 2", "not both"),
        ("--blocks 9", "at most 3"),
        ("--batch-size 0", "at least 1"),
        ("--clean-weight 2", "between 0 and 1"),
        ("--device abacus", "--device must be"),
    ],
)
def test_wrong_settings_get_a_message(cli, demo, tiny_sam, words, message):
    assert message in cli(f"lca train {words} --shards", demo[0], "--backbone", tiny_sam, status=1)


def test_damage_met_in_a_loader_process_is_a_message(quick):
    shard = next(Path(generated("demo", None, limit=1).folder.root).glob("shard-*"))
    data = bytearray(shard.read_bytes())
    data[2000] ^= 1
    shard.write_bytes(data)
    with pytest.raises(plap.DamagedShards, match=r"^out/shard"):
        lca.train("out", workers=1, **quick)


def test_recipes_train_the_same_weights_as_lossless_pixels(quick):
    weights = []
    for store in ("recipes", "pixels"):
        sets = plap.generate("demo", limit=3, severity="3,dusk", store=store, workers=1, out=store)
        weights.append(load_file(lca.train(sets, out=f"runs/{store}", **quick) / "last.safetensors"))
    torch.testing.assert_close(*weights, rtol=0, atol=0)
