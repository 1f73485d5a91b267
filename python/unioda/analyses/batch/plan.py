"""How much resampling a screen can afford, and how its work divides into tasks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from unioda import _core
from unioda.analyses.batch.panel import Job, Panel
from unioda.arrays import Floats, Ints
from unioda.errors import InputError
from unioda.resample import significance, validation
from unioda.resample.executors import Executor, task_cost
from unioda.resample.significance import FEWEST_PERMUTATIONS, FEWEST_ROWS, TestOptions

MAX_PERMUTATIONS = 1_000_000
MAX_TESTED = 10_000_000
"""Cases in one group. Each thread holds sixteen permutations of them."""
USUAL_TESTED = 2_000_000
FEWEST_ATTRIBUTES = 16
"""In a task, so that they share the making of its permutations."""


class Costs(NamedTuple):
    """A row for each group and a column for each attribute. Costs are in nanoseconds."""

    cases: Ints
    permutation: Floats
    fold: Floats

    @classmethod
    def of(cls, panels: Sequence[Panel], runner: _core.Runner) -> Self:
        each = (_core.screen_costs(runner, panel) for panel in panels)
        return cls(*map(np.array, zip(*each, strict=True)))


@dataclass(frozen=True, eq=False)
class Plan:
    panels: list[Panel]
    costs: Costs
    permutations: int
    jobs: list[list[Job]]

    @classmethod
    def of(
        cls, panels: list[Panel], test: TestOptions, validate: Any, runner: _core.Runner
    ) -> Self:
        """`validate` is "auto", "loo", a number of folds or None."""
        if test.permutations == "auto":
            panels, costs, permutations = _affordable(panels, test.seed, runner)
        else:
            permutations = int(test.permutations)
            panels = [_whole(panel, runner) if permutations else panel for panel in panels]
            costs = Costs.of(panels, runner)
        cases = costs.cases.astype(np.float64)
        lattice = (cases <= significance.LATTICE_CASES) & (permutations > 0)
        walks = (cases * np.minimum(cases / 2, 40 * np.sqrt(cases)))[lattice].sum()
        lattice &= walks <= max(significance.BUDGET, permutations * costs.permutation.sum())
        method, folds, repeats = _validation(costs, validate)
        rows = zip(folds.tolist(), repeats.tolist(), lattice.tolist(), strict=True)
        jobs = [[Job(method, *own) for own in zip(*row, strict=True)] for row in rows]
        return cls(panels, costs, permutations, jobs)

    def work(self) -> Floats:
        """Rough nanoseconds for each attribute in each group."""
        folds = [[job.folds * job.repeats for job in jobs] for jobs in self.jobs]
        searching = 100.0 * np.array([[len(panel.places) + 100] for panel in self.panels])
        work: Floats = searching + self.permutations * self.costs.permutation
        work += np.array(folds) * self.costs.fold
        return work


def pieces(
    work: Floats, executor: Executor | None, fewest: int = FEWEST_ATTRIBUTES
) -> Iterator[tuple[int, Ints]]:
    """A group and some of its attributes for each task. Those with no work are left out."""
    cost = math.inf if executor is None else task_cost(work.sum(), executor)
    for group, own in enumerate(work):
        if len(numbers := np.flatnonzero(own)):
            count = max(1, min(round(own.sum() / cost), len(numbers) // fewest))
            yield from ((group, part) for part in np.array_split(numbers, count))


def _whole(panel: Panel, runner: _core.Runner) -> Panel:
    if panel.outcome.n > MAX_TESTED:
        raise InputError(
            f"A screen permutes up to {MAX_TESTED:,} cases in a group, and there are "
            f'{panel.outcome.n:,}. Leave permutations at "auto", which tests a subsample.'
        )
    return panel.testing(MAX_TESTED, 0, runner)


def _affordable(
    panels: list[Panel], seed: int, runner: _core.Runner
) -> tuple[list[Panel], Costs, int]:
    """All the rows or a subsample, and the number of permutations, that fit the budget."""
    sizes = [min(panel.outcome.n, USUAL_TESTED) for panel in panels]
    while True:
        tested = [one.testing(size, seed, runner) for one, size in zip(panels, sizes, strict=True)]
        costs = Costs.of(tested, runner)
        each = costs.permutation.sum() + 1
        permutations = int(significance.BUDGET / each)
        if permutations >= FEWEST_PERMUTATIONS:
            return tested, costs, min(permutations, significance.USUAL_PERMUTATIONS)
        if max(sizes) <= FEWEST_ROWS:
            raise InputError(
                f"Even {FEWEST_PERMUTATIONS} permutations of these {costs.cases.size:,} analyses "
                f"would take about {FEWEST_PERMUTATIONS * each / 2e9:,.0f} s on two cores. Pass "
                "permutations=0 to skip the tests or a number to wait for them, or give a "
                'direction such as "ascending", which is much faster.'
            )
        share = 0.9 * significance.BUDGET / (FEWEST_PERMUTATIONS * each)
        sizes = [max(min(size, FEWEST_ROWS), int(share * size)) for size in sizes]


def _validation(costs: Costs, validate: Any) -> tuple[str | None, Ints, Ints]:
    """The method, and each attribute's folds and repeats: those of `oda`, if all can have them."""
    once = np.ones_like(costs.cases)
    if validate is None:
        return None, 0 * once, once
    if validate == "loo":
        # Its time is nearer to that of ten folds than of one for each case.
        return "loo", validation.FOLDS * once, once
    repeats = np.where(costs.cases <= validation.REPEATED_CASES, validation.REPEATS, 1)
    if validate != "auto":
        return "folds", int(validate) * once, repeats
    folds = np.minimum(costs.cases, validation.FOLDS)
    if (costs.fold * folds * repeats).sum() <= validation.BUDGET:
        return "folds", folds, repeats
    return "folds" if (costs.fold * folds).sum() <= validation.BUDGET else "split", folds, once
