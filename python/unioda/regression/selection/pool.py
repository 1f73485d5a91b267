"""The candidate terms of a formula, and quick fits of any of them on one set of rows."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import polars as pl

from unioda import _core
from unioda.arrays import Floats
from unioda.data.design import Design
from unioda.data.spec import Spec, Term
from unioda.errors import InputError, nearest
from unioda.regression.least_squares import describe, finish, solve
from unioda.regression.reduced import Reduced, reduce, term_columns
from unioda.regression.result import Regression, Sample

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
            (t.start, t.start + t.width, part) for t, part in zip(self.free, parts, strict=True)
        ]
        return _core.Selection(term_columns(self.spec, self.forced), spans)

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


@dataclass(frozen=True, eq=False)
class Pool:
    """The rows that are complete for all candidates, reduced once."""

    design: Design
    y: Floats
    reduced: Reduced

    @classmethod
    def of(cls, design: Design, y: Floats, runner: _core.Runner) -> Self:
        return cls(design, y, reduce([(design, y)], runner))

    @property
    def for_core(self) -> tuple[Floats, list[float], int]:
        return self.reduced.upper, self.reduced.norms[:-1].tolist(), self.reduced.n

    def fit(
        self, names: Collection[str], runner: _core.Runner, covariance: str = "auto"
    ) -> Regression:
        """The regression on some of the terms. It holds no rows."""
        columns = term_columns(self.design.spec, names)
        reduced = self.reduced.select(names, runner)
        return finish(reduced, [(self.design, self.y)], covariance, runner, columns)

    def rough_fit(self, names: Collection[str], runner: _core.Runner) -> Regression:
        """The same with classical errors and no PRESS, at a cost that the rows do not affect."""
        reduced = self.reduced.select(names, runner)
        return describe(reduced, solve(reduced), "classical")

    def size_up(self, names: Collection[str], runner: _core.Runner) -> tuple[float, int]:
        """Just the RSS and the rank."""
        solution = solve(self.reduced.select(names, runner))
        return solution.rss, len(solution.geometry.kept)

    def chosen(
        self, names: Collection[str], how: str, runner: _core.Runner, covariance: str = "auto"
    ) -> Regression:
        """The regression that a selection ends with."""
        sample = Sample(self.design.select(names), self.y)
        return replace(self.fit(names, runner, covariance), selection=how, sample=sample)

    def criteria(self, models: Sequence[Collection[str]], runner: _core.Runner) -> pl.DataFrame:
        """A row of figures for each model. Cp takes its variance from the model of all terms."""
        everything = tuple(term.name for term in self.design.spec.terms)
        distinct = {frozenset(names) for names in [*models, everything]}
        fits = {names: self.fit(names, runner, "classical") for names in distinct}
        variance = (fits[frozenset(everything)].see or math.nan) ** 2
        rows = []
        for fit in (fits[frozenset(names)] for names in models):
            cp = (fit.rss or 0) / variance - 2 * (fit.df_residual or 0) + fit.n
            extra = {"size": len(fit.terms), "terms": list(fit.terms), "df": fit.df_model}
            extra |= {"cp": None if math.isnan(cp) else cp}
            rows.append([extra[name] if name in extra else getattr(fit, name) for name in CRITERIA])
        return pl.DataFrame(rows, schema=CRITERIA, orient="row")


CRITERIA: dict[str, Any] = {
    "size": pl.Int64,
    "terms": pl.List(pl.String),
    **dict.fromkeys(["rss", "cp", "aic", "bic", "r2", "adjusted_r2", "press"], pl.Float64),
    "df": pl.Int64,
    "formula": pl.String,
}
