"""P-values adjusted for the number of tests, and the permutations that an adjustment needs."""

import math
from dataclasses import dataclass

import numpy as np

from unioda import _core
from unioda.arrays import Floats
from unioda.checks import check_share
from unioda.resample.significance import BUDGET, MAX_PERMUTATIONS

FROM_P_VALUES = ("holm", "sidak", "fdr")
"""The adjustments that need nothing but the p-values."""
STOP_AFTER = 10
"""Further permutations end at this many exceedances, unless `stop_after` says otherwise."""
ENOUGH, LEAST, AMPLE = 2, 3, 10
"""Permutations, as multiples of the number at which an adjusted p can just reach alpha."""


@dataclass(frozen=True)
class Adjustment:
    method: str | None
    alpha: float

    def __post_init__(self) -> None:
        check_share("alpha", self.alpha)

    def apply(self, p_values: Floats) -> Floats:
        tests, order = len(p_values), np.argsort(p_values, kind="stable")
        rising, ranks = p_values[order], np.arange(1, len(p_values) + 1)
        if self.method == "holm":
            rising = np.maximum.accumulate(rising * ranks[::-1])
        elif self.method == "fdr":
            rising = np.minimum.accumulate((rising * tests / ranks)[::-1])[::-1]
        else:
            with np.errstate(divide="ignore"):
                rising = -np.expm1(tests * np.log1p(-rising))
        adjusted: Floats = np.minimum(rising, 1)[np.argsort(order)]
        return adjusted

    def wanted(self, tests: int, drawn: int, unbeaten: int, cost: float) -> int | None:
        """How many permutations the leading tests should have in all, if `drawn` are too few.

        No permutation has yet matched `unbeaten` of them, and one more of each takes `cost`.
        """
        needed = tests / self.alpha / (max(unbeaten, 1) if self.method == "fdr" else 1)
        if self.method not in FROM_P_VALUES or drawn >= min(ENOUGH * needed, MAX_PERMUTATIONS):
            return None
        affordable = BUDGET / max(cost, 1)
        return math.ceil(min(max(affordable, LEAST * needed), AMPLE * needed, MAX_PERMUTATIONS))


def step_down(family: _core.Family, standings: Floats, p_values: Floats, drawn: int) -> Floats:
    """Westfall and Young's adjustment. It never falls below the test's own p-value."""
    order = np.argsort(standings, kind="stable")
    rising = (np.array(family.against(standings[order])) + 1) / (drawn + 1)
    rising = np.maximum.accumulate(rising[::-1])[::-1]
    adjusted: Floats = np.maximum(rising[np.argsort(order)], p_values)
    return adjusted
