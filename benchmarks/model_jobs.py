"""Training, evaluating and predicting, on whatever device is there."""

import shutil
import time
from collections.abc import Iterator

import numpy as np
import torch
from PIL import Image

import lca
import plap
from benchmarks import inputs, plain_sam
from benchmarks.timing import BIN, Row, Setup, best_of, peak_memory, seconds
from lca.hardware import choose_hardware
from lca.inference.predictor import DropInSam, Predictor
from lca.modeling.backbones.loading import load_backbone
from lca.modeling.backbones.sam_weights import read_sam
from lca.modeling.segmenter import Segmenter
from lca.settings import DEFAULT_BACKBONE

HARDWARE = choose_hardware()
ON_GPU = HARDWARE.is_cuda
INSTANCES = 3


def _stock_sam():
    return read_sam(load_backbone(DEFAULT_BACKBONE, 128, choose_hardware("cpu")).path)


def _shards(setup: Setup, limit: int):
    out = setup.scratch / f"model-{limit}"
    return plap.generate("coco", root=setup.coco, split="val", severity=3, limit=limit, out=out)["val"]


def _clock():
    """A progress callback, and the times at which it was called."""
    times = []

    def tick(stage, done, total):
        if ON_GPU and done in (total // 2, total - 1):
            torch.cuda.synchronize()
        times.append(time.perf_counter())

    return tick, times


def _seconds_a_step(setup: Setup, shards, **settings) -> float:
    """From shards, over the second half of a run."""
    shutil.rmtree(run := setup.scratch / "run", ignore_errors=True)
    tick, times = _clock()
    lca.train(
        shards.folder.root, out=run, steps=setup.steps + 1, image_size=setup.image_size, progress=tick, **settings
    )
    half = (setup.steps + 1) // 2
    return (times[-2] - times[half]) / (len(times) - 2 - half)  # The last step also writes the checkpoints.


def train(setup: Setup) -> Iterator[Row]:
    shards = _shards(setup, 64 if ON_GPU else setup.pairs)
    step = plain_sam.training_step(_stock_sam(), shards[: setup.pairs], INSTANCES, HARDWARE.device)
    (plain,) = best_of(5 if ON_GPU else 2, step)
    del step
    settings = {"batch_size": setup.pairs, "instances": INSTANCES, "compile": ON_GPU}
    peer = f"plain, {'bf16 autocast' if ON_GPU else 'float32'}"
    for label, cache_gb in (("no cache", 0), ("cached", None)):
        ours = _seconds_a_step(setup, shards, cache_gb=cache_gb, **settings)
        yield Row(f"`lca train`, {label}", ours / setup.pairs, peer, plain / setup.pairs, "s a pair")


def memory(setup: Setup) -> Iterator[Row]:
    """Default settings but for the cache, which a small GPU keeps in the host's memory."""
    shards, run = setup.scratch / "crowded-shards", setup.scratch / "run"
    plap.generate("coco", root=inputs.crowded_coco(setup, 8, 100), severity="night", out=shards)
    for method in ("lca+decoder", "night"):
        shutil.rmtree(run, ignore_errors=True)
        if ON_GPU:
            lca.train(shards, out=run, method=method, cache_gb=0, steps=6, image_size=setup.image_size)
            place, peak = "the GPU", torch.cuda.max_memory_reserved() / 2**30
        else:
            options = "--shards", shards, "--out", run, "--method", method, "--cache-gb", 0, "--steps", 1
            place, peak = (
                "the process",
                peak_memory(BIN / "lca", "train", *options, "--image-size", setup.image_size)[1],
            )
        yield Row(f"`lca train --method {method}`, 100 instances an image: {place}", peak, "", None, "GiB")


def evaluate(setup: Setup) -> Iterator[Row]:
    shards = _shards(setup, 200 if ON_GPU else 3)
    samples, sam = [sample for sample in shards if sample.objects], _stock_sam().to(HARDWARE.device)
    lca.evaluate(
        shards.folder.root, limit=1, severity="clean", image_size=setup.image_size
    )  # This warms up the kernels.
    plain = seconds(lambda: plain_sam.predictor_loop(sam, samples))
    tick, times = _clock()
    lca.evaluate(shards.folder.root, image_size=setup.image_size, progress=tick)
    ours, pictures = time.perf_counter() - times[0], 2 * len(samples)
    yield Row(
        "`lca evaluate`",
        ours / pictures,
        "`SamPredictor` loop",
        plain / pictures,
        "s a picture",
    )


def predict(setup: Setup) -> Iterator[Row]:
    pixels = np.array(Image.open(inputs.photographs(setup)[0]).convert("RGB"))

    def predicting(backbone, additions):
        model = Segmenter.restore(backbone, additions, Segmenter(backbone, additions).state_dict())
        predictor = Predictor(DropInSam(model, backbone.framing()))
        return lambda: (predictor.set_image(pixels), predictor.predict(box=np.array([100, 100, 300, 300])))

    for name in ("sam-vit-base", "sam2.1-tiny", "sam2.1-base-plus"):
        backbone = load_backbone(name, setup.image_size, HARDWARE)
        night = {"brighten": True, "rank": 16, "decoder": True}
        stock, ours = best_of(setup.repeats + 2, predicting(backbone, {}), predicting(backbone, night))
        yield Row(f"A picture and a box, `night` on {name}", ours, "our stock path", stock, "s")
