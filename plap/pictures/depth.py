"""Files with more than 8 bits a value. Low-light cameras put 10 or 12 bits in 16, and often do not say so."""

import re
from dataclasses import dataclass
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image, TiffImagePlugin

FULL_RANGE = 2**16 - 1
SENSOR_WHITE_LEVELS = (2**10 - 1, 2**12 - 1, 2**14 - 1)

_HEAD = 2**16  # A file's header is looked for in this many bytes.
_MAX_SAMPLE_VALUE = 281  # This is the tag's number in a TIFF.
_NETPBM_HEADER = re.compile(rb"P[56](?:(?:\s|#[^\n]*\n)+(\d+)){3}\s")
_JPEG2000_SIZE_SEGMENT = b"\xff\x4f\xff\x51"


@dataclass(frozen=True, slots=True)
class Depth:
    """What a header says of values that have more than 8 bits."""

    white_level: int | None = None
    """None if the file gives only the size of its container."""
    significant_bits: int | None = None
    """PNG's sBIT, which some writers set for values at the top of the 16 bits and others for values at the bottom."""

    @property
    def is_stated(self) -> bool:
        return bool(self.white_level or self.significant_bits)

    def white_level_of(self, values: NDArray[Any]) -> int:
        if self.significant_bits and _lies_in_low_bits(values, self.significant_bits):
            return 2**self.significant_bits - 1
        return self.white_level or FULL_RANGE


def _lies_in_low_bits(values: NDArray[Any], bits: int) -> bool:
    """A dark picture that was scaled up to 16 bits has small values too, but only those that scaling can give."""
    if values.max() >= 2**bits:
        return False
    present, step = np.unique(values), FULL_RANGE / (2**bits - 1)
    is_shifted = not (present % 2 ** (16 - bits)).any()
    is_scaled = (np.abs(present - np.round(present / step) * step) < 1).all()
    return not (is_shifted or is_scaled)


def read_depth(image: Image.Image) -> Depth | None:
    """None for a file of 8 bits or fewer. Pillow hides the depth of colour files, so their headers are read here."""
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        bits = max(image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, (1,)))
        largest = image.tag_v2.get(_MAX_SAMPLE_VALUE, 2**bits - 1)
        return _depth(int(np.max(largest))) if bits > 8 else None
    if image.format not in ("PNG", "PPM", "JPEG2000"):
        return None
    head = _head(image)
    if image.format == "PNG" and head[24] == 16:
        chunk = re.search(rb"\0\0\0[\x01-\x04]sBIT([\x01-\x0f])", head.partition(b"IDAT")[0])
        return Depth(significant_bits=chunk[1][0] if chunk else None)
    if image.format == "PPM" and (header := _NETPBM_HEADER.match(head)) and int(header[1]) > 255:
        return _depth(int(header[1]))
    if image.format == "JPEG2000" and (start := head.find(_JPEG2000_SIZE_SEGMENT)) >= 0:
        bits = 1 + head[start + 42] % 128
        return _depth(2**bits - 1) if bits > 8 else None
    return Depth() if image.mode.startswith(("I", "F")) else None


def _depth(largest: int) -> Depth:
    return Depth(white_level=largest if largest < FULL_RANGE else None)


def _head(image: Any) -> bytes:
    position = image.fp.tell()
    image.fp.seek(0)
    head = image.fp.read(_HEAD)
    image.fp.seek(position)
    return head


def decode_values(image: Image.Image, data: bytes) -> NDArray[Any]:
    """H x W x C as the file stores them, before any rotation. Pillow would keep only the high byte of a colour."""
    if header := _NETPBM_HEADER.match(data):
        shape = image.height, image.width, len(image.getbands())
        return np.frombuffer(data, ">u2", int(np.prod(shape)), header.end()).reshape(shape)
    if image.format == "PPM":
        return np.atleast_3d(np.asarray(image))
    decode: Any = {"PNG": imagecodecs.png_decode, "TIFF": imagecodecs.tiff_decode}.get(
        image.format or "", imagecodecs.jpeg2k_decode
    )
    values = np.atleast_3d(decode(data))
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        if image.tag_v2.get(TiffImagePlugin.PLANAR_CONFIGURATION) == 2 and len(image.getbands()) > 1:
            values = np.moveaxis(values, 0, 2)
        if image.tag_v2.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) not in (1, 2):
            raise ValueError("with more than 8 bits it must be RGB, or grey with black at 0")
    return values


def colour_channels(values: NDArray[Any]) -> NDArray[Any]:
    """H x W x C without its alpha, if it has one."""
    return values[..., : 3 if values.shape[2] >= 3 else 1]


def to_8_bits(values: NDArray[Any], depth: Depth, white_level: int | None) -> NDArray[np.uint8]:
    """H x W x C, scaled so that the white level becomes 255. An alpha channel keeps the container's range."""
    if not white_level and not depth.white_level and (values.dtype.kind == "f" or values.max() > FULL_RANGE):
        raise ValueError("its values have no known white level; pass --white-level")
    colours = colour_channels(values).shape[2]
    white = white_level or depth.white_level_of(colour_channels(values))
    scaled = values.astype(np.float32) * np.float32(255 / white)
    if values.shape[2] > colours:
        scaled[..., colours] = values[..., colours] * (255 / max(white, values[..., colours].max()))
    return (np.nan_to_num(scaled[..., : colours + 1]).clip(0, 255) + 0.5).astype(np.uint8)
