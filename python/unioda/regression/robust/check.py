"""Least squares beside robust fits: do they differ enough to matter, and which rows cause it?"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from unioda.arrays import Flags, Floats
from unioda.checks import check_choice
from unioda.data.columns import Missing
from unioda.data.design import Design, build_design
from unioda.data.frames import Data
from unioda.data.units import Sampling
from unioda.errors import InputError
from unioda.interface import public
from unioda.presentable import Presentable
from unioda.regression.least_squares import least_squares, response
from unioda.regression.plain import plain_fields
from unioda.regression.result import Regression
from unioda.regression.robust.cases import Cases
from unioda.regression.robust.errors import WITH_FORMULA
from unioda.regression.robust.fitting import (
    BOOTSTRAP_BUDGET,
    check_resamples,
    fit_cases,
    with_intervals,
)
from unioda.regression.robust.leverage import LeveragePoints, locate
from unioda.regression.robust.result import RobustRegression
from unioda.regression.robust.spec import ESTIMATORS, RobustSpec
from unioda.runtime import running

USUAL, USUAL_WITH_WEIGHTS = ("mm", "lts", "huber"), ("mm", "huber")
SLIGHT_SHIFT = 0.01
"""A row that moves a standardised coefficient less is not blamed, if others move it far more."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RobustCheck(Presentable):
    """Least squares beside robust fits.

    Attributes
    ----------
    differs : bool
        Whether they differ enough to matter, and `terms` on which.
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
    missing: Missing = None,
    weights: Any = None,
    counts: Any = None,
    clusters: Any = None,
    strata: Any = None,
    id: Any = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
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
    names, planned = _names(estimators, weights is not None), check_resamples(resamples)
    sampling = Sampling(weights, counts, clusters, strata)
    design = build_design(formula, data, sampling, missing=missing, id=id)
    # Many bootstrap samples draw enough outliers to break a fit, and the wide interval would then
    # hide the very difference that the check looks for. So it takes a formula where there is one.
    specs = [
        RobustSpec.of(name, design, seed=seed, covariance="CR3" if name in WITH_FORMULA else "auto")
        for name in names
    ]
    y = response(design)
    cases = Cases.of(design, y)
    with running("Robust fits", threads, progress) as runner:
        ols, leverage = least_squares(design, y, runner=runner), locate(cases, seed, runner)
        budget = BOOTSTRAP_BUDGET / len(specs)
        fits = {
            spec.name: with_intervals(
                fit_cases(spec, cases, runner), spec, cases, planned, runner, budget
            )
            for spec in specs
        }
        regular = np.abs(leverage.points["residual"].to_numpy()) <= leverage.residual_cutoff
        cleaned = least_squares(design.take(regular), y[regular], runner=runner)

    units = Spreads(design, y, regular)
    shifts = np.array([units.shifts(ols.estimates - fit.estimates) for fit in fits.values()])
    left = np.array([units.shifts(cleaned.estimates - fit.estimates) for fit in fits.values()])
    matters = np.abs(shifts) >= threshold
    frames, columns = [], pl.DataFrame({"term": design.spec.columns, "ols": ols.estimates})
    kept = np.array([name not in ols.collinear for name in design.spec.columns])
    for (name, fit), shift, large in zip(fits.items(), shifts, matters, strict=True):
        limits = fit.coefficients.select("term", "estimate", "lower", "upper")
        frame = columns.join(limits, on="term", how="left", maintain_order="left")
        # A fit that is flat, or whose interval ties or rare rows have ruled out, is no evidence.
        blind = fit.covariance is not None or not fit.estimates[design.spec.intercept :].any()
        within = frame["ols"].is_between(frame["lower"], frame["upper"])
        chance = within.fill_null(blind).to_numpy(writable=True)
        if design.spec.intercept:
            chance[0] = abs(shift[0]) < units.chance_in_level
        large &= kept & ~chance
        frame = frame.select(pl.lit(name).alias("estimator"), pl.all(), shift=shift, matters=large)
        frames.append(frame.filter(kept))

    estimates = {name: fit.estimates for name, fit in fits.items()}
    unknown = [name in cleaned.collinear for name in design.spec.columns]
    estimates["ols_without_outliers"] = np.where(unknown, np.nan, cleaned.estimates)
    pulls = units.pulls(cleaned.estimates) * np.sign((shifts * matters).sum(axis=0))
    notes = [f"{name}: {note}" for name, fit in fits.items() for note in fit.notes]
    return RobustCheck(
        ols=ols,
        fits=fits,
        leverage=leverage,
        coefficients=columns.with_columns(**estimates).fill_nan(None).filter(kept),
        differences=pl.concat(frames),
        rows=_culprits(leverage.points.filter(~regular), pulls, design.spec.columns),
        explained=bool(np.abs(left[matters]).sum() < np.abs(shifts[matters]).sum() / 2),
        threshold=float(threshold),
        notes=(*notes, *leverage.notes),
    )


def _names(estimators: object, weighted: bool) -> list[str]:
    if estimators is None:
        return list(USUAL_WITH_WEIGHTS if weighted else USUAL)
    single = isinstance(estimators, str)
    listed = list(estimators) if isinstance(estimators, Iterable) and not single else [estimators]
    if not listed:
        raise InputError("estimators is empty. Name at least one, such as 'mm'.")
    return list(dict.fromkeys(check_choice("estimators", name, ESTIMATORS) for name in listed))


class Spreads:
    """Standard deviations among the regular rows, in which changes of coefficients are measured."""

    def __init__(self, design: Design, y: Floats, regular: Flags) -> None:
        weights = design.units.masses
        self._weights = np.ones(len(y)) if weights is None else weights
        self._design, self._y, self._regular = design, y, regular
        values = np.column_stack([design.x, y])
        self._means, spreads = _moments(values[regular], self._weights[regular])
        self._spreads = np.where(spreads > 0, spreads, _moments(values, self._weights)[1])
        counts = np.ones(len(y)) if design.counts is None else design.counts
        clusters = design.units.cluster_numbers
        squares = (
            self._weights**2 / counts
            if clusters is None
            else np.bincount(clusters, self._weights) ** 2
        )
        effective = self._weights.sum() ** 2 / squares.sum()
        # Three standard errors of a mean, in standard deviations.
        self.chance_in_level = 3 / math.sqrt(effective)

    def shifts(self, changes: Floats) -> Floats:
        """For a slope, the standardised change; for the intercept, that of the central fit."""
        shifts = changes * self._spreads[:-1]
        if self._design.spec.intercept:
            shifts[..., 0] = changes @ self._means[:-1]
        return np.asarray(shifts / self._spreads[-1])

    def pulls(self, cleaned: Floats) -> Floats:
        """For each outlier, the shifts in least squares if it alone joined the regular rows."""
        design, regular, weights = self._design, self._regular, self._weights
        back = np.diag(1 / np.where(self._spreads[:-1] > 0, self._spreads[:-1], 1))
        if design.spec.intercept:
            back[0] = -self._means[:-1] * back.diagonal()
            back[0, 0] = 1
        inside, outside = design.x[regular] @ back, design.x[~regular] @ back
        directions = outside @ np.linalg.pinv(
            (inside.T * weights[regular]) @ inside, hermitian=True
        )
        residuals = self._y[~regular] - design.x[~regular] @ cleaned
        sizes = residuals / (1 / weights[~regular] + np.sum(directions * outside, axis=1))
        return self.shifts(directions * sizes[:, None] @ back.T)


def _moments(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Means and standard deviations, which are exactly zero for a constant column."""
    shifted = values - values[0]
    means = np.average(shifted, axis=0, weights=weights)
    return values[0] + means, np.sqrt(np.average((shifted - means) ** 2, axis=0, weights=weights))


def _culprits(outliers: pl.DataFrame, pulls: Floats, names: Sequence[str]) -> pl.DataFrame:
    """`pulls` is positive where a row moves least squares away from the robust fits."""
    terms = pl.Series(names).gather(pulls.argmax(axis=1))
    frame = outliers.select(
        pl.exclude("distance", "residual"),
        "distance",
        "residual",
        term=terms,
        shift=pulls.max(axis=1),
    )
    slight = min(SLIGHT_SHIFT, pulls.max(initial=0) / 20)
    return frame.filter(pl.col("shift") > slight).sort(
        "shift", descending=True, maintain_order=True
    )
