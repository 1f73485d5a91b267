"""The one error for bad input, and the phrases that its messages share with notes."""

import difflib
import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from types import MappingProxyType, ModuleType
from typing import Any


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


def label(value: object) -> str:
    """A level, category or name, in full. A whole number has no decimal point."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def listed(values: Sequence[object], most: int = 8) -> str:
    """Such as "a, b and c", or "a, b and 12 more"."""
    names = [label(value) for value in values[:most]]
    if len(values) > most:
        names.append(f"{len(values) - most:,} more")
    return " and ".join([", ".join(names[:-1]), names[-1]] if len(names) > 1 else names)


def require(module: str, extra: str) -> ModuleType:
    """Imports an optional dependency, or names the extra that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {module}, which comes with the {extra!r} extra. "
            f"Install unioda again with [{extra}] after its path."
        ) from error


FLAGS: ContextVar[Mapping[str, Callable[[Any], str]]] = ContextVar(
    "flags", default=MappingProxyType({})
)
"""While a command runs: for each option that it has, how its flag is typed with a given value."""


def option(name: str, value: Any = ..., *, python: str = "") -> str:
    """An option as the user would type it, for a message: `levels=[1, 2]`, or `--levels 1,2` on the
    command line. Without a value it is `levels=` or `--levels`.

    `python` replaces the usual spelling in Python, as for an option that belongs to another call.
    """
    if flag := FLAGS.get().get(name):
        return flag(value)
    return python or (f"{name}=" if value is ... else f"{name}={_literal(value)}")


def option_name(name: str) -> str:
    """An option as the subject of a sentence: `min_size`, or `--min-size` on the command line."""
    return option(name).removesuffix("=")


def _literal(value: Any) -> str:
    return f'"{value}"' if isinstance(value, str) and value.isidentifier() else repr(value)
