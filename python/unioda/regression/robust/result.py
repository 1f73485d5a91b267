"""The result of a robust fit."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from unioda import _core
from unioda.arrays import Floats
from unioda.regression.aliases import Aliases
from unioda.regression.linear import Sample
from unioda.regression.plain import defined, plain_fields
from unioda.regression.reduced import reduce
from unioda.regression.result import Regression
from unioda.regression.robust.cases import Cases
from unioda.regression.robust.errors import inference, uses_formula
from unioda.regression.robust.methods import METHODS, breakdown
from unioda.regression.survey import Survey, tally

_DETAILS = (
    *("exact", "converged", "zero_scale", "scale", "h", "depth", "rank_interval"),
    *("s_estimates", "excluded_rows", "resamples", "seed"),
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RobustRegression(Regression):
    """A `Regression` that also says how it was found.

    Attributes
    ----------
    exact, converged : bool
        Whether it is proven optimal or was computed directly, and whether its iterations settled.
    scale : float
        The scale of the residuals that an M-estimator used.
    zero_scale : bool
        So many residuals are zero that they give no scale. `notes` says what was done.
    h : int
        The cases that a trimmed fit kept.
    depth : int
        The regression depth of the deepest lines, with one predictor.
    rank_interval : tuple of float
        Sen's 95% interval for the Theil-Sen slope, with one predictor and independent cases.
    s_estimates : numpy.ndarray
        The S-estimate that MM started from.
    excluded_rows : tuple of int
        The rows of the data, counted from 0, that the adjusted M-estimator gave no weight.
    resamples, seed : int
    draws : numpy.ndarray
        The coefficients of each bootstrap sample, and NaN where it could not estimate one.

    Examples
    --------
    >>> line = unioda.robust("PID ~ selfLR", "examples/anes96.csv", estimator="huber")
    >>> line.converged, round(line.scale, 1)
    (True, 2.0)
    """

    exact: bool = False
    converged: bool = True
    zero_scale: bool = False
    scale: float | None = None
    h: int | None = None
    depth: int | None = None
    rank_interval: tuple[float, float] | None = None
    s_estimates: Floats | None = None
    excluded_rows: tuple[int, ...] = ()
    resamples: int = 0
    seed: int = 0
    draws: Floats | None = None

    @cached_property
    def coefficients(self) -> pl.DataFrame:
        """After a bootstrap, a p-value is the level at which the interval would reach zero."""
        frame = super().coefficients
        if self.draws is None or self.bounds is None:
            return frame
        rarer = np.minimum((self.draws <= 0).sum(axis=0), (self.draws >= 0).sum(axis=0))
        p_values = np.minimum(1, 2 * (rarer + 1) / (np.isfinite(self.draws).sum(axis=0) + 1))
        p_values[np.isnan(self.bounds[:, 0])] = np.nan
        kept = [name not in self.collinear for name in self.spec.columns]
        return frame.with_columns(pl.Series("p_value", p_values[kept], nan_to_null=True))

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | plain_fields(self, *_DETAILS)


def describe(
    name: str,
    trim: float,
    covariance: str,
    cases: Cases,
    fit: _core.RobustFit,
    runner: _core.Runner,
) -> RobustRegression:
    design, method = cases.design, METHODS[name]
    n, rank = len(cases.y), len(fit.estimable)
    residuals = cases.residuals(fit.coefficients)
    kept = fit.count if method.trims else None
    survey = Survey.of([tally(design.units)]) if design.units.is_complex else None
    aliases = None
    if rank < len(fit.coefficients):
        unweighted = design.with_units(weights=None, clusters=None, strata=None)
        aliases = Aliases.of(reduce([(unweighted, cases.outcome)], runner), fit.estimable)
    with np.errstate(all="ignore"):
        has_errors = uses_formula(name, covariance) and n > rank > 0
        errors = inference(name, cases, fit, covariance, runner) if has_errors else {}
        sizes = np.abs(residuals, out=residuals)
        loss = method.loss.of(sizes, fit, cases.weights)
    return RobustRegression(
        spec=design.spec,
        estimates=np.array(fit.coefficients),
        n=n,
        dropped=design.dropped,
        estimator=name,
        collinear=tuple(np.delete(np.array(design.spec.columns, dtype=object), fit.estimable)),
        aliases=aliases,
        provenance=design.provenance,
        clusters=survey.clusters if survey else None,
        strata=survey.strata if survey else None,
        df_model=rank - design.spec.intercept,
        loss=defined(loss),
        breakdown=breakdown(name, n, rank, kept, trim),
        notes=(
            *design.provenance.notes,
            *_notes(name, cases, fit, sizes),
            *errors.pop("notes", ()),
        ),
        sample=Sample(design, cases.outcome),
        exact=fit.exact,
        converged=fit.converged,
        zero_scale=fit.zero_scale,
        scale=fit.scale or None,
        h=kept,
        depth=None if method.trims else fit.count,
        s_estimates=None if fit.start is None else np.array(fit.start),
        excluded_rows=cases.rows_of(fit.dropped) if fit.dropped else (),
        **errors,
    )


def _notes(name: str, cases: Cases, fit: _core.RobustFit, sizes: Floats) -> Iterator[str]:
    method, n = METHODS[name], len(sizes)
    if method.trims:
        how = "proven optimal" if fit.exact else "the best of a seeded search, not proven optimal"
        yield f"The fit keeps {fit.count or n:,} of {n:,} cases and is {how}."
    if not fit.converged:
        remedy = "Raise iterations=, or compare" if "iterations" in method.options else "Compare"
        yield f"The fit did not converge, so it is approximate. {remedy} it with another estimator."
    if n == len(fit.estimable):
        yield "There are as many coefficients as cases, so the fit passes through them all."
    elif fit.zero_scale and fit.scale:
        yield (
            "Most cases lie exactly on one fit, so the usual scale is zero. The scale is instead "
            f"{fit.scale:.3g}, the error of rounding the outcome to its finest step."
        )
    elif fit.zero_scale:
        remedy = "Keep more cases" if method.trims else "Lower trim="
        cause = "All the cases kept lie exactly on the fit"
        yield (
            f"{cause if method.trims else 'The winsorized outcome is constant'}, so the scale is "
            f"zero and the other cases have no say. {remedy}, or use 'huber'."
        )
    slopes = fit.coefficients[cases.design.spec.intercept :]
    if slopes and not any(slopes):
        yield (
            f"Every slope is zero: {np.mean(sizes <= 1e-9 * sizes.max()):.0%} of the cases lie on "
            "a flat fit. Ties in the outcome cause this, so it does not show that the predictors "
            "are unrelated to it. 'huber' copes better with ties."
        )
