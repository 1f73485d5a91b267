"""Plans the tests and validation of `screen`, so that all its attributes together fit the time
budget of a single analysis."""

from dataclasses import replace
from typing import Any

import numpy as np

from unioda import _core
from unioda.analyses.batch.tasks import Group, Panel, Screen
from unioda.arrays import Flags, Floats, Ints
from unioda.errors import InputError, option_name
from unioda.resample import budget
from unioda.resample.learner import Splitting
from unioda.resample.options import Resampling
from unioda.resample.splits import given_splitting
from unioda.resample.validation import usual_splitting

MAX_TESTED = 10_000_000
"""The most cases in a group that can be permuted. Each thread holds sixteen permutations."""
USUAL_TESTED = 2_000_000
"""The most cases in a group that are permuted by default."""
UNSHARED_CASES = 50_000
"""The number of cases above which a two-class screen tests each attribute by itself, if the budget
allows few shared permutations. A formula then gives most of the p-values."""
PILOTS = 8
"""The most analyses of ordered attributes, and of categorical ones, whose work is counted."""
PILOT_CASES = 20_000
"""The most cases in one such pilot."""
PILOT_ROUNDS = 5
CACHED_CASES = 50_000
"""The most cases whose shared permutations stay in a core's cache, as those of a pilot do."""
UNCACHED = 4
"""How many times as long a case takes beyond that."""
SHARED_AMONG_MANY = 499
"""The most shared permutations in a default screen that has more groups than it can afford
permutations. More could not serve the adjustment, for which the leaders get their own."""


class ScreenPlan:
    """The plan for testing and validating the attributes of `screen`, decided from the work that
    a few pilots count.

    Each table has a row for each group and a column for each attribute.

    Attributes
    ----------
    attributes : list of ScreenedAttribute
        What each attribute turned out to be, without its scores.
    usable : array
        Whether each attribute can be analysed.
    cases : table
        The numbers of complete cases.
    most_tested : int
        A test takes a subsample if it has more cases than this.
    permutations : int
        The permutations that the attributes share. There may be a test without any.
    has_test : bool
        Whether the attributes get p-values.
    splittings : table or None
        How rows are held out, or as text why they cannot be.
    work : table
        The rough nanoseconds that each analysis takes, or 0 where there is none.
    """

    def __init__(self, screen: Screen, options: Resampling) -> None:
        self._measure(screen)
        self.usable = np.array([attribute.error is None for attribute in self.attributes])
        self.most_tested, self.permutations = self._size_of_test(screen, options)
        self.has_test = options.permutations != 0
        self.splittings = self._splittings(screen, options) if options.splits_rows else None
        work = 100.0 * (self.cases + 100) + self.permutations * self.test_costs(self.most_tested)
        if self.splittings:
            rounds = _rounds(self.splittings)
            work = (work + self._fold_costs * rounds) * (rounds > 0)
        self.work: Floats = work * self.usable

    def _measure(self, screen: Screen) -> None:
        """Learns what the attributes are, their cases, and what a permutation and a fold cost."""
        self.attributes = list(screen.attributes)
        sizes = [len(group.places) + 1.0 for group in screen.groups]
        work = np.outer(sizes, np.ones(len(self.attributes)))
        # This is too quick to need a bar, or workers unless they can share the reading.
        executor = None if screen.reader.files is None else screen.executor
        runner = _core.Runner(screen.runner.threads)
        quiet = replace(screen, executor=executor, runner=runner, most_tested=0)
        cases = self._survey(quiet, work)[0]
        self.cases: Ints = cases.astype(np.int64)
        is_ordered = np.array([attribute.categories is None for attribute in self.attributes])
        costs = np.zeros((2, *cases.shape))
        piloting = replace(quiet, most_tested=PILOT_CASES)
        for of_kind in cases * is_ordered, cases * ~is_ordered:
            costs += np.multiply.outer(self._costs_per_case(piloting, of_kind), of_kind)
        self._permutation_costs, self._fold_costs = costs * np.where(
            cases > CACHED_CASES, UNCACHED, 1
        )

    def _costs_per_case(self, screen: Screen, cases: Floats) -> Any:
        """Runs pilots among the analyses that have `cases`. Returns their mean costs for each case,
        of a permutation and of a fold."""
        untried = cases.copy()
        # A pilot counts nothing if its attribute has no rule, and others then take its place.
        for _ in range(PILOT_ROUNDS):
            if not untried.any():
                break
            chosen = _pilots(untried)
            costs = self._survey(screen, untried * chosen)[1:]
            if (ran := costs[0] > 0).any():
                return (costs[:, ran] / cases[ran]).mean(axis=1)
            untried[chosen] = 0
        return np.zeros(2)

    def _survey(self, screen: Screen, work: Floats) -> Floats:
        """Reads the attributes that have `work`. Returns three tables: their cases, and the costs
        of a permutation and of a fold in a pilot on `screen.most_tested` cases."""
        costs = np.zeros((3, *work.shape))
        # An attribute's first group is done before its others.
        for group, numbers, (read, part) in screen.run(_costs, work, lambda at, _: (at == 0,)):
            for number, attribute in zip(numbers.tolist(), read, strict=False):
                self.attributes[number] = attribute
            usable = [number for number in numbers.tolist() if self.attributes[number].search]
            costs[:, group, usable] = part
        return costs

    def test_costs(self, size: int) -> Any:
        """Returns the nanoseconds that one permutation of at most `size` cases takes, with a row
        for each group and a column for each attribute."""
        return self._permutation_costs * np.minimum(1, size / np.maximum(self.cases, 1))

    def _size_of_test(self, screen: Screen, options: Resampling) -> tuple[int, int]:
        """The most cases that a test may have, and the number of shared permutations."""
        largest = int(self.cases.max())
        if options.permutations != "auto":
            if options.permutations and largest > MAX_TESTED:
                raise InputError(
                    f"A screen permutes up to {MAX_TESTED:,} cases in a group, and there are "
                    f'{largest:,}. Leave {option_name("permutations")} at "auto", which tests a '
                    "subsample."
                )
            return MAX_TESTED, int(options.permutations)
        rows = screen.groups[0].rows
        is_plain = rows.weights is None and not rows.units.is_complex and screen.reader.samples == 1
        if is_plain and len(screen.reader.outcome.levels) == 2 and largest > UNSHARED_CASES:
            affordable = budget.TEST_BUDGET / self._permutation_costs.sum()
            useful = max(budget.FEWEST_PERMUTATIONS, 2 * self.cases.size)
            if affordable < useful or largest > USUAL_TESTED:
                return MAX_TESTED, 0
        size, count = budget.afford_test(
            min(largest, USUAL_TESTED), lambda size: budget.Costs(self.test_costs(size).sum() + 1)
        )
        return size, min(count, SHARED_AMONG_MANY) if count < len(screen.groups) else count

    def _splittings(self, screen: Screen, options: Resampling) -> list[list[Splitting | str]]:
        """Returns the plan for holding out rows, for each group and attribute, or as text the
        reason why there is none. It is the plan that `oda` would use, or a cheaper one if the
        default validation of them all would exceed the time budget."""
        table = [_usual(*pair, options) for pair in zip(screen.groups, self.cases, strict=True)]
        if options.validation != "auto":
            return table
        rounds = _rounds(table)
        method, is_repeated = budget.afford_folds(
            max(len(group.places) for group in screen.groups),
            (self._fold_costs * np.minimum(rounds, budget.FOLDS)).sum(),
            (self._fold_costs * rounds).sum(),
            is_batch=True,
        )

        def once(usual: Splitting | str) -> Splitting | str:
            return usual if isinstance(usual, str) else usual._replace(method=method, repeats=1)

        return table if is_repeated else [list(map(once, row)) for row in table]


def _pilots(cases: Floats) -> Flags:
    """Flags the analyses that serve as pilots, in a table of their `cases`. They are evenly spaced
    among all the cases, so large ones are likelier. A screen of few or of large analyses has fewer
    pilots, which would otherwise be much of its work."""
    affordable = 1 + 5 * PILOT_CASES // cases.max()
    count = min(1 + np.count_nonzero(cases) // (2 * PILOTS), affordable, PILOTS)
    running = cases.cumsum()
    chosen = np.zeros(cases.shape, np.bool_)
    chosen.flat[running.searchsorted(running[-1] * np.arange(0.5, count) / count)] = True
    return chosen


def _costs(runner: _core.Runner, panel: Panel, describes: bool) -> tuple[list[Any], Any]:
    """Counts the work of some attributes in one group of rows (a panel). Returns the
    attributes without their scores, or an empty list unless `describes`, and an array with the
    cases, permutation cost and fold cost of those that can be analysed."""
    read = [attribute._replace(scores=None) for attribute in panel.attributes] if describes else []
    return read, _core.screen_costs(runner, panel)


def _usual(group: Group, sizes: Ints, options: Resampling) -> list[Splitting | str]:
    """Returns, for each attribute in a group, the plan for holding out rows that `oda` would use,
    or as text the reason why it would refuse. `sizes` has each attribute's number of complete
    cases."""
    if options.validation == "given":
        given, _ = given_splitting(options.validate, group.rows, group.places.astype(np.int64))
        return [given] * len(sizes)
    clusters = group.rows.cluster_count
    by_size: dict[int, Splitting | str] = {}
    for cases in set(sizes.tolist()):
        try:
            by_size[cases] = usual_splitting(options, max(cases, 2), clusters and max(clusters, 2))
        except InputError as error:
            by_size[cases] = str(error)
    return [by_size[cases] for cases in sizes.tolist()]


def _rounds(splittings: list[list[Splitting | str]]) -> Ints:
    """Returns the number of folds that each plan for holding out rows has to fit, over all its
    repeats. Leave-one-out counts as ten, since it takes about as long, and an error message counts
    as 0."""

    def folds(splitting: Splitting | str) -> int:
        if isinstance(splitting, str):
            return 0
        fixed = {"loo": budget.FOLDS, "split": 1}
        return fixed.get(splitting.method, splitting.folds * splitting.repeats)

    return np.array([[folds(splitting) for splitting in row] for row in splittings])
