"""The permutation test."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from unioda import _core
from unioda.arrays import Floats
from unioda.classify.predictions import wilson
from unioda.errors import InputError
from unioda.regression.linear import Z_95
from unioda.resample import budget
from unioda.resample.budget import Costs
from unioda.resample.executors import Executor, run_tasks, task_cost
from unioda.resample.learner import Draws, Learner
from unioda.resample.options import MAX_PERMUTATIONS, Resampling

MOST_REFITTED, MOST_DEALT, MOST_PLAIN = 1_000_000, 5_000_000, 30_000_000
"""No default test has more cases: if it refits, with weights or a design, and otherwise."""
MAX_EXPANDED = 50_000_000
EARLY_PERMUTATIONS, EARLY_P = 2_000, 0.1
"""A default test ends once so many permutations are sure to give a p-value above this."""


@dataclass(frozen=True)
class Significance:
    """A permutation test of association between the predictors and the outcome.

    Attributes
    ----------
    p_value : float
    p_interval : tuple of float
        Where the p-value of all permutations lies, with 95% confidence.
    permutations, exceedances : int
        How many were run, and how many did as well as the data. Both are 0 if p comes from a
        formula, which is `exact` or else Kolmogorov's limit.
    exact, stopped_early, seed
        How it ran.
    null : str
        The hypothesis that was tested, in words.
    tested, clusters : int or None
        The cases and the clusters that took part.
    subsample : int or None
        The number of cases tested, where the default budget did not cover them all.
    weighings : int
        2 if p is the larger of two, with the weights moved and with the weights kept in place.
    attainable : float or None
        One over the number of arrangements, below which no p can lie. None if they were not
        counted.
    chance_ess : float or None
        The mean ESS of the optimal rule under permutation. `null_ess` has the values behind it.

    Examples
    --------
    >>> test = unioda.oda([1, 2, 3, 4, 5, 6], [0, 0, 0, 1, 1, 1]).significance
    >>> test.p_value, test.exact, test.permutations
    (0.1, True, 20)
    """

    p_value: float
    p_interval: tuple[float, float]
    permutations: int
    exceedances: int
    exact: bool
    seed: int
    chance_ess: float | None
    stopped_early: bool = False
    subsample: int | None = None
    null_ess: Floats = field(default_factory=lambda: np.empty(0), compare=False, repr=False)
    tested: int | None = None
    clusters: int | None = None
    stratified: bool = False
    weighings: int = 1
    attainable: float | None = None

    @property
    def null(self) -> str:
        subject = (
            "each case's outcome is" if self.clusters is None else "each cluster's outcomes are"
        )
        return f"{'within each stratum, ' * self.stratified}{subject} independent of its predictors"

    def to_dict(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name != "null_ess"}
        return fields | {"p_interval": list(self.p_interval), "null": self.null}


class Tally(NamedTuple):
    drawn: int
    exceedances: int
    ess: Floats
    """Of the best rule in each permutation that was measured."""


def p_value(exceedances: Any, drawn: Any, stopped: Any) -> Any:
    """The data count as one more permutation, unless the run ended at an exceedance (Besag and
    Clifford). It takes numbers or arrays."""
    return (exceedances + 1 - stopped) / (drawn + 1 - stopped)


def permutation_test(
    learner: Learner, options: Resampling, runner: _core.Runner
) -> Significance | None:
    """With weights there are two tests, and the larger p-value is the answer."""
    is_auto, seed = options.permutations == "auto", options.seed
    if options.permutations == 0 or (is_auto and not learner.states_cost):
        return None
    if (rows := learner.rows.for_test(learner.search)) is not learner.rows:
        learner = replace(learner, rows=rows)

    @cache
    def prepared(size: int) -> tuple[Learner, list[Costs]]:
        tested = learner.exchangeable(size, seed, runner)
        study, weighings = tested.study(runner), tested.scheme(runner).weighings(tested.search)
        return tested, [Costs(*study.test_costs(runner, at, seed)) for at in range(weighings)]

    def together(size: int) -> Costs:
        costs = prepared(size)[1]
        return costs[0]._replace(
            permutation=sum(own.permutation for own in costs),
            measuring=sum(own.measuring for own in costs),
        )

    if options.permutations == "auto":
        size, count = budget.afford_test(_most_cases(learner), together, options.share)
    else:
        size, count = rows.n, int(options.permutations)
        _check_expansion(learner)
    tested, costs = prepared(size)
    count = max(count, options.at_least)
    stop = (options.stop_after, MAX_PERMUTATIONS) if options.stop_after else None
    if is_auto and stop is None:
        early = min(EARLY_PERMUTATIONS, count // 2)
        stop = max(20, math.ceil(EARLY_P * early)), early
    tests = [
        _test(tested, own, Draws(at, seed, (0, count), stop=stop), options, runner)
        for at, own in enumerate(costs)
    ]
    arrangements = costs[0].arrangements
    return replace(
        max(tests, key=lambda test: test.p_value),
        subsample=tested.rows.n if size < rows.n else None,
        tested=tested.rows.n,
        clusters=tested.rows.cluster_count,
        stratified=rows.strata is not None,
        exact=all(test.exact for test in tests),
        weighings=len(tests),
        attainable=arrangements and 1 / arrangements,
    )


def _most_cases(learner: Learner) -> int:
    rows = learner.rows
    if learner.search.fitted:
        return min(rows.n, MOST_REFITTED)
    is_plain = rows.weights is None and not rows.units.is_complex
    # Tables of counts can be drawn for any number of cases.
    if rows.clusters is None and len(rows.codes) <= (MOST_PLAIN if is_plain else _core.MOST_KINDS):
        return rows.n
    return min(rows.n, MOST_PLAIN if is_plain else MOST_DEALT)


def _check_expansion(learner: Learner) -> None:
    rows = learner.rows
    if (
        rows.counts is not None
        and rows.n > MAX_EXPANDED
        and (learner.search.fitted or rows.clusters is not None)
    ):
        raise InputError(
            f"This test takes the cases one by one, and handles up to {MAX_EXPANDED:,}. The counts "
            f'add up to {rows.n:,}. Leave permutations at "auto", which tests a subsample.'
        )


def _test(
    learner: Learner, costs: Costs, draws: Draws, options: Resampling, runner: _core.Runner
) -> Significance:
    def run(draws: Draws) -> Tally:
        if options.executor is None:
            return _permute(learner, draws, runner)
        return _spread(learner, draws, costs, options.executor, runner)

    count, exact = draws.numbers[1], True
    if costs.arrangements is not None and costs.arrangements <= count:
        tally = run(draws._replace(numbers=(0, costs.arrangements), enumerates=True, stop=None))
        found = tally.exceedances / tally.drawn
    elif formula := learner.study(runner).formula_p(runner, options.share * budget.LATTICE_BUDGET):
        found, exact = formula
        tally = Tally(
            0, 0, run(draws._replace(numbers=(0, min(count, costs.measured)), stop=None)).ess
        )
    else:
        tally = run(draws)
        stopped = (
            draws.stop is not None
            and tally.exceedances == draws.stop[0]
            and tally.drawn <= draws.stop[1]
        )
        return sampled(tally, draws.seed, stopped)
    return replace(
        sampled(tally, draws.seed, False), p_value=found, p_interval=(found, found), exact=exact
    )


def _permute(learner: Learner, draws: Draws, runner: _core.Runner) -> Tally:
    return Tally(*learner.study(runner).permute(runner, draws))


def _spread(
    learner: Learner, draws: Draws, costs: Costs, executor: Executor, runner: _core.Runner
) -> Tally:
    """The same tally from several tasks, unless one is enough."""
    count, stop = draws.numbers[1], draws.stop
    # Each task runs a pilot batch of its own, which has to be small beside its work.
    batches = task_cost(costs.of(count), executor) / costs.permutation / _core.LANES
    size = _core.LANES * math.ceil(max(batches, 4 if learner.states_cost else 1))
    if size >= count:
        return _permute(learner, draws, runner)
    tasks = [draws._replace(numbers=(at, min(at + size, count))) for at in range(0, count, size)]
    tallies: list[Tally] = []
    with closing(run_tasks(_permute, learner, tasks, [1] * len(tasks), executor, runner)) as done:
        for task, tally in zip(tasks, done, strict=True):
            if stop and tally.exceedances >= stop[0] and task.numbers[0] < stop[1]:
                tally = _permute(learner, task._replace(stop=stop), runner)
                if tally.exceedances == stop[0] and task.numbers[0] + tally.drawn <= stop[1]:
                    return _total([*tallies, tally])
            tallies.append(tally)
            stop = (
                (stop[0] - tally.exceedances, stop[1])
                if stop and tally.exceedances < stop[0]
                else None
            )
    return _total(tallies)


def _total(tallies: Sequence[Tally]) -> Tally:
    drawn, exceedances, ess = zip(*tallies, strict=True)
    return Tally(sum(drawn), sum(exceedances), np.concatenate(ess))


def sampled(tally: Tally, seed: int, stopped_early: bool) -> Significance:
    drawn, exceedances, ess = tally
    _, lower, upper = wilson(exceedances / max(drawn, 1), max(drawn, 1), Z_95).tolist()
    return Significance(
        p_value=p_value(exceedances, drawn, stopped_early),
        p_interval=(lower, upper),
        permutations=drawn,
        exceedances=exceedances,
        exact=False,
        seed=seed,
        chance_ess=float(ess.mean()) if len(ess) else None,
        stopped_early=stopped_early,
        null_ess=ess,
    )
