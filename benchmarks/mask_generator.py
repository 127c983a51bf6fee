"""How many labelled objects `SamAutomaticMaskGenerator` finds in the clean pictures, with stock SAM and each run."""

import argparse

from pycocotools import mask as coco_mask
from segment_anything import SamAutomaticMaskGenerator

import lca
import plap
from lca.checkpoint import read_checkpoint

FOUND_IOU = 0.5


def count_found(predictor, samples, points_per_side: int) -> tuple[int, int]:
    """The objects that some mask matches, and the masks made."""
    generator = SamAutomaticMaskGenerator(predictor.model, points_per_side, points_per_batch=16, output_mode="coco_rle")
    found = made = 0
    for sample in samples:
        masks = [record["segmentation"] for record in generator.generate(sample.image.pixels())]
        truths = [instance.rle.to_coco() for instance in sample.objects]
        if masks:
            found += (coco_mask.iou(masks, truths, [0] * len(truths)).max(0) >= FOUND_IOU).sum()
            made += len(masks)
    return found, made


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.mask_generator", description=__doc__)
    parser.add_argument("shards")
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--limit", type=int, help="labelled images")
    parser.add_argument("--points-per-side", type=int, default=32)
    options = parser.parse_args()
    samples = [sample for sample in plap.open_shards(options.shards) if sample.objects][: options.limit]
    objects = sum(len(sample.objects) for sample in samples)
    first = read_checkpoint(options.runs[0]).description
    for run in (None, *options.runs):
        predictor = lca.load(run, backbone=first.base.name, image_size=first.image_size)
        found, made = count_found(predictor, samples, options.points_per_side)
        print(f"{run or 'stock'}: {found} of {objects} objects in {len(samples)} images, {made} masks", flush=True)


if __name__ == "__main__":
    main()
