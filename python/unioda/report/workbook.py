"""Renders a report's headings, paragraphs and tables as an Excel workbook, with one sheet for the
prose and one for each table."""

import io
import math
from collections.abc import Sequence
from typing import Any

import xlsxwriter  # type: ignore[import-untyped]

from unioda.errors import InputError
from unioda.report.blocks import Block, Heading, Table, Verdict
from unioda.report.cells import NO_BREAK

MOST_ROWS = 1_048_570
MOST_COLUMNS = 16_384
LONGEST_TEXT = 32_767
PROSE_WIDTH = 85


def document(title: str, blocks: Sequence[Block]) -> bytes:
    """The bytes of an .xlsx file. Its tables hold unrounded values."""
    book = xlsxwriter.Workbook(content := io.BytesIO(), {"in_memory": True})
    bold = book.add_format({"bold": True})
    if prose := [block for block in blocks if not isinstance(block, Table)]:
        plain = book.add_format({"text_wrap": True, "valign": "top", "bold": False})
        strong = book.add_format({"text_wrap": True, "valign": "top", "bold": True})
        sheet = book.add_worksheet("Summary")
        sheet.set_column(0, 0, PROSE_WIDTH)
        for row, block in enumerate([Heading(title), *prose]):
            style = strong if isinstance(block, Heading | Verdict) else plain
            _write(sheet, row, 0, block.text.replace(NO_BREAK, " "), style)
            # Not every program makes a row as tall as its wrapped text.
            sheet.set_row(row, min(409, 15 * (1 + len(block.text) // (PROSE_WIDTH - 5)) + 6))
    header = book.add_format({"bold": True, "top": 1, "bottom": 1})
    for name, table in {block.name: block for block in blocks if isinstance(block, Table)}.items():
        frame = table.frame
        if frame.height > MOST_ROWS or frame.width > MOST_COLUMNS:
            raise InputError(f"The table {name!r} is too large for a worksheet. Write it as .csv.")
        sheet = book.add_worksheet(name)
        for column, series in enumerate(frame):
            _write(sheet, 1, column, series.name, header)
            for row, value in enumerate(series.to_list(), 2):
                _write(sheet, row, column, value)
        sheet.autofit(400)  # Before the title and the note, which may run over several columns.
        _write(sheet, 0, 0, table.title, bold)
        _write(sheet, frame.height + 3, 0, table.note.replace(NO_BREAK, " ") or None)
        sheet.freeze_panes(2, 0)
    for sheet in book.worksheets():
        sheet.fit_to_pages(1, 0)
    book.close()
    return content.getvalue()


def _write(sheet: Any, row: int, column: int, value: Any, style: Any = None) -> None:
    """Writes a value to a worksheet's cell. Text stays text, and is never a formula or a link."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return
    if isinstance(value, bool):
        sheet.write_boolean(row, column, value, style)
        return
    # Excel keeps 15 digits, which would change a longer code.
    if isinstance(value, int | float) and abs(value) < (1e15 if type(value) is int else math.inf):
        sheet.write_number(row, column, value, style)
        return
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    if len(text) > LONGEST_TEXT:
        raise InputError(f"The text {text[:30]!r}... is too long for a cell. Write it as .csv.")
    if text.startswith("<r>") and text.endswith("</r>"):
        # XlsxWriter would take this for its own markup, but it escapes the pieces of rich text.
        sheet.write_rich_string(row, column, text[0], text[1], text[2:], *filter(None, [style]))
    else:
        sheet.write_string(row, column, text, style)
