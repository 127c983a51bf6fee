"""The learning rates over a run, as a share of their peaks."""

import math

WARM_UP = 0.05  # This share of the run is our choice, since the paper gives no schedule.


def schedule(step: int, steps: int) -> float:
    """A linear warm-up, then a cosine decay towards zero."""
    warm = math.ceil(WARM_UP * steps)
    if step < warm:
        return (step + 1) / warm
    angle = math.pi * (step + 1 - warm) / (steps + 1 - warm)
    return (1 + math.cos(angle)) / 2
