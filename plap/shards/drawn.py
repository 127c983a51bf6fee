"""Variants that are stored as recipes, and drawn when their pixels are asked for."""

from functools import cached_property

from plap.lighting.recipes import Recipe
from plap.pictures import codecs
from plap.pictures.codecs import ImageFormat, Picture, Pixels


class SharedPicture(Picture):
    """A clean picture that is decoded once, for itself and all its variants."""

    @cached_property
    def decoded(self) -> Pixels:
        return codecs.decode(self.data)

    def pixels(self) -> Pixels:
        return self.decoded.copy()  # What a caller does to it must not reach the variants.


class DrawnPicture(Picture):
    """It is what a stored PNG of the variant would be."""

    is_stored = False

    def __init__(self, clean: SharedPicture, recipe: Recipe) -> None:
        self._clean, self._recipe = clean, recipe

    @cached_property
    def data(self) -> bytes:
        return codecs.encode(self.pixels(), "png")

    @property
    def format(self) -> ImageFormat:
        return "png"

    def pixels(self) -> Pixels:
        from plap.lighting.render import render  # Only a reader of variants pays for loading Numba.

        return render(self._clean.decoded, self._recipe)
