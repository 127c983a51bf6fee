"""Masks that are kept as pictures, in which each value or colour is a label."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plap.errors import BadInput
from plap.pictures.headers import open_image

IS_COLOUR = 1 << 24
"""Marks a packed RGB value, so that it cannot be taken for a palette index."""

BLACK = IS_COLOUR
BACKGROUNDS = (0, BLACK)
VOID = 255
"""The value of pixels that the labeller left undecided."""


def pack_colour(red: Any, green: Any, blue: Any) -> Any:
    """One integer for a colour, or an array of them for arrays."""
    return IS_COLOUR | (red << 16) | (green << 8) | blue


def read_label_map(path: Path, *, see_through: bool = False) -> NDArray[np.int32]:
    """H x W palette indices or grey values, or packed colours where the mask was saved as RGB.

    With `see_through`, a layer that is painted on transparency has the value 0 there. Its paint may be black.
    """
    with open_image(path) as mask:
        if mask.format not in ("PNG", "BMP", "GIF", "TIFF") or "jpeg" in str(mask.info.get("compression")):
            raise BadInput("unusable mask", f"{path} is a {mask.format}; masks must be PNG, BMP, GIF or lossless TIFF")
        if see_through and mask.mode in ("RGBA", "LA") and mask.getchannel("A").getextrema()[0] == 0:
            *colour, alpha = np.moveaxis(np.asarray(mask.convert("RGBA")).astype(np.int32), 2, 0)
            painted, is_painted = pack_colour(*colour), alpha > alpha.max() // 2
            is_black = (painted[is_painted] == BLACK).all()
            return np.where(is_painted, 1 if is_black else painted, 0).astype(np.int32)
        if mask.mode not in ("RGB", "RGBA"):
            return np.asarray(mask.getchannel(0) if mask.mode == "LA" else mask).astype(np.int32)
        colours = np.asarray(mask).astype(np.int32)
    return pack_colour(colours[..., 0], colours[..., 1], colours[..., 2])
