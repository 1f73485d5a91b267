"""A screen's work in the core, divided into tasks that can run anywhere."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from unioda import _core
from unioda.analyses.batch.attributes import Attributes, Column, Reading, Unread
from unioda.arrays import Floats, Ints, Numbers
from unioda.classify.search import Rows, Search
from unioda.resample.executors import Executor, run_tasks, task_cost

FEWEST_ATTRIBUTES = 16
"""In a task, so that they share the making of its permutations."""
MOST_CELLS = 1 << 22
"""The cells of the confusion tables of one task."""


class Group(NamedTuple):
    """The rows of one value of `by` that have an outcome, and their places in the data."""

    rows: Rows
    places: Numbers


@dataclass(frozen=True, eq=False)
class Panel:
    """Some attributes in one group of rows. The core reads these fields by name."""

    scores: list[Any]
    searches: list[Search]
    search_of: list[int]
    """Each attribute's place in `searches`."""
    outcome: Rows
    places: Numbers
    most_tested: int
    weighings: int


@dataclass(frozen=True, eq=False)
class Shared:
    """What every task needs. It goes to each worker once."""

    reading: Reading
    groups: list[Group]
    weighings: int

    def panel(self, attributes: Attributes, group: int, most_tested: int) -> Panel:
        """Of those attributes that can be analysed."""
        rows, places = self.groups[group]
        own = [one.search for one in attributes.columns if isinstance(one, Column)]
        distinct = {id(search): search for search in own}
        numbers = {key: number for number, key in enumerate(distinct)}
        searches = [search.for_cases(rows.n) for search in distinct.values()]
        scores = [scores for scores in attributes.scores if scores is not None]
        return Panel(
            scores,
            searches,
            [numbers[id(search)] for search in own],
            rows,
            places,
            most_tested,
            self.weighings,
        )


class Task(NamedTuple):
    attributes: Attributes | Unread
    steps: list[tuple[int, Ints, Any]]
    """A group, the places among those attributes of the ones to do there, and what to do."""


Step = Callable[[Shared, Attributes, int, Any, _core.Runner], Any]


def _work(shared: tuple[Shared, Step], task: Task, runner: _core.Runner) -> list[Any]:
    context, step = shared
    loaded = task.attributes.load(context.reading)

    def in_group(_: None, own: tuple[int, Ints, Any], runner: _core.Runner) -> Any:
        group, numbers, request = own
        return step(context, loaded.some(numbers.tolist()), group, request, runner)

    sizes = [len(own[1]) * (len(context.groups[own[0]].places) + 1) for own in task.steps]
    return list(run_tasks(in_group, None, task.steps, sizes, None, runner))


@dataclass(frozen=True, eq=False)
class Screen:
    shared: Shared
    attributes: Attributes | Unread
    executor: Executor | None
    runner: _core.Runner

    def run(
        self,
        step: Step,
        work: Floats,
        request: Callable[[int, Ints], Any],
        fewest: int = FEWEST_ATTRIBUTES,
    ) -> Iterator[tuple[int, Ints, Any]]:
        """`step` on each attribute in each group where it has `work`, in rough nanoseconds.

        It yields a group, some attributes' numbers, and the result for them.
        """
        pieces = list(self._pieces(work, fewest))

        def task(groups: Ints, numbers: Ints) -> Task:
            places = [(group, np.flatnonzero(work[group, numbers])) for group in groups.tolist()]
            return Task(
                self.attributes.some(numbers.tolist()),
                [(group, own, request(group, numbers[own])) for group, own in places],
            )

        costs = [work[np.ix_(*piece)].sum() for piece in pieces]
        tasks = (task(*piece) for piece in pieces)
        with closing(
            run_tasks(_work, (self.shared, step), tasks, costs, self.executor, self.runner)
        ) as done:
            for (groups, numbers), results in zip(pieces, done, strict=True):
                for group, result in zip(groups.tolist(), results, strict=True):
                    yield group, numbers[work[group, numbers] > 0], result

    def _pieces(self, work: Floats, fewest: int) -> Iterator[tuple[Ints, Ints]]:
        """Groups and attributes for each task. Attributes are divided first, so that each column
        is read or sent as seldom as it can be."""
        busy = np.flatnonzero(work.any(axis=0))
        cost = math.inf if self.executor is None else task_cost(work.sum(), self.executor)
        at_once = max(1, MOST_CELLS // len(self.shared.reading.outcome.levels) ** 2)
        count = max(
            min(round(work.sum() / cost), len(busy) // fewest),
            -(-len(busy) // min(at_once, self.attributes.most)),
        )
        for numbers in np.array_split(busy, count) if count else ():
            groups = np.flatnonzero(work[:, numbers].any(axis=1))
            parts = max(
                round(work[:, numbers].sum() / cost), -(-len(groups) * len(numbers) // at_once)
            )
            yield from ((own, numbers) for own in np.array_split(groups, min(parts, len(groups))))


def survey(
    shared: Shared, attributes: Attributes, group: int, _: None, runner: _core.Runner
) -> tuple[Sequence[Column | str], Any]:
    """What the attributes are, and the cases and costs of those that can be analysed."""
    panel = shared.panel(attributes, group, 1 << 62)
    return attributes.columns if group == 0 else (), _core.screen_costs(runner, panel)


def analyse(
    shared: Shared,
    attributes: Attributes,
    group: int,
    request: tuple[int, Any],
    runner: _core.Runner,
) -> Any:
    return _core.screen_attributes(runner, shared.panel(attributes, group, request[0]), *request[1])


def test_alone(
    shared: Shared,
    attributes: Attributes,
    group: int,
    request: tuple[int, Any],
    runner: _core.Runner,
) -> Any:
    return _core.screen_further(runner, shared.panel(attributes, group, request[0]), *request[1])
