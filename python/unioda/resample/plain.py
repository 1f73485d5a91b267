"""Permutation tests, validation and the bootstrap for models that are trained in Python, such as
scikit-learn estimators. Python loops refit them on the random draws that the Rust core makes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np

from unioda import _core
from unioda.arrays import Counts, Floats, Ints, Numbers
from unioda.classify.objectives import ESS, Tables
from unioda.classify.predictions import Predictions
from unioda.classify.search import Rows
from unioda.resample.learner import Answers, Draws, FoldPredictions, Learner, Splitting

Step = TypeVar("Step")
PYTHON_WORK = 1e6
"""The nanoseconds that the Python side adds to one training."""


@dataclass(frozen=True, eq=False)
class PlainLearner(Learner):
    """A learner (training rows and the steps that fit a rule to them) whose fitting is driven from
    Python. A subclass supplies `train`, and also `on_rows` if it holds anything for each row."""

    def train(self, rows: Rows, cases: Ints, runner: _core.Runner) -> Answers:
        """Trains on `rows`, and returns a prediction for every row. `cases` says how many cases of
        each row to train on, and 0 holds the row out. The classes and weights in `rows` may be
        permuted ones."""
        raise NotImplementedError

    @property
    def score_scale(self) -> Floats:
        """The scores onto which those of every fold are mapped by rank. By default they are those
        of the fit to all the rows."""
        return self.rows.scores

    def cost(self) -> float | None:
        """Returns the work of one call of `train`, which `budget.counted` gives for the fit to all
        the rows. Returns None if the work is done outside the core, and so cannot be counted."""
        return None

    @property
    def states_cost(self) -> bool:
        return self.cost() is not None

    def make_study(self, scheme: _core.Scheme, runner: _core.Runner) -> "PlainStudy":
        return PlainStudy(self, scheme, _core.Runner(runner.threads))


@dataclass(frozen=True, eq=False)
class PlainStudy:
    """Refits a `PlainLearner` in permutations, folds and bootstrap samples. It implements the
    `Study` protocol with loops in Python."""

    learner: PlainLearner
    scheme: _core.Scheme
    quiet: _core.Runner
    """The runner for training, whose steps must not move the progress bar."""
    refits_singly = True

    @cached_property
    def _cases(self) -> Ints:
        counts = self.learner.rows.units.counts
        return np.ones(len(self.learner.rows.codes), np.int64) if counts is None else counts

    def fold_cost(self, runner: _core.Runner) -> float:
        # A learner of unknown cost gets one round of folds.
        return PYTHON_WORK + (self.learner.cost() or 1e8)

    def test_costs(
        self, runner: _core.Runner, test: int, seed: int
    ) -> tuple[float, float, int, int | None]:
        return self.fold_cost(runner), 0.0, 0, None

    def formula_p(self, runner: _core.Runner, budget: float) -> None:
        return None

    def _value(self, rows: Rows) -> tuple[float, float]:
        """Trains on the rows, and returns two figures for the same rows: the objective's value,
        signed so that more is better, and the ESS."""
        search = self.learner.search
        answers = self.learner.train(rows, self._cases, self.quiet)
        predicted = answers.predicted
        tables = _tables(rows, predicted, search.values, np.flatnonzero(predicted >= 0))
        tables = tables._replace(among=tables.cases.sum(axis=1) > 0)
        value = search.goal.sign * search.goal.of(tables) if answers.meets_requirements else -np.inf
        return value, ESS.of(tables) if answers.chance_ess is None else answers.chance_ess

    @cached_property
    def _observed(self) -> float:
        return self._value(self.learner.rows)[0]

    def permute(self, runner: _core.Runner, draws: Draws) -> tuple[int, int, Floats]:
        rows = self.learner.rows
        exceedances = 0
        null_ess = []
        for number in _counted(range(*draws.numbers), runner):
            batch, lane = divmod(number, _core.LANES)
            if not lane:
                index, codes, weights = self.scheme.permutations(*draws[:2], batch)
                order = index.argsort()
            permuted = replace(rows, codes=codes[lane :: _core.LANES][order])
            if len(weights):
                units = replace(rows.units, weights=weights[lane :: _core.LANES][order])
                permuted = replace(permuted, units=units)
            value, ess = self._value(permuted)
            exceedances += _core.reaches(value, self._observed)
            null_ess.append(ess)
            if draws.stop and exceedances == draws.stop[0] and number < draws.stop[1]:
                break
        return len(null_ess), exceedances, np.array(null_ess)

    def validate(self, runner: _core.Runner, splitting: Splitting) -> FoldPredictions:
        rows = self.learner.rows
        values = self.learner.search.values
        each_case = splitting.method == "loo" and rows.clusters is None
        folds: Sequence[tuple[Any, Any]] = splitting.splits or self.scheme.folds(splitting)
        parts = []
        chances = []
        on_all_rows = np.zeros((2, 2, len(values), len(values)))
        for fold in _counted(folds, runner):
            if splitting.splits:
                train, index = fold
                cases = np.bincount(train, minlength=len(self._cases)) * self._cases
                held = self._cases[index]
            else:
                index = fold[0]
                held = fold[1].astype(np.int64)
                cases = self._cases.copy()
                cases[index] -= held
            trained = self.learner.train(rows, cases, self.quiet)
            predicted, usual, scores, unseen, *_ = trained
            standard = predicted if usual is None else usual
            held = (self._cases[index] if each_case else held)[predicted[index] >= 0]
            index = index[predicted[index] >= 0]
            aligned = np.full(len(index), np.nan)
            if scores is not None:
                aligned = _core.align_scores(scores, self.learner.score_scale, index.tolist())
            chances += [] if trained.chances is None else [trained.chances[index]]
            levels = (side[index].astype(np.uint16) for side in (predicted, standard))
            is_unseen = np.zeros_like(index, bool) if unseen is None else unseen[index]
            parts.append((index, held.astype(np.uint64), aligned, *levels, is_unseen))
            # Each level counts by what the fold holds out of it, as it does when pooled.
            sizes = np.sum(_tables(rows, predicted, values, index, held)[:2], -1, keepdims=True)
            for side, answers in enumerate([] if each_case else [predicted, standard]):
                tables = np.array(_tables(rows, answers, values, np.flatnonzero(answers >= 0))[:2])
                on_all_rows[side] += sizes * tables / tables.sum(-1, keepdims=True).clip(1e-300)
        columns = map(np.concatenate, zip(*parts, strict=True))
        further = [np.concatenate(chances)] if chances else []
        return cast(
            FoldPredictions, (*columns, None if each_case else on_all_rows.ravel(), *further)
        )

    def bootstrap(
        self, runner: _core.Runner, resamples: int, seed: int
    ) -> tuple[Floats, Numbers, Counts]:
        rows = self.learner.rows
        size = len(self._cases)
        cuts = np.full((resamples, self.learner.search.classes - 1), np.nan)
        misses_and_hits = np.zeros((size, 2), np.uint64)
        for number in _counted(range(resamples), runner):
            (drawn, times), (index, held) = self.scheme.resample(seed, number)
            cases = np.bincount(drawn, times, size).astype(np.int64)
            answers = self.learner.train(rows, cases, self.quiet)
            predicted = answers.predicted[index]
            is_hit = (predicted == rows.codes[index]).astype(np.intp)
            misses_and_hits[index, is_hit] += held * (predicted >= 0)
            if len(answers.cuts) == cuts.shape[1]:
                cuts[number] = answers.cuts
        return cuts.ravel(), np.arange(size, dtype=np.uint32), misses_and_hits.ravel()


def _tables(rows: Rows, predicted: Any, values: Floats, index: Ints, cases: Any = None) -> Tables:
    """Returns the confusion tables of the rows at the positions `index`. `predicted` has a level
    for every row. `cases` says how many cases of each chosen row count, by default all of them."""
    levels = predicted[index].astype(np.uint16)
    return Predictions(rows.codes[index], levels, rows.units, None, index, cases).tables(values)


def _counted(steps: Sequence[Step], runner: _core.Runner) -> Iterator[Step]:
    """Yields each of `steps`, and moves the runner's progress bar as it does so."""
    for done, step in enumerate(steps):
        if runner.report:
            runner.report(done, len(steps))
        yield step
