"""The passes that take a stream to a regression, its cuts and their accuracy.

Each side of the fit, the whole data and the data without a held-out tenth, is a generator that
yields the work of its next pass. The sides advance together, so they share their passes:

1. the regression, and a subsample;
2. PRESS and the errors, and the first counts of the search;
3. the rest of the search, in one pass or a few;
4. the accuracy of rounding, and predictions for the tenth and, to measure optimism, for all rows.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import chain, zip_longest
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from unioda import _core
from unioda.analyses.streaming import gatherers
from unioda.analyses.streaming.draws import LevelTenth, Subsample
from unioda.analyses.streaming.gatherers import DesignChunk, Gatherer
from unioda.arrays import Floats
from unioda.classify.performance import Performance
from unioda.classify.rule import standard_rule
from unioda.classify.search import Best, Search, best_rule, read_optimum
from unioda.data.design import Design
from unioda.data.levels import Outcome
from unioda.errors import InputError, option
from unioda.regression.least_squares import SecondPass, classical
from unioda.regression.reduced import Reducer, solve
from unioda.regression.result import Regression
from unioda.resample.validation import HeldOut

MOST_SORTED = 60_000_000
"""The most rows that the search may keep in memory to sort."""
PILOT_ROWS = 20_000
"""The most rows in the pilot sample, whose scores tell the search for cutpoints how to divide the
range of scores into its first buckets (bins)."""

Side: TypeAlias = Literal["all", "training", "held"]


class Work(NamedTuple):
    """One job in a pass over streamed data: an empty gatherer (running sums), the function that
    receives its filled copies, and which cases it is shown."""

    empty: Gatherer
    """Each part of the data fills a copy of this gatherer, wherever that part is read."""
    merge: Callable[[Any], object]
    """This function is given the filled copies, in the order of the parts."""
    cases: Side = "all"


def _filling(total: Any, cases: Side = "all") -> Work:
    """Returns the job that accumulates `cases` into `total` during one pass over the data. `total`
    is an empty gatherer that can merge copies of itself."""
    return Work(deepcopy(total), total.merge, cases)


@dataclass(eq=False)
class StreamedFit:
    """A least-squares fit and its cuts, whose results are filled in as its passes are made."""

    outcome: Outcome
    search: Search
    rows: int
    runner: _core.Runner
    sample: DesignChunk = field(init=False)
    """A random subsample of the cases, kept in memory. It guides the search for cutpoints, and the
    permutation test runs on it."""
    regression: Regression = field(init=False)
    best: Best = field(init=False)
    rounded: Performance = field(init=False)
    """The training accuracy of rounding each score to the nearest level."""
    means: Floats = field(init=False)
    """The mean of each design column, which stands in for a category that training lacked."""
    training: DesignChunk | None = None
    """The cases outside the held-out tenth, if all of them are in memory."""
    held_out: HeldOut | None = None
    notes: Sequence[str] = ()

    def fit_all(self, subsample: Subsample, covariance: str) -> Iterator[list[Work]]:
        """Yields the jobs of each pass over the data that fits all the rows. Once the passes are
        made, every result but `held_out` is filled in."""
        reducer = Reducer()
        categories = gatherers.SeenCategories()
        yield [self._reducing(reducer, "all"), _filling(categories), _filling(subsample)]
        reduced = reducer.reduced()
        self.sample = DesignChunk.of(subsample.design(), self.outcome)
        subsample.designs.clear()
        estimates = solve(reduced).estimates
        second = SecondPass(reduced, covariance)
        empty = gatherers.RegressionSums(deepcopy(second))
        errors = Work(empty, lambda part: second.merge(part.sums))
        self.best = yield from self._cuts(estimates, "all", [errors])
        rule = standard_rule(self.outcome, self.best.rule.margin)
        rounding = gatherers.ConfusionCounts(estimates, rule)
        yield [_filling(rounding)]
        self.rounded = rounding.performance(self.sample.design.weights is not None)
        self.means = categories.means(len(estimates))
        self.regression = second.regression(self.runner)

    def validate(self) -> Iterator[list[Work]]:
        """Yields the passes that fit nine tenths of the cases, and predict the `held_out` tenth."""
        reducer = Reducer()
        categories = gatherers.SeenCategories()
        yield [self._reducing(reducer, "training"), _filling(categories, "training")]
        regression = classical(reducer.reduced())
        best = yield from self._cuts(regression.estimates, "training", [])
        predictions = gatherers.HeldOutCounts(regression, best.rule, categories)
        rules = best.rule, standard_rule(self.outcome, best.rule.margin)
        on_all_rows = [gatherers.ConfusionCounts(regression.estimates, rule) for rule in rules]
        yield [_filling(predictions, "held"), *map(_filling, on_all_rows)]
        tables = np.array([counts.tables for counts in on_all_rows])
        self.held_out = replace(predictions.held_out(), on_all_rows=tables)

    def _reducing(self, total: Reducer, cases: Side) -> Work:
        """Returns the job that adds `cases` ("all", "training" or "held") to `total`, the sums from
        which least squares gets its estimates."""
        empty = gatherers.RegressionSums(Reducer())
        return Work(empty, lambda part: total.merge(part.sums, self.runner), cases)

    def _cuts(
        self, estimates: Floats, cases: Side, beside: list[Work]
    ) -> Generator[list[Work], None, Best]:
        """Yields the jobs of each pass of the search for the best cutpoints on the scores that
        `estimates` give, and returns the best rule. The extra jobs in `beside` are done in the
        first pass."""
        runner = self.runner
        if self.training and (rows := self.training.scored(estimates, runner)):
            # This finds the same rule, and with many levels far sooner. Only the passes below can
            # ease limits that these rows fail to meet.
            with suppress(InputError):
                return best_rule(self.search, rows, self.outcome, runner)
        size = len(self.sample.y)
        thinned = self.sample.take(np.arange(0, size, size // PILOT_ROWS + 1), None)
        pilot = thinned.scored(estimates, runner)
        assert pilot is not None
        narrowing = _core.Narrowing(
            runner, self.search, pilot, self.rows, eased=cases != "all", most_sorted=MOST_SORTED
        )
        optimum = None
        while optimum is None:
            counts = gatherers.ScoreCounts(estimates, narrowing.tally())
            yield [Work(counts, lambda part: narrowing.merge(runner, part.tally), cases), *beside]
            optimum = narrowing.end_pass(runner)
            beside = []
        return read_optimum(
            optimum, self.search, self.outcome, self.sample.design.weights is not None
        )


def in_same_order(passes: Iterator[list[Work]]) -> Iterator[list[Work]]:
    """Yields the jobs of each of `passes`, with an added check that every pass over the data holds
    out the same cases. Raises an `InputError` if one does not."""
    first = None
    for works in passes:
        held = gatherers.Fingerprint()
        yield [*works, _filling(held, "held")]
        first = first or held
        if held != first:
            raise InputError(
                "The rows came in a different order when the data was read again, so no tenth of "
                "them can be held out. Write the data to Parquet first, or pass "
                f"{option('validate', None)}."
            )


def together(sides: Sequence[Iterator[list[Work]]]) -> Iterator[list[Work]]:
    """Merges several sequences of passes, so that they share each reading of the data. Each merged
    pass has the next jobs of every sequence that has not finished."""
    return (list(chain(*works)) for works in zip_longest(*sides, fillvalue=list[Work]()))


def hold_out_tenth(
    design: Design, outcome: Outcome, search: Search, seed: int, runner: _core.Runner
) -> HeldOut | None:
    """Validates least squares on rows in memory as a stream would, by holding out a tenth of them.

    It sorts no rows and copies few.
    """
    whole = DesignChunk(design, outcome.codes, outcome.values.take(outcome.codes))
    sizes = np.bincount(outcome.codes, design.counts, len(outcome.levels)).astype(np.int64)
    sides = {"all": whole} | whole.split(LevelTenth(sizes[None], seed).in_part(0)(whole))
    fit = StreamedFit(outcome.take(slice(0)), search, len(whole.y), runner)
    fit.training = sides["training"]
    fit.sample = whole
    for works in fit.validate():
        for gatherer, merge, cases in works:
            gatherer.add(sides[cases], runner)
            merge(gatherer)
    return fit.held_out
