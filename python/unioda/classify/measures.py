"""The formulas of accuracy, for one confusion table or for a stack of them.

The last two axes are the actual and the predicted level. An undefined measure is NaN.
"""

from typing import Any

import numpy as np

from unioda.arrays import Floats


def _ratio(part: Any, whole: Any) -> Any:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.divide(part, whole)


def sensitivity(confusion: Floats) -> Any:
    return 100 * _ratio(confusion.diagonal(0, -2, -1), confusion.sum(axis=-1))


def above_chance(percentages: Floats, among: Any = True) -> Any:
    """The mean of a percentage for each level, on a scale where chance is 0 and perfection 100."""
    among = np.broadcast_to(among, percentages.shape)
    above = _ratio(percentages.sum(axis=-1, where=among) - 100, among.sum(axis=-1) - 1)
    # Without rounding, a rule exactly at chance could come out at 1e-15 and count as above it.
    return np.round(above, 12) + 0.0


def mean_of(gains: Floats, confusion: Floats) -> Any:
    """The mean over the cases of a figure for each cell."""
    shares = _ratio(confusion, confusion.sum(axis=(-2, -1), keepdims=True))
    return (shares * gains).sum(axis=(-2, -1))


def distances(values: Any) -> Floats:
    found: Floats = abs(np.subtract.outer(values, values))
    return found


def _disagreement(confusion: Floats, values: Any) -> tuple[Floats, Floats, Any, Any]:
    """Squared distances and shares for each cell, and the mean square as seen and by chance."""
    squares = (distances(values) / (np.ptp(values) or 1)) ** 2
    shares = _ratio(confusion, confusion.sum(axis=(-2, -1), keepdims=True))
    chance = ((shares.sum(axis=-1) @ squares) * shares.sum(axis=-2)).sum(axis=-1)
    return squares, shares, (shares * squares).sum(axis=(-2, -1)), chance


def kappa(confusion: Floats, values: Any) -> Any:
    """Cohen's kappa with quadratic weights."""
    *_, seen, chance = _disagreement(confusion, values)
    return 1 - _ratio(seen, chance)


def kappa_slopes(confusion: Floats, values: Any) -> Floats:
    """How kappa moves with the share of each cell of one table."""
    squares, shares, seen, chance = _disagreement(confusion, values)
    margins = np.add.outer(squares @ shares.sum(axis=0), shares.sum(axis=1) @ squares)
    slopes: Floats = _ratio(_ratio(seen, chance) * margins - squares, chance)
    return slopes
