"""The largest inputs accepted. Both lie above what cameras and labelling tools produce."""

from plap.errors import BadInput

MAX_PIXELS = 2**28  # That is 268 megapixels, and the largest phone sensors have 200.
MAX_SIDE = 65_500  # This is libjpeg's own limit.
MAX_INSTANCES = 100_000


def check_size(name: object, width: int, height: int) -> None:
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise BadInput(
            "image too large", f"{name} is {width}×{height}; the limit is {MAX_PIXELS:,} pixels and {MAX_SIDE:,} a side"
        )


def check_instance_count(name: object, count: int) -> None:
    if count > MAX_INSTANCES:
        raise BadInput("too many instances", f"{name} has {count:,}; the limit is {MAX_INSTANCES:,}")
