"""Checks of a least-squares fit: unusual rows, collinearity and its assumptions."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from unioda import _core
from unioda.arrays import Floats
from unioda.checks import check_choice
from unioda.errors import InputError
from unioda.presentable import Presentable
from unioda.regression import readings, residual_tests
from unioda.regression.geometry import defined, plain
from unioda.regression.least_squares import solve
from unioda.regression.readings import FITTED
from unioda.regression.reduced import reduce
from unioda.regression.residual_tests import UNDEFINED, Additions, Tested, chi_square
from unioda.regression.result import Regression, fitted, number_frame

CHECKS: dict[str, Any] = {
    "check": pl.String,
    "measure": pl.String,
    "statistic": pl.Float64,
    "df": pl.Int64,
    "p_value": pl.Float64,
    "concern": pl.Boolean,
    "reading": pl.String,
}


@dataclass(frozen=True, eq=False, repr=False)
class Diagnostics(Presentable):
    """What the rows say about a regression. Rows count from 0."""

    regression: Regression
    checks: pl.DataFrame
    """One row for each check, with its statistic, whether it is a `concern`, and its `reading`."""
    rows: pl.DataFrame
    """`row`, `observed`, `fitted`, `residual`, `standardised`, `studentised`, `leverage`,
    `cooks_distance`, `mahalanobis` (squared) and `flagged`."""
    vif: pl.DataFrame
    """`term`, `column`, its `vif`, and the whole term's `gvif` and `df`."""
    curvature: pl.DataFrame
    """The test of adding the square of each numeric predictor, and of the fitted values."""
    _residuals: "Residuals" = field(repr=False)

    @property
    def concerns(self) -> list[str]:
        """The readings of the checks that failed."""
        return self.checks["reading"].filter(self.checks["concern"]).to_list()

    def check(self, name: str) -> dict[str, Any]:
        names = self.checks["check"].to_list()
        return self.checks.row(names.index(check_choice("check", name, names)), named=True)

    def smoother(self, against: str = FITTED) -> pl.DataFrame:
        """The trend of the `residual` along `x`: the fitted values or a numeric predictor."""
        axes = self._residuals.axes()
        along = axes[check_choice("against", against, axes)]
        x, trend = residual_tests.smooth(along, self._residuals.raw, self._residuals.mass)
        return number_frame({"x": x, "residual": trend})

    def unusual(self, most: int = 20) -> pl.DataFrame:
        """The flagged rows with the most influence."""
        places = np.flatnonzero(self.rows["flagged"].to_numpy())
        influence = np.nan_to_num(self.rows["cooks_distance"].to_numpy()[places], nan=np.inf)
        places = places[np.argsort(-influence, kind="stable")[:most]]
        return pl.DataFrame([column.gather(places) for column in self.rows])

    def to_dict(self) -> dict[str, Any]:
        frames = {name: getattr(self, name) for name in ("checks", "vif", "curvature")}
        frames["unusual"] = self.unusual()
        return {name: plain(frame.to_dicts()) for name, frame in frames.items()}


class Residuals:
    """A fit's rows, with the quantities that several checks share."""

    def __init__(self, fit: Regression) -> None:
        sample, self.geometry = fit.fitted_rows()
        self.fit, self.design, self.y = fit, sample.design, sample.y
        design, ones = sample.design, np.broadcast_to(1.0, len(sample.y))
        self.counts = ones if design.counts is None else design.counts.astype(np.float64)
        self.weights = (
            ones if design.weights is None else design.weights / self.geometry.mean_weight
        )
        self.mass = self.weights * self.counts
        # Classical errors take weights for precisions. A sampling weight says nothing of spread.
        self.precision = self.weights if fit.covariance == "classical" else ones
        self.fitted = fitted(design.x, fit.estimates)
        self.raw = self.y - self.fitted
        self.scaled = self.raw * np.sqrt(self.precision)
        self.df = fit.df_residual or 0

    def basis(self) -> Floats:
        return self.geometry.coordinates(self.design.x)

    def axes(self) -> dict[str, Floats]:
        numeric = [t for t in self.fit.spec.terms if len(t.factors) == 1 and not t.categorical]
        return {FITTED: self.fitted} | {term.name: self.design.x[:, term.start] for term in numeric}


def diagnose(fit: Regression) -> Diagnostics:
    residuals = Residuals(fit)
    if residuals.df < 2 or (fit.rss or 0) <= 1e-24 * (fit.tss or 0) or not residuals.geometry.kept:
        raise InputError(
            "The model leaves no residuals to check: its fit is perfect, or it has nearly as many "
            "coefficients as cases. Use fewer predictors."
        )
    basis = residuals.basis()
    rows, vif, curvature = _rows(residuals, basis), inflation(fit), _curvature(residuals, basis)
    koenker, original = _breusch_pagan(residuals)
    checks = [
        readings.linearity(curvature),
        *readings.equal_variance(koenker, original, fit.covariance == "HC3"),
        _normality(residuals),
        readings.independence(_durbin_watson(residuals, basis)),
        readings.collinearity(vif, fit.collinear),
        readings.outliers(rows, fit),
        readings.leverage(rows, fit),
        readings.influence(rows),
        readings.distance(rows, fit),
    ]
    table = pl.DataFrame([plain(check) for check in checks], schema=CHECKS, orient="row")
    return Diagnostics(fit, table, rows, vif, curvature, residuals)


def _rows(residuals: Residuals, basis: Floats) -> pl.DataFrame:
    fit, df, rank = residuals.fit, residuals.df, basis.shape[1]
    leverage = residuals.weights * np.einsum("ij,ij->i", basis, basis)
    self_fitted = leverage > _core.FULL_LEVERAGE
    free = np.where(self_fitted, np.nan, 1 - leverage)
    variance = (fit.rss or 0) / df
    standardised = residuals.scaled / np.sqrt(variance * free)
    weighted_square = residuals.weights * residuals.raw**2 / (variance * free)
    studentised = standardised * np.sqrt((df - 1) / np.maximum(df - weighted_square, 1e-15 * df))
    distance = np.full(len(basis), np.nan)
    if fit.spec.intercept:
        distance = (fit.n - 1) * np.einsum("ij,ij->i", basis[:, 1:], basis[:, 1:])
    cooks = weighted_square * leverage / (rank * free)
    flagged = self_fitted | (leverage > readings.high_leverage(fit))
    flagged |= (np.abs(studentised) > readings.LARGE_RESIDUAL) | (cooks > readings.LARGE_INFLUENCE)
    return number_frame(
        {
            "row": residuals.design.rows,
            "observed": residuals.y,
            "fitted": residuals.fitted,
            "residual": np.where(self_fitted, np.nan, residuals.raw),
            "standardised": standardised,
            "studentised": studentised,
            "leverage": np.where(self_fitted, 1, leverage),
            "cooks_distance": cooks,
            "mahalanobis": distance,
            "flagged": flagged,
        }
    )


def inflation(fit: Regression) -> pl.DataFrame:
    """Variance inflation for each column, and Fox and Monette's generalised form for each term."""
    geometry, start = fit.least_squares_geometry(), int(fit.spec.intercept)
    place = {column: index for index, column in enumerate(geometry.kept[start:])}
    lengths = np.linalg.norm(geometry.upper[start:, start:], axis=0)
    # Roots of the predictors' correlation matrix, and of its inverse.
    root = geometry.upper[start:, start:] / lengths
    inverse = geometry.inverse[start:, start:].T * lengths
    rows = []
    for term in fit.spec.terms:
        columns = [column for column in term.columns if column in place]
        places = [place[column] for column in columns]
        pivots = [np.diagonal(np.linalg.qr(part[:, places]).R) for part in (root, inverse)]
        gvif = math.exp(min(2 * np.log(np.abs(pivots)).sum(), 700))
        for column in columns:
            vif = float(np.sum(inverse[:, place[column]] ** 2))
            rows.append((term.name, fit.spec.columns[column], vif, gvif, len(columns)))
    schema = {"term": str, "column": str, "vif": float, "gvif": float, "df": int}
    return pl.DataFrame(rows, schema=schema, orient="row")


def _curvature(residuals: Residuals, basis: Floats) -> pl.DataFrame:
    additions = Additions(basis, residuals.mass, residuals.raw, residuals.df)
    rows = []
    for name, values in residuals.axes().items():
        spread = np.ptp(values)
        if spread <= 1e-12 * np.abs(values).max():
            continue
        square = ((values - values.mean() * residuals.fit.spec.intercept) / spread) ** 2
        if residuals.fit.covariance == "classical":
            tested = additions.partial_f(square[:, None])
        else:
            tested = additions.robust_score(square, residuals.counts)
        if defined(tested.p_value) is not None:
            rows.append((name, tested.statistic, tested.p_value))
    return pl.DataFrame(rows, {"term": str, "statistic": float, "p_value": float}, orient="row")


def _breusch_pagan(residuals: Residuals) -> tuple[Tested, Tested]:
    """Koenker's form, which does not assume normal errors, and the original."""
    squares = residuals.scaled**2
    squares /= np.average(squares, weights=residuals.counts)
    design = residuals.design.with_units(weights=None)
    if not design.spec.intercept:
        x = np.asfortranarray(np.column_stack([np.ones(len(squares)), design.x]))
        design = replace(design, x=x, spec=replace(design.spec, intercept=True))
    reduced = reduce([(design, squares)], _core.Runner())
    effects, total = solve(reduced).geometry.effects[1:], reduced.squares[-1]
    if total < 1e-20 * design.n:
        return UNDEFINED, UNDEFINED
    explained, df = float(effects @ effects), len(effects)
    return chi_square(float(design.n * explained / total), df), chi_square(explained / 2, df)


def _normality(residuals: Residuals) -> readings.Check:
    n, counts = residuals.fit.n, residuals.design.counts
    skewness, kurtosis = residual_tests.shape(residuals.scaled, residuals.counts)
    if n > residual_tests.SHAPIRO_CASES:
        tested = chi_square(n / 6 * (skewness**2 + kurtosis**2 / 4), 2)
        return readings.normality("Jarque-Bera", tested, skewness, kurtosis)
    cases = residuals.scaled if counts is None else np.repeat(residuals.scaled, counts)
    tested = residual_tests.shapiro_wilk(cases)
    return readings.normality("Shapiro-Wilk W", tested, skewness, kurtosis)


def _durbin_watson(residuals: Residuals, basis: Floats) -> Tested:
    if residuals.design.counts is not None:
        return UNDEFINED
    if residuals.design.weights is not None:
        basis = np.linalg.qr(basis * np.sqrt(residuals.precision)[:, None]).Q
    return residual_tests.durbin_watson(residuals.scaled, basis)
