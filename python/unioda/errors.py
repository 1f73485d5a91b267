"""The one error for bad input, and the phrases that its messages share."""

import difflib
import importlib
from collections.abc import Iterable, Sequence
from types import ModuleType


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


def require(module: str, extra: str) -> ModuleType:
    """Imports an optional dependency, or names the extra that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {module}, which comes with the {extra!r} extra. "
            f"Install unioda again with [{extra}] after its path."
        ) from error
