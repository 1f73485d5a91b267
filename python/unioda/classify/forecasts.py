"""Checks predicted probabilities against what happened, and new scores against the training ones.

With more than two ordered levels, each figure is for the event "this level or above", at every
level but the lowest. If the levels have no order, it is for each level alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from unioda import _core
from unioda.arrays import Flags, Floats
from unioda.classify.predictions import Predictions

Figures = dict[str, Floats]
"""Maps a measure's name to an array whose rows hold an estimate and its two 95% limits. There is a
row for each event, or one row for a measure of all the levels. NaN marks what is undefined."""

FORECAST_MEASURES = ("brier", "calibration_slope", "observed_expected")
WHOLE_FIGURES = ("ess", "accuracy", "concordance", "shift")
"""The measures that describe all the levels together. The others have a figure for each event."""
THRESHOLDS = np.arange(1, 100) / 100
"""The probabilities at which a decision curve is worked out."""
MOST_RANGES = 10
FEWEST_IN_RANGE = 20
"""The fewest training rows that a range of scores is meant to hold, so that no edge describes one
row."""


def _events(predictions: Predictions, ordered: bool) -> Iterator[tuple[Flags, Floats, Flags]]:
    """Yields three arrays for each event: whether it happened in each row, its predicted
    probability, and whether the rule predicted it."""
    assert predictions.chances is not None
    size = predictions.chances.shape[1]
    for code in range(ordered, size):
        is_positive = np.greater_equal if ordered else np.equal
        chances = predictions.chances[:, code : size if ordered else code + 1].sum(axis=1)
        yield (
            is_positive(predictions.actual, code),
            chances,
            is_positive(predictions.predicted, code),
        )


def forecast_figures(predictions: Predictions, ordered: bool) -> Figures:
    """Returns the Brier score, the calibration slope and the ratio of observed to expected cases of
    each event, with their 95% limits."""
    events = _events(predictions, ordered)
    rows = [
        _core.forecast_figures(predictions.for_core(chances, ill)) for ill, chances, _ in events
    ]
    return dict(zip(FORECAST_MEASURES, np.array(rows).swapaxes(0, 1), strict=True))


def decision_curve(predictions: Predictions, ordered: bool, levels: pl.Series) -> pl.DataFrame:
    """Returns the net benefit (Vickers and Elkin, 2006) of three policies at each threshold, for
    the event of each of `levels`.

    The policies are to act where the probability reaches the threshold, to act where the rule
    predicts the event, and to act in every case. A false alarm costs the odds of the threshold,
    where a true one gains 1.
    """
    shares = predictions.masses / predictions.masses.sum()
    curves = []
    for place, (happened, chances, is_flagged) in enumerate(_events(predictions, ordered)):
        reached = np.searchsorted(THRESHOLDS, chances, side="right")
        curve: dict[str, Any] = {
            "level": levels[[place] * len(THRESHOLDS)],
            "threshold": THRESHOLDS,
        }
        policies = {"net_benefit": reached, "rule": is_flagged * len(THRESHOLDS)}
        policies["treat_all"] = np.full(len(reached), len(THRESHOLDS))
        for name, acts_below in policies.items():
            table = np.bincount(2 * acts_below + happened, shares, 2 * len(THRESHOLDS) + 2)
            false, true = table.reshape(-1, 2)[:0:-1].cumsum(axis=0)[::-1].T
            curve[name] = true - false * THRESHOLDS / (1 - THRESHOLDS)
        curves.append(pl.DataFrame(curve))
    return pl.concat(curves)


@dataclass(frozen=True, eq=False)
class ScoreDistribution:
    """How the training scores fall into up to ten ranges of about equal weight. It is all that a
    saved model keeps of them."""

    edges: Floats
    shares: Floats
    """The share of the weight in each range, from the lowest."""

    @classmethod
    def of(cls, scores: Floats, masses: Floats | None, cases: int) -> Self:
        """Divides training scores at their deciles, or at fewer quantiles if the `cases` are few.
        `masses` has each row's weight times its count."""
        edges = np.empty(0)
        if (top := scores.max()) > scores.min():
            ranges = int(np.clip(cases // FEWEST_IN_RANGE, 2, MOST_RANGES))
            places = np.arange(1, ranges) / ranges
            quantiles = np.quantile(scores, places, weights=masses, method="inverted_cdf")
            quantiles = np.unique(np.minimum(quantiles, scores[scores < top].max()))
            # Each edge moves up onto a coarse grid, so that it gives away no row's score.
            gaps = np.diff(quantiles / 2, append=top / 2).clip(1e-300)
            steps = 10 ** np.floor(np.log10(gaps / 2))
            edges = np.unique((np.floor(quantiles / steps) + 1.5) * steps)
        return cls(edges, _range_shares(edges, scores, masses))

    def shift(self, scores: Floats, masses: Floats | None, cases: float) -> float:
        """Returns the population stability index of the `scores` of so many new `cases`. A range
        that is empty on either side counts as half of one new case."""
        new = _range_shares(self.edges, scores, masses)
        least = 0.5 / cases
        new, old = (np.where(side > 0, side, least) for side in (new, self.shares))
        return float((new - old) @ np.log(new / old))


def _range_shares(edges: Floats, scores: Floats, masses: Floats | None) -> Floats:
    totals = np.bincount(_core.segment_numbers(scores, edges.tolist(), 0), masses, len(edges) + 1)
    return np.asarray(totals / totals.sum())
