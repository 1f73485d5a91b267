"""Describes the columns of a design matrix as plain data, which rebuilds them for any rows."""

import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from unioda.arrays import Flags, Floats, Ints
from unioda.data.cases import all_of
from unioda.data.columns import Label, as_floats, check_finite, keep, present
from unioda.data.formula import INTERCEPT, Expression, learning_calls
from unioda.data.frames import Data, as_frame
from unioda.data.matching import match
from unioda.data.missing import apply_missing
from unioda.data.transforms import arithmetic, further_columns
from unioda.dates import as_seconds
from unioda.errors import InputError, nearest

MAX_COLUMNS = 10_000
GAP_LEVEL = -1
"""The value of `Factor.fill` which says that the factor's last level was added to stand for a
missing value."""
NEW_LEVEL = -1
"""The position of a category that training lacked."""

Columns = Mapping[str, pl.Series]
Values = Mapping[str, Any]
"""The values of each factor in some rows, by the factor's name. A numeric factor has the numbers of
its first design column, and a categorical factor has the position of each row's level."""

_FIRST = Expression("column", "first")


@dataclass(frozen=True)
class Factor:
    """One predictor in a term: a column or a function of columns. It is categorical if it has
    levels.
    """

    expression: Expression
    levels: tuple[Label, ...] | None = None
    codes: tuple[Label, ...] = ()
    """The code behind each level, if the levels are value labels."""
    fill: int | None = None
    """The position of the level that a missing category takes, if incomplete rows are kept."""
    is_pooled: bool = False
    """Whether its one column holds the position of each row's level, for the flexible score to
    shrink. A category that training lacked is then no error."""

    @property
    def has_dummies(self) -> bool:
        return self.levels is not None and not self.is_pooled

    @property
    def gap_position(self) -> int | None:
        """The position of a missing category. If it has no level, a pool counts it as new."""
        if self.fill == GAP_LEVEL:
            return len(self.categories)
        return NEW_LEVEL if self.is_pooled and self.fill is not None else self.fill

    @classmethod
    def indicator(cls, variable: str) -> Self:
        """The factor `missing(x)`, which is 1 where the column is missing and otherwise 0."""
        return cls(Expression("call", "missing", (Expression("column", variable),)))

    @property
    def is_indicator(self) -> bool:
        return self.expression.kind == "call" and self.expression.word == "missing"

    def source(self, columns: Columns, medians: Mapping[str, float] | None) -> Columns:
        """Returns the data columns that the factor uses, with `medians` in place of missing
        numbers. A factor that handles missing values itself, as an indicator or through `fill`,
        gets the columns unchanged."""
        used = {name: columns[name] for name in self.expression.variables}
        return used if self.is_indicator or self.fill is not None else with_medians(used, medians)

    @property
    def categories(self) -> tuple[Label, ...]:
        """The levels that the data can hold, which are all but the one for a missing value."""
        return (self.levels or ())[: GAP_LEVEL if self.fill == GAP_LEVEL else None]

    @property
    def name(self) -> str:
        return self.expression.text

    @property
    def uncentred(self) -> str:
        """The factor's name without any surrounding center(), so that x and center(x) both give "x"
        and count as the same main effect."""
        node = self.expression
        return node.parts[0].text if node.kind == "call" and node.word == "center" else self.name

    @cached_property
    def arithmetic(self) -> tuple[Expression, ...]:
        """An expression in plain arithmetic for each design column of a numeric factor, with any
        means or knots from the training rows written in as numbers."""
        first = arithmetic(self.expression)
        return first, *further_columns(self.expression, first)

    @cached_property
    def _further(self) -> list[Expression]:
        return further_columns(self.expression, _FIRST)

    def choices(self, baseline: bool) -> Sequence[int | None]:
        """Returns an identifier, called a choice, for each design column that this factor can
        contribute to a term.

        A categorical factor's choices are the positions of its levels, without the first if
        `baseline` is true. The columns of a spline or polynomial are numbered from 0. Any other
        factor, and a pooled one, has a single column, whose choice is None.
        """
        if self.has_dummies:
            return range(baseline, len(self.levels or ()))
        return range(1 + len(self._further)) if self.expression.has_columns else [None]

    def column_name(self, choice: int | None) -> str:
        if choice is None:
            return self.name
        return f"{self.name}[{choice + 1 if self.levels is None else self.levels[choice]}]"

    def column(self, values: Any, choice: int | None) -> Any:
        """Computes one of the factor's design columns from its `values`, which are numbers or level
        positions. `choice` is an entry of `choices()`: a level's position, the number of a spline's
        or polynomial's column, or None."""
        if self.has_dummies:
            return values == choice
        return self._further[choice - 1].evaluate(lambda _: values) if choice else values

    def values(self, columns: Columns, rows: Ints | None, *, lenient: bool = False) -> Any:
        """Returns the factor's value in the rows at the positions `rows`, or in all rows for None.
        The value is a number or, for a categorical factor, the position of the row's level.

        A category that the factor does not have is an error or, if `lenient`, gets the position -1.
        """
        if self.is_indicator:
            return np.isnan(as_floats(keep(columns[self.expression.variables[0]], rows))) * 1.0
        if self.levels is None:
            return numbers(self.expression, columns, rows)
        series = labels(self.expression, columns, rows)
        observed, index, places = match(series, self.categories, self.codes)
        if None in places and not (lenient or self.is_pooled):
            unseen = observed[places.index(None)]
            raise InputError(
                f"Column {self.expression.variables[0]!r} has the category {unseen!r}, which the "
                "model never saw. Recode it or make it missing. " + nearest(unseen, self.categories)
            )
        # A missing value has the index -1, and so takes the last entry.
        places.append(self.gap_position)
        return np.array([NEW_LEVEL if place is None else place for place in places], np.int32)[
            index
        ]


def with_seconds(columns: Columns, dates: Mapping[str, bool]) -> Columns:
    """Returns the columns with those in `dates` as seconds since 1970. See `Spec.dates`."""
    converted = dict(columns)
    for name in dates.keys() & columns.keys():
        seconds = as_seconds(columns[name], dates[name])
        known = present(columns[name])
        for row in np.flatnonzero(np.isnan(seconds) & (True if known is None else known))[:1]:
            raise InputError(
                f"Column {name!r} has {columns[name][int(row)]!r} in row {row + 1:,}, where the "
                f"model needs a date such as 2024-03-01{' 09:30+01:00' * dates[name]}."
            )
        converted[name] = pl.Series(name, seconds, nan_to_null=True)
    return converted


def with_medians(columns: Columns, medians: Mapping[str, float] | None) -> Columns:
    """Returns the columns with the median in place of each missing number, if there is a median."""
    filled = dict(columns)
    for name, median in (medians or {}).items():
        if name in columns and (known := present(columns[name])) is not None:
            filled[name] = pl.Series(name, np.where(known, as_floats(columns[name]), median))
    return filled


def _is_defined(factor: Factor, columns: Columns, rows: Ints) -> Flags:
    """Returns a flag for each of the row positions `rows`, which is true if the factor's value
    there is finite or is a known category. The rows must have no missing values."""
    node = factor.expression.parts[0] if factor.expression.asks_categories else factor.expression
    defined = np.ones(len(rows), np.bool_)
    if factor.levels is None or node.kind != "column":
        with np.errstate(all="ignore"):
            defined = np.isfinite(node.evaluate(lambda name: as_floats(columns[name])[rows]))
    if factor.has_dummies:
        defined[defined] = factor.values(columns, rows[defined], lenient=True) >= 0
    return defined


def numbers(expression: Expression, columns: Columns, rows: Ints | None) -> Floats:
    """Evaluates a numeric expression in the rows at the positions `rows`, or in all rows for None.
    The rows must have no missing values, and an infinite or undefined result is refused."""

    chosen = slice(None) if rows is None else rows
    inputs = {name: as_floats(columns[name])[chosen] for name in expression.variables}
    with np.errstate(all="ignore"):
        values = expression.evaluate(inputs.__getitem__)
    if not (finite := np.isfinite(values)).all():
        for name, column in inputs.items():
            check_finite(column, name, rows)
        row = int(finite.argmin())
        cause = ", ".join(f"{name} is {column[row]:g}" for name, column in inputs.items())
        raise InputError(
            f"{expression.text} is infinite or undefined in row "
            f"{(row if rows is None else rows[row]) + 1:,}, where {cause}. "
            "Change the formula, or make that value missing."
        )
    return values


def labels(expression: Expression, columns: Columns, rows: Ints | None) -> pl.Series:
    """Returns an expression's values as a series, in the rows at the positions `rows` or in all
    rows for None. A bare column, or `C()` of one, keeps its type, so that text stays text."""
    inner = expression.parts[0] if expression.asks_categories else expression
    if inner.kind == "column":
        return keep(columns[inner.word], rows)
    return pl.Series(inner.text, numbers(inner, columns, rows))


@dataclass(frozen=True)
class Term:
    """A main effect or an interaction. The intercept is not a term."""

    factors: tuple[Factor, ...]
    baselines: tuple[bool, ...]
    """For each factor, whether its first level is the reference category, which gets no dummy
    column in this term."""
    start: int = 0
    """The position of the term's first column in the design matrix."""

    @cached_property
    def name(self) -> str:
        return ":".join(factor.name for factor in self.factors)

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The names of the data's columns that the term uses."""
        return tuple(dict.fromkeys(v for f in self.factors for v in f.expression.variables))

    @cached_property
    def width(self) -> int:
        """The number of columns that the term has in the design matrix."""
        return math.prod(map(len, map(Factor.choices, self.factors, self.baselines)))

    @property
    def columns(self) -> tuple[int, ...]:
        """The positions of the term's columns in the design matrix."""
        return tuple(range(self.start, self.start + self.width))

    @property
    def categorical(self) -> bool:
        return any(factor.has_dummies for factor in self.factors)

    def contains(self, other: "Term") -> bool:
        """Whether `other` is a lower-order part of this interaction, as a is of a:b."""
        return {f.uncentred for f in other.factors} < {f.uncentred for f in self.factors}

    def spans(self, factors: Collection[str]) -> bool:
        """Tells whether this term includes all the named `factors`, and has no numeric factor
        besides them. Such a term's columns can stand in for the product of the named factors."""
        crossed = {factor.uncentred for factor in self.factors}
        numeric = {factor.uncentred for factor in self.factors if factor.levels is None}
        return numeric <= set(factors) <= crossed

    def parts(self) -> Iterable[list[tuple[Factor, int | None]]]:
        """Yields, for each of the term's columns, every factor with its choice of level or column.

        The choice of the first factor varies fastest.
        """
        choices = list(map(Factor.choices, self.factors, self.baselines))
        for choice in itertools.product(*reversed(choices)):
            yield list(zip(self.factors, reversed(choice), strict=True))


@dataclass(frozen=True)
class Spec:
    """A formula with all that it learned from the training rows, such as categories and knots."""

    formula: str
    response: Expression
    intercept: bool
    """Whether there is an intercept. If there is, it is column 0."""
    terms: tuple[Term, ...]
    missing: Mapping[str, list[Label]]
    """The codes that mean no answer in each column. They hold for new rows too."""
    medians: Mapping[str, float] | None = None
    """The training median of each numeric column, which stands in for a missing number. None means
    that rows with a missing predictor are dropped instead."""
    dates: Mapping[str, bool] = field(default_factory=dict)
    """The columns of dates that count as numbers, and whether each has a time zone."""

    def with_terms(self, terms: Iterable[Term]) -> Self:
        """Returns this spec with other terms, whose columns are placed side by side in order."""
        placed = []
        start = int(self.intercept)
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
        """Maps each term's name to the names of the other terms that must stay in a model for the
        term to keep its columns and meaning.

        A term needs its lower-order parts, as a:b needs a and b. It also needs any term that stands
        in for a part that the formula lacks, as g does for the intercept in y ~ g + h - 1.
        """
        needs: dict[str, frozenset[str]] = {}
        for place, term in enumerate(self.terms):
            earlier = self.terms[:place]
            direct = list(filter(term.contains, earlier)) if len(term.factors) > 1 else []
            for factor in itertools.compress(term.factors, term.baselines):
                rest = [other.uncentred for other in term.factors if other is not factor]
                if (rest or not self.intercept) and not any(part.spans(rest) for part in direct):
                    direct += itertools.islice((part for part in earlier if part.spans(rest)), 1)
            indirect = (needs[part.name] for part in direct)
            needs[term.name] = frozenset(part.name for part in direct).union(*indirect)
        return needs

    def select(self, names: Collection[str]) -> Self:
        """Returns a spec with only the named terms and any intercept, in their present order and
        coding.
        """
        known = [term.name for term in self.terms]
        for name in set(names) - set(known):
            raise InputError(f"The formula has no term {name!r}. {nearest(name, known)}")
        chosen = [term for term in self.terms if term.name in names]
        formula = self.formula_of([term.name for term in chosen])
        return replace(self, formula=formula).with_terms(chosen)

    def formula_of(self, names: Collection[str]) -> str:
        """Returns the text of the formula that has this response and intercept, and these terms."""
        return f"{self.response.text} ~ {' + '.join(names) or 1}{'' if self.intercept else ' - 1'}"

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The names of the design matrix's columns."""
        names = (
            ":".join(factor.column_name(choice) for factor, choice in parts)
            for term in self.terms
            for parts in term.parts()
        )
        return (INTERCEPT, *names) if self.intercept else tuple(names)

    @cached_property
    def factors(self) -> dict[str, Factor]:
        return {factor.name: factor for term in self.terms for factor in term.factors}

    @cached_property
    def definitions(self) -> dict[str, str]:
        """Maps the name of each design column that depends on numbers from the training rows, such
        as `scale(x)`, to its arithmetic as text. Printed equations show these definitions."""
        return {
            factor.column_name(choice): factor.arithmetic[choice or 0].text
            for factor in self.factors.values()
            if any(learning_calls([factor.expression]))
            for choice in factor.choices(baseline=False)
        }

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The names of the data's columns that prediction needs."""
        return tuple(dict.fromkeys(name for term in self.terms for name in term.variables))

    @cached_property
    def gap_columns(self) -> list[int]:
        """The positions of the design columns that are zero unless some predictor is missing."""
        return [
            place
            for term in self.terms
            for place, parts in enumerate(term.parts(), term.start)
            if any(f.is_indicator or choice == len(f.categories) > 0 for f, choice in parts)
        ]

    def values(self, columns: Columns, rows: Ints | None, *, lenient: bool = False) -> Values:
        """Returns each factor's numbers or level positions, by name, in the rows at the positions
        `rows`, or in all rows for None. If the model keeps incomplete rows, missing values get
        their stand-ins."""
        return {
            name: factor.values(factor.source(columns, self.medians), rows, lenient=lenient)
            for name, factor in self.factors.items()
        }

    def matrix(self, data: Data, *, lenient: bool = False) -> tuple[Floats, Flags]:
        """Builds the design matrix of new data, and marks its complete rows. The others hold NaN.

        If `lenient`, an unseen category or an undefined value makes its row incomplete, and is no
        error.
        """
        frame = as_frame(data, self.variables or None, missing=self.missing)
        given = {name: apply_missing(frame[name], self.missing) for name in self.variables}
        columns = with_seconds(given, self.dates)
        complete = all_of(map(present, columns.values())) if self.medians is None else None
        if lenient:
            complete = np.ones(frame.height, np.bool_) if complete is None else complete.copy()
            for factor in (f for f in self.factors.values() if not f.is_indicator):
                source = factor.source(columns, self.medians)
                complete[complete] = _is_defined(factor, source, np.flatnonzero(complete))
            complete = all_of([complete])
        rows = None if complete is None else np.flatnonzero(complete)
        values = self.values(columns, rows)
        if complete is None:
            return self.fill(values, frame.height), np.ones(frame.height, np.bool_)
        x = np.full((frame.height, len(self.columns)), np.nan, order="F")
        x[complete] = self.fill(values, int(complete.sum()))
        return x, complete

    def fill(self, values: Values, length: int) -> Floats:
        """Builds a design matrix of `length` rows, in Fortran order, from each factor's values."""
        x = np.empty((length, len(self.columns)), order="F")
        x[:, : self.intercept] = 1
        for term in self.terms:
            for index, parts in enumerate(term.parts(), term.start):
                with np.errstate(all="ignore"):
                    first, *rest = (f.column(values[f.name], choice) for f, choice in parts)
                    x[:, index] = first
                    for column in rest:
                        x[:, index] *= column
                is_computed = rest or parts[0][0].expression.has_columns
                if is_computed and not np.isfinite(x[:, index]).all():
                    raise InputError(f"{term.name} overflows. Rescale its columns.")
        return x

    def to_dict(self) -> dict[str, Any]:
        nodes = [self.response, *(factor.expression for factor in self.factors.values())]
        learned = {call.text: list(call.learned) for call in learning_calls(nodes)}
        codes = {name: list(factor.codes) for name, factor in self.factors.items() if factor.codes}
        fills = {name: f.fill for name, f in self.factors.items() if f.fill is not None}
        pooled = [name for name, factor in self.factors.items() if factor.is_pooled]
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
            **({"pooled": pooled} if pooled else {}),
            **({"dates": dict(self.dates)} if self.dates else {}),
            **({} if self.medians is None else {"medians": dict(self.medians), "fills": fills}),
        }
