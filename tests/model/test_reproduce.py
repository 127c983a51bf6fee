import pytest

import lca
from lca.reproduction import paper, reproduce
from plap.errors import PlapError


def test_every_table_stands_beside_the_papers_and_a_rerun_only_prints(cli, demo, tiny_sam, monkeypatch):
    monkeypatch.setattr(paper, "COUNTED_BLOCKS", 3)  # all that the tiny model has
    options = {"backbone": tiny_sam, "steps": 1, "image_size": 144, "limit": 2}
    tables = lca.reproduce(*demo, **options)
    assert [table.title.partition(":")[0] for table in tables] == [f"Table {n}" for n in (2, 3, 4, 5, 9, 10)]
    comparison = {row[0]: row[1:] for row in tables[0].rows}
    assert comparison["YOLOv11s"] == ["-", "-", "", "36.4", "34.6"]
    direct = lca.evaluate(demo[1], {"lca": "runs/reproduce/standard-1-steps-seed-0/lca-144px"}, limit=2)
    assert comparison["lca"][0] == f"{100 * direct.result('lca').miou:.1f}"
    variants = [100 * direct.result("lca", name).miou for name in ("mild", "severe")]
    assert float(comparison["lca"][1]) == pytest.approx(sum(variants) / 2, abs=0.051)
    assert [row[0] for row in tables[1].rows if row[1] != "-"] == ["128", "144"]

    monkeypatch.setattr(reproduce, "evaluate", None)
    output = cli(
        "lca reproduce --steps 1 --image-size 144 --limit 2 --shards",
        demo[0],
        "--val-shards",
        demo[1],
        "--backbone",
        tiny_sam,
    )
    assert "Training" not in output and all(cell in output for table in tables for row in table.rows for cell in row)


def test_the_papers_protocol_and_a_choice_of_tables(demo, tiny_sam):
    (table,) = lca.reproduce(*demo, tables=[2], protocol="paper", backbone=tiny_sam, steps=1, image_size=128, limit=1)
    assert lca.load("runs/reproduce/paper-1-steps-seed-0/decoder-128px").model.framing.stretch and len(table.rows) == 5


@pytest.mark.parametrize("options", [{"results": "missing.json"}, {"steps": 0}, {"limit": -1}, {"image_size": 5}])
def test_mistakes_are_refused_before_anything_is_trained(demo, options, monkeypatch):
    monkeypatch.setattr(reproduce, "train", None)
    with pytest.raises(PlapError, match=r"not a results file|must"):
        lca.reproduce(*demo, **options)
