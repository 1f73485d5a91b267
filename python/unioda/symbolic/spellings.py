"""The forms that one value takes in different tables, which `predict` and the exports all accept.

A table seldom keeps the type that a model was fitted on. A database spells True as true or as 1,
holds the text "1" as 1.0, rounds 0.1 to single precision, and drops the padding of char(n).
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

TRUTHS = {"true": 1.0, "false": 0.0}
"""The number that each Boolean word counts as when text is read as a number. The words match in any
letter case."""


def read_number(label: Any) -> float | None:
    """Returns the number that a value or its text stands for, or None if it stands for none."""
    try:
        return float(label)
    except (ValueError, OverflowError):
        return TRUTHS.get(str(label).lower())


def are_numbers(levels: Sequence[Any]) -> bool:
    """Tells whether all the levels are numbers that a double holds exactly. If not, the levels must
    be compared as text."""
    return all(not isinstance(level, str) and abs(level) <= 2**53 for level in levels)


def other_numbers(number: float) -> Iterator[float]:
    """Yields the other value that a number may have after passing to or from single precision:
    0.10000000149 for 0.1, and 0.1 for 0.10000000149. Nothing is yielded if it would overflow."""
    with np.errstate(over="ignore"):
        single = np.float32(number)
    if np.isfinite(single):
        yield float(str(single)) if float(single) == number else float(single)


def other_words(word: str) -> Iterator[str]:
    """Yields the other ways in which a table may spell the text `word`: without its trailing
    spaces, as a Boolean ("true", "True", "1"), or as a float ("3.0" for "3")."""
    if unpadded := word.rstrip(" "):
        yield unpadded
    if (truth := TRUTHS.get(word.lower())) is not None:
        yield from (word.lower(), word.title(), f"{truth:.0f}")
    elif word.removeprefix("-").isdecimal():
        yield f"{word}.0"


def level_keys(levels: Sequence[Any], codes: Sequence[Any] = ()) -> dict[Any, int]:
    """Maps each value that a column may hold to the position of the level that it stands for.

    The keys are doubles if `are_numbers(levels)`, and otherwise text. If the levels are value
    labels, their `codes` stand for them too. Other spellings of each level are included, but never
    displace the exact value of another level.
    """
    is_numeric = are_numbers(levels)
    keys: dict[Any, int] = {}
    for place, level in [*enumerate(levels), *enumerate(codes)]:
        keys.setdefault(float(level) if is_numeric else str(level), place)
    for key, place in list(keys.items()):
        if not is_numeric:
            for word in other_words(key):
                keys.setdefault(word, place)
        # Rounding a large whole number gives another whole number, and so another category.
        elif not key.is_integer():
            for number in other_numbers(key):
                if not number.is_integer():
                    keys.setdefault(number, place)
    return keys
