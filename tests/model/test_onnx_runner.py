"""The exported folder does the whole job alone, in graphs that TensorRT's rules allow."""

import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from pycocotools.coco import COCO

import lca
import plap
from lca.inference.exports.graphs import lower_precision, open_graph
from plap.pictures.masks import Rle


@pytest.fixture(scope="module")
def exported(tmp_path_factory, trained, trained_detector):
    folder, run = tmp_path_factory.mktemp("onnx"), trained("night", image_size=256)
    lca.export(run, detector=trained_detector(), format="onnx", out=folder)
    return folder, run


@pytest.mark.parametrize("size", [(320, 240), (1100, 200)], ids=["in one pass", "in tiles and windows"])
def test_the_runner_gives_what_predict_does_without_our_code(exported, trained_detector, demo, size):
    folder, run = exported
    Image.fromarray(plap.open_shards(demo[1])[0].image.pixels() // 8).resize(size).save("night.png")
    ours = COCO(
        lca.predict("night.png", model=run, detector=trained_detector(), min_score=0, precision="float32").annotations
    )
    script = "import sys, runpy; sys.modules.update(torch=None, lca=None, plap=None); "
    script += f"sys.path.append({str(folder)!r}); "
    script += f"runpy.run_path({str(folder / 'segment.py')!r}, run_name='__main__')"
    command = [sys.executable, "-c", script, "night.png", "--min-score", "0", "--out", "masks"]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    theirs = [(number, found) for number, found in enumerate(map(json.loads, lines)) if found["area"]]
    assert len(theirs) == len(ours.anns) > 8
    for (number, found), entry in zip(theirs, ours.anns.values(), strict=True):
        assert (found["name"], found["score"]) == (
            ours.cats[entry["category_id"]]["name"],
            pytest.approx(entry["score"], abs=1e-3),
        )
        assert (
            Rle.from_mask(np.array(Image.open(f"masks/{number}.png"))).iou(Rle.from_coco(entry["segmentation"])) > 0.9
        )


@pytest.mark.parametrize("name", ["encoder", "decoder", "detector", "exposure"])
def test_uint8_is_only_cast_and_no_float_decides_a_shape(exported, name):
    graph = onnx.load(exported[0] / f"{name}.onnx").graph
    types = {given.name: given.type.tensor_type.elem_type for given in graph.input}
    from_floats = {given for given, kind in types.items() if kind != onnx.TensorProto.INT64}
    for node in graph.node:
        if any(types.get(given) == onnx.TensorProto.UINT8 for given in node.input):
            assert node.op_type in ("Cast", "Shape")
        if node.op_type in ("Resize", "Reshape", "Slice", "Expand", "Tile", "TopK"):
            assert from_floats.isdisjoint(node.input[1:]), node.name
        assert node.op_type not in ("NonZero", "SequenceAt", "SplitToSequence", "If", "Loop")
        if node.op_type != "Shape" and not from_floats.isdisjoint(node.input):
            from_floats.update(node.output)


def test_int8_is_smaller_and_gives_like_features(exported, demo):
    original, lowered = exported[0] / "encoder.onnx", Path(shutil.copy(exported[0] / "encoder.onnx", "."))
    lower_precision(lowered, "int8")
    dark = plap.open_shards(demo[1])[0].image.pixels()[:240, :240] // 8
    (expected,), (found,) = (open_graph(path).run(None, {"image": dark}) for path in (original, lowered))
    assert 0 < np.abs(found - expected).mean() < 0.2 * np.abs(expected).mean()
    assert lowered.stat().st_size < 0.8 * original.stat().st_size


def test_float16_and_a_decoder_that_ends_at_the_low_resolution_masks(trained, tiny_sam2, demo, monkeypatch):
    run = trained("night", backbone=tiny_sam2)
    lca.export(run, format="onnx", out="onnx", low_res=True, precision="float16")
    onnx.checker.check_model("onnx/encoder.onnx")
    assert onnx.TensorProto.FLOAT16 in {own.data_type for own in onnx.load("onnx/encoder.onnx").graph.initializer}
    decoder = open_graph(Path("onnx/decoder.onnx"))
    assert [output.name for output in decoder.get_outputs()] == ["iou_predictions", "low_res_masks"]
    image = Image.fromarray(plap.open_shards(demo[1])[0].image.pixels()[:240, :240] // 8).resize((1200, 900))
    boxes = [[50, 50, 1000, 750], [250, 450, 1150, 850], [0, 0, 499, 499], [700, 300, 740, 330]]
    monkeypatch.syspath_prepend("onnx")
    found = runpy.run_path("onnx/segment.py")["Runner"]()(image, boxes)
    ours = COCO(lca.predict(image, model=run, box=boxes, precision="float32").annotations)
    for own, entry in zip(found, ours.anns.values(), strict=True):
        assert Rle.from_mask(own.mask).iou(Rle.from_coco(entry["segmentation"])) > 0.95


@pytest.mark.parametrize("mine", ["segment.py", "segment_windows.py", "detector.onnx"])
def test_an_edited_runner_and_a_detector_of_the_users_are_kept(exported, mine):
    folder = Path(shutil.copytree(exported[0], "onnx"))
    description = json.loads((folder / "preprocessing.json").read_text())
    del description["detector"]
    (folder / "preprocessing.json").write_text(json.dumps(description))
    (folder / mine).write_text("mine")
    with pytest.raises(plap.PlapError, match=f"other files(.|\n)*{mine}"):
        lca.export(exported[1], format="onnx", out=folder, overwrite=True)
