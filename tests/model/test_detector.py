"""Detectors as models: each family gives what `transformers` gives, trains, resumes and exports."""

import itertools
import runpy
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from PIL import Image

import lca
import plap
from datasets_on_disk import generated, save_image, save_json
from lca.checkpoint import read_checkpoint, read_detector
from lca.hardware import choose_hardware
from lca.inference.exports.detector_graphs import write_detector
from lca.modeling.detector.detector import Detector, Sizing
from lca.modeling.detector.pretrained import Pretrained
from lca.settings import TrainSettings
from lca.training.detection.batches import DetectorBatches
from lca.training.detection.task import DetectorTask
from lca.training.order import Order
from plap.errors import PlapError
from plap.pictures import codecs
from plap.pictures.masks import Rle
from plap.records import Instance, Sample, Variant

CPU = choose_hardware("cpu", "float32")
QUICK = {"method": "detector", "batch_size": 2, "device": "cpu", "precision": "float32"}
families = pytest.mark.parametrize("family", ["detr", "rt_detr_v2", "d_fine", "rf_detr"])


def plain_detections(folder, pixels):
    """N x 6, by `transformers` alone."""
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    model = transformers.AutoModelForObjectDetection.from_pretrained(folder).eval()
    with torch.no_grad():
        outputs = model(**processor(images=pixels, return_tensors="pt"))
    (found,) = processor.post_process_object_detection(outputs, threshold=0, target_sizes=[pixels.shape[:2]])
    corners = found["boxes"].numpy().clip(0, pixels.shape[1::-1] * 2)
    return np.column_stack([corners, found["scores"], found["labels"]])


def assert_among(boxes, expected):
    assert len(boxes.scores) >= 3
    distances = np.abs(np.column_stack(boxes)[:, None] - expected) * [1, 1, 1, 1, 100, 100]
    assert distances.max(2).min(1).max() < 0.1


def at_own_size(detector, shards):
    """The resizing libraries differ a little, so the comparisons use a picture that needs none."""
    return detector.sizing.resize(plap.open_shards(shards)[0].image.pixels()).permute(1, 2, 0).numpy()


@families
def test_a_stock_detector_gives_the_boxes_of_transformers(tiny_detector, demo, family):
    detector = read_detector(tiny_detector(family), CPU)
    pixels = at_own_size(detector, demo[1])
    boxes = detector.detect_in_one_pass(pixels, 0)
    assert_among(boxes, plain_detections(tiny_detector(family), pixels))
    assert (np.diff(boxes.scores) <= 0).all()
    assert "N/A" not in np.array(detector.classes)[boxes.labels]


@pytest.mark.parametrize("size", [(480, 640), (640, 427), (300, 1500), (800, 800)])
def test_pictures_are_sized_as_the_processor_sizes_them(size):
    processor = transformers.DetrImageProcessor()
    expected = processor(images=np.zeros((*size, 3), np.uint8), return_tensors="pt").pixel_values.shape[2:]
    assert Sizing.of(processor).input_size(size) == pytest.approx(expected, abs=1)


@families
def test_a_class_of_the_same_name_keeps_what_was_learnt(tiny_detector, family):
    stock = read_detector(tiny_detector(family), CPU)
    # As many classes as before, so that no change of shape gives the heads away.
    classes = ["car", "ball", "person", "kiwi"][: len(stock.classes)]
    relabelled = Detector(Pretrained.read(tiny_detector(family)), CPU, classes)
    image = torch.randint(256, (1, 3, 128, 128), generator=torch.Generator().manual_seed(0))
    before, after = stock(image).logits, relabelled(image).logits
    rows = [stock.classes.index(name) for name in ("car", "Ball", "person")]
    torch.testing.assert_close(after[..., :3], before[..., rows])


def test_boxes_follow_their_objects_through_windows_and_flips():
    pixels = np.full((120, 200, 3), 128, np.uint8)
    masks = np.zeros((2, 120, 200), bool)
    masks[0, 20:70, 30:80] = masks[1, 60:110, 120:190] = True
    pixels[masks[0]], pixels[masks[1]] = (255, 0, 0), (0, 255, 0)
    picture = codecs.Picture(codecs.encode(pixels, "png"))
    relit = Variant("night", codecs.Picture(codecs.encode(pixels // 8, "png")), {})
    instances = (Instance("red", Rle.from_mask(masks[0])), Instance("green", Rle.from_mask(masks[1])))
    sample = Sample(id="a", image=picture, width=200, height=120, instances=instances, variants=(relit,))
    order = Order([[sample]], np.array([[0, 0]]), TrainSettings(method="detector"), steps=1, batch_size=24)
    batch = DetectorBatches(order, *[Sizing(96, 160, keeps_aspect=True)] * 2, ["red", "green"])(0)

    centres = []
    for image, labels in zip(batch.images.int(), batch.labels, strict=True):
        for label, box in zip(labels["class_labels"], labels["boxes"], strict=True):
            rows, columns = torch.where(image[label] > image[2] + 80)
            seen = [columns.float().mean(), rows.float().mean(), len(columns.unique()), len(rows.unique())]
            assert box * torch.tensor([160, 96] * 2) == pytest.approx(torch.tensor(seen), abs=4)
            centres += [box[0].item()] * int(label == 0)
    assert min(centres) < 0.4 and max(centres) > 0.6


class Stop(Exception):
    pass


@families
def test_a_resumed_run_equals_an_unbroken_one(tiny_detector, trained_detector, demo, family):
    def stop(stage, done, total):
        if stage == "Training" and done == 2:
            raise Stop

    options = QUICK | {"detector": tiny_detector(family), "steps": 3, "detector_lr": 1e-3, "save_every": 1}
    unbroken = read_checkpoint(trained_detector(family)).weights
    state = torch.get_rng_state()
    with pytest.raises(Stop):
        lca.train(demo[0], progress=stop, **options)
    resumed = read_checkpoint(lca.train(demo[0], **options))
    torch.testing.assert_close(resumed.weights, unbroken, rtol=0, atol=0)
    assert resumed.description.additions["classes"] == ["ball", "box", "ring", "star"]
    assert torch.equal(state, torch.get_rng_state())
    stock = dict(Pretrained.read(tiny_detector(family)).model.named_parameters())
    assert any("backbone" in name and not torch.equal(stock[name], tensor) for name, tensor in unbroken.items())


def test_the_backbone_ends_part_of_the_way_back(demo, tiny_detr):
    snapshots = {}

    def keep(stage, done, total):
        if stage == "Training" and done >= 4:
            snapshots[done] = read_checkpoint("runs/detector").weights

    lca.train(demo[0], detector=tiny_detr, steps=5, save_every=1, detector_lr=1e-2, progress=keep, **QUICK)
    stock = dict(Pretrained.read(tiny_detr).model.named_parameters())
    name = [name for name in stock if "backbone" in name][-1]
    adapted, final = (snapshots[step][name] - stock[name] for step in (4, 5))
    assert adapted.abs().max() > 1e-3
    torch.testing.assert_close(final, 0.4 * adapted)


def test_training_lowers_the_loss_and_validates_by_box_ap(cli, demo, tiny_detr):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    options = (
        f"--method detector --steps 40 --batch-size 2 --detector-lr 2e-3 --precision float32 --detector {tiny_detr}"
    )
    assert "validation box AP" in cli(f"lca train {options} --shards", demo[0], "--val-shards", demo[1])
    events = EventAccumulator("runs/detector").Reload()
    losses = [event.value for event in events.Scalars("loss/total")]
    assert losses[-1] < losses[0]
    assert {"box_ap/clean", "box_ap/severe"} <= {*events.Tags()["scalars"]}


@families
def test_images_without_objects_are_trained_on(cli, demo, tiny_detector, family):
    Path("empty").mkdir()
    for number in range(30):
        Image.new("RGB", (64, 48), (8 * number, 99, 99)).save(f"empty/{number}.png")
    images = [{"id": number, "file_name": f"{number}.png"} for number in range(30)]
    save_json("empty/labels.json", {"images": images, "annotations": [], "categories": [{"id": 1, "name": "ball"}]})
    empty = plap.generate("coco", root="empty", severity="1", workers=1, out="empty-shards")
    command = f"lca train --method detector --steps 2 --batch-size 1 --detector {tiny_detector(family)} --shards"
    printed = cli(command, demo[0], *empty.values())
    assert "on 36 images" in printed and "lacks these classes" in printed


def test_unlabelled_pictures_are_not_taken_for_empty_ones(demo, tiny_detr):
    save_image("night/a.png")
    with pytest.raises(PlapError, match="has no labels"):
        lca.train([demo[0], generated("folder", "night")], detector=tiny_detr, steps=1, **QUICK)


def test_the_best_checkpoint_is_from_after_the_pull_back(demo, tiny_detr, monkeypatch):
    scores = itertools.count(0.9, -0.1)
    monkeypatch.setattr(DetectorTask, "score", lambda self, validation: {"box_ap/clean": next(scores)})
    run = lca.train(demo[0], val_shards=demo[1], detector=tiny_detr, steps=10, **QUICK)
    assert read_checkpoint(run).description.step == 9


@families
def test_the_transformers_export_needs_none_of_our_code(trained_detector, demo, family):
    lca.export(trained_detector(family), format="transformers", out="plain")
    detector = read_detector(trained_detector(family), CPU)
    dark = at_own_size(detector, demo[1]) // 8
    assert_among(
        detector.detect(dark, 0), plain_detections("plain", runpy.run_path("plain/brighten.py")["brighten"](dark))
    )
    assert read_detector("plain", CPU).classes == detector.classes
    with pytest.raises(PlapError, match="--overwrite"):
        lca.export(trained_detector(family), format="transformers", out="plain")
    lca.export(trained_detector(family), format="transformers", out="plain", overwrite=True)


@pytest.mark.parametrize("family", ["rt_detr_v2", "rf_detr"])
def test_the_onnx_graph_gives_our_boxes(trained_detector, demo, family):
    detector = read_detector(trained_detector(family), CPU)
    write_detector(detector, Path())
    dark = at_own_size(detector, demo[1]) // 8
    boxes, *others = onnxruntime.InferenceSession("detector.onnx").run(None, {"image": lca.brighten(dark)})
    assert_among(detector.detect(dark, 0), np.column_stack([boxes * (dark.shape[1::-1] * 2), *others]))


def test_a_run_keeps_its_size(demo, tiny_detr):
    run = lca.train(demo[0], detector=tiny_detr, detector_size=144, steps=1, **QUICK)
    lca.export(run, format="transformers", out="plain")
    assert read_detector(run, CPU).sizing == read_detector("plain", CPU).sizing == Sizing(144, 239, True)


def test_mistakes_get_a_message(cli, demo, tiny_detector, tiny_detr, tiny_sam2, trained, trained_detector):
    train = f"lca train --shards {demo[0]} --steps 1"
    square = tiny_detector("rt_detr_v2")
    shutil.copytree(tiny_detr, "bare", ignore=shutil.ignore_patterns("preprocessor*"))
    for command, message in {
        f"{train} --detector {tiny_detr}": "--detector would have no effect",
        f"{train} --method detector --backbone sam2.1-tiny": "--backbone would have no effect",
        f"{train} --method detector --image-size 512": "--image-size would have no effect",
        f"{train} --method detector --detector {square} --detector-size 256": "128 px and no other",
        f"{train} --method detector --detector {tiny_sam2}": "Cannot load a detector",
        f"{train} --method detector --detector {trained_detector()}": "cannot be tuned further",
        f"{train} --method night --cache-gb 8": "--cache-gb would have no effect",
        f"{train} --method detector --detector bare": "preprocessor_config.json",
        f"{train} --method detector --detector yolo.pt": "is not a file",
        f"lca evaluate --shards {demo[1]} --model {trained_detector()}": "Give it as --detector",
        f"lca evaluate --shards {demo[1]} --detector {trained()}": "Give it as --model",
        f"lca export {trained_detector()} --format sam --out sam": "--format onnx or --format transformers",
    }.items():
        assert message in cli(command, status=1)


def test_an_export_never_replaces_the_base_of_its_run(demo, trained_detector):
    lca.export(trained_detector(), format="transformers", out="tuned")
    run = lca.train(demo[0], detector="tuned", steps=1, **QUICK)
    with pytest.raises(PlapError, match="files to be read"):
        lca.export(run, format="transformers", out="tuned", overwrite=True)
