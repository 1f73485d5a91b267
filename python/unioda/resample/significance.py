"""The permutation test, and how much of it a default run can afford."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from unioda import _core
from unioda.arrays import Floats
from unioda.checks import check_choice, check_whole
from unioda.errors import InputError
from unioda.resample.executors import Executor, check_executor, run_tasks, task_cost
from unioda.resample.procedure import Procedure
from unioda.resample.results import Z_95, Significance
from unioda.runtime import check_seed

USUAL_PERMUTATIONS = 25_000
FEWEST_PERMUTATIONS = 199
MAX_PERMUTATIONS = 100_000_000
FEWEST_ROWS = 1_000
BUDGET = 14e9
"""Nanoseconds of one core, by the core's count of operations. Validation has its own."""
REFITTED_ROWS = 1_000_000
"""No default test that refits can afford more rows, so more are not even sorted."""
LATTICE_CASES = 50_000
CHANCE_DRAWS = 2_000
"""Permutations drawn only for the chance ESS, when the p-value is exact without them."""

Permutations: TypeAlias = int | Literal["auto"]


@dataclass(frozen=True)
class TestOptions:
    permutations: Permutations
    stop_after: int | None
    seed: int
    executor: Executor | None = None
    share: float = 1.0
    """The part of the budget for "auto", in a batch. It takes away permutations, but no rows."""
    at_least: int = 0
    """Permutations that a batch needs for its adjustment, whatever was planned."""

    def __post_init__(self) -> None:
        if isinstance(self.permutations, str):
            check_choice("permutations", self.permutations, ["auto"])
        else:
            check_whole("permutations", self.permutations, 0, MAX_PERMUTATIONS)
        if self.stop_after is not None:
            check_whole("stop_after", self.stop_after, 1, MAX_PERMUTATIONS)
        check_seed(self.seed)
        check_executor(self.executor)


class Tally(NamedTuple):
    drawn: int
    exceedances: int
    measured: int
    ess_units: int
    first_ess: Floats


class Draws(NamedTuple):
    """A range of a test's permutations. The fields are the arguments of `Study.permute`."""

    numbers: tuple[int, int]
    seed: int
    every: bool = False
    stop_at: int | None = None


def permutation_test(
    procedure: Procedure, options: TestOptions, runner: _core.Runner
) -> Significance | None:
    if options.permutations == 0:
        return None
    if options.permutations == "auto":
        tested, permutations = _affordable(procedure, options, runner)
    else:
        tested, permutations = _permutable(procedure, runner), int(options.permutations)
    study, seed = tested.study(runner), int(options.seed)
    permutations = max(permutations, options.at_least)
    each, setup, arrangements = study.costs(runner)

    def draw(count: int, every: bool = False, stop_at: int | None = None) -> Tally:
        draws = Draws((0, count), seed, every, stop_at)
        if options.executor is None:
            return _permute(tested, draws, runner)
        # Each task searches the data again, which has to be small beside its permutations.
        size = math.ceil(max(task_cost(count * each, options.executor), 20 * setup) / each)
        return _spread(tested, draws, size, options.executor, runner)

    subsample = tested.rows.n if tested.rows.n < procedure.rows.n else None
    if arrangements is not None and arrangements <= permutations:
        tally = draw(arrangements, every=True)
        result = _exact(tally.exceedances / arrangements, tally, seed)
    elif _has_lattice(tested):
        tally = draw(min(permutations, CHANCE_DRAWS))
        result = _exact(study.two_class_p(runner), tally._replace(drawn=0, exceedances=0), seed)
    else:
        tally = draw(permutations, stop_at=options.stop_after)
        result = sampled(tally, seed, tally.exceedances == options.stop_after)
    return replace(result, subsample=subsample)


def _permute(procedure: Procedure, draws: Draws, runner: _core.Runner) -> Tally:
    return Tally(*procedure.study(runner).permute(runner, *draws))


def _spread(
    procedure: Procedure, draws: Draws, size: int, executor: Executor, runner: _core.Runner
) -> Tally:
    """The same tally from tasks of `size` permutations, unless one is enough."""
    count = draws.numbers[1]
    tasks = [draws._replace(numbers=(at, min(at + size, count))) for at in range(0, count, size)]
    if len(tasks) == 1:
        return _permute(procedure, draws, runner)
    tallies: list[Tally] = []
    left = draws.stop_at
    with closing(run_tasks(_permute, procedure, tasks, [1] * len(tasks), executor, runner)) as done:
        for task, tally in zip(tasks, done, strict=True):
            if left is not None and tally.exceedances >= left:
                return _total([*tallies, _permute(procedure, task._replace(stop_at=left), runner)])
            tallies.append(tally)
            left = left and left - tally.exceedances
    return _total(tallies)


def _total(tallies: Sequence[Tally]) -> Tally:
    drawn, exceedances, measured, units, first = zip(*tallies, strict=True)
    return Tally(sum(drawn), sum(exceedances), sum(measured), sum(units), np.concatenate(first))


def _has_lattice(procedure: Procedure) -> bool:
    search, rows = procedure.search, procedure.rows
    plain = not (search.fitted or search.is_categorical) and rows.weights is None
    return plain and (search.classes, search.samples) == (2, 1) and rows.n <= LATTICE_CASES


def _permutable(procedure: Procedure, runner: _core.Runner) -> Procedure:
    return procedure.expanded(runner) if procedure.search.fitted else procedure.collapsed(runner)


def _affordable(
    procedure: Procedure, options: TestOptions, runner: _core.Runner
) -> tuple[Procedure, int]:
    """All the rows or a subsample, and the number of permutations, that fit the budget."""
    cases, seed = procedure.rows.n, options.seed
    size = min(cases, REFITTED_ROWS) if procedure.search.fitted else cases
    while True:
        whole = size == cases
        tested = (
            _permutable(procedure, runner) if whole else procedure.subsample(size, seed, runner)
        )
        study = tested.study(runner)
        each, exact, _ = study.costs(runner)
        # Under other objectives the first permutations are also searched exactly, for their ESS.
        searched = 0 if procedure.search.objective == "ess" else study.measured()
        first = FEWEST_PERMUTATIONS * each + searched * exact
        if first <= BUDGET:
            more = max(0, int((options.share * BUDGET - first) / each))
            return tested, min(USUAL_PERMUTATIONS, FEWEST_PERMUTATIONS + more)
        if size <= FEWEST_ROWS:
            raise InputError(
                f"Even {FEWEST_PERMUTATIONS} permutations of {size:,} rows would take about "
                f"{first / 2e9:,.0f} s on two cores. Pass permutations=0 to skip the test or a "
                "number to wait for it, or choose fewer classes, a direction or a faster estimator."
            )
        size = max(FEWEST_ROWS, int(0.9 * size * BUDGET / first))


def _exact(p_value: float, tally: Tally, seed: int) -> Significance:
    return replace(
        sampled(tally, seed, False), p_value=p_value, p_interval=(p_value, p_value), exact=True
    )


def sampled(tally: Tally, seed: int, stopped_early: bool) -> Significance:
    drawn, exceedances = tally.drawn, tally.exceedances
    chance = tally.ess_units * _core.ESS_UNIT / tally.measured if tally.measured else None
    return Significance(
        p_value=exceedances / drawn if stopped_early else (exceedances + 1) / (drawn + 1),
        p_interval=_wilson(exceedances, max(drawn, 1)),
        permutations=drawn,
        exceedances=exceedances,
        exact=False,
        seed=seed,
        chance_ess=chance,
        stopped_early=stopped_early,
        null_ess=np.asarray(tally.first_ess),
    )


def _wilson(hits: int, trials: int) -> tuple[float, float]:
    centre, total = hits + Z_95**2 / 2, trials + Z_95**2
    reach = Z_95 * math.sqrt(hits * (trials - hits) / trials + Z_95**2 / 4)
    return (centre - reach) / total if hits else 0.0, min(1.0, (centre + reach) / total)


def subsample_notes(significance: Significance | None) -> list[str]:
    if significance is None or significance.subsample is None:
        return []
    return [
        f"To finish in seconds, the test used a random {significance.subsample:,} of the rows, "
        "and chance ESS is for that many. Give permutations a number to test them all."
    ]
