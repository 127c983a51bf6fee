"""Drawn scenes with exact masks, so that a first run needs no dataset."""

import colorsys
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from plap.pictures import codecs
from plap.pictures.codecs import Picture
from plap.pictures.headers import Header
from plap.pictures.masks import split_label_map
from plap.pictures.reading import ReadOptions
from plap.records import Instance, Sample, number_categories
from plap.seeding import Draws
from plap.sources.base import Dropped, Item, Source
from plap.sources.options import SourceOptions

SHAPES = ["ball", "box", "ring", "star"]
DEFAULT_COUNT = 32

Plane = NDArray[np.float64]


@dataclass(frozen=True)
class DemoItem(Item):
    seed: int

    def check(self) -> dict[Path, Header]:
        return {}

    def load(self, dropped: Dropped, options: ReadOptions) -> Sample:
        draws = Draws("demo", self.seed, self.id)
        width, height = draws.choice([(320, 240), (320, 240), (240, 320)])
        y, x = np.mgrid[:height, :width].astype(float)
        sun = draws.uniform(0.2, 0.8) * math.pi
        to_sun = math.cos(sun), -math.sin(sun)

        canvas = _backdrop(draws, x / width, y / height)
        labels = np.zeros((height, width), np.uint8)
        shapes = [draws.choice(SHAPES) for _ in range(3 + draws.below(4))]
        for number, shape in enumerate(shapes, 1):
            radius = draws.uniform(24, 60)
            u = (x - draws.uniform(0.15, 0.85) * width) / radius
            v = (y - draws.uniform(0.25, 0.85) * height) / radius
            turn = draws.uniform(0, math.pi)
            cast_shadow = _shape_distance(shape, u + 0.25 * to_sun[0], v + 0.25 * to_sun[1], turn)
            canvas *= 1 - 0.4 * np.clip((1.15 - cast_shadow) * 3, 0, 1)[..., None]

            gauge = _shape_distance(shape, u, v, turn)
            inside = gauge <= 1
            shading = 0.6 + 0.25 * (u * to_sun[0] + v * to_sun[1]) + 0.3 * np.sqrt(np.clip(1 - gauge**2, 0, 1))
            canvas[inside] = shading[inside, None] * _colour(draws, saturation=draws.uniform(0.3, 0.9))
            labels[inside] = number

        pixels = (canvas.clip(0, 1) * 255 + 0.5).astype(np.uint8)
        masks = split_label_map(labels)
        return Sample(
            id=self.id,
            image=Picture(codecs.encode(pixels, "png")),
            width=width,
            height=height,
            instances=tuple(Instance(shapes[number - 1], rle) for number, rle in masks.items() if number),
        )


def open_demo(options: SourceOptions) -> Source:
    split = options.split or "train"
    items = [
        DemoItem(f"demo-{split}-{number:06d}", (), options.seed) for number in range(options.count or DEFAULT_COUNT)
    ]
    return Source(dataset="demo", split=split, items=items, categories=number_categories(SHAPES))


def _colour(draws: Draws, saturation: float) -> Plane:
    return np.array(colorsys.hsv_to_rgb(draws.uniform(), saturation, draws.uniform(0.6, 0.95)))


def _backdrop(draws: Draws, x: Plane, y: Plane) -> Plane:
    horizon = draws.uniform(0.25, 0.5)
    wall = _colour(draws, 0.25) * (1 - 0.4 * y)[..., None]
    boards = 0.04 * np.sin(draws.uniform(8, 20) * (x - 0.5) / (y + 0.1))
    floor = _colour(draws, 0.35) * (0.45 + 0.4 * y + boards)[..., None]
    return np.where((y < horizon)[..., None], wall, floor)


def _shape_distance(shape: str, u: Plane, v: Plane, turn: float) -> Plane:
    """At most 1 inside the shape, and growing outwards."""
    u, v = u * math.cos(turn) + v * math.sin(turn), v * math.cos(turn) - u * math.sin(turn)
    distance = np.hypot(u, v)
    match shape:
        case "box":
            return np.maximum(abs(u), abs(v) / 0.7)
        case "ring":
            return abs(distance - 0.72) / 0.28
        case "star":
            return distance / (0.8 + 0.25 * np.cos(5 * np.arctan2(v, u)))
    return distance
