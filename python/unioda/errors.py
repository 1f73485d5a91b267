"""The one error for bad input, and the checks that every call makes at its door."""

import difflib
import functools
import importlib
import inspect
from collections.abc import Callable, Collection, Iterable, Sequence
from numbers import Integral, Real
from types import ModuleType
from typing import ParamSpec, TypeVar

import numpy as np

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")


_OTHER_NAMES = {"random_state": "seed", "n_jobs": "threads", "cv": "validate"}


class InputError(ValueError):
    """The input cannot be analysed. The message names the cause and the remedy."""

    __module__ = "unioda"


def nearest(name: object, known: Iterable[object]) -> str:
    """A sentence that offers the known name closest to a mistaken one, or lists a few."""
    names = {str(item).casefold(): item for item in known}
    if close := difflib.get_close_matches(str(name).casefold(), names, n=1):
        return f"Did you mean {names[close[0]]!r}?"
    shown = ", ".join(map(repr, list(names.values())[:20]))
    return f"Choose from {shown}{' and more' if len(names) > 20 else ''}." if names else ""


def quoted(labels: Sequence[object], most: int = 20) -> str:
    """The first few labels as Python would spell them, for a message."""
    return ", ".join(repr(label)[:60] for label in labels[:most]) + ", ..." * (len(labels) > most)


def check_choice(option: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{option}={value!r} is not known. {nearest(value, choices)}")
    return value


def check_whole(option: str, value: object, lowest: int, highest: int) -> int:
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if lowest <= number <= highest:
            return number
    raise InputError(
        f"{option} must be a whole number from {lowest:,} to {highest:,}, not {value!r}."
    )


def check_number(option: str, value: object, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise InputError(f"{option} must be a number from {low:g} to {high:g}, not {value!r}.")
    return float(value)


def check_share(option: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"{option} must lie between 0 and 1, not {value!r}.")
    return float(value)


def check_flag(option: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{option} must be True or False, not {value!r}.")
    return bool(value)


def named_options(call: Callable[Parameters, Returned]) -> Callable[Parameters, Returned]:
    """Makes a misspelt option an `InputError` that offers the nearest name."""
    parameters = inspect.signature(call).parameters
    known = frozenset(parameters)
    positional = [name for name, one in parameters.items() if one.kind != one.KEYWORD_ONLY]
    unlimited = any(one.kind == one.VAR_POSITIONAL for one in parameters.values())

    @functools.wraps(call)
    def checked(*args: Parameters.args, **options: Parameters.kwargs) -> Returned:
        for name in options.keys() - known:
            meant = _OTHER_NAMES.get(name, name)
            raise InputError(
                f"{call.__name__}() has no option {name!r}. {nearest(meant, sorted(known))}"
            )
        if len(args) > len(positional) and not unlimited:
            first = ", ".join(name for name in positional if name != "self")
            raise InputError(f"Call {call.__name__}({first}), and give every other option by name.")
        return call(*args, **options)

    return checked


def require(module: str, extra: str) -> ModuleType:
    """Imports an optional dependency, or names the extra that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {module}, which comes with the {extra!r} extra. "
            f"Install unioda again with [{extra}] after its path."
        ) from error
