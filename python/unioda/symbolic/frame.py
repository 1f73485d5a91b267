"""Writes a graph as one polars expression, which works row by row and so can be streamed."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import polars as pl
import polars.selectors as cs

from unioda.symbolic import Symbol
from unioda.symbolic.stages import in_stages

_OPERATIONS: dict[str, Callable[..., pl.Expr]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": operator.pow,
    "less": operator.lt,
    "less_equal": operator.le,
    "absolute": pl.Expr.abs,
    "floor": pl.Expr.floor,
    "sqrt": pl.Expr.sqrt,
    "exp": pl.Expr.exp,
    "log": pl.Expr.log,
    "log2": lambda value: value.log(2),
    "log10": pl.Expr.log10,
    "is_null": pl.Expr.is_null,
}
MOST_REPEATED = 8
FEW_KEYS = 2
"""With more keys than this, a table of constants is faster than a test for each."""

Decoder = Callable[[pl.Series], pl.Series]


def as_polars(root: Symbol, decode: Decoder) -> pl.Expr:
    """`decode` gives the doubles behind a column of categories, which only its type can tell."""
    write: Callable[[Symbol, list[pl.Expr]], pl.Expr] = partial(_node, decode)
    stages, result = in_stages(root, write, pl.field, MOST_REPEATED)
    if not stages:
        return result
    named = pl.struct([value.alias(name) for name, value in stages[0].items()])
    for stage in [*stages[1:], {"result": result}]:
        named = named.struct.with_fields(**stage)
    return named.struct.field("result")


def _node(decode: Decoder, node: Symbol, parts: list[pl.Expr]) -> pl.Expr:
    match node.operation:
        case "constant":
            # An untyped float would take the type of whatever it meets.
            return pl.lit(node.detail, pl.Float64 if isinstance(node.detail, float) else None)
        case "number":
            name, codes, _ = node.detail
            # A selector takes the name literally, where `pl.col` would see a pattern in "^a$".
            # It also tells types apart: one of the two arguments below selects nothing.
            column, coded = cs.by_name(name), cs.enum() | cs.categorical()
            value = pl.coalesce(
                (column & coded).as_expr().map_batches(decode, pl.Float64, is_elementwise=True),
                (column - coded).as_expr().cast(pl.Float64, strict=False),
            )
            return _without(value, [math.nan, *codes])
        case "text":
            name, _, codes = node.detail
            return _without(cs.by_name(name).as_expr().cast(pl.String), codes)
        case "match":
            values = [part.detail for part in node.parts[1:] if part.operation == "constant"]
            if len(values) == len(node.detail) > FEW_KEYS:
                return parts[0].replace_strict(list(node.detail), values, default=None)
            return _first([parts[0] == key for key in node.detail], parts[1:])
        case "cut":
            return pl.when(parts[0].is_finite()).then(_segment(parts[0], node.detail, parts[1:]))
    return _OPERATIONS[node.operation](*parts)


def _without(value: pl.Expr, codes: Sequence[Any]) -> pl.Expr:
    return pl.when(~value.is_in(list(codes))).then(value)


def _first(tests: list[pl.Expr], values: list[pl.Expr]) -> pl.Expr:
    """At most one test holds. A flat list stays shallow where a chain of `when` would not."""
    return pl.coalesce(pl.when(test).then(value) for test, value in zip(tests, values, strict=True))


def _segment(score: pl.Expr, cuts: Sequence[float], values: list[pl.Expr]) -> pl.Expr:
    if not cuts:
        return values[0]
    half = len(cuts) // 2
    below = _segment(score, cuts[:half], values[: half + 1])
    above = _segment(score, cuts[half + 1 :], values[half + 1 :])
    return pl.when(score <= cuts[half]).then(below).otherwise(above)
