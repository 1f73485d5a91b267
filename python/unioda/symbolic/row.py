"""Evaluates the expression graph of a prediction for one row of plain Python values, without the
cost of building a frame."""

import math
import operator
from bisect import bisect_left
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from unioda.symbolic import INPUTS, Symbol, in_order

NULL = math.nan
"""The stand-in for null when one row is evaluated. It is NaN, which passes through arithmetic as
null does."""

_PLAIN = frozenset([float, bool, int, np.float64, np.float32, np.int64, np.int32, np.bool_])


def _comparison(holds: Callable[[float, float], bool]) -> Callable[[float, float], Any]:
    """Wraps a comparison so that it gives null, and not False, when either side is null."""
    return lambda left, right: holds(left, right) if left == left and right == right else NULL


def _power(base: float, exponent: float) -> float:
    with np.errstate(over="ignore"):
        return NULL if base != base or exponent != exponent else float(np.power(base, exponent))


def _numpy(function: np.ufunc) -> Callable[[float], float]:
    """Wraps a NumPy function so that it takes and returns one Python float. The functions of `math`
    are avoided because their results can differ from NumPy's in the last bit."""
    return lambda value: float(function(value))


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": _power,
    "less": _comparison(operator.lt),
    "less_equal": _comparison(operator.le),
    "absolute": abs,
    "sqrt": math.sqrt,
    "is_null": lambda value: value != value,
    **{name: _numpy(getattr(np, name)) for name in ("exp", "floor", "log", "log2", "log10")},
}


class RowFunction:
    """The expression graph of a prediction, compiled into a function of one row of data. A row is a
    mapping from column name to value.

    Each node has a slot in a list of values, and each step fills one slot from earlier ones.
    """

    def __init__(self, root: Symbol) -> None:
        nodes = in_order(root)
        slots = {node: slot for slot, node in enumerate(nodes)}
        self._start = [NULL if node.detail is None else node.detail for node in nodes]
        # In a graph that tests for missing values, a gap may not be what causes a null.
        self._gaps_give_null = all(node.operation != "is_blank" for node in nodes)
        self._inputs: list[tuple[Any, ...]] = []
        self._steps: list[tuple[int, int, int | None, Any]] = []
        for slot, node in enumerate(nodes):
            parts = [slots[part] for part in node.parts]
            if node.operation in INPUTS:
                self._inputs.append((slot, node.operation, *node.detail))
            elif node.operation in ("match", "cut", "call"):
                # The -1 marks a step that is given all the slots.
                self._steps.append((slot, parts[0], -1, _step_on_slots(node, parts[1:])))
            elif parts:
                second = parts[1] if len(parts) > 1 else None
                self._steps.append((slot, parts[0], second, _OPERATIONS[node.operation]))

    def __call__(self, row: Mapping[str, Any]) -> Any:
        """Returns the expression's value for the row, or None if the result is null and the row has
        a missing value.

        The result is NotImplemented for any other row that gets no value, and for a row that needs
        more than plain numbers and text to be read. The caller must then use the code for whole
        columns, which alone knows how to read such a row or what error to raise.
        """
        values = self._start.copy()
        has_gap = False
        for slot, operation, name, codes in self._inputs:
            value = row.get(name, NotImplemented)
            if operation == "seconds" or value is NotImplemented:
                return NotImplemented
            if operation == "is_blank":
                # A value that is not plain is turned away where the column is read for itself.
                is_nan = type(value) in _PLAIN and value != value
                values[slot] = value is None or is_nan or (type(value) is str and value in codes)
                continue
            if value is None:
                value = NULL
            elif operation == "number":
                if type(value) not in _PLAIN or abs(value := float(value)) >= 2**53:
                    return NotImplemented
            elif type(value) is not str:
                return NotImplemented
            if value != value or value in codes:
                value = NULL
                has_gap = self._gaps_give_null
            values[slot] = value
        for slot, first, second, step in self._steps:
            if second is None:
                values[slot] = step(values[first])
            elif second < 0:
                values[slot] = step(values[first], values)
            else:
                values[slot] = step(values[first], values[second])
        result = values[-1]
        return result if result == result else None if has_gap else NotImplemented


def _step_on_slots(node: Symbol, slots: list[int]) -> Callable[[Any, list[Any]], Any]:
    """Compiles a `match`, `cut` or `call` node, which has any number of operands, into a function.

    The function takes the first operand, such as the key or score, and the list of all the nodes'
    values. `slots` has the position of each other operand in that list.
    """
    if node.operation == "call":
        function = node.detail[0]
        return lambda first, values: function(np.array([[first, *(values[at] for at in slots)]]))[0]
    if node.operation == "match":
        chosen = dict(zip(node.detail, slots, strict=True))
        return lambda key, values: values[chosen[key]] if key in chosen else NULL
    cuts = node.detail
    return lambda score, values: (
        values[slots[bisect_left(cuts, score)]] if math.isfinite(score) else NULL
    )
