"""Expands the rows of a regression into one row for each case, as robust estimators need.

Robust estimators rank cases, so a row that has a count is repeated that many times.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from unioda.arrays import Floats, Numbers
from unioda.data.design import Design
from unioda.errors import InputError, option
from unioda.regression.least_squares import response
from unioda.regression.linear import fitted

MAX_COLUMNS = 500
MAX_CELLS = 1_000_000_000
MAX_REPEATED_CELLS = 20_000_000
"""The most values that repeating rows may add. Without this limit, the counts of a small table
could ask for any amount of memory."""


class RobustCases(NamedTuple):
    """The data of a robust fit, with each row repeated as many times as its count.

    The Rust core reads `x`, `y`, `weights`, `clusters` and `strata`, each of which has one entry
    for each case.
    """

    design: Design
    outcome: Floats
    """The outcome of each row of the design, before rows are repeated."""
    x: Floats
    y: Floats
    weights: Floats | None

    @classmethod
    def of(cls, design: Design, y: Floats | None = None) -> Self:
        """Builds the data of a robust fit from a design, repeating each row by its count. The
        outcome is the design's response, unless `y` is given."""
        y = np.ascontiguousarray(response(design) if y is None else y, dtype=np.float64)
        return cls(
            design, y, *(per_case(values, design) for values in (design.x, y, design.weights))
        )

    @property
    def clusters(self) -> Numbers | None:
        clusters: Numbers | None = per_case(self.design.units.cluster_numbers, self.design)
        return clusters

    @property
    def strata(self) -> Numbers | None:
        """The stratum within which the bootstrap resamples each case.

        A stratum with one sampling unit would show no variance. Such strata are pooled, and a
        single such stratum joins the next stratum.
        """
        strata: Numbers | None = per_case(self.design.units.stratum_numbers, self.design)
        if strata is None:
            return None
        clusters = self.clusters
        units = strata if clusters is None else strata[np.unique(clusters, return_index=True)[1]]
        sizes = np.bincount(units)
        merged = np.arange(len(sizes), dtype=np.uint32)
        if len(lonely := np.flatnonzero(sizes == 1)):
            merged[lonely] = lonely[0] if len(lonely) > 1 else (lonely[0] + 1) % len(sizes)
        return merged[strata]

    def residuals(self, coefficients: list[float] | Floats) -> Floats:
        """The residual of each case under these coefficients."""
        values = fitted(self.x, np.array(coefficients))
        return np.subtract(self.y, values, out=values)


def per_case(values: Any, design: Design) -> Any:
    """Returns the array `values` with each row repeated by the design's count for that row, so that
    there is one row for each case. None stays None, and a matrix keeps its columns contiguous."""
    if values is None or design.counts is None:
        return values
    return np.repeat(values.T, design.counts, axis=-1).T


def check_size(design: Design) -> None:
    """Refuses a design whose cases a robust fit could not hold in memory."""
    width = len(design.spec.columns)
    if width > MAX_COLUMNS:
        raise InputError(
            f"The model has {width:,} coefficients, and a robust fit takes at most "
            f"{MAX_COLUMNS}. Use fewer terms or merge categories."
        )
    if (design.n - len(design.x)) * (width + 2) > MAX_REPEATED_CELLS:
        raise InputError(
            f"A robust fit holds every case in memory, and the counts add up to {design.n:,}. It "
            f"takes {len(design.x) + MAX_REPEATED_CELLS // (width + 2):,} with these columns. "
            f"Scale the counts down, or use {option('ols', python='ols()')}, whose memory "
            "follows the rows."
        )
    if design.n * width > MAX_CELLS:
        raise InputError(
            f"A robust fit holds every case in memory, and {design.n:,} cases of {width} columns "
            f"pass its limit of {MAX_CELLS:,} values. Fit a sample of the cases."
        )
