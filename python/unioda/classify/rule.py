"""A rule that turns scores or categories into levels."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from unioda import _core
from unioda.arrays import Codes, Floats, Ints
from unioda.data.columns import (
    Label,
    apply_missing,
    as_floats,
    categories,
    check_finite,
    positions,
)
from unioda.data.frames import as_series
from unioda.data.levels import Outcome
from unioda.errors import InputError, nearest
from unioda.presentable import Presentable

UNSEEN = -2
"""In place of a category's number; -1 stands for a missing value."""


@dataclass(frozen=True, repr=False)
class Rule(Presentable):
    """Cuts and the class of each segment, or the class of each category.

    A score equal to a cut goes to the lower segment.
    """

    outcome: Outcome = field(compare=False)
    """The levels and their type, without rows."""
    cutpoints: tuple[float, ...] = ()
    classes: tuple[Any, ...] = ()
    """The level that each segment predicts, lowest segment first."""
    mapping: dict[Any, Any] | None = None
    gaps: tuple[tuple[float, float], ...] = field(default=(), compare=False)
    """The training scores just below and above each cut."""
    margin: float = 0.0
    """A fitted value above a cut by no more than this differs from it by rounding alone."""
    scale: tuple[Label, ...] = ()
    """The categories of an ordered text attribute, which count as 1, 2, 3 and so on."""
    missing: tuple[Label, ...] = ()
    """The attribute's codes for no answer."""
    ess: float | None = field(default=None, compare=False)
    """On the training rows."""
    dropped: int = field(default=0, compare=False)
    """Training rows left out for a missing value."""
    ties: tuple[tuple[float, ...], ...] = field(default=(), compare=False)
    """For each cut, other places for it that do equally well."""

    @property
    def levels(self) -> tuple[Label, ...]:
        """All levels of the outcome, whether or not the rule predicts them."""
        return self.outcome.levels

    @property
    def printed_cutpoints(self) -> tuple[str, ...]:
        """The cuts with as few digits as classify every training row like the exact cuts."""
        gaps = self.gaps or [(cut, cut) for cut in self.cutpoints]
        return tuple(map(_shortest, self.cutpoints, gaps))

    def predict(self, scores: Any) -> pl.Series:
        """The level of each score or category, and null where it is missing."""
        series = apply_missing(
            as_series(scores, getattr(scores, "name", "") or "scores"), self.missing
        )
        codes = self.codes(series)
        if (codes == UNSEEN).any():
            value, known = series[int((codes == UNSEEN).argmax())], self.mapping or self.scale
            raise InputError(
                f"{series.name!r} has the category {value!r}, which the rule has not seen. "
                + nearest(value, known)
            )
        return self.outcome.decode(codes)

    def codes(self, series: pl.Series) -> Ints:
        """Each row's level as a position in `levels`; -1 if missing, `UNSEEN` if unknown."""
        if self.mapping is not None:
            numbers = category_numbers(series, list(self.mapping))
            classes = np.array(positions(list(self.mapping.values()), self.levels))
            return np.where(numbers < 0, numbers, classes[np.maximum(numbers, 0)])
        if self.scale:
            numbers = category_numbers(series, self.scale)
            return np.where(numbers < 0, numbers, self.classify(numbers.astype(np.float64) + 1))
        scores = as_scores(series)
        return np.where(np.isnan(scores), np.int64(-1), self.classify(scores))

    def classify(self, scores: Floats) -> Codes:
        """The same for scores that are all present."""
        segments = _core.segment_numbers(np.ascontiguousarray(scores), self.cutpoints, self.margin)
        if self.classes == self.levels:
            return segments
        return np.array(positions(self.classes, self.levels), np.uint16)[segments]

    def to_dict(self) -> dict[str, Any]:
        return {
            "levels": list(self.levels),
            "cutpoints": list(self.cutpoints),
            "ties": [list(places) for places in self.ties],
            "classes": list(self.classes),
            "mapping": self.mapping and dict(self.mapping),
            "scale": list(self.scale),
            "ess": self.ess,
            "dropped": self.dropped,
        }


def standard_rule(outcome: Outcome, margin: float) -> Rule:
    """Rounds to the nearest level; a score halfway between two goes to the lower."""
    halfway = tuple(low / 2 + high / 2 for low, high in pairwise(outcome.values.tolist()))
    return Rule(outcome.take(slice(0)), halfway, outcome.levels, margin=margin)


def as_scores(series: pl.Series, rows: Ints | None = None) -> Floats:
    """Exact doubles, with NaN for a missing value. `rows` are their places in the user's data."""
    if series.dtype.is_integer():
        ends: list[Any] = [series.min() or 0, series.max() or 0]
        if max(map(abs, ends)) > 2**53:
            raise InputError(
                f"{series.name!r} has whole numbers beyond 2^53, which cannot be cut exactly. "
                "Subtract a constant from them, or use their ranks."
            )
    scores = as_floats(series)
    check_finite(scores, series.name, rows)
    return scores


def category_numbers(series: pl.Series, known: Any) -> Ints:
    """Each row's position among the known categories; -1 if missing, `UNSEEN` if unknown."""
    found, index = categories(series)
    places = [UNSEEN if place is None else place for place in positions(found, known)]
    numbers: Ints = np.array([*places, -1], np.int64)[index]
    return numbers


def _shortest(cut: float, gap: tuple[float, float]) -> str:
    for digits in range(4, 17):
        text = f"{cut:.{digits}g}"
        if gap[0] < float(text) < gap[1] or float(text) == cut:
            return text
    return repr(cut)
