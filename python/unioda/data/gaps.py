"""Learns what stands in for a missing predictor when incomplete rows are kept.

A missing number gets its column's median, and a missing category a level of its own. Neither sees
the outcome, so permutations and folds can share them, as they share the knots of a spline.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from unioda.data.columns import as_floats, categories, dates_as_text
from unioda.data.spec import GAP_LEVEL, Factor
from unioda.data.transforms import Distribution
from unioda.data.units import Units


def observed(series: pl.Series, units: Units, is_categorical: bool) -> Distribution:
    """The distribution of the numbers or the categories in a column, with a count of its gaps."""
    masses = np.ones(len(series)) if units.masses is None else units.masses
    if is_categorical:
        labels, index = categories(dates_as_text(series))
        sizes = np.bincount(index.astype(np.intp) + 1, masses, 1)[1:].astype(np.float64)
        return Distribution(np.array(labels, object), sizes, gaps=int((index < 0).sum()))
    known = ~np.isnan(values := as_floats(series))
    return Distribution(values[known], masses[known], gaps=int((~known).sum()))


def median(seen: Distribution) -> float:
    """The weighted median, or the lower of two. As a value that occurs, it suits any formula."""
    if not np.ptp(seen.masses):
        return float(np.quantile(seen.values, 0.5, method="lower"))
    values, masses = seen.distinct()
    # The allowance keeps the rounding of a sum of weights from choosing between two values.
    return float(values[np.searchsorted(masses.cumsum() / masses.sum(), 0.5 - 1e-12)])


def with_fill(factor: Factor, seen: Distribution) -> Factor:
    """Gives the factor of a categorical column the level that a missing value takes.

    That is a further level if the training rows have gaps, and otherwise the commonest one.
    """
    if not seen.gaps:
        size_of = dict(zip(*seen.distinct(), strict=True))
        return replace(factor, fill=int(np.argmax([size_of.get(c, 0) for c in factor.categories])))
    label = "(missing)"
    while label in factor.categories:
        label = f"({label})"
    return replace(factor, levels=(*factor.categories, label), fill=GAP_LEVEL)
