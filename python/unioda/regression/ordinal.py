"""The proportional-odds logit: its fit, its errors, and a check of its assumption."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from unioda import _core
from unioda.arrays import Floats
from unioda.checks import check_choice
from unioda.data.design import Design
from unioda.data.formula import INTERCEPT
from unioda.data.levels import Outcome
from unioda.errors import InputError, quoted
from unioda.regression.likelihood import Likelihood, at_most
from unioda.regression.plain import defined, number_frame, plain_fields
from unioda.regression.reduced import reduce
from unioda.regression.result import Regression
from unioda.regression.training import Training

MAX_PARAMETERS = 2_000
_CHECK = {"term": pl.String, **dict.fromkeys(["df1", "df2", "f", "p_value"], pl.Float64)}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OrdinalRegression(Regression):
    """A fit of logit P(outcome ≤ level) = threshold − x·slopes, which is `model.regression`.

    The score is x·slopes less the mean threshold. With two levels this is logistic regression,
    and the score is the log odds.

    Attributes
    ----------
    coefficients : polars.DataFrame
        Each slope with its error, test and 95% interval, and as an `odds_ratio` of a higher level
        between `odds_lower` and `odds_upper`.
    thresholds : polars.DataFrame
        The `estimate` and `std_error` of the threshold above each `level` but the last.
    proportional_odds : polars.DataFrame
        For each term, a test of whether its slope is the same at every threshold.
    proportional_odds_p : float
        The least of those p-values times their number. None for two levels.
    separated : tuple of str
        The columns that predict some levels perfectly. They get a prior, and no test.
    log_likelihood, aic, bic : float
        None under weights, clusters or strata.

    Examples
    --------
    >>> model = unioda.fit("PID ~ selfLR", "examples/anes96.csv", estimator="ordinal",
    ...                    permutations=0, validate=None)
    >>> round(model.regression.coefficients["odds_ratio"][0], 1)
    2.6
    """

    thresholds: pl.DataFrame = field(default_factory=pl.DataFrame)
    separated: tuple[str, ...] = ()
    log_likelihood: float | None = None
    likelihood: Likelihood | None = None
    """The training rows and the maximum found on them. None for a loaded model."""
    _proportional_odds: pl.DataFrame | None = None
    """The value of `proportional_odds`, kept for a fit that has no rows to compute it from."""

    @cached_property
    def coefficients(self) -> pl.DataFrame:
        frame = super().coefficients.filter(pl.col("term") != INTERCEPT).drop("std_estimate")
        odds = {"odds_ratio": "estimate", "odds_lower": "lower", "odds_upper": "upper"}
        return frame.with_columns(**{new: pl.col(old).exp() for new, old in odds.items()})

    @cached_property
    def proportional_odds(self) -> pl.DataFrame:
        if self.likelihood is None:
            kept = self._proportional_odds
            return pl.DataFrame([] if kept is None else kept.to_dicts(), _CHECK)
        left_out = {*self.collinear, *self.separated}
        terms = {
            term.name: [j for j in term.columns if self.spec.columns[j] not in left_out]
            for term in self.spec.terms
        }
        return pl.DataFrame(self.likelihood.proportional_odds(terms), _CHECK, orient="row")

    @property
    def proportional_odds_p(self) -> float | None:
        p_values = self.proportional_odds["p_value"].to_list()
        return min(1.0, len(p_values) * min(p_values)) if p_values else None

    @property
    def _score_thresholds(self) -> Floats:
        """The thresholds on the scale of the score."""
        return np.asarray(self.thresholds["estimate"] + self.estimates[0])

    def chances(self, scores: Floats) -> Floats:
        """The probability of each level, with a row for each score."""
        below = at_most(self._score_thresholds, scores)
        return np.diff(below, prepend=0, append=1)

    def standard_cuts(self) -> tuple[list[float], list[int]]:
        """The scores at which the most probable level changes, and that level in each segment."""
        return _core.most_probable(self._score_thresholds.tolist())

    def without_rows(self) -> Self:
        return replace(self, likelihood=None, _proportional_odds=self.proportional_odds)

    def to_dict(self) -> dict[str, Any]:
        names = ("thresholds", "separated", "log_likelihood", "proportional_odds")
        return super().to_dict() | plain_fields(self, *names)


def _thresholds(levels: Any, estimates: Floats, errors: Floats) -> pl.DataFrame:
    labels = pl.Series(list(levels), strict=False)
    return number_frame({"level": labels, "estimate": estimates, "std_error": errors})


def ordinal_logit(
    design: Design, outcome: Outcome, covariance: str, runner: _core.Runner
) -> OrdinalRegression:
    """Fits a proportional-odds logit of the outcome's levels to the design."""
    units = design.units
    cuts = len(outcome.levels) - 1
    is_simple = units.weights is None and not units.is_complex
    usual = "CR3" if units.clusters is not None else "classical" if is_simple else "survey"
    kinds = ["auto", usual, "survey"] + ([] if units.is_complex else ["classical"])
    if check_choice("covariance", covariance, dict.fromkeys(kinds)) == "auto":
        covariance = usual
    _check_design(design, cuts)
    training = Training.of(outcome, units)
    training = replace(training, weights=training.weights * design.n / training.masses.sum())
    maximum = _core.ordinal_fit(runner, design.x, training)
    likelihood = Likelihood(design, training, maximum)
    errors, dfs = likelihood.errors(covariance, runner)
    names = np.array(design.spec.columns, dtype=object)
    kept = [0, *likelihood.kept]
    errors[cuts:][maximum["separated"]] = np.nan
    aliases = None
    if len(kept) < len(names):
        plain = design.with_units(weights=None, clusters=None, strata=None)
        aliases = reduce([(plain, outcome.values[outcome.codes])], runner).aliases(kept)
    deviance = -2 * maximum["log_likelihood"] if is_simple else np.nan
    size = len(likelihood.inverse)
    survey = likelihood.survey
    fit = OrdinalRegression(
        spec=design.spec,
        estimates=np.append(-maximum["thresholds"].mean(), maximum["slopes"][1:]),
        n=design.n,
        dropped=design.dropped,
        provenance=design.provenance,
        clusters=survey.clusters if survey else None,
        strata=survey.strata if survey else None,
        estimator="ordinal",
        collinear=tuple(np.delete(names, kept)),
        aliases=aliases,
        std_errors=errors[cuts:],
        dfs=None if dfs is None else dfs[cuts:],
        covariance=covariance,
        df_model=len(kept) - 1,
        df_residual=max(likelihood.df, 0),
        aic=defined(deviance + 2 * size),
        bic=defined(deviance + np.log(design.n) * size),
        log_likelihood=defined(-deviance / 2),
        thresholds=_thresholds(outcome.levels[:-1], maximum["thresholds"], errors[:cuts]),
        separated=tuple(names[maximum["separated"]]),
        likelihood=likelihood,
    )
    return replace(fit, notes=(*design.provenance.notes, *_notes(fit, likelihood)))


def _check_design(design: Design, cuts: int) -> None:
    if not design.spec.intercept:
        raise InputError(
            "The thresholds of an ordinal logit are its intercepts, so the formula cannot leave "
            "the intercept out. Remove the - 1 or the 0."
        )
    if (size := cuts + design.x.shape[1] - 1) > MAX_PARAMETERS:
        raise InputError(
            f"This ordinal logit has {size:,} slopes and thresholds, and the limit is "
            f"{MAX_PARAMETERS:,}. Use fewer terms, or merge levels."
        )


def _notes(fit: OrdinalRegression, likelihood: Likelihood) -> Iterator[str]:
    if fit.separated:
        yield (
            f"Separation: alone or together, these columns predict some levels perfectly, so their "
            f"slopes have no finite estimate: {quoted(fit.separated)}. A weak normal prior holds "
            "them back, and they get no error or p-value. Merge rare categories or levels."
        )
    if likelihood.survey and likelihood.survey.lonely:
        yield (
            f"Strata with a single sampling unit: {likelihood.survey.lonely:,}. That tends to "
            "overstate the errors. Merge similar strata."
        )
