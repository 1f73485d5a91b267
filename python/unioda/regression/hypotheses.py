"""F tests of linear hypotheses about a least-squares fit, under whichever covariance it has.

A hypothesis is a matrix whose orthonormal columns are directions in which the fit's effects (see
`linear.Geometry`) are zero.

Stepwise selection repeats the test of a term in the core: see `src/learn/selection/sandwich.rs`.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl

from unioda import _core
from unioda.arrays import Flags, Floats
from unioda.data.spec import Term
from unioda.regression.linear import Geometry, LinearModel, category_columns

if TYPE_CHECKING:
    pass

F_COLUMNS = dict.fromkeys(["r2_change", "f", "p_value", "f_df1", "f_df2"], pl.Float64)
"""The names and types of the table columns that hold the five fields of an `FTest`."""


class FTest(NamedTuple):
    """The F test of a hypothesis about a regression, with the fall in R² that imposing the
    hypothesis would cause. If no test is possible, every field but `r2_change` is NaN."""

    r2_change: float
    f: float = math.nan
    p_value: float = math.nan
    df1: float = math.nan
    df2: float = math.nan


def coefficient_directions(geometry: Geometry) -> Floats:
    """Returns a matrix with a unit-length row for each design column that the fit kept. A row's
    product with `geometry.effects` is proportional to that column's coefficient, so the row can
    serve as the hypothesis that the coefficient is zero."""
    inverse = geometry.inverse
    return np.asarray(inverse / np.hypot.reduce(inverse, axis=1, keepdims=True, initial=0))


def term_directions(fit: LinearModel, term: Term) -> Floats:
    """Returns the hypothesis that a term adds nothing to a fit, in the form that `f_test` takes:
    orthonormal columns that span the directions which the fit would lose without the term."""
    geometry = fit.least_squares_geometry()
    rows = geometry.inverse[np.isin(geometry.kept, term.columns)]
    if fit.aliases is not None:
        rows = fit.aliases.contrasts(term.columns)[:, np.isin(term.columns, geometry.kept)] @ rows
    return np.linalg.qr(rows.T).Q


def complement(directions: Floats) -> Floats:
    """Returns orthonormal columns that span the orthogonal complement of the columns of
    `directions`, which must be linearly independent."""
    return np.linalg.qr(directions, mode="complete").Q[:, directions.shape[1] :]


def term_test(fit: LinearModel, term: Term) -> tuple[int, FTest]:
    """Returns the number of estimable coefficients that a term adds to the other terms of a fit,
    and the F test of dropping the term."""
    directions = term_directions(fit, term)
    df = None if fit.term_dfs is None else float(fit.term_dfs[fit.terms.index(term.name)])
    return directions.shape[1], f_test(fit, directions, df)


def f_test(fit: LinearModel, directions: Floats, effective_df: float | None) -> FTest:
    """Returns the F test of a linear hypothesis about a least-squares fit.

    The hypothesis is that the fit's effects, which are its coefficients in the orthonormal
    coordinates of `Geometry`, are zero along each orthonormal column of `directions`.

    If `effective_df` is None, the test is Wald's. Otherwise the hypothesis's sum of squares is
    divided by what chance would give it, with Box's degrees of freedom (Brunner, Dette and Munk
    1997). That test holds its level with few clusters or cases since, unlike Wald's, it inverts no
    estimated matrix.
    """
    geometry = fit.least_squares_geometry()
    r2_change = float(np.sum((geometry.effects @ directions) ** 2)) / (fit.tss or math.nan)
    if fit.dfs is not None and (fit.dfs == 0).any() and fit.is_complex:
        # The test leaves out any coefficient whose variance a complex sample cannot tell.
        rows, dfs = _tested_slopes(fit, directions, np.ones(len(fit.dfs), np.bool_))
        if not dfs.all():
            directions = np.linalg.qr(rows[dfs > 0].T).Q
            effective_df = None if effective_df is None else float(min(dfs[dfs > 0], default=0))
    effects = geometry.effects @ directions
    spread = directions.T @ geometry.spread @ directions
    variance = np.trace(spread)
    if not (count := len(effects)) or not variance > 0:
        return FTest(r2_change)
    if effective_df is None:
        variances, axes = np.linalg.eigh(spread)
        if variances[0] <= 1e-14 * variances[-1] or not fit.df_residual:
            return FTest(r2_change)
        f = float(np.mean((effects @ axes) ** 2 / variances))
        df1, df2 = float(count), float(fit.df_residual)
    elif effective_df > 0:
        # HC3 overstates a variance by about n/(n − k). Only one direction needs that margin.
        excess = (fit.n / (fit.n - len(geometry.kept))) ** (1 - 1 / count)
        f = float(effects @ effects / variance * excess)
        df1 = float(1 / np.sum((spread / variance) ** 2))
        df2 = min(effective_df, _df_by_slopes(fit, directions, variance))
    else:
        return FTest(r2_change)
    return FTest(r2_change, f, _core.f_tail(f, df1, df2), df1, df2)


def _tested_slopes(fit: LinearModel, directions: Floats, among: Flags) -> tuple[Floats, Floats]:
    """Finds the slopes that the hypothesis `directions` sets to zero. Returns their rows of
    `coefficient_directions`, and their degrees of freedom.

    `among` flags the design columns to consider.
    """
    assert fit.dfs is not None
    geometry = fit.least_squares_geometry()
    rows = coefficient_directions(geometry)
    is_tested = among[geometry.kept] & (np.sum((rows @ directions) ** 2, axis=1) > 1 - 1e-9)
    is_tested[: fit.spec.intercept] = False
    return rows[is_tested], fit.dfs[geometry.kept][is_tested]


def _df_by_slopes(fit: LinearModel, directions: Floats, variance: float) -> float:
    """Returns a cap on the denominator degrees of freedom of a joint F test, computed from the
    degrees of freedom of the numeric slopes that it tests. Infinity means no cap.

    The cap is low if a skewed predictor holds much of the hypothesis's total `variance`.
    Satterthwaite's formula would square each slope's share, as if their variances were estimated
    independently. They rest on the same residuals, so this takes the bound for full dependence.
    Categories take no part, so that their coding cannot change a test.
    """
    rows, dfs = _tested_slopes(fit, directions, ~category_columns(fit.spec))
    shares = fit.least_squares_geometry().variances(rows) / variance
    inverse = float(np.sum(shares / np.maximum(dfs, 1)))
    return 1 / inverse if inverse and directions.shape[1] > 1 else math.inf
