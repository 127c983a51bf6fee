"""How dark and how noisy each set's pictures are in each light: `python -m benchmarks.simulation SHARDS...`."""

import argparse
from collections import defaultdict

import numpy as np

import plap
from plap.lighting.camera import luma_of
from plap.lighting.measurement import measure_noise, planes_of


def measure(pixels) -> list[float]:
    """The median luma, the noise as `plap calibrate` measures it, and the noise by a rule that it does not fit."""
    luma = luma_of(planes_of(pixels))
    # This is Immerkær's "Fast Noise Variance Estimation" (1996).
    immerkaer = np.abs(np.diff(np.diff(luma, 2, axis=0), 2, axis=1)).mean() * np.sqrt(np.pi / 2) / 6
    return [np.median(luma), measure_noise(pixels).luma.mean(), immerkaer]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.simulation", description=__doc__)
    parser.add_argument("shards", nargs="+")
    print("| Set | Light | Median luma | Noise in flat blocks | Immerkær's noise |\n|---|---|---|---|---|")
    for location in parser.parse_args().shards:
        figures = defaultdict(list)
        for sample in plap.open_shards(location):
            for light, picture in [
                ("clean", sample.image),
                *((variant.severity, variant.image) for variant in sample.variants),
            ]:
                figures[light].append(measure(picture.pixels()))
        for light, rows in figures.items():
            resamples = np.random.RandomState(0).randint(len(rows), size=(2000, len(rows)))
            lows, highs = np.percentile(np.median(np.array(rows)[resamples], 1), [2.5, 97.5], axis=0)
            cells = map("{:.2f} [{:.2f}, {:.2f}]".format, np.median(rows, 0), lows, highs)
            print(f"| {location} | {light} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
