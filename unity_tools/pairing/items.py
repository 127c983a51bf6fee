"""A frame as the shard writer takes it."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from plap.pictures import codecs
from plap.pictures.codecs import Picture
from plap.pictures.headers import Header, read_header
from plap.pictures.reading import ReadOptions, copy_picture, read_photo
from plap.records import Category, Sample, number_categories
from plap.sources.base import Dropped, Item
from unity_tools.formats.frames import Frame, Masks
from unity_tools.pairing.statements import Stated


@dataclass(frozen=True)
class PictureReader:
    flip: bool

    def __call__(self, path: Path, options: ReadOptions) -> Picture:
        options = replace(options, ignore_alpha=True)
        if not self.flip:
            return copy_picture(path, options)
        return Picture(codecs.encode(np.ascontiguousarray(read_photo(path, options).pixels()[::-1]), "png"))


@dataclass(frozen=True)
class FrameItem(Item):
    masks: Masks
    stated: Stated
    read: PictureReader

    @classmethod
    def of(cls, frame: Frame, masks: Masks, stated: Stated, read: PictureReader) -> "FrameItem":
        assert frame.picture
        return cls(frame.id, (frame.picture, *masks.files), masks, stated, read)

    @property
    def scene(self) -> str:
        return self.stated.scene

    def labels(self) -> bytes:
        return self.masks.labels() + json.dumps([self.stated.lighting, self.scene]).encode()

    def check(self) -> dict[Path, Header]:
        self.masks.check(self.files[0])
        return {self.files[0]: read_header(self.files[0])}

    def load(self, dropped: Dropped, options: ReadOptions) -> Sample:
        header = read_header(self.files[0])
        return Sample(
            id=self.id,
            image=self.read(self.files[0], options),
            width=header.width,
            height=header.height,
            instances=tuple(self.masks.instances(dropped)),
            metadata={"scene": self.scene, "lighting": self.stated.lighting},
        )


def categories_of(items: list[FrameItem]) -> list[Category]:
    return number_categories(sorted({name for item in items for name in item.masks.categories}))
