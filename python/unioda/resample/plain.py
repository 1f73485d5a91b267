"""Learners that run in Python. Plain loops repeat them on the draws of the core's scheme."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from unioda import _core
from unioda.arrays import Counts, Floats, Ints, Numbers
from unioda.classify.objectives import ESS
from unioda.classify.predictions import Predictions
from unioda.classify.search import Rows
from unioda.resample.learner import Answers, Draws, FoldPredictions, Learner, Splitting

Step = TypeVar("Step")


@dataclass(frozen=True, eq=False)
class PlainLearner(Learner):
    """A subclass supplies `train`, and `on_rows` if it holds anything for each row."""

    def train(self, rows: Rows, cases: Ints, runner: _core.Runner) -> Answers:
        """Trains on so many `cases` of each row. The classes and weights may be permuted ones."""
        raise NotImplementedError

    def cost(self) -> float | None:
        """Rough nanoseconds for one call of `train`, if that can be told."""
        return None

    @property
    def states_cost(self) -> bool:
        return self.cost() is not None

    def make_study(self, scheme: _core.Scheme, runner: _core.Runner) -> "PlainStudy":
        return PlainStudy(self, scheme, _core.Runner(runner.threads))


@dataclass(frozen=True, eq=False)
class PlainStudy:
    """The methods of the core's `Study`."""

    learner: PlainLearner
    scheme: _core.Scheme
    quiet: _core.Runner
    """For training, whose own steps must not move the progress bar."""

    @cached_property
    def _cases(self) -> Ints:
        counts = self.learner.rows.units.counts
        return np.ones(len(self.learner.rows.codes), np.int64) if counts is None else counts

    def fold_cost(self, runner: _core.Runner) -> float:
        # A learner of unknown cost gets one round of folds.
        return self.learner.cost() or 1e8

    def test_costs(
        self, runner: _core.Runner, weighing: int, seed: int
    ) -> tuple[float, float, int, int | None]:
        return self.fold_cost(runner), 0.0, 0, None

    def formula_p(self, runner: _core.Runner, budget: float) -> None:
        return None

    def _value(self, rows: Rows) -> tuple[float, float]:
        """The objective and the ESS that training on all these rows reaches."""
        search, predicted = (
            self.learner.search,
            self.learner.train(rows, self._cases, self.quiet).predicted,
        )
        known = np.flatnonzero(predicted >= 0)
        found = Predictions(
            rows.codes[known], predicted[known].astype(np.uint16), rows.units, index=known
        )
        tables = found.tables(search.values)
        tables = tables._replace(among=tables.cases.sum(axis=1) > 0)
        return search.goal.sign * search.goal.of(tables), ESS.of(tables)

    @cached_property
    def _observed(self) -> float:
        return self._value(self.learner.rows)[0]

    def permute(self, runner: _core.Runner, draws: Draws) -> tuple[int, int, Floats]:
        rows, exceedances, found = self.learner.rows, 0, []
        for number in _counted(range(*draws.numbers), runner):
            batch, lane = divmod(number, _core.LANES)
            if not lane:
                index, codes, weights = self.scheme.permutations(draws.weighing, draws.seed, batch)
                order = index.argsort()
            units = (
                replace(rows.units, weights=weights[lane :: _core.LANES][order])
                if len(weights)
                else rows.units
            )
            value, ess = self._value(
                replace(rows, codes=codes[lane :: _core.LANES][order], units=units)
            )
            exceedances += _core.reaches(value, self._observed)
            found.append(ess)
            if draws.stop and exceedances == draws.stop[0] and number < draws.stop[1]:
                break
        return len(found), exceedances, np.array(found)

    def validate(self, runner: _core.Runner, splitting: Splitting) -> FoldPredictions:
        rows, classes = self.learner.rows, self.learner.search.classes
        each_case = splitting.method == "loo" and rows.clusters is None
        folds: Sequence[tuple[Any, Any]] = splitting.splits or self.scheme.folds(splitting)
        parts, on_all_rows = [], np.zeros((2, 2, classes, classes))
        for first, second in _counted(folds, runner):
            if splitting.splits:
                cases = np.bincount(first, minlength=len(self._cases)) * self._cases
                index, held = second, self._cases[second]
            else:
                index, held = first, second.astype(np.int64)
                cases = self._cases.copy()
                cases[index] -= held
            answers = self.learner.train(rows, cases, self.quiet)
            known = answers.predicted[index] >= 0
            index, held = index[known], (self._cases[index] if each_case else held)[known]
            standard = answers.predicted if answers.standard is None else answers.standard
            scores = np.full(len(index), np.nan)
            if answers.scores is not None:
                scores = _core.align_scores(answers.scores, rows.scores, index.tolist())
            unseen = np.zeros_like(index, bool) if answers.unseen is None else answers.unseen[index]
            parts.append((index, held, scores, answers.predicted[index], standard[index], unseen))
            if not each_case:
                # Each level counts by what the fold holds out of it, as it does when pooled.
                held_out = self._tables(answers.predicted, index, held).sum(axis=-1, keepdims=True)
                for total, predicted in zip(
                    on_all_rows, (answers.predicted, standard), strict=True
                ):
                    tables = self._tables(predicted, np.flatnonzero(predicted >= 0))
                    total += held_out * tables / tables.sum(axis=-1, keepdims=True).clip(1e-300)
        index, held, scores, predicted, standard, unseen = map(
            np.concatenate, zip(*parts, strict=True)
        )
        levels = predicted.astype(np.uint16), standard.astype(np.uint16)
        flat_tables = None if each_case else on_all_rows.ravel()
        return index, held.astype(np.uint64), scores, *levels, unseen, flat_tables

    def _tables(self, predicted: Any, index: Ints, cases: Any = None) -> Floats:
        """The confusion table of these rows, in weights and in cases."""
        rows = self.learner.rows
        chosen = Predictions(
            rows.codes[index], predicted[index].astype(np.uint16), rows.units, None, index, cases
        )
        return np.array(chosen.tables(self.learner.search.values)[:2])

    def bootstrap(
        self, runner: _core.Runner, resamples: int, seed: int
    ) -> tuple[Floats, Numbers, Counts]:
        rows, size = self.learner.rows, len(self._cases)
        cuts, tallies = (
            np.full((resamples, self.learner.search.classes - 1), np.nan),
            np.zeros((size, 2), np.uint64),
        )
        for number in _counted(range(resamples), runner):
            (drawn, times), (index, held) = self.scheme.resample(seed, number)
            answers = self.learner.train(
                rows, np.bincount(drawn, times, size).astype(np.int64), self.quiet
            )
            predicted = answers.predicted[index]
            tallies[index, (predicted == rows.codes[index]).astype(np.intp)] += held * (
                predicted >= 0
            )
            if len(answers.cuts) == cuts.shape[1]:
                cuts[number] = answers.cuts
        return cuts.ravel(), np.arange(size, dtype=np.uint32), tallies.ravel()


def _counted(steps: Sequence[Step], runner: _core.Runner) -> Iterator[Step]:
    for done, step in enumerate(steps):
        if runner.report:
            runner.report(done, len(steps))
        yield step
