"""The headings, paragraphs, tables and charts in which a result describes itself.

Each type of result registers a layout with `summary` and `details`, and its figures with `charts`.
The renderers then turn the same blocks into every format. All text here is plain, and each
renderer escapes it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import singledispatch
from itertools import groupby
from typing import Any

import polars as pl

from unioda.report import cells
from unioda.report.glossary import GLOSSARY

GAP = "..."


@dataclass(frozen=True)
class Heading:
    text: str
    is_title: bool = False
    """Whether it starts a further result within a document, and so ranks with the title."""


@dataclass(frozen=True)
class Paragraph:
    text: str


class Verdict(Paragraph):
    """The paragraph with a result's conclusion. It ends the printed summary, and opens a report."""


@dataclass(frozen=True)
class TableColumn:
    """One column of a table as a reader sees it: a header, the values and their format."""

    header: str
    values: Sequence[Any] | pl.Series
    show: cells.Format = cells.number
    group: str = ""
    """A header above this column's header. Neighbours with the same group share it."""

    @property
    def is_text(self) -> bool:
        """Whether the column holds labels, which are set flush left and may wrap."""
        return self.show is cells.label


@dataclass(frozen=True, eq=False)
class Table:
    """A table in two forms: unrounded values for programs, and formatted columns for readers."""

    name: str
    """The name by which `result.table(name)` finds this table."""
    title: str
    frame: pl.DataFrame
    """The unrounded values, which `result.table()`, CSV files and workbooks give."""
    columns: Sequence[TableColumn]
    """The columns that printed text and documents show."""
    note: str = ""
    main: bool = False
    """Whether `result.table()` gives this table. If no table is marked, it gives the first."""
    reported: bool = True
    """Whether a written report has this table. If not, only `table` and a workbook give it."""

    @classmethod
    def of(
        cls,
        name: str,
        title: str,
        frame: pl.DataFrame,
        shown: cells.Shown | Sequence[str] | None = None,
        note: str = "",
        *,
        main: bool = False,
    ) -> "Table":
        """Makes a table that shows columns of `frame` as they are.

        `shown` maps the columns to their headers and formats, or lists columns that the glossary
        knows. Columns that the frame lacks are left out. By default all are shown, by their names.
        """
        shown = shown or {
            key: (key, cells.number if dtype.is_numeric() else cells.label)
            for key, dtype in frame.schema.items()
        }
        known = shown if isinstance(shown, Mapping) else GLOSSARY
        keys = [key for key in shown if key in frame.columns]
        columns = [TableColumn(known[key][0], frame[key], known[key][1]) for key in keys]
        return cls(name, title, frame, columns, note, main)

    def __len__(self) -> int:
        return len(self.columns[0].values)

    def rows(self, most: int | None = None) -> list[list[str]]:
        """The table's cells as text. A table of more than `most` rows loses its middle rows."""
        if most is None or len(self) <= most:
            return [self._row(index) for index in range(len(self))]
        first = map(self._row, range(most // 4))
        last = map(self._row, range(len(self) - most // 4, len(self)))
        return [*first, [GAP] * len(self.columns), *last]

    def footnote(self, most: int | None = None) -> str:
        """The note under the table. Past `most` rows, it also says how to get all the rows."""
        if most is None or len(self) <= most:
            return self.note
        return f"{self.note} table({self.name!r}) has all {self.frame.height:,} rows.".lstrip()

    def _row(self, index: int) -> list[str]:
        return [cells.cell(column.values[index], column.show) for column in self.columns]


def spans(columns: Sequence[TableColumn]) -> list[tuple[str, list[int]]]:
    """Each group header of a table, with the positions of the columns under it.

    The list is empty if no column has a group.
    """
    if not any(column.group for column in columns):
        return []
    runs = groupby(range(len(columns)), key=lambda index: columns[index].group)
    return [(group, list(run)) for group, run in runs]


Block = Heading | Paragraph | Table
Layout = Iterator[Block | str]
"""The return type of a layout function, which yields the headings, paragraphs and tables that
describe a result. A string stands for a paragraph, and empty strings are left out."""


class ReportPart:
    """One part of every report, either the summary or the details. Each type of result registers a
    layout function, which yields its headings, paragraphs and tables for that part.

    Calling a `ReportPart` with a result returns those items as a list.
    """

    def __init__(self, fallback: Callable[[Any], Sequence[Block]]) -> None:
        self._layout: Any = singledispatch(fallback)

    def register(self, layout: Callable[..., Any]) -> None:
        """Registers `layout` as the function that yields this part of the report, for the type of
        result with which its parameter is annotated."""
        self._layout.register(layout)

    def __call__(self, result: object) -> list[Block]:
        parts = (Paragraph(x) if isinstance(x, str) else x for x in self._layout(result))
        return [block for block in parts if isinstance(block, Table) or block.text]


summary = ReportPart(lambda result: [Heading(type(result).__name__)])
"""Gives the headings, paragraphs and tables that `print` shows for a result. The first is a
heading, which is also the report's title."""
details = ReportPart(lambda result: [])
"""Gives the headings, paragraphs and tables that a result's `report` and `table` methods offer
beyond its printed summary. If the first is a `Verdict`, then all before the first heading open the
report, in place of the summary's verdict."""


@dataclass(frozen=True)
class Chart:
    """A figure that a result offers, which is drawn only when it is asked for."""

    caption: str
    draw: Callable[..., None]
    """Draws the figure. It takes matplotlib axes, and the keyword options of `plot`."""
    size: tuple[float, float] = (6.2, 3.6)
    """The width and height in inches. A page has room for 6.2 by 8."""
    leads: bool = False
    """Whether a report opens with this figure. If none is marked, it opens with the first."""
    reported: bool = True
    """Whether a report may have this figure without being asked. It takes the first four."""


Charts = dict[str, Chart]


@dataclass(frozen=True)
class Figure:
    """A chart that has been drawn as an image for a document."""

    caption: str
    image: bytes
    width: float
    """The width in inches."""
    label: str = ""
    """The figure's name in its document, such as "Figure 2."."""


@singledispatch
def charts(result: object) -> Charts:
    """The charts that a result offers, by the `kind` that `plot` takes. The default comes first."""
    return {}


def notes(sentences: Sequence[str]) -> list[Block]:
    """A paragraph that starts with "Note:" for each distinct sentence."""
    return [Paragraph(f"Note: {sentence}") for sentence in dict.fromkeys(sentences)]
