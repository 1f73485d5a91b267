"""Functions that check the value of one option at the start of a public call. Each returns the
value, or raises an `InputError` that names the option."""

from collections.abc import Collection
from numbers import Integral, Real

import numpy as np

from unioda.errors import InputError, nearest, option, option_name


def check_choice(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{option(name, value)} is not known. {nearest(value, choices)}")
    return value


def check_whole(name: str, value: object, lowest: int, highest: int, aside: str = "") -> int:
    """Returns an option as a whole number in its range. A refusal puts `aside` after the name."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if lowest <= number <= highest:
            return number
    raise InputError(
        f"{option_name(name)}{aside} must be a whole number from {lowest:,} to {highest:,}, "
        f"not {value!r}."
    )


def check_number(name: str, value: object, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise InputError(
            f"{option_name(name)} must be a number from {low:g} to {high:g}, not {value!r}."
        )
    return float(value)


def check_share(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"{option_name(name)} must lie between 0 and 1, not {value!r}.")
    return float(value)


def check_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{option_name(name)} must be True or False, not {value!r}.")
    return bool(value)
