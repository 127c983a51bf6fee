"""Whole scenes, with what each detector found, missed and made up."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from lca.evaluation.average_precision import FALSE_POSITIVE, TRUE_POSITIVE, by_category, match
from lca.evaluation.detection.scenes import Region, Scene, overlaps
from lca.evaluation.report.pictures import Strip, jpeg_uri, pixels_of
from plap.pictures.codecs import Pixels
from plap.pictures.overlay import draw_caption, for_viewing, shrink
from plap.shards.reader import ShardSet

_PANEL = 640
_FOUND, _MISSED, _FALSE = (60, 255, 60), (255, 60, 60), (255, 200, 0)


class Matches(NamedTuple):
    found: list[Region]
    missed: list[Region]
    false: list[Region]


def match_scene(scene: Scene, model: str, min_score: float) -> Matches:
    """At an IoU of 0.5 between boxes, as recall is."""
    matches = Matches([], [], [])
    shown = [region for region in scene.found[model] if region.score >= min_score]
    for _, found, truths in by_category(shown, scene.truths[model]):
        outcomes, taken = match(overlaps(found, truths), np.array([truth.is_crowd for truth in truths], bool))
        matches.found.extend(found[row] for row in np.flatnonzero(outcomes[:, 0] == TRUE_POSITIVE))
        matches.false.extend(found[row] for row in np.flatnonzero(outcomes[:, 0] == FALSE_POSITIVE))
        matches.missed.extend(truths[row] for row in np.flatnonzero(~taken[:, 0]) if not truths[row].is_crowd)
    return matches


def strip(scene: Scene, models: Sequence[str], min_score: float, shards: ShardSet) -> Strip:
    sample = shards[scene.position]
    pixels = for_viewing(shrink(pixels_of(sample, scene.variant), _PANEL))
    panels = []
    for model in models:
        matches = match_scene(scene, model, min_score)
        caption = f"{model}: {len(matches.found)} found, {len(matches.missed)} missed, {len(matches.false)} false"
        panels.append((caption, jpeg_uri(_drawn(pixels, matches, pixels.shape[1] / sample.width))))
    return Strip(f"{sample.id}, {scene.condition}", panels)


def _drawn(pixels: Pixels, matches: Matches, scale: float) -> Pixels:
    image = Image.fromarray(pixels)
    draw = ImageDraw.Draw(image)
    for regions, colour in ((matches.false, _FALSE), (matches.found, _FOUND), (matches.missed, _MISSED)):
        for region in regions:
            x, y, width, height = (scale * number for number in region.box)
            draw.rectangle((x, y, x + width, y + height), outline=colour, width=2)
            draw_caption(image, region.category, (x, y), colour)
    return np.array(image)
