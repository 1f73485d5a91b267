"""Least squares in two passes over chunks of rows: one to solve, and one for PRESS and errors."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np

from unioda import _core
from unioda.arrays import Floats
from unioda.checks import check_choice
from unioda.data.columns import Missing
from unioda.data.design import Design, build_design
from unioda.data.frames import Data
from unioda.data.units import Sampling
from unioda.errors import InputError, quoted
from unioda.interface import public
from unioda.regression import hypotheses
from unioda.regression.aliases import Aliases
from unioda.regression.betas import betas
from unioda.regression.linear import PERFECT, Sample
from unioda.regression.plain import defined
from unioda.regression.reduced import Reduced, Solution, category_columns, reduce, solve
from unioda.regression.result import Regression
from unioda.regression.sandwich import (
    COVARIANCES,
    FEWEST_DF,
    Sandwich,
    Sums,
    check_covariance,
    effective_df,
)
from unioda.runtime import running

LONELY = "Strata with only one"


@public
def ols(
    formula: str,
    data: Data,
    *,
    missing: Missing = None,
    weights: Any = None,
    counts: Any = None,
    clusters: Any = None,
    strata: Any = None,
    covariance: str = "auto",
    id: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Regression:
    """Ordinary or weighted least squares, with errors that suit the sampling design.

    Returns
    -------
    Regression

    Examples
    --------
    >>> result = unioda.ols("PID ~ selfLR + age", "examples/anes96.csv")
    >>> result.coefficients["estimate"].round(2).to_list()
    [-1.09, 0.99, -0.01]
    >>> by_place = unioda.ols("PID ~ selfLR + age", "examples/anes96.csv", clusters="popul")
    >>> by_place.covariance, by_place.clusters, by_place.df_residual
    ('CR3', 99, 96)
    """
    check_choice("covariance", covariance, COVARIANCES)
    sampling = Sampling(weights, counts, clusters, strata)
    design = build_design(formula, data, sampling, missing=missing, id=id)
    with running("Least squares", threads, progress) as runner:
        return least_squares(design, response(design), covariance=covariance, runner=runner)


def response(design: Design) -> Floats:
    """The design's outcome as numbers, which must vary."""
    y = np.ascontiguousarray(design.response_floats())
    if y[0] == y[-1] and (y == y[0]).all():
        raise InputError(
            f"{design.spec.response.text} is {y[0]:g} in every complete row, so there is nothing "
            "to predict. Choose an outcome that varies."
        )
    return y


def least_squares(
    design: Design, y: Floats, *, covariance: str = "auto", runner: _core.Runner | None = None
) -> Regression:
    """Both passes over rows that are in memory."""
    runner, chunks = runner or _core.Runner(), [(design, y)]
    fit = finish(reduce(chunks, runner), chunks, covariance, runner)
    return replace(fit, sample=Sample(design, y))


def finish(
    reduced: Reduced,
    chunks: Iterable[tuple[Design, Floats]],
    covariance: str,
    runner: _core.Runner,
    columns: list[int] | None = None,
) -> Regression:
    """The second pass. If the chunks have more terms, `columns` says where the fitted ones are."""
    second = SecondPass(reduced, covariance, columns)
    for design, y in chunks:
        second.add(design, y, runner)
    return second.regression(runner)


class SecondPass:
    """Gathers PRESS and the errors. Copies can take parts of the data, and then be merged."""

    def __init__(self, reduced: Reduced, covariance: str, columns: list[int] | None = None) -> None:
        kind, solution = check_covariance(covariance, reduced.survey is not None), solve(reduced)
        self._reduced, self._slopes = reduced, _slopes(reduced, solution)
        self._fit = fit = replace(describe(reduced, solution), covariance=kind)
        self._counts_units = covariance in ("auto", "CR3")
        self._wide = [term for term in fit.spec.terms if term.width > 1]
        tested = []
        if self._counts_units:
            tested += list(hypotheses.coefficient_directions(fit)[:, :, None])
            tested += [self._slopes, *(hypotheses.term_directions(fit, t) for t in self._wide)]
        self._sandwich = Sandwich(reduced, solution, kind, tested, columns)

    def add(self, design: Design, y: Floats, runner: _core.Runner) -> None:
        self._sandwich.add(design, y, runner)

    def merge(self, other: Self) -> None:
        self._sandwich.merge(other._sandwich)

    def regression(self, runner: _core.Runner) -> Regression:
        fit, reduced, sums = self._fit, self._reduced, self._sandwich.sums(runner)
        geometry = replace(fit.least_squares_geometry(), spread=sums.spread)
        width, rank = len(fit.estimates), len(geometry.kept)
        found: dict[str, Any] = {"geometry": geometry, "std_errors": geometry.std_errors(width)}
        if survey := reduced.survey:
            found |= {"clusters": survey.clusters, "strata": survey.strata}
            found["df_residual"] = max(survey.df + 1 - rank, 0)
            parameters = float(np.trace(sums.spread)) / (fit.see or math.nan) ** 2
            found |= reduced.figures(fit.rss or 0, rank, parameters)
        slopes_df = None
        if self._counts_units:
            dfs = effective_df(reduced, sums.effective)
            # Other cases can check a far value of a number, but nothing checks a rare category.
            is_rare = (dfs < FEWEST_DF)[:rank] & (category_columns(fit.spec) | bool(survey))[
                geometry.kept
            ]
            dfs = np.maximum(dfs, FEWEST_DF)
            own, slopes_df = np.where(is_rare | (fit.see is None), 0, dfs[:rank]), float(dfs[rank])
            found["dfs"] = geometry.by_column(own, width)
            joint = dict(zip((term.name for term in self._wide), dfs[rank + 1 :], strict=True))
            of_terms = [joint.get(term.name, found["dfs"][term.start]) for term in fit.spec.terms]
            found["term_dfs"] = np.array(of_terms, np.float64)
        fit = _with_f_test(replace(fit, **found, **_press(reduced, sums)), self._slopes, slopes_df)
        return replace(fit, notes=(*fit.notes, *_remarks(fit, reduced, sums)))


def classical(reduced: Reduced) -> Regression:
    """The regression with classical errors and no PRESS, which needs no second pass."""
    solution = solve(reduced)
    errors = solution.geometry.std_errors(len(solution.estimates))
    fit = replace(describe(reduced, solution), covariance="classical", std_errors=errors)
    return _with_f_test(fit, _slopes(reduced, solution), None)


def basis(design: Design, regression: Regression, runner: _core.Runner | None = None) -> Floats:
    """Columns that span the kept ones and are orthonormal under the weights times the counts.

    The regression must be least squares on these rows. Equal rows get equal bits.
    """
    geometry = regression.geometry
    if geometry is None:
        raise TypeError("only a least-squares fit has a basis")
    unscaled = replace(geometry, upper=geometry.upper * math.sqrt(geometry.mean_weight))
    return unscaled.coordinates(design.x, runner)


def _slopes(reduced: Reduced, solution: Solution) -> Floats:
    """The directions of the effects, but for that of a constant."""
    geometry = solution.geometry
    if reduced.spec.intercept or not reduced.constant.any():
        return np.eye(len(geometry.kept))[:, int(reduced.spec.intercept) :]
    constant = reduced.constant @ reduced.upper[:, geometry.kept] @ geometry.inverse
    return hypotheses.complement(constant[:, None])


def describe(reduced: Reduced, solution: Solution) -> Regression:
    """The regression without errors, tests or PRESS."""
    spec, geometry, slopes = reduced.spec, solution.geometry, _slopes(reduced, solution)
    rank, explained = len(geometry.kept), np.sum((geometry.effects @ slopes) ** 2)
    tss, aliases = explained + solution.rss, Aliases.of(reduced, geometry.kept)
    with np.errstate(all="ignore"):
        see = np.sqrt(solution.variance)
        standardised = betas(spec, solution.estimates, reduced.means, reduced.sds, not aliases)
        figures = {
            "r": np.sqrt(explained / tss),
            "see": see,
            "see_percent": 100 * see / reduced.y_mean if reduced.y_mean > 1e-9 * see else None,
            "tss": tss,
        }
    known: dict[str, Any] = {name: defined(value) for name, value in figures.items()}
    known |= reduced.figures(solution.rss, rank)
    kept, notes = set(geometry.kept), list(reduced.provenance.notes)
    if slopes.shape[1] == rank:
        notes += ["Without an intercept, R² and F measure the fit against zero, not the mean."]
    if reduced.n == rank:
        notes += ["There are as many coefficients as cases, so errors and tests are undefined."]
    elif solution.rss <= solution.perfect_rss:
        notes += [PERFECT]
    return Regression(
        spec=spec,
        estimates=solution.estimates,
        n=reduced.n,
        dropped=reduced.dropped,
        provenance=reduced.provenance,
        collinear=tuple(name for j, name in enumerate(spec.columns) if j not in kept),
        aliases=aliases,
        std_estimates=standardised,
        df_model=slopes.shape[1],
        df_residual=reduced.n - rank,
        notes=tuple(notes),
        geometry=geometry,
        **known,
    )


def _with_f_test(fit: Regression, slopes: Floats, df: float | None) -> Regression:
    _, f, p_value, df1, df2 = map(defined, hypotheses.f_test(fit, slopes, df))
    return replace(fit, f=f, p_value=p_value, f_df1=df1, f_df2=df2)


def _press(reduced: Reduced, sums: Sums) -> dict[str, Any]:
    cases, tss = reduced.n - sums.unpredicted, float(reduced.squares[-1])
    if not cases:
        return {}
    r2 = 1 - (sums.press / cases) / (tss / reduced.n) if tss else None
    return {"press": sums.press, "r2_press": r2, "see_press": math.sqrt(sums.press / cases)}


def _remarks(fit: Regression, reduced: Reduced, sums: Sums) -> Iterator[str]:
    """What the second pass found that a reader must know."""
    if fit.see is None:
        return
    if count := sums.unpredicted:
        who = "1 case" if count == 1 else f"{count:,} cases"
        why = (
            f"{'has' if count == 1 else 'have'} leverage 1 and cannot be predicted from the others"
        )
        why = "cannot be predicted from the other clusters" if fit.clusters else why
        yield f"{who} {why}. {'There is no PRESS' if count == fit.n else 'PRESS covers the rest'}."
    if reduced.survey and reduced.survey.lonely:
        unit = "cluster" if fit.clusters else "case"
        yield (
            f"{LONELY} {unit}: {reduced.survey.lonely:,}. Each such {unit} is measured from the "
            "mean of the whole sample, which tends to overstate the errors. Merge similar strata."
        )
    yield from _untested(fit)


def design_remarks(fit: Regression) -> list[str]:
    """Those of a fit's notes that concern its errors, which a robust fit may borrow."""
    return [*(note for note in fit.notes if note.startswith(LONELY)), *_untested(fit)]


def _untested(fit: Regression) -> Iterator[str]:
    unit = "cluster" if fit.clusters else "case"
    if fit.covariance == "survey" and not fit.df_residual:
        yield (
            f"There are too few {unit}s for survey tests of this many coefficients. "
            "Use fewer terms, or leave covariance= out."
        )
    elif fit.dfs is not None and (fit.dfs == 0).any():
        names = [fit.spec.columns[column] for column in np.flatnonzero(fit.dfs == 0)]
        yield (
            f"There is no test or interval for {quoted(names, 5)}: too few {unit}s bear on it to "
            "show its variance. Merge any rare categories"
            + ("." if fit.is_complex else ", or assume equal variance with covariance='classical'.")
        )
