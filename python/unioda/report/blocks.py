"""The parts that a result is shown in. All their text is plain: renderers escape it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import singledispatch
from itertools import groupby
from typing import Any

import polars as pl

from unioda.report import cells

GAP = "..."


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Finding(Paragraph):
    """The conclusion. It ends what is printed, and opens a report."""


@dataclass(frozen=True)
class Column:
    header: str
    values: Sequence[Any] | pl.Series
    show: cells.Format = cells.number
    group: str = ""
    """A header above this one, shared with the neighbours that give the same."""

    @property
    def is_text(self) -> bool:
        """Text is set flush left and may wrap. Anything else is set flush right."""
        return self.show is cells.label


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    """What `result.table(name)` calls it."""
    title: str
    frame: pl.DataFrame
    """The unrounded values, for `result.table()` and CSV."""
    columns: Sequence[Column]
    """What a reader sees."""
    note: str = ""
    main: bool = False
    """Whether `result.table()` gives this one. Otherwise it gives the first."""

    @classmethod
    def of(
        cls,
        name: str,
        title: str,
        frame: pl.DataFrame,
        shown: cells.Shown | None = None,
        *,
        note: str = "",
        main: bool = False,
    ) -> "Table":
        """`shown` gives the header and format of the columns to show. By default all are shown."""
        shown = shown or {
            key: (key, cells.number if dtype.is_numeric() else cells.label)
            for key, dtype in frame.schema.items()
        }
        columns = [Column(header, frame[key], show) for key, (header, show) in shown.items()]
        return cls(name, title, frame, columns, note, main)

    def __len__(self) -> int:
        return len(self.columns[0].values)

    def rows(self, most: int | None = None) -> list[list[str]]:
        """The cells as text. Past `most` rows, only the first and last few."""
        if most is None or len(self) <= most:
            return [self._row(index) for index in range(len(self))]
        kept = most // 4
        first, last = range(kept), range(len(self) - kept, len(self))
        return [*map(self._row, first), [GAP] * len(self.columns), *map(self._row, last)]

    def footnote(self, most: int | None = None) -> str:
        if most is None or len(self) <= most:
            return self.note
        return f"{self.note} table({self.name!r}) has all {self.frame.height:,} rows.".lstrip()

    def _row(self, index: int) -> list[str]:
        return [cells.cell(column.values[index], column.show) for column in self.columns]


def spans(columns: Sequence[Column]) -> list[tuple[str, range]]:
    """Each upper header and the columns under it. Empty if no column has one."""
    if not any(column.group for column in columns):
        return []
    runs = groupby(range(len(columns)), key=lambda index: columns[index].group)
    members = [(group, list(run)) for group, run in runs]
    return [(group, range(run[0], run[-1] + 1)) for group, run in members]


Block = Heading | Paragraph | Table


@dataclass(frozen=True)
class Chart:
    caption: str
    draw: Callable[..., None]
    """Takes matplotlib axes, and any keyword options."""
    size: tuple[float, float] = (7.0, 4.2)
    """In inches."""
    leads: bool = False
    """Whether a report opens with it. Otherwise a report opens with the first."""


@dataclass(frozen=True)
class Figure:
    """A chart that has been drawn for a document."""

    caption: str
    image: bytes
    width: float
    """In inches."""


@singledispatch
def summary(result: object) -> list[Block]:
    """What `print` shows. It starts with a heading, which is also the title of the report."""
    return [Heading(type(result).__name__)]


@singledispatch
def details(result: object) -> list[Block]:
    """What the report and `table` offer beyond the summary."""
    return []


@singledispatch
def charts(result: object) -> dict[str, Chart]:
    """The figures by kind, the default first."""
    return {}


def notes(sentences: Sequence[str]) -> list[Block]:
    return [Paragraph(f"Note: {sentence}") for sentence in dict.fromkeys(sentences)]
