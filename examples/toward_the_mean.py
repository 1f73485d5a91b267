"""Regression toward the mean: the simulation behind Table 1 of Yarnold, Bryant and Soltysik (2013).

The numbers 1 to 15 are paired at random until there are 100 data sets in each band of r. The table
gives how often each target is predicted by rounding the regression, and by the optimised rule.
"""

import itertools

import numpy as np
import polars as pl

import unioda

TARGETS = np.arange(1, 16)
BANDS = list(itertools.pairwise([0.5, 0.6, 0.7, 0.8, 0.9, 1.0]))
BATCH = 200_000


def shuffles(sets: int, seed: int) -> list[np.ndarray]:
    """For each band, the first shuffles of the targets whose r with 1..15 lies in it."""
    rng, centred = np.random.default_rng(seed), TARGETS - TARGETS.mean()
    found = [np.empty((0, len(TARGETS)), int) for _ in BANDS]
    while min(map(len, found)) < sets:
        batch = rng.permuted(np.tile(TARGETS, (BATCH, 1)), axis=1)
        r = batch @ centred / (centred @ centred)
        for band, (low, high) in enumerate(BANDS):
            found[band] = np.vstack([found[band], batch[(low < r) & (r < high)][:sets]])[:sets]
    return found


def hit_rates(outcomes: np.ndarray) -> np.ndarray:
    """The share of data sets in which each target is hit: by rounding, then by optimal cuts."""
    hits = []
    for y in outcomes:
        data = pl.DataFrame({"x": TARGETS, "y": y})
        model = unioda.fit("y ~ x", data, permutations=0, validate=None)
        hits.append(
            [model.standard.training.confusion.diagonal(), model.training.confusion.diagonal()]
        )
    return np.mean(hits, axis=0)


def main(sets: int = 100, seed: int = 0) -> np.ndarray:
    rates = np.array([hit_rates(outcomes) for outcomes in shuffles(sets, seed)])
    print(f"Simulated: {sets} data sets in each band. Each pair is rounded, then optimised.\n")
    print("Target" + "".join(f"{f'{low} < r < {high}':>14}" for low, high in BANDS))
    for index, target in enumerate(TARGETS):
        print(f"{target:>6}" + "".join(f"{a:9.2f}{b:5.2f}" for a, b in rates[:, :, index]))
    ess = 100 * (rates.sum(axis=2) - 1) / (len(TARGETS) - 1)
    print("   ESS" + "".join(f"{a:9.1f}{b:5.1f}" for a, b in ess))
    print(
        "\nRounding never reaches 1 or 15 below r = .9; the optimised rule does. These are"
        "\ntraining figures from one case for each target. The paper's own table has 7 to 9"
        "\nhit nearly always, which does not follow from the simulation that it describes."
    )
    return rates


if __name__ == "__main__":
    main()
