"""The candidate terms of a formula, and quick fits of any of them on one set of rows."""

import functools
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from unioda import _core
from unioda.arrays import Floats, Ints, Numbers
from unioda.data.design import Design
from unioda.data.spec import Spec, Term
from unioda.errors import InputError, nearest
from unioda.regression.hypotheses import term_test
from unioda.regression.least_squares import classical, finish
from unioda.regression.linear import Sample
from unioda.regression.plain import defined
from unioda.regression.reduced import Reduced, reduce, solve, term_columns
from unioda.regression.result import Regression
from unioda.regression.sandwich import check_covariance

Terms = tuple[str, ...]
Names = str | Iterable[str] | None


@dataclass(frozen=True)
class Candidates:
    """A formula's terms, divided into those that every model has and those to choose from.

    Selection keeps the hierarchy: a term such as an interaction enters only with its parts.
    """

    spec: Spec
    forced: tuple[str, ...]
    free: tuple[Term, ...]

    @classmethod
    def of(cls, spec: Spec, force: Names = None) -> Self:
        """Divides the terms of `spec` into forced and free ones. The terms named in `force`, and
        the lower-order terms that they need, are forced into every model."""
        named = find_terms(spec, force)
        forced = in_order(spec, set(named).union(*(spec.needs[name] for name in named)))
        return cls(spec, forced, tuple(term for term in spec.terms if term.name not in forced))

    def core(self) -> _core.Selection:
        """Returns the candidates as an object of the Rust core, which runs the searches. The object
        has the positions of the forced columns, and each free term's columns and the free terms
        that it needs."""
        places = {term.name: place for place, term in enumerate(self.free)}
        spans = []
        for term in self.free:
            parts = sorted(places[name] for name in self.spec.needs[term.name] if name in places)
            spans.append((term.start, term.start + term.width, parts, term.categorical))
        return _core.Selection(term_columns(self.spec, self.forced), spans)

    def removable(self, model: Collection[str]) -> list[str]:
        """Returns the names of the terms that may leave `model`, which is a collection of term
        names. Such a term is not forced, and no other term of the model needs it as an interaction
        needs its main effects."""
        needed = {part for name in model for part in self.spec.needs[name]}
        return [term.name for term in self.free if term.name in model and term.name not in needed]

    def addable(self, model: Collection[str]) -> list[str]:
        """Returns the names of the terms that may enter `model`, which is a collection of term
        names. Such a term is not yet in the model, but every term that it needs, such as a main
        effect, is."""
        outside = [term.name for term in self.free if term.name not in model]
        return [name for name in outside if self.spec.needs[name].isdisjoint(outside)]

    def names(self, chosen: Iterable[int]) -> tuple[str, ...]:
        """The names of a model's terms in the formula's order: the forced terms, and the free ones
        at the positions that the core has `chosen`."""
        return in_order(self.spec, {*self.forced, *(self.free[place].name for place in chosen)})


def find_terms(spec: Spec, names: Names) -> list[str]:
    """The formula's spelling of each term that the user named.

    The user may order an interaction's factors in any way, or name a term by its variables alone.
    """
    if names is None:
        return []
    given = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    return [_find_term(spec, name) for name in given]


def _find_term(spec: Spec, name: object) -> str:
    def key(parts: Iterable[str]) -> list[str]:
        return sorted(part.replace(" ", "").replace("`", "") for part in parts)

    known = [term.name for term in spec.terms]
    if isinstance(name, str):
        if name in known:
            return name
        wanted = key(name.split(":"))
        by_factors = [t for t in spec.terms if key(f.name for f in t.factors) == wanted]
        by_columns = [t for t in spec.terms if key(t.variables) == wanted]
        for matches in by_factors, by_columns:
            if len(matches) == 1:
                return matches[0].name
    raise InputError(f"There is no candidate term {name!r}. {nearest(name, known)}")


def in_order(spec: Spec, names: Collection[str]) -> Terms:
    """The given term names, in the order in which the formula has them."""
    return tuple(term.name for term in spec.terms if term.name in names)


class SandwichRows(NamedTuple):
    """The rows and the sampling design from which the Rust core tests terms during selection, with
    the same sandwich standard errors as `ols`. The core reads these fields by name."""

    covariance: str
    x: Floats
    y: Floats
    shift: list[float]
    weights: Floats | None
    counts: Floats | None
    clusters: Numbers | None
    strata: Numbers | None
    sizes: list[float] | None
    """The number of sampling units in each stratum, counting those whose rows were dropped."""


@dataclass(frozen=True, eq=False)
class Pool:
    """Fits least squares to any subset of a formula's candidate terms, always on the same rows.

    The rows are reduced to a triangular factor once. Each fit's estimates come from that factor,
    and only sandwich errors need another pass over the rows.
    """

    design: Design
    y: Floats
    reduced: Reduced
    covariance: str
    runner: _core.Runner
    _fits: dict[frozenset[str], Regression] = field(default_factory=dict)

    @classmethod
    def of(cls, design: Design, y: Floats, covariance: str, runner: _core.Runner) -> Self:
        check_covariance(covariance, design.units.is_complex)
        return cls(design, y, reduce([(design, y)], runner), covariance, runner)

    @functools.cached_property
    def for_core(self) -> tuple[Floats, list[float], int, float]:
        """The summary of the rows that the Rust core's searches take: the triangular QR factor, the
        norm of each design column, the number of cases, and the residual sum of squares below which
        a fit counts as perfect."""
        reduced = self.reduced
        return reduced.upper, reduced.norms[:-1].tolist(), reduced.n, solve(reduced).perfect_rss

    @functools.cached_property
    def sandwich_rows(self) -> SandwichRows | None:
        """The rows for the core's sandwich tests of terms, or None if the tests are classical."""
        if self.covariance == "classical":
            return None
        reduced = self.reduced
        units = self.design.units
        clusters = strata = None
        sizes = [float(reduced.n + reduced.dropped)]
        if survey := reduced.survey:
            groups = survey.numbers(units)
            clusters = groups if survey.clusters else None
            strata = survey.stratum_numbers[groups] if survey.strata else None
            sizes = survey.sizes.tolist()
        return SandwichRows(
            self.covariance,
            self.design.x,
            self.y,
            reduced.shift.tolist(),
            None if units.weights is None else units.weights / reduced.mean_weight,
            None if units.counts is None else units.counts.astype(np.float64),
            clusters,
            strata,
            sizes,
        )

    @functools.cached_property
    def tests_by_design(self) -> bool:
        """Whether terms are tested with sandwich standard errors, which take a pass over the rows
        for each model. Classical tests are used instead if `covariance` asks for them or the fit is
        perfect."""
        if self.covariance == "classical":
            return False
        # The errors of a perfect fit are only rounding, which the classical walk allows for.
        solution = solve(self.reduced)
        return not (solution.variance >= 0 and solution.rss <= solution.perfect_rss)

    def fit(self, names: Collection[str]) -> Regression:
        """Returns the regression on the named terms, with the pool's kind of standard errors. The
        result is cached, and holds no rows of data."""
        if (key := frozenset(names)) not in self._fits:
            reduced = self.reduced.select(names, self.runner)
            columns = term_columns(self.design.spec, names)
            chunks = [(self.design, self.y)]
            self._fits[key] = finish(reduced, chunks, self.covariance, self.runner, columns)
        return self._fits[key]

    def trial_fit(self, names: Collection[str]) -> Regression:
        """Returns the regression on the named terms, with the standard errors that selection uses
        to test terms: sandwich errors if `tests_by_design`, and otherwise classical ones."""
        if self.tests_by_design:
            return self.fit(names)
        return classical(self.reduced.select(names, self.runner))

    def p_value(self, names: Collection[str], name: str) -> float:
        """The p-value of the term `name` in the model `names`, or 1 if it cannot be tested."""
        if self.tests_by_design:
            p_value = self.test(names, name)[2]
            return 1.0 if math.isnan(p_value) else p_value
        full = solve(self.reduced.select(names, self.runner))
        smaller = solve(self.reduced.select({*names} - {name}, self.runner))
        df = len(full.geometry.kept) - len(smaller.geometry.kept)
        if not df or math.isnan(full.variance):
            return 1.0
        f = (smaller.rss - full.rss) / df / max(full.variance, 1e-300)
        return _core.f_tail(f, df, self.reduced.n - len(full.geometry.kept))

    def test(self, names: Collection[str], name: str) -> tuple[int, float, float]:
        """The degrees of freedom, F and p-value of the term `name` in the model `names`."""
        fit = self.fit(names)
        df, tested = term_test(fit, fit.spec.terms[fit.terms.index(name)])
        return df, tested.f, tested.p_value

    def chosen(self, names: Terms, how: str, reselect: Callable[[Ints], Design]) -> Regression:
        """Returns the final regression of a selection, on the terms `names`, with its rows
        attached.

        `how` names the method of selection. `reselect` takes the number of cases to use from each
        row, repeats the selection on that subsample, and returns the design of the model that it
        then chooses. Checks of stability call `reselect`.
        """
        sample = Sample(self.design.select(names), self.y, reselect, self.design.x)
        return replace(self.fit(names), selection=how, sample=sample)

    def repeating(self, choose: Callable[["Pool"], Terms]) -> Callable[[Ints], Design]:
        """Returns a picklable function that repeats the selection `choose` on a subsample.

        The function takes the number of cases to use from each row, and returns the design of all
        the rows under the terms that were chosen.
        """
        return functools.partial(_reselect, Sample(self.design, self.y), self.covariance, choose)

    def criteria(self, models: Sequence[Collection[str]]) -> pl.DataFrame:
        """A frame with each model's measures of fit, such as AIC, PRESS and Mallows's Cp.

        Cp takes its error variance from the model of all the terms.
        """
        reduced = self.reduced
        spec = self.design.spec
        variance = solve(reduced).variance or math.nan
        chosen = [[term for term in spec.terms if term.name in names] for names in map(set, models)]
        first = [0] if spec.intercept else []
        columns = [first + [at for term in terms for at in term.columns] for terms in chosen]
        fits = _core.qr_submodels(self.runner, reduced, self.design, self.y, columns)
        rows = []
        for terms, (rss, rank, press) in zip(chosen, fits, strict=True):
            names = [term.name for term in terms]
            row: dict[str, Any] = {
                "size": len(names),
                "terms": names,
                "formula": spec.formula_of(names),
            }
            parameters = rank
            if spec.intercept and not self.design.units.is_complex:
                row |= reduced.figures(rss, rank) | {"press": press, "df": rank - 1}
            else:
                # The design's penalties, and whether a constant is fitted, need the whole fit.
                fit = self.fit(names)
                row |= {name: getattr(fit, name) for name in FIGURES} | {"df": fit.df_model}
                if self.design.units.is_complex:
                    parameters = np.trace(fit.least_squares_geometry().spread) / variance
            rows.append(row | {"cp": defined(rss / variance + 2 * parameters - reduced.n)})
        return pl.DataFrame({name: [row.get(name) for row in rows] for name in CRITERIA}, CRITERIA)


def _reselect(
    sample: Sample, covariance: str, choose: Callable[[Pool], Terms], counts: Ints
) -> Design:
    part = sample.part(counts)
    return sample.design.select(choose(Pool.of(part.design, part.y, covariance, _core.Runner())))


FIGURES = ("rss", "aic", "bic", "r2", "adjusted_r2", "press")
CRITERIA: dict[str, Any] = {
    "size": pl.Int64,
    "terms": pl.List(pl.String),
    **dict.fromkeys(["rss", "cp", "aic", "bic", "r2", "adjusted_r2", "press"], pl.Float64),
    "df": pl.Int64,
    "formula": pl.String,
}
