"""`robust`: one robust fit with its intervals."""

import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from unioda import _core
from unioda.arrays import Floats
from unioda.checks import check_whole
from unioda.data.columns import Missing
from unioda.data.design import Design, build_design
from unioda.data.frames import Data
from unioda.data.units import Sampling
from unioda.errors import InputError, quoted
from unioda.interface import public
from unioda.regression.least_squares import design_remarks, response
from unioda.regression.linear import CONFIDENCE, Z_95, fitted
from unioda.regression.reduced import category_columns
from unioda.regression.result import Regression
from unioda.regression.robust.cases import Cases
from unioda.regression.robust.errors import uses_formula, working_fit
from unioda.regression.robust.methods import METHODS
from unioda.regression.robust.result import RobustRegression
from unioda.regression.robust.spec import REPEATED_PROOF, RobustSpec, check_options
from unioda.runtime import running

USUAL_RESAMPLES, FEWEST_RESAMPLES, MOST_RESAMPLES = 999, 199, 1_000_000
BOOTSTRAP_BUDGET = 2e10
"""Nanoseconds of one core: about ten seconds on two."""
FEWEST_DF = 3
"""A bootstrap of four effective cases or fewer gives intervals that are too narrow."""
RANK_INTERVAL_CASES = 100_000
OVERCOVERED = ("lms", "adjusted_m")
"""Their bootstrap intervals cover over 99%. The bootstrap is not consistent for the least median of
squares, by which the adjusted M-estimator chooses the rows to drop."""


@public
def robust(
    formula: str,
    data: Data,
    *,
    estimator: str = "lts",
    trim: float | None = None,
    h: int | None = None,
    exact: bool | None = None,
    starts: int | None = None,
    iterations: int | None = None,
    drop: str | None = None,
    resamples: int | str = "auto",
    missing: Missing = None,
    weights: Any = None,
    counts: Any = None,
    clusters: Any = None,
    strata: Any = None,
    covariance: str = "auto",
    id: Any = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> RobustRegression:
    """A regression that resists outliers.

    Parameters
    ----------
    estimator : str
        "theil_sen", "winsorized", "lad", "lts", "lta", "lms", "huber", "bisquare", "mm",
        "adjusted_m" or "deepest".
    trim : float, optional
        The share trimmed or winsorized. By default, 0.2.
    h : int, optional
        The number of cases that a trimmed fit keeps, in place of `trim`.
    exact : bool, optional
        By default a trimmed fit is proven optimal if that takes a few seconds at most. True allows
        minutes and refuses an unproven fit, and False only searches.
    starts : int, optional
        The random fits from which a search starts. By default, 500.
    iterations : int, optional
        The most steps of an iterated fit.
    drop : str, optional
        The rows to which "adjusted_m" gives no weight: "bad_leverage" points or all "outliers".
    resamples : "auto" or int
        Bootstrap samples, for percentile intervals. By default, up to 999 within about ten
        seconds. "huber" uses a formula instead, and "lms" and "adjusted_m" have no intervals.
    covariance : str
        For "huber", "bisquare" and "mm". "auto" allows for unequal variances and the sampling
        design, and "classical" gives the errors of R's `rlm` and `lmrob`. Naming any kind asks for
        the formula in place of a bootstrap.

    Returns
    -------
    RobustRegression

    Examples
    --------
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [2, 4, 6, 8, 10, 40]}
    >>> unioda.robust("y ~ x", data, resamples=0).estimates.round(6).tolist()
    [0.0, 2.0]
    """
    options: dict[str, Any] = {"trim": trim, "h": h, "exact": exact, "starts": starts}
    options |= {"iterations": iterations, "drop": drop}
    check_options(estimator, options)
    planned = check_resamples(resamples)
    if planned and covariance != "auto":
        raise InputError("covariance= and resamples= both set the errors. Give one of them.")
    sampling = Sampling(weights, counts, clusters, strata)
    design = build_design(formula, data, sampling, missing=missing, id=id)
    spec = RobustSpec.of(estimator, design, seed=seed, once=True, covariance=covariance, **options)
    cases = Cases.of(design, response(design))
    with running("Robust fit", threads, progress) as runner:
        fit = fit_cases(spec, cases, runner)
        if exact and METHODS[estimator].trims and not fit.exact:
            raise InputError(
                f"An exact {estimator!r} fit to {fit.n:,} cases and {cases.x.shape[1]} "
                "coefficients would take too long. Leave out exact=True for a seeded search."
            )
        if planned is None and estimator in OVERCOVERED:
            note = "There are no intervals, as a bootstrap's are too wide. Use 'mm' for them."
            return replace(fit, notes=(*fit.notes, note))
        return with_intervals(fit, spec, cases, planned, runner)


def check_resamples(resamples: object) -> int | None:
    """None stands for "auto"."""
    if isinstance(resamples, str) and resamples == "auto":
        return None
    count = check_whole("resamples", resamples, 0, MOST_RESAMPLES)
    if 0 < count < 39:
        raise InputError("A 95% interval needs at least 39 resamples. Give more, or 0 for none.")
    return count


def fit_cases(spec: RobustSpec, cases: Cases, runner: _core.Runner) -> RobustRegression:
    """The fit, with Sen's interval where that applies."""
    fit = spec.fit_cases(cases, runner)
    is_line = spec.name == "theil_sen" and fit.df_model == 1
    if not is_line or fit.clusters or fit.n > RANK_INTERVAL_CASES:
        return fit
    column = fit.spec.columns.index(fit.coefficients["term"][1])
    return replace(fit, rank_interval=_rank_interval(cases.x[:, column], cases.y, runner))


def with_intervals(
    fit: RobustRegression,
    spec: RobustSpec,
    cases: Cases,
    resamples: int | None,
    runner: _core.Runner,
    budget: float = BOOTSTRAP_BUDGET,
) -> RobustRegression:
    """The fit with percentile intervals, if they are asked for or due by default."""
    repeated = _core.Robust(replace(spec, proof_budget=min(spec.proof_budget, REPEATED_PROOF)))
    if resamples is None and not uses_formula(spec.name, spec.covariance):
        resamples = min(USUAL_RESAMPLES, int(budget / repeated.estimator().cost(*cases.x.shape)))
        if resamples < FEWEST_RESAMPLES:
            note = f"A bootstrap would be slow, so there is none. Set resamples={FEWEST_RESAMPLES}."
            return replace(fit, notes=(*fit.notes, note))
    if not resamples:
        return fit
    draws = repeated.bootstrap(runner, cases, resamples).reshape(resamples, -1)
    tail = (1 - CONFIDENCE) / 2
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # columns of all NaN
        bounds = np.nanquantile(draws, [tail, 1 - tail], axis=0, method="weibull").T
        errors = np.nanstd(draws, axis=0, ddof=1)
    names = np.array(fit.spec.columns, dtype=object)
    working = _fit_to_near_rows(fit, cases.design, cases, runner)
    dfs = working.dfs
    assert dfs is not None
    if cases.design.units.left_out is not None:
        # The bootstrap cannot draw units that have no rows. They change its errors in the
        # proportion in which they change those of least squares.
        alone = _fit_to_near_rows(fit, cases.design.with_units(left_out=None), cases, runner)
        with np.errstate(all="ignore"):
            errors *= np.divide(working.std_errors, alone.std_errors)  # type: ignore[arg-type]
    kept = ~np.isin(names, fit.collinear)
    notes = [note for note in fit.notes if note not in design_remarks(fit)]
    x = cases.design.x
    is_two_valued = ((x == x.min(axis=0)) | (x == x.max(axis=0))).all(axis=0)
    can_be_rare = category_columns(fit.spec) | is_two_valued | fit.is_complex
    if (few := kept & can_be_rare & ~(dfs >= FEWEST_DF)).any():
        notes.append(
            f"There is no test or interval for {quoted(names[few].tolist(), 5)}: too few "
            f"{'clusters' if fit.clusters else 'cases'} bear on it for a bootstrap."
        )
    if (stuck := kept & ~few & (np.ptp(bounds, axis=1) <= 1e-10 * np.abs(fit.estimates))).any():
        notes.append(
            f"Ties give nearly every bootstrap sample the same {', '.join(names[stuck])}, which "
            "says nothing of its error, so there is no interval. 'huber' copes better with ties."
        )
    bounds[few | stuck], errors[few | stuck] = np.nan, np.nan
    # Percentiles take no account of how few clusters there are, but Student's t does.
    kind = "t" if fit.is_complex else "percentile"
    how = f"from {resamples:,} bootstrap samples{' of clusters' * bool(fit.clusters)}"
    return replace(
        fit,
        std_errors=errors,
        bounds=None if fit.is_complex else bounds,
        dfs=np.where(few, 0, dfs) if fit.is_complex else None,
        covariance=f"{how}{' within strata' * bool(fit.strata)}, with {kind} intervals",
        df_residual=None,
        notes=tuple(notes),
        resamples=resamples,
        draws=draws,
    )


def _fit_to_near_rows(
    fit: RobustRegression, design: Design, cases: Cases, runner: _core.Runner
) -> Regression:
    """Least squares on the rows near the fit, whose degrees of freedom outliers cannot lower."""
    residuals = cases.outcome - fitted(cases.design.x, fit.estimates)
    limit = 5 * np.median(np.abs(cases.residuals(fit.estimates.tolist())))
    near = np.abs(residuals) <= (limit if limit > 1e-9 * np.ptp(cases.y) else np.inf)
    columns = [at for at, name in enumerate(fit.spec.columns) if name not in fit.collinear]
    return working_fit(design, residuals, near, columns, "auto", runner)


def _rank_interval(x: Floats, y: Floats, runner: _core.Runner) -> tuple[float, float] | None:
    """The slopes that Kendall's test does not reject. None if there are too few to reject any."""
    x_ties, y_ties = (np.unique_counts(values).counts.astype(np.float64) for values in (x, y))
    n = np.array([len(x)], dtype=np.float64)
    whole, *tied = (np.sum(t * (t - 1) * (2 * t + 5)) / 18 for t in (n, x_ties, y_ties))
    pairs = float(n @ n - x_ties @ x_ties) / 2
    margin = Z_95 * math.sqrt(max(0, whole - sum(tied)))
    lower, upper = round((pairs - margin) / 2) - 1, round((pairs + margin) / 2)
    if lower < 0 or not margin:
        return None
    slopes = _core.Robust.ranked_slopes(runner, x, y, (lower, upper))
    return None if slopes is None or slopes[0] == slopes[1] else (slopes[0], slopes[1])
