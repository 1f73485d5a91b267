"""Finds the table in a grid of text: its header, its first row of data and its end."""

import itertools
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from unioda.data.columns import check_columns
from unioda.data.files.cells import NO_NUMBER, NUMBER, clean_word, cleaned
from unioda.data.missing import Missing, missing_codes
from unioda.errors import InputError

HEADER_ROWS = 50
"""The number of rows at the top of a file that are searched for the row of column names."""
SAMPLE_ROWS = 200
_NO_ITEM = ("response", "open-ended response")
"""The placeholders that SurveyMonkey writes in its second header row, under a question that has no
sub-items."""
_TAG = re.compile(r"#[a-z]\w*(\s*\+\w+)*", re.IGNORECASE)
"""Matches a tag of the Humanitarian Exchange Language, such as #adm1+name."""
_IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(id|no|nr|number|index|row|case|obs|subject|respondent|participant)\W*$)|I[Dd]$"
)

Rows = Sequence[Sequence[str]]


class Request(NamedTuple):
    """A file to read, with the options of `unioda.read`."""

    path: Path
    columns: tuple[str, ...] | None = None
    missing: Missing = None
    encoding: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    text: tuple[str, ...] = ()
    labels: bool | tuple[str, ...] = True
    weighted: bool = True


class Layout(NamedTuple):
    """Where the table lies in a grid of text, and what its columns are called."""

    names: list[str]
    unnamed: frozenset[str]
    """The names that were made up for columns without a heading."""
    start: int
    """The position of the first row of data."""


def find_layout(rows: Rows, request: Request, *, row_names: bool = False) -> Layout:
    """Finds the header and the first row of data, past any titles and any survey tool's extra rows.

    If `row_names` is true, a header that is one cell shorter than the rows is taken to lack a
    heading for a first column of row names, as in the output of R's `write.table`.
    """
    grid = [[clean_word(cell) for cell in row] for row in rows[:SAMPLE_ROWS]]
    header = _find_header(grid)
    if any(row and row[0].startswith("```") for row in grid[: header + 1]):
        raise InputError("This is Markdown. Delete the lines that start with ``` around the table.")
    headings = grid[header]
    for upper in range(max(header - 1, 0), min(header + 1, len(grid) - 1)):
        if joined := _join_headings(grid[upper], grid[upper + 1], grid[upper + 2 :]):
            headings = joined
            header = upper + 1
            break
    below = [row for row in grid[header + 1 :] if row]
    longer = {len(row) for row in below} == {len(headings) + 1}
    if row_names and longer and len({row[0] for row in below}) == len(below):
        headings = ["", *headings]
    elif longer and not any(row[-1] for row in below):
        _refuse_row_numbers(headings[0], [row[0] for row in below])
    headings = _as_asked(headings, request.columns or ())
    if all(NUMBER.fullmatch(cell) for cell in headings if cell) and not _counts_up(headings):
        raise InputError("The first row holds numbers. Add a row of column names above it.")
    start = header + 1
    for index, row in enumerate(grid[start : start + 2], start):
        if any(cell.startswith(('{"ImportId"', "{'ImportId'")) for cell in row) or any(
            (heading.lower(), cell.lower()) in (("responseid", "response id"), ("v1", "responseid"))
            for heading, cell in zip(headings, row, strict=False)
        ):
            start = index + 1
    if start < len(grid) and _is_tags(grid[start]) and not any(map(_is_tags, grid[start + 1 :])):
        start += 1
    names = _column_names(headings)
    unnamed = (name for name, heading in zip(names, headings, strict=True) if not heading)
    return Layout(names, frozenset(unnamed), start)


def _column_names(headings: Sequence[str]) -> list[str]:
    """Gives each column a distinct name, although its heading may be blank or repeated.

    A repeated heading is numbered everywhere, so that the bare name cannot pick one unnoticed.
    """
    repeats = Counter(headings)
    taken = set(headings)
    numbered = Counter[str]()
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
    return names


def _is_tags(row: Sequence[str]) -> bool:
    return any(row) and all(_TAG.fullmatch(cell) for cell in row if cell)


def _refuse_row_numbers(heading: str, cells: Sequence[str]) -> None:
    """Refuses rows that are one cell longer than the header, if they may start with row numbers.

    Such rows end with a blank cell. Either a separator ends each row, or each starts with its
    number and the last column is empty. `heading` is the first heading, and `cells` start the rows.
    """
    counts = [[str(first + row) for row in range(len(cells))] for first in (0, 1)]
    if len(cells) > 2 and cells in counts and not _IDENTIFIER.search(heading):
        raise InputError(
            f"Each row has one more cell than the header, and the first cells count the rows. If "
            f"they are row names, start the header with a separator. If they are the values of "
            f"{heading!r}, end it with one."
        )


def _join_headings(upper: list[str], lower: list[str], below: Rows) -> list[str] | None:
    """Builds column names from a two-row survey header, in which `upper` has the questions and
    `lower` their sub-items. Returns None if the two rows do not look like such a header. `below`
    has the rows of data that follow."""
    pairs = list(itertools.zip_longest(upper, lower, fillvalue=""))
    if sum(map(bool, upper)) < 2 or not upper[0] or pairs[0][1]:
        return None
    answers = {(place, cell) for row in below for place, cell in enumerate(row)}
    marked = any(
        item.lower() in _NO_ITEM and (place, item) not in answers
        for place, item in enumerate(lower)
    )
    spans = any(item and not question for question, item in pairs)
    if not (marked or (spans and not any(map(NUMBER.fullmatch, lower)))):
        return None
    names = []
    repeats = Counter(lower)
    question = ""
    for heading, item in pairs:
        question = heading or question
        name = f"{question}: {item}" if repeats[item] > 1 or NUMBER.fullmatch(item) else item
        names.append(name if item and item.lower() not in _NO_ITEM else heading)
    return names


def _as_asked(headings: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """Respells headings in the letter case that the user asked for, where that is clear."""
    alike = Counter(heading.casefold() for heading in headings)
    asked = {name.casefold(): name for name in wanted if isinstance(name, str)}
    return [asked.get(h.casefold(), h) if alike[h.casefold()] == 1 else h for h in headings]


def _counts_up(headings: Sequence[str]) -> bool:
    """Tells whether numeric headings ascend, as years or pandas' 0, 1, 2 do, and so are names."""
    numbers = [int(cell) for cell in headings if cell.isdecimal() and len(cell) < 10]
    return len(numbers) == sum(map(bool, headings)) and numbers == sorted(set(numbers))


def _find_header(grid: Rows) -> int:
    """Returns the position of the row that holds the column names, which may lie below a title."""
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


def typed_frame(
    split: Callable[[list[int], bool], pl.DataFrame],
    convert: Callable[[pl.Series, int, list[str]], pl.Series],
    layout: Layout,
    request: Request,
) -> pl.DataFrame:
    """Builds the final frame of a text file or worksheet: the requested columns, each given its
    type, without blank rows or empty unnamed columns.

    `split(positions, as_text)` reads the columns at the given positions, all as text if `as_text`
    is true. `convert(cells, position, missing_codes)` gives a column of text its type.
    """
    check_columns(request.columns or (), layout.names)
    place_of = {name: place for place, name in enumerate(layout.names)}
    wanted = list(map(place_of.__getitem__, request.columns or layout.names))
    # The first column is where a row of totals shows itself.
    places = sorted({0, *wanted})
    frame = split(places, False)
    # A row with nothing in these columns may be a case or a blank line: only its text can tell.
    if (blank := _blank_rows(frame)).any():
        blank = _blank_rows(split(list(place_of.values()), True))
    if len(layout.names) == 1:
        blank = blank.cum_min(reverse=True)  # A blank line between answers is a missing answer.
    _refuse_totals(frame, (~blank).arg_true().tail(3))
    columns = []
    for place in wanted:
        name = layout.names[place]
        cells = frame.to_series(bisect_left(places, place))
        codes = list(map(str, missing_codes(request.missing, name)))
        try:
            if cells.dtype == pl.String:
                cells = cleaned(cells) if name in request.text else convert(cells, place, codes)
        except InputError as error:
            raise InputError(f"In column {name!r}, {error}") from None
        if request.columns or name not in layout.unnamed or cells.count():
            columns.append((cells.filter(~blank) if blank.any() else cells).alias(name))
    return pl.DataFrame(columns)


def _blank_rows(frame: pl.DataFrame) -> pl.Series:
    blank = pl.repeat(True, frame.height, eager=True)
    for cells in sorted(frame, key=lambda cells: cells.dtype == pl.String):
        text = cells.dtype == pl.String
        blank &= (cells.str.strip_chars() == "").fill_null(True) if text else cells.is_null()
        if not blank.any():
            break
    return blank


_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
_MEAN = re.compile(r"(mean|average|median):?", re.IGNORECASE)


def _refuse_totals(frame: pl.DataFrame, rows: pl.Series) -> None:
    """Refuses a table whose last row is a total or a mean of the others. `rows` has the positions
    of the last three rows that are not blank."""
    if len(rows) < 3:
        return
    for series, last in zip(frame, frame.row(rows[-1]), strict=True):
        if word := clean_word("" if last is None else str(last)):
            under_numbers = NUMBER.fullmatch(str(series[rows[-2]]).strip())
            summary = _TOTAL.fullmatch(word) or (under_numbers and _MEAN.fullmatch(word))
            if summary and (series == last).sum() == 1:
                raise InputError(
                    f"The last row, {word!r}, sums up the others and is not a case. Delete it."
                )
            return
