"""Intervals for the accuracy of predictions, and for the lead of one set over another."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from unioda.arrays import Codes, Floats
from unioda.classify import measures
from unioda.classify.objectives import KAPPA, MAE, Objective, Tables
from unioda.classify.predictions import Predictions, Spread
from unioda.regression.linear import Z_95

WHOLE_MEASURES = ("ess", "accuracy", "mae", "kappa")
LEVEL_MEASURES = ("sensitivity", "predictive_value")


WIDENING = 1.2
"""How much wider than an ordinary interval one from folds is. The correction for optimism is itself
an estimate, and folds that share their training rows do not err independently."""
OPTIMISM_SHARE = 0.25
"""The part of its optimism by which the upper limit of ESS rises, in place of `WIDENING`. The
folds' rules saw fewer cases than the final one, and lose most where there is much to overfit."""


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
    size = len(tables.weights)
    hits, levels = np.eye(size, dtype=np.bool_), np.arange(size)
    sensitivity = sensitivities(predictions, tables)
    predictive = 100 * predictions.table_shares(tables, hits, levels, size)
    accuracy = 100 * predictions.table_shares(tables, hits, 0, 1)[0, 1:]
    ordered = [np.full(2, np.nan)] * 2
    if len(tables.values):
        ordered = [_mae_limits(predictions, tables), _kappa_limits(predictions, tables)]
    ess = ess_limits(predictions, sensitivity)
    return np.vstack([ess, accuracy, *ordered, sensitivity[:, 1:], predictive[:, 1:]])


def sensitivities(predictions: Predictions, tables: Tables) -> Floats:
    """A row for each level, with its sensitivity in percent and the two limits of that."""
    size = len(tables.weights)
    hits, actual = np.eye(size, dtype=np.bool_), np.arange(size)[:, None]
    return 100 * predictions.table_shares(tables, hits, actual, size)


def raised(limits: Floats, estimate: float, least: float) -> Floats:
    """The limits, with the upper one measured from `least` if the estimate lies below that."""
    return np.array([limits[0], limits[1] + max(least - estimate, 0)])


def for_optimised_ess(limits: Floats, estimate: float, training: float) -> Floats:
    """The limits of a held-out ESS, for a rule that reached `training` on the same rows.

    On noise, leaving cases out turns a rule against them, so that folds fall below chance where
    the final rule does not. The upper limit is therefore never measured from below chance. There
    the folds also err together, so the lower limit is widened if that brings it down to chance.
    """
    widened = estimate - WIDENING * (estimate - limits[0])
    limits = np.array([widened if widened <= 0 else limits[0], limits[1]])
    least = max(estimate + OPTIMISM_SHARE * (training - estimate), min(training, 0))
    return np.clip(raised(limits, estimate, least), -100, 100)


def extended_to_training(limits: Floats, estimates: Any, training: Any) -> Floats:
    """For figures without a correction for optimism: the limit on the side of the training figure
    moves out by the gap between the two. The limits are along the last axis."""
    with np.errstate(invalid="ignore"):
        gap = np.nan_to_num(np.subtract(training, estimates), posinf=0, neginf=0)
    extended: Floats = limits + np.stack([np.minimum(gap, 0), np.maximum(gap, 0)], axis=-1)
    return extended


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
        # Where each level is all hit or all missed, both figures are rounding error.
        reach *= joint / apart if apart > 1e-12 else 1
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


def lead(objective: Objective, sides: list[tuple[Predictions, Tables]]) -> Interval | None:
    """How much better the first of two sets of predictions for the same cases does, if defined."""
    (predictions, first), (_, second) = sides
    estimate = objective.sign * (objective.of(first) - objective.of(second))
    if not np.isfinite(estimate):
        return None
    spread = _spread(objective, predictions, [(side.predicted, tables) for side, tables in sides])
    estimate = round(float(estimate), 12) + 0.0
    margin = spread.critical * spread.std_error
    return Interval(estimate, estimate - margin, estimate + margin)
