"""The 95% confidence intervals of the measures of accuracy, and the extra width that they need when
the measures come from cross-validation."""

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from unioda.arrays import Floats
from unioda.classify.objectives import KAPPA, MAE, Tables, above_chance
from unioda.classify.predictions import Predictions, wilson

WHOLE_MEASURES = ("ess", "accuracy", "mae", "kappa")
LEVEL_MEASURES = ("sensitivity", "predictive_value")


SIDES = np.array([-1, 1])
"""The directions in which a lower and an upper limit lie from an estimate."""
STEADY_SHARE = 0.5
"""The share by which folds can raise the variance of a figure, if the rule has the same form in
every fold, so that only its coefficients and cuts move. See `FoldError`."""
UNSTEADY_SHARE = 1.0
"""The same for a rule whose form can differ between folds, such as a tree."""
WIDENING, TREE_WIDENING = (round((1 + share) ** 0.5, 1) for share in (STEADY_SHARE, UNSTEADY_SHARE))
"""The factors, 1.2 and 1.4, by which those shares widen an interval. They are applied in full to
figures from folds for which `FoldError` cannot be computed."""
RANGES: dict[str, tuple[float, float]] = {
    **dict.fromkeys(["accuracy", *LEVEL_MEASURES], (0, 100)),
    "ess": (-100, 100),
    "kappa": (-1, 1),
    "mae": (0, np.inf),
    "f1": (0, 1),
    "gain": (-np.inf, np.inf),
}
"""The least and greatest value of each measure."""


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
    """Returns the lower and upper 95% limits of the measures of accuracy other than ESS. There is a
    row for each of the other `WHOLE_MEASURES`, and then for each of `LEVEL_MEASURES` level by
    level. An undefined measure has NaN."""
    size = len(tables.weights)
    hits = np.eye(size, dtype=np.bool_)
    sensitivity = sensitivity_limits(predictions, tables)
    predictive = 100 * predictions.table_shares(tables, hits, np.arange(size), size)
    accuracy = 100 * predictions.table_shares(tables, hits, 0, 1)[0, 1:]
    ordered = [np.full(2, np.nan)] * 2
    if len(tables.values):
        mae = _mae_limits(predictions, tables, 1 - accuracy[0] / 100)
        ordered = [mae, _kappa_limits(predictions, tables)]
    return np.vstack([accuracy, *ordered, sensitivity[:, 1:], predictive[:, 1:]])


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


class FoldError(NamedTuple):
    """The error that held-out figures have beyond their sampling error, when they come from folds
    or resamples of the rule's training rows.

    Each case trains the rules that judge the other cases, and is judged by rules that they trained.
    So the folds err together, most of all where the rule is fitted to noise. Two terms are added to
    the square of an ordinary margin:

    - Lucky folds show too little optimism. So the margin on the worse side grows with the relative
      overfitting rate (Efron and Tibshirani, 1997), taken as if ESS were at its lower limit.
    - Unlucky folds show too much. So the margin on the side of the training figure grows with the
      gap to that figure.
    """

    lower_ess: float
    """The lower limit of the ordinary 95% interval of the held-out ESS."""
    training_ess: float
    share: float = STEADY_SHARE
    """The factor on both terms."""
    is_capped: bool = True
    """Whether the gap may at most double the variance. Leave-one-out has no such cap, since its
    figures are not corrected for optimism."""

    def added_to(self, limits: Any, names: list[str], held_out: Any, trained: Any) -> Floats:
        """Returns 95% limits that allow for this error, with a row for each measure in `names`.
        `limits` are their ordinary limits, `held_out` their estimates, and `trained` their figures
        on the training rows. The name "gain" stands for a difference between two rules."""
        measures = np.array(names)[:, None]
        estimates, training = np.array([held_out, trained], np.float64).reshape(2, -1, 1)
        margins = abs(limits - estimates)
        overfitting = 1 - self.lower_ess / self.training_ess if self.training_ess > 0 else 1
        is_worse_side = np.where(measures == "mae", SIDES > 0, SIDES < 0)
        lucky = self.share * np.fmin(max(overfitting, 0), 1) * is_worse_side * margins**2
        unlucky = self.share * np.fmax(SIDES * (training - estimates), 0) ** 2
        if self.is_capped:
            unlucky = np.minimum(unlucky, UNSTEADY_SHARE * margins**2)
        # On noise, leaving cases out turns a rule against them, so that folds fall below chance
        # where the final rule does not. The upper limit is then at least a margin above chance.
        has_chance_at_zero = np.isin(measures, ["ess", "kappa"]) & (SIDES > 0)
        below_chance = np.fmax(np.minimum(training, 0) - estimates, 0) * has_chance_at_zero
        margins = np.maximum(np.sqrt(margins**2 + lucky + unlucky), margins + below_chance)
        least, most = np.array([RANGES[name] for name in names]).T[..., None]
        return np.asarray(np.clip(estimates + SIDES * margins, least, most))


def extended_to_training(limits: Floats, estimates: Any, training: Any) -> Floats:
    """Widens intervals toward the training figures, for held-out `estimates` that have no
    correction for optimism.

    The limit on the side of the `training` figure moves out by the gap between that figure and the
    estimate. The lower and upper limits lie along the last axis.
    """
    gap = np.subtract(training, estimates)[..., None]
    return np.asarray(limits + SIDES * np.fmax(SIDES * gap, 0))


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
    hits = predictions.actual == predictions.predicted
    by_level, total = predictions.means(hits, predictions.actual)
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


def _mae_limits(predictions: Predictions, tables: Tables, most_missed: float) -> Floats:
    """Returns the 95% limits of the mean absolute error. They are set on the log scale, since
    errors are skewed and cannot be negative. `most_missed` is the upper limit of the share of cases
    that are misclassified, which gives the limit where none was."""
    if not (estimate := MAE.of(tables)):
        return np.array([0, most_missed * np.diff(tables.values).min(initial=np.inf)])
    margin = predictions.margin_of(MAE, [(predictions.predicted, tables)])
    return np.asarray(estimate * np.exp(SIDES * margin / estimate))


def _kappa_limits(predictions: Predictions, tables: Tables) -> Floats:
    """Returns the 95% limits of quadratic kappa. They are set on Fisher's z scale, as those of a
    correlation are."""
    if not abs(estimate := KAPPA.of(tables)) < 1:
        return np.full(2, np.nan)
    margin = predictions.margin_of(KAPPA, [(predictions.predicted, tables)])
    return np.asarray(np.tanh(np.arctanh(estimate) + SIDES * margin / (1 - estimate**2)))
