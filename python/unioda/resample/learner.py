"""A learner: rows with whatever saw their outcome, in a form that can be repeated and pickled."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

import numpy as np

from unioda import _core
from unioda.arrays import Codes, Counts, Flags, Floats, Ints, Numbers
from unioda.classify.search import Rows, Search
from unioda.data.units import Units


@dataclass(frozen=True)
class Predictors:
    """What the core needs to fit the scores again. It reads these fields by name."""

    x: Floats
    method: Floats | _core.Estimator | _core.Learner
    """For least squares, a basis of `x` that is orthonormal under the weights."""
    values: list[float]
    terms: list[tuple[tuple[int, ...], Ints]]
    """Each categorical term's columns, and the number of each row's category."""


class Answers(NamedTuple):
    """What a trained learner says of some rows."""

    predicted: Codes | Ints
    """Each row's level. It is negative for a row that the learner leaves unclassified."""
    standard: Codes | None = None
    """The level by the usual rule that the optimal one has to beat, if there is one."""
    scores: Floats | None = None
    unseen: Flags | None = None
    """Whether each row has a category that the training rows lacked."""
    cuts: Sequence[float] = ()
    meets_requirements: bool = True
    chance_ess: float | None = None
    """The ESS of the search without its requirements, if it has any."""


class Splitting(NamedTuple):
    """Which rows are held out. The core reads these fields by name."""

    method: str
    """"folds", "split" (the first of those folds alone), "loo" or "given"."""
    folds: int = 1
    repeats: int = 1
    seed: int = 0
    splits: tuple[tuple[Numbers, Numbers], ...] = ()


class Draws(NamedTuple):
    """A range of a test's permutations."""

    test: int
    """Which of the tests, where weights call for two."""
    seed: int
    numbers: tuple[int, int]
    enumerates: bool = False
    stop: tuple[int, int] | None = None
    """The exceedance at which to stop, if it comes before a permutation of this number."""


FoldPredictions: TypeAlias = tuple[Numbers, Counts, Floats, Codes, Codes, Flags, Floats | None]
"""For each held-out prediction: its row, cases, score, optimal and standard level, and whether its
category was unseen in training. Last comes `HeldOut.on_all_rows`, flattened."""


class Study(Protocol):
    """A learner that is ready to be repeated: by the core, or else by `PlainStudy`."""

    def fold_cost(self, runner: _core.Runner) -> float:
        """Rough nanoseconds to train without one fold."""

    def test_costs(
        self, runner: _core.Runner, test: int, seed: int, /
    ) -> tuple[float, float, int, int | None]:
        """The fields of `budget.Costs` for one of the tests."""

    def permute(self, runner: _core.Runner, draws: Draws) -> tuple[int, int, Floats]:
        """Runs a range of permutations, and gives the fields of `significance.Tally`."""

    def formula_p(self, runner: _core.Runner, budget: float) -> tuple[float, bool] | None:
        """A p-value that needs no permutations and whether it is exact, if there is one."""

    def validate(self, runner: _core.Runner, splitting: Splitting) -> FoldPredictions:
        """Predicts each held-out case after training without it."""

    def bootstrap(
        self, runner: _core.Runner, resamples: int, seed: int
    ) -> tuple[Floats, Numbers, Counts]:
        """The cuts of each resample, the numbers of the rows, and each row's out-of-bag misses
        and hits."""


@dataclass(frozen=True, eq=False)
class Learner:
    """A search on scores that did not see the outcome. A subclass also fits the scores."""

    search: Search
    rows: Rows
    cache: dict[str, Any] = field(default_factory=dict, init=False, repr=False)
    """The core's copies of the rows, which the test and validation share. `assess` empties it."""

    @property
    def states_cost(self) -> bool:
        """Whether the budget can plan for this learner. If not, it is tested only on request."""
        return True

    @property
    def repeats_cases(self) -> bool:
        """Whether a fit needs a row for each counted case."""
        return False

    def predictors(self, runner: _core.Runner) -> Predictors | None:
        """What the core needs to fit the scores again, or None if they are fixed."""
        return None

    def deployed_tables(self, runner: _core.Runner) -> Floats | None:
        """Like `HeldOut.on_all_rows`, for the final rules. None if these are the training tables,
        as they are unless the cuts were chosen on other scores than `predict` gives."""
        return None

    def on_rows(self, index: Ints, units: Units, runner: _core.Runner) -> Self:
        """The same learner, trained on these rows with this design."""
        rows = self.rows.take(index, units)
        return replace(self, search=self.search.for_cases(rows.n), rows=rows)

    def make_study(self, scheme: _core.Scheme, runner: _core.Runner) -> Study:
        """A new study of this learner on the rows of `scheme`."""
        return _core.Study(scheme, self.search, self.predictors(runner))

    def exchangeable(self, most: int, seed: int, runner: _core.Runner) -> Self:
        """The learner on about `most` cases or fewer, whose outcomes can be exchanged."""
        units = self.rows.units
        chosen = (
            self.scheme(runner).exchangeable(most, seed)
            if units.clusters is not None or most < self.rows.n
            else None
        )
        if chosen is not None:
            index = chosen.astype(np.int64)
            return self.on_rows(index, replace(units.take(index), counts=None), runner)
        return self.expanded(runner) if self.search.fitted else self

    def expanded(self, runner: _core.Runner) -> Self:
        """The same learner with a row for each counted case."""
        if (counts := self.rows.units.counts) is None:
            return self
        index = np.arange(len(counts)).repeat(counts)
        return self.on_rows(index, replace(self.rows.units.take(index), counts=None), runner)

    def scheme(self, runner: _core.Runner) -> _core.Scheme:
        """The sorted rows in the core. They are kept in `cache`."""
        if "scheme" not in self.cache:
            self.cache["scheme"] = _core.Scheme(runner, self.rows, not self.search.fitted)
        scheme: _core.Scheme = self.cache["scheme"]
        return scheme

    def study(self, runner: _core.Runner) -> Study:
        """The study of this learner on its own scheme, which is kept in `cache`."""
        if "study" not in self.cache:
            self.cache["study"] = self.make_study(self.scheme(runner), runner)
        study: Study = self.cache["study"]
        return study

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"cache": {}}
