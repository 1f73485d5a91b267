"""Models side by side, with the partial F test wherever one is nested in its neighbour."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from unioda import _core
from unioda.checks import check_choice
from unioda.data.columns import Missing
from unioda.data.design import Design, build_design
from unioda.data.formula import quote
from unioda.data.frames import Data
from unioda.data.units import Sampling
from unioda.errors import InputError
from unioda.interface import public
from unioda.presentable import Presentable
from unioda.regression.geometry import plain
from unioda.regression.least_squares import COVARIANCES, basis, least_squares, response
from unioda.regression.reduced import row_weights
from unioda.regression.result import Regression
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
    **dict.fromkeys(["r2_change", "f", "p_value"], pl.Float64),
}


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Presentable):
    """Several regressions, numbered from 1."""

    models: tuple[Regression, ...]
    tests: pl.DataFrame
    """The partial F test of each nested pair of neighbours. Model 0 has no predictors."""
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
        frames = {name: getattr(self, name) for name in ("fits", "tests", "coefficients")}
        lists = {name: plain(frame.to_dicts()) for name, frame in frames.items()}
        return lists | {"notes": list(self.notes)}


def _estimates(fit: Regression) -> tuple[pl.Series, pl.Series]:
    return fit.coefficients["term"], fit.coefficients["estimate"]


@public
def compare(
    *models: Any,
    data: Data | None = None,
    missing: Missing = None,
    weights: Any = None,
    counts: Any = None,
    covariance: str = "auto",
    threads: int | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Compares formulas, fitted to the rows of `data` that are complete for all, or fitted models.

    The models come singly or as one list. The data may follow them without its keyword.
    """
    check_choice("covariance", covariance, COVARIANCES)
    given = [item for one in models for item in (one if isinstance(one, list | tuple) else [one])]
    if (
        data is None
        and given
        and not isinstance(given[-1], Regression)
        and not _is_formula(given[-1])
    ):
        data = given.pop()
    if len(given) < 2:
        raise InputError(
            "compare() needs at least two formulas with their data, or two regressions."
        )
    if all(isinstance(model, Regression) for model in given):
        if (
            any(option is not None for option in (data, missing, weights, counts))
            or covariance != "auto"
        ):
            raise InputError(
                "Fitted models keep their own data and options. Pass formulas to refit."
            )
        return side_by_side(given)
    if data is None or not all(isinstance(model, str) for model in given):
        raise InputError("Give compare() either formulas and their data, or fitted regressions.")
    sampling = Sampling(weights, counts)
    designs = _on_common_rows(
        [build_design(formula, data, sampling, missing=missing) for formula in given]
    )
    with running("Least squares", threads, progress) as runner:
        fit = functools.partial(least_squares, covariance=covariance, runner=runner)
        return side_by_side([fit(design, response(design)) for design in designs])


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
    covariance: str = "auto",
    threads: int | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Enters blocks of predictors in order, and tests what each adds to those before it.

    A block is part of a formula, such as "age + C(educ)", or a list of column names.
    """
    if not isinstance(outcome, str) or not isinstance(blocks, list | tuple) or not blocks:
        raise InputError("Give the outcome's name and a list of blocks, such as ['a + b', 'c'].")
    left = quote(outcome)
    parts = [_block(block) for block in blocks]
    formulas = [f"{left} ~ {' + '.join(parts[:end]) or 1}" for end in range(len(parts) + 1)]
    whole = compare(
        formulas,
        data=data,
        missing=missing,
        weights=weights,
        counts=counts,
        covariance=covariance,
        threads=threads,
        progress=progress,
    )
    return side_by_side(whole.models, first=0)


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
        part = design if used.all() else design.take(used)
        shared.append(replace(part, dropped=design.dropped + design.n - part.n))
    return shared


def side_by_side(models: Sequence[Regression], first: int = 1) -> Comparison:
    """`first` is the first model's number. Model 0 is tested against but not shown."""
    tests, notes = [], []
    for pair in itertools.pairwise(enumerate(models, first)):
        (smaller, reduced), (larger, full) = sorted(pair, key=lambda item: item[1].df_model or 0)
        outcome = _why_untested(reduced, full) or _partial_f(reduced, full)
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
    parts = [(left.rows, right.rows), (left.weights, right.weights), (left.counts, right.counts)]
    pairs: list[Any] = [*parts, (one.sample.y, other.sample.y)]
    if not all(itertools.starmap(np.array_equal, pairs)):
        return (
            "their rows, weights or outcomes differ, so compare them by SEE%, not by SEE, PRESS, "
            "AIC or BIC. Given formulas and data, compare() uses the same rows for all."
        )
    return None


def _partial_f(reduced: Regression, full: Regression) -> str | tuple[int, int, float, float, float]:
    """The test is of the directions in the full model that the reduced one lacks."""
    (small, _), (large, geometry) = reduced.fitted_rows(), full.fitted_rows()
    inner, weights = basis(small.design, reduced), row_weights(small.design)
    if weights is not None:
        inner *= weights[:, None]
    overlap = basis(large.design, full).T @ inner
    if (np.abs(np.sum(overlap**2, axis=0) - 1) > 1e-6).any():
        return "neither is nested in the other. The lower AIC or PRESS is the better."
    added = np.linalg.qr(overlap, mode="complete").Q[:, overlap.shape[1] :]
    df, df_residual = added.shape[1], full.df_residual or 0
    if not df:
        return "they make the same predictions."
    f, gain = geometry.wald_along(added), float(np.sum((geometry.effects @ added) ** 2))
    return df, df_residual, gain / (full.tss or math.nan), f, _core.f_tail(f, df, df_residual)
