"""A design with one row for each case, since robust fits rank cases."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from unioda import _core
from unioda.arrays import Floats, Ints, Numbers
from unioda.data.design import Design
from unioda.errors import InputError
from unioda.regression.linear import fitted

MAX_COLUMNS = 500
MAX_CELLS = 1_000_000_000
MAX_REPEATED_CELLS = 20_000_000
"""Counts let a small table ask for any amount of memory, so what they add has its own limit."""
CAN_WANDER = ("huber", "bisquare", "winsorized")
"""Their iterations, where they do not settle, magnify the rounding of sums taken in row order."""


@dataclass(frozen=True, eq=False)
class Cases:
    design: Design
    outcome: Floats
    """One value for each row of the design."""
    x: Floats
    y: Floats
    weights: Floats | None

    @classmethod
    def of(cls, design: Design, y: Floats) -> Self:
        y = np.ascontiguousarray(y, dtype=np.float64)
        if design.counts is None:
            return cls(design, y, design.x, y, design.weights)
        rows = np.repeat(np.arange(len(y)), design.counts)
        weights = None if design.weights is None else design.weights[rows]
        return cls(design, y, design.x.T.take(rows, axis=1).T, y[rows], weights)

    @property
    def firsts(self) -> Ints:
        """The first case of each row of the design."""
        counts = self.design.counts
        return np.arange(len(self.y)) if counts is None else np.cumsum(counts) - counts

    @property
    def clusters(self) -> Numbers | None:
        return self._repeated(self.design.units.cluster_numbers)

    @property
    def strata(self) -> Numbers | None:
        """Those of the bootstrap, in which a stratum with one unit would show no variance.

        Such strata are pooled, and if there is only one it joins the next.
        """
        strata, clusters = self._repeated(self.design.units.stratum_numbers), self.clusters
        if strata is None:
            return None
        units = strata if clusters is None else strata[np.unique(clusters, return_index=True)[1]]
        sizes = np.bincount(units)
        merged, lonely = np.arange(len(sizes), dtype=np.uint32), np.flatnonzero(sizes == 1)
        if len(lonely):
            merged[lonely] = lonely[0] if len(lonely) > 1 else (lonely[0] + 1) % len(sizes)
        return merged[strata]

    def _repeated(self, numbers: Numbers | None) -> Numbers | None:
        counts = self.design.counts
        return numbers if numbers is None or counts is None else np.repeat(numbers, counts)

    def rows_of(self, cases: list[int]) -> tuple[int, ...]:
        """The rows of the user's data that these cases come from."""
        if not cases:
            return ()
        owners = np.searchsorted(self.firsts, cases, side="right") - 1
        return tuple(np.unique(self.design.rows[owners]).tolist())

    def fit(self, robust: _core.Robust, name: str, runner: _core.Runner) -> _core.RobustFit:
        """The estimator's fit, redone on sorted cases if their order could have told."""
        fit = robust.fit(runner, self.x, self.y, self.weights)
        if fit.converged or name not in CAN_WANDER:
            return fit
        order = np.lexsort([*self.x.T, self.y, *([] if self.weights is None else [self.weights])])
        weights = None if self.weights is None else self.weights[order]
        return robust.fit(runner, self.x.T.take(order, axis=1).T, self.y[order], weights)

    def residuals(self, coefficients: list[float]) -> Floats:
        values = fitted(self.x, np.array(coefficients))
        return np.subtract(self.y, values, out=values)


def check_size(design: Design) -> None:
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
            "Scale the counts down, or use ols(), whose memory follows the rows."
        )
    if design.n * width > MAX_CELLS:
        raise InputError(
            f"A robust fit holds every case in memory, and {design.n:,} cases of {width} columns "
            f"pass its limit of {MAX_CELLS:,} values. Fit a sample of the cases."
        )
