"""Two looks at the outliers of a regression.

`leverage_points` sorts the rows by their robust distances and robust residuals. `robust_check` asks
whether least squares differs enough from robust fits to matter, and which of those rows cause it.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Unpack

import numpy as np
import polars as pl

from unioda import _core
from unioda.arrays import Flags, Floats
from unioda.checks import check_choice
from unioda.data.design import Design, build_design
from unioda.data.frames import Data
from unioda.data.missing import Missing
from unioda.data.units import Sampling
from unioda.errors import InputError
from unioda.interface import from_options, public
from unioda.options import DesignOptions, RunOptions
from unioda.presentable import Presentable
from unioda.regression.least_squares import least_squares
from unioda.regression.linear import row_columns
from unioda.regression.plain import plain_fields
from unioda.regression.result import Regression
from unioda.regression.robust.cases import RobustCases, check_size
from unioda.regression.robust.fitting import BOOTSTRAP_BUDGET, check_resamples, with_intervals
from unioda.regression.robust.methods import M_ESTIMATORS
from unioda.regression.robust.result import RobustRegression
from unioda.regression.robust.spec import ESTIMATORS, RobustSpec, default_starts
from unioda.runtime import check_seed, running

KINDS = ("regular", "good leverage", "vertical outlier", "bad leverage")
RESIDUAL_CUTOFF = 2.5
SLIGHT_SHIFT = 0.01
"""`robust_check` does not list an outlier that moves a standardised coefficient by less than this,
provided that some other outlier moves a coefficient at least 20 times as far."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LeveragePoints(Presentable):
    """The result of `leverage_points`, which says of each row whether it is far out in the
    predictors, far from a robust fit, or both.

    Attributes
    ----------
    points : polars.DataFrame
        `row` (from 0), any `id`, the robust `distance`, the `residual` over `scale`, and `kind`.
    good, bad, vertical : list of int
        The rows that are good and bad leverage points, and vertical outliers.
    distance_cutoff, residual_cutoff : float
        The `distance`, and the absolute `residual`, above which a row counts as far out.
    coefficients : polars.DataFrame
        `term` and `estimate` of the reweighted least trimmed squares fit.
    scale : float
        The robust standard deviation of that fit's residuals.
    formula, n, dropped, notes
        The model, the cases used, those dropped for a missing value, and any cautions.

    Examples
    --------
    >>> unioda.leverage_points("PID ~ selfLR + age", "examples/anes96.csv").points.columns
    ['row', 'distance', 'residual', 'kind']
    """

    formula: str
    n: int
    dropped: int
    points: pl.DataFrame
    distance_cutoff: float
    residual_cutoff: float = RESIDUAL_CUTOFF
    coefficients: pl.DataFrame
    scale: float
    notes: tuple[str, ...] = ()

    @property
    def good(self) -> list[int]:
        return self._rows("good leverage")

    @property
    def bad(self) -> list[int]:
        return self._rows("bad leverage")

    @property
    def vertical(self) -> list[int]:
        return self._rows("vertical outlier")

    def _rows(self, kind: str) -> list[int]:
        return self.points.filter(pl.col("kind") == kind)["row"].to_list()

    def to_dict(self) -> dict[str, Any]:
        return plain_fields(self, *vars(self), "good", "bad", "vertical")


@public
def leverage_points(
    formula: str,
    data: Data,
    *,
    missing: Missing = None,
    counts: Any = None,
    id: Any = None,
    seed: int = 0,
    **options: Unpack[RunOptions],
) -> LeveragePoints:
    """Sorts the rows into regular ones, vertical outliers, and good and bad leverage points.

    Distances come from the minimum covariance determinant and residuals from least trimmed
    squares, each on half the cases and then reweighted, so outliers cannot hide one another.

    Returns
    -------
    LeveragePoints

    Examples
    --------
    >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 30], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8, 7.1, 2]}
    >>> unioda.leverage_points("y ~ x", data).bad
    [7]
    """
    design = build_design(formula, data, Sampling(counts=counts), missing=missing, id=id)
    check_size(design)
    with running("Leverage points", options["threads"], options["progress"]) as runner:
        return _classify_rows(RobustCases.of(design), check_seed(seed), runner)


def _classify_rows(cases: RobustCases, seed: int, runner: _core.Runner) -> LeveragePoints:
    """Computes each row's robust distance and robust residual, and from those classifies the row as
    regular, a vertical outlier, or a good or bad leverage point.

    Sampling weights play no part, since they do not change where a row lies.
    """
    design = cases.design
    core = _core.Robust(RobustSpec("reweighted", seed, starts=default_starts(design)))
    fit = core.fit(runner, cases.x, cases.y, None)
    if not fit.estimable:
        raise InputError(
            "Every predictor is zero in every row, so there is no fit to measure from."
        )
    distances, cutoff, measured, kept = core.distances(runner, cases.x)
    first_cases = slice(None) if design.counts is None else np.cumsum(design.counts) - design.counts
    distances = distances[first_cases]
    residuals = cases.residuals(fit.coefficients)[first_cases] / fit.scale
    kinds = (distances > cutoff) + 2 * (np.abs(residuals) > RESIDUAL_CUTOFF)

    names = design.spec.columns
    notes = []
    unmeasured = [names[j] for j in fit.estimable[design.spec.intercept :] if j not in measured]
    if unmeasured:
        notes.append(
            f"The distances leave out {', '.join(unmeasured)}: a column with two values, or with "
            "one value in most cases, has no robust spread."
        )
    if measured and kept > (design.n + len(measured) + 1) // 2:
        notes.append(
            f"Half the cases lie in one plane of the predictors, so the distances rest on "
            f"{kept:,} of the {design.n:,} and withstand fewer outliers."
        )
    if fit.zero_scale:
        notes.append(
            "Most cases lie exactly on the fit, so the usual scale is zero. It is set so that one "
            "step of the outcome from the fit is regular and two steps are outlying."
        )
    kind = pl.Series(KINDS, dtype=pl.Enum(KINDS)).gather(kinds)
    columns = {"distance": distances, "residual": residuals, "kind": kind}
    return LeveragePoints(
        formula=design.spec.formula,
        n=design.n,
        dropped=design.dropped,
        points=pl.DataFrame(row_columns(design) | columns),
        distance_cutoff=cutoff,
        coefficients=pl.DataFrame({"term": names, "estimate": fit.coefficients})[fit.estimable],
        scale=fit.scale,
        notes=tuple(notes),
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RobustCheck(Presentable):
    """A least-squares fit beside robust fits of the same model, and where they disagree.

    Attributes
    ----------
    differs : bool
        Whether least squares and any robust fit differ enough to matter. `terms` names the
        coefficients on which they do.
    explained : bool
        Whether leaving out the outliers closes at least half of the gap on those terms.
    rows : polars.DataFrame
        The outliers that pull least squares away on such a term, strongest first: `row` (from 0),
        any `id`, `kind`, `distance`, `residual`, the `term` it moves most, and that `shift`.
    coefficients : polars.DataFrame
        `term`, `ols`, each estimator, and `ols_without_outliers`.
    differences : polars.DataFrame
        For each `estimator` and `term`: `ols`, `estimate`, `lower`, `upper`, `shift`, `matters`.
    ols, fits, leverage
        The `Regression`, each `RobustRegression` by name, and the `LeveragePoints`.
    threshold : float
        The least gap in a standardised coefficient that matters.
    notes : tuple of str
        Cautions about the fits.

    Examples
    --------
    >>> check = unioda.robust_check("PID ~ selfLR", "examples/anes96.csv", estimators="huber")
    >>> check.coefficients.columns
    ['term', 'ols', 'huber', 'ols_without_outliers']
    """

    ols: Regression
    fits: dict[str, RobustRegression]
    leverage: LeveragePoints
    coefficients: pl.DataFrame
    differences: pl.DataFrame
    rows: pl.DataFrame
    explained: bool
    threshold: float
    notes: tuple[str, ...] = ()

    @property
    def terms(self) -> list[str]:
        """The terms on which least squares and a robust fit differ enough to matter."""
        return self.differences.filter("matters")["term"].unique(maintain_order=True).to_list()

    @property
    def differs(self) -> bool:
        return bool(self.terms)

    def to_dict(self) -> dict[str, Any]:
        return plain_fields(self, "differs", "terms", *vars(self))


@public
def robust_check(
    formula: str,
    data: Data,
    *,
    estimators: str | Sequence[str] | None = None,
    threshold: float = 0.1,
    resamples: int | str = "auto",
    id: Any = None,
    seed: int = 0,
    **options: Unpack[DesignOptions],
) -> RobustCheck:
    """Fits least squares beside robust estimators, and finds the rows that set them apart.

    Parameters
    ----------
    estimators : str or list, optional
        By default "mm", "lts" and "huber", or without "lts" if there are weights.
    threshold : float
        A difference matters if least squares lies outside the robust fit's 95% interval and the
        gap is at least this large as a standardised coefficient.
    resamples : "auto" or int
        As for `robust`.

    Returns
    -------
    RobustCheck

    Examples
    --------
    >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 30], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8, 7.1, 2]}
    >>> check = unioda.robust_check("y ~ x", data, estimators="mm")
    >>> check.differs, check.rows["row"].to_list()
    (True, [7])
    """
    if isinstance(threshold, bool) or not isinstance(threshold, Real) or not threshold >= 0:
        raise InputError(f"threshold must be a number from 0 up, not {threshold!r}.")
    names = _check_estimators(estimators, options["weights"] is not None)
    count = check_resamples(resamples)
    sampling = from_options(Sampling, options)
    design = build_design(formula, data, sampling, missing=options["missing"], id=id)
    # Many bootstrap samples draw enough outliers to break a fit, and the wide interval would then
    # hide the very difference that the check looks for. So it takes a formula where there is one.
    specs = [
        RobustSpec.of(name, design, seed=seed, covariance="CR3" if name in M_ESTIMATORS else "auto")
        for name in names
    ]
    cases = RobustCases.of(design)
    budget = BOOTSTRAP_BUDGET / len(specs)
    fits = {}
    with running("Robust fits", options["threads"], options["progress"]) as runner:
        ols = least_squares(design, cases.outcome, runner=runner)
        leverage = _classify_rows(cases, seed, runner)
        for spec in specs:
            fit = spec.fit_cases(cases, runner)
            fits[spec.name] = with_intervals(fit, spec, cases, count, runner, budget)
        regular = np.abs(leverage.points["residual"].to_numpy()) <= leverage.residual_cutoff
        cleaned = least_squares(design.take(regular), cases.outcome[regular], runner=runner)

    # These three arrays have a row for each robust fit and a column for each coefficient.
    scales = _Scales(design, cases.outcome, regular)
    shifts = np.array([scales.shifts(ols.estimates - fit.estimates) for fit in fits.values()])
    left = np.array([scales.shifts(cleaned.estimates - fit.estimates) for fit in fits.values()])
    matters = np.abs(shifts) >= threshold
    table = pl.DataFrame({"term": design.spec.columns, "ols": ols.estimates})
    kept = np.array([name not in ols.collinear for name in design.spec.columns])
    differences = []
    for (name, fit), shift, fit_matters in zip(fits.items(), shifts, matters, strict=True):
        limits = fit.coefficients.select("term", "estimate", "lower", "upper")
        frame = table.join(limits, on="term", how="left", maintain_order="left")
        # A fit that is flat, or whose interval ties or rare rows have ruled out, is no evidence.
        no_evidence = fit.covariance is not None or not fit.estimates[design.spec.intercept :].any()
        within = frame["ols"].is_between(frame["lower"], frame["upper"])
        by_chance = within.fill_null(no_evidence).to_numpy(writable=True)
        if design.spec.intercept:
            by_chance[0] = abs(shift[0]) < scales.intercept_margin()
        fit_matters &= kept & ~by_chance
        frame = frame.with_columns(shift=shift, matters=fit_matters).filter(kept)
        differences.append(frame.select(pl.lit(name).alias("estimator"), pl.all()))

    estimates = {name: fit.estimates for name, fit in fits.items()}
    unknown = [name in cleaned.collinear for name in design.spec.columns]
    estimates["ols_without_outliers"] = np.where(unknown, np.nan, cleaned.estimates)
    pulls = scales.pulls(cleaned.estimates) * np.sign((shifts * matters).sum(axis=0))
    notes = [f"{name}: {note}" for name, fit in fits.items() for note in fit.notes]
    return RobustCheck(
        ols=ols,
        fits=fits,
        leverage=leverage,
        coefficients=table.with_columns(**estimates).fill_nan(None).filter(kept),
        differences=pl.concat(differences),
        rows=_culprits(leverage.points.filter(~regular), pulls, design.spec.columns),
        explained=bool(np.abs(left[matters]).sum() < np.abs(shifts[matters]).sum() / 2),
        threshold=float(threshold),
        notes=(*notes, *leverage.notes),
    )


def _check_estimators(estimators: object, weighted: bool) -> list[str]:
    """Checks the `estimators` option of `robust_check`, and returns the distinct names in it. None
    gives the default estimators, which leave out "lts" if the data is `weighted`."""
    if estimators is None:
        return ["mm", "huber"] if weighted else ["mm", "lts", "huber"]
    single = isinstance(estimators, str)
    listed = list(estimators) if isinstance(estimators, Iterable) and not single else [estimators]
    if not listed:
        raise InputError("estimators is empty. Name at least one, such as 'mm'.")
    return list(dict.fromkeys(check_choice("estimators", name, ESTIMATORS) for name in listed))


class _Scales:
    """Expresses changes in regression coefficients as changes in standardised coefficients, so that
    different predictors can be compared.

    The standard deviations come from the rows flagged `regular`, which are not outliers, so that
    outliers cannot inflate them.
    """

    def __init__(self, design: Design, y: Floats, regular: Flags) -> None:
        self.design = design
        self.y = y
        self.regular = regular
        self.weights = np.ones(len(y)) if design.units.masses is None else design.units.masses
        values = np.column_stack([design.x, y])
        self.means, sds = _moments(values[regular], self.weights[regular])
        self.sds = np.where(sds > 0, sds, _moments(values, self.weights)[1])

    def intercept_margin(self) -> float:
        """Returns the largest change in the intercept that chance can explain, in standard
        deviations of the outcome. The margin is three standard errors of a mean at the effective
        sample size."""
        counts = 1 if self.design.counts is None else self.design.counts
        squares: Any = self.weights**2 / counts
        if (clusters := self.design.units.cluster_numbers) is not None:
            squares = np.bincount(clusters, self.weights) ** 2
        return 3 / math.sqrt(self.weights.sum() ** 2 / squares.sum())

    def shifts(self, changes: Floats) -> Floats:
        """Converts changes in the coefficients to standard deviations of the outcome.

        A slope's change is measured over one standard deviation of its column. The intercept's
        entry becomes the change in the fitted value at the predictors' means.
        """
        shifts = changes * self.sds[:-1]
        if self.design.spec.intercept:
            shifts[..., 0] = changes @ self.means[:-1]
        return np.asarray(shifts / self.sds[-1])

    def pulls(self, cleaned: Floats) -> Floats:
        """Returns how far adding each outlier alone would move each standardised coefficient, with
        a row for each outlier. `cleaned` has the least-squares coefficients without any
        outliers."""
        standardise = np.diag(1 / np.where(self.sds[:-1] > 0, self.sds[:-1], 1))
        if self.design.spec.intercept:
            standardise[0] = -self.means[:-1] * standardise.diagonal()
            standardise[0, 0] = 1
        outlying = ~self.regular
        inside = self.design.x[self.regular] @ standardise
        outside = self.design.x[outlying] @ standardise
        products = (inside.T * self.weights[self.regular]) @ inside
        directions = outside @ np.linalg.pinv(products, hermitian=True)
        residuals = self.y[outlying] - self.design.x[outlying] @ cleaned
        sizes = residuals / (1 / self.weights[outlying] + np.sum(directions * outside, axis=1))
        return self.shifts(directions * sizes[:, None] @ standardise.T)


def _moments(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Returns the weighted mean and the weighted standard deviation of each column of `values`. A
    constant column has a standard deviation of exactly 0."""
    shifted = values - values[0]
    means = np.average(shifted, axis=0, weights=weights)
    return values[0] + means, np.sqrt(np.average((shifted - means) ** 2, axis=0, weights=weights))


def _culprits(outliers: pl.DataFrame, pulls: Floats, names: Sequence[str]) -> pl.DataFrame:
    """Builds the table `RobustCheck.rows`, which lists the outliers that pull least squares away
    from the robust fits, strongest first.

    `pulls` has a row for each outlier and a column for each of the coefficients in `names`. An
    entry is the change that the outlier causes in the standardised coefficient, and is positive if
    the change is away from the robust fits.
    """
    figures = ["distance", "residual"]
    terms = pl.Series(names).gather(pulls.argmax(axis=1))
    frame = outliers.select(pl.exclude(figures), *figures, term=terms, shift=pulls.max(axis=1))
    frame = frame.filter(pl.col("shift") > min(SLIGHT_SHIFT, pulls.max(initial=0) / 20))
    return frame.sort("shift", descending=True, maintain_order=True)
