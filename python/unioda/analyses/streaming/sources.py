"""Decides whether a lazy frame or a set of Parquet files is collected or streamed, and divides a
stream into parts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import polars as pl

from unioda.data.files.parquet import ParquetSet, collect, reading
from unioda.data.formula import parse_formula
from unioda.data.frames import check_columns, is_paths, scan
from unioda.data.provenance import Codebook, codebook_of, without_index
from unioda.errors import InputError
from unioda.forking import check_not_forked

COLLECTED_VALUES = 25_000_000
"""Data with more values than this, counted as rows times columns in use, are streamed."""
MOST_COLLECTED_VALUES = 500_000_000
"""The most values that are collected for an option that needs every row in memory."""
PART_ROWS = 2_000_000
"""The usual number of rows in a part, which is the piece of a streamed table that one task
reads."""


class Part(NamedTuple):
    """A run of consecutive rows of a streamed table, which one task reads. The division into parts
    depends on the files alone, and never on the workers."""

    number: int
    start: int
    """The position of the part's first row in the whole table."""
    rows: int
    files: range = range(0)
    """The positions, in the list of Parquet files, of the files that hold the part's rows."""
    skipped: int = 0
    """The number of rows at the start of the part's first file that belong to earlier parts."""


@dataclass(frozen=True, eq=False)
class Stream:
    """A table that is too large to collect, and so is read a part at a time."""

    source: ParquetSet | pl.LazyFrame
    parts: Sequence[Part]
    columns: Sequence[str]
    codebook: Codebook
    conversions: Sequence[pl.Expr] = ()
    """Expressions that turn text columns into numbers as they are read."""

    def frame(self, part: Part) -> pl.LazyFrame:
        """A lazy frame of the part's rows, with the columns in use."""
        check_not_forked("read a file")
        frame = self.source
        if isinstance(frame, ParquetSet):
            frame = frame.scan(part.files).slice(part.skipped, part.rows)
        chosen = frame.select(pl.selectors.by_name(self.columns))
        return self.codebook.attach(chosen.with_columns(self.conversions))

    def types(self, part: Part, subject: str = "The data") -> pl.Schema:
        """The types of the part's columns. If they cannot be read, the error names `subject`."""
        with reading(subject):
            return self.frame(part).collect_schema()

    def chunks(self, part: Part, size: int) -> Iterator[pl.DataFrame]:
        """Yields the part's rows as frames of about `size` rows."""
        with reading():
            for chunk in self.frame(part).collect_batches(chunk_size=size):
                yield self.codebook.attach(chunk.rechunk())


def open_source(
    data: Any, formula: str, extras: Sequence[str], obstacle: str | None, ids: Sequence[str] = ()
) -> pl.DataFrame | Stream:
    """Opens a lazy frame or Parquet files: as a stream if they are large, and else as a frame.

    `extras` are the columns needed beside the formula's. `obstacle` names any option that cannot
    be streamed. `ids` name rows in diagnostics, which a stream does not have.
    """
    files = ParquetSet.of(data) if is_paths(data) else None
    frame = files.codebook.attach(files.scan()) if files else scan(data)
    assert frame is not None
    parsed = parse_formula(formula)
    with reading():
        names = frame.collect_schema().names()
        if parsed.variables is not None:
            check_columns([*parsed.variables, *extras, *ids], names)
            names = list(dict.fromkeys([*parsed.variables, *extras, *ids]))
        pieces = [files.scan([file]) for file in range(len(files.files))] if files else [frame]
        counted = pl.collect_all([piece.select(pl.len()) for piece in pieces], engine="streaming")
    sizes = [count.item() for count in counted]
    rows = sum(sizes)
    values = rows * len(names)
    if values <= (MOST_COLLECTED_VALUES if obstacle else COLLECTED_VALUES):
        return collect(frame, names)
    if obstacle:
        raise InputError(
            f"{obstacle} needs all the rows in memory, and {rows:,} rows of {len(names):,} "
            f"columns would take {8 * values / 1e9:,.1f} GB. Leave that option out, or collect "
            "the data yourself and pass the frame."
        )
    named = [*parsed.response.variables, *parsed.right.variables, *extras]
    names = [name for name in names if name in named or name not in ids]
    codebook = codebook_of(frame)
    names, notes = without_index(names, named, codebook)
    parts = _parts(sizes) if files else [Part(0, 0, rows)]
    return Stream(files or frame, parts, names, replace(codebook, notes=(*codebook.notes, *notes)))


def _parts(sizes: Sequence[int]) -> list[Part]:
    """Divides files with these numbers of rows into parts. Small files go together, and a large
    one is divided."""
    parts: list[Part] = []
    start = 0
    for file, size in enumerate(sizes):
        if parts and not parts[-1].skipped and parts[-1].rows + size <= PART_ROWS:
            last = parts[-1]
            parts[-1] = last._replace(rows=last.rows + size, files=range(last.files[0], file + 1))
        else:
            count = max(round(size / PART_ROWS), 1)
            for low, high in pairwise(size * piece // count for piece in range(count + 1)):
                parts.append(Part(0, start + low, high - low, range(file, file + 1), low))
        start += size
    parts = [part for part in parts if part.rows]
    return [part._replace(number=number) for number, part in enumerate(parts)]
