"""Attributes and their outcome as plain arrays, which the core reads and workers can be sent."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unioda import _core
from unioda.analyses.attribute import read_scores
from unioda.arrays import Floats
from unioda.classify.search import Rows, Search
from unioda.data.columns import Label, present
from unioda.resample.procedure import Procedure

Places = NDArray[np.uint32]


class Column(NamedTuple):
    """An attribute over all the rows of the data."""

    name: str
    scores: Floats
    """NaN where it is missing."""
    categories: list[Label] | None
    scale: tuple[Label, ...]

    @classmethod
    def of(cls, series: pl.Series, categorical: bool | None, levels: int) -> Self:
        scores, categories, scale = read_scores(series, categorical, levels)
        if (categories is not None or scale) and (known := present(series)) is not None:
            scores = np.where(known, scores, np.nan)
        return cls(series.name, np.require(scores, requirements=("C", "A")), categories, scale)


@dataclass(frozen=True, eq=False)
class Panel:
    """Some attributes in one group of rows. The core reads these fields by name."""

    scores: list[Floats]
    searches: list[Search]
    search_of: list[int]
    """Each attribute's place in `searches`."""
    outcome: Rows
    """The group's rows that have an outcome. Their scores are just their own numbers."""
    places: Places
    """Where those rows are in `scores`."""
    tested: Places | None = None
    """The row of each case that is permuted, unless that is one case of every row."""

    def some(self, numbers: Iterable[int]) -> Self:
        chosen = list(numbers)
        used = {self.search_of[at]: None for at in chosen}
        renumbered = {old: new for new, old in enumerate(used)}
        return replace(
            self,
            scores=[self.scores[at] for at in chosen],
            searches=[self.searches[old] for old in used],
            search_of=[renumbered[self.search_of[at]] for at in chosen],
        )

    def compact(self) -> Self:
        """The same without the rows of other groups, for sending to a worker."""
        if len(self.places) == len(self.scores[0]):
            return self
        scores = [scores[self.places] for scores in self.scores]
        return replace(self, scores=scores, places=np.arange(len(self.places), dtype=np.uint32))

    def testing(self, cases: int, seed: int, runner: _core.Runner) -> Self:
        """With all its cases to be permuted, or else about this many at random."""
        procedure = Procedure(self.searches[0], self.outcome)
        if cases < self.outcome.n:
            procedure = procedure.subsample(cases, seed, runner)
        elif self.outcome.counts is None:
            return replace(self, tested=None)
        else:
            procedure = procedure.expanded(runner)
        return replace(self, tested=np.sort(procedure.rows.scores).astype(np.uint32))


class Job(NamedTuple):
    """What to do for one attribute besides its search. The core reads these fields by name."""

    method: str | None
    """Of validation: "folds", "split" or "loo"."""
    folds: int
    repeats: int
    lattice: bool
    """Whether to find the exact p-value, if there are two classes."""


class Chance(NamedTuple):
    """How an attribute fared against the shared permutations."""

    cases: int
    exceedances: int
    standing: float
    """Its optimum, in standard deviations from the mean over the permutations."""
    ess: float | None


class Finding(NamedTuple):
    cuts: list[float]
    lows: list[float]
    """The lowest score of each segment, or the number of each category."""
    classes: list[int]
    ess: float
    validated_ess: float | None
    exact_p: float | None
    chance: tuple[int, int, float, float | None] | None


class Screening(NamedTuple):
    panel: Panel
    jobs: Sequence[Job]
    fold_seed: int
    permutations: int
    seed: int


def analyse(_: None, task: Screening, runner: _core.Runner) -> Any:
    return _core.screen_attributes(runner, *task)


class Pursuit(NamedTuple):
    panel: Panel
    stops: Sequence[int]
    permutations: int
    seed: int


def pursue(_: None, task: Pursuit, runner: _core.Runner) -> list[tuple[int, int]]:
    return _core.screen_further(runner, *task)
