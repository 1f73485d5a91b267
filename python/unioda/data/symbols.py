"""A formula's design matrix as symbols, for exporting a model."""

import functools
import operator
from collections.abc import Iterable, Mapping
from typing import Any

from unioda.data.columns import missing_codes
from unioda.data.spec import Factor, Spec, Term
from unioda.symbolic import Symbol, category, lookup, number, symbol


class DesignSymbols:
    """Each factor becomes symbols once, so that all its uses share the work."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._numbers = {
            name: number(name, missing_codes(spec.missing, name)) for name in spec.variables
        }
        self._values = {name: self._factor(factor) for name, factor in spec.factors.items()}
        self._column = functools.cache(self._numeric_column)

    def columns(self) -> list[Symbol]:
        """The columns of the design matrix."""
        terms = (self._term(term, {at: 1.0}) for term in self._spec.terms for at in term.columns)
        return [*[symbol(1.0)] * self._spec.intercept, *(_total(parts) for parts in terms)]

    def times(self, coefficients: Iterable[float], *, absolute: bool = False) -> Symbol:
        """`x @ coefficients`, or `abs(x) @ abs(coefficients)`, added in the order of the columns.

        It is null if any predictor is, even one whose coefficient is zero.
        """
        factors = {at: abs(float(c)) if absolute else float(c) for at, c in enumerate(coefficients)}
        parts = [part for term in self._spec.terms for part in self._term(term, factors)]
        start = [symbol(factors[0])] if self._spec.intercept else []
        return _total([*start, *(map(abs, parts) if absolute else parts)])

    def _factor(self, factor: Factor) -> Any:
        """Its first column, or each row's position among its levels."""
        node = factor.expression
        inner: Any = node.parts[0] if node.asks_categories else node
        source = inner.evaluate(self._numbers.__getitem__)
        if factor.levels is None:
            return source
        # A missing code is never a level, so a plain column needs no test for one.
        return category(
            inner.word if inner.kind == "column" else source, factor.levels, factor.codes
        )

    def _numeric_column(self, factor: Factor, choice: int | None) -> Any:
        return factor.column(self._values[factor.name], choice)

    def _term(self, term: Term, coefficients: Mapping[int, float]) -> list[Symbol]:
        """Each product of numeric columns, times the coefficient of a row's categories."""
        tables: dict[Any, dict[Any, float]] = {}
        for at, parts in zip(term.columns, term.parts(), strict=True):
            if at in coefficients:
                numeric = tuple(part for part in parts if part[0].levels is None)
                cell = tuple(choice for factor, choice in parts if factor.levels is not None)
                tables.setdefault(numeric, {})[cell] = coefficients[at]
        crossed = [factor for factor in term.factors if factor.levels is not None]
        return [
            functools.reduce(
                operator.mul,
                [*(self._column(*part) for part in numeric), self._in_cell(crossed, table)],
            )
            for numeric, table in tables.items()
        ]

    def _in_cell(self, factors: list[Factor], table: Mapping[Any, float], *cell: int) -> Symbol:
        """The table's entry for a row's categories. A baseline has no entry, and gives zero."""
        if len(cell) == len(factors):
            return symbol(table.get(cell, 0.0))
        factor = factors[len(cell)]
        places = range(len(factor.levels or ()))
        entries = [self._in_cell(factors, table, *cell, place) for place in places]
        return lookup(self._values[factor.name], entries)


def _total(parts: list[Symbol]) -> Symbol:
    return functools.reduce(operator.add, parts) if parts else symbol(0.0)
