"""Prediction as field cameras need it: large photographs, many boxes and no prompt, each beside its peer."""

import json
import runpy
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
import transformers
from PIL import Image
from segment_anything import SamAutomaticMaskGenerator, SamPredictor
from torchvision.ops import box_iou

import lca
from benchmarks import inputs
from benchmarks.timing import BIN, Row, Setup, best_of, peak_memory, seconds
from lca.checkpoint import read_detector
from lca.hardware import choose_hardware
from lca.inference.everything import Thresholds, segment_everything
from lca.inference.prompting import segment_prompts
from lca.settings import DEFAULT_DETECTOR, MIN_DETECTION_SCORE
from plap.pictures.masks import Rle

TINY = "sam2.1-tiny"
HARDWARE = choose_hardware()
PRECISIONS = list(dict.fromkeys([str(HARDWARE.dtype).removeprefix("torch."), "float32"]))


def _corners(rles: list[Rle]) -> np.ndarray:
    return np.array([rle.corners for rle in rles], float)


def _miou(found: list[Rle], truths: list[Rle]) -> float:
    return 100 * np.mean([rle.iou(truth) for rle, truth in zip(found, truths, strict=True)])


def _matched(wanted: list[Rle], found: list[Rle], iou: float) -> int:
    return sum(any(rle.iou(other) >= iou for other in found) for rle in wanted)


def _stock(predictor):
    backbone = predictor.segmenter.backbone
    return backbone.read_stock_model().to(HARDWARE.device).eval()


def mosaic(setup: Setup) -> Iterator[Row]:
    predictor = lca.load(backbone=TINY, image_size=setup.image_size, brighten=True)
    own_ious = {}
    for width, height in ((4000, 3000), (6000, 4000)):
        pixels, truths, photos = inputs.mosaic(setup, width, height)
        for number, (photo, rles) in enumerate(photos):
            if rles and number not in own_ious:
                masks = segment_prompts(predictor.viewer(photo), _corners(rles))
                own_ious[number] = [100 * rle.iou(truth) for (rle, _), truth in zip(masks, rles, strict=True)]
        Image.fromarray(pixels).save(setup.scratch / "mosaic.png", compress_level=1)
        boxes = [{"image_id": "mosaic", "category_id": number, "bbox": rle.box} for number, rle in enumerate(truths, 1)]
        (setup.scratch / "boxes.json").write_text(json.dumps(boxes))
        out, options = setup.scratch / f"mosaic-{width}", ("--backbone", TINY, "--image-size", setup.image_size)
        command = BIN / "lca", "predict", setup.scratch / "mosaic.png", "--boxes", setup.scratch / "boxes.json"
        took, memory = peak_memory(*command, "--out", out, *options)

        written = json.loads((out / "annotations/instances_default.json").read_text())["annotations"]
        total = sum(Rle.from_coco(entry["segmentation"]).iou(truths[entry["category_id"] - 1]) for entry in written)
        alone = np.mean([iou for number in range(len(photos)) for iou in own_ious.get(number, ())])
        job = f"{len(truths)} boxes in a {width * height // 10**6}-megapixel mosaic"
        yield Row(job, 100 * total / len(truths), "in their own photographs", alone, "mIoU")
        yield Row("The same, `lca predict`", took, "", None, "s")
        yield Row("The same", memory, "", None, "GiB")


def tiled_detection(setup: Setup) -> Iterator[Row]:
    """Classes are left aside: an object is found if any box overlaps its own at an IoU of 0.5."""
    detector = read_detector(DEFAULT_DETECTOR, HARDWARE)
    pixels, truths, photos = inputs.mosaic(setup, 4000, 3000)

    def counts(boxes, labelled):
        is_near = box_iou(torch.tensor(boxes.corners), torch.tensor(_corners(labelled)).view(-1, 4)) >= 0.5
        return np.array([is_near.any(0).sum(), (~is_near.any(1)).sum()])

    tiled, took = _timed(lambda: detector.detect(pixels, MIN_DETECTION_SCORE))
    peers = {
        "one pass": counts(detector.detect_in_one_pass(pixels, MIN_DETECTION_SCORE), truths),
        "their own photographs": sum(
            counts(detector.detect(photo, MIN_DETECTION_SCORE), rles) for photo, rles in photos
        ),
    }
    job = f"DETR on {len(truths)} objects in a 12-megapixel mosaic"
    for name, theirs in peers.items():
        for ours, figure, unit in zip(counts(tiled, truths), theirs, ("found", "other boxes"), strict=True):
            yield Row(job, ours, name, figure, unit)
    yield Row(job, took, "", None, "s")


def everything(setup: Setup) -> Iterator[Row]:
    """SAM's generator takes only the first SAM, at 1024 px."""
    predictors = {precision: lca.load(precision=precision) for precision in PRECISIONS}
    generator = SamAutomaticMaskGenerator(_stock(predictors["float32"]), output_mode="coco_rle")
    totals = {name: np.zeros(4) for name in ("peer", *PRECISIONS)}
    for pixels, labelled in inputs.labelled_photographs(setup)[: setup.photos]:
        theirs, took = _timed(lambda pixels=pixels: generator.generate(pixels))
        theirs = [Rle.from_coco(record["segmentation"]) for record in theirs]
        totals["peer"] += took, len(theirs), _matched(labelled, theirs, 0.5), 1
        for precision, predictor in predictors.items():
            viewer = predictor.viewer(pixels)
            ours, took = _timed(lambda viewer=viewer: segment_everything(viewer, Thresholds.usual(1024)))
            ours = [rle for rle, _ in ours]
            totals[precision] += took, _matched(theirs, ours, 0.75), _matched(labelled, ours, 0.5), 1
    peer, name = totals["peer"], "`SamAutomaticMaskGenerator`"
    for precision in PRECISIONS:
        took, masks, objects, count = totals[precision]
        yield Row(f"Everything, ViT-B in {precision}", took / count, name, peer[0] / count, "s")
        yield Row("The same: its masks found at IoU 0.75", masks, name, peer[1], "masks")
        yield Row("The same: labelled objects found at IoU 0.5", objects, name, peer[2], "objects")


def everything_small(setup: Setup) -> Iterator[Row]:
    photos = inputs.labelled_photographs(setup)[:20]
    for size in (256, 512):
        predictor, usual, figures = lca.load(image_size=size), Thresholds.usual(size), []
        for thresholds in (usual, replace(Thresholds.usual(1024), points_per_side=usual.points_per_side)):
            totals = np.zeros(2)
            for pixels, labelled in photos:
                masks = [rle for rle, _ in segment_everything(predictor.viewer(pixels), thresholds)]
                totals += _matched(labelled, masks, 0.5), len(masks)
            figures.append(totals)
        job = f"Everything, ViT-B at {size} px, {sum(len(labelled) for _, labelled in photos)} labelled objects"
        for ours, theirs, unit in zip(*figures, ("found", "masks"), strict=True):
            yield Row(job, ours, "SAM's thresholds", theirs, unit)


def _timed(job):
    results = []
    took = seconds(lambda: results.append(job()))
    return results[0], took


def everything_large(setup: Setup) -> Iterator[Row]:
    predictor, jobs = lca.load(backbone=TINY, image_size=setup.image_size), []
    for size in ((6000, 4000), (1224, 816)):
        path = setup.scratch / f"everything-{size[0]}.jpg"
        Image.open(inputs.photographs(setup)[0]).resize(size).save(path, quality=92)
        jobs.append(lambda path=path: lca.predict(path, model=predictor, out=setup.scratch / "all", overwrite=True))
    large, small = best_of(1, *jobs)
    yield Row("Everything at 24 megapixels, `lca.predict`", large, "at 1 megapixel", small, "s")


@torch.inference_mode()
def _with_transformers(model, processor, pixels, corners):
    """The image is encoded once, and the boxes go in batches that fit a small machine."""
    given = processor(images=pixels, input_boxes=[corners.tolist()], return_tensors="pt").to(HARDWARE.device)
    embeddings, masks = model.get_image_embeddings(given.pixel_values), []
    for boxes in given.input_boxes.split(8, dim=1):
        logits = model(image_embeddings=embeddings, input_boxes=boxes, multimask_output=False).pred_masks
        masks += processor.post_process_masks(logits, given.original_sizes)[0][:, 0].cpu()
    return masks


def _sam2_peer(predictor):
    return _stock(predictor), transformers.Sam2Processor(transformers.Sam2ImageProcessor())


def many_boxes(setup: Setup) -> Iterator[Row]:
    pixels, truths, _ = inputs.mosaic(setup, 1920, 1080, cell=(384, 270))
    truths = (truths * 4)[:200]
    corners = _corners(truths)
    predictors = {precision: lca.load(backbone=TINY, precision=precision) for precision in PRECISIONS}
    peer = _sam2_peer(predictors["float32"])
    theirs, their_time = _timed(lambda: _with_transformers(*peer, pixels, corners))
    their_miou = _miou([Rle.from_mask(mask.numpy()) for mask in theirs], truths)
    for precision, predictor in predictors.items():
        ours, took = _timed(lambda predictor=predictor: segment_prompts(predictor.viewer(pixels), corners))
        yield Row(f"200 boxes at 1080p, SAM 2.1 tiny in {precision}", took, "`Sam2Model`", their_time, "s")
        yield Row("The same", _miou([rle for rle, _ in ours], truths), "`Sam2Model`", their_miou, "mIoU")


def one_box(setup: Setup) -> Iterator[Row]:
    pixels, box = inputs.labelled_photographs(setup)[0][0], np.array([[100.0, 100, 300, 300]])
    for name, peer_name in (("sam-vit-base", "`SamPredictor`"), (TINY, "`Sam2Model`")):
        predictors = [lca.load(backbone=name, precision=precision) for precision in PRECISIONS]
        if name == TINY:
            peer = partial(_with_transformers, *_sam2_peer(predictors[-1]), pixels, box)
        else:
            peer = partial(_with_predictor, SamPredictor(_stock(predictors[-1])), pixels, box)
        *ours, theirs = best_of(
            2, *(partial(_with_predictor, predictor, pixels, box) for predictor in predictors), peer
        )
        for precision, took in zip(PRECISIONS, ours, strict=True):
            yield Row(f"One box, {name} in {precision}", took, peer_name, theirs, "s")


def _with_predictor(predictor, pixels, box):
    predictor.set_image(pixels)
    return predictor.predict(box=box[0], multimask_output=False)


def onnx_precisions(setup: Setup) -> Iterator[Row]:
    photos = inputs.labelled_photographs(setup)[:12]
    for backbone in (TINY, "sam-vit-base"):
        figures = {}
        for precision in ("float32", "int8"):
            out = setup.scratch / f"onnx-{backbone}-{precision}"
            lca.export(format="onnx", backbone=backbone, precision=precision, low_res=True, out=out)
            sys.path.append(str(out))
            runner, found, truths, times = runpy.run_path(str(out / "segment.py"))["Runner"](), [], [], []
            for pixels, rles in photos:
                objects, took = _timed(partial(runner, Image.fromarray(pixels), _corners(rles)))
                found += [Rle.from_mask(result.mask) for result in objects]
                truths += rles
                times.append(took)
            figures[precision] = np.median(times), _miou(found, truths)
        for ours, theirs, unit in zip(figures["int8"], figures["float32"], ("s a picture", "mIoU"), strict=True):
            yield Row(f"ONNX in int8, {backbone}, {len(truths)} objects", ours, "ONNX in float32", theirs, unit)
