"""Fisher's exact test of a two by two table."""

import math

import numpy as np

from unioda.arrays import Floats

SPREAD = 40
"""Standard deviations beyond which a chance is too small for a double."""


def hypergeometric(
    total: int, marked: int, drawn: int, spread: float = SPREAD
) -> tuple[int, Floats]:
    """The distribution of the marked items among those drawn without replacement: the lowest
    count that is worth considering, and the chance of each count from there."""
    mean = marked * drawn / max(total, 1)
    margin = spread * (math.sqrt(min(mean, marked - mean, drawn - mean)) + spread)
    lowest = max(0, marked + drawn - total, int(mean - margin))
    hits = np.arange(lowest, min(marked, drawn, int(mean + margin)), dtype=np.float64)
    steps = (marked - hits) * (drawn - hits) / ((hits + 1) * (total - marked - drawn + hits + 1))
    logs = np.concatenate([[0], np.log(steps).cumsum()])
    chances = np.exp(logs - logs.max())
    return lowest, chances / chances.sum()


def fisher_p(table: Floats) -> float:
    """Fisher's one-sided p-value, toward agreement, for a two by two table of cases."""
    (agreed, missed), (false, rest) = table.round().astype(np.int64).tolist()
    lowest, chances = hypergeometric(
        agreed + missed + false + rest, agreed + missed, agreed + false
    )
    return min(1.0, float(chances[max(agreed - lowest, 0) :].sum()))
