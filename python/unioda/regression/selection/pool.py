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
from unioda.regression.reduced import Reduced, reduce, solve, term_columns
from unioda.regression.result import Regression
from unioda.regression.sandwich import check_covariance

Terms = tuple[str, ...]
Names = str | Iterable[str] | None


@dataclass(frozen=True)
class Candidates:
    """The terms that every model has, and those to choose from."""

    spec: Spec
    forced: tuple[str, ...]
    free: tuple[Term, ...]

    @classmethod
    def of(cls, spec: Spec, force: Names = None) -> Self:
        forced = with_parts(spec, find_terms(spec, force))
        return cls(spec, forced, tuple(term for term in spec.terms if term.name not in forced))

    def core(self) -> _core.Selection:
        places = {term.name: place for place, term in enumerate(self.free)}
        parts = [
            sorted(places[name] for name in self.spec.needs[term.name] if name in places)
            for term in self.free
        ]
        spans = [
            (term.start, term.start + term.width, part, term.categorical)
            for term, part in zip(self.free, parts, strict=True)
        ]
        return _core.Selection(term_columns(self.spec, self.forced), spans)

    def removable(self, model: Collection[str]) -> list[str]:
        """The free terms of a model that none of its other terms needs."""
        needed = {part for name in model for part in self.spec.needs[name]}
        return [term.name for term in self.free if term.name in model and term.name not in needed]

    def addable(self, model: Collection[str]) -> list[str]:
        """The terms outside a model that need nothing else that it lacks."""
        outside = [term.name for term in self.free if term.name not in model]
        return [name for name in outside if self.spec.needs[name].isdisjoint(outside)]

    def names(self, chosen: Iterable[int]) -> tuple[str, ...]:
        """The forced terms and the free ones at these places, in the formula's order."""
        return in_order(self.spec, {*self.forced, *(self.free[place].name for place in chosen)})


def find_terms(spec: Spec, names: Names) -> list[str]:
    """The formula's own spelling of terms, which may also be named by their columns."""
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
        for found in by_factors, by_columns:
            if len(found) == 1:
                return found[0].name
    raise InputError(f"There is no candidate term {name!r}. {nearest(name, known)}")


def in_order(spec: Spec, names: Collection[str]) -> tuple[str, ...]:
    return tuple(term.name for term in spec.terms if term.name in names)


def with_parts(spec: Spec, names: Collection[str]) -> tuple[str, ...]:
    """These terms, and those that they need, such as the main effects of an interaction."""
    return in_order(spec, set(names).union(*(spec.needs[name] for name in names)))


def check_candidates(design: Design) -> None:
    if not design.spec.terms:
        raise InputError("The formula has no terms to choose from. List the candidates after ~.")


class SandwichRows(NamedTuple):
    """What the core needs to test terms as `ols` does. It reads these fields by name."""

    covariance: str
    x: Floats
    y: Floats
    shift: list[float]
    weights: Floats | None
    counts: Floats | None
    clusters: Numbers | None
    strata: Numbers | None
    sizes: list[float] | None
    """The sampling units of each stratum, with those whose rows were dropped."""


@dataclass(frozen=True, eq=False)
class Pool:
    """The rows that are complete for all candidates, reduced once."""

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
        reduced = self.reduced
        return reduced.upper, reduced.norms[:-1].tolist(), reduced.n, solve(reduced).perfect_rss

    @functools.cached_property
    def sandwich_rows(self) -> SandwichRows | None:
        """None if the tests are classical, and so need only the triangle."""
        if self.covariance == "classical":
            return None
        reduced, units = self.reduced, self.design.units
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
        """Whether terms are tested with the errors of `covariance`, which takes a pass for each."""
        if self.covariance == "classical":
            return False
        # The errors of a perfect fit are only rounding, which the classical walk allows for.
        solution = solve(self.reduced)
        return not (solution.variance >= 0 and solution.rss <= solution.perfect_rss)

    def fit(self, names: Collection[str]) -> Regression:
        """The regression on some of the terms. It holds no rows."""
        if (key := frozenset(names)) not in self._fits:
            self._fits[key] = self._finish(names, self.covariance)
        return self._fits[key]

    def _finish(self, names: Collection[str], covariance: str) -> Regression:
        reduced, columns = self._only(names), term_columns(self.design.spec, names)
        return finish(reduced, [(self.design, self.y)], covariance, self.runner, columns)

    def _only(self, names: Collection[str]) -> Reduced:
        return self.reduced.select(names, self.runner)

    def trial_fit(self, names: Collection[str]) -> Regression:
        """The regression with the errors that the search goes by."""
        return self.fit(names) if self.tests_by_design else classical(self._only(names))

    def classical_test(self, names: Collection[str], name: str) -> tuple[float, float]:
        """The p of one of these terms, and the RSS of them all. It takes no pass over the rows."""
        full, smaller = (solve(self._only(terms)) for terms in (names, {*names} - {name}))
        df = len(full.geometry.kept) - len(smaller.geometry.kept)
        if not df or math.isnan(full.variance):
            return 1.0, full.rss
        f = (smaller.rss - full.rss) / df / max(full.variance, 1e-300)
        return _core.f_tail(f, df, self.reduced.n - len(full.geometry.kept)), full.rss

    def p_value(self, names: Collection[str], name: str) -> float:
        """That of one of these terms, given the others. It is 1 if there is no test."""
        if not self.tests_by_design:
            return self.classical_test(names, name)[0]
        p_value = self.test(names, name)[2]
        return 1.0 if math.isnan(p_value) else p_value

    def test(self, names: Collection[str], name: str) -> tuple[int, float, float]:
        """The degrees of freedom, F and p of one of these terms, by the errors of `covariance`."""
        fit = self.fit(names)
        df, tested = term_test(fit, fit.spec.terms[fit.terms.index(name)])
        return df, tested.f, tested.p_value

    def chosen(self, names: Terms, how: str, reselect: Callable[[Ints], Design]) -> Regression:
        """The regression that a selection ends with."""
        sample = Sample(self.design.select(names), self.y, reselect, self.design.x)
        return replace(self.fit(names), selection=how, sample=sample)

    def repeating(self, choose: Callable[["Pool"], Terms]) -> Callable[[Ints], Design]:
        """The same choice from some of the cases, in a form that can be pickled."""
        return functools.partial(_reselect, Sample(self.design, self.y), self.covariance, choose)

    def criteria(self, models: Sequence[Collection[str]]) -> pl.DataFrame:
        """A row of figures for each model. Cp takes its variance from the model of all terms."""
        is_complex, variance = self.design.units.is_complex, solve(self.reduced).variance
        fits = {
            names: self.fit(names) if is_complex else self._finish(names, "classical")
            for names in set(map(frozenset, models))
        }
        rows = []
        for fit in (fits[frozenset(names)] for names in models):
            geometry, scale = fit.least_squares_geometry(), variance or math.nan
            parameters = np.trace(geometry.spread) / scale if is_complex else len(geometry.kept)
            cp = float((fit.rss or 0) / scale + 2 * parameters - fit.n)
            extra = {"size": len(fit.terms), "terms": list(fit.terms), "df": fit.df_model}
            extra |= {"cp": None if math.isnan(cp) else cp}
            rows.append([extra[name] if name in extra else getattr(fit, name) for name in CRITERIA])
        return pl.DataFrame(rows, schema=CRITERIA, orient="row")


def _reselect(
    sample: Sample, covariance: str, choose: Callable[[Pool], Terms], counts: Ints
) -> Design:
    part = sample.part(counts)
    return sample.design.select(choose(Pool.of(part.design, part.y, covariance, _core.Runner())))


CRITERIA: dict[str, Any] = {
    "size": pl.Int64,
    "terms": pl.List(pl.String),
    **dict.fromkeys(["rss", "cp", "aic", "bic", "r2", "adjusted_r2", "press"], pl.Float64),
    "df": pl.Int64,
    "formula": pl.String,
}
