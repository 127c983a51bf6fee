"""Finding the frames that show one scene from one viewpoint: equal cameras, and masks that agree exactly."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import xxhash

from plap.errors import BadInput
from plap.grouping import grouped
from plap.pictures.headers import read_file
from plap.progress import Progress
from plap.writing.workers import Workers
from unity_tools.formats.frames import Frame, Masks
from unity_tools.pairing.statements import Stated

_MASKS_PER_TASK = 64


@dataclass
class Viewpoint:
    masks: Masks
    frames: list[Frame]


@dataclass
class Pairing:
    viewpoints: list[Viewpoint] = field(default_factory=list)
    maskless: list[Frame] = field(default_factory=list)
    """Frames without masks that match no one stated viewpoint."""
    problems: list[BadInput] = field(default_factory=list)


def find_viewpoints(stated: dict[Frame, Stated], workers: Workers, progress: Progress) -> Pairing:
    masked = {frame: frame.masks for frame in stated if frame.masks}
    # A frame alone at its pose has nothing to be compared with.
    compared = [frame for same in grouped(masked, lambda frame: frame.camera) if len(same) > 1 for frame in same]
    tasks = [
        [(number, masked[compared[number]]) for number in range(start, min(start + _MASKS_PER_TASK, len(compared)))]
        for start in range(0, len(compared), _MASKS_PER_TASK)
    ]
    partitions: dict[Frame, str | BadInput] = {}
    for results in workers.map(_partitions, tasks):
        partitions |= {compared[number]: result for number, result in results}
        progress("Comparing masks", len(partitions), len(compared))

    pairing = Pairing(problems=[result for frame in compared if isinstance(result := partitions[frame], BadInput)])
    readable = [frame for frame in masked if not isinstance(partitions.get(frame), BadInput)]
    viewpoints_at = defaultdict(list)
    for frames in grouped(readable, lambda frame: (frame.camera, partitions.get(frame))):
        pairing.viewpoints.append(viewpoint := Viewpoint(masked[frames[0]], frames))
        places = {(capture, f.camera, stated[f].viewpoint) for f in frames for capture in (f.capture, None)}
        for place in places:
            viewpoints_at[place].append(viewpoint)
    for frame in stated:
        if not frame.masks:
            view = frame.camera, stated[frame].viewpoint
            options = viewpoints_at[frame.capture, *view] or viewpoints_at[None, *view]
            if stated[frame].viewpoint is not None and len(options) == 1:
                options[0].frames.append(frame)
            else:
                pairing.maskless.append(frame)
    order = {frame: number for number, frame in enumerate(stated)}
    for viewpoint in pairing.viewpoints:
        viewpoint.frames = sorted((frame for frame in viewpoint.frames if frame.picture), key=order.__getitem__)
    return pairing


def _partitions(task: list[tuple[int, Masks]]) -> list[tuple[int, str | BadInput]]:
    results: list[tuple[int, str | BadInput]] = []
    known: dict[str, str] = {}  # A still scene's masks are often the same file.
    for number, masks in task:
        try:
            content = xxhash.xxh3_128_hexdigest(b"".join(map(read_file, masks.files)) or masks.labels())
            if content not in known:
                known[content] = _partition(masks)
            results.append((number, known[content]))
        except BadInput as problem:
            results.append((number, problem))
    return results


def _partition(masks: Masks) -> str:
    """Equal for masks that divide the pixels identically, whatever their colours."""
    labels = masks.label_map()
    flat = labels.ravel()
    starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
    _, first_run, region = np.unique(flat[starts], return_index=True, return_inverse=True)
    return xxhash.xxh3_128_hexdigest(np.concatenate([labels.shape, starts, first_run[region]]).astype("<i8").data)


def near_misses(viewpoints: list[Viewpoint], most: int = 5) -> list[str]:
    """Frames that share a camera but not their masks, with how far apart those are."""
    shown = [viewpoint for viewpoint in viewpoints if viewpoint.frames]
    lines: list[str] = []
    for same_camera in grouped(shown, lambda viewpoint: viewpoint.frames[0].camera):
        for first, second in pairwise(same_camera):
            if len(lines) < most:
                share = _differing_share(first.masks, second.masks)
                lines.append(f"{first.frames[0].id} and {second.frames[0].id}: {share:.2%} of the pixels differ")
    return lines


def _differing_share(first: Masks, second: Masks) -> float:
    """The pixels outside the best match of each region, taken whichever way round is worse."""
    a, b = first.label_map(), second.label_map()
    if a.shape != b.shape:
        return 1.0
    pairs, counts = np.unique(a.astype(np.uint64) * np.uint64(2**32) + b, return_counts=True)
    ranked = np.argsort(counts)
    matched = [
        dict(zip(side[ranked].tolist(), counts[ranked].tolist(), strict=True))
        for side in divmod(pairs, np.uint64(2**32))
    ]
    return 1 - min(sum(best.values()) for best in matched) / a.size
