"""Lazy frames and sets of Parquet files, and whether to collect them or read them in chunks."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import polars as pl

from unioda.data.files.parquet import ParquetSet, collect, is_paths, reading
from unioda.data.formula import parse_formula
from unioda.data.frames import Data, check_columns, scan
from unioda.data.provenance import Codebook, codebook_of, without_index
from unioda.errors import InputError
from unioda.forking import check_not_forked

COLLECTED_VALUES = 25_000_000
"""Rows times columns in use. More are streamed."""
MOST_COLLECTED_VALUES = 500_000_000
"""The same, where an option needs every row in memory."""
PART_ROWS = 2_000_000


class Part(NamedTuple):
    """The rows that one task reads. Parts depend on the files alone, and never on the workers."""

    number: int
    start: int
    """The position of its first row in the whole table."""
    rows: int
    files: range = range(0)
    skipped: int = 0
    """Rows of its first file that belong to earlier parts."""


@dataclass(frozen=True, eq=False)
class Stream:
    """Data that is too large to collect."""

    source: ParquetSet | pl.LazyFrame
    parts: Sequence[Part]
    columns: Sequence[str]
    codebook: Codebook
    conversions: Sequence[pl.Expr] = ()

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    def frame(self, part: Part) -> pl.LazyFrame:
        check_not_forked("read a file")
        frame = self.source
        if isinstance(frame, ParquetSet):
            frame = frame.scan(part.files).slice(part.skipped, part.rows)
        chosen = frame.select(pl.selectors.by_name(self.columns))
        return self.codebook.attach(chosen.with_columns(self.conversions))

    def chunks(self, part: Part, size: int) -> Iterator[pl.DataFrame]:
        with reading():
            for chunk in self.frame(part).collect_batches(chunk_size=size):
                yield self.codebook.attach(chunk.rechunk())


def open_source(
    data: Data, formula: str, extras: Sequence[str], obstacle: str | None, ids: Sequence[str] = ()
) -> Data | Stream:
    """A stream if the data is lazy and large, and otherwise something that `as_frame` takes.

    `extras` are the columns needed beside the formula's. `obstacle` names any option that cannot
    be streamed. `ids` name rows in diagnostics, which a stream does not have.
    """
    files = ParquetSet.of(data) if is_paths(data) else None
    frame = files.codebook.attach(files.scan()) if files else scan(data)
    if frame is None:
        return data
    with reading():
        parsed, names = parse_formula(formula), frame.collect_schema().names()
        if parsed.variables is not None:
            check_columns([*parsed.variables, *extras, *ids], names)
            names = list(dict.fromkeys([*parsed.variables, *extras, *ids]))
        pieces = [files.scan([at]) for at in range(len(files.files))] if files else [frame]
        counted = pl.collect_all([piece.select(pl.len()) for piece in pieces], engine="streaming")
    sizes = [count.item() for count in counted]
    rows, values = sum(sizes), sum(sizes) * len(names)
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
    names, notes = without_index(names, named, codebook := codebook_of(frame))
    parts = _parts(sizes) if files else [Part(0, 0, rows)]
    return Stream(files or frame, parts, names, replace(codebook, notes=(*codebook.notes, *notes)))


def _parts(sizes: Sequence[int]) -> list[Part]:
    """From each file's number of rows. Small files go together, and a large one is divided."""
    parts: list[Part] = []
    start = 0
    for file, size in enumerate(sizes):
        if parts and not parts[-1].skipped and parts[-1].rows + size <= PART_ROWS:
            last = parts[-1]
            parts[-1] = last._replace(rows=last.rows + size, files=range(last.files[0], file + 1))
        else:
            count = max(round(size / PART_ROWS), 1)
            for low, high in itertools.pairwise(size * at // count for at in range(count + 1)):
                parts.append(Part(0, start + low, high - low, range(file, file + 1), low))
        start += size
    return [part._replace(number=at) for at, part in enumerate(p for p in parts if p.rows)]
