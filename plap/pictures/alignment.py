"""Whether a photograph under other light lies on its reference, so that the two can share masks."""

import numpy as np

from plap.pictures.codecs import Pixels
from plap.pictures.similarity import EdgeField, Match, best_match, brightness, edge_field

_WORKING_SIDE = 480
_TOLERANCE = 1  # It is in pixels at the working size.
_LEAST_SIDE = 64  # A smaller picture has too few edges to judge by.
_CERTAIN, _CERTAIN_IN_A_QUARTER = 25, 15  # A match this strong is no accident.
_FLIPPED_AXES = {"is upside down": (0, 1), "is mirrored": (1,), "is flipped vertically": (0,)}


def misalignment(reference: Pixels, other: Pixels) -> str | None:
    """What is wrong with `other`, as the end of a sentence, or None. The two have one size."""
    first, second = (brightness(pixels, _WORKING_SIDE) for pixels in (reference, other))
    if min(reference.shape[:2]) < _LEAST_SIDE or min(first.shape) < _LEAST_SIDE // 4:
        return None
    edges, other_edges = edge_field(first), edge_field(second)
    match = best_match(edges, other_edges)

    # A symmetric scene also matches its mirror image, only less well.
    if match.distance > _TOLERANCE or match.strength < 2 * _CERTAIN:
        for fault, axes in _FLIPPED_AXES.items():
            turned = best_match(edges, edge_field(np.flip(second, axes)))
            if turned.strength > max(match.strength, _CERTAIN):
                return fault
    if match.distance <= _TOLERANCE:
        quarters = _match_quarters(edges, other_edges)
        # A rotation or zoom leaves the centre in place and moves the quarters. One quarter may hold a moving object.
        if sum(quarter.strength > _CERTAIN_IN_A_QUARTER and quarter.distance > _TOLERANCE for quarter in quarters) >= 2:
            return "is rotated or zoomed"
        # A weak match in one part of the picture may be only a camera's timestamp.
        if match.strength > _CERTAIN or sum(quarter.distance <= _TOLERANCE for quarter in quarters) >= 3:
            return None
    elif match.strength > _CERTAIN:
        scale = reference.shape[1] / first.shape[1]
        return f"is shifted by about {match.x * scale:.0f}, {match.y * scale:.0f} pixels"
    return "shows another scene, or is too dark to tell"


def _match_quarters(first: EdgeField, second: EdgeField) -> list[Match]:
    height, width = (side // 2 for side in first.shape)
    quarters = [np.s_[top : top + height, left : left + width] for top in (0, height) for left in (0, width)]
    return [best_match(first[quarter], second[quarter]) for quarter in quarters]
