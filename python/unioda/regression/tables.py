"""Further tables of a least-squares fit."""

import itertools
import math

import numpy as np
import polars as pl

from unioda import _core
from unioda.arrays import Floats
from unioda.data.spec import Factor
from unioda.errors import InputError
from unioda.regression.geometry import plain
from unioda.regression.reduced import row_weights
from unioda.regression.result import Regression, fitted, number_frame
from unioda.regression.selection.pool import find_terms

GRID_POINTS = 25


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


def interaction(fit: Regression, name: str) -> pl.DataFrame:
    (sample, _), (found,) = fit.fitted_rows(), find_terms(fit.spec, [name])
    design, factors = sample.design, fit.spec.terms[fit.terms.index(found)].factors
    if len(factors) != 2:
        raise InputError(f"{found} is not an interaction of two predictors. Name one, as 'a:b'.")
    weights = row_weights(design)
    mains = {term.name: term.start for term in fit.spec.terms}

    def column(factor: Factor) -> Floats:
        if factor.name not in mains:
            raise InputError(f"The model needs {factor.name} as a term of its own. Add it.")
        return design.x[:, mains[factor.name]]

    def typical(factor: Factor) -> float:
        if factor.levels is not None:
            return int(np.bincount(design.codes[factor.name], weights).argmax())
        return float(np.average(column(factor), weights=weights))

    def settings(factor: Factor, along: bool) -> list[tuple[float, str]]:
        if factor.levels is not None:
            return list(enumerate(map(str, factor.levels)))
        values, mean = column(factor), typical(factor)
        points = np.unique(values)
        if along:
            points = np.linspace(points[0], points[-1], GRID_POINTS)
        elif len(points) > 3:
            sd = math.sqrt(np.average((values - mean) ** 2, weights=weights))
            points = np.array([mean - sd, mean, mean + sd]).clip(points[0], points[-1])
        return [(point, f"{point:.4g}") for point in points.tolist()]

    along, across = sorted(factors, key=lambda factor: factor.levels is not None)
    grid = list(itertools.product(settings(across, False), settings(along, True)))
    values = {key: np.full(len(grid), typical(f)) for key, f in fit.spec.factors.items()}
    values[across.name] = np.array([line[0] for line, _ in grid])
    values[along.name] = np.array([point[0] for _, point in grid])
    return number_frame(
        {
            "along": [along.name] * len(grid),
            "x": values[along.name].astype(np.float64),
            "x_label": [point[1] for _, point in grid],
            "across": [across.name] * len(grid),
            "line": [line[1] for line, _ in grid],
            "predicted": fitted(fit.spec.fill(values, len(grid)), fit.estimates),
        }
    )
