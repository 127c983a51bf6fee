"""`lca predict`: masks for users' own images, as a COCO dataset with overlays."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from segment_anything import SamAutomaticMaskGenerator

from lca.box_files import open_boxes, upright_boxes
from lca.hardware import explaining_memory
from lca.prediction_folder import Found, PredictionFolder, check_folder
from lca.predictor import Predictor, load
from plap.codecs import Pixels
from plap.errors import BadInput, require
from plap.images import Photo, read_photo
from plap.masks import Rle
from plap.paths import user_path
from plap.progress import Progress, silent
from plap.records import number_categories
from plap.sources.base import Dropped, Item, Source
from plap.sources.checking import check_items, unusable
from plap.sources.coco import CocoItem
from plap.sources.folder import list_images
from plap.sources.orientation import ExifMasks

log = logging.getLogger("lca")

_MASK_PIXELS = 2**25  # upscaled at a time

Numbers = Sequence[Sequence[float]]


@dataclass(frozen=True)
class Predictions:
    annotations: Path
    images: int
    masks: int
    dropped: dict[str, int]


@explaining_memory("Use a smaller --image-size, or --device cpu.")
def predict(
    images: str | Path | None = None,
    *,
    model: str | Path | None = None,
    box: Numbers = (),
    point: Numbers = (),
    boxes: str | Path | None = None,
    annotations: str | Path | None = None,
    min_score: float = 0.0,
    exif_masks: ExifMasks | None = None,
    category: str = "object",
    out: str | Path = "predictions",
    overlays: bool = True,
    skip_bad: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
    **loading: Any,
) -> Predictions:
    """The arguments are the options of `lca predict`; `loading` are those of `lca.load`."""
    _check_prompts(box, point, boxes)
    source = _open(images, boxes, annotations, exif_masks, category)
    folder = user_path(out)
    label_files = [user_path(path) for path in (boxes, annotations) if path]
    check_folder(folder, [*label_files, *(item.files[0] for item in source.items)], overwrite)
    check_items(source.items, skip_bad, progress)
    predictor = load(model, **loading)

    dataset = PredictionFolder(source, folder, overlays)
    dropped = Counter(source.dropped)
    for done, item in enumerate(source.items, 1):
        try:
            photo = read_photo(item.files[0])
            if isinstance(item, CocoItem):
                found = _from_file(predictor, photo, item, min_score, dropped)
            elif box or point:
                found = [Found(category, *scored) for scored in _from_options(predictor, photo, item, box, point)]
            else:
                found = [Found(category, *scored) for scored in _everything(predictor, photo.pixels())]
        except BadInput as problem:
            if not skip_bad:
                raise unusable([problem]) from problem
            log.warning("Skipped. %s", problem)
            dropped[problem.reason] += 1
        else:
            dropped["mask with no pixels"] += sum(not mask.rle.area for mask in found)
            dataset.add(item, photo, [mask for mask in found if mask.rle.area])
        progress("Predicting", done, len(source.items))
    path = dataset.save(predictor.model.image_encoder.backbone.base.name)
    return Predictions(path, len(dataset.images), len(dataset.annotations), dict(+dropped))


def _check_prompts(box: Numbers, point: Numbers, boxes: object) -> None:
    require(not (boxes and (box or point)), "Give --boxes FILE, or --box and --point, not both.")
    require(all(map(math.isfinite, chain(*box, *point))), "--box and --point take finite numbers.")
    for corners in box:
        require(
            len(corners) == 4 and corners[0] < corners[2] and corners[1] < corners[3],
            "A --box is X0,Y0,X1,Y1 with X0 < X1 and Y0 < Y1.",
        )
    for click in point:
        require(len(click) >= 2 and list(click[2:]) in ([], [0], [1]), "A --point is X,Y, or X,Y,0 for background.")
    on_object = [click for click in point if list(click[2:]) != [0]]
    require(len(box) < 2 or not on_object, "With several boxes it is unclear which a --point belongs to.")
    require(box or on_object or not point, "Background points need a --box or a point on the object.")


def _open(images: Any, boxes: Any, annotations: Any, exif_masks: ExifMasks | None, category: str) -> Source:
    images, boxes, annotations = (path and user_path(path).absolute() for path in (images, boxes, annotations))
    require(images or boxes, "Name an image, a folder of images, or a COCO file with --boxes.")
    require(not images or images.exists(), f"{images} does not exist.")
    if boxes:
        source = open_boxes(boxes, images, annotations, exif_masks)
    else:
        source = Source(
            dataset="folder", split="train", items=list_images(images), categories=number_categories([category])
        )
    require(source.items, f"{images or boxes} holds no images.")
    return source


def _from_file(predictor: Predictor, photo: Photo, item: CocoItem, min_score: float, dropped: Dropped) -> list[Found]:
    usable = upright_boxes(item, photo.header, min_score, dropped)
    masks = _prompted(predictor, photo.pixels(), [box for _, box in usable], []) if usable else []
    return [
        Found(
            item.category_of(annotation),
            rle,
            score if annotation.score is None else annotation.score,
            item.keep_crowds and bool(annotation.iscrowd),
        )
        for (annotation, _), (rle, score) in zip(usable, masks, strict=True)
    ]


def _from_options(
    predictor: Predictor, photo: Photo, item: Item, box: Numbers, point: Numbers
) -> list[tuple[Rle, float]]:
    width, height = photo.header.width, photo.header.height
    points_inside = all(0 <= x < width and 0 <= y < height for x, y, *_ in point)
    if not points_inside or not all(x0 < width and y0 < height and x1 > 0 and y1 > 0 for x0, y0, x1, y1 in box):
        raise BadInput("prompt outside the image", f"{item.files[0]} is {width}×{height}")
    clicks = [[*click, 1][:3] for click in point]
    background = [click for click in clicks if not click[2]]
    if box:
        return _prompted(predictor, photo.pixels(), box, [clicks] * len(box) if clicks else [])
    return _prompted(predictor, photo.pixels(), [], [[click, *background] for click in clicks if click[2]])


def _prompted(
    predictor: Predictor, pixels: Pixels, boxes: Numbers, clicks: Sequence[Numbers]
) -> list[tuple[Rle, float]]:
    """A mask for each object; `clicks` holds each one's (x, y, label)s."""
    predictor.set_image(pixels)
    size, transform = pixels.shape[:2], predictor.transform
    chunk = _prompts_at_a_time(predictor, pixels)
    found = []
    for start in range(0, len(boxes) or len(clicks), chunk):
        some_boxes, some_clicks = (
            torch.tensor(prompts[start : start + chunk], device=predictor.device) for prompts in (boxes, clicks)
        )
        masks, scores, _ = predictor.predict_torch(
            transform.apply_coords_torch(some_clicks[..., :2], size) if clicks else None,
            some_clicks[..., 2] if clicks else None,
            transform.apply_boxes_torch(some_boxes, size) if boxes else None,
            multimask_output=not boxes and len(clicks[0]) == 1,
        )
        for outputs, ious in zip(masks, scores, strict=True):
            found.append((Rle.from_mask(outputs[ious.argmax()].cpu().numpy()), float(ious.max())))
    return found


def _everything(predictor: Predictor, pixels: Pixels) -> list[tuple[Rle, float]]:
    generator = SamAutomaticMaskGenerator(
        predictor.model, points_per_batch=_prompts_at_a_time(predictor, pixels), output_mode="coco_rle"
    )
    generator.predictor = predictor
    return [(Rle.from_coco(record["segmentation"]), record["predicted_iou"]) for record in generator.generate(pixels)]


def _prompts_at_a_time(predictor: Predictor, pixels: Pixels) -> int:
    largest = max(pixels.shape[0] * pixels.shape[1], predictor.model.framing.canvas**2)
    return int(np.clip(_MASK_PIXELS // (3 * largest), 1, 64))
