"""P-values adjusted for the number of tests, and the permutations that an adjustment needs."""

import math
from dataclasses import dataclass

import numpy as np

from unioda.arrays import Floats
from unioda.checks import check_share
from unioda.resample import budget
from unioda.resample.options import MAX_PERMUTATIONS

STEP_DOWN = "westfall-young"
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

    def apply(self, p_values: Floats, joint: Floats | None = None) -> Floats:
        """`joint` has each p-value's adjustment by shared permutations. Holm's bounds it from
        above, and is the sharper of the two where there are too few of those to tell."""
        tests, order = len(p_values), np.argsort(p_values, kind="stable")
        rising, ranks = p_values[order], np.arange(1, len(p_values) + 1)
        if self.method == "fdr":
            rising = np.minimum.accumulate((rising * tests / ranks)[::-1])[::-1]
        elif self.method == "sidak":
            with np.errstate(divide="ignore"):
                rising = -np.expm1(tests * np.log1p(-rising))
        else:
            rising = np.maximum.accumulate(
                np.minimum(rising * ranks[::-1], 1 if joint is None else joint[order])
            )
        adjusted: Floats = np.minimum(rising, 1)[np.argsort(order)]
        return adjusted

    def wanted(self, tests: int, drawn: int, unbeaten: int, cost: float) -> int | None:
        """How many permutations the leading tests should have in all, if `drawn` are too few.

        No permutation has yet matched `unbeaten` of them, and one more of each takes `cost`.
        """
        needed = tests / self.alpha / (max(unbeaten, 1) if self.method == "fdr" else 1)
        if self.method is None or drawn >= min(ENOUGH * needed, MAX_PERMUTATIONS):
            return None
        affordable = budget.TEST_BUDGET / max(cost, 1)
        total = min(max(affordable, LEAST * needed), AMPLE * needed, MAX_PERMUTATIONS)
        if self.method == STEP_DOWN:
            # It is the default, which has to finish.
            total = min(total, budget.LEEWAY * affordable)
        return math.ceil(total) if math.ceil(total) > drawn else None
