"""Learns what stands in for a missing predictor when incomplete rows are kept.

A missing number gets its column's median, and a missing category a level of its own. Neither sees
the outcome, so permutations and folds can share them, as they share the knots of a spline.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from unioda.data.columns import as_floats, categories
from unioda.data.spec import GAP_LEVEL, Factor
from unioda.data.transforms import Distribution
from unioda.data.units import Units
from unioda.dates import dates_as_text


def observed(series: pl.Series, units: Units, is_categorical: bool) -> Distribution:
    """Returns the weighted distribution of the numbers or the categories in a column, with a count
    of the rows in which the value is missing."""
    masses = np.ones(len(series)) if units.masses is None else units.masses
    if is_categorical:
        labels, index = categories(dates_as_text(series))
        sizes = np.bincount(index.astype(np.intp) + 1, masses, 1)[1:].astype(np.float64)
        return Distribution(np.array(labels, object), sizes, gaps=int((index < 0).sum()))
    known = ~np.isnan(values := as_floats(series))
    return Distribution(values[known], masses[known], gaps=int((~known).sum()))


def median(seen: Distribution) -> float:
    """Returns the weighted median of the values in `seen`, taking the lower if two values tie for
    the middle. The median is thus a value that occurs, which suits any function in a formula."""
    if not np.ptp(seen.masses):
        return float(np.quantile(seen.values, 0.5, method="lower"))
    values, masses = seen.distinct()
    # The allowance keeps the rounding of a sum of weights from choosing between two values.
    return float(values[np.searchsorted(masses.cumsum() / masses.sum(), 0.5 - 1e-12)])


def with_fill(factor: Factor, seen: Distribution) -> Factor:
    """Returns a copy of a categorical factor with `fill` set to the level that a missing value
    takes.

    That level is a new one, "(missing)", if the column's training values in `seen` include missing
    ones. Otherwise it is the commonest level.
    """
    if not seen.gaps:
        size_of = dict(zip(*seen.distinct(), strict=True))
        return replace(factor, fill=int(np.argmax([size_of.get(c, 0) for c in factor.categories])))
    label = "(missing)"
    while label in factor.categories:
        label = f"({label})"
    return replace(factor, levels=(*factor.categories, label), fill=GAP_LEVEL)
