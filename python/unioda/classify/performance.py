"""Every measure of accuracy, derived from one confusion table."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from unioda.arrays import Codes, Floats, Ints
from unioda.data.levels import Outcome
from unioda.data.provenance import Provenance
from unioda.errors import quoted
from unioda.presentable import Presentable

STRENGTHS = (
    (25, "relatively weak"),
    (50, "moderate"),
    (75, "relatively strong"),
    (90, "strong"),
    (np.inf, "very strong"),
)


@dataclass(frozen=True, eq=False, repr=False)
class Performance(Presentable):
    """How well predictions match the outcome. A measure that is undefined is None."""

    levels: tuple[Any, ...]
    values: tuple[float, ...]
    """The place of each level on the scale, for `mae` and `kappa`. Empty if they have no order."""
    confusion: Floats
    """Rows are actual levels and columns predicted ones. With weights it holds summed weights."""
    cases: Floats | None = None
    """The same table in cases, when `confusion` holds weights."""
    dropped: int = 0
    """Rows left out for a missing value, where no `Analysis` counts them."""
    provenance: Provenance | None = None
    """From `evaluate`: the cases lost by variable, and the labels of the variables."""

    @classmethod
    def of(cls, outcome: Outcome, confusion: Floats, cases: Floats | None, **more: Any) -> Self:
        values = tuple(outcome.values.tolist()) if outcome.ordered else ()
        return cls(outcome.levels, values, confusion, cases, **more)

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
        return _percentages(self.correct, self.totals)

    @property
    def predictive_value(self) -> tuple[float | None, ...]:
        """The percentage of the predictions of each level that were right."""
        return _percentages(self.correct, self.confusion.sum(axis=0))

    @property
    def accuracy(self) -> float:
        return float(100 * self.correct.sum() / self.confusion.sum())

    @property
    def ess(self) -> float | None:
        """Mean sensitivity on a scale where chance is 0 and perfection is 100."""
        return _above_chance(self.sensitivity)

    @property
    def esp(self) -> float | None:
        """Mean predictive value on the same scale."""
        return _above_chance(self.predictive_value)

    @property
    def d(self) -> float | None:
        """How many more effects of this strength a perfect model would need."""
        ess, strata = self.ess, len(self.levels)
        return 100 * strata / ess - strata if ess is not None and ess > 0 else None

    @property
    def strength(self) -> str | None:
        """Yarnold and Soltysik's label for this ESS."""
        ess = self.ess
        return None if ess is None else next(name for below, name in STRENGTHS if ess < below)

    @property
    def mae(self) -> float | None:
        return float((self._shares() * abs(self._errors())).sum()) if self.values else None

    @property
    def kappa(self) -> float | None:
        """Cohen's kappa with quadratic weights."""
        if not self.values:
            return None
        shares, errors = self._shares(), self._errors()
        squares = (errors / (abs(errors).max() or 1)) ** 2
        chance = shares.sum(axis=1) @ squares @ shares.sum(axis=0)
        return float(1 - (shares * squares).sum() / chance) if chance > 0 else None

    @property
    def end_levels(self) -> tuple[Any, ...]:
        """The ends of the scale: three tenths of the levels on each side, and at least one."""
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
        measures = ("accuracy", "ess", "esp", "d", "strength", "kappa", "mae", "ends", "dropped")
        return {
            "levels": list(self.levels),
            "values": list(self.values),
            "confusion": self.confusion.tolist(),
            "cases": None if self.cases is None else self.cases.tolist(),
            "sensitivity": list(self.sensitivity),
            "predictive_value": list(self.predictive_value),
            **{name: getattr(self, name) for name in measures},
            "notes": list(self.notes),
        }

    def _shares(self) -> Floats:
        shares: Floats = self.confusion / self.confusion.sum()
        return shares

    def _errors(self) -> Floats:
        errors: Floats = np.subtract.outer(self.values, self.values)
        return errors


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Validation(Performance):
    """Performance on rows that the rule never saw. Folds are pooled, and repeats averaged."""

    method: str
    """"folds", "loo", "holdout" (the user's own rows) or "split" (one held-out tenth)."""
    folds: int = 1
    repeats: int = 1
    unseen: int = 0
    """Predictions made for a category that their fold had not seen."""
    fisher_p: float | None = None
    """One-sided exact test of a two-class hold-out table."""

    @property
    def description(self) -> str:
        if self.method == "folds":
            again = f", repeated {self.repeats} times" if self.repeats > 1 else ""
            return f"stratified {self.folds}-fold{again}"
        return {
            "loo": "leave-one-out",
            "holdout": "a hold-out sample",
            "split": "one held-out tenth of the rows",
        }[self.method]

    def to_dict(self) -> dict[str, Any]:
        own = ("method", "folds", "repeats", "unseen", "fisher_p")
        return super().to_dict() | {name: getattr(self, name) for name in own}


def tabulate(actual: Codes, predicted: Codes, levels: int, amounts: Floats | Ints | None) -> Floats:
    """The sum of `amounts`, or else the number of rows, for each pair of codes."""
    cells = actual.astype(np.intp) * levels + predicted
    return np.bincount(cells, amounts, levels**2).reshape(levels, levels).astype(np.float64)


def measure(
    outcome: Outcome,
    actual: Codes,
    predicted: Codes,
    weights: Floats | None,
    counts: Ints | None,
    dropped: int = 0,
) -> Performance:
    cases = tabulate(actual, predicted, len(outcome.levels), counts)
    if weights is None:
        return Performance.of(outcome, cases, None, dropped=dropped)
    masses = weights if counts is None else weights * counts
    confusion = tabulate(actual, predicted, len(outcome.levels), masses)
    return Performance.of(outcome, confusion, cases, dropped=dropped)


def _percentages(parts: Floats, wholes: Floats) -> tuple[float | None, ...]:
    pairs = zip(parts.tolist(), wholes.tolist(), strict=True)
    return tuple(100 * (part / whole) if whole else None for part, whole in pairs)


def _above_chance(percentages: tuple[float | None, ...]) -> float | None:
    known = [percentage for percentage in percentages if percentage is not None]
    if len(known) < max(len(percentages), 2):
        return None
    # Without rounding, a rule exactly at chance could come out at 1e-15 and count as above it.
    return round((sum(known) - 100) / (len(known) - 1), 12) + 0.0
