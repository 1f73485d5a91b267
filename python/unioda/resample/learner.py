"""Defines a learner: the training rows together with every fitting step that sees their outcome. A
learner can be pickled, and refitted in permutations, folds and bootstrap samples."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

import numpy as np

from unioda import _core
from unioda.arrays import Codes, Counts, Flags, Floats, Ints, Numbers
from unioda.classify.search import Rows, Search
from unioda.data.provenance import Origin
from unioda.data.units import Units


@dataclass(frozen=True)
class Predictors:
    """The design matrix and fitting method with which the Rust core refits a model's scores in each
    resample. The core reads these fields by name."""

    x: Floats
    method: Floats | _core.Estimator | _core.Learner
    """The estimator or learner of the Rust core that refits the scores. For least squares it is
    instead a basis of `x` that is orthonormal under the weights."""
    values: list[float]
    terms: list[tuple[tuple[int, ...], Ints]]
    """For each categorical term, the positions of its columns in `x` and the number of each row's
    category."""


class Answers(NamedTuple):
    """The predictions of a trained model for some rows, with any scores and cutpoints behind
    them."""

    predicted: Codes | Ints
    """The position of each row's predicted level. It is negative for a row that the model leaves
    unclassified."""
    standard: Codes | None = None
    """The position of the level that the baseline rule, such as rounding, predicts for each row.
    None if the analysis has no baseline."""
    scores: Floats | None = None
    unseen: Flags | None = None
    """Whether each row has a category that the training rows lacked."""
    cuts: Sequence[float] = ()
    meets_requirements: bool = True
    chance_ess: float | None = None
    """The ESS of the search without its requirements, if it has any."""
    chances: Floats | None = None
    """A tree's probability of each level, with a row for each row."""

    def take(self, rows: Ints) -> "Answers":
        """Returns the predictions for the rows at these positions."""
        parts: list[Any] = [part[rows] if isinstance(part, np.ndarray) else part for part in self]
        return Answers(*parts)


class Splitting(NamedTuple):
    """A plan for holding out rows in validation: the method, the numbers of folds and repeats, and
    any splits that the user gave. The Rust core reads these fields by name."""

    method: str
    """The method: "folds" for k-fold cross-validation, "split" for the first of those folds alone,
    "loo" for leave-one-out, or "given" for the user's own `splits`."""
    folds: int = 1
    repeats: int = 1
    seed: int = 0
    splits: tuple[tuple[Numbers, Numbers], ...] = ()


class Draws(NamedTuple):
    """A request to run some of a test's permutations: those numbered from `numbers[0]` up to, but
    not including, `numbers[1]`."""

    test: int
    """The index of the test, 0 or 1. Weights can call for two tests: one moves them with the
    outcome, and the other leaves them with the predictors."""
    seed: int
    numbers: tuple[int, int]
    enumerates: bool = False
    stop: tuple[int, int] | None = None
    """The rule for stopping early, as (count, limit), or None to run every permutation. The run
    stops when `count` permutations have done as well as the data, if that happens before
    permutation number `limit`."""


FoldPredictions: TypeAlias = tuple[
    Numbers, Counts, Floats, Codes, Codes, Flags, Floats | None, *tuple[Floats, ...]
]
"""The arrays that `Study.validate` returns. For each held-out prediction they give its row's
position, its number of cases, its score, the level by the optimal rule, the level by the baseline
rule, and whether its category was unseen in training. Then comes `HeldOut.on_all_rows`,
flattened. A tree adds its probabilities."""


class Study(Protocol):
    """An object that refits one learner in permutations, folds and bootstrap samples. `_core.Study`
    does this in Rust, and `PlainStudy` in Python."""

    @property
    def refits_singly(self) -> bool:
        """Whether each permutation needs a fit of its own. Fixed scores need none, and least
        squares fits a whole batch at once."""

    def fold_cost(self, runner: _core.Runner) -> float:
        """Returns the work in nanoseconds of training once, as counted in a pilot."""

    def test_costs(
        self, runner: _core.Runner, test: int, seed: int, /
    ) -> tuple[float, float, int, int | None]:
        """Returns the costs of the permutation test with the index `test`, as a tuple of the fields
        of `budget.Costs`."""

    def permute(self, runner: _core.Runner, draws: Draws) -> tuple[int, int, Floats]:
        """Runs the permutations that `draws` names. Returns how many were run, how many did as well
        as the data, and the ESS of those for which it was computed."""

    def formula_p(self, runner: _core.Runner, budget: float) -> tuple[float, bool] | None:
        """Returns a p-value computed by formula, without permutations, and whether it is exact.
        Returns None if no formula applies. `budget` is the time allowed, in nanoseconds."""

    def validate(self, runner: _core.Runner, splitting: Splitting) -> FoldPredictions:
        """Predicts each held-out case after training without it."""

    def bootstrap(
        self, runner: _core.Runner, resamples: int, seed: int
    ) -> tuple[Floats, Numbers, Counts]:
        """Refits on bootstrap samples, and returns three flat arrays: the cutpoints of each
        resample, the positions of the rows, and each of those rows' counts of misses and hits when
        it was left out of a resample."""


@dataclass(frozen=True, eq=False)
class Learner:
    """Training rows and the search for their best rule, which together can be refitted in any
    resample.

    This base class takes the scores as fixed, so they must not have been fitted to the outcome. A
    subclass also refits the scores.
    """

    search: Search
    rows: Rows
    origin: Origin | None = field(default=None, kw_only=True)
    cache: dict[str, Any] = field(default_factory=dict, init=False, repr=False)
    """The core's copies of the rows, which the test and validation share. `assess` empties it."""

    @property
    def states_cost(self) -> bool:
        """Whether this learner can estimate its running time, so that a default test can be
        planned. If it cannot, it is tested only on request."""
        return True

    @property
    def repeats_cases(self) -> bool:
        """Whether fitting must expand frequency counts to one row for each case."""
        return False

    def predictors(self, runner: _core.Runner) -> Predictors | None:
        """Returns the design matrix and method with which the Rust core refits the scores, or None
        if the scores are fixed."""
        return None

    def deployed_tables(self, runner: _core.Runner) -> Floats | None:
        """Returns the confusion tables of the final rules on all the rows, laid out like
        `HeldOut.on_all_rows`. Returns None if they equal the training tables, as they do unless the
        cuts were chosen on other scores than `predict` gives."""
        return None

    def on_rows(self, index: Ints, units: Units, runner: _core.Runner) -> Self:
        """Returns this learner restricted to the rows at the positions `index`, with `units` as
        their sampling design. Any fitted scores are fitted again."""
        rows = self.rows.take(index, units)
        return replace(self, search=self.search.for_cases(rows.n), rows=rows)

    def make_study(self, scheme: _core.Scheme, runner: _core.Runner) -> Study:
        """Creates the `Study` that refits this learner in resamples. `scheme` is the source of the
        permutations, folds and bootstrap samples."""
        return _core.Study(scheme, self.search, self.predictors(runner))

    def exchangeable(self, most: int, seed: int, runner: _core.Runner) -> Self:
        """Returns this learner restricted to about `most` cases or fewer, chosen so that a
        permutation test may exchange their outcomes."""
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
        """Returns this learner with its frequency counts expanded, so that each case has a row of
        its own."""
        if (counts := self.rows.units.counts) is None:
            return self
        index = np.arange(len(counts)).repeat(counts)
        return self.on_rows(index, replace(self.rows.units.take(index), counts=None), runner)

    def scheme(self, runner: _core.Runner) -> _core.Scheme:
        """Returns the Rust core's `Scheme` for these rows: a sorted copy from which it draws
        permutations, folds and bootstrap samples. It is built once and kept in `cache`."""
        if "scheme" not in self.cache:
            self.cache["scheme"] = _core.Scheme(runner, self.rows, not self.search.fitted)
        scheme: _core.Scheme = self.cache["scheme"]
        return scheme

    def study(self, runner: _core.Runner) -> Study:
        """Returns the `Study` that refits this learner in resamples of its own rows. It is built
        once and kept in `cache`."""
        if "study" not in self.cache:
            self.cache["study"] = self.make_study(self.scheme(runner), runner)
        study: Study = self.cache["study"]
        return study

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"cache": {}}
