"""Divides a screen's work into tasks that can run anywhere, and orders the rows for them.

The work is a table with a row for each group and a column for each attribute. A task takes a block
of that table, loads the block's attributes once, and gives the core a panel for each group.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from unioda import _core
from unioda.analyses.batch.attributes import AttributeReader, ScreenedAttribute
from unioda.arrays import Flags, Floats, Ints, Numbers
from unioda.classify.search import Rows, Search
from unioda.resample.executors import Executor, run_tasks, task_cost

FEWEST_ATTRIBUTES = 16
"""The fewest attributes that a task should have, so that they share the cost of generating its
permutations."""
MOST_CELLS = 1 << 22
"""The most cells that the confusion tables of one task may have between them."""


class Group(NamedTuple):
    """One group of the option `by`: its rows that have an outcome, and their positions in the
    data."""

    rows: Rows
    places: Numbers


@dataclass(frozen=True, eq=False)
class Panel:
    """The input of one call into the Rust core during `screen`: some attributes, and the outcome in
    one group of rows. The core reads all but the first field by name."""

    attributes: list[ScreenedAttribute]
    scores: list[Floats]
    """The scores of each attribute in the panel that can be analysed. They cover every row of the
    data, and `places` picks out the group's rows."""
    searches: list[Search]
    search_of: list[int]
    """For each attribute that has scores, the place of its search in `searches`."""
    outcome: Rows
    places: Numbers
    most_tested: int
    """The most cases that a permutation test uses. A group with more is tested on a subsample."""
    weight_roles: int
    """The number of permutation tests that each attribute has. It is 2 if the weights are both
    moved with the outcome and left in place, and otherwise 1."""


@dataclass(eq=False)
class Screen:
    """The attributes and groups of rows of one call of `screen`. Its method `run` applies a
    function to all of them, in this process or on an executor."""

    reader: AttributeReader
    attributes: list[ScreenedAttribute]
    groups: list[Group]
    height: int
    """The number of rows in the data."""
    weight_roles: int
    """The number of permutation tests that each attribute has. It is 2 if the weights are both
    moved with the outcome and left in place, and otherwise 1."""
    executor: Executor | None
    runner: _core.Runner
    most_tested: int = 2**62

    def run(
        self,
        step: Callable[..., Any],
        work: Floats,
        arguments: Callable[[int, Ints], tuple[Any, ...]],
        fewest: int = FEWEST_ATTRIBUTES,
    ) -> Iterator[tuple[int, Ints, Any]]:
        """Applies the function `step` to the attributes in each group, several attributes at a
        time.

        `work` has the rough nanoseconds for each group (row) and attribute (column), and a pair
        with 0 is skipped. For a group's position and the positions (`numbers`) of some attributes,
        the call is `step(runner, panel, *arguments(group, numbers))`. The method yields the group,
        the numbers and the result.
        """
        blocks = list(self._blocks(work, fewest))

        def task(groups: Ints, numbers: Ints) -> tuple[list[Any], list[Any]]:
            busy = [(group, np.flatnonzero(work[group, numbers])) for group in groups.tolist()]
            calls = [(group, chosen, arguments(group, numbers[chosen])) for group, chosen in busy]
            return [self.attributes[number] for number in numbers.tolist()], calls

        shared = step, self.reader, self.groups, self.most_tested, self.weight_roles
        tasks = (task(*block) for block in blocks)
        costs = [work[np.ix_(*block)].sum() for block in blocks]
        with closing(run_tasks(_run, shared, tasks, costs, self.executor, self.runner)) as done:
            for (groups, numbers), results in zip(blocks, done, strict=True):
                for group, result in zip(groups.tolist(), results, strict=True):
                    yield group, numbers[work[group, numbers] > 0], result

    def _blocks(self, work: Floats, fewest: int) -> Iterator[tuple[Ints, Ints]]:
        """Divides the `work` into tasks, and yields the positions of each task's groups and
        attributes. Attributes are divided first, so that each column is read or sent as seldom as
        it can be."""
        busy = np.flatnonzero(work.any(axis=0))
        cost = math.inf if self.executor is None else task_cost(work.sum(), self.executor)
        most_tables = max(1, MOST_CELLS // len(self.reader.outcome.levels) ** 2)
        for_memory = math.ceil(len(busy) / min(most_tables, self.reader.most_at_once(self.height)))
        count = max(min(round(work.sum() / cost), len(busy) // fewest), for_memory)
        for numbers in np.array_split(busy, count) if count else ():
            groups = np.flatnonzero(work[:, numbers].any(axis=1))
            for_memory = math.ceil(len(groups) * len(numbers) / most_tables)
            parts = min(max(round(work[:, numbers].sum() / cost), for_memory), len(groups))
            yield from ((part, numbers) for part in np.array_split(groups, parts))

    def sort_rows(self, usable: Flags) -> None:
        """Puts each group's rows in an order that depends on their values and not on their places.

        The attributes share their permutations, so they need one order between them. Rows are
        sorted by a hash of all their values, which is a sum over the `usable` attributes. It is
        therefore the same however those are divided among tasks or read from files.
        """
        hashes = [np.zeros(len(group.places), np.uint64) for group in self.groups]
        if self.groups[0].rows.units.clusters is None:
            work = np.outer([len(group.places) + 1.0 for group in self.groups], usable)
            # This pass is short, and must not run the progress bar to its end before the real work.
            quiet = replace(self, runner=_core.Runner(self.runner.threads))
            for group, _, part in quiet.run(_hash_rows, work, lambda _, numbers: (numbers,)):
                hashes[group] += part
        self.groups = list(map(_sorted, self.groups, hashes))


def _run(shared: tuple[Any, ...], task: tuple[Any, Any], runner: _core.Runner) -> list[Any]:
    """Runs one task of `Screen.run`, and returns the step's result for each of its groups."""
    step, reader, groups, most_tested, roles = shared
    attributes, calls = task

    def in_group(loaded: Sequence[ScreenedAttribute], call: Any, runner: _core.Runner) -> Any:
        group, chosen, arguments = call
        rows, places = groups[group]
        members = [loaded[place] for place in chosen.tolist()]
        scores = [member.scores for member in members if member.scores is not None]
        distinct = {id(member.search): member.search for member in members if member.search}
        searches = [search.for_cases(rows.n) for search in distinct.values()]
        numbers = {key: number for number, key in enumerate(distinct)}
        search_of = [numbers[id(member.search)] for member in members if member.search]
        panel = Panel(members, scores, searches, search_of, rows, places, most_tested, roles)
        return step(runner, panel, *arguments)

    sizes = [len(chosen) * (len(groups[group].places) + 1) for group, chosen, _ in calls]
    return list(run_tasks(in_group, reader.load(attributes), calls, sizes, None, runner))


def _hash(values: Any, column: int) -> Any:
    """Returns a 64-bit hash of each value, which differs with the number of the `column`. All NaNs
    hash alike, and so do 0 and -0."""
    bits = (np.fmin(values, np.inf) + 0.0).view(np.uint64)
    bits += np.uint64(column % 2**64)
    for _ in range(2):
        bits ^= bits >> np.uint64(32)
        bits *= np.uint64(0x9E3779B97F4A7C15)
    return bits ^ (bits >> np.uint64(32))


def _hash_rows(runner: _core.Runner, panel: Panel, numbers: Ints) -> Any:
    """Returns a hash for each row of the panel's group, which is the sum of the hashes of its
    attribute values. `numbers` has the positions of the panel's attributes among all those
    screened."""
    places = panel.places.astype(np.intp)
    hashes = np.zeros(len(places), np.uint64)
    for number, scores in zip(numbers.tolist(), panel.scores, strict=True):
        hashes += _hash(scores[places], number)
    return hashes


def _sorted(group: Group, hashes: Any) -> Group:
    """Returns the group with its rows sorted: by cluster if there are clusters, and otherwise by a
    hash that combines the attributes' `hashes` with the outcome, sample, count and stratum."""
    rows = group.rows
    units = rows.units
    if units.cluster_numbers is not None:
        # The test allows for serial correlation, so each cluster keeps the order of its rows.
        order = np.argsort(units.cluster_numbers, kind="stable")
    else:
        for place, values in enumerate([rows.codes, rows.samples, units.counts, rows.strata]):
            if values is not None:
                hashes += _hash(values.astype(np.float64), -1 - place)
        # Weights only break ties, so that scaling them leaves the order as it is.
        order = np.argsort(hashes) if units.weights is None else np.lexsort([units.weights, hashes])
    return Group(rows.take(order, units.take(order)), group.places[order])
