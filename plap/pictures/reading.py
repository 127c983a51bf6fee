"""Reading users' image files into upright 8-bit RGB pictures."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from plap.errors import BadInput, require
from plap.pictures import codecs
from plap.pictures.codecs import ImageFormat, Pixels
from plap.pictures.depth import (
    FULL_RANGE,
    SENSOR_WHITE_LEVELS,
    Depth,
    colour_channels,
    decode_values,
    read_depth,
    to_8_bits,
)
from plap.pictures.limits import MAX_PIXELS, check_size
from plap.pictures.metadata import strip_metadata
from plap.records import Picture

# Pillow's own limit lies below today's phone cameras.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "AVIF", "GIF", "PPM", "JPEG2000")
_JPEGS = ("JPEG", "MPO")  # phones write MPO: a JPEG with more pictures appended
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

    def __post_init__(self) -> None:
        require(self.white_level is None or self.white_level >= 1, "--white-level must be at least 1.")


@dataclass(frozen=True, slots=True)
class Header:
    width: int
    height: int
    """The size once upright."""
    orientation: int
    """The EXIF tag, 1 to 8. From 5 on, the stored picture lies on its side."""
    depth: Depth | None = None
    pages: int = 1
    """Of a TIFF, or the frames of an animation. Only the first is read."""

    @property
    def stored_size(self) -> tuple[int, int]:
        return (self.height, self.width) if self.orientation >= 5 else (self.width, self.height)


@dataclass(frozen=True)
class Photo(Picture):
    """A picture just read from a user's file, which keeps its pixels so that they are decoded once."""

    decoded: Pixels = field(repr=False, compare=False)
    header: Header
    lossy: bool

    @property
    def source_format(self) -> ImageFormat:
        return "jpeg" if self.lossy else "png"

    def pixels(self) -> Pixels:
        return self.decoded


def read_header(path: Path) -> Header:
    with open_image(path) as image:
        return _header(image)


def read_photo(path: Path, options: ReadOptions = ReadOptions()) -> Photo:
    """Keep the file's coded pixels where every reader agrees on them; else rewrite them losslessly."""
    data = read_file(path)
    with open_image(path, data) as image:
        header = _header(image)
        lossy = image.format in (*_JPEGS, "AVIF") or (image.format == "WEBP" and b"VP8 " in data[:4096])
        pixels = None
        if _is_plain_png(image, header, options):
            pixels = codecs.decode(data)
        elif image.format in _JPEGS and image.mode in ("RGB", "L"):
            pixels = _decode_regular_jpeg(data)
        if pixels is not None and header.orientation == 1:
            return Photo(_stored(data, options), pixels, header, lossy)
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
        if _is_plain_png(image, _header(image), options):
            image.verify()
            return Picture(_stored(data, options))
    return read_photo(path, options)


def largest_value(path: Path) -> float:
    """Of the colours in a file of more than 8 bits."""
    data = read_file(path)
    with open_image(path, data) as image:
        return float(colour_channels(decode_values(image, data)).max())


def turns(orientation: int) -> tuple[bool, bool, bool]:
    """Whether an EXIF orientation swaps the axes, and then whether it flips x and y."""
    return orientation >= 5, orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)


def turn_upright(array: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Apply an EXIF orientation to an H x W or H x W x C array."""
    swaps, flips_x, flips_y = turns(orientation)
    return (array.swapaxes(0, 1) if swaps else array)[:: -1 if flips_y else 1, :: -1 if flips_x else 1]


def read_file(path: Path) -> bytes:
    with _naming(path):
        return path.read_bytes()


@contextmanager
def open_image(path: Path, data: bytes | None = None) -> Iterator[Image.Image]:
    """Open a file, or its `data`. Whatever goes wrong while it is decoded becomes a `BadInput`."""
    file = path if data is None else io.BytesIO(data)
    with _naming(path), warnings.catch_warnings(action="ignore"), Image.open(file, formats=FORMATS) as image:
        check_size(path, *image.size)
        yield image


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise BadInput("missing file", str(path)) from error
    except Image.DecompressionBombError as error:
        raise BadInput("image too large", f"{path} is past the limit of {MAX_PIXELS:,} pixels") from error
    except Image.UnidentifiedImageError as error:
        raise BadInput("unreadable file", f"{path} is not an image in {', '.join(FORMATS)}; convert it") from error
    except (OSError, ValueError, SyntaxError, RuntimeError, EOFError, TypeError) as error:
        raise BadInput("unreadable file", f"{path} ({error})") from error


def _header(image: Image.Image) -> Header:
    # The PNG plugin's own getexif decodes the whole picture, to look for a tag behind it.
    tag = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    orientation = int(tag) if tag and tag in range(2, 9) else 1
    width, height = image.size
    if orientation >= 5 and image.format != "TIFF":  # Pillow reports a TIFF's size upright
        width, height = height, width
    if image.format in _JPEGS:
        return Header(width, height, orientation)
    return Header(width, height, orientation, read_depth(image), getattr(image, "n_frames", 1))


def _is_plain_png(image: Image.Image, header: Header, options: ReadOptions) -> bool:
    if image.format != "PNG" or header.depth or header.orientation != 1:
        return False
    return (image.mode == "RGB" and not image.has_transparency_data) or (image.mode == "RGBA" and options.ignore_alpha)


def _stored(data: bytes, options: ReadOptions) -> bytes:
    return data if options.keep_metadata else strip_metadata(data)


def _decode_regular_jpeg(data: bytes) -> Pixels | None:
    """None for a sound JPEG that our strict decoder refuses, such as one padded between segments."""
    try:
        return codecs.decode(data)
    except ValueError as error:
        if any(sign in str(error).lower() for sign in _LIBJPEG_DAMAGE):
            raise  # Pillow would paint over the hole without a word
        return None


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
