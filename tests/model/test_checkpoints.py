"""Damage is noticed, and what earlier releases stored gives the masks that it gave then."""

import json
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import lca
import plap
from datasets_on_disk import save_json
from format_1_checkpoints import CASES, answers, save_base, save_checkpoint
from plap import PlapError
from plap.shards.rows import photographs_digest

PINNED = json.loads((Path(__file__).parents[1] / "stored/checkpoint-1-outputs.json").read_text())


@pytest.mark.parametrize("case", CASES)
def test_checkpoint_format_1_gives_the_outputs_that_it_gave(case):
    """Release 0.2.0 computed these. They must never be computed again."""
    base = save_base(case)
    np.testing.assert_allclose(answers(save_checkpoint(case, base), base), PINNED[case], atol=2e-4)


def rewrite(path, edit, checksum=True):
    with safe_open(path, "pt") as file:
        description = json.loads(file.metadata()["lca"])
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    if not checksum:
        del description["checksum"], description["training_pictures"]
    edit(tensors, description)
    save_file(tensors, path, {"lca": json.dumps(description)})


def zero_half(path):
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))


def fill_with_nan(path, checksum):
    rewrite(path, lambda tensors, _: [tensor.fill_(torch.nan) for tensor in tensors.values()], checksum)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-100] ^= 1
    path.write_bytes(data)


def truncate(path):
    path.write_bytes(path.read_bytes()[:5000])


@pytest.mark.parametrize(
    "damage",
    [
        zero_half,
        flip_a_bit,
        truncate,
        lambda path: fill_with_nan(path, True),
        lambda path: fill_with_nan(path, False),
        lambda path: (rewrite(path, lambda *_: None, checksum=False), zero_half(path)),
        lambda path: rewrite(path, lambda _, description: description.update(image_size=160)),
        lambda path: rewrite(path, lambda _, description: description.pop("version"), checksum=False),
        lambda path: rewrite(path, lambda _, description: description.update(base=7), checksum=False),
        lambda path: rewrite(path, lambda tensors, _: tensors.popitem(), checksum=False),
        lambda path: save_file(load_file(path), path, {"lca": "[" * 100_000}),
    ],
)
def test_a_damaged_checkpoint_is_refused(trained, damage):
    damage(shutil.copytree(trained(), Path("run")) / "best.safetensors")
    with pytest.raises(PlapError, match=r"best\.safetensors is damaged"):
        lca.load("run")


@pytest.mark.parametrize("method", ["lca+decoder", "night"])
def test_a_sound_checkpoint_without_a_checksum_loads_and_says_what_it_cannot_know(demo, trained, method):
    path = shutil.copytree(trained(method), Path("run")) / "best.safetensors"
    whole_set = photographs_digest(plap.open_shards(demo[0]).index())
    rewrite(path, lambda _, description: description.update(trained_on=[whole_set]), checksum=False)
    seen, unseen = (" ".join(lca.evaluate(shards, "run", limit=1).settings["caveats"]) for shards in demo)
    assert "was trained on these images" in seen and "cannot be ruled out" in unseen


@pytest.mark.parametrize("name", ["best", "last"])
def test_training_again_restores_a_damaged_checkpoint(demo, quick, name):
    path = lca.train(demo[0], **quick) / f"{name}.safetensors"
    intact = path.read_bytes()
    truncate(path)
    lca.train(demo[0], **quick)
    assert path.read_bytes() == intact


def test_a_damaged_best_that_validation_chose_cannot_be_restored(demo, quick):
    truncate(lca.train(demo[0], val_shards=demo[1], **quick) / "best.safetensors")
    with pytest.raises(PlapError, match=r"best\.safetensors is damaged"):
        lca.train(demo[0], val_shards=demo[1], **quick)


def test_a_run_resumes_although_it_recorded_ignored_settings_and_lacks_newer_ones(demo, quick):
    run = lca.train(demo[0], method="decoder", **quick)
    stored = json.loads((run / "settings.json").read_text())
    del stored["run"]["curriculum"]
    save_json(run / "settings.json", stored | {"run": stored["run"] | {"blocks": 3, "adapter_lr": 0.1}})
    assert lca.train(demo[0], method="decoder", **quick) == run


def test_a_download_that_breaks_is_a_message(monkeypatch):
    def broken(*arguments, **options):
        raise RuntimeError("peer closed connection without sending complete message body")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", broken)
    with pytest.raises(PlapError, match=r"Cannot fetch facebook/sam-vit-base.*peer closed"):
        lca.load()
