"""Learns what stands in for a missing predictor when incomplete rows are kept.

A missing number gets its column's median, and a missing category a level of its own. Neither sees
the outcome, so permutations and folds can share them, as they share the knots of a spline.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Self

import numpy as np
import polars as pl

from unioda.data.columns import Label, as_floats, categories, dates_as_text
from unioda.data.spec import GAP_LEVEL, Factor
from unioda.data.transforms import Distribution
from unioda.data.units import Units
from unioda.errors import InputError


class Gaps:
    """The predictors' values and gaps in the training rows, gathered a chunk at a time."""

    def __init__(self) -> None:
        self.numbers: defaultdict[str, Distribution] = defaultdict(Distribution)
        self.categories: defaultdict[str, Counter[Label]] = defaultdict(Counter)
        self.incomplete: set[str] = set()
        """The columns in which some value is missing."""

    def add(self, series: pl.Series, units: Units, *, is_categorical: bool) -> None:
        """Gathers one column of a chunk, whose rows have these weights and counts."""
        masses = np.ones(len(series)) if units.masses is None else units.masses
        if is_categorical:
            labels, index = categories(dates_as_text(series))
            known = index >= 0
            sizes = np.bincount(index[known], masses[known], len(labels))
            self.categories[series.name].update(dict(zip(labels, sizes, strict=True)))
        else:
            values = as_floats(series)
            known = ~np.isnan(values)
            self.numbers[series.name].merge(Distribution(values[known], masses[known]))
        if not known.all():
            self.incomplete.add(series.name)

    @classmethod
    def total(cls, parts: Iterable[Self]) -> Self:
        """Joins what was gathered from the parts of a stream."""
        total = cls()
        for part in parts:
            total.incomplete |= part.incomplete
            for name, distribution in part.numbers.items():
                total.numbers[name].merge(distribution)
            for name, sizes in part.categories.items():
                total.categories[name].update(sizes)
        return total

    def medians(self) -> dict[str, float]:
        """The median of each numeric column. A column of any kind that has no value is refused."""
        empty = {name for name, seen in self.numbers.items() if not len(seen.values)}
        empty |= {name for name, sizes in self.categories.items() if not sizes}
        for name in sorted(empty):
            raise InputError(f"{name!r} is missing in every row in use. Check it or leave it out.")
        return {name: _median(seen) for name, seen in self.numbers.items()}

    def with_fill(self, factor: Factor) -> Factor:
        """Gives the factor of a categorical column the level that a missing value takes.

        That is a further level if the training rows have gaps, and otherwise the commonest one.
        """
        (name,) = factor.expression.variables
        levels = factor.levels or ()
        if name not in self.incomplete:
            sizes = [self.categories[name][level] for level in levels]
            return replace(factor, fill=int(np.argmax(sizes)))
        label = "(missing)"
        while label in levels:
            label = f"({label})"
        return replace(factor, levels=(*levels, label), fill=GAP_LEVEL)


def _median(seen: Distribution) -> float:
    """The weighted median, or the lower of two. As a value that occurs, it suits any formula."""
    if not np.ptp(seen.masses):
        middle = (len(seen.values) - 1) // 2
        return float(np.partition(seen.values, middle)[middle])
    values, masses = seen.distinct()
    # The allowance keeps the rounding of a sum of weights from choosing between two values.
    return float(values[np.searchsorted(masses.cumsum() / masses.sum(), 0.5 - 1e-12)])
