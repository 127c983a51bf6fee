import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from segment_anything import SamPredictor

import lca
import plap
from datasets_on_disk import TRIANGLE, coco_document, generated, polygon_mask, rle_of, save_export, save_json
from lca.evaluation.samples import Scoring
from lca.evaluation.summary import summarise
from lca.modeling.backbones.base import Backbone
from lca.modeling.backbones.sam_weights import read_sam
from lca.modeling.placement import Framing
from plap import PlapError

STORED = Path(__file__).parents[1] / "stored/shards-1-parquet"


@pytest.mark.parametrize("with_void", [False, True])
def test_scores_are_those_of_a_plain_sam_predictor_loop(demo, tiny_sam, with_void):
    shards = plap.open_shards(STORED if with_void else demo[0])
    rows = lca.evaluate(
        shards.folder.root, backbone=tiny_sam, image_size=256, precision="float32", severity="3"
    ).instances
    predictor, framing = SamPredictor(read_sam(tiny_sam)), Framing(256, 256, False)
    for row in [row for row in rows.to_pylist() if row["model"] == "stock"][::4]:
        sample = shards[row["sample"]]
        drawn = Scoring(shards, framing).object_prompts(sample)[row["instance"]]
        scale = framing.placement((sample.height, sample.width)).scale
        prompt = {"box": drawn.box / np.tile(scale, 2)} if "box" in row["prompt"] else {}
        prompt |= (
            {"point_coords": np.array([drawn.positive_point]) / scale, "point_labels": [1]}
            if "point" in row["prompt"]
            else {}
        )
        predictor.set_image((sample if row["variant"] < 0 else sample.variants[row["variant"]]).image.pixels())
        masks, scores, _ = predictor.predict(**prompt, multimask_output=row["prompt"] == "point")
        kept = ~sample.ignore.decode() if with_void else True
        found, truth = masks[scores.argmax()] & kept, sample.objects[row["instance"]].mask() & kept
        assert row["iou"] == pytest.approx((found & truth).sum() / (found | truth).sum(), abs=2e-3)


def test_the_command_prints_and_writes_stock_beside_each_model(cli, demo, trained):
    output = cli(
        "lca evaluate --json a/scores.json --instances rows.parquet --ap --shards", demo[1], "--model", trained()
    )
    document, rows = json.loads(Path("a/scores.json").read_text()), pd.read_parquet("rows.parquet")
    means = rows.groupby(["model", "condition", "prompt"])["iou"].mean()
    assert len(document["results"]) == len(means) == 2 * 3 * 3
    for row in document["results"]:
        model, condition, prompt = row["model"], row["condition"], row["prompt"]
        assert row["miou"] == pytest.approx(means[model, condition, prompt], abs=1e-6)
        assert (row["gain"] or 0) == pytest.approx(row["miou"] - means["stock", condition, prompt], abs=1e-6)
        assert (row["drop"] or 0) == pytest.approx(means[model, "clean", prompt] - row["miou"], abs=1e-6)
        assert f"{100 * row['miou']:.1f}" in output and row["miou_interval"] is None
    assert len(document["average_precision"]) == 6


def test_a_models_scores_do_not_depend_on_its_company_and_the_trunk_runs_once(demo, trained, monkeypatch):
    alone = lca.evaluate(demo[1], trained()).result("lca+decoder", "severe")
    runs = [trained("night"), trained(), trained("decoder")]
    encoded, original = [], Backbone.activations
    monkeypatch.setattr(Backbone, "activations", lambda *own: encoded.extend(own[1]) or original(*own))
    together = lca.evaluate(demo[1], runs)
    assert together.result("lca+decoder", "severe") == alone and len(encoded) == 4 * 3


def test_prompts_are_the_same_in_every_condition(tiny_sam):
    Path("same.toml").write_text("[levels.same]\nmax_operations = 1\noperations = { gamma = { gamma = [1, 1] } }")
    generated("demo", None, limit=10, levels="same.toml")
    first, second = (lca.evaluate("out", backbone=tiny_sam, image_size=128, seed=seed) for seed in (0, 1))
    assert first.result("stock", "same", "point").drop_interval == (0, 0)
    assert first.result("stock", prompt="point").miou != second.result("stock", prompt="point").miou


def test_crowds_are_not_scored_and_the_papers_protocol_has_one_prompt(tiny_sam):
    document = coco_document(["a.jpg", "b.jpg"])
    document["annotations"][1]["iscrowd"] = 1
    generated(root=save_export(document))
    evaluation = lca.evaluate("out", backbone=tiny_sam, image_size=128, protocol="paper")
    assert [(row.prompt, row.instances) for row in evaluation.results] == [("box+point", 1)] * 2


def table(ious_by_model, objects=1):
    rows = [
        {"model": model, "condition": condition, "prompt": "box", "sample": sample, "iou": iou}
        for (model, condition), ious in ious_by_model.items()
        for sample, iou in enumerate(ious)
    ]
    return pa.Table.from_pylist(rows * objects)


def test_intervals_resample_images_and_are_paired():
    ious = np.random.RandomState(0).uniform(0.2, 0.8, 200)
    stock, better = summarise(table({("stock", "clean"): ious, ("new", "clean"): ious + 0.01}, objects=5), ["clean"])
    half_width = 1.96 * ious.std() / 200**0.5  # five copies of each object tell nothing new
    assert stock.miou_interval == pytest.approx((ious.mean() - half_width, ious.mean() + half_width), abs=0.003)
    assert better.gain_interval == pytest.approx((0.01, 0.01), abs=1e-6)


def test_a_drop_compares_only_the_images_that_have_the_variant():
    _, night = summarise(table({("stock", "clean"): [0.9, 0.1], ("stock", "night"): [0.7]}), ["clean", "night"])
    assert (night.images, night.drop) == (1, pytest.approx(0.2))


def test_another_models_results_are_matched_one_to_one_within_a_category(tiny_sam):
    square = [20, 10, 40, 10, 40, 30, 20, 30]
    document = coco_document() | {"categories": [{"id": 0, "name": "thing"}, {"id": 5, "name": "other"}]}
    document["annotations"] = [
        {"image_id": 1, "category_id": 0, "segmentation": [own]} for own in (TRIANGLE, square, square)
    ]
    generated(root=save_export(document))
    half = polygon_mask([square])
    half[:20] = False
    results = [
        {"image_id": 1, "category_id": 5, "segmentation": [TRIANGLE], "score": 0.9},
        {"image_id": "1", "category_id": 0, "segmentation": rle_of(half), "score": 0.8},
        {"image_id": 1, "category_id": 0, "segmentation": [], "score": 0.7},
    ]
    evaluation = lca.evaluate(
        "out", results=save_json("yolo.json", results), backbone=tiny_sam, image_size=128, ap=True
    )
    rows = evaluation.instances.to_pandas().query("model == 'yolo' and prompt == 'box'")
    assert rows["iou"].tolist() == [0, 0.5, 0] and set(rows["condition"]) == {"clean"}
    (precision,) = (row for row in evaluation.average_precision if row.model == "yolo")
    assert (precision.ap50, precision.ap75) == (pytest.approx(34 / 101), 0)

    for change, message in (
        ({"image_id": 9}, "No image id"),
        ({"category_id": 9}, "category ids"),
        ({"segmentation": rle_of(half.T)}, "size"),
    ):
        with pytest.raises(PlapError, match=message):
            lca.evaluate(
                "out", results=save_json("yolo.json", [results[1] | change]), backbone=tiny_sam, image_size=128
            )


def test_results_on_coco_json_shards_cover_the_variants(tiny_sam):
    generated("demo", None, limit=3, shard_size=2, format="coco")
    labels = [own for path in Path("out").glob("shard-*.json") for own in json.loads(path.read_text())["annotations"]]
    evaluation = lca.evaluate(
        "out", results=save_json("oracle.json", labels), backbone=tiny_sam, image_size=128, ap=True
    )
    assert [evaluation.result("oracle", name).miou for name in ("clean", "mild")] == [1, 1]
    assert [row.ap for row in evaluation.average_precision if row.model == "oracle"] == pytest.approx([1, 1])


def test_a_score_on_the_training_images_is_flagged(cli, demo, trained):
    generated("demo", None, limit=6, severity="night", format="coco")
    assert "was trained on these images" in cli(
        "lca evaluate --limit 1 --shards out --report r.html --model", trained()
    )
    assert "was trained on these images" in Path("r.html").read_text()
    assert "trained on" not in cli("lca evaluate --limit 1 --shards", demo[1], "--model", trained())


def test_what_cannot_be_compared_is_refused(cli, demo, trained):
    for words, message in (
        (["--model", trained(), trained(image_size=160)], "--image-size"),
        (["--model", trained(), "--severity", "night"], "clean, mild, severe"),
        (["--model", "nowhere"], "does not exist"),
        (["--model", trained() / "resume.safetensors"], "only for resuming"),
        (["--model", trained(), "--json", "."], "is a folder"),
    ):
        assert message in cli("lca evaluate --shards", demo[1], *words, status=1)


def test_level_numbers_are_refused_where_a_levels_file_may_mean_others(tiny_sam):
    level = "max_operations = 1\noperations.gamma.gamma = [0.8, 0.9]"
    Path("levels.toml").write_text("\n".join(f"[levels.{name}]\n{level}" for name in ("faint", "mild")))
    generated("demo", None, limit=1, levels="levels.toml", severity=None)
    with pytest.raises(PlapError, match="clean, faint, mild, not '1'"):
        lca.evaluate("out", severity="1", backbone=tiny_sam, image_size=128)
