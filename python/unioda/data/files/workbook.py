"""Reads Excel and OpenDocument workbooks. Only the cells that hold text are parsed."""

from typing import Any

import polars as pl

from unioda.data.files.cells import Notation, cleaned, narrowed, typed
from unioda.data.files.layout import SAMPLE_ROWS, Request, find_layout, typed_frame
from unioda.errors import InputError, nearest, option, require


def read_workbook(request: Request) -> pl.DataFrame:
    fastexcel = require("fastexcel", "files")
    try:
        book = fastexcel.read_excel(request.path.read_bytes())
        sheets = book.sheet_names
        if request.sheet is not None and request.sheet not in sheets:
            raise InputError(
                f"There is no sheet {request.sheet!r}. {nearest(request.sheet, sheets)}"
            )
        name, cells = _choose_sheet(book, sheets if request.sheet is None else [request.sheet])
        numbers, dates = (_load(book, name, dtype).to_polars() for dtype in ("float", "datetime"))
    except fastexcel.FastExcelError as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"The workbook cannot be read ({cause}).") from error
    rows = [[cell or "" for cell in row] for row in cells.head(SAMPLE_ROWS).iter_rows()]
    layout = find_layout(rows, request)
    cells, numbers, dates = (frame[layout.start :] for frame in (cells, numbers, dates))
    sample = (cell for row in rows[layout.start :] for cell in row if "," in cell)
    notation = Notation.of(sample, "", request.decimal)

    def convert(text: pl.Series, place: int, codes: list[str]) -> pl.Series:
        return _values(text, numbers.to_series(place), dates.to_series(place), notation, codes)

    try:
        return typed_frame(lambda places, _: cells[:, places], convert, layout, request)
    except InputError as error:
        if len(sheets) == 1 or request.sheet is not None:
            raise
        raise InputError(
            f"{error} This is sheet {name!r} of {sheets}; {option('sheet')} picks another."
        ) from None


def _load(book: Any, name: str, dtype: str) -> Any:
    return book.load_sheet(name, header_row=None, dtypes=dtype)


def _choose_sheet(book: Any, names: list[str]) -> tuple[str, pl.DataFrame]:
    """Picks the sheet to read among `names`, and returns its name and its cells as text.

    The choice is the first visible sheet with at least two rows and two columns, or else the first
    that is not empty. A hidden sheet is taken only if it is the only one named.
    """
    spare = None
    for name in names:
        sheet = _load(book, name, "string")
        if sheet.width and (sheet.visible == "visible" or len(names) == 1):
            if min(sheet.width, sheet.height) > 1:
                return name, sheet.to_polars()
            spare = spare or (name, sheet.to_polars())
    if spare is None:
        raise InputError("The workbook is empty.")
    return spare


def _values(
    text: pl.Series, numbers: pl.Series, dates: pl.Series, notation: Notation, codes: list[str]
) -> pl.Series:
    """Builds one column from three readings of its cells: as text, as numbers and as dates.

    The reader shows a cell's type only by what it can become. Text never becomes a date, and a date
    never a number. A number too large for a date reads the same under any notation.
    """
    numbers = numbers.head(len(text))
    dates = dates.head(len(text))
    is_number = numbers.is_not_null() & (dates.is_not_null() | (numbers.abs() > 1e6))
    is_date = dates.is_not_null() & numbers.is_null()
    stored = dates.set(~is_date, None) if is_date.any() else numbers.set(~is_number, None)
    if (is_date.any() and is_number.any()) or not stored.count():
        return typed(text, notation, codes)
    if stored.dtype.is_float() and (stored % 1 != 0).any():
        notation = notation._replace(separator=";")  # Among fractions, "2,5" is no list of choices.
    parsed = typed(text.set(stored.is_not_null(), None), notation, codes)
    if not parsed.count():
        return narrowed(stored)
    if stored.dtype.is_float() and parsed.dtype.is_numeric():
        return narrowed(stored.fill_null(parsed))
    return cleaned(text)
