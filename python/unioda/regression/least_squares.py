"""Least squares in two passes over chunks of rows: one to solve, and one for PRESS and HC3."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unioda import _core
from unioda.arrays import Floats
from unioda.checks import check_choice
from unioda.data.columns import Missing
from unioda.data.design import Design, build_design
from unioda.data.frames import Data
from unioda.data.spec import Spec
from unioda.data.units import Sampling
from unioda.errors import InputError
from unioda.interface import public
from unioda.regression.geometry import Geometry, defined
from unioda.regression.reduced import Reduced, reduce
from unioda.regression.result import Regression, Sample
from unioda.runtime import running

COVARIANCES = ("auto", "classical", "HC3")

Chunks = Callable[[], Iterable[tuple[Design, Floats]]]
"""Starts a pass over the data: designs that share one spec, each with its outcome."""


@public
def ols(
    formula: str,
    data: Data,
    *,
    missing: Missing = None,
    weights: Any = None,
    counts: Any = None,
    covariance: str = "auto",
    threads: int | None = None,
    progress: bool | None = None,
) -> Regression:
    """Ordinary or weighted least squares.

    `covariance` is "classical" or "HC3". By default it is HC3 if there are weights.
    """
    check_choice("covariance", covariance, COVARIANCES)
    design = build_design(formula, data, Sampling(weights, counts), missing=missing)
    with running("Least squares", threads, progress) as runner:
        return least_squares(design, response(design), covariance=covariance, runner=runner)


def response(design: Design) -> Floats:
    """The design's outcome as numbers, which must vary."""
    y = np.ascontiguousarray(design.response_floats())
    if y[0] == y[-1] and (y == y[0]).all():
        raise InputError(
            f"{design.spec.response.text} is {y[0]:g} in every complete row, so there is nothing "
            "to predict. Choose an outcome that varies."
        )
    return y


def least_squares(
    design: Design, y: Floats, *, covariance: str = "auto", runner: _core.Runner | None = None
) -> Regression:
    fit = least_squares_in_chunks(lambda: [(design, y)], covariance=covariance, runner=runner)
    return replace(fit, sample=Sample(design, y))


def least_squares_in_chunks(
    chunks: Chunks, *, covariance: str = "auto", runner: _core.Runner | None = None
) -> Regression:
    """The same regression with one chunk in memory at a time. `chunks` is called twice."""
    check_choice("covariance", covariance, COVARIANCES)
    runner = runner or _core.Runner()
    reduced = reduce(chunks(), runner)
    return finish(reduced, chunks(), covariance, runner)


def finish(
    reduced: Reduced,
    chunks: Iterable[tuple[Design, Floats]],
    covariance: str,
    runner: _core.Runner,
    columns: list[int] | None = None,
) -> Regression:
    """The second pass. If the chunks have more terms, `columns` says where the fitted ones are."""
    if covariance == "auto":
        covariance = "HC3" if reduced.weighted else "classical"
    solution = solve(reduced)
    press, self_fitted, meat = 0.0, 0.0, np.zeros(())
    placed = solution.geometry
    if columns is not None:
        placed = replace(placed, kept=[columns[column] for column in placed.kept])
    for design, y in chunks:
        more_press, more_self_fitted, more_meat = _core.qr_deleted(
            runner,
            design.x,
            placed,
            (y, reduced.shift[-1]),
            placed.effects.tolist(),
            None if design.weights is None else design.weights / reduced.mean_weight,
            None if design.counts is None else design.counts.astype(np.float64),
            solution.variance if covariance == "HC3" else None,
        )
        press, self_fitted, meat = (
            press + more_press,
            self_fitted + more_self_fitted,
            meat + more_meat,
        )
    if covariance == "HC3":
        geometry = replace(solution.geometry, spread=meat + np.tril(meat, -1).T)
        solution = replace(solution, geometry=geometry)
    return _with_press(describe(reduced, solution, covariance), press, int(self_fitted))


def basis(design: Design, regression: Regression, runner: _core.Runner | None = None) -> Floats:
    """Columns that span the kept ones and are orthonormal under the weights times the counts.

    The regression must be least squares on these rows. Equal rows get equal bits.
    """
    geometry = regression.geometry
    if geometry is None:
        raise TypeError("only a least-squares fit has a basis")
    unscaled = replace(geometry, upper=geometry.upper * math.sqrt(geometry.mean_weight))
    return unscaled.coordinates(design.x, runner)


@dataclass(frozen=True, eq=False)
class Solution:
    estimates: Floats
    rss: float
    variance: float
    """Of the residuals, and NaN if they have no degrees of freedom."""
    geometry: Geometry


def solve(reduced: Reduced) -> Solution:
    """The coefficients, with their classical covariance."""
    kept, upper, effects, rss, estimates = _core.qr_solve(
        reduced.upper, reduced.norms[:-1].tolist()
    )
    if reduced.spec.intercept:
        estimates[0] += reduced.shift[-1] - estimates @ reduced.shift[:-1]
    df = reduced.n - len(kept)
    variance = rss / df if df > 0 else math.nan
    spread = variance * np.eye(len(kept))
    geometry = Geometry(kept, reduced.shift[kept], upper, effects, spread, reduced.mean_weight)
    return Solution(estimates, rss, variance, geometry)


def describe(reduced: Reduced, solution: Solution, covariance: str) -> Regression:
    """The regression with every figure but those of PRESS."""
    spec, n, geometry = reduced.spec, reduced.n, solution.geometry
    rank, start = len(geometry.kept), int(spec.intercept)
    df_model, df_residual = rank - start, n - rank
    errors = np.full(len(spec.columns), np.nan)
    errors[geometry.kept] = np.sqrt(geometry.variances(geometry.inverse))
    squares, explained = reduced.squares, np.sum(geometry.effects[start:] ** 2)
    tss = explained + solution.rss
    with np.errstate(all="ignore"):
        r2, see = explained / tss, np.sqrt(solution.variance)
        f = explained / df_model / solution.variance
        if covariance == "HC3":
            f = np.float64(geometry.wald_along(np.eye(rank)[:, start:]))
        standardised = solution.estimates * np.sqrt(squares[:-1] / tss)
        standardised[:1] = np.nan
        figures = {
            "r": np.sqrt(r2),
            "f": f,
            "p_value": _core.f_tail(f, df_model, df_residual),
            "see": see,
            "see_percent": 100 * see / reduced.y_mean if reduced.y_mean > 1e-9 * see else None,
            "tss": tss,
        }
    known: dict[str, Any] = {name: defined(value) for name, value in figures.items()}
    known |= reduced.figures(solution.rss, rank)
    kept = set(geometry.kept)
    collinear = tuple(name for j, name in enumerate(spec.columns) if j not in kept)
    return Regression(
        spec=spec,
        estimates=solution.estimates,
        n=n,
        dropped=reduced.dropped,
        collinear=collinear,
        std_errors=errors,
        std_estimates=standardised if spec.intercept else None,
        covariance=covariance,
        df_model=df_model,
        df_residual=df_residual,
        notes=tuple(_cautions(spec, df_residual, solution.rss <= 1e-24 * tss)),
        geometry=geometry,
        **known,
    )


def _cautions(spec: Spec, df_residual: int, perfect: Any) -> Iterable[str]:
    if not spec.intercept:
        yield "Without an intercept, R² and F measure the fit against zero, not against the mean."
    if not df_residual:
        yield "There are as many coefficients as cases, so errors and tests are undefined."
    elif perfect:
        yield "The fit is perfect, so its errors and tests reflect only rounding."


def _with_press(fit: Regression, press: float, self_fitted: int) -> Regression:
    cases, notes = fit.n - self_fitted, fit.notes
    if not cases:
        return fit
    if self_fitted:
        who = "1 case has" if self_fitted == 1 else f"{self_fitted:,} cases have"
        notes += (
            f"{who} leverage 1 and cannot be predicted from the others. PRESS covers the rest.",
        )
    r2_press = 1 - (press / cases) / (fit.tss / fit.n) if fit.tss else None
    return replace(
        fit, press=press, r2_press=r2_press, see_press=math.sqrt(press / cases), notes=notes
    )
