"""inspect, verify, preview and quality."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import plap
from datasets_on_disk import coco_document, generated, save_export, save_image
from plap.lighting import render
from plap.pictures.sheets import GAP, HEADER, TILE


def test_inspect_counts_what_the_shards_hold(cli, demo):
    samples = list(plap.open_shards(demo[0]))
    counts = json.loads(cli("plap inspect --json", demo[0]))["counts"]
    assert counts["instances"] == sum(counts["categories"].values()) == sum(len(own.instances) for own in samples)
    assert sum(counts["operations"]["severe"].values()) == sum(len(own.variants[1].operations) for own in samples)
    assert counts["size"] == sum(path.stat().st_size for path in demo[0].glob("shard-*"))
    assert all(word in cli("plap inspect", demo[0]) for word in ("6 mild, 6 severe", "ball", "operation"))


def test_names_stay_text_in_the_terminal(cli):
    save_export(coco_document() | {"categories": [{"id": 1, "name": "[red]x\x1b[2J\ny"}]})
    generated()
    assert "[red]x\\x1b[2J\\ny" in cli("plap inspect out")


def test_redraw_notices_a_renderer_that_has_drifted(cli, demo, monkeypatch):
    assert "12 variants redraw exactly" in cli("plap verify --redraw --workers 1", demo[0])
    original = render.render
    monkeypatch.setattr(render, "render", lambda pixels, recipe: original(pixels, recipe) | 1)
    assert "demo-train-000000: the recipe of mild 0" in cli("plap verify --redraw --workers 1", demo[0], status=1)


def test_preview_shows_masks_clean_and_each_level(cli, demo):
    sample = plap.open_shards(demo[0])[2]
    cli("plap preview --id", sample.id, demo[0])
    sheet = np.asarray(Image.open("preview.png"))
    tiles = [sheet[HEADER:, GAP + column * (TILE + GAP) :][: sample.height, : sample.width] for column in range(4)]
    for tile, picture in zip(tiles[1:], (sample, *sample.variants), strict=True):
        assert np.array_equal(tile, picture.image.pixels())
    labelled = np.any([instance.mask() for instance in sample.instances], axis=0)
    assert np.array_equal((tiles[0] != tiles[1]).any(2), labelled)
    cli("plap preview", demo[0])
    assert "not an earlier preview" in cli("plap preview --out", save_image("mine.png"), demo[0], status=1)
    assert "no image nothing" in cli("plap preview --id nothing", demo[0], status=1)


def test_a_tilde_means_home_before_anything_is_checked_or_is_just_a_name(cli, demo, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    before = save_image("mine.png").read_bytes()
    assert "not an earlier preview" in cli("plap preview --out=~/mine.png", demo[0], status=1)
    assert (tmp_path / "mine.png").read_bytes() == before
    cli("plap unity-rig --out=~/rig")
    assert "exists and differs" in cli("plap unity-rig --seed 1 --out=~/rig", status=1)
    cli("plap generate --dataset demo --limit 1 --out ~no-such-user")
    assert (tmp_path / "~no-such-user/manifest.json").is_file()


def test_quality_falls_with_the_level(cli):
    generated("demo", None, limit=3, severity="1,night")
    cli("plap quality out --no-fid --json quality.json")
    mild, night, both = json.loads(Path("quality.json").read_text())
    assert 1 >= mild["ssim"] > night["ssim"] > 0 and 1 >= mild["fsim"] > night["fsim"] > 0
    assert both["pairs"] == 6 and both["ssim"] == pytest.approx((mild["ssim"] + night["ssim"]) / 2)


def test_fid_runs_on_a_feature_network(cli, monkeypatch):
    import torch

    import lca.evaluation.quality

    class Thumbnails(torch.nn.Module):
        def forward(self, images):
            return (torch.nn.functional.adaptive_avg_pool2d(images.float(), 1).flatten(1),)

    generated("demo", None, limit=5, severity="1,night")
    assert "--inception FILE" in cli("plap quality out --inception missing.pth", status=1)
    monkeypatch.setattr(lca.evaluation.quality, "_inception", lambda weights: Thumbnails())
    mild, night, _ = lca.measure_quality("out")
    assert night.fid > 10 * mild.fid >= 0
