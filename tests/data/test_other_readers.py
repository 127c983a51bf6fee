"""Shards open in other people's tools, with no code of ours."""

import io
import json
from pathlib import Path

import datasets
import duckdb
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from datasets_on_disk import generated


@pytest.fixture
def samples():
    return list(generated("demo", None, limit=3, shard_size=2, severity="1,3"))


def test_pandas(samples):
    table = pd.concat(map(pd.read_parquet, sorted(Path("out").glob("*.parquet"))), ignore_index=True)
    assert table["id"].tolist() == [sample.id for sample in samples]
    row = table.iloc[2]
    assert np.array_equal(Image.open(io.BytesIO(row["image"]["bytes"])), samples[2].image.pixels())
    assert np.array_equal(coco_mask.decode(row["instances"][0]["segmentation"]), samples[2].instances[0].mask())


def test_duckdb(samples):
    query = "SELECT v.severity, v.lighting FROM (SELECT unnest(variants) AS v FROM 'out/*.parquet')"
    found = [(severity, json.loads(lighting)) for severity, lighting in duckdb.sql(query).fetchall()]
    assert found == [(variant.severity, variant.lighting) for sample in samples for variant in sample.variants]


def test_hugging_face_datasets_decodes_the_pictures(samples):
    rows = datasets.Dataset.from_parquet("out/*.parquet", cache_dir="cache")
    assert np.array_equal(rows[2]["image"], samples[2].image.pixels())
    assert np.array_equal(rows[2]["variants"][1]["image"], samples[2].variants[1].image.pixels())


def test_pycocotools(samples):
    generated("demo", None, limit=3, shard_size=2, severity="1,3", format="coco", out="coco")
    shards = [COCO(path) for path in sorted(Path("coco").glob("shard-*.json"))]
    assert [own for shard in shards for own in shard.getImgIds()] == list(range(1, 10))
    annotation_ids = [own for shard in shards for own in shard.getAnnIds()]
    assert min(annotation_ids) == 1
    assert len(set(annotation_ids)) == 3 * sum(len(sample.instances) for sample in samples)

    last = shards[1]
    assert {"info", "licenses"} <= last.dataset.keys()
    assert np.array_equal(Image.open(Path("coco", last.imgs[9]["file_name"])), samples[2].variants[1].image.pixels())
    for annotation, instance in zip(last.imgToAnns[9], samples[2].instances, strict=True):
        assert np.array_equal(last.annToMask(annotation), instance.mask())
        assert last.cats[annotation["category_id"]]["name"] == instance.category
    assert last.loadRes([{key: annotation[key] for key in ("image_id", "category_id", "segmentation")}]).anns
