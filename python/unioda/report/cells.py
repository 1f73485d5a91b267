"""How single values and short phrases are written, in table cells and in sentences."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import partial, wraps
from itertools import pairwise
from numbers import Integral
from typing import Any, ParamSpec

import polars as pl

from unioda.errors import label as label
from unioda.errors import listed as listed
from unioda.errors import whole_range

Arguments = ParamSpec("Arguments")
Format = Callable[[Any], str]
Shown = dict[str, tuple[str, Format]]
"""The columns of a frame that a table shows: each name maps to a header and a number format."""

UNDEFINED = "-"
NO_BREAK = "\u00a0"
# Persian, Indic scripts and emoji need these two, and neither can disguise other text.
JOINERS = "\u200c\u200d"
# No XML file may hold these two.
NONCHARACTERS = "\ufffe\uffff"
WORD = re.compile(r"(?:[-−] )?(?:`[^`]{1,40}`|[^ ])+|(?<![^ ])(?= |$)")
FROM_ZERO = "Rows count from 0."


def harmless(text: str) -> str:
    """Escapes the characters in text that would move a terminal's cursor or reorder a line."""
    if text.isprintable():
        return text
    return "".join(ascii(char)[1:-1] if _is_control(char) else char for char in text)


def _is_control(char: str) -> bool:
    is_control = unicodedata.category(char) in ("Cc", "Cf", "Cs", "Zl", "Zp")
    return (is_control and char not in JOINERS) or char in NONCHARACTERS


def words(text: str) -> list[str]:
    """Splits text at the spaces where a line may end: not in a quoted name or after a minus."""
    return WORD.findall(text)


def number(value: float) -> str:
    """Writes a number with four significant digits, and with every digit before the point."""
    if isinstance(value, Integral) or 1000 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:z.4g}"


def ratio(value: float, decimals: int = 2) -> str:
    """Writes a ratio, such as an odds ratio, with two decimals or as many as are given. One that is
    large, or that would round to 0, gets four significant digits instead."""
    if value == 0 or 10**-decimals <= value < 1000:
        return f"{value:.{decimals}f}"
    return "∞" if math.isinf(value) else number(value)


def ratio_interval(estimate: float, lower: float | None, upper: float | None) -> str:
    """Writes a ratio with its interval, as journals do: "1.52 (1.10 to 2.09)".

    The ratio for one unit of a large scale lies close to 1. It gets enough decimals to keep its
    limits apart.
    """
    if lower is None or upper is None:
        return cell(estimate, ratio)
    width = upper - lower
    decimals = -math.floor(math.log10(width / 2)) if 1e-13 < width < 0.02 else 2
    show = partial(ratio, decimals=decimals)
    return unbroken(f"{cell(estimate, show)} ({limits(lower, upper, show)})")


def ranges(cuts: Sequence[str], is_whole: bool = False) -> list[str]:
    """The ranges into which printed cuts divide a scale, lowest first: "up to 2.5", "2.5 to 4.5"
    and "above 4.5". If the scale `is_whole`, they are "up to 2", "3–4" and "5 or more"."""
    if not cuts:
        return ["any value"]
    if not is_whole:
        inner = [f"{low} to {high}" for low, high in pairwise(cuts)]
        return [f"up to {cuts[0]}", *inner, f"above {cuts[-1]}"]
    tops = [math.floor(float(cut)) for cut in cuts]
    inner = [whole_range(below + 1, top) for below, top in pairwise(tops)]
    return [f"up to {tops[0]}", *inner, f"{tops[-1] + 1} or more"]


def count(value: float) -> str:
    """Writes a number of cases, which weights or an average over repeats can make fractional."""
    if float(value).is_integer() and abs(value) < 1e15:
        return f"{value:.0f}"
    return f"{value:.1f}" if 0.1 <= abs(value) < 1e15 else f"{value:.2g}"


def fixed(decimals: int) -> Format:
    """A format that writes numbers with this many decimals, and never as a negative zero."""
    return lambda value: f"{value:z.{decimals}f}"


def fixed_for(spread: float) -> Format:
    """A format with the decimals that show three digits of `spread`, such as a standard error."""
    if not 1e-9 < spread < 1e9:
        return number
    return fixed(max(0, 2 - math.floor(math.log10(spread))))


def percent(value: float) -> str:
    """Writes a value that is already a percentage, with one decimal and the percent sign."""
    return f"{value:z.1f}%"


def p_value(value: float) -> str:
    """Writes a p-value as journals do: with three decimals, or as "<0.001"."""
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def p_equals(value: float | None) -> str:
    """Writes a p-value for a sentence, such as "p = 0.031"."""
    text = cell(value, p_value)
    return unbroken(f"p < {text[1:]}" if text.startswith("<") else f"p = {text}")


def unbroken(text: str) -> str:
    """Replaces the spaces in text with no-break spaces, so that it stays on one line."""
    return text.replace(" ", NO_BREAK)


def limits(lower: float, upper: float, show: Format) -> str:
    """Writes the limits of an interval, such as "1.5 to 2.5", in the format `show`."""
    return unbroken(f"{cell(lower, show)} to {cell(upper, show)}")


def points(value: float) -> str:
    """Writes an ESS, or a difference between two percentages, with two decimals."""
    return f"{value:z.2f}"


def cell(value: Any, show: Format) -> str:
    """Writes a value in the format `show`. None and NaN become a dash, and text is unchanged."""
    if isinstance(value, str):
        return value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return UNDEFINED
    return show(value)


def counted(amount: int, noun: str) -> str:
    """Writes an amount with its noun in the singular or the plural, such as "1,200 cases"."""
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def degrees(df: float) -> str:
    """Writes degrees of freedom. Effective ones can be fractions, and get one decimal below 100."""
    return f"{df:.0f}" if df >= 100 else f"{df:.1f}".removesuffix(".0")


def sample_size(cases: int, clusters: Any = None, strata: Any = None) -> str:
    """A phrase such as "940 cases in 31 clusters and 15 strata", with the counts that are known."""
    groups = [counted(clusters, "cluster")] if clusters else []
    if strata:
        groups.append(f"{strata:,} {'stratum' if strata == 1 else 'strata'}")
    return counted(cases, "case") + (f" in {listed(groups)}" if groups else "")


def prose(write: Callable[Arguments, Iterable[str]]) -> Callable[Arguments, str]:
    """Decorates a function that yields pieces of text, so that it returns them joined by spaces."""
    return wraps(write)(lambda *args, **kwargs: " ".join(write(*args, **kwargs)))


def labels(values: Iterable[Any]) -> pl.Series:
    """Levels as a column of a frame. They keep their type, and may mix integers and floats."""
    return pl.Series(list(values), strict=False)


def floats(values: Iterable[Any]) -> pl.Series:
    """Numbers as a column of a frame, which has the type Float64 even if all of them are None."""
    return pl.Series(list(values), dtype=pl.Float64)
