"""A prediction as a graph of simple operations, which can be written out as SQL or for polars.

A `Symbol` stands for one value in each row. Arithmetic and NumPy's functions build the graph, so
code that was written for arrays can be given symbols. Any operation on a null gives null, and so
does one that has no defined result, such as the logarithm of zero.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from unioda.dates import dated_levels
from unioda.symbolic.spellings import (
    are_numbers,
    level_keys,
    other_numbers,
    other_words,
    read_number,
)

INPUTS = ("number", "text", "seconds", "is_blank")
"""The values of `Symbol.operation` whose nodes read a column of the data."""
EXP_RANGE = (-700.0, 709.78)
"""The range of arguments for which an exported exp() is computed. It gives 0 below the range and
null above, because PostgreSQL raises an error on underflow and overflow."""


@dataclass(frozen=True, eq=False, repr=False)
class Symbol(NDArrayOperatorsMixin):
    """One operation in the expression graph of a prediction, which stands for a value in each row
    of a table. Build a symbol with the functions of this module.

    | `operation`    | `parts`                | `detail`                            |
    |----------------|------------------------|-------------------------------------|
    | constant       |                        | the value, or None                  |
    | number, text   |                        | the column and its missing codes    |
    | seconds        |                        | the column, and whether it is zoned |
    | is_blank       |                        | the column and its missing codes    |
    | match          | a key, then the values | the key that selects each value     |
    | cut            | a score, then values   | the top of each segment but the last|
    | is_null        | one                    |                                     |
    | call           | its arguments          | the two functions given to `call`   |
    | a ufunc's name | its arguments          |                                     |
    """

    operation: str
    parts: tuple["Symbol", ...] = ()
    detail: Any = None

    # Symbols are keys of dictionaries, so they compare by identity. `match` compares their values.
    __hash__ = object.__hash__
    __eq__ = object.__eq__
    __ne__ = object.__ne__

    def __bool__(self) -> bool:
        raise TypeError("A symbol has a different value in each row. Use where().")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        # A symbol never changes, so `a += b` just gives a new one.
        build = _UFUNCS.get(ufunc.__name__)
        if build is None or method != "__call__" or options.keys() - {"out"}:
            return NotImplemented
        return build(*map(symbol, inputs))


def symbol(value: Any) -> Symbol:
    """Returns a symbol as it is, and wraps any other value as a constant."""
    if isinstance(value, Symbol):
        return value
    return Symbol("constant", (), value.item() if hasattr(value, "item") else value)


NULL = symbol(None)


def number(column: str, missing: Iterable[Any] = ()) -> Symbol:
    """Returns a symbol that reads the named column as doubles. NaN, the `missing` codes and text
    that is no number become null."""
    numbers: list[float] = []
    for code in missing:
        try:
            value = float(code)
        except ValueError:
            continue
        # A column of single precision holds the code as it was rounded.
        numbers += [value, *other_numbers(value)]
    return Symbol("number", (), (column, tuple(dict.fromkeys(filter(math.isfinite, numbers)))))


def text(column: str, missing: Iterable[Any] = ()) -> Symbol:
    """Returns a symbol that reads the named column as text. Empty text and the `missing` codes
    become null."""
    return Symbol("text", (), (column, tuple(dict.fromkeys(["", *map(str, missing)]))))


def seconds(column: str, zoned: bool) -> Symbol:
    """Returns a symbol that reads a column of dates or ISO text as seconds since 1970, as
    `dates.as_seconds` does. Other values become null. `zoned` says whether the times have a time
    zone."""
    return Symbol("seconds", (), (column, zoned))


def is_missing(column: str, missing: Sequence[Any] = (), levels: Sequence[Any] = ()) -> Symbol:
    """Returns a symbol that is true in the rows where the named column has no answer: a null, NaN,
    empty text or a `missing` code.

    A value that cannot be read, or is none of the `levels`, does not count as missing. The column
    holds numbers unless its `levels` are text.
    """
    is_numeric = are_numbers(levels)
    words = [str(code).removesuffix(".0") if type(code) is float else str(code) for code in missing]
    variants = [variant for word in words for variant in other_words(word)]
    if is_numeric or any(read_number(level) is not None for level in levels):
        variants += ["NaN", "nan"]
    taken = set(map(str, levels))
    words += [variant for variant in variants if variant not in taken]
    blank = Symbol("is_blank", (), (column, tuple(dict.fromkeys(["", *words]))))
    value = number(column)
    answer = number(column, missing)
    if not is_numeric or answer.detail == value.detail:
        return blank
    return where(is_null(value), blank, is_null(answer))


def category(source: str | Symbol, levels: Sequence[Any], codes: Sequence[Any] = ()) -> Symbol:
    """Returns a symbol for the position among `levels` of each row's value, which is null for a
    value that is no level. `source` is a column's name or another symbol.

    If the levels are value labels, the column may hold their `codes` instead.
    """
    if isinstance(source, str):
        if not codes and (dated := dated_levels(levels)) is not None:
            times, zoned = dated
            return match(seconds(source, zoned), times, range(len(times)))
        source = number(source) if are_numbers(levels) else text(source)
    places = level_keys(levels, codes)
    return match(source, list(places), places.values())


def match(key: Symbol, keys: Sequence[Any], values: Iterable[Any]) -> Symbol:
    """Returns a symbol that gives `values[i]` in each row where `key` equals `keys[i]`, and null
    where `key` equals none of the `keys`."""
    return Symbol("match", (key, *map(symbol, values)), tuple(keys))


def cut(score: Symbol, cuts: Iterable[float], values: Iterable[Any]) -> Symbol:
    """Returns a symbol that gives `values[i]` in each row whose `score` lies in interval i of those
    that the ascending `cuts` mark off. There is one more value than there are cuts.

    A score on a cut goes to the lower interval, and an infinite score gives null.
    """
    return Symbol("cut", (score, *map(symbol, values)), tuple(map(float, cuts)))


def where(condition: Symbol, yes: Any, no: Any) -> Symbol:
    """Chooses `yes` or `no` by the condition, and gives null where the condition is null."""
    return match(condition, (True, False), (yes, no))


def is_null(value: Symbol) -> Symbol:
    """Returns a symbol that is true in the rows where `value` is null. Unlike other operations,
    this test never gives null itself."""
    return Symbol("is_null", (value,))


def call(
    arguments: Sequence[Symbol], function: Callable[[Any], Any], formula: Callable[[Any], Symbol]
) -> Symbol:
    """Returns a symbol for a computation that is too long to do well one operation at a time.

    Polars and single rows use `function`, which maps a matrix with a column for each argument to an
    array, with NaN for null in both. SQL has to spell it out, and uses `formula`, which builds the
    same computation from the arguments' symbols.
    """
    return Symbol("call", tuple(arguments), (function, formula))


def lookup(position: Symbol, values: Sequence[Any]) -> Symbol:
    """Gives `values[position]` in each row.

    If a `match` or `cut` chose the position, that node is rebuilt to choose the value directly.
    """
    if position.operation == "constant":
        return NULL if position.detail is None else symbol(values[position.detail])
    if position.operation in ("match", "cut"):
        key, *options = position.parts
        chosen = (lookup(option, values) for option in options)
        return Symbol(position.operation, (key, *chosen), position.detail)
    return match(position, range(len(values)), values)


def in_order(root: Symbol) -> list[Symbol]:
    """Lists each node of the expression graph under `root` once, after all its operands.

    The function keeps its own stack, since a sum of thousands of terms is too deep for recursion.
    """
    done: dict[Symbol, None] = {}
    waiting = [root]
    while waiting:
        if undone := [part for part in waiting[-1].parts if part not in done]:
            waiting += reversed(undone)
        else:
            done[waiting.pop()] = None
    return list(done)


def _apply(operation: str, *parts: Any) -> Symbol:
    """Builds the symbol for an arithmetic operation or a comparison, whose operands `parts` are
    symbols or constants."""
    return Symbol(operation, tuple(_double(symbol(part)) for part in parts))


def _double(part: Symbol) -> Symbol:
    """Returns a constant symbol converted to a double, so that no database does integer division or
    decimal arithmetic with it. Any other symbol is returned unchanged."""
    is_number = part.operation == "constant" and part.detail is not None
    return symbol(float(part.detail)) if is_number else part


def _only_if(condition: Symbol, value: Any) -> Symbol:
    """Gives the value where the condition holds, and null elsewhere."""
    return match(condition, [True], [value])


def _less(low: Any, high: Any) -> Symbol:
    return _apply("less", low, high)


def _at_most(low: Any, high: Any) -> Symbol:
    return _apply("less_equal", low, high)


def _logarithm(operation: str, value: Symbol) -> Symbol:
    return _apply(operation, _only_if(_less(0, value), value))


def _nonzero(value: Symbol) -> Symbol:
    """Returns a symbol that equals `value`, but is null where `value` is zero. Dividing by the
    result can never raise an error."""
    if value.operation == "constant":
        return value if value.detail else NULL
    return _only_if(_less(0, _apply("absolute", value)), value)


def _power(base: Symbol, exponent: Symbol) -> Symbol:
    """Builds a power that is null where it is undefined, since a database would raise an error."""
    if exponent.operation == "constant":
        if exponent.detail == 2:
            return _apply("multiply", base, base)
        if exponent.detail < 0:
            base = _nonzero(base)
        if exponent.detail % 1:
            base = _only_if(_at_most(0, base), base)
        return _apply("power", base, exponent)
    whole = _at_most(exponent, _apply("floor", exponent))
    negative = _only_if(whole, base)
    zero = _only_if(_at_most(0, exponent), 0.0)
    allowed = where(_less(0, base), _double(base), where(_less(base, 0), negative, zero))
    return _apply("power", allowed, exponent)


def _negative(value: Symbol) -> Symbol:
    return symbol(-value.detail) if value.operation == "constant" else _apply("multiply", -1, value)


_UFUNCS: dict[str, Callable[..., Symbol]] = {
    **{name: partial(_apply, name) for name in ("add", "subtract", "multiply", "absolute")},
    # These two are for the formula of a `call`. Only SQL has them, and they may ignore a null.
    **{name: partial(_apply, name) for name in ("fmax", "fmin")},
    "less_equal": _at_most,
    **{name: partial(_logarithm, name) for name in ("log", "log2", "log10")},
    "log1p": lambda a: _logarithm("log", _apply("add", 1, a)),
    "divide": lambda a, b: _apply("divide", a, _nonzero(b)),
    "power": _power,
    "sqrt": lambda a: _apply("sqrt", _only_if(_at_most(0, a), a)),
    "exp": lambda a: where(
        _less(a, EXP_RANGE[0]), 0.0, _apply("exp", _only_if(_less(a, EXP_RANGE[1]), a))
    ),
    "positive": lambda a: a,
    "negative": _negative,
    "maximum": lambda a, b: where(_less(a, b), _double(b), _double(a)),
    "minimum": lambda a, b: where(_less(b, a), _double(b), _double(a)),
}
"""For each NumPy function that can be applied to symbols, by name, the function that builds the
resulting symbol."""
