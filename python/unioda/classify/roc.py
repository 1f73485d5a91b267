"""Diagnostic accuracy: each cut as a test for "this level or above", and the ROC curve."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from unioda import _core
from unioda.arrays import Flags, Floats, Ints
from unioda.classify.intervals import WIDENING, Interval, extended_to_training, raised
from unioda.classify.objectives import Tables
from unioda.classify.predictions import Predictions
from unioda.classify.rule import Rule
from unioda.errors import InputError
from unioda.presentable import Presentable

MOST_LEVELS = 100
MEASURES = ("sensitivity", "specificity", "ppv", "npv", "lr_positive", "lr_negative", "auc")

Limits = tuple[float, float, float]
"""An estimate, and its lower and upper limit. NaN stands for what is undefined."""

UNDEFINED: Limits = (math.nan, math.nan, math.nan)


class Ranking(NamedTuple):
    """Scores in the order of the levels that they point to."""

    values: Floats
    """The distinct scores, starting with the one that points lowest."""
    ranks: Ints
    """Each entry's place among them."""


class Area(NamedTuple):
    """An AUC or a concordance index."""

    estimate: float
    std_error: float
    critical: float
    perfect_limit: float
    """The lower limit if no pair is out of order, where the standard error is zero."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Roc(Presentable):
    """What a diagnostic-accuracy study reports, at each cut and over all possible cuts.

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
        Its 95% limits.
    auc_std_error : float or None
        Its standard error, which is DeLong's for two levels in a simple random sample.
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

    @cached_property
    def curve(self) -> pl.DataFrame:
        parts = []
        if self._ranking is not None:
            actual, masses = self._predictions.actual, self._predictions.masses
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

    def to_dict(self) -> dict[str, Any]:
        """Everything but the curve, as plain values."""
        return {
            "levels": list(self.levels),
            "ordered": self.ordered,
            "basis": self.basis,
            "cuts": self.cuts.to_dicts(),
            "auc": self.auc,
            "auc_interval": self.auc_interval and self.auc_interval.to_dict(),
            "auc_std_error": self.auc_std_error,
            "notes": list(self.notes),
        }


def diagnose(
    predictions: Predictions | None,
    levels: tuple[Any, ...],
    ordered: bool,
    *,
    basis: str = "the given predictions",
    tables: Tables | None = None,
    training: Floats | None = None,
    folded: bool = False,
    leaves_one_case: bool = False,
    fitted_cuts: bool = False,
    fitted_scores: bool = False,
) -> Roc:
    """The accuracy of `predictions`, beside that of the confusion table `training`.

    `folded` predictions come from the rules of many folds, and speak for the one of `training`.
    The figures at its cuts are then those of `tables`, which are corrected for optimism unless the
    folds leave out one case each (`leaves_one_case`).
    With `fitted_cuts`, the rule was chosen on these same rows, and its figures get no intervals.
    `fitted_scores` are those of a model, which unlike an attribute differ from fold to fold.
    """
    if predictions is None:
        raise InputError(
            "roc() needs the rows behind the result, which a loaded or streamed one lacks. "
            "Pass its scores and cuts to evaluate(), and call roc() on that."
        )
    if len(levels) > MOST_LEVELS:
        raise InputError(
            f"roc() takes up to {MOST_LEVELS} levels, and there are {len(levels):,}. Group them."
        )
    ordered = ordered or len(levels) == 2
    rule = predictions.rule
    sign = direction_of(rule) if ordered and rule else 0
    ranking = _rank(predictions, sign)
    flattered, refitted = fitted_cuts and fitted_scores, folded and fitted_scores
    tables = tables or predictions.tables((), len(levels))
    at_cuts = replace(predictions.first_round, widening=WIDENING if folded else 1.0).collapsed

    def estimate_area(measure: Callable[[Predictions, Ranking], Area | None]) -> Area | None:
        """The area from every repeat of the folds, with the sampling error of the first."""
        area = ranking and measure(predictions, ranking)
        once = predictions.first_round
        if area and once is not predictions and (first := _rank(once, sign)):
            return (measure(once, first) or area)._replace(estimate=area.estimate)
        return area

    codes, rows, areas = np.arange(len(levels)), [], []
    for code in codes[int(ordered) :].tolist():
        positive = codes >= code if ordered else codes == code
        found = _at_cut(at_cuts, tables, positive)
        before = [math.nan] * 6 if training is None else _of_table(training, positive)
        if leaves_one_case:
            found = list(map(_extended, MEASURES, found, before))
        if fitted_cuts:
            found = [_without_limits(one) for one in found]
        areas.append(estimate_area(partial(_area, code=code)))
        found.append(_area_limits(areas[-1], flattered, refitted))
        cut = _cut_below(rule, code) if rule and sign else None
        for measure, limits, trained in zip(MEASURES, found, [*before, math.nan], strict=True):
            rows.append((code, cut, measure, *limits, trained))
    numbers = dict.fromkeys(("estimate", "lower", "upper", "training"), pl.Float64)
    schema: Any = {"level": pl.Int64, "cut": pl.Float64, "measure": pl.String} | numbers
    cuts = pl.DataFrame(rows, schema, orient="row").fill_nan(None)
    overall = areas[0] if len(levels) == 2 else estimate_area(_concordance)
    limits = _area_limits(overall, flattered, refitted)
    notes = []
    if fitted_cuts:
        notes.append(
            f"The {'scores and cuts' if fitted_scores else 'cuts'} were chosen on these rows, so "
            "their figures are optimistic and have no intervals."
        )
    if rule and ordered and not sign:
        notes.append("There is no AUC, since the rule does not run with the levels.")
    return Roc(
        cuts=cuts.with_columns(_labels(levels).gather(cuts["level"])),
        auc=overall.estimate if overall else None,
        auc_interval=None if math.isnan(limits[1]) else Interval(*limits),
        auc_std_error=overall.std_error if overall and not flattered else None,
        rule=rule,
        levels=levels,
        ordered=ordered,
        basis=basis,
        notes=tuple(notes),
        _predictions=predictions,
        _ranking=ranking,
    )


def _rank(predictions: Predictions, sign: int) -> Ranking | None:
    """The ranking of the scores, if there are any and `sign` gives them a direction."""
    if not sign or predictions.scores is None:
        return None
    values, ranks = np.unique(sign * predictions.scores, return_inverse=True)
    return Ranking(sign * values, ranks)


def direction_of(rule: Rule) -> int:
    """1 if the levels rise with the scores, -1 if they fall, and 0 for any other rule."""
    if rule.mapping is not None:
        return 0
    places = {level: place for place, level in enumerate(rule.levels)}
    rises = {places[after] > places[before] for before, after in pairwise(rule.classes)}
    return 0 if len(rises) > 1 else -1 if False in rises else 1


def _cut_below(rule: Rule, code: int) -> float | None:
    """The cut between the scores that predict this level or above, and the others."""
    lower = set(rule.levels[:code])
    steps = zip(rule.cutpoints, pairwise(rule.classes), strict=True)
    return next((cut for cut, (one, other) in steps if (one in lower) != (other in lower)), None)


def _labels(levels: tuple[Any, ...]) -> pl.Series:
    return pl.Series("level", list(levels), strict=False)


def _without_limits(limits: Limits) -> Limits:
    return limits[0], math.nan, math.nan


def _extended(measure: str, limits: Limits, training: float) -> Limits:
    """Limits from leave-one-out, extended toward the training figure. Ratios go by logarithms."""
    figures = np.array([*limits, training])
    if not measure.startswith("lr"):
        lower, upper = extended_to_training(figures[1:3], limits[0], training).clip(0, 100)
        return limits[0], lower, upper
    with np.errstate(all="ignore"):
        logs = np.log(figures)
        lower, upper = np.exp(extended_to_training(logs[1:3], logs[0], logs[3]))
    return limits[0], lower, upper


def _of_table(confusion: Floats, positive: Flags) -> list[float]:
    sides = np.array([positive, ~positive], np.float64)
    table = sides @ confusion @ sides.T
    with np.errstate(all="ignore"):
        rates = table / table.sum(axis=1, keepdims=True)
        predictive = table.diagonal() / table.sum(axis=0)
        return [*100 * rates.diagonal(), *100 * predictive, *rates[0] / rates[1]]


def _at_cut(predictions: Predictions, tables: Tables, positive: Flags) -> list[Limits]:
    is_well, says_well = ~positive[predictions.actual], ~positive[predictions.predicted]
    right, sides = positive[:, None] == positive, (~positive).astype(np.int64)
    sensitivity, specificity = rates = predictions.table_shares(tables, right, sides[:, None], 2)
    predictive = predictions.table_shares(tables, right, sides, 2)
    missed, false_alarm = 1 - rates[:, [0, 2, 1]]
    tie = _correlation(predictions, says_well, is_well)
    ratios = _ratio(sensitivity, false_alarm, tie), _ratio(missed, specificity, tie)
    return [*map(tuple, (100 * np.vstack([rates, predictive])).tolist()), *ratios]


def _correlation(predictions: Predictions, says_well: Flags, is_well: Flags) -> float:
    """Between the two groups' rates of positive tests, which only shared clusters can tie."""
    if predictions.units.clusters is None:
        return 0.0
    groups = is_well.astype(np.int64)
    ill, well, both = (
        math.sqrt(predictions.means(says_well & among, groups)[1].variance)
        for among in (~is_well, is_well, True)
    )
    return (
        float(np.clip((both**2 - ill**2 - well**2) / (2 * ill * well), -1, 1)) if ill * well else 0
    )


def _ratio(above: Floats, below: Floats, correlation: float) -> Limits:
    """Limits for a ratio of shares from their own limits (MOVER), which allows a share of zero."""

    def lower(top: Floats, bottom: Floats) -> Any:
        (share, low, _), (other, _, high) = top, bottom
        middle = share * other - correlation * (share - low) * (high - other)
        constant, square = low * (2 * share - low), high * (2 * other - high)
        root = middle + np.sqrt(max(middle**2 - constant * square, 0))
        return constant / root if low > 0 else np.float64(0)

    with np.errstate(all="ignore"):
        estimate = float(above[0] / below[0])
        if math.isnan(estimate):
            return UNDEFINED
        return estimate, float(lower(above, below)), float(1 / lower(below, above))


def _below(ranking: Ranking, masses: Floats) -> Floats:
    """For each distinct score, the mass below it, with half of the mass that ties with it."""
    at = np.bincount(ranking.ranks, masses, len(ranking.values))
    below: Floats = at.cumsum() - at / 2
    return below


def _area(predictions: Predictions, ranking: Ranking, code: int) -> Area | None:
    masses, is_ill = predictions.masses, predictions.actual >= code
    ill, well = masses * is_ill, masses * ~is_ill
    if not (ill.any() and well.any()):
        return None
    beats = _below(ranking, well / well.sum())[ranking.ranks]
    beaten = 1 - _below(ranking, ill / ill.sum())[ranking.ranks]
    # Each side's mean placement is the area, so the total is twice that.
    twice = predictions.means(np.where(is_ill, beats, beaten), is_ill)[1]
    # The error comes mostly from the smaller side, whose few cases estimate it poorly.
    plain = predictions.collapsed
    fewest = np.bincount(plain.actual >= code, plain.masses).min()
    is_weighted = predictions.units.weights is not None
    student = 0 if is_weighted else _core.t_critical(0.05, max(fewest - 1, 1))
    critical = max(twice.critical, student)
    return Area(
        twice.estimate / 2, math.sqrt(twice.variance), critical, _perfect_limit(predictions, code)
    )


def _concordance(predictions: Predictions, ranking: Ranking) -> Area | None:
    actual, masses = predictions.actual, predictions.masses / predictions.masses.sum()
    agreeing, comparable = np.zeros((2, len(actual)))
    lower, higher = np.zeros(len(ranking.values)), _below(ranking, masses)
    totals = np.bincount(actual, masses)
    if np.count_nonzero(totals) < 2:
        return None
    for code in np.flatnonzero(totals):
        members = actual == code
        own, ranks = _below(ranking, masses * members), ranking.ranks[members]
        higher -= own
        agreeing[members] = lower[ranks] + totals[code + 1 :].sum() - higher[ranks]
        comparable[members] = 1 - totals[code]
        lower += own
    pairs = masses @ comparable
    index = masses @ agreeing / pairs
    error = predictions.means(2 * (agreeing - index * comparable) / pairs)[1]
    middle = int(np.clip(np.searchsorted(totals.cumsum(), 0.5), 1, len(totals) - 1))
    return Area(
        float(index), math.sqrt(error.variance), error.critical, _perfect_limit(predictions, middle)
    )


def _perfect_limit(predictions: Predictions, code: int) -> float:
    """The smaller side of a cut gives that many independent pairs, so its share's limit is safe."""
    sides = (predictions.collapsed.actual >= code).astype(np.int64)
    return float(np.nanmin(predictions.collapsed.shares(sides >= 0, sides, 2)[:, 1]))


def _area_limits(area: Area | None, flattered: bool, refitted: bool) -> Limits:
    """On the logit scale, which keeps the coverage of a large area from few cases."""
    if area is None or flattered:
        return UNDEFINED if area is None else (area.estimate, math.nan, math.nan)
    share = area.estimate
    if min(share, 1 - share) < 1e-12:
        return (1, area.perfect_limit, 1) if share > 0.5 else (0, 0, 1 - area.perfect_limit)
    reach = area.critical * area.std_error
    odds = math.exp(min(reach / (share * (1 - share)), 700))
    limits = share / (share + (1 - share) * np.array([odds, 1 / odds]))
    # Folds of noise fall below chance, where the final model's scores do not.
    lower, upper = raised(limits, share, 0.5 if refitted else 0).clip(0, 1).tolist()
    return share, lower, upper
