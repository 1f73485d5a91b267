"""Fisher's exact test, and the power of a study that will use it."""

import math
from typing import Any

import numpy as np

from unioda.arrays import Floats
from unioda.checks import check_number, check_whole
from unioda.errors import InputError
from unioda.interface import public

MAX_GROUP = 100_000
SPREAD = 40
"""Standard deviations beyond which a chance is too small for a double."""


def hypergeometric(
    total: int, marked: int, drawn: int, spread: float = SPREAD
) -> tuple[int, Floats]:
    """The lowest count that is worth considering, and the chance of each count from there."""
    mean = marked * drawn / max(total, 1)
    reach = spread * (math.sqrt(min(mean, marked - mean, drawn - mean)) + spread)
    lowest = max(0, marked + drawn - total, int(mean - reach))
    hits = np.arange(lowest, min(marked, drawn, int(mean + reach)), dtype=np.float64)
    steps = (marked - hits) * (drawn - hits) / ((hits + 1) * (total - marked - drawn + hits + 1))
    logs = np.concatenate([[0], np.log(steps).cumsum()])
    chances = np.exp(logs - logs.max())
    return lowest, chances / chances.sum()


def fisher_p(table: Floats) -> float:
    """One-sided, towards agreement, for a two by two table of cases."""
    (agreed, missed), (false, rest) = table.round().astype(np.int64).tolist()
    lowest, chances = hypergeometric(
        agreed + missed + false + rest, agreed + missed, agreed + false
    )
    return min(1.0, float(chances[max(agreed - lowest, 0) :].sum()))


@public
def sidak(p_value: float, tests: int) -> float:
    """The p-value adjusted for being the least of this many independent ones."""
    tests = check_whole("tests", tests, 1, 10**12)
    return (
        1.0
        if check_number("p_value", p_value, 0, 1) == 1
        else -math.expm1(tests * math.log1p(-p_value))
    )


@public
def power(ess: float, n: int | tuple[int, int], *, alpha: float = 0.05, tests: int = 1) -> float:
    """The chance of finding an effect of this ESS with two classes and a binary attribute.

    `n` is the size of each class, or of the two. Fisher's test is two-sided, at the Šidák level.
    """
    pair: Any = n if isinstance(n, tuple | list) and len(n) == 2 else (n, n)
    sizes = [check_whole("n", size, 1, MAX_GROUP) for size in pair]
    level = -math.expm1(
        math.log1p(-check_number("alpha", alpha, 1e-12, 0.5))
        / check_whole("tests", tests, 1, 10**6)
    )
    lift = check_number("ess", ess, 0, 100) / 200
    (low, first), (other_low, second) = (
        _binomial(sizes[0], 0.5 + lift),
        _binomial(sizes[1], 0.5 - lift),
    )
    found = 0.0
    for extra in range(len(first) + len(second) - 1):
        lowest, chances = hypergeometric(sum(sizes), low + other_low + extra, sizes[0], 10)
        ranked = np.sort(chances)
        own = np.arange(max(0, extra - len(second) + 1), min(extra + 1, len(first)))
        seen = np.append(chances, 0)[np.clip(low + own - lowest, -1, len(chances))]
        # Equally likely tables may differ in their last digits.
        p_values = np.append(0, ranked.cumsum())[
            np.searchsorted(ranked, seen * (1 + 1e-7), "right")
        ]
        found += (first[own] * second[extra - own])[p_values <= level].sum()
    return min(1.0, float(found))


_power = power


@public
def sample_size(ess: float, *, power: float = 0.8, alpha: float = 0.05, tests: int = 1) -> int:
    """The size of each of two classes at which `power()` first reaches this power."""
    from statistics import NormalDist

    wanted, quantile = check_number("power", power, 0.5, 0.9999), NormalDist().inv_cdf
    lift = check_number("ess", ess, 2, 100) / 100
    level = check_number("alpha", alpha, 1e-12, 0.5) / check_whole("tests", tests, 1, 10**6)
    # An exact test needs more cases than this normal approximation, and its power rises unevenly.
    start = (-quantile(level / 2) + quantile(wanted) * math.sqrt(1 - lift**2)) ** 2 / (2 * lift**2)
    for size in range(max(1, int(start) - 5), MAX_GROUP + 1):
        if _power(ess, size, alpha=alpha, tests=tests) >= wanted:
            return size
    raise InputError(f"That power needs more than {MAX_GROUP:,} cases in each class.")


def _binomial(size: int, rate: float) -> tuple[int, Floats]:
    """The lowest count that is worth considering, and the chance of each count from there."""
    if rate in (0, 1):
        return round(size * rate), np.ones(1)
    reach = 4 * math.sqrt(size)
    lowest = max(0, int(size * rate - reach))
    hits = np.arange(lowest, min(size, int(size * rate + reach) + 1))
    logs = np.append(0, np.log((size - hits) / (hits + 1) * rate / (1 - rate)).cumsum())
    chances = np.exp(logs - logs.max())
    return lowest, chances / chances.sum()
