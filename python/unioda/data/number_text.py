"""Tells a text column that is really numbers from one that holds categories."""

import re

import numpy as np
import polars as pl

from unioda.data.columns import categories, not_a_number, unnamed
from unioda.errors import InputError, option

_FIGURES = re.compile(r"^[-+(<>$€£¥ ]*[0-9][-0-9.,/: ]*[%$€£)]?$")
_WRITTEN_NUMBER = re.compile(
    r"^[-+]?(?:[0-9]{1,3}(?:[., ][0-9]{3})+|[0-9]*)[.,]?[0-9]+(?:[eE][-+]?[0-9]+)?$"
)
_AMOUNT = re.compile(
    r"^[-+(]?(?:[$€£¥] ?[0-9][0-9., ]*|[0-9][0-9., ]*[%$€£]|[0-9]+,[0-9]+|[0-9.]+"
    r"|[0-9]+(?: [0-9]{3})+|[0-9.,]+(?: ?/ ?| out of )[0-9.,]+)\)?$"
)
"""Matches a number that may have a decimal comma, spaces, a unit's sign or a maximum ("7/10")."""
_OPEN_BAND = re.compile(r"[<>≤≥]=? ?[0-9.]+|[0-9.]+ ?(\+|or (more|less|fewer))")
"""Matches the end of a short scale, such as "<1" or "5+", which shows that it holds categories."""


def check_stray_words(series: pl.Series, remedy: str, *, in_use: bool = True) -> None:
    """Refuses a text column that is really numbers, which would otherwise pass for categories.

    `remedy` tells the user how to ask for categories all the same. A column that is not yet
    `in_use` by an analysis is judged more leniently: it may be a short scale such as 1, 2a, 2b.
    """
    if series.dtype != pl.String:
        return
    cells = unnamed(series)
    # In a column that nobody asked for, text at the top settles that it is not numbers.
    if not (in_use or any(map(_WRITTEN_NUMBER.match, filter(None, cells.head(10_000))))):
        return
    distinct = cells.unique().drop_nulls().to_list()
    words = [word for word in distinct if not _WRITTEN_NUMBER.match(word)]
    numbers = len(distinct) - len(words)
    amounts = in_use and len(distinct) > 2 and all(map(_AMOUNT.match, distinct))
    if amounts and (signed := sorted(word for word in distinct if re.search("[, /%$€£¥]", word))):
        decimal = option("decimal", ",", python='decimal=","')
        raise InputError(
            f"Column {series.name!r} holds text such as {signed[0][:60]!r}, which may be "
            f"numbers. If so, convert it, or read the file with {decimal} if that is its "
            f"decimal mark. If it holds categories, {remedy}."
        )
    if not words and numbers > 20 and in_use:
        raise InputError(
            f"Column {series.name!r} holds numbers as text. Convert it to numbers, "
            f"or {remedy} if they are categories."
        )
    if not words or (not numbers and len(words) <= 20):
        return
    sample = distinct[:1000]
    figures = sum(bool(_FIGURES.match(word)) for word in sample)
    if in_use and len(sample) > 20 and 2 * figures > len(sample):
        numbers = len(distinct)
    labels, index = categories(cells)
    stray = np.array([not _WRITTEN_NUMBER.match(str(label)) for label in labels] + [False])[index]
    mostly_numbers = numbers > max(4, len(words) - 1) or 2 * stray.sum() < series.count()
    may_be_scale = numbers <= 10 and all(re.search("[0-9]", word) for word in words)
    is_banded = numbers <= 10 and any(map(_OPEN_BAND.fullmatch, words))
    if mostly_numbers and not is_banded and (in_use or not may_be_scale):
        raise not_a_number(series, int(stray.argmax()), f" If it holds categories, {remedy}.")
