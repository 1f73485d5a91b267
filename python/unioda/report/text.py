"""Renders a report's blocks (headings, paragraphs and tables) as plain text, 80 columns wide."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len

from unioda.report.blocks import Block, Heading, Paragraph, Table, spans
from unioda.report.cells import NO_BREAK
from unioda.report.panels import Page, TablePanel

SCREEN = Page(room=80, whole=20, width=cell_len)
SPACE = " " * SCREEN.gap


def render(blocks: Sequence[Block], most_rows: int | None = None) -> str:
    """Returns headings, paragraphs and tables as plain text. A table of more than `most_rows` rows
    loses its middle rows."""
    parts = ("\n".join(_lines(block, most_rows)) for block in blocks)
    return "\n\n".join(parts).replace(NO_BREAK, " ")


def _lines(block: Block, most_rows: int | None) -> list[str]:
    """Returns the lines of text for one heading, paragraph or table. A heading is underlined."""
    match block:
        case Heading(text):
            lines = _wrap(text)
            return [*lines, "=" * max(map(cell_len, lines))]
        case Paragraph(text):
            return _wrap(text)
        case Table():
            panels = SCREEN.panels(block.columns, block.rows(most_rows))
            body = "\n\n".join("\n".join(_panel(panel)) for panel in panels)
            note = block.footnote(most_rows)
            return [*_wrap(block.title), body, *(_wrap(note) if note else [])]


def _wrap(text: str) -> list[str]:
    return SCREEN.wrap(text, SCREEN.room)


def _panel(panel: TablePanel) -> Iterator[str]:
    """Yields the lines of a panel (the columns of a table that fit side by side), with a rule above
    it, under its headers and below it."""
    columns = panel.columns
    widths = panel.widths

    def lines(row: list[str]) -> Iterator[str]:
        for parts in zip_longest(*map(SCREEN.wrap, row, widths), fillvalue=""):
            padded = map(_pad, parts, widths, (column.is_text for column in columns))
            yield SPACE.join(padded).rstrip()

    rule = "-" * SCREEN.total(widths)
    yield rule
    if groups := spans(columns):
        rooms = [SCREEN.total([widths[index] for index in under]) for _, under in groups]
        wrapped = map(SCREEN.wrap, (group for group, _ in groups), rooms)
        for parts in zip_longest(*wrapped, fillvalue=""):
            yield SPACE.join(map(str.center, parts, rooms)).rstrip()
    yield from lines([column.header for column in columns])
    yield rule
    for row in panel.rows:
        yield from lines(row)
    yield rule


def _pad(text: str, room: int, flush_left: bool) -> str:
    """Pads text with spaces to `room` terminal cells, counting wide characters as two."""
    fill = " " * (room - cell_len(text))
    return text + fill if flush_left else fill + text
