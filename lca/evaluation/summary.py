"""From per-object scores to mIoU, with 95% intervals from a bootstrap over images."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lca.settings import FULL_SIZE
from plap.records import CLEAN

STOCK = "stock"
FULL_SIZE_STOCK = f"stock-{FULL_SIZE}"
"""The stock model at the size that it was made for, where `STOCK` runs at the trained models' smaller one."""
RESAMPLES = 2000
LEAST_IMAGES = 10
"""With fewer, a bootstrap interval is far too narrow, so none is given."""

Totals = NDArray[np.float64]
"""2 x images: each image's sum of IoUs, and their number."""

Interval = tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class Result:
    model: str
    condition: str
    prompt: str
    miou: float
    miou_interval: Interval | None
    gain: float | None
    """Over the stock model on the same pictures; None for the stock model."""
    gain_interval: Interval | None
    drop: float | None
    """From the clean pictures of the same images; None for the clean condition."""
    drop_interval: Interval | None
    images: int
    instances: int

    def shown(self, figure: str) -> str:
        """`miou`, `gain` or `drop` in points, with its interval."""
        if (value := getattr(self, figure)) is None:
            return ""
        sign = "+" if figure == "gain" else ""
        interval = getattr(self, f"{figure}_interval") or ()
        middle, *bounds = (f"{100 * number:{sign}z.1f}" for number in (value, *interval))
        return f"{middle} [{', '.join(bounds)}]" if bounds else middle


class Bootstrap:
    """Every figure uses the same resamples, which is what pairs the intervals of differences."""

    def __init__(self, images: int, seed: int) -> None:
        random = np.random.RandomState(seed % 2**32)  # RandomState's streams are the same in every NumPy version.
        self.weights = np.ones((1 + RESAMPLES, images), np.float32)
        for resample in self.weights[1:]:
            resample[:] = np.bincount(random.randint(images, size=images), minlength=images)

    def means(self, totals: Totals) -> NDArray[np.float64]:
        """The mean IoU of the images as they are, then of each resample if there are enough of them."""
        weights = self.weights if np.count_nonzero(totals[1]) >= LEAST_IMAGES else self.weights[:1]
        sums, counts = (weights @ totals.T.astype(np.float32)).T.astype(float)
        sums[0], counts[0] = totals.sum(1)
        return np.divide(sums, counts, out=np.full_like(sums, np.nan), where=counts > 0)


def _estimate(means: NDArray[np.float64] | None) -> tuple[float | None, Interval | None]:
    return (None, None) if means is None else (float(means[0]), _interval(means))


def _interval(means: NDArray[np.float64]) -> Interval | None:
    if len(means) == 1:
        return None
    low, high = np.nanpercentile(means[1:], [2.5, 97.5]).tolist()
    return low, high


def summarise(scores: pa.Table, conditions: Sequence[str], seed: int = 0, baseline: str = STOCK) -> list[Result]:
    """A result for each prompt kind, condition and model, with gains over the model `baseline`."""
    keys = ["prompt", "condition", "model"]
    by_image = scores.group_by([*keys, "sample"], use_threads=False).aggregate([("iou", "sum"), ("iou", "count")])
    places = {sample: place for place, sample in enumerate(sorted(by_image["sample"].unique().to_pylist()))}
    totals: dict[tuple[str, ...], Totals] = {}
    for row in by_image.to_pylist():
        key = tuple(row[name] for name in keys)
        if key not in totals:
            totals[key] = np.zeros((2, len(places)))
        totals[key][:, places[row["sample"]]] = row["iou_sum"], row["iou_count"]
    bootstrap = Bootstrap(len(places), seed)

    def difference(first: Totals, second: Totals, weights: Totals) -> NDArray[np.float64]:
        """Each image counts as often as in `weights`, which may lack some and hold several variants of others."""
        image_means = [sums / np.maximum(counts, 1) for sums, counts in (first, second)]
        return bootstrap.means(np.stack([(image_means[0] - image_means[1]) * weights[1], weights[1]]))

    prompts, models = (scores[name].unique().to_pylist() for name in ("prompt", "model"))
    results = []
    for key in sorted(totals, key=lambda k: (prompts.index(k[0]), conditions.index(k[1]), models.index(k[2]))):
        prompt, condition, model = key
        scored, stock, clean = (
            totals[key],
            totals.get((prompt, condition, baseline)),
            totals.get((prompt, CLEAN, model)),
        )
        means = bootstrap.means(scored)
        gain, gain_interval = _estimate(None if stock is None or stock is scored else difference(scored, stock, scored))
        drop, drop_interval = _estimate(None if clean is None or clean is scored else difference(clean, scored, scored))
        results.append(
            Result(
                model=model,
                condition=condition,
                prompt=prompt,
                miou=float(means[0]),
                miou_interval=_interval(means),
                gain=gain,
                gain_interval=gain_interval,
                drop=drop,
                drop_interval=drop_interval,
                images=int(np.count_nonzero(scored[1])),
                instances=int(scored[1].sum()),
            )
        )
    return results
