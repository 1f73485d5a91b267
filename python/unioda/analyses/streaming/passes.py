"""The passes that take a stream to a regression, its cuts and their accuracy.

Each side of the fit, the whole data and the data without a held-out tenth, is a generator that
yields the work of its next pass. The sides advance together, so they share their passes:

1. the regression, and a subsample;
2. PRESS and the errors, and the first counts of the search;
3. the rest of the search, in one pass or a few;
4. the accuracy of rounding, and predictions for the tenth and, to measure optimism, for all rows.
"""

import copy
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np

from unioda import _core
from unioda.analyses.streaming.chunks import Chunk, Side, Work
from unioda.analyses.streaming.gatherers import (
    Accuracy,
    Exposure,
    Fingerprint,
    Predicting,
    Regressing,
    Searching,
    scored,
)
from unioda.analyses.streaming.subsample import Subsample
from unioda.analyses.streaming.tenth import LevelTenth
from unioda.arrays import Floats
from unioda.classify.performance import Performance
from unioda.classify.rule import standard_rule
from unioda.classify.search import Best, Search, read_found
from unioda.data.design import Design
from unioda.data.levels import Outcome
from unioda.errors import InputError
from unioda.regression.least_squares import SecondPass, classical
from unioda.regression.reduced import Reducer, solve
from unioda.regression.result import Regression
from unioda.resample.validation import HeldOut

MOST_SORTED = 60_000_000
PILOT_ROWS = 20_000

Done = TypeVar("Done")
Steps: TypeAlias = Generator[list[Work], None, Done]


@dataclass(frozen=True, eq=False)
class Streamed:
    regression: Regression
    best: Best
    rounded: Performance
    means: Floats
    """What the design's columns count as for an unseen category."""


@dataclass(eq=False)
class Passes:
    outcome: Outcome
    search: Search
    rows: int
    runner: _core.Runner
    sample: Chunk | None = None
    """Random cases, which guide the search. A stream has them after its first pass."""

    def whole(self, subsample: Subsample, covariance: str) -> Steps[Streamed]:
        reducer, exposure = Reducer(), Exposure()
        yield [self._reducing(reducer, "all"), _work(exposure), _work(subsample)]
        reduced, self.sample = reducer.reduced(), Chunk.of(subsample.design(), self.outcome)
        subsample.designs.clear()
        second, estimates = SecondPass(reduced, covariance), solve(reduced).estimates
        errors = Work(Regressing(copy.deepcopy(second)), lambda part: second.merge(part.sums))
        best = yield from self._cuts(estimates, "all", [errors])
        rounding = Accuracy(estimates, standard_rule(self.outcome, best.rule.margin))
        yield [_work(rounding)]
        assert rounding.found is not None
        means = exposure.means(len(estimates))
        return Streamed(second.regression(self.runner), best, rounding.found, means)

    def without_tenth(self) -> Steps[HeldOut]:
        reducer, exposure = Reducer(), Exposure()
        yield [self._reducing(reducer, "training"), _work(exposure, "training")]
        regression = classical(reducer.reduced())
        best = yield from self._cuts(regression.estimates, "training", [])
        predicting = Predicting(regression, best.rule, exposure)
        rules = best.rule, standard_rule(self.outcome, best.rule.margin)
        on_all_rows = [Accuracy(regression.estimates, rule) for rule in rules]
        yield [_work(predicting, "held"), *map(_work, on_all_rows)]
        tables = [accuracy.found.tables[:2] for accuracy in on_all_rows if accuracy.found]
        return replace(predicting.held_out(), on_all_rows=np.array(tables))

    def _reducing(self, total: Reducer, cases: Side) -> Work:
        return Work(Regressing(Reducer()), lambda part: total.merge(part.sums, self.runner), cases)

    def _cuts(self, estimates: Floats, cases: Side, beside: list[Work]) -> Steps[Best]:
        """The search, with other work `beside` its first pass."""
        sample, runner = self.sample, self.runner
        assert sample is not None
        some = np.arange(0, len(sample.y), len(sample.y) // PILOT_ROWS + 1)
        pilot = scored(sample.take(some, None), estimates, runner)
        assert pilot is not None
        narrowing = _core.Narrowing(
            runner, self.search, pilot, self.rows, eased=cases != "all", most_sorted=MOST_SORTED
        )
        found = None
        while found is None:
            searching = Searching(estimates, narrowing.tally())
            yield [
                Work(searching, lambda part: narrowing.merge(runner, part.tally), cases),
                *beside,
            ]
            found, beside = narrowing.end_pass(runner), []
        return read_found(found, self.outcome, sample.design.weights is not None)


def _work(total: Any, cases: Side = "all") -> Work:
    """For a gatherer that is still empty, and that can merge filled copies of itself."""
    return Work(copy.deepcopy(total), total.merge, cases)


def in_same_order(steps: Steps[Done]) -> Steps[Done]:
    """The same steps, with a check that each pass holds out the same cases."""
    first = None
    while True:
        try:
            works = next(steps)
        except StopIteration as end:
            done: Done = end.value
            return done
        yield [*works, _work(held := Fingerprint(), "held")]
        if (first := first or held) != held:
            raise InputError(
                "The rows came in a different order when the data was read again, so no tenth of "
                "them can be held out. Write the data to Parquet first, or pass validate=None."
            )


def run(sides: Sequence[Steps[Any]], read: Callable[[list[Work]], None]) -> list[Any]:
    """What each side returns. `read` makes one pass."""
    results: dict[int, Any] = {}
    while True:
        works: list[Work] = []
        for number, side in enumerate(sides):
            try:
                works += [] if number in results else next(side)
            except StopIteration as end:
                results[number] = end.value
        if not works:
            return [results[number] for number in range(len(sides))]
        read(works)


def hold_out_tenth(
    design: Design, outcome: Outcome, search: Search, seed: int, runner: _core.Runner
) -> HeldOut:
    """A stream's validation for least squares on rows in memory. It sorts none and copies few."""
    whole = Chunk(design, outcome.codes, outcome.values.take(outcome.codes))
    sizes = np.bincount(outcome.codes, design.counts, len(outcome.levels)).astype(np.int64)
    held = LevelTenth.of(sizes[None], seed).in_part(0)(whole)
    sides = dict(zip(("training", "held"), whole.split(held), strict=True)) | {"all": whole}

    def read(works: list[Work]) -> None:
        for empty, merge, cases in works:
            empty.add(sides[cases], runner)
            merge(empty)

    passes = Passes(outcome.take(slice(0)), search, len(held), runner, whole)
    held_out: HeldOut = run([passes.without_tenth()], read)[0]
    return held_out
