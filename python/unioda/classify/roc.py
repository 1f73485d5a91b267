"""Diagnostic accuracy: each cut as a test for "this level or above", and the ROC curve."""

import math
from collections.abc import Callable
from dataclasses import astuple, dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from unioda import _core
from unioda.arrays import Floats, Ints
from unioda.classify.intervals import TREE_WIDENING, WHOLE_MEASURES, Interval, raised
from unioda.classify.predictions import Predictions
from unioda.classify.rule import Rule
from unioda.errors import InputError
from unioda.presentable import Presentable
from unioda.regression.plain import number_frame, plain_fields

if TYPE_CHECKING:
    from unioda.classify.performance import Performance

MOST_LEVELS = 100
MEASURES = ("sensitivity", "specificity", "ppv", "npv", "lr_positive", "lr_negative", "auc")

Limits = tuple[float, float, float]
"""An estimate with its lower and upper 95% confidence limits. NaN stands for a figure that is
undefined."""

UNDEFINED: Limits = (math.nan, math.nan, math.nan)


class Ranking(NamedTuple):
    """The ranks of the predictions' scores, sorted so that a higher rank points to a higher outcome
    level."""

    values: Floats
    """The distinct scores, starting with the score that points to the lowest outcome level."""
    ranks: Ints
    """For each prediction, the position of its score in `values`."""


class Area(NamedTuple):
    """An area under the ROC curve (AUC) or a concordance index, with the standard error and
    critical value from which its 95% interval is made."""

    estimate: float
    std_error: float
    critical: float
    perfect_limit: float
    """The lower 95% limit to use if the scores put every pair of cases in order, where the standard
    error is zero."""
    influence: Floats
    """For each prediction, the value from whose spread the standard error comes."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Roc(Presentable):
    """The diagnostic accuracy of some predictions: sensitivity, specificity and related measures at
    each cut between levels, and the ROC curve over all possible cuts.

    Attributes
    ----------
    cuts : polars.DataFrame
        A row for each `level` and `measure`, with the `cut`, the `estimate`, its 95% limits
        `lower` and `upper`, and the `training` figure where the estimate is a held-out one.
        The measures are "sensitivity", "specificity", "ppv" and "npv" in percent, "lr_positive",
        "lr_negative" and "auc". Positive means `level` or above, or `level` alone if the
        levels have no order.
    auc : float or None
        The chance that, of two cases in different levels, the scores put the higher one above.
        Ties count half. For two levels it is the area under the ROC curve, and for more it is
        the concordance index. None without scores that run with the levels.
    auc_interval : Interval or None
        The 95% confidence interval of `auc`.
    auc_std_error : float or None
        The standard error of `auc`, which is DeLong's for two levels in a simple random sample.
    curve : polars.DataFrame
        For each `level`, the `sensitivity` and `specificity` when a score of `threshold`, or
        one further toward that level, counts as positive.
    rule : Rule or None
        The rule that makes the predictions, if they come from one.
    levels : tuple
        The levels, from low to high.
    ordered : bool
        Whether the levels have an order. Two levels always do: the second is the positive one.
    basis : str
        Which rows the estimates come from.
    notes : tuple of str
        Sentences on whatever is left out.

    Examples
    --------
    >>> roc = unioda.oda("selfLR", "vote", data="examples/anes96.csv").roc()
    >>> round(roc.auc, 3)
    0.843
    >>> roc.cuts["measure"].to_list()
    ['sensitivity', 'specificity', 'ppv', 'npv', 'lr_positive', 'lr_negative', 'auc']
    """

    cuts: pl.DataFrame
    auc: float | None
    auc_interval: Interval | None
    auc_std_error: float | None
    rule: Rule | None
    levels: tuple[Any, ...]
    ordered: bool
    basis: str
    notes: tuple[str, ...]
    _predictions: Predictions
    _ranking: Ranking | None
    _first_ranking: Ranking | None
    """The ranking within the first repeat of any folds."""

    def lead_over(self, rival: "Roc", widening: float) -> Interval | None:
        """Returns by how much `auc` exceeds that of a rival's scores for the same cases, or None if
        either has none.

        For two levels in a simple random sample the interval is DeLong's, times `widening`.
        """
        if self.auc is None or rival.auc is None:
            return None
        is_binary = len(self.levels) == 2
        measure: Any = partial(_area, code=1) if is_binary else _concordance
        ours, theirs = (
            measure(x._predictions.first_round, x._first_ranking) for x in (self, rival)
        )
        rows = self._predictions.first_round
        error = rows.means(ours.influence - theirs.influence, rows.actual if is_binary else None)[1]
        margin = widening * ours.critical * math.sqrt(error.variance)
        lead = round(self.auc - rival.auc, 12) + 0.0
        return Interval(lead, lead - margin, lead + margin)

    @cached_property
    def curve(self) -> pl.DataFrame:
        parts = []
        if self._ranking is not None:
            actual = self._predictions.actual
            masses = self._predictions.masses
            for code, level in enumerate(_labels(self.levels)[1:], 1):
                ill, well = (
                    np.bincount(self._ranking.ranks, masses * side, len(self._ranking.values))
                    for side in (actual >= code, actual < code)
                )
                if ill.any() and well.any():
                    points = {
                        "level": level,
                        "threshold": self._ranking.values,
                        "sensitivity": 100 * ill[::-1].cumsum()[::-1] / ill.sum(),
                        "specificity": 100 * (well.cumsum() - well) / well.sum(),
                    }
                    parts.append(pl.DataFrame(points))
        empty = dict.fromkeys(("threshold", "sensitivity", "specificity"), pl.Float64)
        schema: Any = {"level": self.cuts["level"].dtype} | empty
        return pl.concat([pl.DataFrame(schema=schema), *(part.cast(schema) for part in parts)])

    @property
    def figures(self) -> dict[str, Floats]:
        """The estimates and limits in `cuts` by measure, with any concordance index before them."""
        rows = np.column_stack(
            [self.cuts[end].to_numpy() for end in ("estimate", "lower", "upper")]
        )
        by_measure = {name: rows[place :: len(MEASURES)] for place, name in enumerate(MEASURES)}
        if len(self.levels) == 2:
            return by_measure
        whole = astuple(self.auc_interval) if self.auc_interval else (self.auc, None, None)
        return {"concordance": np.array([whole], np.float64)} | by_measure

    def to_dict(self) -> dict[str, Any]:
        """Returns every public attribute except `curve` and `rule`, as a dictionary of plain Python
        values."""
        names = ("levels", "ordered", "basis", "auc", "auc_interval", "auc_std_error", "notes")
        return plain_fields(self, *names) | {"cuts": self.cuts.to_dicts()}


def diagnostic_accuracy(
    performance: "Performance",
    basis: str,
    training: "Performance | None" = None,
    *,
    rule: Rule | None = None,
    fitted_cuts: bool = False,
    fitted_scores: bool = False,
) -> Roc:
    """Computes the diagnostic accuracy (`Roc`) of the predictions that `performance` holds.

    `basis` says in words which rows were predicted. `training` has figures to show beside the
    estimates, and `rule` is the rule that the estimates describe. `fitted_cuts` means that the rule
    was chosen on these same rows, so its figures get no intervals. `fitted_scores` means that the
    scores come from a model, and so, unlike an attribute, differ from fold to fold.
    """
    levels = performance.levels
    if (predictions := performance.predictions) is None:
        raise InputError(
            "roc() needs the rows behind the result, which a loaded or streamed one lacks. "
            "Pass its scores and cuts to evaluate(), and call roc() on that."
        )
    if len(levels) > MOST_LEVELS:
        raise InputError(
            f"roc() takes up to {MOST_LEVELS} levels, and there are {len(levels):,}. Group them."
        )
    ordered = bool(performance.values) or len(levels) == 2
    rule = rule or predictions.rule
    sign = direction_of(rule) if ordered and rule else 0
    has_cuts = bool(sign)
    sign = sign or int(ordered and predictions.chances is not None)
    ranking = _rank(predictions, sign)
    first_round = predictions.first_round
    first_ranking = ranking if first_round is predictions else _rank(first_round, sign)

    def area_with_limits(measure: Callable[..., Area | None]) -> tuple[Limits, float | None]:
        """Returns the area that `measure` computes with its limits, and its standard error. The
        estimate uses every repeat of the folds, and the error only the first."""
        if not (ranking and first_ranking and (area := measure(predictions, ranking))):
            return UNDEFINED, None
        if fitted_cuts and fitted_scores:
            return (area.estimate, math.nan, math.nan), None
        if first_round is not predictions:
            area = (measure(first_round, first_ranking) or area)._replace(estimate=area.estimate)
        if performance.leaves and performance.training:
            area = area._replace(critical=TREE_WIDENING * area.critical)
        # Folds of noise fall below chance, where the final model's scores do not.
        least = 0.5 if fitted_scores and performance.training else 0
        return _area_limits(area, least), area.std_error

    codes = np.arange(len(levels))
    rows = []
    for code in codes[int(ordered) :].tolist():
        positive = codes >= code if ordered else codes == code
        figures = _at_cut(performance.as_test_for(positive))
        if fitted_cuts:
            figures[:, 1:] = np.nan
        trained = [math.nan] * len(MEASURES)
        if training is not None:
            trained[:-1] = _at_cut(training.as_test_for(positive))[:, 0]
        auc, std_error = area_with_limits(partial(_area, code=code))
        cut = _cut_below(rule, code) if rule and has_cuts else None
        for measure, limits, before in zip(MEASURES, [*figures, auc], trained, strict=True):
            rows.append((code, cut, measure, *limits, before))
    places, cut_values, measures, *numbers = zip(*rows, strict=True)
    cuts = number_frame(
        {"level": _labels(levels)[list(places)], "cut": np.array(cut_values, np.float64)}
        | {"measure": measures}
        | dict(zip(("estimate", "lower", "upper", "training"), np.array(numbers), strict=True))
    )
    if len(levels) > 2:
        auc, std_error = area_with_limits(_concordance)
    notes = []
    if fitted_cuts:
        notes.append(
            f"The {'scores and cuts' if fitted_scores else 'cuts'} were chosen on these rows, so "
            "their figures are optimistic and have no intervals."
        )
    if rule and ordered and not sign:
        notes.append("There is no AUC, since the rule does not run with the levels.")
    return Roc(
        cuts=cuts,
        auc=None if math.isnan(auc[0]) else auc[0],
        auc_interval=None if math.isnan(auc[1]) else Interval(*auc),
        auc_std_error=std_error,
        rule=rule,
        levels=levels,
        ordered=ordered,
        basis=basis,
        notes=tuple(notes),
        _predictions=predictions,
        _ranking=ranking,
        _first_ranking=first_ranking,
    )


def _rank(predictions: Predictions, sign: int) -> Ranking | None:
    """Ranks the predictions' scores, upward if `sign` is 1 and downward if it is -1. Returns None
    if there are no scores or `sign` is 0."""
    if not sign or predictions.scores is None:
        return None
    values, ranks = _core.rank_scores(np.asarray(sign * predictions.scores, np.float64))
    return Ranking(sign * values, ranks)


def direction_of(rule: Rule) -> int:
    """Returns 1 if a rule's predicted levels rise with the scores, -1 if they fall, and 0 if they
    do both or the rule is on categories."""
    if rule.mapping is not None:
        return 0
    places = {level: place for place, level in enumerate(rule.levels)}
    rises = {places[after] > places[before] for before, after in pairwise(rule.classes)}
    return 0 if len(rises) > 1 else -1 if False in rises else 1


def _cut_below(rule: Rule, code: int) -> float | None:
    """Returns the rule's cutpoint between the scores that predict the level at position `code` or
    above and those that predict a lower level, or None if it has no such cut."""
    lower = set(rule.levels[:code])
    steps = zip(rule.cutpoints, pairwise(rule.classes), strict=True)
    return next((cut for cut, (one, other) in steps if (one in lower) != (other in lower)), None)


def _labels(levels: tuple[Any, ...]) -> pl.Series:
    return pl.Series("level", list(levels), strict=False)


def _at_cut(test: "Performance") -> Floats:
    """Returns an array with the estimate, lower limit and upper limit of each of `MEASURES` except
    the AUC, a row for each. `test` is a performance with two levels, negative and positive."""
    figures = np.full((len(test.figures), 3), np.nan)
    figures[:, 0] = test.figures
    if test.limits is not None:
        figures[:, 1:] = test.limits
    specificity, sensitivity, npv, ppv = figures[len(WHOLE_MEASURES) :]
    false_alarms, misses = 100 - specificity[[0, 2, 1]], 100 - sensitivity[[0, 2, 1]]
    correlation = _correlation(test.predictions) if test.predictions else 0
    ratios = (
        _ratio(sensitivity, false_alarms, correlation),
        _ratio(misses, specificity, correlation),
    )
    return np.array([sensitivity, specificity, ppv, npv, *ratios])


def _correlation(test: Predictions) -> float:
    """Estimates the correlation between the sampling errors of two rates: positive tests among the
    ill, and positive tests among the well. It is 0 without clusters, since the two groups are then
    independent."""
    if test.units.clusters is None:
        return 0.0
    by_group, total = test.means(test.predicted == 0, test.actual, 2)
    product = math.sqrt(by_group.variance.prod())
    covariance = (total.variance - by_group.variance.sum()) / 2
    return float(np.clip(covariance / product, -1, 1)) if product else 0


def _ratio(above: Floats, below: Floats, correlation: float) -> Limits:
    """Returns the ratio of two proportions with its confidence limits, by the MOVER method, which
    allows a proportion of zero. `above` and `below` each hold an estimate and its two limits."""

    def lower(top: Floats, bottom: Floats) -> Any:
        (share, low, _) = top
        (other, _, high) = bottom
        middle = share * other - correlation * (share - low) * (high - other)
        constant = low * (2 * share - low)
        square = high * (2 * other - high)
        root = middle + np.sqrt(max(middle**2 - constant * square, 0))
        return constant / root if low > 0 else np.float64(0)

    with np.errstate(all="ignore"):
        estimate = float(above[0] / below[0])
        if math.isnan(estimate):
            return UNDEFINED
        return estimate, float(lower(above, below)), float(1 / lower(below, above))


def _below(ranking: Ranking, masses: Floats) -> Floats:
    """Returns, for each distinct score, the total weight of the predictions ranked below it plus
    half the weight of those tied with it. `masses` has each prediction's weight."""
    at = np.bincount(ranking.ranks, masses, len(ranking.values))
    below: Floats = at.cumsum() - at / 2
    return below


def _area(predictions: Predictions, ranking: Ranking, code: int) -> Area | None:
    """Computes the AUC for telling cases whose level is at position `code` or above from the other
    cases. Returns None if either group is empty."""
    is_ill = predictions.actual >= code
    if is_ill.all() or not is_ill.any():
        return None
    placements = _core.placements(ranking.ranks, is_ill, predictions.masses, len(ranking.values))
    # Each side's mean placement is the area, so the total is twice that.
    twice = predictions.means(placements, is_ill)[1]
    # The error comes mostly from the smaller side, whose few cases estimate it poorly.
    plain = predictions.collapsed
    fewest = np.bincount(plain.actual >= code, plain.masses).min()
    is_weighted = predictions.units.weights is not None
    student = 0 if is_weighted else _core.t_critical(0.05, max(fewest - 1, 1))
    critical = max(twice.critical, student)
    return Area(
        twice.estimate / 2,
        math.sqrt(twice.variance),
        critical,
        _perfect_limit(predictions, code),
        placements,
    )


def _concordance(predictions: Predictions, ranking: Ranking) -> Area | None:
    """Computes the concordance index: among the pairs of cases in different levels, the share that
    the scores put in the right order. Returns None if only one level has cases."""
    actual = predictions.actual
    masses = predictions.masses / predictions.masses.sum()
    agreeing, comparable = np.zeros((2, len(actual)))
    lower = np.zeros(len(ranking.values))
    higher = _below(ranking, masses)
    totals = np.bincount(actual, masses)
    if np.count_nonzero(totals) < 2:
        return None
    for code in np.flatnonzero(totals):
        members = actual == code
        ranks = ranking.ranks[members]
        of_level = _below(ranking, masses * members)
        higher -= of_level
        agreeing[members] = lower[ranks] + totals[code + 1 :].sum() - higher[ranks]
        comparable[members] = 1 - totals[code]
        lower += of_level
    pairs = masses @ comparable
    index = masses @ agreeing / pairs
    influence = 2 * (agreeing - index * comparable) / pairs
    error = predictions.means(influence)[1]
    middle = int(np.clip(np.searchsorted(totals.cumsum(), 0.5), 1, len(totals) - 1))
    return Area(
        float(index),
        math.sqrt(error.variance),
        error.critical,
        _perfect_limit(predictions, middle),
        influence,
    )


def _perfect_limit(predictions: Predictions, code: int) -> float:
    """Returns the lower 95% limit for an AUC of exactly 1, when levels from position `code` up
    count as positive.

    The smaller of the positive and negative groups gives as many independent pairs as it has cases,
    so the limit for a proportion of 1 among that many cases is safe.
    """
    sides = (predictions.collapsed.actual >= code).astype(np.int64)
    return float(np.nanmin(predictions.collapsed.shares(sides >= 0, sides, 2)[:, 1]))


def _area_limits(area: Area, least: float) -> Limits:
    """Returns an AUC or concordance index with its 95% limits.

    The limits are set on the logit scale, which keeps their coverage for a large area from few
    cases. If the estimate lies below `least`, the upper limit is measured from `least`.
    """
    share = area.estimate
    if min(share, 1 - share) < 1e-12:
        return (1, area.perfect_limit, 1) if share > 0.5 else (0, 0, 1 - area.perfect_limit)
    odds = math.exp(min(area.critical * area.std_error / (share * (1 - share)), 700))
    limits = share / (share + (1 - share) * np.array([odds, 1 / odds]))
    lower, upper = raised(limits, share, least).clip(0, 1).tolist()
    return share, lower, upper
