"""P-values adjusted for the number of tests, and the permutations that an adjustment needs."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from unioda.arrays import Flags, Floats, Ints
from unioda.checks import check_share
from unioda.resample import budget
from unioda.resample.options import MAX_PERMUTATIONS

STEP_DOWN = "westfall-young"
FROM_P_VALUES = ("holm", "sidak", "fdr")
"""The adjustments that need nothing but the p-values."""
STOP_AFTER = 10
"""The default number of exceedances (permutations that do as well as the data) at which a
lengthened test stops. The option `stop_after` overrides it."""


@dataclass(frozen=True)
class Adjustment:
    """How a batch of p-values is adjusted, and the level `alpha` that they must be able to reach.

    A `method` of None leaves them as they are.
    """

    method: str | None
    alpha: float
    stop_after: int = STOP_AFTER

    def __post_init__(self) -> None:
        check_share("alpha", self.alpha)

    def apply(self, p_values: Floats, joint: Floats | None = None) -> Floats:
        """Returns the adjusted p-values, in the order in which `p_values` were given.

        `joint` has the same p-values as adjusted by shared permutations (Westfall and Young), if
        any were run. Each gets the smaller of that and Holm's adjustment, which is an upper bound
        and is the sharper where the permutations are too few.
        """
        tests = len(p_values)
        order = np.argsort(p_values, kind="stable")
        rising = p_values[order]
        ranks = np.arange(1, tests + 1)
        if self.method == "fdr":
            rising = np.minimum.accumulate((rising * tests / ranks)[::-1])[::-1]
        elif self.method == "sidak":
            with np.errstate(divide="ignore"):
                rising = -np.expm1(tests * np.log1p(-rising))
        else:
            bound = 1 if joint is None else joint[order]
            rising = np.maximum.accumulate(np.minimum(rising * ranks[::-1], bound))
        adjusted: Floats = np.minimum(rising, 1)[np.argsort(order)]
        return adjusted

    def test_leaders(
        self,
        standing: Callable[[], tuple[Floats, Ints]],
        extend: Callable[[Flags, int], None],
        costs: Floats | None = None,
    ) -> None:
        """Adds permutations to the leading tests, until an adjusted p-value can reach alpha. The
        leaders are the tests with few exceedances, which are permutations that did as well as the
        data.

        Each goes on until it has `stop_after` exceedances, as Besag and Clifford's test does.
        `standing()` gives each analysis's exceedances and permutations so far. The exceedances are
        NaN if it has no test, and infinite if its p-value is not sampled. `extend(leaders, total)`
        takes the flagged tests to `total` permutations. `costs` has the nanoseconds of one
        permutation of each test, and without it the tests get no more than they need.
        """
        while True:
            exceedances, drawn = standing()
            leaders = exceedances < self.stop_after
            if not leaders.any():
                return
            unbeaten = exceedances == 0
            needed = np.count_nonzero(~np.isnan(exceedances)) / self.alpha
            if self.method == "fdr":
                needed /= max(unbeaten.sum(), 1)
            cost = math.inf if costs is None else costs[unbeaten].sum()
            fewest = int(drawn[leaders].min())
            total = self._permutations(needed, fewest, budget.TEST_BUDGET / max(cost, 1))
            if total <= fewest:
                return
            extend(leaders & (drawn < total), total)

    def _permutations(self, needed: float, drawn: int, affordable: float) -> int:
        """Returns how many permutations the tests with the smallest p-values should have in all,
        given that they have `drawn` so far.

        With `needed` permutations an adjusted p can just reach alpha, and twice that is enough.
        Tests that have fewer get from three to ten times `needed`, as far as the `affordable`
        number allows.
        """
        if not drawn:
            return budget.FEWEST_PERMUTATIONS if self.method else budget.USUAL_PERMUTATIONS
        if self.method is None or drawn >= min(2 * needed, MAX_PERMUTATIONS):
            return drawn
        total = min(max(affordable, 3 * needed), 10 * needed, MAX_PERMUTATIONS)
        if self.method == STEP_DOWN:
            # It is the default, which has to finish.
            total = min(total, budget.LEEWAY * affordable)
        # With too few for any adjusted p to reach alpha, further permutations would be wasted.
        return math.ceil(total) if total >= min(needed, MAX_PERMUTATIONS) else drawn
