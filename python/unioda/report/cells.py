"""How single values are written."""

import math
import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from numbers import Integral
from typing import Any

from unioda.errors import label as label
from unioda.errors import listed as listed

Format = Callable[[Any], str]
Shown = dict[str, tuple[str, Format]]
"""For each named column, its header and format."""

UNDEFINED = "-"
NO_BREAK = "\u00a0"
# Persian, Indic scripts and emoji need these two, and neither can disguise other text.
JOINERS = "\u200c\u200d"
# No XML file may hold these two.
NONCHARACTERS = "\ufffe\uffff"
WORD = re.compile(r"(?:[-−] )?(?:`[^`]{1,40}`|[^ ])+|(?<![^ ])(?= |$)")
FROM_ZERO = "Rows count from 0."


def harmless(text: str) -> str:
    """Spells out the characters that would move a terminal's cursor or reorder a line."""
    if text.isprintable():
        return text
    return "".join(ascii(char)[1:-1] if _is_control(char) else char for char in text)


def _is_control(char: str) -> bool:
    is_control = unicodedata.category(char) in ("Cc", "Cf", "Cs", "Zl", "Zp")
    return (is_control and char not in JOINERS) or char in NONCHARACTERS


def words(text: str) -> list[str]:
    """The pieces between which a line may end: never in a quoted name, or after a minus sign."""
    return WORD.findall(text)


def number(value: float) -> str:
    """Four significant digits, and every digit before the point."""
    if isinstance(value, Integral) or 1000 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:z.4g}"


def ratio(value: float) -> str:
    """As `number`, but close to 1 with the decimals for two digits of its distance from 1."""
    if 1e-13 < (distance := abs(value - 1)) < 0.01:
        return f"{value:.{1 - math.floor(math.log10(distance))}f}"
    return "∞" if math.isinf(value) else number(value)


def count(value: float) -> str:
    """Cases, which weights or the average over repeats can make fractional."""
    if float(value).is_integer() and abs(value) < 1e15:
        return f"{value:.0f}"
    return f"{value:.1f}" if 0.1 <= abs(value) < 1e15 else f"{value:.2g}"


def fixed(decimals: int) -> Format:
    return lambda value: f"{value:z.{decimals}f}"


def percent(value: float) -> str:
    return f"{value:z.1f}%"


def p_value(value: float) -> str:
    """Two significant digits for a small p, and three decimals otherwise."""
    if value < 1e-300:
        return "<1e-300"
    if 1e-5 <= value < 0.01:
        return f"{Decimal(f'{value:.2g}'):f}"
    return f"{value:.2g}" if value < 1e-5 else f"{value:.3f}"


def p_equals(value: float | None) -> str:
    """Such as "p = 0.031", for a sentence."""
    text = cell(value, p_value)
    return unbroken(f"p < {text[1:]}" if text.startswith("<") else f"p = {text}")


def unbroken(text: str) -> str:
    """Keeps these words on one line."""
    return text.replace(" ", NO_BREAK)


def limits(lower: float, upper: float, show: Format) -> str:
    return unbroken(f"{cell(lower, show)} to {cell(upper, show)}")


def points(value: float) -> str:
    """ESS, and differences in it."""
    return f"{value:z.2f}"


def cell(value: Any, show: Format) -> str:
    """`show(value)`, or a dash for a value that is undefined. Text stands as it is."""
    if isinstance(value, str):
        return value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return UNDEFINED
    return show(value)


def counted(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"
