"""Good and bad leverage points, from robust distances and robust residuals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from unioda import _core
from unioda.data.columns import Missing
from unioda.data.design import build_design
from unioda.data.frames import Data
from unioda.data.units import Sampling
from unioda.errors import InputError
from unioda.interface import public
from unioda.presentable import Presentable
from unioda.regression.least_squares import response
from unioda.regression.linear import row_columns
from unioda.regression.plain import plain_fields
from unioda.regression.robust.cases import Cases, check_size
from unioda.regression.robust.spec import RobustSpec
from unioda.runtime import check_seed, running

KINDS = ("regular", "good leverage", "vertical outlier", "bad leverage")
RESIDUAL_CUTOFF = 2.5


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LeveragePoints(Presentable):
    """Which rows are far out in the predictors, far from the robust fit, or both.

    Attributes
    ----------
    points : polars.DataFrame
        `row` (from 0), any `id`, the robust `distance`, the `residual` over `scale`, and `kind`.
    good, bad, vertical : list of int
        The rows that are good and bad leverage points, and vertical outliers.
    distance_cutoff, residual_cutoff : float
        Where a row begins to count as far.
    coefficients : polars.DataFrame
        `term` and `estimate` of the reweighted least trimmed squares fit.

    Examples
    --------
    >>> unioda.leverage_points("PID ~ selfLR + age", "examples/anes96.csv").points.columns
    ['row', 'distance', 'residual', 'kind']
    """

    formula: str
    n: int
    dropped: int
    points: pl.DataFrame
    distance_cutoff: float
    residual_cutoff: float = RESIDUAL_CUTOFF
    coefficients: pl.DataFrame
    scale: float
    notes: tuple[str, ...] = ()

    @property
    def good(self) -> list[int]:
        return self._rows("good leverage")

    @property
    def bad(self) -> list[int]:
        return self._rows("bad leverage")

    @property
    def vertical(self) -> list[int]:
        return self._rows("vertical outlier")

    def _rows(self, kind: str) -> list[int]:
        return self.points.filter(pl.col("kind") == kind)["row"].to_list()

    def to_dict(self) -> dict[str, Any]:
        return plain_fields(self, *vars(self), "good", "bad", "vertical")


@public
def leverage_points(
    formula: str,
    data: Data,
    *,
    missing: Missing = None,
    counts: Any = None,
    id: Any = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> LeveragePoints:
    """Sorts the rows into regular ones, vertical outliers, and good and bad leverage points.

    Distances come from the minimum covariance determinant and residuals from least trimmed
    squares, each on half the cases and then reweighted, so outliers cannot hide one another.

    Returns
    -------
    LeveragePoints

    Examples
    --------
    >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 30], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8, 7.1, 2]}
    >>> unioda.leverage_points("y ~ x", data).bad
    [7]
    """
    design = build_design(formula, data, Sampling(counts=counts), missing=missing, id=id)
    check_size(design)
    with running("Leverage points", threads, progress) as runner:
        return locate(Cases.of(design, response(design)), check_seed(seed), runner)


def locate(cases: Cases, seed: int, runner: _core.Runner) -> LeveragePoints:
    """Sampling weights play no part: they do not change where a row lies."""
    design, firsts = cases.design, cases.firsts
    core = _core.Robust(RobustSpec("reweighted", seed))
    fit = core.fit(runner, cases.x, cases.y, None)
    if not fit.estimable:
        raise InputError(
            "Every predictor is zero in every row, so there is no fit to measure from."
        )
    distances, cutoff, measured, kept = core.distances(runner, cases.x)
    distances, residuals = distances[firsts], cases.residuals(fit.coefficients)[firsts] / fit.scale
    kinds = (distances > cutoff) + 2 * (np.abs(residuals) > RESIDUAL_CUTOFF)

    names, notes = design.spec.columns, []
    unmeasured = [names[j] for j in fit.estimable[design.spec.intercept :] if j not in measured]
    if unmeasured:
        notes.append(
            f"The distances leave out {', '.join(unmeasured)}: a column with two values, or with "
            "one value in most cases, has no robust spread."
        )
    if measured and kept > (design.n + len(measured) + 1) // 2:
        notes.append(
            f"Half the cases lie in one plane of the predictors, so the distances rest on "
            f"{kept:,} of the {design.n:,} and withstand fewer outliers."
        )
    if fit.zero_scale:
        notes.append(
            "Most cases lie exactly on the fit, so the usual scale is zero. It is set so that one "
            "step of the outcome from the fit is regular and two steps are outlying."
        )
    kind = pl.Series(KINDS, dtype=pl.Enum(KINDS)).gather(kinds)
    return LeveragePoints(
        formula=design.spec.formula,
        n=design.n,
        dropped=design.dropped,
        points=pl.DataFrame(
            {**row_columns(design), "distance": distances, "residual": residuals, "kind": kind}
        ),
        distance_cutoff=cutoff,
        coefficients=pl.DataFrame({"term": names, "estimate": fit.coefficients})[fit.estimable],
        scale=fit.scale,
        notes=tuple(notes),
    )
