"""`--order`: levels by position, over the captures given or over each viewpoint's steps."""

from collections.abc import Iterable

from plap.errors import bullets, require
from plap.grouping import grouped
from plap.lighting.levels import level_name
from plap.options import split_words
from plap.records import CLEAN
from unity_tools.formats.frames import Frame
from unity_tools.pairing.statements import Stated
from unity_tools.pairing.viewpoints import Viewpoint

SKIP = "skip"
"""In an order, a step that is none of the levels, such as one that lets the lighting settle."""


def parse_order(order: str | Iterable[str]) -> list[str]:
    levels = [level_name(word) for word in split_words(order)]
    require(
        levels.count(CLEAN) == 1 and set(levels) - {CLEAN, SKIP},
        "--order names the reference once and at least one other level, as in reference,mild,moderate,severe.",
    )
    return levels


def levels_by_order(
    viewpoints: list[Viewpoint], order: list[str], captures: list[str], over: str | None = None
) -> dict[Frame, str]:
    runs = []
    for viewpoint in viewpoints:
        in_sequence = grouped(viewpoint.frames, lambda frame: (frame.capture, frame.sensor, frame.sequence))
        stepped = any(len(run) > 1 for run in in_sequence)
        runs += in_sequence if stepped else grouped(viewpoint.frames, lambda frame: (frame.capture, frame.sensor))

    if over is None:
        shared = any(len({frame.capture for frame in viewpoint.frames}) > 1 for viewpoint in viewpoints)
        fits_captures = shared and len(captures) == len(order)
        require(
            not (fits_captures and any(len(run) == len(order) for run in runs)),
            f"--order could name the {len(order)} captures or each viewpoint's {len(order)} steps. "
            "Say which with --order-over captures or --order-over steps.",
        )
        over = "captures" if fits_captures else "steps"
    if over == "captures":
        require(len(captures) == len(order), f"--order has {len(order)} names for {len(captures)} captures.")
        level_of = dict(zip(captures, order, strict=True))
        return {frame: level_of[frame.capture] for viewpoint in viewpoints for frame in viewpoint.frames}

    longest = max(runs, key=len)
    require(
        len(longest) <= len(order),
        f"The viewpoint of {longest[0].id} has {len(longest)} frames, and --order has {len(order)} names. "
        f"Name every frame, with `{SKIP}` for those to leave out.",
    )
    complete = [run for run in runs if len(run) == len(order)]
    levels = {frame: level for run in complete for frame, level in zip(run, order, strict=True)}

    # A short run's levels are known only if every complete run used the same step numbers.
    step_numbers = {tuple(frame.step for frame in run) for run in complete}
    if len(step_numbers) == 1 and len(set(steps := step_numbers.pop())) == len(order):
        by_step = dict(zip(steps, order, strict=True))
        short = [run for run in runs if len(run) < len(order)]
        levels |= {frame: by_step[frame.step] for run in short for frame in run if frame.step in by_step}
    return levels


def check_order(levels: dict[Frame, str], stated: dict[Frame, Stated]) -> None:
    disputed = [
        f"{frame.id} is {stated[frame].level}, not {level}"
        for frame, level in levels.items()
        if level != SKIP and stated[frame].level not in (None, level)
    ]
    require(not disputed, f"--order contradicts the frames' own lighting configs. Leave it out.{bullets(disputed)}")
