"""The 95% confidence intervals of the measures of accuracy, and the extra width that they need when
the measures come from cross-validation."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from unioda.arrays import Flags, Floats
from unioda.classify.objectives import KAPPA, MAE, Tables, above_chance
from unioda.classify.predictions import Predictions, wilson

WHOLE_MEASURES = ("ess", "accuracy", "mae", "kappa")
LEVEL_MEASURES = ("sensitivity", "predictive_value")


SIDES = np.array([-1, 1])
"""The directions in which a lower and an upper limit lie from an estimate."""
WIDENING = 1.2
"""The factor by which a cross-validated interval is wider than an ordinary one. The correction for
optimism is itself an estimate, and folds that share their training rows do not err
independently."""
OPTIMISM_SHARE = 0.25
"""The share of the optimism (training ESS less held-out ESS) that is added to the upper limit of
ESS, in place of `WIDENING`. The folds' rules saw fewer cases than the final rule, and lose most
where there is much to overfit."""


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
    """Returns the lower and upper 95% limits of the measures of accuracy. There is a row for each
    of `WHOLE_MEASURES`, and then for each of `LEVEL_MEASURES` level by level. An undefined measure
    has NaN."""
    size = len(tables.weights)
    hits = np.eye(size, dtype=np.bool_)
    levels = np.arange(size)
    sensitivity = sensitivity_limits(predictions, tables)
    predictive = 100 * predictions.table_shares(tables, hits, levels, size)
    accuracy = 100 * predictions.table_shares(tables, hits, 0, 1)[0, 1:]
    ordered = [np.full(2, np.nan)] * 2
    if len(tables.values):
        ordered = [_mae_limits(predictions, tables), _kappa_limits(predictions, tables)]
    ess = ess_limits(predictions, sensitivity)
    return np.vstack([ess, accuracy, *ordered, sensitivity[:, 1:], predictive[:, 1:]])


def sensitivity_limits(predictions: Predictions, tables: Tables) -> Floats:
    """Returns an array with a row for each level, which holds its sensitivity and the lower and
    upper 95% limits, all in percent."""
    size = len(tables.weights)
    hits = np.eye(size, dtype=np.bool_)
    actual = np.arange(size)[:, None]
    return 100 * predictions.table_shares(tables, hits, actual, size)


def raised(limits: Floats, estimate: float, least: float) -> Floats:
    """Returns an interval's two limits, with the upper one raised by the amount, if any, by which
    `estimate` lies below `least`."""
    return np.array([limits[0], limits[1] + max(least - estimate, 0)])


def for_optimised_ess(limits: Floats, estimate: float, training: float) -> Floats:
    """Adjusts the 95% limits of a held-out ESS `estimate` for the fact that the rule was optimised
    on the same rows, where its ESS was `training`. Returns the new limits.

    On noise, leaving cases out turns a rule against them, so that folds fall below chance where
    the final rule does not. The upper limit is therefore never measured from below chance. There
    the folds also err together, so the lower limit is widened if that brings it down to chance.
    """
    widened = estimate - WIDENING * (estimate - limits[0])
    limits = np.array([widened if widened <= 0 else limits[0], limits[1]])
    least = max(estimate + OPTIMISM_SHARE * (training - estimate), min(training, 0))
    return np.clip(raised(limits, estimate, least), -100, 100)


def extended_to_training(limits: Floats, estimates: Any, training: Any) -> Floats:
    """Widens intervals toward the training figures, for held-out `estimates` that have no
    correction for optimism.

    The limit on the side of the `training` figure moves out by the gap between that figure and the
    estimate. The lower and upper limits lie along the last axis.
    """
    with np.errstate(invalid="ignore"):
        gap = np.nan_to_num(np.subtract(training, estimates), posinf=0, neginf=0)
    extended: Floats = limits + np.stack([np.minimum(gap, 0), np.maximum(gap, 0)], axis=-1)
    return extended


def ess_limits(predictions: Predictions, sensitivity: Floats) -> Floats:
    """Returns the 95% limits of ESS, the mean sensitivity scaled so that chance is 0. `sensitivity`
    has a row for each level, with its estimate and two limits in percent.

    The levels' margins are added in squares, as Newcombe adds them. That stays honest for a rare
    level whose cases are all hit or all missed.
    """
    margins = np.sqrt(np.square(sensitivity[:, 1:] - sensitivity[:, :1]).sum(axis=0))
    if not np.isfinite(margins).all():
        return np.full(2, np.nan)
    units = predictions.units
    levels = len(sensitivity)
    by_level, total = predictions.means(_hits(predictions), predictions.actual)
    if units.is_complex or units.weights is not None:
        # Levels that share clusters do not err apart, and their sum has more degrees of freedom.
        # Where each level is all hit or all missed, both figures are rounding error.
        apart = np.linalg.norm(by_level.margin)
        margins *= total.margin / apart if apart > 1e-12 else 1
    if units.clusters is not None:
        margins = np.maximum(margins, 100 * total.margin)
    elif levels > 2 and 0 < (mean := sensitivity[:, 0].mean() / 100) < 1:
        # The skews of many sparse levels would add up, where in their mean they average out.
        of_mean = wilson(mean, mean * (1 - mean), total.margin / levels)
        margins = np.maximum(margins, 100 * levels * abs(of_mean[1:] - mean))
    return np.asarray(above_chance(sensitivity[:, 0]) + margins * SIDES / (levels - 1))


def f1_limits(predictions: Predictions, tables: Tables) -> Floats:
    """The limits of F1, which is 2J / (1 + J) for a plain share J that has Wilson's limits: that of
    true positives among all the cases but the true negatives."""
    true_positive = np.array([[False, False], [False, True]])
    true_negative = np.array([[1, 0], [0, 0]])
    share = predictions.table_shares(tables, true_positive, true_negative, 2)[0, 1:]
    return np.asarray(2 * share / (1 + share))


def _hits(predictions: Predictions) -> Flags:
    return np.asarray(predictions.actual == predictions.predicted)


def _mae_limits(predictions: Predictions, tables: Tables) -> Floats:
    """Returns the 95% limits of the mean absolute error. They are set on the log scale, since
    errors are skewed and cannot be negative."""
    if not (estimate := MAE.of(tables)):
        least_accuracy = predictions.shares(_hits(predictions), None, 1)[0, 1]
        return np.array([0, (1 - least_accuracy) * np.diff(tables.values).min(initial=np.inf)])
    margin = predictions.margin_of(MAE, [(predictions.predicted, tables)])
    return np.asarray(
        np.minimum(estimate * np.exp(SIDES * margin / estimate), np.ptp(tables.values))
    )


def _kappa_limits(predictions: Predictions, tables: Tables) -> Floats:
    """Returns the 95% limits of quadratic kappa. They are set on Fisher's z scale, as those of a
    correlation are."""
    if not abs(estimate := KAPPA.of(tables)) < 1:
        return np.full(2, np.nan)
    margin = predictions.margin_of(KAPPA, [(predictions.predicted, tables)])
    return np.asarray(np.tanh(np.arctanh(estimate) + SIDES * margin / (1 - estimate**2)))
