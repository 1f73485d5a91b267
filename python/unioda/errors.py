"""`InputError`, which is raised for all bad input, and helpers that word error messages and
notes."""

import difflib
import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from types import MappingProxyType, ModuleType
from typing import Any


class InputError(ValueError):
    """The error raised when data or options cannot be analysed. Its message names the cause and the
    remedy."""

    __module__ = "unioda"


def nearest(name: object, known: Iterable[object]) -> str:
    """Returns a sentence for an error message that suggests the `known` name closest to a mistaken
    `name`. If none is close, the sentence lists up to 20 known names."""
    names = {str(item).casefold(): item for item in known}
    if close := difflib.get_close_matches(str(name).casefold(), names, n=1):
        return f"Did you mean {names[close[0]]!r}?"
    shown = ", ".join(map(repr, list(names.values())[:20]))
    return f"Choose from {shown}{' and more' if len(names) > 20 else ''}." if names else ""


def quoted(labels: Sequence[object], most: int = 20) -> str:
    """Returns the `repr` of the first `most` labels, joined by commas, for use in a message."""
    return ", ".join(repr(label)[:60] for label in labels[:most]) + ", ..." * (len(labels) > most)


def label(value: object) -> str:
    """Returns an outcome level, a category or a name as unshortened text. A whole number is written
    without a decimal point."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def whole_range(low: int, high: int) -> str:
    """Writes a range of whole numbers, such as "9–19". A range of one number is that number."""
    if low == high:
        return str(low)
    # A dash beside a minus sign is hard to read.
    return f"{low} to {high}" if low < 0 else f"{low}–{high}"


def listed(values: Sequence[object], most: int = 8, joiner: str = "and") -> str:
    """Joins values into an English list such as "a, b and c", with `joiner` before the last.
    Values after the first `most` are only counted, as in "a, b and 12 more"."""
    names = [label(value) for value in values[:most]]
    if len(values) > most:
        names.append(f"{len(values) - most:,} more")
    return f" {joiner} ".join([", ".join(names[:-1]), names[-1]] if len(names) > 1 else names)


def require(module: str, extra: str) -> ModuleType:
    """Imports and returns an optional dependency. If it is absent, raises an `InputError` that
    names the package `extra` which installs it."""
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
"""Maps each option of the running command-line command to a function that writes the option's flag
with a given value. The mapping is empty when the package is called from Python."""


def option(name: str, value: Any = ..., *, python: str = "") -> str:
    """Returns an option as the user would type it, for a message: `levels=[1, 2]` in Python, or
    `--levels 1,2` on the command line. Without a value the text is `levels=` or `--levels`.

    `python` replaces the usual spelling in Python, as for an option that belongs to another call.
    """
    if flag := FLAGS.get().get(name):
        return flag(value)
    return python or (f"{name}=" if value is ... else f"{name}={_literal(value)}")


def option_name(name: str) -> str:
    """Returns an option's bare name, to be the subject of a sentence: `min_size` in Python, or
    `--min-size` on the command line."""
    return option(name).removesuffix("=")


def _literal(value: Any) -> str:
    return f'"{value}"' if isinstance(value, str) and value.isidentifier() else repr(value)
