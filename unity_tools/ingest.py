"""`plap ingest-unity`: captures in, the same shards as `plap generate` writes out."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from plap.errors import BadInput, PlapError, bullets, require, require_choice
from plap.options import one_or_several
from plap.records import CLEAN
from plap.shards.reader import ShardSet
from plap.sources.base import Dropped, Source
from plap.sources.checking import unusable
from plap.sources.pairs.counterparts import Counterpart, PairOptions, with_counterparts
from plap.writing.output import Output
from unity_tools.formats.captures import read_captures
from unity_tools.formats.frames import Frame
from unity_tools.pairing.items import FrameItem, PictureReader, categories_of
from unity_tools.pairing.order import SKIP, check_order, levels_by_order, parse_order
from unity_tools.pairing.statements import METRIC, read_statements
from unity_tools.pairing.viewpoints import Pairing, Viewpoint, find_viewpoints, near_misses

log = logging.getLogger("plap")


def ingest_unity(
    captures: str | Path | Sequence[str | Path],
    *,
    order: str | Iterable[str] | None = None,
    order_over: str | None = None,
    level_field: str | None = None,
    lighting: str | Path | None = None,
    viewpoint_field: str | None = None,
    scene_field: str | None = None,
    flip: bool = False,
    split: str | None = None,
    **options: Any,
) -> dict[str, ShardSet]:
    """Pair each viewpoint's reference frame with its other lightings. Returns the shard sets by split.

    The arguments are the options of `plap ingest-unity`, and `options` the fields of `Output`.
    """
    output = Output(**options)
    require(not (order and level_field), "Give --order or --level-field, not both.")
    require_choice("--order-over", order_over or "steps", ("captures", "steps"))
    require(order or not order_over, "--order-over would have no effect without --order.")
    ordered = parse_order(order) if order else []
    read = read_captures(one_or_several(captures))
    dropped = _tolerate([problem for capture in read for problem in capture.problems], output.skip_bad)
    stated = read_statements(
        read, sidecar=lighting, level_field=level_field, viewpoint_field=viewpoint_field, scene_field=scene_field
    )
    with output.start_workers() as workers:
        pairing = find_viewpoints(stated, workers, output.progress)
        dropped += _tolerate(pairing.problems, output.skip_bad)
        dropped["frame without masks"] += len(pairing.maskless)
        if all(len(viewpoint.frames) < 2 for viewpoint in pairing.viewpoints):
            raise _no_pairs(pairing)
        if ordered:
            levels = levels_by_order(pairing.viewpoints, ordered, [capture.name for capture in read], order_over)
            check_order(levels, stated)
        else:
            levels = {frame: said.level for frame, said in stated.items() if said.level}

        pairs = _choose_pairs(pairing.viewpoints, levels, dropped)
        reader = PictureReader(flip)
        items, counterparts = [], {}
        for viewpoint, reference, variants in pairs:
            items.append(FrameItem.of(reference, reference.masks or viewpoint.masks, stated[reference], reader))
            counterparts[reference.id] = [
                Counterpart(levels[frame], frame.picture, stated[frame].lighting) for frame in variants if frame.picture
            ]
        source = Source(
            dataset="unity", split=split or "train", items=items, categories=categories_of(items), dropped=dropped
        )
        named_levels = [level for level in ordered if level not in (CLEAN, SKIP)]
        source = with_counterparts(source, counterparts, named_levels, PairOptions(read=reader))
        return output.write(source, {"producer": "ingest-unity", "flip": flip, "severity": source.severities}, workers)


def open_capture(
    capture: str | Path,
    *,
    split: str | None = None,
    scene_field: str | None = None,
    flip: bool = False,
    skip_bad: bool = False,
) -> Source:
    """Every frame with a picture and masks, as a source for `plap.generate` to relight."""
    (read,) = read_captures([capture])
    dropped = _tolerate(read.problems, skip_bad)
    items = [
        FrameItem.of(frame, frame.masks, stated, PictureReader(flip))
        for frame, stated in read_statements([read], scene_field=scene_field).items()
        if frame.masks and frame.picture
    ]
    dropped["frame without a picture or masks"] += len(read.frames) - len(items)
    return Source(
        dataset="unity",
        split=split or "train",
        items=items,
        categories=categories_of(items),
        dropped=dropped,
        options={"flip": flip},
    )


def _tolerate(problems: list[BadInput], skip_bad: bool) -> Dropped:
    if problems and not skip_bad:
        raise unusable(problems)
    return Counter(problem.reason for problem in problems)


def _choose_pairs(
    viewpoints: list[Viewpoint], levels: dict[Frame, str], dropped: Dropped
) -> list[tuple[Viewpoint, Frame, list[Frame]]]:
    """Each viewpoint that has a reference and another level, with those frames."""
    expected = set(levels.values()) - {SKIP}
    pairs, incomplete = [], []
    for viewpoint in viewpoints:
        frames = [frame for frame in viewpoint.frames if levels.get(frame, SKIP) != SKIP]
        references = [frame for frame in frames if levels[frame] == CLEAN]
        variants = [frame for frame in frames if levels[frame] != CLEAN]
        dropped["frame without a level"] += len(viewpoint.frames) - len(frames)
        if references and variants:
            pairs.append((viewpoint, references[0], variants))
            dropped["repeated reference frame"] += len(references) - 1
        else:
            dropped["frame without a partner"] += len(frames)
        if viewpoint.frames and (lacking := expected - {levels[frame] for frame in frames}):
            names = ", ".join(sorted("reference" if name == CLEAN else name for name in lacking))
            incomplete.append(f"{viewpoint.frames[0].id} lacks {names}")
    if not pairs:
        raise _no_levels(viewpoints, levels)
    if incomplete:
        log.warning("%d viewpoints are incomplete:%s", len(incomplete), bullets(incomplete))
    return pairs


def _no_pairs(pairing: Pairing) -> PlapError:
    message = "No two frames have the same camera and the same masks, so there are no lighting pairs."
    if misses := near_misses(pairing.viewpoints):
        message += f" These share a camera, but objects moved between them:{bullets(misses)}"
        message += "\nStop physics, animation and object randomizers while the lighting changes."
    elif not pairing.maskless:
        message += " Every frame has a camera pose of its own; hold the camera still while the lighting changes."
    if pairing.maskless:
        message += (
            f"\n{len(pairing.maskless)} frames have no masks. If masks were rendered once for each viewpoint, say "
            "what names it with --viewpoint-field (`sequence`, or a metric)."
        )
    return PlapError(message + "\nTo relight the frames instead: plap generate --dataset unity --root CAPTURE")


def _no_levels(viewpoints: list[Viewpoint], levels: dict[Frame, str]) -> PlapError:
    groups = [
        f"{len(viewpoint.frames)} frames: "
        + ", ".join(f"{f.id} ({levels.get(f, 'no level')})" for f in viewpoint.frames[:5])
        for viewpoint in viewpoints
        if len(viewpoint.frames) > 1
    ]
    metrics = sorted({name for viewpoint in viewpoints for frame in viewpoint.frames for name in frame.metrics})
    return PlapError(
        f"{len(groups)} viewpoints have several frames, but none is known to have both a reference and another "
        f"level:{bullets(groups, 5)}\nLevels are never guessed from brightness. State them in one of these ways:"
        + bullets(
            [
                "--order reference,mild,... with one name for each of a viewpoint's frames, or for each capture",
                f"--level-field METRIC[.FIELD]; the metrics here are: {', '.join(metrics) or 'none'}",
                "--lighting FILE, a config for each frame",
                f"capture with the randomizer from `plap unity-rig`, which reports {METRIC}",
            ]
        )
    )
