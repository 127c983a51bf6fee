"""From per-object scores to mIoU, with 95% intervals from a bootstrap over images."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lca.settings import FULL_SIZE
from plap.records import CLEAN

STOCK = "stock"
BRIGHTENED = "brightened"
"""The stock model, with dark pictures brightened."""
FULL_SIZE_STOCK = f"stock-{FULL_SIZE}"
"""The stock model at the size that it was made for, where `STOCK` runs at the trained models' smaller one."""
UNTRAINED = (STOCK, BRIGHTENED, FULL_SIZE_STOCK)
RESAMPLES = 2000
LEAST_DROP = 0.005
"""No share is given of a smaller drop than this, since dividing by it would magnify chance."""
LEAST_IMAGES = 10
"""With fewer, a bootstrap interval is far too narrow, so none is given."""

Means = NDArray[np.float64]
"""A figure for the images as they are, then for each resample."""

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
    recovered: float | None = None
    """The share of the stock model's drop that this model wins back, leaving out what it gains in clean light too.

    It is None where the stock model's drop is too small to tell from zero.
    """
    recovered_interval: Interval | None = None
    gain_over_brightened: float | None = None
    """What training adds to brightening alone; None for the untrained models."""
    gain_over_brightened_interval: Interval | None = None
    images: int
    instances: int

    def shown(self, figure: str) -> str:
        """A figure in points, or `recovered` in percent, with its interval."""
        value, interval = getattr(self, figure), getattr(self, f"{figure}_interval")
        if figure == "recovered":
            return with_interval(value, interval, "z.0%", scale=1)
        return with_interval(value, interval, "+z.1f" if figure.startswith("gain") else "z.1f")


def with_interval(value: float | None, interval: Interval | None, form: str, scale: float = 100) -> str:
    if value is None:
        return ""
    middle, *bounds = (f"{scale * number:{form}}" for number in (value, *(interval or ())))
    return f"{middle} [{', '.join(bounds)}]" if bounds else middle


class Bootstrap:
    """Every figure uses the same resamples, which is what pairs the intervals of differences."""

    def __init__(self, images: int, seed: int) -> None:
        random = np.random.RandomState(seed % 2**32)  # RandomState's streams are the same in every NumPy version.
        self.weights = np.ones((1 + RESAMPLES, images), np.float32)
        for resample in self.weights[1:]:
            resample[:] = np.bincount(random.randint(images, size=images), minlength=images)

    def weights_for(self, images: int) -> NDArray[np.float32]:
        """A row for the images as they are, then one for each resample if there are enough for an interval."""
        return self.weights if images >= LEAST_IMAGES else self.weights[:1]

    def means(self, totals: Totals) -> Means:
        """The mean IoU of the images as they are, then of each resample if there are enough of them."""
        weights = self.weights_for(int(np.count_nonzero(totals[1])))
        sums, counts = (weights @ totals.T.astype(np.float32)).T.astype(float)
        sums[0], counts[0] = totals.sum(1)
        return np.divide(sums, counts, out=np.full_like(sums, np.nan), where=counts > 0)


def estimate(means: Means | None) -> tuple[float | None, Interval | None]:
    return (None, None) if means is None else (float(means[0]), _interval(means))


def _interval(means: Means) -> Interval | None:
    if len(means) == 1:
        return None
    low, high = np.nanpercentile(means[1:], [2.5, 97.5]).tolist()
    return low, high


def summarise(
    scores: pa.Table, conditions: Sequence[str], seed: int = 0, baseline: str = STOCK, unprompted: Collection[str] = ()
) -> list[Result]:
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

    def difference(first: Totals, second: Totals, weights: Totals) -> Means:
        """Each image counts as often as in `weights`, which may lack some and hold several variants of others."""
        image_means = [sums / np.maximum(counts, 1) for sums, counts in (first, second)]
        return bootstrap.means(np.stack([(image_means[0] - image_means[1]) * weights[1], weights[1]]))

    def recovered(scored: Totals, clean: Totals, stock: Totals, stock_clean: Totals) -> Means | None:
        stock_drop = difference(stock_clean, stock, scored)
        interval = _interval(stock_drop)
        if stock_drop[0] < LEAST_DROP or (interval and interval[0] <= 0):
            return None
        # A loss in clean light narrows the drop too, but recovers nothing, so only a gain is taken off.
        gain_in_any_light = difference(clean, stock_clean, scored).clip(min=0)
        return (difference(scored, stock, scored) - gain_in_any_light) / stock_drop.clip(min=1e-9)

    def result(prompt: str, condition: str, model: str) -> Result:
        scored = totals[prompt, condition, model]
        stock = None if model == baseline else totals.get((prompt, condition, baseline))
        clean = None if condition == CLEAN else totals.get((prompt, CLEAN, model))
        brightened = None if model in UNTRAINED else totals.get((prompt, condition, BRIGHTENED))
        means = bootstrap.means(scored)
        lead, lead_interval = estimate(None if brightened is None else difference(scored, brightened, scored))
        gain, gain_interval = estimate(None if stock is None else difference(scored, stock, scored))
        drop, drop_interval = estimate(None if clean is None else difference(clean, scored, scored))
        share, share_interval = None, None
        # The stock model at another size, or a model without prompts, never had this drop to win back.
        if stock is not None and clean is not None and model not in (STOCK, FULL_SIZE_STOCK, *unprompted):
            share, share_interval = estimate(recovered(scored, clean, stock, totals[prompt, CLEAN, baseline]))
        return Result(
            model=model,
            condition=condition,
            prompt=prompt,
            miou=float(means[0]),
            miou_interval=_interval(means),
            gain=gain,
            gain_interval=gain_interval,
            drop=drop,
            drop_interval=drop_interval,
            recovered=share,
            recovered_interval=share_interval,
            gain_over_brightened=lead,
            gain_over_brightened_interval=lead_interval,
            images=int(np.count_nonzero(scored[1])),
            instances=int(scored[1].sum()),
        )

    prompts, models = (scores[name].unique().to_pylist() for name in ("prompt", "model"))
    return [result(*key) for key in product(prompts, conditions, models) if key in totals]
