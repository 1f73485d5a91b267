"""What is gathered from the chunks once a regression is known: its cuts, and its predictions."""

from typing import Any

import numpy as np

from unioda import _core
from unioda.analyses.streaming.chunks import Chunk
from unioda.arrays import Codes, Flags, Floats, Ints
from unioda.classify import predictions
from unioda.classify.rule import Rule, standard_rule
from unioda.classify.search import Best, Rows, Search, read_found
from unioda.data.design import Design
from unioda.data.levels import Outcome
from unioda.data.units import Units
from unioda.regression.least_squares import solve
from unioda.regression.reduced import reduce, row_weights
from unioda.regression.result import fitted
from unioda.resample.budget import FOLDS
from unioda.resample.learner import Splitting
from unioda.resample.validation import HeldOut

PILOT_ROWS = 20_000


class Cuts:
    """The search on one regression's scores. It is shown each pass until it has the `best` rule."""

    def __init__(
        self,
        search: Search,
        outcome: Outcome,
        estimates: Floats,
        sample: Chunk,
        rows: int,
        runner: _core.Runner,
        **limits: Any,
    ) -> None:
        """`limits` are the options of the core's `Narrowing`."""
        self.estimates, self._outcome, self._runner = estimates, outcome, runner
        self._weighted = sample.design.weights is not None
        self.best: Best | None = None
        some = np.arange(0, len(sample.y), len(sample.y) // PILOT_ROWS + 1)
        pilot = self._rows(sample.take(some, None))
        self._narrowing = _core.Narrowing(runner, search, pilot, rows, **limits)

    def _rows(self, chunk: Chunk, counts: Ints | None = None) -> Rows:
        design = chunk.design
        scores = fitted(design.x, self.estimates, self._runner)
        if counts is None:
            return Rows.of(scores, chunk.codes, design.units)
        used = counts > 0
        weights = None if design.weights is None else design.weights[used]
        cases = None if design.counts is None else counts[used]
        return Rows.of(scores[used], chunk.codes[used], Units(weights, cases))

    def add(self, chunk: Chunk, counts: Ints | None = None) -> None:
        """`counts` takes only so many cases of each row."""
        if counts is None or counts.any():
            self._narrowing.add(self._runner, self._rows(chunk, counts))

    def end_pass(self) -> None:
        if found := self._narrowing.end_pass(self._runner):
            self.best = read_found(found, self._outcome, self._weighted)


class Exposure:
    """The categories that training rows had, and the mean of each design column."""

    def __init__(self) -> None:
        self._seen: dict[str, set[int]] = {}
        self._sums: Floats | float = 0.0
        self._total = 0.0

    def add(self, design: Design) -> None:
        terms = design.term_cells()
        if terms and len(design.x):
            weights = row_weights(design)
            weights = np.ones(len(design.x)) if weights is None else weights
            self._sums, self._total = self._sums + weights @ design.x, self._total + weights.sum()
            for term in terms:
                present = np.flatnonzero(np.bincount(term.cells, weights))
                self._seen.setdefault(term.name, set()).update(present.tolist())

    def means(self, width: int) -> Floats:
        """They matter only with categorical terms, and are zero without."""
        return np.zeros(width) + self._sums / (self._total or 1)

    def fill_unseen(self, design: Design) -> Flags:
        """Gives a row of an unseen category its term's training mean, and marks it."""
        unseen, means = np.zeros(len(design.x), np.bool_), self.means(design.x.shape[1])
        for term in design.term_cells():
            rows = np.flatnonzero(~np.isin(term.cells, list(self._seen.get(term.name, ()))))
            design.x[rows[:, None], term.columns] = means[list(term.columns)]
            unseen[rows] = True
        return unseen


class Predictions:
    """Held-out predictions of any number of rows, in a few stand-in rows."""

    def __init__(
        self, rule: Rule, estimates: Floats, exposure: Exposure, runner: _core.Runner
    ) -> None:
        self._rules = rule, standard_rule(rule.outcome, rule.margin)
        self._estimates, self._exposure, self._runner = estimates, exposure, runner
        self._sums: dict[int, Floats] = {}
        self._unseen, self._weighted = 0, False

    def add(self, whole: Chunk, held: Ints) -> None:
        """`held` says how many cases of each row are held out."""
        rows = np.flatnonzero(held > 0)
        chunk = whole.take(rows, held[rows])
        design, levels = chunk.design, len(self._rules[0].levels)
        cases = held[rows].astype(np.float64)
        self._unseen += int(cases[self._exposure.fill_unseen(design)].sum())
        self._weighted = design.weights is not None
        scores = fitted(design.x, self._estimates, self._runner)
        answers = chunk.codes, *(rule.classify(scores) for rule in self._rules)
        kinds, index = np.unique(np.ravel_multi_index(answers, (levels,) * 3), return_inverse=True)
        weights = 1.0 if design.weights is None else design.weights
        sums = np.column_stack([np.bincount(index, cases * weights**power) for power in range(3)])
        for kind, more in zip(kinds.tolist(), sums, strict=True):
            self._sums[kind] = self._sums.get(kind, 0.0) + more

    def held_out(self) -> HeldOut:
        """Two rows stand for the cases that share a level and both predictions.

        Their weights lie one standard deviation either side of the mean. That keeps the sums of
        the weights and of their squares, which are all that the tables and the gain depend on.
        """
        kinds = sorted(self._sums)
        cases, weights, squares = np.array([self._sums[kind] for kind in kinds]).T
        mean = weights / cases
        spread = np.sqrt(np.maximum(squares / cases - mean**2, 0))
        answers = np.unravel_index(kinds * 2, (len(self._rules[0].levels),) * 3)
        actual, predicted, standard = (_as_codes(answer) for answer in answers)
        units = Units(np.concatenate([mean - spread, mean + spread]) if self._weighted else None)
        found = predictions.Predictions(actual, predicted, units, cases=np.tile(cases / 2, 2))
        return HeldOut(found, standard, Splitting("split", FOLDS), self._unseen)


class Tenth:
    """Draws the held-out cases of one pass."""

    def __init__(self, seed: int) -> None:
        self._random = np.random.default_rng([seed, 1])

    def split(self, chunk: Chunk) -> tuple[Ints, Ints]:
        """Each row's training cases, and its held-out ones."""
        held, counts = chunk.draw(1 / FOLDS, self._random), chunk.design.counts
        return (1 if counts is None else counts) - held, held


def hold_out_tenth(
    design: Design, outcome: Outcome, search: Search, seed: int, runner: _core.Runner
) -> HeldOut:
    """A stream's validation for least squares on rows in memory. It sorts none and copies few."""
    whole = Chunk(design, outcome.codes, outcome.values.take(outcome.codes))
    training, held = Tenth(seed).split(whole)
    trained, exposure = design.with_units(counts=training), Exposure()
    exposure.add(trained)
    estimates = solve(reduce([(trained, whole.y)], runner)).estimates
    cuts = Cuts(search, outcome, estimates, whole, len(held), runner, eased=True)
    while not cuts.best:
        cuts.add(whole, training)
        cuts.end_pass()
    predictions = Predictions(cuts.best.rule, estimates, exposure, runner)
    predictions.add(whole, held)
    return predictions.held_out()


def _as_codes(numbers: Ints) -> Codes:
    return numbers.astype(np.uint16)
