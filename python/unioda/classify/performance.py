"""Every measure of accuracy, derived from one confusion table."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from unioda.arrays import Flags, Floats
from unioda.classify import intervals
from unioda.classify.forecasts import Figures, decision_curve, forecast_figures
from unioda.classify.intervals import LEVEL_MEASURES, WHOLE_MEASURES, FoldError, Interval
from unioda.classify.objectives import (
    ACCURACY,
    ESS,
    F1,
    KAPPA,
    MAE,
    Objective,
    Tables,
    above_chance,
    sensitivities,
)
from unioda.classify.predictions import Predictions
from unioda.classify.roc import Roc, diagnostic_accuracy
from unioda.data.levels import Outcome
from unioda.data.provenance import Provenance
from unioda.errors import quoted
from unioda.interface import public
from unioda.presentable import Presentable
from unioda.regression.linear import Z_95
from unioda.regression.plain import plain_fields

STRENGTHS = (
    (25, "relatively weak"),
    (50, "moderate"),
    (75, "relatively strong"),
    (90, "strong"),
    (np.inf, "very strong"),
)


@dataclass(frozen=True, eq=False, repr=False)
class Performance(Presentable):
    """The accuracy of some predictions: their confusion table, and the measures derived from it. A
    measure that is undefined is None.

    Attributes
    ----------
    levels, values : tuple
        The levels, and their places on the scale if they have an order.
    confusion : array
        Rows are actual levels and columns predicted ones. With weights it holds their sums.
    cases : array or None
        With weights, the same table in cases. `unweighted` is the whole result in cases.
    correct, totals, sensitivity, predictive_value : sequence
        One value for each level. The last two are percentages.
    ess, esp, d, strength
        The measures of univariate optimal discriminant analysis (UniODA). ESS, the effect strength
        for sensitivity, is the levels' mean sensitivity scaled so that guessing scores 0 and
        perfection 100. ESP is the same for predictive values. D is the distance from a perfect
        model, and `strength` puts ESS in words.
    accuracy, mae, kappa, ends : float
        The percentage correct, the mean absolute error, quadratic kappa, and the percentage
        correct among `end_levels`.
    f1 : float or None
        For two levels, the harmonic mean of the second level's sensitivity and predictive value,
        from 0 to 1.
    ess_interval, f1_interval : Interval or None
        The 95% limits of ESS and F1. Training rows have none, since the rule was chosen to suit
        them.
    intervals : polars.DataFrame or None
        The `measure`, `level`, `estimate`, `lower` and `upper` of every figure.
    brier, calibration_slope, observed_expected : Interval, dict or None
        From the method `evaluate` of a result that gives probabilities, and otherwise None. They
        are the mean squared error of the probabilities, the slope of the outcome on their log odds,
        and the observed cases over the expected. With more than two levels, each is a mapping from
        a level to the figure for "this level or above".
    net_benefit : polars.DataFrame or None
        The decision curve. For each `level` and `threshold` probability, it has the `net_benefit`
        of acting on the probabilities, and that of the `rule` and of `treat_all`.
    shift : float or None
        From the method `evaluate`: the population stability index of the scores against those of
        the training rows. Below 0.1 is usually read as little change, and above 0.25 as much.
    dropped : int
        Cases left out for a missing value, where no `Analysis` counts them.
    provenance : Provenance or None
        From `evaluate`: the cases lost by variable, and the labels of the variables.
    notes : tuple of str
        Cautions about these figures, such as why ESS is undefined.

    Examples
    --------
    >>> result = unioda.evaluate([0] * 50 + [1] * 50, [0] * 40 + [1] * 55 + [0] * 5)
    >>> result.ess, round(result.ess_interval.lower), round(result.ess_interval.upper)
    (70.0, 53, 80)
    """

    levels: tuple[Any, ...]
    values: tuple[float, ...]
    confusion: Floats
    cases: Floats | None = None
    dropped: int = 0
    provenance: Provenance | None = None
    predictions: Predictions | None = None
    """The individual predictions, from which the confidence intervals are computed. None for
    training rows and for a result loaded from a file."""
    training: "Performance | None" = None
    """The rule's accuracy on its training rows, if this performance comes from cross-validation of
    those same rows. Otherwise None."""
    leaves: int | None = None
    """The number of leaves if the predictions come from a tree, and otherwise None. The measure `d`
    uses it in place of the number of levels."""
    chose_order: bool = False
    """Whether these are training rows on which the search chose the order of three or more levels,
    or a level for each category. Folds may choose otherwise, which widens their intervals."""
    corrected: bool = False
    """Whether this is a held-out table that is corrected for optimism."""
    _limits: Floats | None = None
    """The stored value of `limits` in a result loaded from a file, which has no predictions to
    compute them from."""
    _f1_limits: tuple[float, float] | None = None
    """The `f1_limits` of a loaded result."""

    @classmethod
    def of(cls, outcome: Outcome, confusion: Floats, cases: Floats | None, **more: Any) -> Self:
        """Builds a `Performance` from a confusion table over the levels of `outcome`. With weights,
        `cases` is the same table in counts of cases, and without weights it is None."""
        values = tuple(outcome.values.tolist()) if outcome.ordered else ()
        return cls(outcome.levels, values, confusion, cases, **more)

    @classmethod
    def of_predictions(cls, outcome: Outcome, predictions: Predictions, /, **more: Any) -> Self:
        """Builds a `Performance` from the confusion table of some predictions. To get confidence
        intervals, pass the predictions again as the keyword `predictions`. Do that only for rows
        that the rule has not seen."""
        weights, cases, *_ = predictions.tables(outcome.values)
        return cls.of(
            outcome, weights, None if predictions.units.weights is None else cases, **more
        )

    @property
    def tables(self) -> Tables:
        return Tables(
            self.confusion, self.confusion if self.cases is None else self.cases, self.values
        )

    def measure(self, objective: Objective) -> float | None:
        """The value of an objective, or None if it is undefined for this table."""
        return (
            _known(objective.of(self.tables)) if self.values or not objective.needs_order else None
        )

    @property
    def _basis(self) -> Predictions:
        """One prediction for each case, from which the intervals take their sampling error."""
        assert self.predictions is not None
        return self.predictions.first_round

    @cached_property
    def _ess_limits(self) -> Floats:
        """The ordinary 95% limits of ESS. It needs no correction for optimism, so its sampling
        error is that of the mean over all the repeats."""
        assert self.predictions is not None
        pooled = self.predictions.collapsed
        return intervals.ess_limits(pooled, intervals.sensitivity_limits(pooled, self.tables))

    def _fold_error(self, training: "Performance") -> FoldError:
        """Returns the error that these figures have for coming from folds of the `training` rows.
        It is greater where folds can differ in the rule's form, and for leave-one-out, which has no
        correction and no repeats."""
        is_unsteady = training.chose_order or self.leaves is not None or not self.corrected
        share = intervals.UNSTEADY_SHARE if is_unsteady else intervals.STEADY_SHARE
        return FoldError(self._ess_limits[0], training.ess or 0, share, is_capped=self.corrected)

    @property
    def figures(self) -> Floats:
        """The value of every measure as one array, in the order of the rows of `intervals`. An
        undefined measure is NaN."""
        names = WHOLE_MEASURES + LEVEL_MEASURES
        return np.hstack([np.array(getattr(self, name), np.float64) for name in names])

    @cached_property
    def limits(self) -> Floats | None:
        """The lower and upper 95% limits of every measure, in the order of the rows of `intervals`,
        with NaN for an undefined limit. None if this performance has no intervals."""
        if self.predictions is None:
            return self._limits
        limits = np.vstack([self._ess_limits, intervals.limits(self._basis.collapsed, self.tables)])
        names = [*WHOLE_MEASURES, *(name for name in LEVEL_MEASURES for _ in self.levels)]
        if self.training:
            error = self._fold_error(self.training)
            limits = error.added_to(limits, names, self.figures, self.training.figures)
        mae = names.index("mae")
        # No error can exceed the distance between the ends of the scale.
        limits[mae] = np.minimum(limits[mae], np.ptp(self.values or [0]))
        return limits

    def lead_over(self, rival: "Performance", objective: Objective) -> Interval | None:
        """Returns by how much these held-out predictions beat a rival's predictions for the same
        cases, in the given objective and with a 95% interval.

        Above 0 is better, also for an error. The interval allows for overfitting in these folds,
        and not in the rival's. None if the objective is undefined on those cases.
        """
        estimate = objective.sign * (objective.of(self.tables) - objective.of(rival.tables))
        if not np.isfinite(estimate):
            return None
        estimate = round(float(estimate), 12) + 0.0
        sides = [(side._basis.predicted, side.tables) for side in (self, rival)]
        margin = self._basis.margin_of(objective, sides)
        if objective.name == ESS.name:
            # Two rules may agree on all of a rare level's few cases, which then show no error at
            # all. So each level gets half a case each way, after Agresti and Min.
            one_case = 100 / (len(self.levels) - 1) / self.unweighted.totals
            margin = np.hypot(margin, Z_95 * np.linalg.norm(one_case))
        limits = estimate + intervals.SIDES * margin
        if self.training:
            rival_trained = (rival.training or rival).tables
            trained = objective.of(self.training.tables) - objective.of(rival_trained)
            error = self._fold_error(self.training)
            limits = error.added_to(limits, ["gain"], estimate, objective.sign * trained)[0]
        return Interval(estimate, *limits.tolist())

    @property
    def ess_interval(self) -> Interval | None:
        if self.limits is None or self.ess is None:
            return None
        return Interval(self.ess, *self.limits[0].tolist())

    @cached_property
    def f1_limits(self) -> tuple[float, float] | None:
        if self.predictions is None or self.f1 is None:
            return self._f1_limits
        limits = intervals.f1_limits(self._basis.collapsed, self.tables)
        if training := self.training:
            limits = self._fold_error(training).added_to(limits, ["f1"], self.f1, training.f1)[0]
        return tuple(limits.tolist()) if np.isfinite(limits).all() else None

    @property
    def f1_interval(self) -> Interval | None:
        return None if self.f1 is None or not self.f1_limits else Interval(self.f1, *self.f1_limits)

    @property
    def intervals(self) -> pl.DataFrame | None:
        if self.limits is None:
            return None
        rows = [(name, None) for name in WHOLE_MEASURES]
        rows += [(name, level) for name in LEVEL_MEASURES for level in self.levels]
        names, levels = zip(*rows, strict=True)
        figures = self.figures, *self.limits.T
        columns = zip(("estimate", "lower", "upper"), figures, strict=True)
        return pl.DataFrame(
            [
                pl.Series("measure", names),
                pl.Series("level", levels, strict=False),
                *(pl.Series(name, values, nan_to_null=True) for name, values in columns),
            ]
        )

    @public
    def roc(self) -> Roc:
        """Returns the diagnostic accuracy at each cut between levels: sensitivity, specificity,
        predictive values and likelihood ratios, with the area under the ROC curve if there are
        scores.

        Returns
        -------
        Roc

        Examples
        --------
        >>> result = unioda.evaluate([0, 0, 1, 0, 1, 1], [1, 2, 3, 4, 5, 6], cutpoints=2.5)
        >>> round(result.roc().auc, 3)
        0.889
        """
        basis = getattr(self, "description", "the given rows")
        return diagnostic_accuracy(self, basis, self.training)

    @property
    def event_levels(self) -> pl.Series:
        """The level of each event that has figures of its own. An event is "this level or above"
        or, if more than two levels have no order, one level alone."""
        return pl.Series("level", self.levels[self._has_order :], strict=False)

    @property
    def _has_order(self) -> bool:
        return bool(self.values) or len(self.levels) == 2

    @cached_property
    def forecast_figures(self) -> Figures:
        """The figures of the predicted probabilities, which are empty if there are none."""
        if self.predictions is None or self.predictions.chances is None:
            return {}
        figures = forecast_figures(self.predictions, self._has_order)
        # The folds' models share their training rows, for which these intervals do not allow.
        return {
            name: rows * [1, np.nan, np.nan] if self.training else rows
            for name, rows in figures.items()
        }

    def _by_event(self, measure: str) -> Interval | dict[Any, Interval | None] | None:
        if (rows := self.forecast_figures.get(measure)) is None:
            return None
        each = [Interval(*row.tolist()) if np.isfinite(row).all() else None for row in rows]
        return each[0] if len(each) == 1 else dict(zip(self.event_levels, each, strict=True))

    brier = property(lambda self: self._by_event("brier"))
    calibration_slope = property(lambda self: self._by_event("calibration_slope"))
    observed_expected = property(lambda self: self._by_event("observed_expected"))

    @cached_property
    def net_benefit(self) -> pl.DataFrame | None:
        if self.predictions is None or self.predictions.chances is None:
            return None
        return decision_curve(self.predictions, self._has_order, self.event_levels)

    @property
    def shift(self) -> float | None:
        return None

    def key_figures(self, roc: Roc | None) -> Figures:
        """Returns the figures by which a validation is reported: ESS and accuracy, those of `roc`,
        and those of any probabilities."""
        limits = np.full((2, 2), np.nan) if self.limits is None else self.limits
        rows = np.column_stack([self.figures[:2], limits[:2]])
        figures = {"ess": rows[:1], "accuracy": rows[1:]}
        return figures | (roc.figures if roc else {}) | self.forecast_figures

    def as_test_for(self, positive: Flags) -> Self:
        """Returns this performance collapsed to two levels, False and True, as for a diagnostic
        test. `positive` flags the original levels that count as True."""
        sides = np.array([~positive, positive], np.float64)
        predictions = None
        if self.predictions is not None:
            entries = self._basis.collapsed
            actual, predicted = positive.astype(np.uint16)[[entries.actual, entries.predicted],]
            predictions = replace(entries, actual=actual, predicted=predicted)
        return replace(
            self,
            levels=(False, True),
            values=(),
            confusion=sides @ self.confusion @ sides.T,
            cases=None if self.cases is None else sides @ self.cases @ sides.T,
            predictions=predictions,
            training=self.training and self.training.as_test_for(positive),
        )

    @property
    def unweighted(self) -> "Performance":
        return self if self.cases is None else Performance(self.levels, self.values, self.cases)

    @property
    def correct(self) -> Floats:
        return self.confusion.diagonal()

    @property
    def totals(self) -> Floats:
        totals: Floats = self.confusion.sum(axis=1)
        return totals

    @property
    def sensitivity(self) -> tuple[float | None, ...]:
        """The percentage of each level's members that were classified correctly."""
        return tuple(map(_known, sensitivities(self.confusion)))

    @property
    def predictive_value(self) -> tuple[float | None, ...]:
        """The percentage of the predictions of each level that were right."""
        return tuple(map(_known, sensitivities(self.confusion.T)))

    @property
    def accuracy(self) -> float:
        return float(ACCURACY.of(self.tables))

    @property
    def ess(self) -> float | None:
        """The effect strength for sensitivity (ESS): the levels' mean sensitivity, on a scale where
        chance is 0 and perfection is 100."""
        return self.measure(ESS)

    @property
    def esp(self) -> float | None:
        """The effect strength for predictive value (ESP): the levels' mean predictive value, on a
        scale where chance is 0 and perfection is 100."""
        return _known(above_chance(sensitivities(self.confusion.T)))

    @property
    def d(self) -> float | None:
        """The distance statistic D: how many more effects of this strength a perfect model would
        need. It is 100 * k / ESS - k for k levels, or k leaves of a tree, and None unless ESS is
        above 0."""
        strata = self.leaves or len(self.levels)
        return 100 * strata / ess - strata if (ess := self.ess) and ess > 0 else None

    @property
    def strength(self) -> str | None:
        """Yarnold and Soltysik's label for the size of `ess`, from "relatively weak" to "very
        strong". None if `ess` is undefined."""
        ess = self.ess
        return None if ess is None else next(name for below, name in STRENGTHS if ess < below)

    @property
    def mae(self) -> float | None:
        return self.measure(MAE)

    @property
    def kappa(self) -> float | None:
        """Cohen's kappa with quadratic weights."""
        return self.measure(KAPPA)

    @property
    def f1(self) -> float | None:
        return self.measure(F1) if len(self.levels) == 2 else None

    @property
    def end_levels(self) -> tuple[Any, ...]:
        """The levels at the two ends of the outcome's scale: the lowest three tenths of the levels
        and the highest three tenths, and at least one level at each end."""
        each_side = max(1, 3 * len(self.levels) // 10)
        return self.levels[:each_side] + self.levels[each_side:][-each_side:]

    @property
    def ends(self) -> float | None:
        """The percentage classified correctly among the members of `end_levels`."""
        end_levels = set(self.end_levels)
        at_end = np.array([level in end_levels for level in self.levels])
        total = self.totals[at_end].sum()
        return float(100 * self.correct[at_end].sum() / total) if total and self.values else None

    @property
    def notes(self) -> tuple[str, ...]:
        absent = [level for level, total in zip(self.levels, self.totals, strict=True) if not total]
        if not absent:
            return ()
        return (f"ESS is undefined: a level without rows has no sensitivity ({quoted(absent)}).",)

    def to_dict(self) -> dict[str, Any]:
        tables = ("levels", "values", "confusion", "cases", "sensitivity", "predictive_value")
        measures = ("accuracy", "ess", "esp", "d", "strength", "kappa", "mae", "ends", "dropped")
        limits = ("ess_interval", "f1_interval", "intervals")
        return plain_fields(self, *tables, *measures, "f1", *limits, "notes")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Validation(Performance):
    """The accuracy of a fitted rule on rows that it has not seen, estimated by cross-validation or
    from hold-out data.

    From folds, the table is the training table less the optimism that the folds show (Burman's
    corrected cross-validation), and its ESS is that of the pooled folds. Leave-one-out and a
    hold-out sample are counted as they are.

    Attributes
    ----------
    method : str
        "folds", "loo", "given" (your splits), "holdout" (your rows) or "split" (one tenth).
    folds, repeats, description
        The number of folds, how often they were repeated, and the method in words.
    clustered : bool
        Whether the rows came in clusters.
    unseen : int
        Predictions made for a category that their fold had not seen.
    corrected : bool
        Whether the table is corrected for optimism. Those of models saved before 0.3.0 are not.
    pooled : Performance or None
        The folds' own predictions in one table, with repeats averaged. None for a loaded result.
    fisher_p : float or None
        The one-sided exact test of a two-class hold-out table of independent, unweighted cases.

    Examples
    --------
    >>> unioda.oda("selfLR", "vote", data="examples/anes96.csv").validation.description
    'stratified 10-fold, repeated 10 times'
    """

    method: str
    folds: int = 1
    repeats: int = 1
    clustered: bool = False
    unseen: int = 0
    fisher_p: float | None = None

    @property
    def pooled(self) -> Performance | None:
        if self.predictions is None:
            return None
        weights, cases, *_ = self.predictions.tables(self.values, len(self.levels))
        return Performance(self.levels, self.values, weights, None if self.cases is None else cases)

    @property
    def description(self) -> str:
        return describe_validation(self.method, self.folds, self.repeats, clustered=self.clustered)

    def to_dict(self) -> dict[str, Any]:
        names = ("method", "folds", "repeats", "clustered", "unseen", "fisher_p", "corrected")
        return super().to_dict() | plain_fields(self, *names)


def describe_validation(
    method: str, folds: int = 1, repeats: int = 1, *, clustered: bool = False
) -> str:
    """A method of validation in words, such as "stratified 10-fold, repeated 10 times"."""
    again = f", repeated {repeats} times" if repeats > 1 else ""
    return {
        "folds": (f"{folds}-fold by cluster" if clustered else f"stratified {folds}-fold") + again,
        "loo": "leave-one-cluster-out" if clustered else "leave-one-out",
        "given": "one given split" if folds == 1 else f"{folds} given splits",
        "holdout": "a hold-out sample",
        "split": f"one held-out tenth of the {'clusters' if clustered else 'rows'}",
    }[method]


def _known(figure: Any) -> float | None:
    return float(figure) if np.isfinite(figure) else None
