"""`plap generate`: a source's images, relit and written as shards."""

import operator
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from plap.errors import refuse_unused, require, require_choice
from plap.lighting.camera_ranges import CameraRanges, load_camera
from plap.lighting.levels import Levels, load_levels
from plap.lighting.recipes import sample_recipe
from plap.options import Words, take
from plap.pictures import codecs
from plap.pictures.codecs import ImageFormat, Picture
from plap.records import Sample, Variant
from plap.shards.reader import ShardSet
from plap.sources.base import Source
from plap.sources.formats import open_dataset
from plap.sources.options import SourceOptions
from plap.writing.output import Output


@dataclass(frozen=True)
class Relight:
    """Gives a sample its variants."""

    levels: Levels
    severities: list[str]
    variants: int
    seed: int
    image_format: ImageFormat | None
    camera: CameraRanges = field(default_factory=CameraRanges)

    def __post_init__(self) -> None:
        require(self.variants >= 1, "--variants must be at least 1.")
        require_choice("--image-format", self.image_format or "png", ("jpeg", "png"))

    def __call__(self, sample: Sample) -> Sample:
        from plap.lighting.render import render  # Only the workers pay for loading Numba.

        pixels = sample.image.pixels()
        variants = []
        for severity in self.severities:
            # `camera` ends with its own compression, and a second one would wipe out its faint noise.
            image_format = self.image_format or ("png" if severity == "camera" else sample.image.source_format)
            for index in range(self.variants):
                recipe = sample_recipe(self.levels, severity, self.seed, sample.id, index, self.camera)
                picture = Picture(codecs.encode(render(pixels, recipe), image_format))
                variants.append(Variant(severity, picture, recipe, index))
        return replace(sample, variants=tuple(variants))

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
        }


def generate(
    dataset: str | Source,
    *,
    severity: Words | None = None,
    variants: int = 1,
    seed: int = 0,
    levels: str | Path | None = None,
    camera: str | os.PathLike[str] | None = None,
    image_format: ImageFormat | None = None,
    **options: Any,
) -> dict[str, ShardSet]:
    """Write `variants` relit copies of each image at each severity. Returns the shard sets by split.

    `options` are the fields of `SourceOptions` and `Output`. Calling it again resumes an interrupted run.
    """
    output = take(Output, options)
    variants, seed = operator.index(variants), operator.index(seed)
    known_levels = load_levels(levels)
    severities = known_levels.resolve("camera" if camera and severity is None else severity)
    refuse_unused("a --severity that leaves out camera", camera=camera and "camera" not in severities)
    ranges = load_camera(camera) if camera else CameraRanges()
    relight = Relight(known_levels, severities, variants, seed, image_format, ranges)
    source = open_dataset(dataset, SourceOptions(**options, count=output.limit, seed=seed))
    source = replace(source, severities=relight.severities, most_variants=variants * len(relight.severities))
    with output.start_workers() as workers:
        return output.write(source, relight.settings(), workers, transform=relight)
