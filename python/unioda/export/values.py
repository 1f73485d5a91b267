"""Reads single values of a saved file. Each raises `ValueError` for one of the wrong kind."""

import math
from collections.abc import Callable, Collection
from itertools import pairwise
from typing import Any


def fields(saved: Any, read: Callable[[Any], Any], *names: str) -> dict[str, Any]:
    return {name: read(saved[name]) for name in names}


def optional(read: Callable[[Any], Any], value: Any) -> Any:
    return None if value is None else read(value)


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


def ascending(values: Any) -> bool:
    return all(map(math.isfinite, values)) and all(low < high for low, high in pairwise(values))


def _checked(value: Any, valid: bool, kind: str) -> Any:
    expect(valid, f"{value!r:.40} is not {kind}")
    return value


def text(value: Any) -> Any:
    return _checked(value, type(value) is str, "text")


def choice(value: Any, choices: Collection[str]) -> Any:
    return _checked(value, value in choices, f"one of {', '.join(choices)}")


def flag(value: Any) -> Any:
    return _checked(value, type(value) is bool, "true or false")


def whole(value: Any) -> Any:
    return _checked(value, type(value) is int and 0 <= value < 2**64, "a count")


def real(value: Any) -> float:
    return float(_checked(value, type(value) in (int, float) and math.isfinite(value), "a number"))


def share(value: Any) -> float:
    return real(_checked(value, 0 <= real(value) <= 1, "a probability"))


def label(value: Any) -> Any:
    is_label = type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value))
    return _checked(value, is_label, "a label")


def each(read: Callable[[Any], Any], values: Any) -> tuple[Any, ...]:
    return tuple(map(read, _checked(values, type(values) is list, "a list")))
