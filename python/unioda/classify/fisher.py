"""Fisher's exact test of a two by two table."""

import math

import numpy as np

from unioda.arrays import Floats

SPREAD = 40
"""The distance from the mean, in standard deviations, beyond which a probability is too small for a
double."""


def hypergeometric(
    total: int, marked: int, drawn: int, spread: float = SPREAD
) -> tuple[int, Floats]:
    """Computes the hypergeometric distribution: how many `marked` items are among those `drawn`
    without replacement from `total`. Returns the lowest count that is likely enough to matter, and
    the probability of each count from there up."""
    mean = marked * drawn / max(total, 1)
    margin = spread * (math.sqrt(min(mean, marked - mean, drawn - mean)) + spread)
    lowest = max(0, marked + drawn - total, int(mean - margin))
    hits = np.arange(lowest, min(marked, drawn, int(mean + margin)), dtype=np.float64)
    steps = (marked - hits) * (drawn - hits) / ((hits + 1) * (total - marked - drawn + hits + 1))
    logs = np.concatenate([[0], np.log(steps).cumsum()])
    chances = np.exp(logs - logs.max())
    return lowest, chances / chances.sum()


def fisher_p(table: Floats) -> float:
    """Returns the one-sided p-value of Fisher's exact test for a two by two table of counts. The
    alternative is that more cases lie on the diagonal than chance would put there."""
    (agreed, missed), (false, rest) = table.round().astype(np.int64).tolist()
    lowest, chances = hypergeometric(
        agreed + missed + false + rest, agreed + missed, agreed + false
    )
    return min(1.0, float(chances[max(agreed - lowest, 0) :].sum()))
