"""When a diagnostic is a concern, and what it means in plain words."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from unioda.arrays import Flags, Floats
from unioda.regression.linear import LinearModel
from unioda.regression.residual_tests import UNDEFINED, Tested

FITTED = "(fitted)"
ALPHA = 0.05
LARGE_RESIDUAL = 3.0
LARGE_INFLUENCE = 0.5
LARGE_INFLATION = 10.0
RISKY_LEVERAGE = 0.2


class Check(NamedTuple):
    check: str
    measure: str
    statistic: float
    df: int | None
    p_value: float
    concern: bool
    reading: str


def _judged(check: str, measure: str, tested: Tested, failed: str, passed: str) -> Check:
    concern = tested.p_value < ALPHA
    reading = failed if concern else passed
    if math.isnan(tested.p_value):
        reading = "This cannot be tested for this model and these rows."
    return Check(check, measure, *tested, concern, reading)


def _adjusted(tested: Tested, tests: int) -> Tested:
    """Bonferroni's allowance for looking at the most extreme of several."""
    return tested._replace(p_value=float(np.minimum(tested.p_value * tests, 1)))


def _some(names: Sequence[object]) -> str:
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return ", ".join(map(str, names[:5])) + more


def _named(rows: pl.DataFrame, chosen: Flags) -> str:
    kind = "id" if "id" in rows.columns else "row"
    names = rows[kind].filter(chosen).to_list()
    return f"{kind}{'s' * (len(names) != 1)} {_some(names)}"


def _largest(rows: pl.DataFrame, name: str) -> tuple[float, Flags]:
    sizes = np.abs(rows[name].to_numpy())
    largest = float(np.fmax.reduce(sizes))
    return largest, sizes == largest


def linearity(curvature: pl.DataFrame) -> Check:
    tests = [(name, _adjusted(Tested(f, 1, p), len(curvature))) for name, f, p in curvature.rows()]
    bent = [name for name, tested in tests if tested.p_value < ALPHA]
    bent = ["the fitted values" if name == FITTED else name for name in bent]
    strongest = max((tested for _, tested in tests), default=UNDEFINED)
    failed = f"The residuals bend along {_some(bent)}. Try a square, a log or an interaction."
    passed = "The residuals show no curve along the fitted values or any predictor."
    return _judged("linearity", "Largest test of a square", strongest, failed, passed)


def equal_variance(main: Tested, original: Tested, textbook: bool, fit: LinearModel) -> list[Check]:
    remedy = "The errors allow for it"
    if fit.covariance == "classical":
        remedy = "Leave out covariance='classical', for errors that allow for it"
    failed = (
        f"The spread of the residuals changes with the predictors. {remedy}; prediction "
        "intervals will be too wide for some cases and too narrow for others."
    )
    passed = "There is no sign that the spread of the residuals rises or falls with a predictor."
    reading = "The same question, if the errors are normal. Go by the test above."
    if not textbook:
        reading = "This form of the test does not allow for sampling weights or clusters."
    form = "Koenker" if textbook else "score test"
    return [
        _judged("breusch_pagan", f"Breusch-Pagan ({form})", main, failed, passed),
        Check("breusch_pagan_original", "Breusch-Pagan (original)", *original, False, reading),
    ]


def normality(measure: str, tested: Tested, skewness: float, kurtosis: float) -> Check:
    shape = f"(skewness {skewness:z.2f}, excess kurtosis {kurtosis:z.2f})"
    failed = (
        f"The residuals are not normal {shape}. That matters for prediction intervals, and for "
        "the tests only in a small sample."
    )
    return _judged("normality", measure, tested, failed, f"The residuals look normal {shape}.")


def independence(tested: Tested, fit: LinearModel) -> Check:
    if fit.clusters:
        reading = "The errors already allow for rows of one cluster being alike."
        return Check("durbin_watson", "Durbin-Watson", *UNDEFINED, False, reading)
    failed = (
        "Neighbouring rows have similar residuals. If their order is time or cluster, the errors "
        "are too small: see clusters=. If the file is merely sorted, ignore this."
    )
    passed = "Neighbouring rows have residuals no more alike than any others."
    return _judged("durbin_watson", "Durbin-Watson", tested, failed, passed)


def collinearity(vif: pl.DataFrame, collinear: Sequence[str]) -> Check:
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
    return Check(
        "vif", "Largest VIF", largest, None, math.nan, bool(inflated or collinear), reading
    )


def _most_surprising(
    rows: pl.DataFrame, name: str, weights: Floats | None, n: int, tail: Callable[[Floats], Floats]
) -> tuple[float, float, Flags]:
    """The size and Bonferroni p of the most extreme value, and where it is.

    Under sampling weights a light row was more likely to be drawn, so it surprises less.
    """
    if weights is None:
        largest, where = _largest(rows, name)
        return largest, float(np.minimum(tail(np.array(largest)) * n, 1)), where
    sizes = np.abs(rows[name].to_numpy())
    p_values = tail(sizes) * n / weights
    row = np.lexsort((-sizes, p_values))[0]
    return float(sizes[row]), float(np.minimum(p_values[row], 1)), np.arange(len(sizes)) == row


def outliers(rows: pl.DataFrame, fit: LinearModel, weights: Floats | None, cases: float) -> Check:
    """`weights` are any sampling weights, averaging 1, and `cases` the effective sample size."""
    from scipy import special

    df = max(round(cases) - _rank(fit) - 1, 1)
    size, p_value, where = _most_surprising(
        rows, "studentised", weights, fit.n, lambda sizes: 2 * special.stdtr(df, -sizes)
    )
    failed = (
        f"The residual of {_named(rows, where)} is larger than independent normal errors of "
        "equal spread would give. Check the data, or compare a robust fit."
    )
    passed = "No residual is larger than chance explains among this many."
    measure = "Largest studentised residual"
    return _judged("outliers", measure, Tested(size, df, p_value), failed, passed)


def _rank(fit: LinearModel) -> int:
    return len(fit.least_squares_geometry().kept)


def high_leverage(fit: LinearModel) -> float:
    """Three times the average."""
    return 3 * _rank(fit) / fit.n


def leverage(rows: pl.DataFrame, fit: LinearModel) -> Check:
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
    largest = float(values.max())
    return Check(
        "leverage", "Largest leverage", largest, None, math.nan, bool(risky.any()), reading
    )


def influence(rows: pl.DataFrame) -> Check:
    large = rows["cooks_distance"].to_numpy() > LARGE_INFLUENCE
    reading = "Leaving out any one case would change the coefficients little."
    if concern := bool(large.any()):
        reading = f"The coefficients depend heavily on {_named(rows, large)}. Refit without to see."
    largest, _ = _largest(rows, "cooks_distance")
    return Check("influence", "Largest Cook's distance", largest, None, math.nan, concern, reading)


def distance(rows: pl.DataFrame, fit: LinearModel, weights: Floats | None) -> Check:
    from scipy import special

    df = fit.df_model or 0
    largest, p_value, where = _most_surprising(
        rows, "mahalanobis", weights, fit.n, lambda sizes: special.chdtrc(df, sizes)
    )
    measure, furthest = "Largest Mahalanobis D²", f"The predictors of {_named(rows, where)} lie"
    if where.any() and any(t.categorical or t.width + len(t.factors) > 2 for t in fit.spec.terms):
        reading = f"{furthest} furthest from the rest. Categories and products allow no test of it."
        return Check("mahalanobis", measure, largest, None, math.nan, False, reading)
    tested = Tested(largest, df, p_value) if df else UNDEFINED
    failed = f"{furthest} further from the rest than normal data would. Check for slips or skew."
    passed = "No row's predictors lie implausibly far from the rest."
    return _judged("mahalanobis", measure, tested, failed, passed)
