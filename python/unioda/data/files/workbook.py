"""Excel and OpenDocument workbooks."""

from typing import Any

import polars as pl

from unioda.data.files.cells import decimal_marks
from unioda.data.files.layout import SAMPLE_ROWS, Request, find_layout, finish
from unioda.errors import InputError, nearest, require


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
        numbers = book.load_sheet(name, header_row=None, dtypes="float").to_polars()
    except fastexcel.FastExcelError as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"The workbook cannot be read ({cause}).") from error
    rows = [[cell or "" for cell in row] for row in cells.head(SAMPLE_ROWS).iter_rows()]
    layout = find_layout(rows, request)
    # True numbers have points. Only text with decimal commas can put those in doubt.
    commas = "," in decimal_marks(cell for row in rows for cell in row)
    columns = [
        _in_full(text, number).alias(heading)[layout.start :]
        for heading, text, number in zip(layout.names, cells, numbers, strict=True)
    ]
    try:
        return finish(
            pl.DataFrame(columns), layout, request, request.decimal or (None if commas else ".")
        )
    except InputError as error:
        if len(sheets) == 1 or request.sheet is not None:
            raise
        raise InputError(
            f"{error} This is sheet {name!r} of {sheets}; sheet= picks another."
        ) from None


def _choose_sheet(book: Any, names: list[str]) -> tuple[str, pl.DataFrame]:
    """The first visible sheet with two columns and two rows, or else the first with anything."""
    spare = None
    for name in names:
        sheet = book.load_sheet(name, header_row=None, dtypes="string")
        if sheet.width and (sheet.visible == "visible" or len(names) == 1):
            if min(sheet.width, sheet.height) > 1:
                return name, sheet.to_polars()
            spare = spare or (name, sheet.to_polars())
    if spare is None:
        raise InputError("The workbook is empty.")
    return spare


def _in_full(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """Restores the digits lost when a numeric cell is read as text, which keeps nine decimals."""
    rounded = (text.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    return numbers.cast(pl.String).zip_with(rounded, text) if rounded.any() else text
