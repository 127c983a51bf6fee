"""`plap generate`: a source's images, relit and written as shards."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

import msgspec

from plap.errors import refuse_unused, require, require_choice
from plap.lighting.levels import Levels, load_levels
from plap.lighting.recipes import sample_recipe
from plap.pictures import codecs
from plap.pictures.codecs import ImageFormat
from plap.records import Picture, Sample, Variant
from plap.shards.reader import ShardSet
from plap.sources.base import Source
from plap.sources.coco.dataset import Crowds
from plap.sources.formats import open_dataset
from plap.sources.orientation import ExifMasks
from plap.writing.output import Output, OutputOptions


@dataclass(frozen=True)
class Relight:
    levels: Levels
    severities: list[str]
    variants: int
    seed: int
    image_format: ImageFormat | None

    def __call__(self, sample: Sample) -> Sample:
        from plap.lighting.render import render  # only workers pay for loading the compiler

        pixels = sample.image.pixels()
        image_format = self.image_format or sample.image.source_format
        variants = []
        for severity in self.severities:
            for index in range(self.variants):
                recipe = sample_recipe(self.levels, severity, self.seed, sample.id, index)
                picture = Picture(codecs.encode(render(pixels, recipe), image_format))
                variants.append(Variant(severity, picture, recipe, index))
        return replace(sample, variants=tuple(variants))


def generate(
    dataset: str | Source,
    *,
    root: str | Path | None = None,
    annotations: str | Path | None = None,
    images: str | Path | None = None,
    split: str | None = None,
    crowds: Crowds = "auto",
    exif_masks: ExifMasks | None = None,
    download: bool = False,
    severity: str | int | Iterable[str | int] | None = None,
    variants: int = 1,
    seed: int = 0,
    levels: str | Path | None = None,
    image_format: ImageFormat | None = None,
    **output: Unpack[OutputOptions],
) -> dict[str, ShardSet]:
    """Write `variants` relit copies of each image at each severity. Returns the shard sets by split.

    The arguments are the options of `plap generate`. Calling it again resumes an interrupted run.
    """
    writing = Output(**output)
    require(variants >= 1, "--variants must be at least 1.")
    require_choice("--image-format", image_format or "png", ("jpeg", "png"))
    table = load_levels(levels)
    severities = table.resolve(severity)
    if isinstance(dataset, str):
        dataset = open_dataset(
            dataset,
            root=root,
            annotations=annotations,
            images=images,
            split=split,
            crowds=crowds,
            exif_masks=exif_masks,
            download=download,
            limit=writing.limit,
            seed=seed,
        )
    else:
        unused = {"root": root, "annotations": annotations, "images": images, "exif_masks": exif_masks}
        refuse_unused(f"--dataset {dataset.dataset}", **unused, crowds=crowds != "auto", download=download)
        dataset = replace(dataset, split=split or dataset.split)
    used = {name: level for name, level in table.levels.items() if name in severities}
    settings = {
        "producer": "generate",
        "severity": severities,
        "variants": variants,
        "seed": seed,
        "image_format": image_format,
        "levels": msgspec.to_builtins(Levels(used, table.conflicts)),
    }
    with writing.start_workers() as workers:
        return writing.write(
            dataset,
            workers,
            transform=Relight(table, severities, variants, seed, image_format),
            settings=settings,
            severities=severities,
            most_pictures=1 + variants * len(severities),
        )
