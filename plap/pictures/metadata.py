"""Removing what a camera or editor wrote beside the pixels, such as a GPS position, without coding them again."""

import re

_END_OF_IMAGE, _START_OF_SCAN, _COMMENT, _APP0, _APP15 = 0xD9, 0xDA, 0xFE, 0xE0, 0xEF
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
"""The start of a JPEG segment. The excluded bytes are stuffing, padding and markers that have no segment."""

_COLOUR_SEGMENTS = {0xE2: b"ICC_PROFILE\0", 0xEE: b"Adobe"}
_JFIF_FIELDS = 12  # These bytes hold the identifier, version and density, and a thumbnail may follow.
_PIXEL_CHUNKS = {b"IHDR", b"PLTE", b"IDAT", b"IEND", b"pHYs", b"gAMA", b"cHRM", b"sRGB", b"iCCP", b"cICP", b"sBIT"}


def strip_metadata(data: bytes) -> bytes:
    """A JPEG or PNG with only what is needed to show it. Anything appended, such as a motion photo's clip, goes too."""
    return _strip_jpeg(data) if data.startswith(b"\xff\xd8") else _strip_png(data)


def _strip_jpeg(data: bytes) -> bytes:
    kept, position = [data[:2]], 2
    in_scan = False
    while marker := _MARKER.search(data, position):
        start, kind = marker.start(), marker[0][1]
        if in_scan:
            kept.append(data[position:start])
        if kind == _END_OF_IMAGE:
            return b"".join([*kept, marker[0]])
        position = start + 2 + int.from_bytes(data[start + 2 : start + 4])
        kept.append(_kept_part(kind, data[start:position]))
        in_scan = kind == _START_OF_SCAN
    return b"".join([*kept, data[position:]])


def _kept_part(kind: int, segment: bytes) -> bytes:
    body = segment[4:]
    if kind == _APP0 and body.startswith(b"JFIF\0"):
        without_thumbnail = body[:_JFIF_FIELDS].ljust(_JFIF_FIELDS + 2, b"\0")
        return segment[:2] + (2 + len(without_thumbnail)).to_bytes(2) + without_thumbnail
    if kind in _COLOUR_SEGMENTS and body.startswith(_COLOUR_SEGMENTS[kind]):
        return segment
    return b"" if kind == _COMMENT or _APP0 <= kind <= _APP15 else segment


def _strip_png(data: bytes) -> bytes:
    kept, position, kind = [data[:8]], 8, b""
    while position < len(data) and kind != b"IEND":
        # A chunk is its length, its type, its data and a checksum.
        end = position + 12 + int.from_bytes(data[position : position + 4])
        kind = data[position + 4 : position + 8]
        if kind in _PIXEL_CHUNKS:
            kept.append(data[position:end])
        position = end
    return b"".join(kept)
