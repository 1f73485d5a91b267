"""F tests of a least-squares fit. Each asks whether its effects are zero in some directions.

Stepwise selection repeats the test of a term in the core: see `src/learn/selection/sandwich.rs`.
"""

import math
from typing import NamedTuple

import numpy as np
import polars as pl

from unioda import _core
from unioda.arrays import Flags, Floats
from unioda.data.spec import Term
from unioda.regression.linear import LinearModel
from unioda.regression.plain import number_frame, plain
from unioda.regression.reduced import category_columns

F_COLUMNS = dict.fromkeys(["r2_change", "f", "p_value", "f_df1", "f_df2"], pl.Float64)


class FTest(NamedTuple):
    r2_change: float
    f: float
    p_value: float
    df1: float
    df2: float


def coefficient_directions(fit: LinearModel) -> Floats:
    """A unit row for each kept column."""
    inverse = fit.least_squares_geometry().inverse
    unit: Floats = inverse / np.hypot.reduce(inverse, axis=1, keepdims=True, initial=0)
    return unit


def term_directions(fit: LinearModel, term: Term) -> Floats:
    """Orthonormal columns for what the model would lose without the term."""
    geometry = fit.least_squares_geometry()
    rows = geometry.inverse[np.isin(geometry.kept, term.columns)]
    if fit.aliases is not None:
        rows = fit.aliases.contrasts(term.columns)[:, np.isin(term.columns, geometry.kept)] @ rows
    return np.linalg.qr(rows.T).Q


def complement(directions: Floats) -> Floats:
    """Orthonormal columns for the directions that these independent ones lack."""
    return np.linalg.qr(directions, mode="complete").Q[:, directions.shape[1] :]


def f_test(fit: LinearModel, directions: Floats, effective_df: float | None) -> FTest:
    """Wald's test or, given an `effective_df`, one that holds its level with few units too.

    That one divides the sum of squares by what chance would give it, with Box's degrees of freedom
    (Brunner, Dette and Munk 1997). It inverts no estimated matrix, which is what inflates Wald's.
    """
    geometry = fit.least_squares_geometry()
    share = float(np.sum((geometry.effects @ directions) ** 2)) / (fit.tss or math.nan)
    directions, effective_df = _testable(fit, directions, effective_df)
    effects, spread = geometry.effects @ directions, directions.T @ geometry.spread @ directions
    untested = FTest(share, math.nan, math.nan, math.nan, math.nan)
    if not (count := len(effects)) or not np.trace(spread) > 0:
        return untested
    if effective_df is None:
        variances, axes = np.linalg.eigh(spread)
        if variances[0] <= 1e-14 * variances[-1] or not fit.df_residual:
            return untested
        f, df1, df2 = np.mean((effects @ axes) ** 2 / variances), 1.0 * count, 1.0 * fit.df_residual
        return FTest(share, float(f), _core.f_tail(f, df1, df2), df1, df2)
    if not effective_df > 0:
        return untested
    # HC3 overstates a variance by about n/(n − k). A test needs that margin for one direction only.
    excess = (fit.n / (fit.n - len(geometry.kept))) ** (1 - 1 / count)
    f = float(effects @ effects / np.trace(spread) * excess)
    df1 = float(1 / np.sum((spread / np.trace(spread)) ** 2))
    df2 = min(effective_df, _df_by_slopes(fit, directions, np.trace(spread)))
    return FTest(share, f, _core.f_tail(f, df1, df2), df1, df2)


def _covered(fit: LinearModel, directions: Floats, among: Flags) -> tuple[Floats, Floats]:
    """The directions and df of the slopes, `among` some columns, that a hypothesis sets to zero."""
    assert fit.dfs is not None
    rows, kept = coefficient_directions(fit), fit.least_squares_geometry().kept
    covered = among[kept] & (np.sum((rows @ directions) ** 2, axis=1) > 1 - 1e-9)
    covered[: fit.spec.intercept] = False
    return rows[covered], fit.dfs[kept][covered]


def _df_by_slopes(fit: LinearModel, directions: Floats, total: float) -> float:
    """Degrees of freedom that are low if much of the `total` variance is that of a skewed number.

    Satterthwaite's formula would square each slope's share, as if their variances were estimated
    independently. They rest on the same residuals, so this takes the bound for full dependence.
    Categories take no part, so that their coding cannot change a test.
    """
    rows, dfs = _covered(fit, directions, ~category_columns(fit.spec))
    shares = fit.least_squares_geometry().variances(rows) / total
    inverse = float(np.sum(shares / np.maximum(dfs, 1)))
    return 1 / inverse if inverse and directions.shape[1] > 1 else math.inf


def _testable(
    fit: LinearModel, directions: Floats, effective_df: float | None
) -> tuple[Floats, float | None]:
    """The hypothesis without any coefficient whose variance a complex sample cannot tell.

    What remains takes the fewest degrees of freedom among its own coefficients.
    """
    if fit.dfs is None or not (fit.is_complex and (fit.dfs == 0).any()):
        return directions, effective_df
    rows, dfs = _covered(fit, directions, np.ones(len(fit.dfs), np.bool_))
    if dfs.all():
        return directions, effective_df
    fewest = None if effective_df is None else float(min(dfs[dfs > 0], default=0))
    return np.linalg.qr(rows[dfs > 0].T).Q, fewest


def term_test(fit: LinearModel, term: Term) -> tuple[int, FTest]:
    """The rank that the term adds to the others, and its test."""
    directions = term_directions(fit, term)
    df = None if fit.term_dfs is None else float(fit.term_dfs[fit.terms.index(term.name)])
    return directions.shape[1], f_test(fit, directions, df)


def term_tests(fit: LinearModel) -> pl.DataFrame:
    fit.least_squares_geometry()
    interactions = [term for term in fit.spec.terms if len(term.factors) > 1]
    rows = []
    for term in fit.spec.terms:
        if not any(other.contains(term) for other in interactions):
            rank, test = term_test(fit, term)
            rows.append((term.name, rank, *test))
    return pl.DataFrame(plain(rows), {"term": pl.String, "df": pl.Int64, **F_COLUMNS}, orient="row")


def anova(fit: LinearModel) -> pl.DataFrame:
    model, residual = fit.df_model or 0, fit.n - len(fit.least_squares_geometry().kept)
    df = np.array([model, residual, model + residual])
    squares = np.array([(fit.r or 0) ** 2 * (fit.tss or 0), fit.rss, fit.tss], np.float64)
    return number_frame(
        {
            "source": ["regression", "residual", "total"],
            "df": df,
            "sum_of_squares": squares,
            "mean_square": squares / np.where(df, df, np.nan),
            "f": np.array([fit.f, None, None], np.float64),
            "p_value": np.array([fit.p_value, None, None], np.float64),
        }
    )
