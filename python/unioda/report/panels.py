"""Fits a table to a page, splitting one that is too wide so that no column is ever hidden."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

from rich.cells import cell_len, chop_cells

from unioda.report.blocks import TableColumn, spans
from unioda.report.cells import harmless, words

LONGEST_NAME = 30
"""The width, in digits, up to which a label in a typeset table stays on one line."""

_NARROW = re.compile(r"[fijlrt.,:;() \u00a0-]")
_BROAD = re.compile(r"[A-Zmw%@<>=+~#&]")
_BROADEST = re.compile(r"[MW%@]")


@dataclass(frozen=True)
class TablePanel:
    """Columns of a table that fit side by side on a page, with their cells and their widths."""

    columns: list[TableColumn]
    rows: list[list[str]]
    widths: list[int]


def typeset_width(text: str) -> int:
    """Estimates the width of text in a proportional font, as a number of digits."""
    extra = (len(_BROAD.findall(text)) + len(_BROADEST.findall(text))) / 4
    return math.ceil(cell_len(text) + extra - 0.35 * len(_NARROW.findall(text)))


@dataclass(frozen=True)
class Page:
    """The room that an output format has for a table. Widths are in units of one digit."""

    room: int
    """The width of a line."""
    gap: int = 2
    """The space between two columns."""
    whole: int = LONGEST_NAME
    """Labels up to this width never wrap."""
    width: Callable[[str], int] = typeset_width
    """Measures the width of a text."""

    def total(self, widths: Sequence[int]) -> int:
        """The width of columns that stand side by side, with the gaps between them."""
        return sum(widths) + self.gap * (len(widths) - 1)

    def wrap(self, text: str, room: int) -> list[str]:
        """Breaks text into lines of width `room`, inside a word only if it is longer than that."""
        text = harmless(text)
        if self.width(text) <= room:
            return [text]
        lines: list[str] = []
        for word in words(text):
            if lines and self.width(f"{lines[-1]} {word}") <= room:
                lines[-1] += f" {word}"
            elif word:
                lines += chop_cells(word, max(2, room * cell_len(word) // max(self.width(word), 1)))
        return lines or [""]

    def panels(self, columns: Sequence[TableColumn], rows: list[list[str]]) -> list[TablePanel]:
        """Splits a table by columns into panels, which are narrower tables that each fit the page.
        There are as few as possible, and each repeats the first column."""
        texts = [{harmless(row[index]) for row in rows} for index in range(len(columns))]
        least, wanted = map(list, zip(*map(self._needs, columns, texts), strict=True))
        for group, under in spans(columns):
            for widths, need in (least, self._longest_word(group)), (wanted, self.width(group)):
                lacking = need - self.total([widths[index] for index in under])
                for index in under:
                    widths[index] += max(0, -(-lacking // len(under)))
        panels = []
        for part in self._split(columns, least):
            widths = self._share([least[i] for i in part], [wanted[i] for i in part])
            kept = [[row[i] for i in part] for row in rows]
            panels.append(TablePanel([columns[i] for i in part], kept, widths))
        return panels

    def _longest_word(self, text: str) -> int:
        """The width of the longest word in text, but no more than about half the page."""
        return min(max(map(self.width, words(harmless(text)))), self.room // 2 - self.gap)

    def _needs(self, column: TableColumn, texts: set[str]) -> tuple[int, int]:
        """The least width that a column can have, and the width at which none of it wraps."""
        widest = least = max(map(self.width, texts), default=0)
        if column.is_text and widest > self.whole:
            least = max(self.whole, *map(self._longest_word, texts))
        least = min(max(least, self._longest_word(column.header)), self.room // 2 - self.gap)
        return least, max(widest, self.width(harmless(column.header)))

    def _split(self, columns: Sequence[TableColumn], least: list[int]) -> list[list[int]]:
        """Divides a table's columns into groups that each fit the page, given each column's `least`
        width. Returns the positions of the columns in each group, which always start with column
        0."""

        def fits(part: list[int]) -> bool:
            return self.total([least[index] for index in part]) <= self.room

        parts = [[0]]
        for group, run in groupby(range(1, len(columns)), lambda index: columns[index].group):
            members = list(run)
            # Columns under one header stay together if they can.
            together = group and fits([0, *members])
            for added in [members] if together else [[index] for index in members]:
                if not fits([*parts[-1], *added]) and len(parts[-1]) > 1:
                    parts.append([0])
                parts[-1] += added
        return parts

    def _share(self, least: list[int], wanted: list[int]) -> list[int]:
        """Returns the widths of columns that stand side by side. Each starts at its `least` width,
        and spare room goes to the narrowest column that is still below its `wanted` width."""
        widths = least.copy()
        for _ in range(self.room - self.total(least)):
            if cramped := [index for index, room in enumerate(widths) if room < wanted[index]]:
                widths[min(cramped, key=widths.__getitem__)] += 1
        return widths
