"""Blocks as plain text, 80 columns wide."""

import unicodedata
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from unioda.report.blocks import Block, Column, Heading, Paragraph, Table, spans
from unioda.report.cells import NO_BREAK, harmless

WIDTH = 80
SPACE = "  "
NARROWEST_TEXT = 14


def render(blocks: Sequence[Block], most_rows: int | None = None) -> str:
    parts = ("\n".join(_lines(block, most_rows)) for block in blocks)
    return "\n\n".join(parts).replace(NO_BREAK, " ")


def _lines(block: Block, most_rows: int | None) -> list[str]:
    match block:
        case Heading(text):
            lines = wrap(text)
            return [*lines, "=" * max(map(width, lines))]
        case Paragraph(text):
            return wrap(text)
        case Table():
            note = block.footnote(most_rows)
            return [*wrap(block.title), *_table(block, most_rows), *(wrap(note) if note else [])]


def width(text: str) -> int:
    """The cells that a terminal gives to this text."""
    return len(text) if text.isascii() else sum(map(_cells, text))


def _cells(char: str) -> int:
    if unicodedata.category(char) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(char) in "WF" else 1


def wrap(text: str, room: int = WIDTH) -> list[str]:
    """Breaks lines at spaces. `textwrap` would miscount wide and combining characters."""
    text = harmless(text)
    if width(text) <= room:
        return [text]
    lines: list[str] = []
    for word in text.split(" "):
        if lines and width(lines[-1]) + 1 + width(word) <= room:
            lines[-1] += f" {word}"
            continue
        lines.append("")
        for char in word:
            if width(lines[-1] + char) > room:
                lines.append("")
            lines[-1] += char
    return lines


def _table(table: Table, most_rows: int | None) -> Iterator[str]:
    rows = [[column.header for column in table.columns], *table.rows(most_rows)]
    by_column = list(zip(*rows, strict=True))
    wanted = [max(width(harmless(text)) for text in texts) for texts in by_column]
    for group, under in spans(table.columns):
        lacking = width(harmless(group)) - _total([wanted[index] for index in under])
        for index in under:
            wanted[index] += max(0, -(-lacking // len(under)))
    least = [
        min(room, NARROWEST_TEXT) if column.is_text else _unbroken(texts)
        for column, texts, room in zip(table.columns, by_column, wanted, strict=True)
    ]
    for number, panel in enumerate(_panels(least)):
        if number:
            yield ""
        widths = _share([least[index] for index in panel], [wanted[index] for index in panel])
        columns = [table.columns[index] for index in panel]
        yield from _panel(columns, widths, [[row[index] for index in panel] for row in rows])


def _unbroken(texts: Sequence[str]) -> int:
    """The room for a column of numbers, of which only the header may wrap."""
    header, *numbers = map(harmless, texts)
    longest_word = max(map(width, header.split(" ")))
    return min(max([min(longest_word, NARROWEST_TEXT), *map(width, numbers)]), WIDTH // 2 - 1)


def _total(widths: Sequence[int]) -> int:
    return sum(widths) + len(SPACE) * (len(widths) - 1)


def _panels(least: Sequence[int]) -> list[list[int]]:
    """Splits a table that cannot fit into several, each led by the first column."""
    panels = [[0]]
    for index in range(1, len(least)):
        if _total([least[member] for member in [*panels[-1], index]]) > WIDTH:
            panels.append([0])
        panels[-1].append(index)
    return panels


def _share(least: list[int], wanted: list[int]) -> list[int]:
    """Hands out the spare room, always to the narrowest column that wants more."""
    widths = least.copy()
    for _ in range(WIDTH - _total(least)):
        if cramped := [index for index, room in enumerate(widths) if room < wanted[index]]:
            widths[min(cramped, key=widths.__getitem__)] += 1
    return widths


def _panel(columns: list[Column], widths: list[int], rows: list[list[str]]) -> Iterator[str]:
    def lines(row: list[str]) -> Iterator[str]:
        for parts in zip_longest(*map(wrap, row, widths), fillvalue=""):
            padded = map(_pad, parts, widths, (column.is_text for column in columns))
            yield SPACE.join(padded).rstrip()

    rule = "-" * _total(widths)
    yield rule
    if groups := spans(columns):
        rooms = [_total([widths[index] for index in under]) for _, under in groups]
        wrapped = map(wrap, (group for group, _ in groups), rooms)
        for parts in zip_longest(*wrapped, fillvalue=""):
            yield SPACE.join(map(str.center, parts, rooms)).rstrip()
    yield from lines(rows[0])
    yield rule
    for row in rows[1:]:
        yield from lines(row)
    yield rule


def _pad(text: str, room: int, flush_left: bool) -> str:
    fill = " " * (room - width(text))
    return text + fill if flush_left else fill + text
