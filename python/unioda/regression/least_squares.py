"""Least squares in two passes over chunks of rows.

The first pass, in `reduced`, gives the coefficients. The second, built on `sandwich`, gives PRESS
and errors that suit the sampling design. This module runs the two and builds the `Regression`.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from unioda import _core
from unioda.arrays import Floats
from unioda.checks import check_choice
from unioda.data.design import Design, build_design
from unioda.data.frames import Data
from unioda.data.units import Sampling
from unioda.errors import InputError, quoted
from unioda.interface import from_options, public
from unioda.options import RegressionOptions
from unioda.regression import sandwich
from unioda.regression.betas import product_betas
from unioda.regression.hypotheses import coefficient_directions, f_test, term_directions
from unioda.regression.linear import PERFECT, Sample, category_columns
from unioda.regression.plain import defined
from unioda.regression.reduced import Reduced, Solution, reduce, solve
from unioda.regression.result import Regression
from unioda.regression.survey import Survey
from unioda.runtime import running

LONELY = "Strata with only one"
"""The opening words of the note that warns of strata with a single sampling unit. `design_remarks`
recognises the note by these words."""


@public
def ols(
    formula: str, data: Data, *, id: Any = None, **options: Unpack[RegressionOptions]
) -> Regression:
    """Fits a linear regression by ordinary or weighted least squares.

    The standard errors and tests allow for any weights, clusters and strata.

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
    covariance = check_choice("covariance", options["covariance"], sandwich.COVARIANCES)
    sampling = from_options(Sampling, options)
    design = build_design(formula, data, sampling, missing=options["missing"], id=id)
    with running("Least squares", options["threads"], options["progress"]) as runner:
        return least_squares(design, response(design), covariance=covariance, runner=runner)


def response(design: Design) -> Floats:
    """Returns the design's outcome as an array of numbers, and refuses an outcome that is
    constant."""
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
    """Fits `y` to a design that is in memory, and keeps the rows in the result."""
    runner = runner or _core.Runner()
    chunks = [(design, y)]
    fit = finish(reduce(chunks, runner), chunks, covariance, runner)
    return replace(fit, sample=Sample(design, y))


def finish(
    reduced: Reduced,
    chunks: Iterable[tuple[Design, Floats]],
    covariance: str,
    runner: _core.Runner,
    columns: list[int] | None = None,
) -> Regression:
    """Returns the finished regression, after a second pass over the rows for its standard errors
    and PRESS (the sum of squared leave-one-out errors).

    `reduced` is the first pass's summary of the same `chunks`. If the chunks have more terms than
    `reduced`, `columns` gives the positions of the fitted columns in the chunks' design matrices.
    """
    second = SecondPass(reduced, covariance, columns)
    for design, y in chunks:
        second.add(design, y, runner)
    return second.regression(runner)


class SecondPass(sandwich.Sandwich):
    """The second pass of least squares over the rows, which gathers the covariance for every test
    that a regression reports and then builds the `Regression`.

    Under the default covariance, degrees of freedom are measured for each coefficient, then for all
    the slopes together, and then for each term that has several columns.
    """

    def __init__(self, reduced: Reduced, covariance: str, columns: list[int] | None = None) -> None:
        kind = sandwich.check_covariance(covariance, reduced.survey is not None)
        solution = solve(reduced)
        self._fit = fit = replace(describe(reduced, solution), covariance=kind)
        hypotheses = []
        if covariance in ("auto", "CR3"):
            wide = [term for term in fit.spec.terms if term.width > 1]
            hypotheses += list(coefficient_directions(solution.geometry)[:, :, None])
            hypotheses.append(solution.slopes)
            hypotheses += [term_directions(fit, term) for term in wide]
        super().__init__(reduced, solution, kind, hypotheses, columns)

    def regression(self, runner: _core.Runner) -> Regression:
        """The finished regression, once every row has been added."""
        fit = self._fit
        sums = self.sums(runner)
        geometry = replace(self.solution.geometry, spread=sums.spread)
        width = len(fit.estimates)
        rank = len(geometry.kept)
        figures: dict[str, Any] = {"geometry": geometry, "std_errors": geometry.std_errors(width)}
        if survey := self.reduced.survey:
            figures |= {"clusters": survey.clusters, "strata": survey.strata}
            figures["df_residual"] = max(survey.df + 1 - rank, 0)
            parameters = float(np.trace(sums.spread)) / (fit.see or math.nan) ** 2
            figures |= self.reduced.figures(fit.rss or 0, rank, parameters)
        if cases := fit.n - sums.unpredicted:
            tss = float(self.reduced.squares[-1])
            figures |= {"press": sums.press, "see_press": math.sqrt(sums.press / cases)}
            figures["r2_press"] = 1 - (sums.press / cases) / (tss / fit.n) if tss else None
        slopes_df = None
        if len(sums.dfs):
            # Other cases can check a far value of a number, but nothing checks a rare category.
            can_be_rare = (category_columns(fit.spec) | bool(survey))[geometry.kept]
            is_untested = can_be_rare & (sums.dfs[:rank] < sandwich.FEWEST_DF) | (fit.see is None)
            dfs = np.maximum(sums.dfs, sandwich.FEWEST_DF)
            figures["dfs"] = geometry.by_column(np.where(is_untested, 0, dfs[:rank]), width)
            slopes_df = float(dfs[rank])
            figures["term_dfs"] = figures["dfs"][[term.start for term in fit.spec.terms]]
            figures["term_dfs"][[term.width > 1 for term in fit.spec.terms]] = dfs[rank + 1 :]
        fit = _with_f_test(replace(fit, **figures), self.solution.slopes, slopes_df)
        return replace(fit, notes=(*fit.notes, *_remarks(fit, survey, sums.unpredicted)))


def classical(reduced: Reduced) -> Regression:
    """Returns a regression from the first pass's summary alone, without reading the rows again. The
    regression has classical standard errors, and no leave-one-out figures such as PRESS."""
    solution = solve(reduced)
    errors = solution.geometry.std_errors(len(solution.estimates))
    fit = replace(describe(reduced, solution), covariance="classical", std_errors=errors)
    return _with_f_test(fit, solution.slopes, None)


def basis(design: Design, regression: Regression, runner: _core.Runner | None = None) -> Floats:
    """Returns a matrix whose columns span the design columns that a fit kept, and are orthonormal
    when each row is weighted by its weight times its count.

    `regression` must be a least-squares fit to the rows of `design`. Equal rows get exactly equal
    values.
    """
    geometry = regression.least_squares_geometry()
    unscaled = replace(geometry, upper=geometry.upper * math.sqrt(geometry.mean_weight))
    return unscaled.coordinates(design.x, runner)


def describe(reduced: Reduced, solution: Solution) -> Regression:
    """Builds an unfinished `Regression` with the coefficients, R² and notes that the first pass
    over the rows determines. Standard errors, tests and PRESS are left for the caller to add."""
    spec = reduced.spec
    geometry = solution.geometry
    rank = len(geometry.kept)
    aliases = reduced.aliases(geometry.kept) if rank < len(spec.columns) else None
    explained = np.sum((geometry.effects @ solution.slopes) ** 2)
    is_plain = all([f.expression.kind for f in term.factors] == ["column"] for term in spec.terms)
    with np.errstate(all="ignore"):
        slopes = solution.estimates[1:] * reduced.sds[1:-1] / reduced.sds[-1]
        betas = np.append(np.nan, slopes) if spec.intercept else None
        if betas is not None and not is_plain:
            betas = product_betas(reduced, solution.estimates, betas, is_collinear=bool(aliases))
        see = np.sqrt(solution.variance)
        tss = explained + solution.rss
        percent = 100 * see / reduced.y_mean if reduced.y_mean > 1e-9 * see else None
        r = np.sqrt(explained / tss)
    figures: dict[str, Any] = reduced.figures(solution.rss, rank)
    notes = list(reduced.provenance.notes)
    if solution.slopes.shape[1] == rank:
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
        collinear=tuple(np.delete(np.array(spec.columns, dtype=object), geometry.kept)),
        aliases=aliases,
        std_estimates=betas,
        df_model=solution.slopes.shape[1],
        df_residual=reduced.n - rank,
        notes=tuple(notes),
        geometry=geometry,
        r=defined(r),
        see=defined(see),
        see_percent=defined(percent),
        tss=defined(tss),
        **figures,
    )


def _with_f_test(fit: Regression, slopes: Floats, df: float | None) -> Regression:
    """Returns a copy of the regression with its overall F test, that every slope is zero, filled
    in. `slopes` and `df` are the hypothesis and the effective degrees of freedom for
    `hypotheses.f_test`."""
    _, f, p_value, df1, df2 = map(defined, f_test(fit, slopes, df))
    return replace(fit, f=f, p_value=p_value, f_df1=df1, f_df2=df2)


def _remarks(fit: Regression, survey: Survey | None, unpredicted: int) -> Iterator[str]:
    """Yields a regression's warnings about doubtful standard errors, and about the `unpredicted`
    cases that have no leave-one-out prediction and so are missing from PRESS."""
    if fit.see is None:
        return
    if unpredicted:
        who = "1 case" if unpredicted == 1 else f"{unpredicted:,} cases"
        verb = "has" if unpredicted == 1 else "have"
        why = f"{verb} leverage 1 and cannot be predicted from the others"
        if fit.clusters:
            why = "cannot be predicted from the other clusters"
        rest = "is undefined" if unpredicted == fit.n else "covers the rest"
        yield f"{who} {why}. The regression's leave-out error (PRESS) {rest}."
    if survey and survey.lonely:
        unit = "cluster" if fit.clusters else "case"
        yield (
            f"{LONELY} {unit}: {survey.lonely:,}. Each such {unit} is measured from the "
            "mean of the whole sample, which tends to overstate the errors. Merge similar strata."
        )
    yield from _untested(fit)


def design_remarks(fit: Regression) -> list[str]:
    """Returns the notes of a fit that warn about its standard errors: strata with one sampling
    unit, and coefficients that cannot be tested. A robust fit copies these notes from least
    squares."""
    return [*(note for note in fit.notes if note.startswith(LONELY)), *_untested(fit)]


def _untested(fit: Regression) -> Iterator[str]:
    """Yields a warning if some coefficients have no test because too few cases or clusters bear on
    them. Otherwise it yields nothing."""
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
