"""Reading users' image files into upright 8-bit RGB pictures."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from plap.errors import BadInput, require
from plap.pictures import codecs
from plap.pictures.codecs import ImageFormat, Picture, Pixels
from plap.pictures.depth import (
    FULL_RANGE,
    SENSOR_WHITE_LEVELS,
    colour_channels,
    decode_values,
    to_8_bits,
)
from plap.pictures.headers import JPEGS, Header, header_of, open_image, read_file, turn_upright
from plap.pictures.metadata import strip_metadata

_LIBJPEG_DAMAGE = ("premature end", "bad huffman", "instead of rst")


_CLIPPED_VALUES = 16  # This many values at exactly a sensor's white level, and none above, are no coincidence.


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    white_level: int | None = None
    """The value that means white in files of more than 8 bits. By default, what each file states."""
    keep_metadata: bool = False
    """Leave EXIF data, GPS positions included, in the files that are stored as they are."""
    ignore_alpha: bool = False
    """For Unity's renders, whose alpha is not transparency."""
    needs_pixels: bool = True
    """Otherwise a JPEG that is stored as it is gets only a check for damage."""

    def __post_init__(self) -> None:
        require(self.white_level is None or self.white_level >= 1, "--white-level must be at least 1.")


@dataclass(frozen=True)
class Photo(Picture):
    """A picture just read from a user's file, which keeps its pixels so that they are decoded once."""

    decoded: Pixels | None = field(repr=False, compare=False)
    header: Header
    lossy: bool

    @property
    def source_format(self) -> ImageFormat:
        return "jpeg" if self.lossy else "png"

    def pixels(self) -> Pixels:
        return super().pixels() if self.decoded is None else self.decoded


def read_photo(path: Path, options: ReadOptions = ReadOptions()) -> Photo:
    """Keep the file's coded pixels where every reader agrees on them; else rewrite them losslessly."""
    data = read_file(path)
    with open_image(path, data) as image:
        header = header_of(image)
        lossy = image.format in (*JPEGS, "AVIF") or (image.format == "WEBP" and b"VP8 " in data[:4096])
        if _is_plain_png(image, header, options):
            pixels = codecs.decode(data)
            return Photo(_stored(data, options), pixels, header, lossy)
        if image.format in JPEGS and image.mode in ("RGB", "L"):
            with _unless_irregular():
                decoded = None
                if header.orientation == 1 and options.needs_pixels:
                    decoded = codecs.decode(data)
                else:
                    codecs.check_jpeg(data)
                if header.orientation == 1:
                    return Photo(_stored(data, options), decoded, header, lossy)
        pixels = _to_rgb(path, _upright(path, image, data, header, options), options)
    return Photo(codecs.encode(pixels, "png"), pixels, header, lossy)


def photo_of(image: Image.Image | NDArray[Any], name: str) -> Photo:
    """A picture from memory: a PIL image, or uint8 of H x W, H x W x 3 or H x W x 4."""
    pixels = rgb_pixels(image, name)
    return Photo(codecs.encode(pixels, "png"), pixels, Header(pixels.shape[1], pixels.shape[0], 1), lossy=False)


def rgb_pixels(image: Image.Image | NDArray[Any], name: str = "the image") -> Pixels:
    """A picture in memory as H x W x 3 uint8, upright if it is a PIL image with an EXIF rotation."""
    if isinstance(image, Image.Image):
        require(not image.mode.startswith(("I", "F")), f"Scale {name} to 8 bits; its mode is {image.mode}.")
        return _to_rgb(name, ImageOps.exif_transpose(image), ReadOptions())
    array = np.asarray(image)
    require(
        array.dtype == np.uint8 and array.size and array.ndim >= 2 and array.shape[2:] in ((), (3,), (4,)),
        f"Expected {name} as H x W x 3 uint8 or a PIL image, not {array.shape} {array.dtype}.",
    )
    return np.ascontiguousarray(array) if array.shape[2:] == (3,) else rgb_pixels(Image.fromarray(array), name)


def copy_picture(path: Path, options: ReadOptions) -> Picture:
    """Like `read_photo`, but a plain PNG is only checked against its checksums, never decoded."""
    data = read_file(path)
    with open_image(path, data) as image:
        if _is_plain_png(image, header_of(image), options):
            image.verify()
            return Picture(_stored(data, options))
    return read_photo(path, options)


def highlight_value(path: Path) -> float:
    """What the brightest parts of a file of more than 8 bits reach. A few hot pixels do not move it."""
    data = read_file(path)
    with open_image(path, data) as image:
        return float(np.quantile(colour_channels(decode_values(image, data)), 0.999, method="higher"))


def _is_plain_png(image: Image.Image, header: Header, options: ReadOptions) -> bool:
    if image.format != "PNG" or header.depth or header.orientation != 1:
        return False
    return (image.mode == "RGB" and not image.has_transparency_data) or (image.mode == "RGBA" and options.ignore_alpha)


def _stored(data: bytes, options: ReadOptions) -> bytes:
    return data if options.keep_metadata else strip_metadata(data)


@contextmanager
def _unless_irregular() -> Iterator[None]:
    """Leaves the block for a sound JPEG that our strict decoder refuses, such as one padded between segments."""
    try:
        yield
    except ValueError as error:
        if any(sign in str(error).lower() for sign in _LIBJPEG_DAMAGE):
            raise  # Pillow would paint over the hole without a word.


def _upright(path: Path, image: Image.Image, data: bytes, header: Header, options: ReadOptions) -> Image.Image:
    """The picture with 8 bits a value and its EXIF rotation applied."""
    if not header.depth:
        return ImageOps.exif_transpose(image)
    values = decode_values(image, data)
    if not options.white_level and not header.depth.is_stated:
        _refuse_clipped(path, colour_channels(values))
    scaled = turn_upright(to_8_bits(values, header.depth, options.white_level), header.orientation)
    return Image.fromarray(scaled[..., 0] if scaled.shape[2] == 1 else scaled)


def _refuse_clipped(path: Path, values: NDArray[Any]) -> None:
    """Catches a 12-bit camera's file among files that do use all 16 bits."""
    largest = values.max()
    if largest in SENSOR_WHITE_LEVELS and np.count_nonzero(values == largest) >= _CLIPPED_VALUES:
        raise BadInput(
            "unknown white level",
            f"{path} has 16 bits but is clipped at {largest}. Read it with --white-level {largest}, apart from any "
            f"files that reach {FULL_RANGE}",
        )


def _to_rgb(name: object, image: Image.Image, options: ReadOptions) -> Pixels:
    if options.ignore_alpha or not image.has_transparency_data:
        return np.asarray(image.convert("RGB"))
    # Editors leave the erased colours in the file, so dropping the alpha would bring them back.
    layer = image.convert("RGBA")
    if not layer.getbbox():
        raise BadInput("transparent image", f"{name} has an alpha of 0 everywhere; save it without alpha")
    return np.asarray(Image.alpha_composite(Image.new("RGBA", layer.size, "black"), layer).convert("RGB"))
