"""Which way a mask lies on a photograph that has an EXIF rotation. Labelling tools disagree."""

from pathlib import Path

from plap.errors import BadInput, PlapError
from plap.pictures.headers import Header, turn_upright
from plap.pictures.masks import Rle
from plap.sources.options import ExifMasks


def mask_orientation(
    path: Path, header: Header, labelled_size: tuple[int, int] | None, exif_masks: ExifMasks | None
) -> int:
    """The EXIF orientation still to apply to labels that were drawn at `labelled_size` (width, height)."""
    upright, stored = (header.width, header.height), header.stored_size
    if labelled_size not in (None, upright, stored):
        raise BadInput(
            "mask of another size", "{} is {}×{} but was labelled at {}×{}".format(path, *upright, *labelled_size or ())
        )
    if header.orientation == 1:
        return 1
    if labelled_size and upright != stored:
        return 1 if labelled_size == upright else header.orientation
    if exif_masks is None:
        raise PlapError(
            f"{path} has an EXIF rotation ({header.orientation}), and its size does not show which way its "
            "masks lie. Pass --exif-masks upright if the labelling tool showed it the right way up, or "
            "--exif-masks stored if the tool ignored the rotation; `plap preview` shows the result."
        )
    return 1 if exif_masks == "upright" else header.orientation


def upright_mask(rle: Rle, orientation: int) -> Rle:
    return rle if orientation == 1 else Rle.from_mask(turn_upright(rle.decode(), orientation))
