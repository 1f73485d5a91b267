"""The permutation test of association between the predictors and the outcome: its size, its run and
its p-value."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from unioda import _core
from unioda.arrays import Floats
from unioda.classify.predictions import wilson
from unioda.classify.search import Rows
from unioda.errors import InputError, option_name
from unioda.regression.linear import Z_95
from unioda.resample import budget
from unioda.resample.budget import Costs
from unioda.resample.executors import Executor, run_tasks, task_cost
from unioda.resample.learner import Draws, Learner
from unioda.resample.options import MAX_PERMUTATIONS, Resampling

MOST_REFITTED = 1_000_000
"""The most cases in a default test that refits a score."""
MOST_DEALT = 5_000_000
"""The most cases in a default test of fixed scores with weights, clusters or strata."""
MOST_PLAIN = 30_000_000
"""The most cases in a default test of fixed scores without weights, clusters or strata."""
MAX_EXPANDED = 50_000_000
EARLY_PERMUTATIONS = 2_000
EARLY_P = 0.1
"""The p-value above which a default test stops early. It stops once its first `EARLY_PERMUTATIONS`
permutations, or the first half if that is fewer, are sure to give a p-value above this."""
FIRST_STAGE = 1_008
"""The permutations after which a costly default test stops if none has done as well as the data.
It is the least number of whole batches that gives a p-value below .001."""
COSTLY_TEST = 5e8
"""The planned work, in nanoseconds, above which a default test has a first stage, if it refits a
learner for each permutation or cannot afford the usual number."""


@dataclass(frozen=True)
class Significance:
    """A permutation test of association between the predictors and the outcome.

    Attributes
    ----------
    p_value : float
        The chance of a rule as good as the data's if the null hypothesis is true.
    p_interval : tuple of float
        Where the p-value of all permutations lies, with 95% confidence.
    permutations, exceedances : int
        How many were run, and how many did as well as the data. Both are 0 if p comes from a
        formula, which is `exact` or else Kolmogorov's limit.
    exact, stopped_early, seed
        Whether the p-value is exact, whether sampling stopped before all the planned permutations,
        and the seed of the permutations. A default test stops early once p is clearly above .1,
        or, if its permutations are costly, once it has shown that p is below .001.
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
        The mean ESS (effect strength for sensitivity) that the optimal rule reaches on permuted
        outcomes. `null_ess` has the values behind that mean.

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
        subject = "each cluster's outcomes are" if self.clusters else "each case's outcome is"
        scope = "within each stratum, " if self.stratified else ""
        return f"{scope}{subject} independent of its predictors"

    def to_dict(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name != "null_ess"}
        return fields | {"p_interval": list(self.p_interval), "null": self.null}


class Tally(NamedTuple):
    """The counts from a run of permutations: how many were `drawn`, and how many did at least as
    well as the data (`exceedances`)."""

    drawn: int
    exceedances: int
    ess: Floats
    """The ESS of the best rule in each permutation for which it was computed, which may be only the
    first ones."""


def p_value(exceedances: Any, drawn: Any, stopped: Any) -> Any:
    """Returns the p-value of a test in which `exceedances` of the `drawn` random permutations did
    as well as the data. The arguments may be numbers or arrays.

    The data count as one more permutation, unless the run `stopped` at an exceedance (Besag and
    Clifford).
    """
    return (exceedances + 1 - stopped) / (drawn + 1 - stopped)


def permutation_test(
    learner: Learner, options: Resampling, runner: _core.Runner
) -> Significance | None:
    """Runs the permutation test of a learner, which is refitted to each permuted outcome. Returns
    None if no test was asked for, or if the default was asked for and the learner's cost is
    unknown.

    With weights there are two tests, one in which they move with the outcome and one in which they
    stay with the predictors. The larger p-value is the answer.
    """
    is_auto = options.permutations == "auto"
    if options.permutations == 0 or (is_auto and not learner.states_cost):
        return None
    rows = learner.rows if learner.search.fitted else learner.rows.for_test(learner.search)
    if rows is not learner.rows:
        learner = replace(learner, rows=rows)

    @cache
    def prepared(size: int) -> tuple[Learner, list[Costs], Costs]:
        """Returns the learner restricted to at most `size` cases, the costs of each of its one or
        two tests, and their total."""
        tested = learner.exchangeable(size, options.seed, runner)
        roles = range(tested.scheme(runner).weight_roles(tested.search))
        study = tested.study(runner)
        costs = [Costs(*study.test_costs(runner, role, options.seed)) for role in roles]
        permutation, measuring = np.sum([cost[:2] for cost in costs], axis=0).tolist()
        return tested, costs, costs[0]._replace(permutation=permutation, measuring=measuring)

    if options.permutations == "auto":
        most = _most_cases(learner)
        size, count = budget.afford_test(most, lambda cases: prepared(cases)[2], options.share)
    else:
        size = rows.n
        count = int(options.permutations)
        is_expanded = learner.search.fitted or rows.clusters is not None
        if rows.counts is not None and is_expanded and rows.n > MAX_EXPANDED:
            raise InputError(
                f"This test takes the cases one by one, and handles up to {MAX_EXPANDED:,}. The "
                f'counts add up to {rows.n:,}. Leave {option_name("permutations")} at "auto", '
                "which tests a subsample."
            )
    tested, costs, total = prepared(size)
    count = max(count, options.fewest_permutations)
    stop = (options.stop_after, MAX_PERMUTATIONS) if options.stop_after else None
    if is_auto and stop is None:
        early = min(EARLY_PERMUTATIONS, count // 2)
        stop = max(20, math.ceil(EARLY_P * early)), early
    # A batch adjusts its p-values, and so needs them below .001.
    is_alone = options.share == 1 and not options.fewest_permutations
    is_costly = count < budget.USUAL_PERMUTATIONS or tested.study(runner).refits_singly
    may_stop = is_auto and is_alone and is_costly
    is_staged = may_stop and count > FIRST_STAGE and total.of(count) > COSTLY_TEST
    draws = Draws(0, options.seed, (0, count), stop=stop)
    tests = [
        _test(tested, cost, draws._replace(test=test), is_staged, options, runner)
        for test, cost in enumerate(costs)
    ]
    arrangements = costs[0].arrangements
    largest = max(tests, key=lambda test: test.p_value)
    return replace(
        with_design(largest, tested.rows, tested.rows.n if size < rows.n else None, len(tests)),
        # The tested rows can have strata that only group their clusters for the test.
        stratified=rows.strata is not None,
        exact=all(test.exact for test in tests),
        attainable=arrangements and 1 / arrangements,
    )


def with_design(test: Significance, rows: Rows, subsample: int | None, tests: int) -> Significance:
    """Returns a copy of a test's result that records the numbers of cases and clusters in the
    permuted `rows`, and whether they had strata.

    `subsample` is the number of cases tested if that was not all of them. `tests` is 2 if the
    weights were permuted in both ways and the larger p-value was kept.
    """
    return replace(
        test,
        subsample=subsample,
        tested=subsample or rows.n,
        clusters=rows.cluster_count,
        stratified=rows.strata is not None,
        weighings=tests,
    )


def _most_cases(learner: Learner) -> int:
    """The most cases that a default test of this learner takes, before its cost is looked at."""
    rows = learner.rows
    if learner.search.fitted:
        return min(rows.n, MOST_REFITTED)
    is_plain = rows.weights is None and not rows.units.is_complex
    # Tables of counts can be drawn for any number of cases.
    if rows.clusters is None and len(rows.codes) <= (MOST_PLAIN if is_plain else _core.MOST_KINDS):
        return rows.n
    return min(rows.n, MOST_PLAIN if is_plain else MOST_DEALT)


def _test(
    learner: Learner,
    costs: Costs,
    draws: Draws,
    is_staged: bool,
    options: Resampling,
    runner: _core.Runner,
) -> Significance:
    """Runs one permutation test. It covers every arrangement of the outcome if they are few, uses a
    formula if there is one, and otherwise draws random permutations. If `is_staged`, those end
    with the first stage unless one of them has done as well as the data."""
    count = draws.numbers[1]
    is_enumerated = costs.arrangements is not None and costs.arrangements <= count
    formula = None
    if is_enumerated:
        draws = draws._replace(numbers=(0, costs.arrangements or 0), enumerates=True, stop=None)
    elif formula := learner.study(runner).formula_p(runner, options.share * budget.LATTICE_BUDGET):
        # Some permutations are still drawn, to find the ESS that chance gives.
        draws = draws._replace(numbers=(0, min(count, costs.measured)), stop=None)
    run = partial(_permute_in_tasks, learner, costs, options.executor, runner)
    if not (formula or is_enumerated):
        return _in_two_stages(run, draws) if is_staged else _sampled(run(draws), draws)
    tally = run(draws)
    if formula:
        tally = Tally(0, 0, tally.ess)
    p, exact = formula or (tally.exceedances / tally.drawn, True)
    return replace(sampled(tally, draws.seed, False), p_value=p, p_interval=(p, p), exact=exact)


def _in_two_stages(run: Callable[[Draws], Tally], draws: Draws) -> Significance:
    """Runs a test that stops after `FIRST_STAGE` permutations if none has done as well as the data.

    Its p-value orders the outcomes by stage: it is the probability, under the null hypothesis, of
    stopping then or of going on to a result at least as extreme as this one.
    """
    tally = run(draws._replace(numbers=(0, FIRST_STAGE)))
    if not tally.exceedances:
        return replace(sampled(tally, draws.seed, False), stopped_early=True)
    if not _has_stopped(tally, draws):
        rest = (FIRST_STAGE, draws.numbers[1])
        tally = _total([tally, run(draws._replace(numbers=rest, stop=_after(draws.stop, tally)))])
    test = _sampled(tally, draws)
    # The data's value is the greatest of the first stage, yet not among the `rank` greatest of all.
    rank = tally.exceedances + 1 - test.stopped_early
    values = tally.drawn + 1 - test.stopped_early - np.arange(rank)
    missed = np.prod(np.maximum(1 - (FIRST_STAGE + 1) / values, 0)) / (FIRST_STAGE + 1)
    p = test.p_value + float(missed)
    return replace(test, p_value=p, p_interval=(test.p_interval[0], max(p, test.p_interval[1])))


def _has_stopped(tally: Tally, draws: Draws) -> bool:
    """Whether a run from the first permutation ended by the rule in `draws.stop`."""
    stop = draws.stop
    return stop is not None and tally.exceedances == stop[0] and tally.drawn <= stop[1]


def _sampled(tally: Tally, draws: Draws) -> Significance:
    return sampled(tally, draws.seed, _has_stopped(tally, draws))


def _after(stop: tuple[int, int] | None, tally: Tally) -> tuple[int, int] | None:
    """Returns what is left of a rule for stopping, once the permutations of `tally` have run."""
    return (stop[0] - tally.exceedances, stop[1]) if stop and tally.exceedances < stop[0] else None


def _permute(learner: Learner, draws: Draws, runner: _core.Runner) -> Tally:
    return Tally(*learner.study(runner).permute(runner, draws))


def _permute_in_tasks(
    learner: Learner, costs: Costs, executor: Executor | None, runner: _core.Runner, draws: Draws
) -> Tally:
    """Runs the permutations as several tasks on an executor, or in this process if there is none or
    one task is enough. Returns the same counts as `_permute` would."""
    first, end = draws.numbers
    stop = draws.stop
    size = end
    if executor is not None:
        # Each task runs a pilot batch of its own, which has to be small beside its work.
        batches = task_cost(costs.of(end - first), executor) / costs.permutation / _core.LANES
        size = _core.LANES * math.ceil(max(batches, 4 if learner.states_cost else 1))
    if size >= end - first:
        return _permute(learner, draws, runner)
    tasks = [draws._replace(numbers=(at, min(at + size, end))) for at in range(first, end, size)]
    tallies: list[Tally] = []
    with closing(run_tasks(_permute, learner, tasks, [1] * len(tasks), executor, runner)) as done:
        for task, tally in zip(tasks, done, strict=True):
            if stop and tally.exceedances >= stop[0] and task.numbers[0] < stop[1]:
                tally = _permute(learner, task._replace(stop=stop), runner)
                if tally.exceedances == stop[0] and task.numbers[0] + tally.drawn <= stop[1]:
                    return _total([*tallies, tally])
            tallies.append(tally)
            stop = _after(stop, tally)
    return _total(tallies)


def _total(tallies: Sequence[Tally]) -> Tally:
    drawn, exceedances, ess = zip(*tallies, strict=True)
    return Tally(sum(drawn), sum(exceedances), np.concatenate(ess))


def sampled(tally: Tally, seed: int, stopped_early: bool) -> Significance:
    """Builds the `Significance` of a test on random permutations from its counts, with the p-value
    and its 95% interval."""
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
