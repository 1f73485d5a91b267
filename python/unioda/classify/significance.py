"""The permutation test, and how much of it a default run can afford."""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from unioda import _core
from unioda.arrays import Floats
from unioda.classify.procedure import Procedure
from unioda.classify.results import Z_95, Significance
from unioda.errors import InputError, check_choice, check_whole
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

    def __post_init__(self) -> None:
        if isinstance(self.permutations, str):
            check_choice("permutations", self.permutations, ["auto"])
        else:
            check_whole("permutations", self.permutations, 0, MAX_PERMUTATIONS)
        if self.stop_after is not None:
            check_whole("stop_after", self.stop_after, 1, MAX_PERMUTATIONS)
        check_seed(self.seed)


class Tally(NamedTuple):
    drawn: int
    exceedances: int
    measured: int
    ess_units: int
    first_ess: Floats


def permutation_test(
    procedure: Procedure, options: TestOptions, runner: _core.Runner
) -> Significance | None:
    if options.permutations == 0:
        return None
    if options.permutations == "auto":
        tested, permutations = _affordable(procedure, options.seed, runner)
    else:
        tested, permutations = _permutable(procedure, runner), int(options.permutations)
    study, seed = tested.study(runner), int(options.seed)
    arrangements = study.costs(runner)[2]
    subsample = tested.rows.n if tested.rows.n < procedure.rows.n else None
    if arrangements is not None and arrangements <= permutations:
        tally = Tally(*study.permute(runner, (0, arrangements), seed, True, None))
        result = _exact(tally.exceedances / arrangements, tally, seed)
    elif _has_lattice(tested):
        tally = Tally(
            *study.permute(runner, (0, min(permutations, CHANCE_DRAWS)), seed, False, None)
        )
        result = _exact(study.two_class_p(runner), tally._replace(drawn=0, exceedances=0), seed)
    else:
        tally = Tally(*study.permute(runner, (0, permutations), seed, False, options.stop_after))
        result = sampled(tally, seed, tally.exceedances == options.stop_after)
    return replace(result, subsample=subsample)


def _has_lattice(procedure: Procedure) -> bool:
    search, rows = procedure.search, procedure.rows
    plain = not (search.fitted or search.is_categorical) and rows.weights is None
    return plain and (search.classes, search.samples) == (2, 1) and rows.n <= LATTICE_CASES


def _permutable(procedure: Procedure, runner: _core.Runner) -> Procedure:
    return procedure.expanded(runner) if procedure.search.fitted else procedure


def _affordable(procedure: Procedure, seed: int, runner: _core.Runner) -> tuple[Procedure, int]:
    """All the rows or a subsample, and the number of permutations, that fit the budget."""
    cases = procedure.rows.n
    size = min(cases, REFITTED_ROWS) if procedure.search.fitted else cases
    while True:
        whole = size == cases
        tested = (
            _permutable(procedure, runner) if whole else procedure.subsample(size, seed, runner)
        )
        each, exact, _ = tested.study(runner).costs(runner)
        # Under other objectives the first permutations are also searched exactly, for their ESS.
        first = FEWEST_PERMUTATIONS * (each + exact * (procedure.search.objective != "ess"))
        if first <= BUDGET:
            more = int((BUDGET - first) / each)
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
