"""Lazy frames and sets of Parquet files, and whether to collect them or read them in chunks."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import polars as pl

from unioda.data.files.parquet import collect, reading
from unioda.data.formula import parse_formula
from unioda.data.frames import Data, check_columns, scan
from unioda.data.provenance import codebook_of
from unioda.errors import InputError

COLLECTED_VALUES = 25_000_000
"""Rows times columns in use. More are streamed."""
MOST_COLLECTED_VALUES = 500_000_000
"""The same, where an option needs every row in memory."""

Source: TypeAlias = Data


class Stream(NamedTuple):
    """Data that is too large to collect."""

    frame: pl.LazyFrame
    rows: int


def open_source(
    data: Source, formula: str, extras: Sequence[str], obstacle: str | None
) -> Data | Stream:
    """A stream if the data is lazy and large, and otherwise something that `as_frame` takes.

    `extras` are the columns needed beside the formula's. `obstacle` names any option that cannot
    be streamed.
    """
    with reading():
        frame = scan(data)
        if frame is None:
            return data
        names, used = frame.collect_schema().names(), parse_formula(formula).variables
        if used is not None:
            check_columns([*used, *extras], names)
            names = list(dict.fromkeys([*used, *extras]))
        rows = frame.select(pl.len()).collect(engine="streaming").item()
        values = rows * len(names)
        if values <= (MOST_COLLECTED_VALUES if obstacle else COLLECTED_VALUES):
            return collect(frame, names)
    if obstacle:
        raise InputError(
            f"{obstacle} needs all the rows in memory, and {rows:,} rows of {len(names):,} "
            f"columns would take {8 * values / 1e9:,.1f} GB. Leave that option out, or collect "
            "the data yourself and pass the frame."
        )
    return Stream(codebook_of(frame).attach(frame.select(pl.selectors.by_name(names))), rows)
