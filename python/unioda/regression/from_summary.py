"""A regression from correlations, means and standard deviations, as a paper would report them."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from unioda import _core
from unioda.arrays import Floats
from unioda.checks import check_whole
from unioda.data.cases import MAX_CASES
from unioda.data.design import learn_spec
from unioda.errors import InputError
from unioda.interface import public
from unioda.regression.least_squares import classical
from unioda.regression.reduced import LARGEST, SMALLEST, Reduced, triangle
from unioda.regression.result import Regression


@public
def regression_from_summary(
    formula: str,
    *,
    r: Any,
    means: Mapping[str, float],
    sds: Mapping[str, float],
    n: int | None = None,
) -> Regression:
    """Fits a least-squares regression from the correlations, means and standard deviations that a
    paper reports, without any rows of data. The standard errors are classical.

    Parameters
    ----------
    r : float, mapping or matrix
        One correlation, a mapping from pairs of names, or a matrix in the order of `means`.
    means : mapping
        Each variable's mean.
    sds : mapping
        Each variable's sample standard deviation (over n − 1).
    n : int, optional
        The number of cases, which errors, tests and intervals need. If it is not given, the
        result's `n` is 0.

    Returns
    -------
    Regression

    Examples
    --------
    >>> summary = {"r": 0.5, "means": {"y": 10, "x": 3}, "sds": {"y": 4, "x": 1}}
    >>> unioda.regression_from_summary("y ~ x", **summary).estimates.round(6).tolist()
    [4.0, 2.0]
    """
    if not isinstance(means, Mapping) or not all(isinstance(name, str) for name in means):
        raise InputError("means must map each variable's name to its mean, as in {'y': 3.2, ...}.")
    spec = learn_spec(formula, pl.LazyFrame(schema=dict.fromkeys(means, pl.Float64)))
    factors = [factor.expression for term in spec.terms for factor in term.factors]
    plain = all(node.kind == "column" for node in [*factors, spec.response])
    if not (plain and spec.intercept and len(factors) == len(spec.terms)):
        raise InputError("Summaries allow only an intercept and a sum of variables: 'y ~ a + b'.")
    names = [node.word for node in [*factors, spec.response]]
    centres = _values("means", means, names)
    spreads = _values("sds", sds, names)
    if (spreads < SMALLEST).any():
        raise InputError(f"The standard deviation of {names[spreads.argmin()]!r} must be above 0.")
    cases = len(names) + 1 if n is None else check_whole("n", n, len(names), MAX_CASES)

    variances, axes = np.linalg.eigh(_correlations(r, names, list(means)))
    if variances[0] < -1e-10:
        raise InputError("No data could have all these correlations. Check them for a slip.")
    # Any rows with these sums of products have the same triangle as the real ones.
    root = (axes * np.sqrt(np.where(variances > 1e-14, variances, 0))).T
    rows = np.zeros((len(names) + 1, len(names) + 1))
    rows[0, 0] = math.sqrt(cases)
    rows[1:, 1:] = root * spreads * math.sqrt(cases - 1)
    shift = np.concatenate([[0], centres])
    reduced = Reduced(spec, triangle(rows, _core.Runner()), shift, cases, 0, float(centres[-1]))
    fit = classical(reduced)
    if n is not None:
        return fit
    known = ("spec", "estimates", "std_estimates", "collinear", "r", "r2", "df_model", "dropped")
    return Regression(n=0, **{name: getattr(fit, name) for name in known})


def _numbers(option: str, values: Any) -> Floats:
    try:
        numbers = np.array(values, np.float64)
    except (OverflowError, TypeError, ValueError):
        numbers = np.array(np.nan)
    if not (np.abs(numbers) < LARGEST).all():
        raise InputError(f"{option} must hold finite numbers, not {values!r:.60}.")
    return numbers


def _values(option: str, given: Any, keys: list[Any]) -> Floats:
    """Returns an array of the numbers that the mapping `given` holds under `keys`, and refuses a
    mapping that lacks one. `option` is the argument's name, for the error message."""
    for key in keys:
        if not isinstance(given, Mapping) or np.ndim(given.get(key, [])):
            raise InputError(f"{option} must be a mapping with one number for {key!r}.")
    return _numbers(option, [given[key] for key in keys])


def _correlations(r: Any, names: list[str], order: list[str]) -> Floats:
    """Builds the correlation matrix of the variables `names` from the user's argument `r`, which is
    one number, a mapping from pairs of names, or a matrix whose rows are the variables in
    `order`."""
    size = len(names)
    if isinstance(r, Mapping):
        either_way = {pair[::-1]: r[pair] for pair in r if isinstance(pair, tuple)} | dict(r)
        pairs = _values("r", either_way, list(itertools.combinations(names, 2)))
    elif (given := _numbers("r", r)).ndim == 0 and size == 2:
        pairs = given
    elif given.shape == (len(order),) * 2 and np.allclose(
        [given.T, np.diag(given)[None] + given - 1], given
    ):
        places = [order.index(name) for name in names]
        pairs = given[np.ix_(places, places)][np.triu_indices(size, 1)]
    else:
        raise InputError(
            "With several predictors, r must map pairs of names to correlations, or be a symmetric "
            "matrix with ones on its diagonal, in the order of means."
        )
    if (np.abs(pairs) > 1).any():
        raise InputError("A correlation lies between -1 and 1. Check r.")
    upper = np.zeros((size, size))
    upper[np.triu_indices(size, 1)] = pairs
    return upper + upper.T + np.eye(size)
