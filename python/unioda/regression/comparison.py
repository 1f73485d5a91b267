"""Models side by side, with the partial F test wherever one is nested in its neighbour."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Unpack, overload

import numpy as np
import polars as pl

from unioda import _core
from unioda.checks import check_choice
from unioda.data.design import Design, build_design
from unioda.data.formula import quote
from unioda.data.frames import Data
from unioda.data.units import Sampling
from unioda.errors import InputError
from unioda.interface import from_options, public
from unioda.options import RegressionOptions, RunOptions
from unioda.presentable import Presentable
from unioda.regression import sandwich
from unioda.regression.hypotheses import F_COLUMNS, complement, f_test
from unioda.regression.least_squares import basis, least_squares, response
from unioda.regression.linear import rows_of
from unioda.regression.plain import plain, plain_fields
from unioda.regression.reduced import reduce, solve
from unioda.regression.result import Regression
from unioda.regression.survey import take_subpopulation
from unioda.runtime import running

if TYPE_CHECKING:
    from unioda.analyses.comparing import ModelComparison, Result

_FIGURES = ("r", "r2", "adjusted_r2", "see", "see_percent", "press", "r2_press", "aic", "bic")
FITS: dict[str, Any] = {"formula": pl.String, "n": pl.Int64, "df_model": pl.Int64}
FITS |= dict.fromkeys(_FIGURES, pl.Float64)
TESTS = dict.fromkeys(["reduced", "full", "df", "df_residual"], pl.Int64) | F_COLUMNS


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Presentable):
    """Several regressions side by side, with F tests between neighbours that are nested.

    The models are numbered from 1.

    Attributes
    ----------
    models : tuple of Regression
    fits, coefficients : polars.DataFrame
        The models' measures of fit and their estimates, side by side.
    tests : polars.DataFrame
        The F test of each nested pair of neighbours. Model 0 has no predictors.
    f, p_value, r2_change : float
        The figures of the last row of `tests`, or None if there is no test.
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
        """A table with one row for each model, which holds its formula and its measures of fit,
        such as R² and AIC."""
        rows = [[getattr(fit, name) for name in FITS] for fit in self.models]
        numbers = pl.Series("model", range(1, len(rows) + 1), pl.Int64)
        return pl.DataFrame(rows, schema=FITS, orient="row").insert_column(0, numbers)

    @property
    def coefficients(self) -> pl.DataFrame:
        """One row for each term and one column of estimates for each model."""
        estimates = [dict(fit.coefficients["term", "estimate"].rows()) for fit in self.models]
        terms = list(dict.fromkeys(itertools.chain(*estimates)))
        columns = [
            pl.Series(f"model_{number}", [by_term.get(term) for term in terms], pl.Float64)
            for number, by_term in enumerate(estimates, 1)
        ]
        return pl.DataFrame([pl.Series("term", terms, pl.String), *columns])

    def _last(self, name: str) -> float | None:
        """One figure of the last F test, or None if there is no test."""
        return self.tests[name][-1] if len(self.tests) else None

    f = property(lambda self: self._last("f"))
    p_value = property(lambda self: self._last("p_value"))
    r2_change = property(lambda self: self._last("r2_change"))

    def to_dict(self) -> dict[str, Any]:
        return plain_fields(self, "fits", "tests", "coefficients", "notes")


@overload
def compare(
    *models: "Result | Sequence[Result]", **options: Unpack[RunOptions]
) -> "ModelComparison": ...
@overload
def compare(
    *models: Regression | Sequence[Regression | str] | Data,
    data: Data | None = None,
    **options: Unpack[RegressionOptions],
) -> Comparison: ...
@public
def compare(
    *models: Any, data: Data | None = None, **options: Unpack[RegressionOptions]
) -> "Comparison | ModelComparison":
    """Puts models side by side, and tests the difference between neighbours.

    Parameters
    ----------
    *models : str, Regression, Analysis or Performance
        Formulas, or results that are already fitted, singly or as one list. Formulas are fitted
        to the rows of `data` that are complete for all of them.
    data : path, frame or mapping, optional
        For formulas. It may also follow them without its keyword.

    Returns
    -------
    Comparison
        With the F test wherever one regression is nested in its neighbour. Two results of `fit`,
        `oda`, `tree` or `evaluate`, in any mix, give a `ModelComparison` instead: the paired
        difference of their held-out figures and of their AUCs.

    Examples
    --------
    >>> both = unioda.compare("PID ~ age", "PID ~ age + selfLR", data="examples/anes96.csv")
    >>> round(both.r2_change, 2), both.p_value < 0.001
    (0.39, True)
    """
    given: list[Any] = []
    for argument in models:
        given += argument if isinstance(argument, list | tuple) else [argument]
    if data is None and given and not _is_model(given[-1]):
        data = given.pop()
    if len(given) < 2:
        raise InputError("compare() needs at least two formulas with their data, or two models.")
    if all(isinstance(model, Presentable) for model in given):
        has_rows = data is not None or options["missing"] is not None
        if has_rows or from_options(Sampling, options).given or options["covariance"] != "auto":
            raise InputError(
                "Fitted models keep their own data and options. Pass formulas to refit."
            )
        return compare_fitted(
            given[0], given, threads=options["threads"], progress=options["progress"]
        )
    if data is None or not all(isinstance(model, str) for model in given):
        raise InputError("Give compare() either formulas and their data, or fitted models.")
    return _fit_all(given, data, options)


@functools.singledispatch
def compare_fitted(
    first: object, models: Sequence[Any], *, threads: int | None, progress: bool | None
) -> "Comparison | ModelComparison":
    """Does the work of `compare` for models that are already fitted.

    The function dispatches on the type of `first`, which is the first of `models`. This default
    compares regressions, and `unioda.analyses` registers a version for what classifies.
    """
    if not all(isinstance(model, Regression) for model in models):
        kinds = " and ".join(dict.fromkeys(type(model).__name__ for model in models))
        raise InputError(f"compare() takes regressions, or models from fit(), and not {kinds}.")
    with running("Least squares", threads, progress) as runner:
        return side_by_side(models, runner)


def _is_model(value: object) -> bool:
    """Whether an argument of `compare` is a formula or a fitted result, and so not the data."""
    # A path can hold a tilde too, at its start or in a short Windows name.
    is_formula = isinstance(value, str) and "~" in value[1:] and "\\" not in value
    return is_formula or isinstance(value, Presentable)


@public
def hierarchical(
    outcome: str,
    blocks: Sequence[str | Sequence[str]],
    data: Data,
    **options: Unpack[RegressionOptions],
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
    return _fit_all(formulas, data, options, first=0)


def _fit_all(
    formulas: Sequence[str], data: Data, options: RegressionOptions, first: int = 1
) -> Comparison:
    """Fits the formulas to the rows that are complete for all of them, and compares the fits.
    `first` is the number given to the first model, as in `side_by_side`."""
    covariance = check_choice("covariance", options["covariance"], sandwich.COVARIANCES)
    sampling = from_options(Sampling, options)
    designs = _on_common_rows(
        [build_design(formula, data, sampling, missing=options["missing"]) for formula in formulas]
    )
    with running("Least squares", options["threads"], options["progress"]) as runner:
        fit = functools.partial(least_squares, covariance=covariance, runner=runner)
        return side_by_side([fit(design, response(design)) for design in designs], runner, first)


def _block(block: object) -> str:
    """Returns one of the `blocks` of `hierarchical`, which is text or a list of column names, as
    formula text such as "a + b"."""
    if isinstance(block, str):
        return block
    if isinstance(block, list | tuple) and block and all(isinstance(name, str) for name in block):
        return " + ".join(map(quote, block))
    raise InputError(f"A block is text such as 'a + b' or a list of column names, not {block!r}.")


def _on_common_rows(designs: Sequence[Design]) -> list[Design]:
    """Returns the designs cut down to the rows of data that all of them have. The rows that a
    design loses are added to its count of dropped cases."""
    common = np.bincount(np.concatenate([design.rows for design in designs])) == len(designs)
    if not common.any():
        raise InputError("No row is complete for all the models. Leave out a sparse predictor.")
    shared = []
    for design in designs:
        used = common[design.rows]
        part = design if used.all() else take_subpopulation(design, used)
        if lost := design.n - part.n:
            dropped_by = {**design.provenance.dropped_by, "another model": lost}
            provenance = replace(design.provenance, dropped_by=dropped_by)
            part = replace(part, dropped=design.dropped + lost, provenance=provenance)
        shared.append(part)
    return shared


def side_by_side(models: Sequence[Regression], runner: _core.Runner, first: int = 1) -> Comparison:
    """Compares fitted regressions, with an F test of each pair of neighbours that allows one.

    `first` is the number of the first model. If it is 0, that model is the baseline of the first
    test, but is left out of the result's `models`.
    """
    tests = []
    notes = []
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


def _why_untested(smaller: Regression, full: Regression) -> str | None:
    """Returns the reason why no F test can compare two regressions, as the end of a sentence. The
    result is None if both are least-squares fits to the same rows, outcome and sampling design."""
    if not (smaller.geometry and full.geometry and smaller.sample and full.sample):
        return "it needs two least-squares fits that hold their rows."
    left, right = smaller.sample.design, full.sample.design
    pairs: list[Any] = [(left.rows, right.rows), (smaller.sample.y, full.sample.y)]
    for name in "weights", "counts", "cluster_numbers", "stratum_numbers":
        pairs.append((getattr(left.units, name), getattr(right.units, name)))
    if not all(itertools.starmap(np.array_equal, pairs)):
        return (
            "their rows, sampling or outcomes differ, so compare them by SEE%, not by SEE, PRESS, "
            "AIC or BIC. Given formulas and data, compare() uses the same rows for all."
        )
    return None


def _partial_f(smaller: Regression, full: Regression, runner: _core.Runner) -> str | list[float]:
    """Runs the F test of what the `full` regression adds to the `smaller`.

    Returns the numerator and residual degrees of freedom followed by the fields of an `FTest`, or
    else text that says why there is no test. The hypothesis is that the full model's fit is zero in
    the directions that the smaller model cannot fit. The models therefore need no common terms, and
    a line is recognised as nested in a set of categories.
    """
    large = rows_of(full)
    inner = basis(rows_of(smaller).design, smaller, runner)
    if (masses := large.design.units.masses) is not None:
        inner *= masses[:, None]
    overlap = basis(large.design, full, runner).T @ inner
    if (np.abs(np.sum(overlap**2, axis=0) - 1) > 1e-6).any():
        return "neither is nested in the other. The lower AIC or PRESS is the better."
    added = complement(overlap)
    if not added.size:
        return "they make the same predictions."
    df = None
    if full.term_dfs is not None:
        reduced = reduce([(large.design, large.y)], runner)
        # A selection factors its rows in another order, which can turn the effects' signs.
        solution = solve(reduced)._replace(geometry=full.least_squares_geometry())
        second_pass = sandwich.Sandwich(reduced, solution, str(full.covariance), [added])
        second_pass.add(large.design, large.y, runner)
        df = max(float(second_pass.sums(runner).dfs[0]), sandwich.FEWEST_DF)
    return [added.shape[1], full.df_residual or 0, *f_test(full, added, df)]
