"""Renders a report's blocks (headings, paragraphs and tables) as Markdown, and frames as CSV."""

import re
from collections.abc import Sequence

import polars as pl

from unioda.data.columns import is_text
from unioda.forking import check_not_forked
from unioda.report.blocks import Block, Heading, Paragraph, Table
from unioda.report.cells import harmless

# Markup anywhere in a line, and what starts a list or a rule at its beginning.
MARKDOWN_MARKS = re.compile(r"[\\`*_\[\]<>|$&~#^@{}]|:(?=//)|(?<=www)\.")
MARKDOWN_OPENERS = re.compile(r"^(\d*)([-+=.)])(?=[-=\s]|$)")

# What a spreadsheet would run as a formula, unless it is a plain number.
FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
PLAIN_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")


def markdown(blocks: Sequence[Block]) -> str:
    """Returns headings, paragraphs and tables as Markdown, escaped so that a user's text is never
    read as markup."""
    parts = []
    for index, block in enumerate(blocks):
        match block:
            case Heading(text, is_title):
                parts.append(f"{'##' if index and not is_title else '#'} {_markdown_text(text)}")
            case Paragraph(text):
                parts.append(_markdown_paragraph(text))
            case Table():
                parts += [f"**{_markdown_text(block.title)}**", _markdown_table(block)]
                parts += [_markdown_paragraph(block.note)] if block.note else []
    return "\n\n".join(parts)


def _markdown_text(text: str) -> str:
    """Escapes the characters that Markdown would read as markup anywhere in a line."""
    return MARKDOWN_MARKS.sub(r"\\\g<0>", harmless(text).strip())


def _markdown_paragraph(text: str) -> str:
    """Escapes a paragraph for Markdown, including any start that would open a list or a rule."""
    return MARKDOWN_OPENERS.sub(r"\1\\\2", _markdown_text(text))


def _markdown_table(table: Table) -> str:
    """Writes a table in Markdown. Markdown allows only one row of headers, so a column's group
    header is put in front of its own header."""
    headers = [": ".join(filter(None, (column.group, column.header))) for column in table.columns]
    rows = [list(map(_markdown_text, row)) for row in [headers, *table.rows()]]
    rows.insert(1, [":--" if column.is_text else "--:" for column in table.columns])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def csv(frame: pl.DataFrame) -> str:
    """A frame as CSV. Text that a spreadsheet would run as a formula gets an apostrophe first."""
    check_not_forked("write CSV")
    # As a row of its own, the header may repeat a name that disarming has made of another.
    header = pl.DataFrame([list(map(_disarmed, frame.columns))], orient="row")
    parts = header, pl.DataFrame(list(map(_as_text, frame)))
    return "".join(part.write_csv(include_header=False) for part in parts)


def _disarmed(text: str) -> str:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if FORMULA.match(text) and not PLAIN_NUMBER.fullmatch(text) else text


def _as_text(column: pl.Series) -> pl.Series:
    """A column made safe for CSV: lists are joined by commas, or the sentences of notes by spaces,
    and text cannot be a formula."""
    if isinstance(column.dtype, pl.List):
        joint = " " if column.name == "notes" else ", "
        texts = [joint.join(map(str, items)) if items else None for items in column.to_list()]
    elif is_text(column):
        texts = column.to_list()
    else:
        return column
    safe = {text: text and _disarmed(text) for text in set(texts)}
    return pl.Series(column.name, list(map(safe.get, texts)), pl.String)
