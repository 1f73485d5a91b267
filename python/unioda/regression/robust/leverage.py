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
from unioda.interface import public
from unioda.presentable import Presentable
from unioda.regression.geometry import plain
from unioda.regression.least_squares import response
from unioda.regression.robust.cases import Cases, check_size
from unioda.regression.robust.spec import RobustSpec
from unioda.runtime import check_seed, running

KINDS = ("regular", "good leverage", "vertical outlier", "bad leverage")
RESIDUAL_CUTOFF = 2.5


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LeveragePoints(Presentable):
    """Which rows are far out in the predictors, far from the robust fit, or both."""

    formula: str
    n: int
    dropped: int
    points: pl.DataFrame
    """`row` (of the data, from 0), robust `distance`, `residual` over `scale`, and `kind`."""
    distance_cutoff: float
    residual_cutoff: float = RESIDUAL_CUTOFF
    coefficients: pl.DataFrame
    """`term` and `estimate` of the reweighted least trimmed squares fit."""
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
        names = ("formula", "n", "dropped", "distance_cutoff", "residual_cutoff", "scale", "notes")
        return {
            name: plain(getattr(self, name)) for name in (*names, "good", "bad", "vertical")
        } | {
            "coefficients": plain(self.coefficients.to_dicts()),
            "points": plain(self.points.to_dicts()),
        }


@public
def leverage_points(
    formula: str,
    data: Data,
    *,
    missing: Missing = None,
    counts: Any = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> LeveragePoints:
    """Sorts the rows into regular ones, vertical outliers, and good and bad leverage points.

    Distances come from the minimum covariance determinant and residuals from least trimmed
    squares, each on half the cases and then reweighted, so outliers cannot hide one another.
    """
    design = build_design(formula, data, Sampling(counts=counts), missing=missing)
    check_size(design)
    with running("Leverage points", threads, progress) as runner:
        return locate(Cases.of(design, response(design)), check_seed(seed), runner)


def locate(cases: Cases, seed: int, runner: _core.Runner) -> LeveragePoints:
    """Sampling weights play no part: they do not change where a row lies."""
    design, firsts = cases.design, cases.firsts
    core = _core.Robust(RobustSpec("reweighted", seed))
    fit = core.fit(runner, cases.x, cases.y, None)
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
            {"row": design.rows, "distance": distances, "residual": residuals, "kind": kind}
        ),
        distance_cutoff=cutoff,
        coefficients=pl.DataFrame({"term": names, "estimate": fit.coefficients})[fit.estimable],
        scale=fit.scale,
        notes=tuple(notes),
    )
