"""Estimates the probability of each outcome level given a score, and checks those probabilities on
held-out rows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from unioda import _core
from unioda.arrays import Floats
from unioda.classify.predictions import Predictions
from unioda.classify.rule import Rule, as_scores, category_numbers
from unioda.data.missing import apply_missing
from unioda.data.series import as_column
from unioda.regression.training import Training

MOST_UNMERGED = 20_000
"""The most rows from which probabilities are learned one by one. More are merged by score."""
SCORE_RANGES = 512
CROSS_FITS = 5


@dataclass(frozen=True, eq=False)
class Chances:
    """The probability of each level as a function of a score. Each level's logit is straight
    between the knots, and flat beyond them."""

    knots: Floats
    logits: Floats
    """The logits at the knots, with a row for each knot and a column for each outcome level."""
    basis: str = "score"
    """What the knots are values of: "score" for the score itself, or "prediction" for the position
    of the predicted level."""

    def at(self, scores: Floats) -> Floats:
        """Returns the probabilities of the levels, with a row for each score and a column for each
        level."""
        # NumPy sums across a few long rows far faster than along many short ones.
        odds = np.array([np.interp(scores, self.knots, logit) for logit in self.logits.T])
        odds -= odds.max(axis=0)
        np.exp(odds, out=odds)
        odds /= odds.sum(axis=0)
        return odds.T

    @classmethod
    def of_scores(cls, scores: Floats, training: Training) -> Self:
        """Learns each level's probability from the training scores. It fits the multinomial logit
        of `estimator="flexible"`, with the score as the only predictor."""
        if len(scores) > MOST_UNMERGED and training.clusters is None:
            scores, training = _merged(scores, training)
        x = np.asfortranarray(scores[:, None], np.float64)
        parts = _core.flexible_fit(_core.Runner(), x, training, "mean")
        fitted = np.reshape(parts["logits"], (-1, len(parts["values"])))
        curves = parts["basis"]["curves"]
        knots = np.array(curves[0]["knots"] if curves else [0.0])
        # A level that has no training case gets no chance.
        logits = np.full((len(knots), len(training.values)), -1e3)
        logits[:, np.searchsorted(training.values, parts["values"])] = fitted[0] + (
            fitted[1:] if curves else 0
        )
        return cls(_blurred(knots), logits)

    @classmethod
    def of_categories(cls, numbers: Floats, training: Training) -> Self:
        """Learns each level's probability within each category of an attribute. `numbers` has each
        row's category, counted from 0."""
        shape = int(numbers.max()) + 1, len(training.values)
        cells = numbers.astype(np.intp) * shape[1] + training.classes
        table = np.bincount(cells, training.masses, shape[0] * shape[1]).reshape(shape)
        return cls._of_table(table.astype(np.float64), float(training.cases.sum()), "score")

    @classmethod
    def of_confusion(cls, confusion: Floats, cases: float) -> Self:
        """Learns each actual level's probability given the predicted level, from a confusion table
        of so many `cases`. That is all that can be learned without the rows."""
        return cls._of_table(confusion.T, cases, "prediction")

    @classmethod
    def _of_table(cls, table: Floats, cases: float, basis: str) -> Self:
        # Two more cases, spread as all the cases are, keep a small group from seeming certain.
        smoothed = table + 2 * table.sum(axis=0) / cases
        logits = np.log(np.maximum(smoothed / smoothed.max(), 1e-300))
        return cls(np.arange(float(len(table))), logits, basis)


def attribute_scores(rule: Rule, values: Any, unseen: str) -> Floats:
    """Converts new values of a rule's attribute to numeric scores. A category becomes its position,
    counted from 0, or from 1 on an ordered scale. A value for which the rule predicts nothing
    becomes NaN."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        values = [values]
    series = apply_missing(as_column(values, rule.attribute), rule.missing)
    has_answer = rule.predict(series, unseen=unseen).is_not_null()
    scores = np.full(len(series), np.nan)
    known = list(rule.mapping or rule.scale)
    if has_answer.any():
        series = series.filter(has_answer)
        scores[has_answer.to_numpy()] = (
            category_numbers(series, known, rule.scale_codes) + bool(rule.scale)
            if known
            else as_scores(series)
        )
    return scores


def _blurred(knots: Floats) -> Floats:
    """Rounds each knot to about a thousandth of the distance to its nearest neighbour, so that a
    saved file holds no training row's score."""
    gaps = np.diff(knots, prepend=-np.inf, append=np.inf)
    places = 3 - np.floor(np.log10(np.minimum(np.minimum(gaps[:-1], gaps[1:]), 1e300)))
    return np.array(list(map(round, knots.tolist(), places.astype(int).tolist())))


def _merged(scores: Floats, training: Training) -> tuple[Floats, Training]:
    """Merges the rows of each level within each of `SCORE_RANGES` narrow ranges of the scores.
    Returns the score of each merged row, which is its range's mean, and those rows' training data.

    The ranges shrink to single rows at the ends, where a rare level's chance changes fastest.
    """
    odds = len(scores) ** np.linspace(-1, 1, SCORE_RANGES - 1)
    edges = np.sort(scores)[(len(scores) * odds / (1 + odds)).astype(np.intp)]
    ranges = np.searchsorted(edges, scores, side="right")
    means = np.bincount(ranges, scores) / np.maximum(np.bincount(ranges), 1)
    cells = ranges * len(training.values) + training.classes
    cases, masses = np.bincount(cells, training.cases), np.bincount(cells, training.masses)
    used = np.flatnonzero(masses)
    ranges, classes = np.divmod(used, len(training.values))
    weights = masses[used] / cases[used]
    merged = classes.astype(np.uint16), training.values, weights, cases[used].astype(np.uint64)
    return means[ranges], Training(*merged)


def cross_fitted(
    learn: Callable[[Training], Chances], training: Training, held: Predictions, scores: Floats
) -> Floats:
    """Returns the levels' probabilities at each held-out score, a row for each. `learn` is called
    on several parts of the training data, so that no score's probabilities are learned from its own
    row or cluster."""
    assert held.index is not None
    units = np.arange(len(training.cases)) if training.clusters is None else training.clusters
    parts = np.random.default_rng(0).permutation(int(units.max()) + 1)[units] % CROSS_FITS
    # Without clusters, the cases that one row counts are independent, and all parts share them.
    is_shared = (training.cases > 1) & (training.clusters is None)
    chances = np.empty((len(scores), len(training.values)))
    for part in np.unique(parts[held.index]):
        cases = np.where(parts == part, (training.cases - 1) * is_shared, training.cases)
        in_part = parts[held.index] == part
        chances[in_part] = learn(replace(training, cases=cases.astype(np.uint64))).at(
            scores[in_part]
        )
    return chances


def calibration(
    chances: Floats, apart: Floats, held: Predictions, levels: tuple[Any, ...]
) -> pl.DataFrame:
    """Returns the calibration table. For each level, the held-out rows are grouped into bands by
    their probability of that level, and a band's mean probability is set beside how often the level
    occurred in it.

    The means are of `apart`, the probabilities that were learned without each row. The bands follow
    the model's own probabilities, `chances`, which keeps equal scores together.
    """
    entries = len(chances) / held.repeats if held.cases is None else held.cases.sum() / held.repeats
    shares = np.linspace(0, 1, int(np.clip(entries // 50, 3, 10)) + 1)[1:-1]
    rows = []
    for place, of_level in enumerate(chances.T):
        edges = np.quantile(of_level, shares, weights=held.masses, method="inverted_cdf")
        bands = np.unique(np.searchsorted(edges, of_level), return_inverse=True)[1]
        means = np.bincount(bands, apart[:, place] * held.masses) / np.bincount(bands, held.masses)
        seen = held.shares(held.actual == place, bands, len(means))
        rows += [(levels[place], *figures) for figures in np.column_stack([means, seen]).tolist()]
    names = ["level", "predicted", "observed", "lower", "upper"]
    return pl.DataFrame(rows, names, orient="row", strict=False)
