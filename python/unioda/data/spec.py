"""The recipe for a design matrix: plain data that rebuilds the same columns for any rows."""

import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from unioda.arrays import Flags, Floats, Ints
from unioda.data.cases import Cases, all_of
from unioda.data.columns import (
    Label,
    apply_missing,
    as_floats,
    check_finite,
    keep,
    match,
    match_labels,
    present,
)
from unioda.data.formula import INTERCEPT, Expression, learning_calls
from unioda.data.frames import Data, as_frame
from unioda.data.transforms import Distribution, arithmetic, further_columns, learn, taught
from unioda.errors import InputError, nearest

MAX_COLUMNS = 10_000

Columns = Mapping[str, pl.Series]
Values = Mapping[str, Any]
"""For each factor, its first column or its rows' positions among its levels."""

_FIRST = Expression("column", "first")


@dataclass(frozen=True)
class Factor:
    """A column, or a function of columns. It is categorical if it has levels."""

    expression: Expression
    levels: tuple[Label, ...] | None = None
    codes: tuple[Label, ...] = ()
    """Where the levels are value labels, the code of each."""

    @property
    def name(self) -> str:
        return self.expression.text

    @property
    def uncentred(self) -> str:
        """The name of the main effect that it counts as: x for center(x), or else its own."""
        node = self.expression
        return node.parts[0].text if node.kind == "call" and node.word == "center" else self.name

    @classmethod
    def of_categories(
        cls, expression: Expression, found: Sequence[Label], code_of: Mapping[str, Label]
    ) -> Self:
        """A factor with the levels in the order found, except that any `ref` comes first."""
        codes = [code_of[str(label)] for label in found] if code_of else []
        place: int | None = 0
        if expression.setting is not None:
            (place,) = match_labels([expression.setting], {}, found, codes)
        if place is None:
            raise InputError(
                f"The baseline of {expression.text} is not a category of the complete rows. "
                + nearest(expression.setting, found)
            )
        levels, moved = (
            (*one[place : place + 1], *one[:place], *one[place + 1 :]) for one in (found, codes)
        )
        return cls(expression, levels, moved)

    @cached_property
    def arithmetic(self) -> tuple[Expression, ...]:
        """Each column of a numeric factor, with what it learned written out as numbers."""
        first = arithmetic(self.expression)
        return first, *further_columns(self.expression, first)

    @cached_property
    def _further(self) -> list[Expression]:
        return further_columns(self.expression, _FIRST)

    def choices(self, baseline: bool) -> Sequence[int | None]:
        """The levels that get a column, a spline's or polynomial's columns, or just None."""
        if self.levels is not None:
            return range(baseline, len(self.levels))
        return range(1 + len(self._further)) if self.expression.has_columns else [None]

    def column_name(self, choice: int | None) -> str:
        if choice is None:
            return self.name
        return f"{self.name}[{choice + 1 if self.levels is None else self.levels[choice]}]"

    def column(self, values: Any, choice: int | None) -> Any:
        """The column for one of `choices`, from the factor's `values`."""
        if self.levels is not None:
            return values == choice
        return self._further[choice - 1].evaluate(lambda _: values) if choice else values

    def values(self, columns: Columns, rows: Ints | None, *, lenient: bool = False) -> Any:
        """Numbers or level positions. If `lenient`, an unseen category is -1 and no error."""
        if self.levels is None:
            return numbers(self.expression, columns, rows)
        series = labels(self.expression, columns, rows)
        found, index, places = match(series, self.levels, self.codes)
        if None in places and not lenient:
            unseen = found[places.index(None)]
            raise InputError(
                f"Column {self.expression.variables[0]!r} has the category {unseen!r}, which the "
                "model never saw. Recode it or make it missing. " + nearest(unseen, self.levels)
            )
        return np.array([-1 if place is None else place for place in places], np.int32)[index]


def _is_defined(factor: Factor, columns: Columns, rows: Ints) -> Flags:
    """Which of the rows, none of which has a missing value, the factor can be worked out for."""
    node = factor.expression.parts[0] if factor.expression.asks_categories else factor.expression
    defined = np.ones(len(rows), np.bool_)
    if factor.levels is None or node.kind != "column":
        with np.errstate(all="ignore"):
            defined = np.isfinite(node.evaluate(lambda name: as_floats(columns[name])[rows]))
    if factor.levels is not None:
        defined[defined] = factor.values(columns, rows[defined], lenient=True) >= 0
    return defined


def numbers(expression: Expression, columns: Columns, rows: Ints | None) -> Floats:
    """The expression's finite values in rows that have no missing value."""

    def source(name: str) -> Floats:
        values = as_floats(columns[name])
        return values if rows is None else values[rows]

    with np.errstate(all="ignore"):
        values = expression.evaluate(source)
    if not (finite := np.isfinite(values)).all():
        for name in expression.variables:
            check_finite(source(name), name, rows)
        row = int(finite.argmin())
        cause = ", ".join(f"{name} is {source(name)[row]:g}" for name in expression.variables)
        raise InputError(
            f"{expression.text} is infinite or undefined in row "
            f"{(row if rows is None else rows[row]) + 1:,}, where {cause}. "
            "Change the formula, or make that value missing."
        )
    return values


def gather(
    nodes: Sequence[Expression], columns: Columns, cases: Cases
) -> dict[Expression, Distribution]:
    """What each call that learns sees in one chunk."""
    seen, units = {}, cases.units
    for call in dict.fromkeys(learning_calls(nodes)):
        values = numbers(call.parts[0], columns, cases.rows)
        masses = np.ones(len(values)) if units.masses is None else units.masses
        size = len(values) if units.counts is None else int(units.counts.sum())
        seen[call] = Distribution(values, masses, size)
    return seen


def taught_from(
    nodes: Sequence[Expression], seen: Mapping[Expression, Distribution]
) -> list[Expression]:
    """The expressions with what they learn from all the chunks that were gathered."""
    if not seen:
        return list(nodes)
    with np.errstate(all="ignore"):
        learned = {call.text: learn(call, distribution) for call, distribution in seen.items()}
    try:
        return [taught(node, learned) for node in nodes]
    except ValueError as error:
        raise InputError(f"{error} Rescale its column.") from None


def labels(expression: Expression, columns: Columns, rows: Ints | None) -> pl.Series:
    """The expression's values in their own type, looking through `C()`."""
    inner = expression.parts[0] if expression.asks_categories else expression
    if inner.kind == "column":
        return keep(columns[inner.word], rows)
    return pl.Series(inner.text, numbers(inner, columns, rows))


@dataclass(frozen=True)
class Term:
    """A main effect or an interaction. The intercept is not a term."""

    factors: tuple[Factor, ...]
    baselines: tuple[bool, ...]
    """For each factor, whether its first level goes without a column."""
    start: int = 0

    @cached_property
    def name(self) -> str:
        return ":".join(factor.name for factor in self.factors)

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The data's columns that it uses."""
        return tuple(dict.fromkeys(v for f in self.factors for v in f.expression.variables))

    @cached_property
    def width(self) -> int:
        return math.prod(map(len, self._choices))

    @property
    def columns(self) -> tuple[int, ...]:
        """Its positions in the design matrix."""
        return tuple(range(self.start, self.start + self.width))

    @property
    def categorical(self) -> bool:
        return any(factor.levels is not None for factor in self.factors)

    def contains(self, other: "Term") -> bool:
        """Whether `other` is a lower-order part of this interaction, as a is of a:b."""
        return {f.uncentred for f in other.factors} < {f.uncentred for f in self.factors}

    def spans(self, factors: Collection[str]) -> bool:
        """Whether it is the product of these factors, crossed with categorical ones at most."""
        own = {factor.uncentred for factor in self.factors}
        numeric = {factor.uncentred for factor in self.factors if factor.levels is None}
        return numeric <= set(factors) <= own

    @cached_property
    def _choices(self) -> list[Sequence[int | None]]:
        return list(map(Factor.choices, self.factors, self.baselines))

    def parts(self) -> Iterable[list[tuple[Factor, int | None]]]:
        """For each column, which of each factor's `choices` it takes. The first varies fastest."""
        for choice in itertools.product(*reversed(self._choices)):
            yield list(zip(self.factors, reversed(choice), strict=True))


@dataclass(frozen=True)
class Spec:
    formula: str
    response: Expression
    intercept: bool
    """If true, the intercept is column 0."""
    terms: tuple[Term, ...]
    missing: Mapping[str, list[Label]]
    """The codes that mean no answer, which hold for new rows too."""

    def with_terms(self, terms: Iterable[Term]) -> Self:
        """This recipe with the given terms laid side by side."""
        placed, start = [], int(self.intercept)
        for term in terms:
            placed.append(replace(term, start=start))
            start += term.width
            if start > MAX_COLUMNS:
                raise InputError(
                    f"With {term.name}, the model has more than {MAX_COLUMNS:,} columns. "
                    "Use fewer terms or merge categories."
                )
        return replace(self, terms=tuple(placed))

    @cached_property
    def needs(self) -> dict[str, frozenset[str]]:
        """For each term, those without which a formula would give it other columns or meaning.

        They are its lower-order parts, and any term that stands in for a part that the formula
        lacks, as g does for the intercept in y ~ g + h - 1.
        """
        needs: dict[str, frozenset[str]] = {}
        for place, term in enumerate(self.terms):
            earlier = self.terms[:place]
            direct = list(filter(term.contains, earlier)) if len(term.factors) > 1 else []
            for factor in itertools.compress(term.factors, term.baselines):
                rest = [other.uncentred for other in term.factors if other is not factor]
                if (rest or not self.intercept) and not any(one.spans(rest) for one in direct):
                    direct += itertools.islice((one for one in earlier if one.spans(rest)), 1)
            needs[term.name] = frozenset(
                name for one in direct for name in (one.name, *needs[one.name])
            )
        return needs

    def select(self, names: Collection[str]) -> Self:
        """Only the named terms, in their present order and coding, and any intercept."""
        known = [term.name for term in self.terms]
        for name in set(names) - set(known):
            raise InputError(f"The formula has no term {name!r}. {nearest(name, known)}")
        right = [name for name in known if name in names] or ["1"]
        formula = f"{self.response.text} ~ {' + '.join(right)}{'' if self.intercept else ' - 1'}"
        chosen = (term for term in self.terms if term.name in names)
        return replace(self, formula=formula).with_terms(chosen)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The names of the design matrix's columns."""
        return (INTERCEPT,) * self.intercept + tuple(
            ":".join(factor.column_name(choice) for factor, choice in parts)
            for term in self.terms
            for parts in term.parts()
        )

    @cached_property
    def factors(self) -> dict[str, Factor]:
        return {factor.name: factor for term in self.terms for factor in term.factors}

    @cached_property
    def definitions(self) -> dict[str, str]:
        """The arithmetic behind each column that learned from the rows, for printed equations."""
        return {
            factor.column_name(choice): factor.arithmetic[choice or 0].text
            for factor in self.factors.values()
            if any(learning_calls([factor.expression]))
            for choice in factor.choices(baseline=False)
        }

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The data's columns that prediction needs."""
        return tuple(dict.fromkeys(name for term in self.terms for name in term.variables))

    def matrix(self, data: Data, *, lenient: bool = False) -> tuple[Floats, Flags]:
        """One design row for each new row, and which are complete. The others hold NaN.

        If `lenient`, an unseen category or an undefined value only makes its row incomplete.
        """
        frame = as_frame(data, self.variables or None, missing=self.missing)
        columns = {name: apply_missing(frame[name], self.missing) for name in self.variables}
        complete = all_of(map(present, columns.values()))
        if lenient:
            complete = np.ones(frame.height, np.bool_) if complete is None else complete.copy()
            for factor in self.factors.values():
                complete[complete] = _is_defined(factor, columns, np.flatnonzero(complete))
            complete = all_of([complete])
        rows = None if complete is None else np.flatnonzero(complete)
        values = {name: factor.values(columns, rows) for name, factor in self.factors.items()}
        if complete is None:
            return self.fill(values, frame.height), np.ones(frame.height, np.bool_)
        x = np.full((frame.height, len(self.columns)), np.nan, order="F")
        x[complete] = self.fill(values, int(complete.sum()))
        return x, complete

    def fill(self, values: Values, length: int) -> Floats:
        """The design matrix, in Fortran order, from each factor's values."""
        x = np.empty((length, len(self.columns)), order="F")
        x[:, : self.intercept] = 1
        for term in self.terms:
            for index, parts in enumerate(term.parts(), term.start):
                with np.errstate(all="ignore"):
                    first, *rest = (one.column(values[one.name], choice) for one, choice in parts)
                    x[:, index] = first
                    for other in rest:
                        x[:, index] *= other
                is_computed = rest or parts[0][0].expression.has_columns
                if is_computed and not np.isfinite(x[:, index]).all():
                    raise InputError(f"{term.name} overflows. Rescale its columns.")
        return x

    def to_dict(self) -> dict[str, Any]:
        nodes = [self.response, *(factor.expression for factor in self.factors.values())]
        learned = {call.text: list(call.learned) for call in learning_calls(nodes)}
        codes = {name: list(factor.codes) for name, factor in self.factors.items() if factor.codes}
        return {
            "formula": self.formula,
            "response": self.response.text,
            "intercept": self.intercept,
            "factors": {
                name: None if factor.levels is None else list(factor.levels)
                for name, factor in self.factors.items()
            },
            "terms": [
                {"factors": [f.name for f in term.factors], "baselines": list(term.baselines)}
                for term in self.terms
            ],
            "missing": dict(self.missing),
            **({"learned": learned} if learned else {}),
            **({"codes": codes} if codes else {}),
        }
