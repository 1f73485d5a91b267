"""Planning a study of two classes: statistical power, sample size, and Šidák's adjustment for
several tests."""

import math
from typing import Any

from unioda import _core
from unioda.checks import check_number, check_whole
from unioda.errors import InputError
from unioda.interface import public

MAX_GROUP = 100_000


@public
def sidak(p_value: float, tests: int) -> float:
    """Šidák's adjustment of a p-value for being the least of several independent ones.

    Parameters
    ----------
    p_value : float
        The unadjusted p-value.
    tests : int
        How many tests were made.

    Returns
    -------
    float
        1 - (1 - p_value) ** tests, accurate even for a tiny p-value.

    Examples
    --------
    >>> round(unioda.sidak(0.01, 5), 4)
    0.049
    """
    tests = check_whole("tests", tests, 1, 10**12)
    return (
        1.0
        if check_number("p_value", p_value, 0, 1) == 1
        else -math.expm1(tests * math.log1p(-p_value))
    )


@public
def power(ess: float, n: int | tuple[int, int], *, alpha: float = 0.05, tests: int = 1) -> float:
    """Returns the statistical power to detect an effect of a given strength, with two classes and a
    binary attribute.

    The power is that of Fisher's exact test, summed over the tables that can occur.

    Parameters
    ----------
    ess : float
        The true effect strength for sensitivity (ESS), from 0 to 100. It is sensitivity plus
        specificity, in percent, less 100. The two are taken to be equal.
    n : int or pair of int
        The size of each class, or the sizes of the two, up to 100,000.
    alpha : float
        The level of the two-sided test, for all the tests together.
    tests : int
        How many tests share `alpha`, by Šidák's rule.

    Returns
    -------
    float
        The chance that the test rejects.

    Examples
    --------
    >>> round(unioda.power(40, 30), 2)
    0.84
    """
    pair: Any = n if isinstance(n, tuple | list) and len(n) == 2 else (n, n)
    sizes = [check_whole("n", size, 1, MAX_GROUP) for size in pair]
    level = -math.expm1(
        math.log1p(-check_number("alpha", alpha, 1e-12, 0.5))
        / check_whole("tests", tests, 1, 10**6)
    )
    lift = check_number("ess", ess, 0, 100) / 200
    return _core.fisher_power(sizes, [0.5 + lift, 0.5 - lift], level)


_power = power


@public
def sample_size(ess: float, *, power: float = 0.8, alpha: float = 0.05, tests: int = 1) -> int:
    """Returns the smallest number of cases in each of two classes at which `unioda.power` reaches
    the wanted power.

    Parameters
    ----------
    ess : float
        The true effect strength for sensitivity (ESS), from 2 to 100. It is sensitivity plus
        specificity, in percent, less 100. The two are taken to be equal.
    power : float
        The wanted chance that the test rejects, from 0.5 to 0.9999.
    alpha : float
        The level of the two-sided test, for all the tests together.
    tests : int
        How many tests share `alpha`, by Šidák's rule.

    Returns
    -------
    int
        The cases needed in each class.

    Examples
    --------
    >>> unioda.sample_size(40, power=0.8)
    29
    """
    from statistics import NormalDist

    wanted = check_number("power", power, 0.5, 0.9999)
    quantile = NormalDist().inv_cdf
    lift = check_number("ess", ess, 2, 100) / 100
    level = check_number("alpha", alpha, 1e-12, 0.5) / check_whole("tests", tests, 1, 10**6)
    # An exact test needs more cases than this normal approximation, and its power rises unevenly.
    start = (-quantile(level / 2) + quantile(wanted) * math.sqrt(1 - lift**2)) ** 2 / (2 * lift**2)
    for size in range(max(1, int(start) - 5), MAX_GROUP + 1):
        if _power(ess, size, alpha=alpha, tests=tests) >= wanted:
            return size
    raise InputError(f"That power needs more than {MAX_GROUP:,} cases in each class.")
