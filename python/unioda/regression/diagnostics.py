"""Checks of a least-squares fit: its assumptions, its collinearity and its unusual rows.

`diagnose` builds three tables (rows, variance inflation and curvature), and then runs each check.
A check gives a statistic, says whether it is a concern, and reads it out in plain words.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from unioda import _core
from unioda.arrays import Flags, Floats
from unioda.checks import check_choice, check_whole
from unioda.data.columns import keep
from unioda.errors import InputError
from unioda.interface import public
from unioda.presentable import Presentable
from unioda.regression import residual_tests
from unioda.regression.linear import (
    PERFECT,
    LinearModel,
    constant_columns,
    fitted,
    row_columns,
    rows_of,
)
from unioda.regression.plain import number_frame, plain, plain_fields
from unioda.regression.reduced import reduce, solve, with_intercept
from unioda.regression.residual_tests import UNDEFINED, Additions, Tested, chi_square

FITTED = "(fitted)"
"""The name of the fitted values, among the predictors that residuals are plotted against."""
ALPHA = 0.05
LARGE_RESIDUAL = 3.0
LARGE_INFLUENCE = 0.5
LARGE_INFLATION = 10.0
RISKY_LEVERAGE = 0.2
Check = tuple[str, str, float, int | None, float, bool, str]
"""One row of `Diagnostics.checks` as a tuple, with its entries in the order of `CHECKS`."""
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
    """The checks of a least-squares fit's assumptions, collinearity and unusual rows.

    Row numbers are positions in the data, counted from 0.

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
    concerns : list of str
        A sentence for each check that found a problem.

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
        """A plain-language sentence for each check that found a problem with the fit."""
        return self.checks["reading"].filter(self.checks["concern"]).to_list()

    @public
    def check(self, name: str) -> dict[str, Any]:
        """Returns the named check's row of the table `checks`, as a dict from column to value.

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
        """Returns a smoothed curve of the residuals against a predictor or the fitted values.

        The curve lies flat if the model is right.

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
        """Returns the rows flagged for a large residual, leverage or influence.

        The rows with the largest Cook's distance come first.

        Parameters
        ----------
        most : int
            The greatest number of rows to return.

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
    """The residuals of a least-squares fit, with the fitted values, weights and design matrix that
    several diagnostic checks share."""

    def __init__(self, fit: LinearModel) -> None:
        self.fit = fit
        self.geometry = fit.least_squares_geometry()
        self.design = design = rows_of(fit).design
        self.y = rows_of(fit).y
        ones = np.broadcast_to(1.0, len(self.y))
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
        """The residuals on a scale on which the model gives them all the same variance."""
        self.df = fit.n - len(self.geometry.kept)
        self.has_constant = bool(constant_columns(fit.spec))
        self.has_sampling_weights = design.weights is not None and fit.covariance != "classical"
        self.is_exchangeable = not (self.has_sampling_weights or fit.clusters)
        """Whether the textbook tests apply, which treat all residuals as independent draws of equal
        weight. Sampling weights or clusters rule those tests out."""

    def score_test(self, scores: Floats) -> Tested:
        return residual_tests.score_test(scores, self.counts, self.design.units.cluster_numbers)

    def basis(self) -> Floats:
        """Returns the design matrix transformed so that its columns are orthonormal under the fit's
        weights. Collinear columns are left out."""
        return self.geometry.coordinates(self.design.x)

    def axes(self) -> dict[str, Floats]:
        """Returns, by name, the arrays that the residuals can be plotted against: the fitted values
        and the values of each numeric main effect."""
        numeric = [t for t in self.fit.spec.terms if len(t.factors) == 1 and not t.categorical]
        return {FITTED: self.fitted} | {term.name: self.design.x[:, term.start] for term in numeric}


def diagnose(fit: LinearModel) -> Diagnostics:
    """Runs every check on a least-squares fit that holds its rows."""
    residuals = Residuals(fit)
    if residuals.df < 2 or PERFECT in fit.notes or not residuals.geometry.kept:
        raise InputError(
            "The model leaves no residuals to check: its fit is perfect, or it has nearly as many "
            "coefficients as cases. Use fewer predictors."
        )
    basis = residuals.basis()
    rows = _rows(residuals, basis)
    vif = _inflation(residuals)
    curvature = _curvature(residuals, basis)
    checks = [
        _linearity(curvature),
        *_equal_variance(residuals),
        _normality(residuals),
        _independence(residuals, basis),
        _collinearity(vif, fit.collinear),
        _outliers(residuals, rows),
        _leverage(fit, rows),
        _influence(rows),
        _distance(residuals, rows),
    ]
    table = pl.DataFrame(plain(checks), schema=CHECKS, orient="row")
    return Diagnostics(fit, table, rows, vif, curvature, residuals)


def _rows(residuals: Residuals, basis: Floats) -> pl.DataFrame:
    """Builds the table `Diagnostics.rows`, which gives each row of the fit its residual, leverage
    and influence, and flags the unusual rows. `basis` is `Residuals.basis()`."""
    fit = residuals.fit
    df = residuals.df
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
    cooks = weighted_square * leverage / (basis.shape[1] * free)
    flagged = self_fitted | (leverage > high_leverage(fit))
    flagged |= (np.abs(studentised) > LARGE_RESIDUAL) | (cooks > LARGE_INFLUENCE)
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


def _inflation(residuals: Residuals) -> pl.DataFrame:
    """Builds the table `Diagnostics.vif`, which has the variance inflation factor of each design
    column, and Fox and Monette's generalised factor for the column's whole term."""
    fit = residuals.fit
    geometry = residuals.geometry
    start = int(residuals.has_constant)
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
    """Builds the table `Diagnostics.curvature`, which tests whether the fit would gain from the
    square of each numeric predictor, or of the fitted values."""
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
        if not math.isnan(tested.p_value):
            rows.append((name, tested.statistic, tested.p_value))
    return pl.DataFrame(rows, {"term": str, "statistic": float, "p_value": float}, orient="row")


def _breusch_pagan(residuals: Residuals) -> tuple[Tested, Tested]:
    """Returns two Breusch-Pagan tests of whether the residuals have equal variance: Koenker's, and
    the original, which assumes normal errors.

    Under sampling weights or clusters, a score test of the same regression replaces the first, and
    the second is undefined.
    """
    squares = residuals.scaled**2
    weights = None if residuals.is_exchangeable else residuals.design.weights
    design = with_intercept(
        residuals.design.with_units(weights=weights, clusters=None, strata=None)
    )
    squares /= np.average(squares, weights=design.units.masses)
    reduced = reduce([(design, squares)], _core.Runner())
    geometry = solve(reduced).geometry
    total = reduced.squares[-1]
    if total < 1e-20 * design.n:
        return UNDEFINED, UNDEFINED
    if not residuals.is_exchangeable:
        scores = geometry.coordinates(design.x)[:, 1:] * (residuals.mass * (squares - 1))[:, None]
        return residuals.score_test(scores), UNDEFINED
    effects = geometry.effects[1:]
    explained = float(effects @ effects)
    df = len(effects)
    return chi_square(float(design.n * explained / total), df), chi_square(explained / 2, df)


def _judged(check: str, measure: str, tested: Tested, failed: str, passed: str) -> Check:
    """Turns the outcome of a test into a row of the table of checks.

    The row's explanation is the sentence `failed` if the p-value is below `ALPHA`, and otherwise
    the sentence `passed`. A test whose p-value is NaN is said to be impossible.
    """
    concern = tested.p_value < ALPHA
    reading = failed if concern else passed
    if math.isnan(tested.p_value):
        reading = "This cannot be tested for this model and these rows."
    return check, measure, *tested, concern, reading


def _some(names: Sequence[object]) -> str:
    """Lists the first five names as text for a message, with a count of any further names."""
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return ", ".join(map(str, names[:5])) + more


def _named(rows: pl.DataFrame, chosen: Flags) -> str:
    """Returns a phrase such as "rows 3, 17" that names the rows which `chosen` flags in the table
    `Diagnostics.rows`. The phrase uses their ids if the table has any."""
    kind = "id" if "id" in rows.columns else "row"
    names = rows[kind].filter(chosen).to_list()
    return f"{kind if len(names) == 1 else kind + 's'} {_some(names)}"


def _linearity(curvature: pl.DataFrame) -> Check:
    """Returns the linearity check, which judges the strongest test in the `curvature` table after
    multiplying its p-value by the number of tests (Bonferroni's correction)."""
    tests = {name: Tested(f, 1, min(p * len(curvature), 1.0)) for name, f, p in curvature.rows()}
    bent = [name for name, tested in tests.items() if tested.p_value < ALPHA]
    bent = ["the fitted values" if name == FITTED else name for name in bent]
    strongest = max(tests.values(), default=UNDEFINED)
    failed = f"The residuals bend along {_some(bent)}. Try a square, a log or an interaction."
    passed = "The residuals show no curve along the fitted values or any predictor."
    return _judged("linearity", "Largest test of a square", strongest, failed, passed)


def _equal_variance(residuals: Residuals) -> list[Check]:
    main, original = _breusch_pagan(residuals)
    remedy = "The errors allow for it"
    if residuals.fit.covariance == "classical":
        remedy = "Leave out covariance='classical', for errors that allow for it"
    failed = (
        f"The spread of the residuals changes with the predictors. {remedy}; prediction "
        "intervals will be too wide for some cases and too narrow for others."
    )
    passed = "There is no sign that the spread of the residuals rises or falls with a predictor."
    reading = "The same question, if the errors are normal. Go by the test above."
    if not residuals.is_exchangeable:
        reading = "This form of the test does not allow for sampling weights or clusters."
    form = "Koenker" if residuals.is_exchangeable else "score test"
    return [
        _judged("breusch_pagan", f"Breusch-Pagan ({form})", main, failed, passed),
        ("breusch_pagan_original", "Breusch-Pagan (original)", *original, False, reading),
    ]


def _normality(residuals: Residuals) -> Check:
    n = residuals.fit.n
    values = residuals.scaled
    mass = residuals.counts if residuals.is_exchangeable else residuals.mass
    centred = values - np.average(values, weights=mass)
    z = centred / math.sqrt(np.average(centred**2, weights=mass))
    cubes = z * z * z
    skewness = float(np.average(cubes, weights=mass))
    kurtosis = float(np.average(cubes * z, weights=mass) - 3)
    if not residuals.is_exchangeable:
        measure = "Score test of shape"
        tested = residuals.score_test(residual_tests.normal_waves(z) * mass[:, None])
    elif n > residual_tests.SHAPIRO_CASES:
        measure = "Jarque-Bera"
        tested = chi_square(n / 6 * (skewness**2 + kurtosis**2 / 4), 2)
    else:
        measure = "Shapiro-Wilk W"
        tested = residual_tests.shapiro_wilk(np.repeat(values, residuals.counts.astype(np.intp)))
    shape = f"(skewness {skewness:z.2f}, excess kurtosis {kurtosis:z.2f})"
    failed = (
        f"The residuals are not normal {shape}. That matters for prediction intervals, and for "
        "the tests only in a small sample."
    )
    return _judged("normality", measure, tested, failed, f"The residuals look normal {shape}.")


def _independence(residuals: Residuals, basis: Floats) -> Check:
    """Returns the Durbin-Watson check of whether neighbouring rows have similar residuals.

    No test is made if the fit has clusters, or if rows have counts, whose cases have no order.
    """
    if residuals.fit.clusters:
        reading = "The errors already allow for rows of one cluster being alike."
        return "durbin_watson", "Durbin-Watson", *UNDEFINED, False, reading
    tested = UNDEFINED
    if residuals.design.counts is None:
        values = residuals.scaled
        if residuals.design.weights is not None:
            basis = np.linalg.qr(basis * np.sqrt(residuals.precision)[:, None]).Q
            # Residuals under sampling weights need not average zero, which would look like a run.
            values = values - basis @ (basis.T @ values)
        tested = residual_tests.durbin_watson(values, basis)
    failed = (
        "Neighbouring rows have similar residuals. If their order is time or cluster, the errors "
        "are too small: see clusters=. If the file is merely sorted, ignore this."
    )
    passed = "Neighbouring rows have residuals no more alike than any others."
    return _judged("durbin_watson", "Durbin-Watson", tested, failed, passed)


def _collinearity(vif: pl.DataFrame, collinear: Sequence[str]) -> Check:
    sizes = {term: gvif ** (1 / df) for term, _, _, gvif, df in vif.rows()}
    inflated = [term for term, size in sizes.items() if size > LARGE_INFLATION]
    reading = "No predictor is nearly a combination of the others."
    if inflated:
        reading = (
            f"Other terms nearly determine {_some(inflated)}, so those coefficients are "
            "imprecise. Predictions for similar cases do not suffer."
        )
    elif collinear:
        reading = f"Other terms determine {_some(collinear)} exactly. The rest are distinct."
    largest = max(sizes.values(), default=math.nan)
    return "vif", "Largest VIF", largest, None, math.nan, bool(inflated or collinear), reading


def _most_surprising(
    residuals: Residuals, column: pl.Series, tail: Callable[[Floats], Floats]
) -> tuple[float, float, Flags]:
    """Finds the most extreme value in a diagnostic column, such as the studentised residuals.

    Returns that value's absolute size, its Bonferroni p-value, and flags for the rows that have the
    value. `tail` gives the chance that one case exceeds a size. Under sampling weights a row of low
    weight was more likely to be drawn, so an extreme value there is less surprising.
    """
    sizes = np.abs(column.to_numpy())
    n = residuals.fit.n
    if not residuals.has_sampling_weights:
        largest = float(np.fmax.reduce(sizes))
        return largest, float(np.minimum(tail(np.array(largest)) * n, 1)), sizes == largest
    p_values = tail(sizes) * n / residuals.weights
    row = np.lexsort((-sizes, p_values))[0]
    return float(sizes[row]), float(np.minimum(p_values[row], 1)), np.arange(len(sizes)) == row


def _outliers(residuals: Residuals, rows: pl.DataFrame) -> Check:
    from scipy import special

    cases = residuals.fit.n
    if residuals.has_sampling_weights:
        # This is Kish's effective sample size.
        cases = round(cases**2 / float(residuals.mass @ residuals.weights))
    df = max(cases - len(residuals.geometry.kept) - 1, 1)
    size, p_value, where = _most_surprising(
        residuals, rows["studentised"], lambda sizes: 2 * special.stdtr(df, -sizes)
    )
    failed = (
        f"The residual of {_named(rows, where)} is larger than independent normal errors of "
        "equal spread would give. Check the data, or compare a robust fit."
    )
    passed = "No residual is larger than chance explains among this many."
    measure = "Largest studentised residual"
    return _judged("outliers", measure, Tested(size, df, p_value), failed, passed)


def high_leverage(fit: LinearModel) -> float:
    """The leverage above which a row is flagged, which is three times the average."""
    return 3 * len(fit.least_squares_geometry().kept) / fit.n


def _leverage(fit: LinearModel, rows: pl.DataFrame) -> Check:
    values = rows["leverage"].to_numpy()
    risky = (values > max(high_leverage(fit), RISKY_LEVERAGE)) | (values == 1)
    reading = "No row's predictors give it a large say in its own fitted value."
    if (values == 1).any():
        reading = (
            f"The model has a coefficient to spare for {_named(rows, values == 1)} (leverage 1), "
            "which leaves no residual. Merge rare categories."
        )
    elif risky.any():
        reading = f"Unusual predictors in {_named(rows, risky)} could pull the fit a long way."
    return "leverage", "Largest leverage", values.max(), None, math.nan, bool(risky.any()), reading


def _influence(rows: pl.DataFrame) -> Check:
    large = rows["cooks_distance"].to_numpy() > LARGE_INFLUENCE
    reading = "Leaving out any one case would change the coefficients little."
    if concern := bool(large.any()):
        reading = f"The coefficients depend heavily on {_named(rows, large)}. Refit without to see."
    largest = np.fmax.reduce(np.abs(rows["cooks_distance"].to_numpy()))
    return "influence", "Largest Cook's distance", largest, None, math.nan, concern, reading


def _distance(residuals: Residuals, rows: pl.DataFrame) -> Check:
    """Returns the check of whether any row's predictors lie implausibly far from those of the other
    rows, by Mahalanobis distance."""
    from scipy import special

    fit = residuals.fit
    df = fit.df_model or 0
    largest, p_value, where = _most_surprising(
        residuals, rows["mahalanobis"], lambda sizes: special.chdtrc(df, sizes)
    )
    measure = "Largest Mahalanobis D²"
    furthest = f"The predictors of {_named(rows, where)} lie"
    if where.any() and any(t.categorical or t.width + len(t.factors) > 2 for t in fit.spec.terms):
        reading = f"{furthest} furthest from the rest. Categories and products allow no test of it."
        return "mahalanobis", measure, largest, None, math.nan, False, reading
    tested = Tested(largest, df, p_value) if df else UNDEFINED
    failed = f"{furthest} further from the rest than normal data would. Check for slips or skew."
    passed = "No row's predictors lie implausibly far from the rest."
    return _judged("mahalanobis", measure, tested, failed, passed)
