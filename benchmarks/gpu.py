"""Everything that needs a GPU, in one command: `python -m benchmarks.gpu COCO`.

It runs the tests marked `gpu`, and then prints the tables of speed, memory and accuracy.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import lca
import plap
from benchmarks import model_jobs
from benchmarks.timing import HEADER, Setup

_ROOT = Path(__file__).parents[1]
_STOCK_BACKBONES = ("sam-vit-base", "sam2.1-base-plus", "sam2.1-tiny")
_METHODS = ("decoder", "lca+decoder", "night")
_MOST_IMAGES = 210  # The results page uses about this many of each split, and all of COCO would take hours.


def accuracy(setup: Setup, limit: int, steps: int) -> Iterator[str]:
    """The rows of the results page: each stock backbone, and ViT-B after each method."""
    source = {"root": setup.coco, "limit": limit}
    train = plap.generate("coco", split="train", severity="camera", variants=3, out=setup.scratch / "t", **source)
    val = plap.generate("coco", split="val", severity="camera", out=setup.scratch / "v", **source)
    budget = {"image_size": setup.image_size, "batch_size": 2, "steps": steps}
    runs = [lca.train(train, method=method, out=setup.scratch / method, **budget) for method in _METHODS]
    for backbone in _STOCK_BACKBONES:
        models = runs if backbone == _STOCK_BACKBONES[0] else []
        for row in lca.evaluate(val, models, backbone=backbone, image_size=setup.image_size).results:
            cells = backbone, row.model, row.prompt, row.condition, row.shown("miou"), row.shown("gain")
            yield f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("coco", type=Path, help="a folder with train2017, val2017 and their annotations")
    parser.add_argument("--rehearse", action="store_true", help="run every part at a small size, on any device")
    options = parser.parse_args()
    small = options.rehearse
    if not (small or model_jobs.ON_GPU):
        parser.error("PyTorch finds no CUDA device. Pass --rehearse to try the command without one.")

    if small:
        print("This is a rehearsal. Our models run at 128 px and the plain ones at 1024, so the ratios mean nothing.")
    start = time.perf_counter()
    environment = os.environ | {"PLAP_TEST_DEVICE": model_jobs.HARDWARE.device.type}
    tests = subprocess.run([sys.executable, "-m", "pytest", "-q", "-m", "gpu"], cwd=_ROOT, env=environment, check=False)
    sizes = {"image_size": 128, "pairs": 1, "steps": 4} if small else {"image_size": 1024, "pairs": 8, "steps": 60}
    with tempfile.TemporaryDirectory() as scratch:
        setup = Setup(coco=options.coco.absolute(), scratch=Path(scratch), images=0, repeats=1, photos=1, **sizes)
        print(f"\n{HEADER}")
        for job in (model_jobs.train, model_jobs.memory, model_jobs.evaluate, model_jobs.predict):
            for row in job(setup):
                print(row, flush=True)
        print(f"\n| Backbone at {setup.image_size} px | Model | Prompt | Light | mIoU | Gain |\n{'|---' * 6}|")
        for line in accuracy(setup, limit=2 if small else _MOST_IMAGES, steps=2 if small else 300):
            print(line, flush=True)
    print(f"\n{model_jobs.HARDWARE}: {time.perf_counter() - start:.0f} seconds in all.")
    sys.exit(tests.returncode)


if __name__ == "__main__":
    main()
