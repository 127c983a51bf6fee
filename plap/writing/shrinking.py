"""`--max-size`: a sample's pictures and masks, made smaller together."""

from dataclasses import replace

import numpy as np
from PIL import Image

from plap.pictures import codecs
from plap.pictures.codecs import Picture
from plap.records import Sample
from plap.sources.base import Dropped


def shrunk(sample: Sample, max_size: int, dropped: Dropped) -> Sample:
    scale = max_size / max(sample.width, sample.height)
    if scale >= 1:
        return sample
    width, height = (max(1, round(side * scale)) for side in (sample.width, sample.height))

    def smaller(picture: Picture) -> Picture:
        image = Image.fromarray(picture.pixels()).resize((width, height), Image.Resampling.BICUBIC)
        return Picture(codecs.encode(np.asarray(image), picture.source_format))

    instances = [replace(instance, rle=instance.rle.resized(height, width)) for instance in sample.instances]
    visible = tuple(instance for instance in instances if instance.rle.area)
    dropped["object too small for --max-size"] += len(instances) - len(visible)
    return replace(
        sample,
        image=smaller(sample.image),
        width=width,
        height=height,
        instances=visible,
        variants=tuple(replace(variant, image=smaller(variant.image)) for variant in sample.variants),
        ignore=sample.ignore and sample.ignore.resized(height, width),
    )
