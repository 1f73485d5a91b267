"""Intervals for the accuracy of predictions, and for the lead of one set over another."""

from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from unioda.arrays import Codes, Floats
from unioda.classify import measures
from unioda.classify.objectives import KAPPA, MAE, Objective, Tables
from unioda.classify.predictions import Predictions, Spread
from unioda.regression.linear import Z_95

WHOLE_MEASURES = ("ess", "accuracy", "mae", "kappa")
LEVEL_MEASURES = ("sensitivity", "predictive_value")


class Allowance(NamedTuple):
    """What an interval gains when its folds or resamples share their training rows.

    It is to cover the figure of the rule that was fitted to all the rows, while the estimate is a
    mean over other rules. The numbers come from simulation: see docs/calibration.md.
    """

    pull: float
    """The limit on the side of the training figure moves this share of the way to it. A level's
    sensitivity follows its own cuts, so there the training figure says much."""
    most: float = np.inf
    """The most that it moves, in half-widths. A larger gap is mere overfitting."""
    near_chance: tuple[float, float] = (0.0, 0.0)
    """The shares by which the lower and the upper limit move further out for an estimate near 0.
    On noise, the luck of one fold is the luck of the others too."""
    flattery: float = 0.0
    """The half-widths of the gap that are put down to overfitting, for each half-width by which
    training ESS exceeds held-out ESS. It is negative for an error."""
    stretch: float = 1.0
    """A factor on both sides."""

    def widen(self, estimates: Any, limits: Floats, training: Any, overfit: float = 0) -> Floats:
        """`limits` has a lower and an upper limit along its last axis. `overfit` is the excess of
        training ESS, in half-widths."""
        (lower, upper), gap = np.moveaxis(limits, -1, 0), np.nan_to_num(training - estimates)
        lower, upper = (estimates + self.stretch * (limit - estimates) for limit in (lower, upper))
        half = (upper - lower) / 2
        gap = gap - self.flattery * overfit * half
        with np.errstate(all="ignore"):
            moved = np.copysign(np.fmin(abs(self.pull * gap), self.most * half), gap)
            nearness = np.nan_to_num(np.exp(-np.maximum(estimates, 0) / (1.5 * half)))
        lower, upper = (
            limit + share * nearness * (limit - estimates)
            for limit, share in zip((lower, upper), self.near_chance, strict=True)
        )
        return np.stack([lower + np.minimum(moved, 0), upper + np.maximum(moved, 0)], axis=-1)


LEAD = Allowance(0.35, 0.8, (0.5, 0.3))
ALLOWANCES = {
    "ess": Allowance(0.25, 0.8, (0.45, 0)),
    "accuracy": Allowance(1.4, flattery=0.65),
    "mae": Allowance(1.4, flattery=-0.6),
    "kappa": Allowance(0.5, 1.0, (0.6, 0.35)),
    "sensitivity": Allowance(1.9),
    "predictive_value": Allowance(0.6, 1.0),
}
ONE_LEFT_OUT = 1.3
"""The stretch for leave-one-out, which has no repeats to average its luck."""
RANGES = {"ess": (-100, 100), "mae": (0, np.inf), "kappa": (-1, 1)}
"""The other measures are percentages."""


@dataclass(frozen=True)
class Interval:
    """An estimate with its 95% interval.

    Attributes
    ----------
    estimate, lower, upper : float
        The estimate and its limits.
    """

    estimate: float
    lower: float
    upper: float

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def limits(predictions: Predictions, tables: Tables) -> Floats:
    """The lower and upper limit of each of `WHOLE_MEASURES`, and then of each of `LEVEL_MEASURES`
    level by level. They are NaN for a measure that is undefined."""
    size, hits = len(tables.weights), predictions.actual == predictions.predicted
    sensitivity = 100 * predictions.shares(hits, predictions.actual, size)
    predictive = 100 * predictions.shares(hits, predictions.predicted, size)
    accuracy = 100 * predictions.shares(hits, np.zeros(len(hits), np.int64), 1)[0, 1:]
    ordered = [np.full(2, np.nan)] * 2
    if len(tables.values):
        ordered = [_mae_limits(predictions, tables), _kappa_limits(predictions, tables)]
    ess = ess_limits(predictions, sensitivity)
    return np.vstack([ess, accuracy, *ordered, sensitivity[:, 1:], predictive[:, 1:]])


def ess_limits(predictions: Predictions, sensitivity: Floats) -> Floats:
    """From each level's sensitivity and its limits, added in squares as Newcombe adds them. That
    stays honest for a rare level whose cases are all hit or all missed."""
    reach: Floats = np.sqrt(np.square(sensitivity[:, 1:] - sensitivity[:, :1]).sum(axis=0))
    if not np.isfinite(reach).all():
        return reach
    hits, units, levels = (
        predictions.actual == predictions.predicted,
        predictions.units,
        len(sensitivity),
    )
    joint, apart = predictions.joint_reach(hits, predictions.actual)
    if units.is_complex or units.weights is not None:
        # Levels that share clusters do not err apart, and their sum has more degrees of freedom.
        reach *= joint / apart if apart > 0 else 1
    if units.clusters is not None:
        reach = np.maximum(reach, 100 * joint)
    elif levels > 2 and 0 < (mean := sensitivity[:, 0].mean() / 100) < 1:
        # The skews of many sparse levels would add up, where in their mean they average out.
        pull = (joint / levels) ** 2 / (mean * (1 - mean))
        pooled = np.sqrt(pull * (mean * (1 - mean) + pull / 4)) + pull * (0.5 - mean) * np.array(
            [-1, 1]
        )
        reach = np.maximum(reach, 100 * levels * pooled / (1 + pull))
    estimate = measures.above_chance(sensitivity[:, 0])
    found: Floats = estimate + reach * [-1, 1] / (len(sensitivity) - 1)
    return found


def _mae_limits(predictions: Predictions, tables: Tables) -> Floats:
    """On the scale of logarithms, since errors are skewed and cannot be negative."""
    estimate, spread = MAE.of(tables), _spread(MAE, predictions, [(predictions.predicted, tables)])
    if not estimate:
        hits = np.ones(len(predictions.actual), np.bool_)
        missed = 1 - predictions.shares(hits, np.zeros(len(hits), np.int64), 1)[0, 1]
        return np.array([0, missed * np.diff(tables.values).min(initial=np.inf)])
    found = estimate * np.exp(spread.critical * spread.std_error / estimate * np.array([-1, 1]))
    capped: Floats = np.minimum(found, np.ptp(tables.values))
    return capped


def _kappa_limits(predictions: Predictions, tables: Tables) -> Floats:
    """On Fisher's scale, as for a correlation."""
    estimate = KAPPA.of(tables)
    if not abs(estimate) < 1:
        return np.full(2, np.nan)
    spread = _spread(KAPPA, predictions, [(predictions.predicted, tables)])
    reach = spread.critical * spread.std_error / (1 - estimate**2)
    found: Floats = np.tanh(np.arctanh(estimate) + reach * np.array([-1, 1]))
    return found


def _spread(
    objective: Objective, predictions: Predictions, sides: list[tuple[Codes, Tables]]
) -> Spread:
    """Of the measure of one side's predictions, less that of the second side's if there is one."""
    first, *others = (
        objective.slopes(tables, objective.gains)[predictions.actual, predicted]
        for predicted, tables in sides
    )
    values = first - sum(others)
    if objective.weighs_outcomes and (weights := predictions.units.weights) is not None:
        values = values * (weights if predictions.index is None else weights[predictions.index])
        predictions = replace(predictions, units=replace(predictions.units, weights=None))
    return predictions.total(values, predictions.actual if objective.by_level else None)


def allow_for_few(found: Interval, cases: Floats) -> Interval:
    """Widens a lead in ESS by half a case each way in each level, after Agresti and Min.

    Two rules may agree on all of a rare level's few cases, which then show no error at all.
    """
    one_case = 100 / (len(cases) - 1) / cases
    reach = float(np.hypot(found.upper - found.estimate, Z_95 * np.linalg.norm(one_case)))
    return Interval(found.estimate, found.estimate - reach, found.estimate + reach)


def lead(
    objective: Objective, predictions: Predictions, other: Codes, values: Floats
) -> Interval | None:
    """How much better the predictions do than `other` ones for the same cases, if defined."""
    sides = [
        (own, replace(predictions, predicted=own).tables(values))
        for own in (predictions.predicted, other)
    ]
    estimate = objective.sign * (objective.of(sides[0][1]) - objective.of(sides[1][1]))
    if not np.isfinite(estimate):
        return None
    spread = _spread(objective, predictions, sides)
    estimate, reach = round(float(estimate), 12) + 0.0, spread.critical * spread.std_error
    return Interval(estimate, estimate - reach, estimate + reach)
