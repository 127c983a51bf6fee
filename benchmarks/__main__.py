import argparse
import importlib
import tempfile
from pathlib import Path

from benchmarks.timing import HEADER, Setup

MODULES = {
    "data_jobs": "startup relight generate other_sources read loading many_shards unity scale",
    "model_jobs": "train memory evaluate predict",
    "field_jobs": "mosaic tiled_detection everything everything_small everything_large "
    "many_boxes one_box onnx_precisions",
}
JOBS = {job: module for module, jobs in MODULES.items() for job in jobs.split()}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Time each job beside its peer.")
    parser.add_argument("coco", type=Path, help="a folder with val2017 and annotations/instances_val2017.json")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument(
        "--images", type=int, default=2000, help="for generate and read; scale takes five times as many"
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--photos", type=int, default=10, help="for everything, whose peer takes minutes for each")
    parser.add_argument("--image-size", type=int, default=1024, help="of our models; the plain ones take only 1024")
    parser.add_argument("--pairs", type=int, default=8, help="in a training step; use 1 on a CPU")
    parser.add_argument("--steps", type=int, default=120, help="of each training run; use 5 on a CPU")
    options = vars(parser.parse_args())
    jobs, coco = options.pop("jobs"), options.pop("coco").absolute()

    print(HEADER)
    with tempfile.TemporaryDirectory() as scratch:
        for job in jobs:
            module = importlib.import_module(f"benchmarks.{JOBS[job]}")
            for row in getattr(module, job)(Setup(coco=coco, scratch=Path(scratch), **options)):
                print(row, flush=True)


if __name__ == "__main__":
    main()
