"""`robust`: one robust fit, and its intervals from a bootstrap or from ranks."""

import math
import warnings
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from unioda import _core
from unioda.arrays import Floats
from unioda.checks import check_whole
from unioda.data.design import build_design
from unioda.data.frames import Data
from unioda.data.units import Sampling
from unioda.errors import InputError, option, quoted
from unioda.interface import from_options, public
from unioda.options import RegressionOptions
from unioda.regression.least_squares import design_remarks
from unioda.regression.linear import CONFIDENCE, Z_95, category_columns, fitted
from unioda.regression.robust.cases import RobustCases
from unioda.regression.robust.errors import working_fit
from unioda.regression.robust.methods import METHODS
from unioda.regression.robust.result import RobustRegression
from unioda.regression.robust.spec import REPEATED_PROOF, SINGLE_PROOF, RobustSpec, check_options
from unioda.runtime import running

USUAL_RESAMPLES = 999
FEWEST_RESAMPLES = 199
BOOTSTRAP_BUDGET = 2e10
"""The processor time, in nanoseconds, that a default bootstrap may take. That is about ten seconds
on two cores."""
FEWEST_DF = 3
"""The fewest degrees of freedom that a coefficient needs to get a bootstrap interval. With fewer,
the interval would be too narrow."""
RANK_INTERVAL_CASES = 100_000
OVERCOVERED = ("lms", "adjusted_m")
"""The estimators whose 95% bootstrap intervals cover over 99%. The bootstrap is not consistent for
the least median of squares, by which the adjusted M-estimator chooses the rows to drop."""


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
    id: Any = None,
    seed: int = 0,
    **options: Unpack[RegressionOptions],
) -> RobustRegression:
    """Fits a linear regression by an estimator that resists outliers.

    Parameters
    ----------
    estimator : str
        "theil_sen", "winsorized", "lad", "lts", "lta", "lms", "huber", "bisquare", "mm",
        "adjusted_m" or "deepest".
    trim : float, optional
        The share of the cases that is trimmed or winsorized. By default, 0.2.
    h : int, optional
        The number of cases that a trimmed fit keeps, in place of `trim`.
    exact : bool, optional
        By default a trimmed fit is proven optimal if that takes a few seconds at most. True allows
        minutes and refuses an unproven fit, and False only searches.
    starts : int, optional
        The number of random fits from which a search starts. By default 500, and fewer with
        over 50 coefficients.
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
    trimming = {"trim": trim, "h": h, "exact": exact}
    searching = {"starts": starts, "iterations": iterations, "drop": drop}
    settings = check_options(estimator, trimming | searching)
    count = check_resamples(resamples)
    if count and options["covariance"] != "auto":
        raise InputError(
            f"{option('covariance')} and {option('resamples')} both set the errors. "
            "Give one of them."
        )
    sampling = from_options(Sampling, options)
    design = build_design(formula, data, sampling, missing=options["missing"], id=id)
    spec = RobustSpec.of(estimator, design, seed=seed, covariance=options["covariance"], **settings)
    if exact is None:
        spec = replace(spec, proof_budget=SINGLE_PROOF)
    cases = RobustCases.of(design)
    with running("Robust fit", options["threads"], options["progress"]) as runner:
        fit = spec.fit_cases(cases, runner)
        if exact and METHODS[estimator].trims and not fit.exact:
            raise InputError(
                f"An exact {estimator!r} fit to {fit.n:,} cases and {cases.x.shape[1]} "
                "coefficients would take too long. Leave out exact=True for a seeded search."
            )
        if count is None and estimator in OVERCOVERED:
            note = "There are no intervals, as a bootstrap's are too wide. Use 'mm' for them."
            return replace(fit, notes=(*fit.notes, note))
        return with_intervals(fit, spec, cases, count, runner)


def check_resamples(resamples: object) -> int | None:
    """Checks the `resamples` option, and returns the number of bootstrap samples that it asks for,
    or None for "auto"."""
    if isinstance(resamples, str) and resamples == "auto":
        return None
    count = check_whole("resamples", resamples, 0, 1_000_000)
    if 0 < count < 39:
        raise InputError("A 95% interval needs at least 39 resamples. Give more, or 0 for none.")
    return count


def with_intervals(
    fit: RobustRegression,
    spec: RobustSpec,
    cases: RobustCases,
    resamples: int | None,
    runner: _core.Runner,
    budget: float = BOOTSTRAP_BUDGET,
) -> RobustRegression:
    """Returns a copy of a robust fit with bootstrap intervals added. A Theil-Sen fit of one
    predictor also gets Sen's interval for its slope.

    `resamples` is the number of bootstrap samples, and 0 means no bootstrap. If it is None, a fit
    whose errors have no formula gets as many samples as fit into `budget` nanoseconds of processor
    time, up to `USUAL_RESAMPLES`.
    """
    is_line = spec.name == "theil_sen" and fit.df_model == 1
    if is_line and not fit.clusters and fit.n <= RANK_INTERVAL_CASES:
        column = fit.spec.columns.index(fit.coefficients["term"][1])
        fit = replace(fit, rank_interval=_rank_interval(cases.x[:, column], cases.y, runner))
    repeated = _core.Robust(replace(spec, proof_budget=min(spec.proof_budget, REPEATED_PROOF)))
    if resamples is None and not spec.uses_formula:
        pilot = _core.Runner(runner.threads)
        repeated.bootstrap(pilot, cases, 1)
        resamples = min(USUAL_RESAMPLES, int(budget / pilot.work))
        if resamples < FEWEST_RESAMPLES:
            note = f"A bootstrap would be slow, so there is none. Set resamples={FEWEST_RESAMPLES}."
            return replace(fit, notes=(*fit.notes, note))
    if not resamples:
        return fit
    draws = repeated.bootstrap(runner, cases, resamples).reshape(resamples, -1)
    return _with_draws(fit, draws, cases, runner)


def _with_draws(
    fit: RobustRegression, draws: Floats, cases: RobustCases, runner: _core.Runner
) -> RobustRegression:
    """Returns a copy of a robust fit with standard errors and intervals computed from `draws`,
    which has a row of coefficients for each bootstrap sample.

    A coefficient gets none, and a note, if it rests on too few cases or if ties fix its value.
    """
    tail = (1 - CONFIDENCE) / 2
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # columns of all NaN
        bounds = np.nanquantile(draws, [tail, 1 - tail], axis=0, method="weibull").T
        errors = np.nanstd(draws, axis=0, ddof=1)
    names = np.array(fit.spec.columns, dtype=object)
    kept = ~np.isin(names, fit.collinear)
    dfs, widening = _design_adjustments(fit, cases, np.flatnonzero(kept).tolist(), runner)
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
    bounds[few | stuck] = np.nan
    # Percentiles take no account of how few clusters there are, but Student's t does.
    kind = "t" if fit.is_complex else "percentile"
    units = " of clusters" if fit.clusters else ""
    within = " within strata" if fit.strata else ""
    return replace(
        fit,
        std_errors=np.where(few | stuck, np.nan, errors * widening),
        bounds=None if fit.is_complex else bounds,
        dfs=np.where(few, 0, dfs) if fit.is_complex else None,
        covariance=f"from {len(draws):,} bootstrap samples{units}{within}, with {kind} intervals",
        df_residual=None,
        notes=tuple(notes),
        resamples=len(draws),
        draws=draws,
    )


def _design_adjustments(
    fit: RobustRegression, cases: RobustCases, columns: list[int], runner: _core.Runner
) -> tuple[Floats, Floats | float]:
    """Returns each coefficient's degrees of freedom, and the factor by which its bootstrap standard
    error must be multiplied.

    Both come from least squares on the rows near the robust fit, so outliers cannot affect them.
    The factor allows for sampled clusters or cases whose rows were all dropped, which a bootstrap
    cannot draw.
    """
    design = cases.design
    residuals = cases.outcome - fitted(design.x, fit.estimates)
    limit = 5 * np.median(np.abs(cases.residuals(fit.estimates)))
    near = np.abs(residuals) <= (limit if limit > 1e-9 * np.ptp(cases.y) else np.inf)
    whole: Any = working_fit(design, residuals, near, columns, "auto", runner)
    if design.units.left_out is None:
        return whole.dfs, 1.0
    drawn = working_fit(design.with_units(left_out=None), residuals, near, columns, "auto", runner)
    with np.errstate(all="ignore"):
        return whole.dfs, whole.std_errors / drawn.std_errors


def _rank_interval(x: Floats, y: Floats, runner: _core.Runner) -> tuple[float, float] | None:
    """Returns Sen's 95% interval for the slope of y on x, which holds the slopes that Kendall's
    test does not reject.

    The result is None if there are too few distinct points to reject any slope, or if ties make the
    two limits equal.
    """
    x_ties, y_ties = (np.unique_counts(values).counts.astype(np.float64) for values in (x, y))
    n = np.array([len(x)], dtype=np.float64)
    whole, *tied = (np.sum(t * (t - 1) * (2 * t + 5)) / 18 for t in (n, x_ties, y_ties))
    pairs = float(n @ n - x_ties @ x_ties) / 2
    margin = Z_95 * math.sqrt(max(0, whole - sum(tied)))
    lower = round((pairs - margin) / 2) - 1
    upper = round((pairs + margin) / 2)
    if lower < 0 or not margin:
        return None
    slopes = _core.Robust.ranked_slopes(runner, x, y, (lower, upper))
    return None if slopes is None or slopes[0] == slopes[1] else (slopes[0], slopes[1])
