"""Checks of a least-squares fit: unusual rows, collinearity and its assumptions."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from unioda import _core
from unioda.arrays import Floats
from unioda.checks import check_choice, check_whole
from unioda.data.columns import keep
from unioda.errors import InputError
from unioda.interface import public
from unioda.presentable import Presentable
from unioda.regression import readings, residual_tests
from unioda.regression.linear import PERFECT, LinearModel, constant_columns, fitted, row_columns
from unioda.regression.plain import defined, number_frame, plain, plain_fields
from unioda.regression.readings import FITTED
from unioda.regression.reduced import reduce, solve, with_intercept
from unioda.regression.residual_tests import UNDEFINED, Additions, Tested, chi_square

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
    """What the rows say about a regression. Rows count from 0.

    Attributes
    ----------
    regression : Regression
        The fit that was checked.
    checks : polars.DataFrame
        One row for each check, with its statistic, whether it is a `concern`, and its `reading`.
    rows : polars.DataFrame
        `row`, any `id`, `observed`, `fitted`, `residual`, `standardised`, `studentised`,
        `leverage`, `cooks_distance`, `mahalanobis` (squared) and `flagged`.
    vif : polars.DataFrame
        `term`, `column`, its `vif`, and the whole term's `gvif` and `df`.
    curvature : polars.DataFrame
        The test of adding the square of each numeric predictor, and of the fitted values.

    Examples
    --------
    >>> checks = unioda.ols("PID ~ selfLR + age", "examples/anes96.csv").diagnostics()
    >>> checks.vif["column"].to_list(), checks.rows.height
    (['selfLR', 'age'], 944)
    """

    regression: LinearModel
    checks: pl.DataFrame
    rows: pl.DataFrame
    vif: pl.DataFrame
    curvature: pl.DataFrame
    _residuals: "Residuals" = field(repr=False)

    @property
    def concerns(self) -> list[str]:
        """The readings of the checks that failed."""
        return self.checks["reading"].filter(self.checks["concern"]).to_list()

    @public
    def check(self, name: str) -> dict[str, Any]:
        """One row of `checks`.

        Parameters
        ----------
        name : str
            Such as "linearity", "breusch_pagan", "normality", "durbin_watson" or "vif".

        Returns
        -------
        dict

        Examples
        --------
        >>> checks = unioda.ols("PID ~ selfLR + age", "examples/anes96.csv").diagnostics()
        >>> round(checks.check("vif")["statistic"], 2)
        1.01
        """
        names = self.checks["check"].to_list()
        return self.checks.row(names.index(check_choice("check", name, names)), named=True)

    @public
    def smoother(self, against: str = FITTED) -> pl.DataFrame:
        """The trend of the residuals, which lies flat if the model is right.

        Parameters
        ----------
        against : str
            A numeric predictor. By default, the fitted values.

        Returns
        -------
        polars.DataFrame
            The smoothed `residual` at up to 60 values of `x`.

        Examples
        --------
        >>> checks = unioda.ols("PID ~ selfLR + age", "examples/anes96.csv").diagnostics()
        >>> checks.smoother("selfLR")["x"].to_list()
        [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]
        """
        axes = self._residuals.axes()
        along = axes[check_choice("against", against, axes)]
        x, trend = residual_tests.smooth(along, self._residuals.raw, self._residuals.mass)
        return number_frame({"x": x, "residual": trend})

    @public
    def unusual(self, most: int = 20) -> pl.DataFrame:
        """The flagged rows with the most influence.

        Parameters
        ----------
        most : int
            How many to give at most.

        Returns
        -------
        polars.DataFrame
            With the columns of `rows`.

        Examples
        --------
        >>> data = {"x": range(1, 9), "y": [1, 2, 4, 4, 5, 7, 7, 20], "name": list("abcdefgh")}
        >>> unioda.ols("y ~ x", data, id="name").diagnostics().unusual()["id"].to_list()
        ['h']
        """
        most = check_whole("most", most, 0, 2**53)
        places = np.flatnonzero(self.rows["flagged"].to_numpy())
        influence = np.nan_to_num(self.rows["cooks_distance"].to_numpy()[places], nan=np.inf)
        places = places[np.argsort(-influence, kind="stable")[:most]]
        return pl.DataFrame([keep(column, places) for column in self.rows])

    def to_dict(self) -> dict[str, Any]:
        return plain_fields(self, "checks", "vif", "curvature") | {"unusual": plain(self.unusual())}


class Residuals:
    """A fit's rows, with the quantities that several checks share."""

    def __init__(self, fit: LinearModel) -> None:
        self.geometry, sample = fit.least_squares_geometry(), fit.held_rows()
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
        self.df = fit.n - len(self.geometry.kept)
        self.has_constant = bool(constant_columns(fit.spec))
        sampled = design.weights is not None and fit.covariance != "classical"
        self.sampling_weights = self.weights if sampled else None
        self.effective_cases = fit.n**2 / float(self.mass @ self.weights) if sampled else fit.n
        self.is_exchangeable = not (sampled or fit.clusters)
        """Whether the textbook tests apply, which take every residual for an equal draw."""

    def score_test(self, scores: Floats) -> Tested:
        return residual_tests.score_test(scores, self.counts, self.design.units.cluster_numbers)

    def basis(self) -> Floats:
        return self.geometry.coordinates(self.design.x)

    def axes(self) -> dict[str, Floats]:
        numeric = [t for t in self.fit.spec.terms if len(t.factors) == 1 and not t.categorical]
        return {FITTED: self.fitted} | {term.name: self.design.x[:, term.start] for term in numeric}


def diagnose(fit: LinearModel) -> Diagnostics:
    residuals = Residuals(fit)
    if residuals.df < 2 or PERFECT in fit.notes or not residuals.geometry.kept:
        raise InputError(
            "The model leaves no residuals to check: its fit is perfect, or it has nearly as many "
            "coefficients as cases. Use fewer predictors."
        )
    basis = residuals.basis()
    rows, vif, curvature = (
        _rows(residuals, basis),
        inflation(residuals),
        _curvature(residuals, basis),
    )
    checks = [
        readings.linearity(curvature),
        *readings.equal_variance(*_breusch_pagan(residuals), residuals.is_exchangeable, fit),
        _normality(residuals),
        readings.independence(_durbin_watson(residuals, basis), fit),
        readings.collinearity(vif, fit.collinear),
        readings.outliers(rows, fit, residuals.sampling_weights, residuals.effective_cases),
        readings.leverage(rows, fit),
        readings.influence(rows),
        readings.distance(rows, fit, residuals.sampling_weights),
    ]
    table = pl.DataFrame([plain(check) for check in checks], schema=CHECKS, orient="row")
    return Diagnostics(fit, table, rows, vif, curvature, residuals)


def _rows(residuals: Residuals, basis: Floats) -> pl.DataFrame:
    fit, df, rank = residuals.fit, residuals.df, basis.shape[1]
    lengths = np.einsum("ij,ij->i", basis, basis)
    leverage = residuals.weights * lengths
    self_fitted = leverage > _core.FULL_LEVERAGE
    free = np.where(self_fitted, np.nan, 1 - leverage)
    variance = (fit.rss or 0) / df
    standardised = residuals.scaled / np.sqrt(variance * free)
    weighted_square = residuals.weights * residuals.raw**2 / (variance * free)
    studentised = standardised * np.sqrt((df - 1) / np.maximum(df - weighted_square, 1e-15 * df))
    distance = np.full(len(basis), np.nan)
    if residuals.has_constant:
        distance = (fit.n - 1) * np.maximum(lengths - 1 / fit.n, 0)
    cooks = weighted_square * leverage / (rank * free)
    flagged = self_fitted | (leverage > readings.high_leverage(fit))
    flagged |= (np.abs(studentised) > readings.LARGE_RESIDUAL) | (cooks > readings.LARGE_INFLUENCE)
    return number_frame(
        {
            **row_columns(residuals.design),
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


def inflation(residuals: Residuals) -> pl.DataFrame:
    """Variance inflation for each column, and Fox and Monette's generalised form for each term."""
    fit, geometry, start = residuals.fit, residuals.geometry, int(residuals.has_constant)
    if start and not fit.spec.intercept:
        # An intercept takes the place of the first category, which leaves the same model.
        design = with_intercept(residuals.design.with_units(clusters=None, strata=None))
        design.x[:, 1 + constant_columns(fit.spec)[0]] = 0
        geometry = solve(reduce([(design, residuals.y)], _core.Runner())).geometry
        geometry = replace(geometry, kept=[column - 1 for column in geometry.kept])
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
        square = ((values - values.mean() * residuals.has_constant) / spread) ** 2
        if residuals.fit.covariance == "classical":
            tested = additions.partial_f(square[:, None])
        else:
            tested = residuals.score_test(additions.scores(square))
        if defined(tested.p_value) is not None:
            rows.append((name, tested.statistic, tested.p_value))
    return pl.DataFrame(rows, {"term": str, "statistic": float, "p_value": float}, orient="row")


def _breusch_pagan(residuals: Residuals) -> tuple[Tested, Tested]:
    """Koenker's form, which does not assume normal errors, and the original.

    Under sampling weights or clusters, a score test of the same regression replaces both.
    """
    squares = residuals.scaled**2
    weights = None if residuals.is_exchangeable else residuals.design.weights
    design = with_intercept(
        residuals.design.with_units(weights=weights, clusters=None, strata=None)
    )
    squares /= np.average(squares, weights=design.units.masses)
    reduced = reduce([(design, squares)], _core.Runner())
    geometry, total = solve(reduced).geometry, reduced.squares[-1]
    if total < 1e-20 * design.n:
        return UNDEFINED, UNDEFINED
    if not residuals.is_exchangeable:
        scores = geometry.coordinates(design.x)[:, 1:] * (residuals.mass * (squares - 1))[:, None]
        return residuals.score_test(scores), UNDEFINED
    effects = geometry.effects[1:]
    explained, df = float(effects @ effects), len(effects)
    return chi_square(float(design.n * explained / total), df), chi_square(explained / 2, df)


def _normality(residuals: Residuals) -> readings.Check:
    n, counts = residuals.fit.n, residuals.design.counts
    mass = residuals.counts if residuals.is_exchangeable else residuals.mass
    z = residual_tests.z_scores(residuals.scaled, mass)
    skewness, kurtosis = residual_tests.shape(z, mass)
    if not residuals.is_exchangeable:
        tested = residuals.score_test(residual_tests.normal_waves(z) * mass[:, None])
        return readings.normality("Score test of shape", tested, skewness, kurtosis)
    if n > residual_tests.SHAPIRO_CASES:
        tested = chi_square(n / 6 * (skewness**2 + kurtosis**2 / 4), 2)
        return readings.normality("Jarque-Bera", tested, skewness, kurtosis)
    cases = residuals.scaled if counts is None else np.repeat(residuals.scaled, counts)
    tested = residual_tests.shapiro_wilk(cases)
    return readings.normality("Shapiro-Wilk W", tested, skewness, kurtosis)


def _durbin_watson(residuals: Residuals, basis: Floats) -> Tested:
    if residuals.design.counts is not None or residuals.fit.clusters:
        return UNDEFINED
    values = residuals.scaled
    if residuals.design.weights is not None:
        basis = np.linalg.qr(basis * np.sqrt(residuals.precision)[:, None]).Q
        # Residuals under sampling weights need not average zero, which would look like a run.
        values = values - basis @ (basis.T @ values)
    return residual_tests.durbin_watson(values, basis)
