"""`plap generate`: a source's images, relit and written as shards."""

import operator
import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from plap.errors import refuse_unused, require, require_choice
from plap.lighting.camera_ranges import CameraRanges, load_camera
from plap.lighting.levels import Levels, load_levels
from plap.lighting.recipes import Recipe, Sampler, variant_format
from plap.options import Words, take
from plap.pictures import codecs
from plap.pictures.codecs import ImageFormat, Picture, Pixels
from plap.records import Sample, Variant
from plap.shards.drawn import DrawnPicture, SharedPicture
from plap.shards.reader import ShardSet
from plap.sources.base import Source
from plap.sources.checking import warn_if_dark
from plap.sources.opening import open_dataset
from plap.sources.options import SourceOptions
from plap.writing.output import Output

_DRAWING_BYTES = {"dusk": 45, "camera": 60}
"""The peak memory of drawing a level, for each pixel."""
_CODED_BYTES = {"jpeg": 7, "png": 16}
"""The same for holding a noisy variant, with the copies that Parquet's writer makes and the next sample's."""


@dataclass(frozen=True)
class Relight:
    """Gives a sample its variants."""

    levels: Levels
    severities: list[str]
    variants: int
    seed: int
    image_format: ImageFormat | None
    camera: CameraRanges = field(default_factory=CameraRanges)
    store: str = "pixels"
    likely_source_format: ImageFormat = "png"

    def __post_init__(self) -> None:
        require(self.variants >= 1, "--variants must be at least 1.")
        require_choice("--image-format", self.image_format or "png", ("jpeg", "png"))
        require_choice("--store", self.store, ("pixels", "recipes"))
        refuse_unused("--store recipes", image_format=self.store == "recipes" and self.image_format)

    def __call__(self, sample: Sample) -> Sample:
        planned = [
            (sampler.severity, index, sampler.sample(self.seed, sample.id, index))
            for sampler in self._samplers
            for index in range(self.variants)
        ]
        clean, variants = SharedPicture(sample.image.data), []
        pixels = sample.image.pixels() if self.store == "pixels" else None
        for severity, index, recipe in planned:
            if pixels is None:
                picture: Picture = DrawnPicture(clean, recipe)
            else:
                picture = _drawn(pixels, recipe, self._format(severity, sample.image.source_format))
            variants.append(Variant(severity, picture, recipe, index))
        return replace(sample, variants=tuple(variants))

    def _format(self, severity: str, source_format: ImageFormat) -> ImageFormat:
        return self.image_format or variant_format(severity, source_format)

    @cached_property
    def _samplers(self) -> list[Sampler]:
        return [Sampler(self.levels, severity, self.camera) for severity in self.severities]

    @property
    def bytes_per_pixel(self) -> float:
        if self.store == "recipes":
            return 0
        # A sample's coded variants are all held at once.
        formats = [self._format(severity, self.likely_source_format) for severity in self.severities]
        coded = self.variants * sum(_CODED_BYTES[image_format] for image_format in formats)
        return coded + max(_DRAWING_BYTES.get(severity, 5) for severity in self.severities)

    def settings(self) -> dict[str, Any]:
        """What the manifest records, and a resumed run must repeat."""
        used = {name: level for name, level in self.levels.levels.items() if name in self.severities}
        camera = {"camera": msgspec.to_builtins(self.camera)} if "camera" in self.severities else {}
        return {
            "producer": "generate",
            "severity": self.severities,
            "variants": self.variants,
            "seed": self.seed,
            "image_format": self.image_format,
            "levels": msgspec.to_builtins(Levels(used, self.levels.conflicts)),
            **camera,
            **({"store": self.store} if self.store == "recipes" else {}),
        }


def _drawn(pixels: Pixels, recipe: Recipe, image_format: ImageFormat) -> Picture:
    from plap.lighting.render import render  # Only the workers pay for loading Numba.

    return Picture(codecs.encode(render(pixels, recipe), image_format))


def generate(
    dataset: str | Source | None = None,
    *,
    severity: Words | None = None,
    variants: int = 1,
    seed: int = 0,
    levels: str | Path | None = None,
    camera: str | os.PathLike[str] | None = None,
    image_format: ImageFormat | None = None,
    store: str = "pixels",
    **options: Any,
) -> dict[str, ShardSet]:
    """Write `variants` relit copies of each image at each severity. Returns the shard sets by split.

    Without `dataset`, the format of `root` is recognised. `options` are the fields of `SourceOptions` and `Output`.
    Calling it again resumes an interrupted run.
    """
    output = take(Output, options)
    variants, seed = operator.index(variants), operator.index(seed)
    known_levels = load_levels(levels)
    severities = known_levels.resolve("camera" if camera and severity is None else severity)
    refuse_unused("a --severity that leaves out camera", camera=camera and "camera" not in severities)
    ranges = load_camera(camera) if camera else CameraRanges()
    relight = Relight(known_levels, severities, variants, seed, image_format, ranges, store)
    require(
        store == "pixels" or output.format == "parquet",
        "A COCO file needs its pictures, so --store recipes needs --format parquet.",
    )
    source_options = SourceOptions(**options, count=output.limit, seed=seed, progress=output.progress)
    with open_dataset(dataset, source_options) as source, output.start_workers() as workers:
        warn_if_dark(source.items)
        if all(path.suffix.lower() in (".jpg", ".jpeg") for item in source.items for path in item.files[:1]):
            relight = replace(relight, likely_source_format="jpeg")
        source = replace(source, severities=severities, most_variants=variants * len(severities))
        return output.write(source, relight.settings(), workers, transform=relight)
