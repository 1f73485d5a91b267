"""Further tables of a least-squares fit."""

import math

import numpy as np
import polars as pl

from unioda import _core
from unioda.regression.geometry import plain
from unioda.regression.result import Regression, number_frame


def anova(fit: Regression) -> pl.DataFrame:
    geometry = fit.least_squares_geometry()
    explained = np.sum(geometry.effects[int(fit.spec.intercept) :] ** 2)
    df = np.array([fit.df_model, fit.df_residual, fit.n - fit.spec.intercept])
    squares = np.array([explained, fit.rss, fit.tss], np.float64)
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


def term_tests(fit: Regression) -> pl.DataFrame:
    geometry, rows = fit.least_squares_geometry(), []
    interactions = [term for term in fit.spec.terms if len(term.factors) > 1]
    for term in fit.spec.terms:
        if not any(other.contains(term) for other in interactions):
            directions = geometry.directions(term.columns)
            f, df = geometry.wald_along(directions), directions.shape[1]
            share = float(np.sum((geometry.effects @ directions) ** 2)) / (fit.tss or math.nan)
            rows.append((term.name, df, share, f, _core.f_tail(f, df, fit.df_residual or 0)))
    schema = {"term": str, "df": int, "r2_change": float, "f": float, "p_value": float}
    return pl.DataFrame(plain(rows), schema=schema, orient="row")
