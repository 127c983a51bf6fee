"""The two picture formats that shards hold."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

import imagecodecs
import numpy as np
import simplejpeg
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
"""H x W x 3, sRGB."""

ImageFormat = Literal["jpeg", "png"]
JPEG_QUALITY = 95


def format_of(data: bytes) -> ImageFormat:
    return "jpeg" if data.startswith(b"\xff\xd8") else "png"


def decode(data: bytes) -> Pixels:
    """Decode a stored picture: an RGB or grey JPEG, or an 8-bit RGB or RGBA PNG, whose alpha is dropped."""
    if format_of(data) == "jpeg":
        return simplejpeg.decode_jpeg(data, colorspace="RGB", fastdct=False, fastupsample=False)
    return np.ascontiguousarray(imagecodecs.png_decode(data)[..., :3])


def check_jpeg(data: bytes) -> None:
    """Raise what `decode` would. Reading the smallest grey version meets every coded byte, and is quicker."""
    simplejpeg.decode_jpeg(data, colorspace="GRAY", min_height=1, min_width=1, min_factor=8)


def encode(pixels: Pixels, image_format: ImageFormat) -> bytes:
    if image_format == "jpeg":
        return encode_jpeg(pixels, JPEG_QUALITY, "444")
    # Run-length deflate of left differences is several times quicker than libpng's defaults.
    png = imagecodecs.PNG
    return bytes(imagecodecs.png_encode(pixels, level=1, strategy=png.STRATEGY.RLE, filter=png.FILTER.SUB))


def encode_jpeg(pixels: Pixels, quality: int, subsampling: str) -> bytes:
    return simplejpeg.encode_jpeg(pixels, quality, "RGB", colorsubsampling=subsampling, fastdct=False)


@dataclass(frozen=True)
class Picture:
    """An encoded image, upright and with no orientation tag."""

    data: bytes = field(repr=False)
    is_stored: ClassVar[bool] = True
    """False for a variant that is drawn from its recipe when it is read."""

    @property
    def format(self) -> ImageFormat:
        return format_of(self.data)

    @property
    def suffix(self) -> str:
        return "jpg" if self.format == "jpeg" else "png"

    @property
    def source_format(self) -> ImageFormat:
        """`jpeg` if the picture came from a lossy file, else `png`."""
        return self.format

    def pixels(self) -> Pixels:
        """H x W x 3 uint8, RGB."""
        return decode(self.data)
