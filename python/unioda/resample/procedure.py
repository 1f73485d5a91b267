"""Rows with everything that was done to them, in a form that can be repeated and pickled."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from unioda import _core
from unioda.arrays import Floats, Ints
from unioda.classify.search import Rows, Search
from unioda.errors import InputError

MAX_EXPANDED = 50_000_000
MAX_COLLAPSED = 4096


@dataclass(frozen=True)
class Predictors:
    """What the core needs to fit a regression again. It reads these fields by name."""

    x: Floats
    basis: Floats | None
    """For least squares."""
    estimator: _core.Estimator | None
    """For everything else."""
    values: list[float]
    terms: list[tuple[tuple[int, ...], Ints]]
    """Each categorical term's columns, and the number of each row's category."""


@dataclass(frozen=True, eq=False)
class Procedure:
    """A search on scores that did not see the outcome."""

    search: Search
    rows: Rows

    def predictors(self, runner: _core.Runner) -> Predictors | None:
        return None

    def fit_cost(self) -> float:
        """Rough nanoseconds to get sorted scores for one fold."""
        return 0.0

    def cases(self, index: Ints, runner: _core.Runner) -> Self:
        """The same procedure on one case of each of these rows."""
        return replace(self, rows=self.rows.cases(index))

    def expanded(self, runner: _core.Runner) -> Self:
        """The same procedure with a row for each case."""
        if self.rows.counts is None:
            return self
        if self.rows.n > MAX_EXPANDED:
            raise InputError(
                f"This resampling takes the cases one by one, and handles up to {MAX_EXPANDED:,}. "
                f"The counts add up to {self.rows.n:,}."
            )
        counts = self.rows.counts.astype(np.int64)
        return self.cases(np.repeat(np.arange(len(counts)), counts), runner)

    def collapsed(self, runner: _core.Runner) -> "Procedure":
        """The search on fixed scores with identical rows counted, where that leaves few of many."""
        many = len(self.rows.codes) >= 16 * MAX_COLLAPSED
        distinct = _core.distinct_rows(runner, self.rows, MAX_COLLAPSED) if many else None
        if distinct is None:
            return self
        index, counts = np.array(distinct).T
        return Procedure(
            self.search, replace(self.rows.cases(index), counts=counts.astype(np.uint64))
        )

    def subsample(self, size: int, seed: int, runner: _core.Runner) -> Self:
        """About `size` random cases, with every level and sample in its share."""
        rows, random = self.rows, np.random.default_rng(seed)
        strata = (
            rows.codes
            if rows.samples is None
            else rows.samples.astype(np.int64) * self.search.classes + rows.codes
        )
        order = np.argsort(strata, kind="stable")
        chosen = []
        for members in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
            counts = None if rows.counts is None else rows.counts[members].astype(np.int64)
            total = len(members) if counts is None else int(counts.sum())
            drawn = random.choice(total, max(1, round(size * total / rows.n)), replace=False)
            if counts is not None:
                drawn = np.searchsorted(counts.cumsum(), drawn, side="right")
            chosen.append(members[drawn])
        return self.cases(np.concatenate(chosen), runner)

    def study(self, runner: _core.Runner) -> _core.Study:
        """The sorted rows in the core. They are kept until `release`."""
        if not self._held:
            self._held.append(_core.Study(runner, self.search, self.rows, self.predictors(runner)))
        return self._held[0]

    def release(self) -> Self:
        """The same procedure, holding no copy of its rows."""
        return replace(self)

    @cached_property
    def _held(self) -> list[_core.Study]:
        return []

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_held"}
