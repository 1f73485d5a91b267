"""Finds the table in a grid of text: its header, its first row of data and its end."""

import codecs
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from unioda.data.columns import Missing
from unioda.data.files.cells import NO_NUMBER, NUMBER, blank_rows, clean_word, typed
from unioda.data.series import check_columns
from unioda.errors import InputError

HEADER_ROWS = 50
"""The header must lie within this many rows of the top."""
SAMPLE_ROWS = 200

Rows = Sequence[Sequence[str]]


class Request(NamedTuple):
    """What to read. The fields are those of `read`."""

    path: Path
    columns: tuple[str, ...] | None = None
    missing: Missing = None
    encoding: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    text: tuple[str, ...] = ()
    labels: bool | tuple[str, ...] = True
    weighted: bool = True


def codec_name(encoding: str) -> str:
    try:
        return codecs.lookup(encoding).name
    except (LookupError, TypeError, ValueError):
        raise InputError(f"encoding={encoding!r} is not known. Use a name like 'cp1251'.") from None


class Layout(NamedTuple):
    names: list[str]
    unnamed: frozenset[str]
    """Names made up for columns without a heading."""
    start: int
    """The position of the first row of data."""


def find_layout(rows: Rows, request: Request) -> Layout:
    """Looks past titles and export details above the header, and Qualtrics' rows below it."""
    grid = [[clean_word(cell) for cell in row] for row in rows[:SAMPLE_ROWS]]
    header = _find_header(grid)
    headings = _as_asked(grid[header], request.columns or ())
    if all(NUMBER.fullmatch(cell) for cell in headings if cell) and not _counts_up(headings):
        raise InputError("The first row holds numbers. Add a row of column names above it.")
    start = header + 1
    for index, row in enumerate(grid[start : start + 2], start):
        if any(cell.startswith(('{"ImportId"', "{'ImportId'")) for cell in row) or any(
            (heading.lower(), cell.lower()) == ("responseid", "response id")
            for heading, cell in zip(headings, row, strict=False)
        ):
            start = index + 1
    # A repeated heading is numbered everywhere, so that the bare name cannot pick one unnoticed.
    repeats = Counter(headings)
    taken, numbered = set(headings), Counter[str]()
    names = []
    for place, heading in enumerate(headings, 1):
        name = heading
        if not heading or repeats[heading] > 1:
            numbered[heading] += 1
            name = f"{heading}_{numbered[heading]}" if heading else f"column_{place}"
            while name in taken:
                name += "_"
        taken.add(name)
        names.append(name)
    unnamed = (name for name, heading in zip(names, headings, strict=True) if not heading)
    return Layout(names, frozenset(unnamed), start)


def _as_asked(headings: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """Headings in the letter case asked for, wherever only one heading could be meant."""
    alike = Counter(heading.casefold() for heading in headings)
    asked = {name.casefold(): name for name in wanted if isinstance(name, str)}
    return [asked.get(h.casefold(), h) if alike[h.casefold()] == 1 else h for h in headings]


def _counts_up(headings: Sequence[str]) -> bool:
    """Years, or the 0, 1, 2 that pandas writes, are names although they are numbers."""
    numbers = [int(cell) for cell in headings if cell.isdecimal() and len(cell) < 10]
    return len(numbers) == sum(map(bool, headings)) and numbers == sorted(set(numbers))


def _find_header(grid: Rows) -> int:
    filled = [{place for place, cell in enumerate(row) if cell} for row in grid]
    if not any(filled):
        raise InputError("The file is empty.")
    numbers = [{place for place, cell in enumerate(row) if NUMBER.fullmatch(cell)} for row in grid]
    words = [
        {place for place in places - digits if row[place] not in NO_NUMBER}
        for row, places, digits in zip(grid, filled, numbers, strict=True)
    ]
    as_word = Counter(place for places in words for place in places)
    as_number = Counter(place for places in numbers for place in places)
    numeric = {place for place, count in as_number.items() if count >= as_word[place]}
    used = set().union(*filled)
    top = range(min(len(grid), HEADER_ROWS))
    wide = [index for index in top if 2 * len(filled[index]) > len(used)]
    first = wide[0] if wide else max(top, key=lambda index: len(filled[index]))
    # Any wide row above the first row of numbers could be the header: take the fullest.
    data = next((i for i in wide if numbers[i] & numeric and not words[i] & numeric), None)
    above = [i for i in wide if data is not None and i < data and not numbers[i]]
    if not above:
        return first
    return max(above, key=lambda i: (len(filled[i]), i > 0 and not filled[i - 1]))


def wanted_columns(layout: Layout, request: Request) -> list[str]:
    check_columns(request.columns or (), layout.names)
    return list(layout.names if request.columns is None else request.columns)


def finish(
    frame: pl.DataFrame, layout: Layout, request: Request, decimal: str | None
) -> pl.DataFrame:
    """Drops blank rows and empty unnamed columns, and gives each column of text its type."""
    if (blank := blank_rows(frame)) is not None:
        # In a table of one column, a blank line between answers is a missing answer.
        frame = frame.filter(~(blank.cum_min(reverse=True) if frame.width == 1 else blank))
    if frame.height and frame.item(-1, 0) == "```":
        frame = frame.head(-1)  # The end of a table pasted from Markdown.
    _refuse_totals(frame)
    result = []
    for name in wanted_columns(layout, request):
        series = frame[name]
        if series.dtype == pl.String:
            series = typed(series, decimal, keep_text=name in request.text)
        if request.columns or name not in layout.unnamed or series.null_count() < len(series):
            result.append(series)
    return pl.DataFrame(result)


_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
_MEAN = re.compile(r"(mean|average|median):?", re.IGNORECASE)


def _refuse_totals(frame: pl.DataFrame) -> None:
    if frame.height < 3:
        return
    for series, last in zip(frame, frame.row(-1), strict=True):
        if word := clean_word("" if last is None else str(last)):
            under_numbers = NUMBER.fullmatch(str(series[-2]).strip())
            summary = _TOTAL.fullmatch(word) or (under_numbers and _MEAN.fullmatch(word))
            if summary and (series == last).sum() == 1:
                raise InputError(
                    f"The last row, {word!r}, sums up the others and is not a case. Delete it."
                )
            return
