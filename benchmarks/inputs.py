"""Inputs of any size, made from a few real COCO photographs."""

import itertools
import json
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

import plap
from benchmarks.timing import Setup
from plap.pictures.masks import Rle


def photographs(setup: Setup) -> list[Path]:
    return sorted((setup.coco / "val2017").iterdir())


@cache
def labelled_photographs(setup: Setup) -> list[tuple[np.ndarray, list[Rle]]]:
    """Each one that has objects, with their masks."""
    shards = plap.ingest_pairs("coco", root=setup.coco, split="val", out=setup.scratch / "labelled", workers=1)["val"]
    return [
        (sample.image.pixels(), [instance.rle for instance in sample.objects]) for sample in shards if sample.objects
    ]


def mosaic(setup: Setup, width: int, height: int, cell: tuple[int, int] = (666, 500)):
    """Landscape photographs in rows, shrunk only if a cell needs it. Also each object's mask, and the photographs."""
    pixels, truths = np.full((height, width, 3), 128, np.uint8), []
    places = list(itertools.product(range(0, height - cell[1] + 1, cell[1]), range(0, width - cell[0] + 1, cell[0])))
    photos = [photo for photo in labelled_photographs(setup) if len(photo[0]) <= 500][: len(places)]
    for (top, left), (photo, rles) in zip(places, photos, strict=True):
        image = Image.fromarray(photo)
        image.thumbnail(cell)
        pixels[top : top + image.height, left : left + image.width] = image
        for rle in rles:
            mask, inner_top, inner_left = rle.resized(image.height, image.width).window()
            if mask.size:
                truths.append(Rle.from_window(mask, top + inner_top, left + inner_left, height, width))
    return pixels, truths, photos


def repeated_coco(setup: Setup, count: int, most_annotations: int | None = None) -> Path:
    """The val split, linked under new names until there are `count` images."""
    root = setup.scratch / f"coco-{count}"
    if root.exists():
        return root
    (root / "images").mkdir(parents=True)
    document = json.loads((setup.coco / "annotations/instances_val2017.json").read_bytes())
    by_image = defaultdict(list)
    for annotation in document["annotations"]:
        by_image[annotation["image_id"]].append(annotation)
    images, annotations = [], []
    for number, image in enumerate(itertools.islice(itertools.cycle(document["images"]), count), 1):
        (root / f"images/{number:06d}.jpg").symlink_to(setup.coco / "val2017" / image["file_name"])
        images.append(image | {"id": number, "file_name": f"{number:06d}.jpg"})
        annotations += [annotation | {"image_id": number} for annotation in by_image[image["id"]]]
    document |= {"images": images, "annotations": annotations[:most_annotations]}
    (root / "instances_val.json").write_text(json.dumps(document))
    return root


def crowded_coco(setup: Setup, count: int, instances: int) -> Path:
    """Photographs labelled with rows of squares."""
    root = setup.scratch / "crowded"
    root.mkdir()
    images, annotations = [], []
    for number, path in enumerate(photographs(setup)[:count], 1):
        Image.open(path).resize((640, 480)).save(root / path.name)
        images.append({"id": number, "file_name": path.name})
        for row, column in (divmod(place, 16) for place in range(instances)):
            x, y = 40 * column, 40 * row
            square = [x, y, x + 30, y, x + 30, y + 30, x, y + 30]
            annotations.append({"image_id": number, "category_id": 1, "segmentation": [square]})
    document = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "square"}]}
    (root / "instances_val.json").write_text(json.dumps(document))
    return root


def resized_photographs(setup: Setup, size: tuple[int, int], count: int, suffix: str) -> Path:
    root = setup.scratch / f"photos-{size[0]}-{suffix}"
    root.mkdir()
    for path in photographs(setup)[:count]:
        Image.open(path).convert("RGB").resize(size).save(root / f"{path.stem}.{suffix}", quality=92, compress_level=1)
    return root


def crowded_capture(setup: Setup, viewpoints: int) -> Path:
    """SOLO at 1920×1080 with 200 discs in each frame, recoloured at every step so that no mask file repeats."""
    root, random = setup.scratch / "solo", np.random.RandomState(0)
    y, x = np.ogrid[-50:50, -50:50]
    Image.open(photographs(setup)[0]).resize((1920, 1080)).convert("RGBA").save(rgb := setup.scratch / "rgb.png")
    for sequence in range(viewpoints):
        (folder := root / f"sequence.{sequence}").mkdir(parents=True)
        labels = np.zeros((1080, 1920), int)
        for number in range(200):
            top, left = 105 * (number // 20), 95 * (number % 20)
            labels[top : top + 100, left : left + 100][x**2 + y**2 < random.uniform(15, 48) ** 2] = number + 1
        for step in range(4):
            colours = np.array(
                [[0, 0, 0, 255], *([n, random.randint(256), step, 255] for n in range(1, 201))], np.uint8
            )
            Image.fromarray(colours[labels]).save(folder / f"step{step}.mask.png")
            (folder / f"step{step}.png").symlink_to(rgb)
            instances = [
                {"instanceId": n, "labelName": "disc", "color": colour} for n, colour in enumerate(colours[1:].tolist())
            ]
            masks = {
                "@type": "InstanceSegmentationAnnotation",
                "filename": f"step{step}.mask.png",
                "instances": instances,
            }
            view = {"id": "camera", "filename": f"step{step}.png", "position": [sequence, 0, 0], "annotations": [masks]}
            (folder / f"step{step}.frame_data.json").write_text(json.dumps({"captures": [view]}))
    return root
