"""Writes a formula's design matrix as symbolic expressions, from which a model is exported to SQL
or polars."""

import functools
import operator
from collections.abc import Iterable, Mapping
from typing import Any

from unioda.data.missing import missing_codes
from unioda.data.spec import NEW_LEVEL, Factor, Spec, Term
from unioda.symbolic import (
    Symbol,
    category,
    is_missing,
    is_null,
    lookup,
    number,
    seconds,
    symbol,
    where,
)


class DesignSymbols:
    """Builds symbolic expressions for the columns of a formula's design matrix, and for linear
    combinations of those columns, for export to SQL or polars.

    Each factor's expression is built once, and shared by every column that uses the factor.
    """

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._codes = {name: missing_codes(spec.missing, name) for name in spec.variables}
        self._numbers = {name: number(name, codes) for name, codes in self._codes.items()}
        self._gaps = {name: is_missing(name, codes) for name, codes in self._codes.items()}
        for name, zoned in spec.dates.items():
            self._numbers[name] = where(self._gaps[name], None, seconds(name, zoned))
        for name, median in (spec.medians or {}).items():
            if name in self._numbers:
                self._numbers[name] = where(self._gaps[name], median, self._numbers[name])
        self._values = {name: self._factor(factor) for name, factor in spec.factors.items()}
        self._column = functools.cache(self._numeric_column)

    def columns(self) -> list[Symbol]:
        """Returns a symbol for each column of the design matrix."""
        columns = [symbol(1.0)] if self._spec.intercept else []
        for term in self._spec.terms:
            columns += [_total(self._term(term, {place: 1.0})) for place in term.columns]
        return columns

    def times(self, coefficients: Iterable[float], *, absolute: bool = False) -> Symbol:
        """Returns the symbol for `x @ coefficients`, or for `abs(x) @ abs(coefficients)` if
        `absolute`.

        The products are added in the order of the columns. The sum is null if any predictor is
        null, even one whose coefficient is zero.
        """
        factors = dict(enumerate(abs(float(c)) if absolute else float(c) for c in coefficients))
        parts = [part for term in self._spec.terms for part in self._term(term, factors)]
        start = [symbol(factors[0])] if self._spec.intercept else []
        return _total([*start, *(map(abs, parts) if absolute else parts)])

    def _factor(self, factor: Factor) -> Any:
        """Returns the symbol for a factor's value in a row. That value is the first design column
        of a numeric factor, or the position of the row's category among a categorical factor's
        levels."""
        node = factor.expression
        name = node.variables[0]
        if factor.is_indicator:
            return where(self._gaps[name], 1.0, 0.0)
        inner: Any = node.parts[0] if node.asks_categories else node
        source = inner.evaluate(self._numbers.__getitem__)
        if factor.levels is None:
            return source
        # A missing code is never a level, so a plain column needs no test for one.
        key = name if inner.kind == "column" else source
        level = category(key, factor.categories, factor.codes)
        if factor.is_pooled:
            level = where(is_null(level), NEW_LEVEL, level)
        elif factor.fill is None:
            return level
        is_gap = is_missing(name, self._codes[name], factor.categories)
        return where(is_gap, factor.gap_position, level)

    def _numeric_column(self, factor: Factor, choice: int | None) -> Any:
        return factor.column(self._values[factor.name], choice)

    def _term(self, term: Term, coefficients: Mapping[int, float]) -> list[Symbol]:
        """Returns the symbols that add up to one term's part of a linear prediction.

        `coefficients` maps positions in the design matrix to coefficients. Each symbol is a product
        of numeric columns times the coefficient for the row's categories.
        """
        tables: dict[Any, dict[Any, float]] = {}
        for place, parts in zip(term.columns, term.parts(), strict=True):
            if place in coefficients:
                numeric = tuple(part for part in parts if not part[0].has_dummies)
                cell = tuple(choice for factor, choice in parts if factor.has_dummies)
                tables.setdefault(numeric, {})[cell] = coefficients[place]
        crossed = [factor for factor in term.factors if factor.has_dummies]
        return [
            functools.reduce(
                operator.mul,
                [*(self._column(*part) for part in numeric), self._in_cell(crossed, table)],
            )
            for numeric, table in tables.items()
        ]

    def _in_cell(self, factors: list[Factor], table: Mapping[Any, float], *cell: int) -> Symbol:
        """Returns a symbol for the coefficient of each row's combination of categories.

        `table` maps a tuple of level positions, one for each of `factors`, to a coefficient. A
        baseline combination has no entry, and gives 0. `cell` holds the positions already fixed by
        the recursion.
        """
        if len(cell) == len(factors):
            return symbol(table.get(cell, 0.0))
        factor = factors[len(cell)]
        places = range(len(factor.levels or ()))
        entries = [self._in_cell(factors, table, *cell, place) for place in places]
        return lookup(self._values[factor.name], entries)


def _total(parts: list[Symbol]) -> Symbol:
    return functools.reduce(operator.add, parts) if parts else symbol(0.0)
