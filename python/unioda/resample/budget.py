"""The time budget, which decides how many permutations, folds and bootstrap samples a default run
does. It plans from the work that the core counts in a pilot, and never reads the clock.

Work and costs are in rough nanoseconds on one core.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from unioda import _core
from unioda.errors import InputError, option

Result = TypeVar("Result")

TEST_BUDGET = 14e9
VALIDATION_BUDGET = 6e9
REPEATS_BUDGET = 2e9
"""The most work for which one analysis repeats its folds. Repeats only steady an estimate."""
BOOTSTRAP_BUDGET = TEST_BUDGET + VALIDATION_BUDGET
LATTICE_BUDGET = 1e9
STRETCH = 1.5
"""The multiple of `TEST_BUDGET` that a default permutation test may take in order to use all its
rows and no subsample."""
LEEWAY = 4
"""The multiple of `TEST_BUDGET` beyond which a default permutation test is refused."""
USUAL_PERMUTATIONS = 25_000
FEWEST_PERMUTATIONS = 199
FEWEST_CASES = 1_000
USUAL_RESAMPLES = 1_000
FEWEST_RESAMPLES = 20
FOLDS = 10
REPEATS = 10
REPEATED_CASES = 10_000
MOST_FOLDED_ROWS = 2_000_000
"""The most rows that a default validation divides into folds. With more, holding out one tenth of
the rows is precise enough."""


class Costs(NamedTuple):
    """The rough time in nanoseconds of the parts of a permutation test, and the number of distinct
    arrangements of the outcome, or None if they cannot be counted."""

    permutation: float
    measuring: float = 0.0
    """The extra nanoseconds to compute the ESS of one permutation's best rule. That is done only
    for the first `measured` permutations."""
    measured: int = 0
    arrangements: int | None = None

    def of(self, permutations: int) -> float:
        return permutations * self.permutation + min(permutations, self.measured) * self.measuring


def counted(runner: _core.Runner, pilot: Callable[[], Result]) -> tuple[Result, int]:
    """Calls `pilot`, and returns its result and the work that it gave to the `runner`."""
    before = runner.work
    return pilot(), max(runner.work - before, 1)


def afford_test(size: int, costs_of: Callable[[int], Costs], share: float = 1.0) -> tuple[int, int]:
    """Returns the number of cases, at most `size`, and the number of permutations that a default
    test can afford. Keeping cases comes first.

    `costs_of` gives the test's costs on a number of cases. `share` is the fraction of the time
    budget that this test gets. A smaller share takes away permutations, but no cases.
    """
    allowed = STRETCH * TEST_BUDGET
    while (least := (costs := costs_of(size)).of(FEWEST_PERMUTATIONS)) > allowed:
        if size <= FEWEST_CASES:
            check_affordable(least, f"Even {FEWEST_PERMUTATIONS} permutations of {size:,} cases")
            break
        size = max(FEWEST_CASES, int(0.9 * size * TEST_BUDGET / least))
        allowed = TEST_BUDGET
    # The first guess leaves nothing over for measuring, and the second errs on the safe side.
    spare = share * TEST_BUDGET
    count = int(spare / (costs.permutation + costs.measuring))
    if count > costs.measured:
        count = int((spare - costs.measured * costs.measuring) / costs.permutation)
    return size, min(USUAL_PERMUTATIONS, max(FEWEST_PERMUTATIONS, count))


def check_affordable(cost: float, job: str) -> None:
    """Refuses a default `job`, described in words, that would take far longer than the budget."""
    if cost > LEEWAY * TEST_BUDGET:
        raise InputError(
            f"{job} would take over {cost / 2e9:,.0f} s on two cores. Pass "
            f"{option('permutations', 0)} to skip the test or a number to wait for it, or choose "
            'fewer classes or samples, a direction such as "ascending", or a faster estimator.'
        )


def afford_folds(
    rows: int, once: float, repeated: float, is_batch: bool = False
) -> tuple[str, bool]:
    """Chooses the default validation. Returns "folds" or "split" (one held-out tenth), and whether
    the folds are repeated. `once` and `repeated` are the nanoseconds for one round of folds and for
    all the repeats. A batch of analyses may spend the whole budget on repeats."""
    has_folds = once <= VALIDATION_BUDGET and rows <= MOST_FOLDED_ROWS
    allowed = VALIDATION_BUDGET if is_batch else min(REPEATS_BUDGET, VALIDATION_BUDGET)
    return "folds" if has_folds else "split", has_folds and repeated <= allowed


def afford_resamples(resamples: Any, cost: Callable[[], float]) -> tuple[Any, tuple[str, ...]]:
    """Returns the number of bootstrap samples for the option `resamples`, and a note if "auto" can
    afford fewer than usual. `cost` gives the work of one fit."""
    if not (isinstance(resamples, str) and resamples == "auto"):
        return resamples, ()
    count = max(FEWEST_RESAMPLES, min(USUAL_RESAMPLES, int(BOOTSTRAP_BUDGET / max(cost(), 1))))
    note = f"To finish in seconds, there are only {count} resamples. Give a number for more."
    return count, (note,) * (count < USUAL_RESAMPLES)
