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

from plap import codecs
from plap.codecs import ImageFormat, Pixels
from plap.errors import BadInput
from plap.limits import MAX_PIXELS, check_size
from plap.records import Picture

# Pillow's own limit lies below today's phone cameras.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "AVIF", "GIF", "PPM", "JPEG2000")
_JPEGS = ("JPEG", "MPO")  # phones write MPO: a JPEG with more pictures appended
_LIBJPEG_DAMAGE = ("premature end", "bad huffman", "instead of rst")


@dataclass(frozen=True, slots=True)
class Header:
    width: int
    height: int
    """The size once upright."""
    orientation: int
    """The EXIF tag, 1 to 8. From 5 on, the stored picture lies on its side."""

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


def read_photo(path: Path) -> Photo:
    """Keep the file's bytes where every reader agrees on their pixels; else rewrite them losslessly."""
    data = read_file(path)
    with open_image(path, data) as image:
        header = _header(image)
        lossy = image.format in (*_JPEGS, "AVIF") or (image.format == "WEBP" and b"VP8 " in data[:4096])
        pixels = None
        if header.orientation == 1 and _is_plain_png(image, data, ("RGB",)):
            pixels = codecs.decode(data)
        elif image.format in _JPEGS and image.mode in ("RGB", "L"):
            pixels = _decode_regular_jpeg(data)
        if pixels is None or header.orientation != 1:
            pixels = _to_rgb(ImageOps.exif_transpose(image))
            data = codecs.encode(pixels, "png")
    return Photo(data, pixels, header, lossy)


def copy_picture(path: Path) -> Picture:
    """Like `read_photo`, but a plain PNG is only checked against its checksums, never decoded."""
    data = read_file(path)
    with open_image(path, data) as image:
        if _header(image).orientation == 1 and _is_plain_png(image, data, ("RGB", "RGBA")):
            image.verify()
            return Picture(data)
    return read_photo(path)


def turns(orientation: int) -> tuple[bool, bool, bool]:
    """Whether an EXIF orientation swaps the axes, and then whether it flips x and y."""
    return orientation >= 5, orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)


def turn_upright(array: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Apply an EXIF orientation to an H x W array."""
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
    except (OSError, ValueError, SyntaxError, RuntimeError) as error:
        raise BadInput("unreadable file", f"{path} ({error})") from error


def _header(image: Image.Image) -> Header:
    # The PNG plugin's own getexif decodes the whole picture, to look for a tag behind it.
    tag = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    orientation = int(tag) if tag and tag in range(2, 9) else 1
    width, height = image.size
    if orientation >= 5 and image.format != "TIFF":  # Pillow reports a TIFF's size upright
        width, height = height, width
    return Header(width, height, orientation)


def _is_plain_png(image: Image.Image, data: bytes, modes: tuple[str, ...]) -> bool:
    bit_depth = data[24:25]
    return image.format == "PNG" and image.mode in modes and bit_depth == b"\x08" and b"eXIf" not in data


def _decode_regular_jpeg(data: bytes) -> Pixels | None:
    """None for a sound JPEG that our strict decoder refuses, such as one padded between segments."""
    try:
        return codecs.decode(data)
    except ValueError as error:
        if any(sign in str(error).lower() for sign in _LIBJPEG_DAMAGE):
            raise  # Pillow would paint over the hole without a word
        return None


def _to_rgb(image: Image.Image) -> Pixels:
    if not image.mode.startswith(("I", "F")):
        return np.asarray(image.convert("RGB"))
    values = np.asarray(image)
    if image.mode == "F" or values.min() < 0 or values.max() > 65535:
        raise ValueError("its values have no known white level; save it with 8 or 16 bits")
    grey = ((values.astype(np.uint32) + 128) // 257).astype(np.uint8)
    return np.dstack([grey] * 3)
