"""Writes the expression graph of a prediction as one polars expression, which works row by row and
so can be streamed."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import polars.selectors as cs

from unioda.dates import as_seconds
from unioda.symbolic import INPUTS, Symbol, in_order
from unioda.symbolic.spellings import TRUTHS, read_number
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
"""The most keys for which a `match` among constants is written as one test for each key. With more
keys, a lookup table is faster."""

Decoder = Callable[[Symbol, pl.Series], pl.Series]


def as_polars(root: Symbol, decode: Decoder) -> pl.Expr:
    """Writes the graph under `root` as one polars expression.

    `decode` computes the operations "number" and "is_blank" in Python for a column of declared
    categories, since only the type of such a column tells the codes behind its labels.
    """
    write: Callable[[Symbol, list[pl.Expr]], pl.Expr] = partial(_node, decode)
    stages, result = in_stages(root, write, pl.field, MOST_REPEATED)
    columns = [node.detail[0] for node in in_order(root) if node.operation in INPUTS]
    # Constants have one row, so an expression that starts from them alone needs the frame's height.
    rows = cs.by_name(columns[0]).as_expr().is_null() if columns else pl.repeat(False, pl.len())
    if columns and not stages:
        return result
    named = pl.struct(rows.alias("rows"))
    for stage in [*stages, {"result": result}]:
        named = named.struct.with_fields(**stage)
    return named.struct.field("result")


def _node(decode: Decoder, node: Symbol, parts: list[pl.Expr]) -> pl.Expr:
    """Returns the polars expression for one symbol, given the polars expressions `parts` of its
    operands."""
    match node.operation:
        case "constant":
            # An untyped float would take the type of whatever it meets.
            return pl.lit(node.detail, pl.Float64 if isinstance(node.detail, float) else None)
        case "seconds":
            name, zoned = node.detail
            read = partial(_seconds, zoned)
            return cs.by_name(name).as_expr().map_batches(read, pl.Float64, is_elementwise=True)
        case "number" | "text" | "is_blank":
            return _column(node, decode)
        case "match":
            values = [part.detail for part in node.parts[1:] if part.operation == "constant"]
            if len(values) == len(node.detail) > FEW_KEYS:
                return parts[0].replace_strict(list(node.detail), values, default=None)
            # At most one test holds. A flat list stays shallow where a chain of `when` would not.
            pairs = zip(node.detail, parts[1:], strict=True)
            return pl.coalesce(pl.when(parts[0] == key).then(value) for key, value in pairs)
        case "call":
            compute = partial(_called, node.detail[0])
            return pl.map_batches(parts, compute, pl.Float64, is_elementwise=True)
        case "cut":
            return pl.when(parts[0].is_finite()).then(_segment(parts[0], node.detail, parts[1:]))
    return _OPERATIONS[node.operation](*parts)


def _column(node: Symbol, decode: Decoder) -> pl.Expr:
    """Returns the polars expression for a symbol that reads a column of the data. The expression
    works whichever type that column turns out to have."""
    name, codes = node.detail
    # A selector takes the name literally, where `pl.col` would see a pattern in "^a$".
    # It also tells types apart: of the arguments of each `coalesce`, only one selects anything.
    column = cs.by_name(name)
    if node.operation == "text":
        return _without(column.as_expr().cast(pl.String), codes)
    coded = cs.enum() | cs.categorical()
    dtype = pl.Float64 if node.operation == "number" else pl.Boolean
    read = partial(decode, node)
    decoded = (column & coded).as_expr().map_batches(read, dtype, is_elementwise=True)
    if node.operation == "is_blank":
        floats = (column & cs.float()).as_expr()
        numbers = [number for code in codes if (number := read_number(code)) is not None]
        return pl.coalesce(
            decoded,
            (floats.is_nan() | floats.cast(pl.Float64).is_in(numbers)).fill_null(True),
            (column - coded - cs.float()).as_expr().cast(pl.String).fill_null("").is_in(codes),
        )
    words = (column & cs.string()).as_expr().str.strip_chars().str.to_lowercase()
    value = pl.coalesce(
        decoded,
        words.replace(list(TRUTHS), list(map(str, TRUTHS.values()))).cast(pl.Float64, strict=False),
        (column - coded - cs.string()).as_expr().cast(pl.Float64, strict=False),
    )
    return _without(value, [math.nan, *codes])


def _called(function: Callable[[Any], Any], arguments: Sequence[pl.Series]) -> pl.Series:
    # An argument that is constant has a single row.
    columns = np.broadcast_arrays(*(series.to_numpy() for series in arguments))
    return pl.Series(function(np.array(columns, np.float64).T), nan_to_null=True)


def _seconds(zoned: bool, series: pl.Series) -> pl.Series:
    return pl.Series(series.name, as_seconds(series, zoned), nan_to_null=True)


def _without(value: pl.Expr, codes: Sequence[Any]) -> pl.Expr:
    return pl.when(~value.is_in(list(codes))).then(value)


def _segment(score: pl.Expr, cuts: Sequence[float], values: list[pl.Expr]) -> pl.Expr:
    """Returns a polars expression that gives `values[i]` where `score` lies in interval i of those
    that `cuts` mark off. The cuts are searched by bisection, and a score on a cut goes to the lower
    interval."""
    if not cuts:
        return values[0]
    half = len(cuts) // 2
    below = _segment(score, cuts[:half], values[: half + 1])
    above = _segment(score, cuts[half + 1 :], values[half + 1 :])
    return pl.when(score <= cuts[half]).then(below).otherwise(above)
