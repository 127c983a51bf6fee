"""Opening an image file, and what can be learnt of it without decoding it."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from PIL import ExifTags, Image

from plap.errors import BadInput
from plap.pictures.depth import (
    Depth,
    read_depth,
)
from plap.pictures.limits import MAX_PIXELS, check_size

FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "AVIF", "GIF", "PPM", "JPEG2000")
JPEGS = ("JPEG", "MPO")  # Phones write MPO, which is a JPEG with more pictures appended.


@dataclass(frozen=True, slots=True)
class Header:
    width: int
    height: int
    """The size once upright."""
    orientation: int
    """The EXIF tag, 1 to 8. From 5 on, the stored picture lies on its side."""
    depth: Depth | None = None
    pages: int = 1
    """The number of a TIFF's pages or an animation's frames. Only the first is read."""

    @property
    def stored_size(self) -> tuple[int, int]:
        return (self.height, self.width) if self.orientation >= 5 else (self.width, self.height)


def read_header(path: Path) -> Header:
    with open_image(path) as image:
        return header_of(image)


def turns(orientation: int) -> tuple[bool, bool, bool]:
    """Whether an EXIF orientation swaps the axes, and then whether it flips x and y."""
    return orientation >= 5, orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)


def turn_upright(array: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Apply an EXIF orientation to an H x W or H x W x C array."""
    swaps, flips_x, flips_y = turns(orientation)
    turned = array.swapaxes(0, 1) if swaps else array
    if flips_y:
        turned = turned[::-1]
    return turned[:, ::-1] if flips_x else turned


def read_file(path: Path) -> bytes:
    with _naming(path):
        return path.read_bytes()


@contextmanager
def open_image(path: Path, data: bytes | None = None) -> Iterator[Image.Image]:
    """Open a file, or its `data`. Whatever goes wrong while it is decoded becomes a `BadInput`."""
    file = path if data is None else io.BytesIO(data)
    with _naming(path), _our_pixel_limit(), Image.open(file, formats=FORMATS) as image:
        check_size(path, *image.size)
        yield image


@contextmanager
def _our_pixel_limit() -> Iterator[None]:
    """Pillow's own limit lies below today's phone cameras, and it has no setting but a global one."""
    theirs = Image.MAX_IMAGE_PIXELS
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        Image.MAX_IMAGE_PIXELS = theirs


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


def header_of(image: Image.Image) -> Header:
    # The PNG plugin's own getexif decodes the whole picture, to look for a tag behind it.
    tag = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    orientation = int(tag) if tag and tag in range(2, 9) else 1
    width, height = image.size
    if orientation >= 5 and image.format != "TIFF":  # Pillow reports a TIFF's size upright.
        width, height = height, width
    if image.format in JPEGS:
        return Header(width, height, orientation)
    return Header(width, height, orientation, read_depth(image), getattr(image, "n_frames", 1))
