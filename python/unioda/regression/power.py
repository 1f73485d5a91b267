"""The power of a regression's F test, and the sample that it needs."""

import math
from bisect import bisect_left
from numbers import Real

from unioda.checks import check_share, check_whole
from unioda.data.cases import MAX_CASES
from unioda.data.spec import MAX_COLUMNS
from unioda.errors import InputError
from unioda.interface import public

MEDIUM_F2 = 0.15


@public
def regression_power(
    *, n: int, predictors: int, f2: float, alpha: float = 0.05, tested: int | None = None
) -> float:
    """Returns the power of a regression's F test: the chance that the test detects an effect of the
    size f² = R²/(1 − R²).

    Parameters
    ----------
    n : int
        The number of cases.
    predictors : int
        The number of coefficients besides the intercept.
    f2 : float
        The effect size. Cohen calls 0.02 small, 0.15 medium and 0.35 large.
    alpha : float
        The level of the test.
    tested : int, optional
        For the partial F test of that many of the predictors. f² is then their change in R² over
        1 − R².

    Returns
    -------
    float

    Examples
    --------
    >>> round(unioda.regression_power(n=92, predictors=5, f2=0.15), 3)
    0.804
    """
    predictors, tested, f2, alpha = _checked(predictors, tested, f2, alpha)
    n = check_whole("n", n, predictors + 2, MAX_CASES)
    return power_of_f(tested, n - predictors - 1, f2, alpha)


@public
def regression_sample_size(
    *,
    predictors: int,
    f2: float,
    power: float = 0.8,
    alpha: float = 0.05,
    tested: int | None = None,
) -> int:
    """Returns the fewest cases with which a regression's F test has the wanted `power` to detect an
    effect of size `f2`, as `regression_power` computes it.

    Parameters
    ----------
    predictors : int
        The number of coefficients besides the intercept.
    f2 : float
        The effect, as Cohen's f².
    power : float
        The wanted chance of detecting the effect.
    alpha : float
        The level of the test.
    tested : int, optional
        For the partial F test of that many of the predictors.

    Returns
    -------
    int

    Examples
    --------
    >>> unioda.regression_sample_size(predictors=5, f2=0.15)
    92
    """
    predictors, tested, f2, alpha = _checked(predictors, tested, f2, alpha)
    power = check_share("power", power)
    most = 1
    while power_of_f(tested, most, f2, alpha) < power:
        most *= 2
        if most > 2**40:
            raise InputError(f"f2={f2:g} needs over a trillion cases. Give a larger effect.")
    short = bisect_left(range(1, most), power, key=lambda df: power_of_f(tested, df, f2, alpha))
    return short + predictors + 2


def detectable_f2(tested: int, df: int) -> float:
    """Returns the least effect size f² that an F test at α = .05 detects with 80% power, found by
    bisection. The test is of `tested` coefficients, with `df` residual degrees of freedom."""
    low, high = 1e-18, 1e6
    for _ in range(40):
        middle = math.sqrt(low * high)
        if power_of_f(tested, df, middle) < 0.8:
            low = middle
        else:
            high = middle
    return high


def power_of_f(tested: int, df: int, f2: float, alpha: float = 0.05) -> float:
    """The power of an F test of `tested` coefficients, with `df` residual degrees of freedom.

    The noncentrality is Cohen's, f² (tested + df + 1).
    """
    from scipy import special

    share = special.betainccinv(tested / 2, df / 2, alpha)
    noncentrality = f2 * (tested + df + 1)
    critical = df * share / (tested * max(1 - share, 1e-300))
    missed = float(special.ncfdtr(tested, df, noncentrality, critical))
    # SciPy gives up far out in either tail.
    return float(noncentrality > tested * critical) if math.isnan(missed) else 1 - missed


def _checked(
    predictors: int, tested: int | None, f2: float, alpha: float
) -> tuple[int, int, float, float]:
    """Checks the options that `regression_power` and `regression_sample_size` share, and returns
    them in the same order. A `tested` of None becomes the number of predictors."""
    predictors = check_whole("predictors", predictors, 1, MAX_COLUMNS)
    tested = predictors if tested is None else check_whole("tested", tested, 1, predictors)
    if not isinstance(f2, Real) or not 0 < f2 < math.inf:
        raise InputError(f"f2 must be above 0, not {f2!r}. Cohen's medium effect is {MEDIUM_F2}.")
    return predictors, tested, float(f2), check_share("alpha", alpha)
