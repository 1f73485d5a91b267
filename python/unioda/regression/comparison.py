"""Models side by side, with the partial F test wherever one is nested in its neighbour."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from unioda import _core
from unioda.arrays import Flags
from unioda.checks import check_choice
from unioda.data.columns import Missing
from unioda.data.design import Design, build_design
from unioda.data.formula import quote
from unioda.data.frames import Data
from unioda.data.units import Sampling
from unioda.errors import InputError
from unioda.interface import public
from unioda.presentable import Presentable
from unioda.regression.hypotheses import F_COLUMNS, complement, f_test
from unioda.regression.least_squares import basis, least_squares, response
from unioda.regression.plain import plain, plain_fields
from unioda.regression.reduced import reduce, solve
from unioda.regression.result import Regression
from unioda.regression.sandwich import COVARIANCES, FEWEST_DF, Sandwich, effective_df
from unioda.regression.survey import take_subpopulation
from unioda.runtime import running

_FIGURES = ("r", "r2", "adjusted_r2", "see", "see_percent", "press", "r2_press", "aic", "bic")
FITS: dict[str, Any] = {
    "model": pl.Int64,
    "formula": pl.String,
    "n": pl.Int64,
    "df_model": pl.Int64,
    **dict.fromkeys(_FIGURES, pl.Float64),
}
TESTS: dict[str, Any] = {
    **dict.fromkeys(["reduced", "full", "df", "df_residual"], pl.Int64),
    **F_COLUMNS,
}


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Presentable):
    """Several regressions, numbered from 1.

    Attributes
    ----------
    models : tuple of Regression
    fits, coefficients : polars.DataFrame
        Their figures and their estimates, side by side.
    tests : polars.DataFrame
        The F test of each nested pair of neighbours. Model 0 has no predictors.
    f, p_value, r2_change : float
        Those of the last test, or None without one.
    notes : tuple of str
        Why a pair has no test.

    Examples
    --------
    >>> both = unioda.compare("PID ~ age", "PID ~ age + selfLR", data="examples/anes96.csv")
    >>> both.fits["r2"].round(2).to_list()
    [0.0, 0.39]
    """

    models: tuple[Regression, ...]
    tests: pl.DataFrame
    notes: tuple[str, ...] = ()

    @property
    def fits(self) -> pl.DataFrame:
        """One row of figures for each model."""
        rows = [
            [number, *(getattr(fit, name) for name in list(FITS)[1:])]
            for number, fit in enumerate(self.models, 1)
        ]
        return pl.DataFrame(rows, schema=FITS, orient="row")

    @property
    def coefficients(self) -> pl.DataFrame:
        """One row for each term and one column of estimates for each model."""
        estimates = [dict(zip(*_estimates(fit), strict=True)) for fit in self.models]
        terms = list(dict.fromkeys(itertools.chain(*estimates)))
        columns = [
            pl.Series(f"model_{number}", [found.get(term) for term in terms], pl.Float64)
            for number, found in enumerate(estimates, 1)
        ]
        return pl.DataFrame([pl.Series("term", terms, pl.String), *columns])

    def _last(self, name: str) -> float | None:
        return self.tests[name][-1] if len(self.tests) else None

    f = property(lambda self: self._last("f"), doc="Of the last test, or None without one.")
    p_value = property(lambda self: self._last("p_value"))
    r2_change = property(lambda self: self._last("r2_change"))

    def to_dict(self) -> dict[str, Any]:
        return plain_fields(self, "fits", "tests", "coefficients", "notes")


def _estimates(fit: Regression) -> tuple[pl.Series, pl.Series]:
    return fit.coefficients["term"], fit.coefficients["estimate"]


@public
def compare(
    *models: Any,
    data: Data | None = None,
    missing: Missing = None,
    weights: Any = None,
    counts: Any = None,
    clusters: Any = None,
    strata: Any = None,
    covariance: str = "auto",
    threads: int | None = None,
    progress: bool | None = None,
) -> Any:
    """Puts models side by side, and tests the difference between neighbours.

    Parameters
    ----------
    *models : str, Regression or Model
        Formulas, or results that are already fitted, singly or as one list. Formulas are fitted
        to the rows of `data` that are complete for all of them.
    data : path, frame or mapping, optional
        For formulas. It may also follow them without its keyword.

    Returns
    -------
    Comparison
        With the F test wherever one regression is nested in its neighbour. Two `Model`s give the
        paired difference of their held-out figures instead.

    Examples
    --------
    >>> both = unioda.compare("PID ~ age", "PID ~ age + selfLR", data="examples/anes96.csv")
    >>> round(both.r2_change, 2), both.p_value < 0.001
    (0.39, True)
    """
    given = [item for one in models for item in (one if isinstance(one, list | tuple) else [one])]
    if (
        data is None
        and given
        and not (isinstance(given[-1], Presentable) or _is_formula(given[-1]))
    ):
        data = given.pop()
    if len(given) < 2:
        raise InputError("compare() needs at least two formulas with their data, or two models.")
    sampling = Sampling(weights, counts, clusters, strata)
    if all(isinstance(model, Presentable) for model in given):
        if data is not None or missing is not None or sampling.given or covariance != "auto":
            raise InputError(
                "Fitted models keep their own data and options. Pass formulas to refit."
            )
        return compare_fitted(given[0], given, threads=threads, progress=progress)
    if data is None or not all(isinstance(model, str) for model in given):
        raise InputError("Give compare() either formulas and their data, or fitted models.")
    return _fit_all(given, data, sampling, missing, covariance, threads, progress)


@functools.singledispatch
def compare_fitted(
    first: object, models: Sequence[Any], *, threads: int | None, progress: bool | None
) -> Any:
    """Compares results of the kind of the `first`. Higher layers register their own kinds."""
    if not all(isinstance(model, Regression) for model in models):
        kinds = " and ".join(dict.fromkeys(type(model).__name__ for model in models))
        raise InputError(f"compare() takes regressions, or models from fit(), and not {kinds}.")
    with running("Least squares", threads, progress) as runner:
        return side_by_side(models, runner)


def _is_formula(value: object) -> bool:
    # A path can hold a tilde too, at its start or in a short Windows name.
    return isinstance(value, str) and "~" in value[1:] and "\\" not in value


@public
def hierarchical(
    outcome: str,
    blocks: Sequence[str | Sequence[str]],
    data: Data,
    *,
    missing: Missing = None,
    weights: Any = None,
    counts: Any = None,
    clusters: Any = None,
    strata: Any = None,
    covariance: str = "auto",
    threads: int | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Enters blocks of predictors in order, and tests what each adds to those before it.

    Parameters
    ----------
    outcome : str
        The outcome's column.
    blocks : list
        Each is part of a formula, such as "age + C(educ)", or a list of column names.

    Returns
    -------
    Comparison
        Its `table("journal")` has every block's coefficients as a paper prints them.

    Examples
    --------
    >>> steps = unioda.hierarchical("PID", ["age + C(educ)", "selfLR"], "examples/anes96.csv")
    >>> steps.tests["df"].to_list()
    [7, 1]
    """
    if not isinstance(outcome, str) or not isinstance(blocks, list | tuple) or not blocks:
        raise InputError("Give the outcome's name and a list of blocks, such as ['a + b', 'c'].")
    left = quote(outcome)
    parts = [_block(block) for block in blocks]
    formulas = [f"{left} ~ {' + '.join(parts[:end]) or 1}" for end in range(len(parts) + 1)]
    sampling = Sampling(weights, counts, clusters, strata)
    return _fit_all(formulas, data, sampling, missing, covariance, threads, progress, first=0)


def _fit_all(
    formulas: Sequence[str],
    data: Data,
    sampling: Sampling,
    missing: Missing,
    covariance: str,
    threads: int | None,
    progress: bool | None,
    first: int = 1,
) -> Comparison:
    check_choice("covariance", covariance, COVARIANCES)
    designs = _on_common_rows(
        [build_design(formula, data, sampling, missing=missing) for formula in formulas]
    )
    with running("Least squares", threads, progress) as runner:
        fit = functools.partial(least_squares, covariance=covariance, runner=runner)
        return side_by_side([fit(design, response(design)) for design in designs], runner, first)


def _block(block: object) -> str:
    if isinstance(block, str):
        return block
    if isinstance(block, list | tuple) and block and all(isinstance(name, str) for name in block):
        return " + ".join(map(quote, block))
    raise InputError(f"A block is text such as 'a + b' or a list of column names, not {block!r}.")


def _on_common_rows(designs: Sequence[Design]) -> list[Design]:
    common = np.bincount(np.concatenate([design.rows for design in designs])) == len(designs)
    if not common.any():
        raise InputError("No row is complete for all the models. Leave out a sparse predictor.")
    shared = []
    for design in designs:
        used = common[design.rows]
        shared.append(design if used.all() else _only(design, used))
    return shared


def _only(design: Design, used: Flags) -> Design:
    """The design with its other rows counted as dropped."""
    part = take_subpopulation(design, used)
    lost = {"another model": design.n - part.n}
    provenance = replace(design.provenance, dropped_by={**design.provenance.dropped_by, **lost})
    return replace(part, dropped=design.dropped + design.n - part.n, provenance=provenance)


def side_by_side(models: Sequence[Regression], runner: _core.Runner, first: int = 1) -> Comparison:
    """`first` is the first model's number. Model 0 is tested against but not shown."""
    tests, notes = [], []
    for pair in itertools.pairwise(enumerate(models, first)):
        (smaller, reduced), (larger, full) = sorted(pair, key=lambda item: item[1].df_model or 0)
        outcome = _why_untested(reduced, full) or _partial_f(reduced, full, runner)
        if isinstance(outcome, str):
            notes.append(f"Models {pair[0][0]} and {pair[1][0]} have no F test: {outcome}")
        else:
            tests.append(plain([smaller, larger, *outcome]))
    if tests and any(fit.selection for fit in models):
        notes.append(
            "Terms were chosen on these rows, so the p-values are unadjusted and too small."
        )
    frame = pl.DataFrame(tests, schema=TESTS, orient="row")
    return Comparison(tuple(models[1 - first :]), frame, tuple(notes))


def _why_untested(one: Regression, other: Regression) -> str | None:
    if not (one.geometry and other.geometry and one.sample and other.sample):
        return "it needs two least-squares fits that hold their rows."
    left, right = one.sample.design, other.sample.design
    pairs: list[Any] = [(left.rows, right.rows), (one.sample.y, other.sample.y)]
    for name in "weights", "counts", "cluster_numbers", "stratum_numbers":
        pairs.append((getattr(left.units, name), getattr(right.units, name)))
    if not all(itertools.starmap(np.array_equal, pairs)):
        return (
            "their rows, sampling or outcomes differ, so compare them by SEE%, not by SEE, PRESS, "
            "AIC or BIC. Given formulas and data, compare() uses the same rows for all."
        )
    return None


def _partial_f(smaller: Regression, full: Regression, runner: _core.Runner) -> str | list[float]:
    """The test is of the directions in the full model that the smaller one lacks."""
    small, large = smaller.held_rows().design, full.held_rows()
    inner, masses = basis(small, smaller, runner), small.units.masses
    if masses is not None:
        inner *= masses[:, None]
    overlap = basis(large.design, full, runner).T @ inner
    if (np.abs(np.sum(overlap**2, axis=0) - 1) > 1e-6).any():
        return "neither is nested in the other. The lower AIC or PRESS is the better."
    added, df = complement(overlap), None
    if not added.size:
        return "they make the same predictions."
    if full.term_dfs is not None:
        reduced = reduce([(large.design, large.y)], runner)
        # A selection factors its rows in another order, which can turn the effects' signs.
        solution = replace(solve(reduced), geometry=full.least_squares_geometry())
        sandwich = Sandwich(reduced, solution, str(full.covariance), [added])
        sandwich.add(large.design, large.y, runner)
        df = max(float(effective_df(reduced, sandwich.sums(runner).effective)[0]), FEWEST_DF)
    return [added.shape[1], full.df_residual or 0, *f_test(full, added, df)]
