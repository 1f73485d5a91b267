"""The one way in: every call turns its `data` into a polars frame here."""

import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
import polars as pl

from unioda.data.arrow import from_arrow
from unioda.data.columns import Missing, is_pandas
from unioda.data.columns import check_columns as check_columns
from unioda.data.columns import column as column
from unioda.data.files import Request, read_file
from unioda.data.files.parquet import collect, is_paths, scan_paths
from unioda.data.provenance import NO_CODEBOOK, codebook_of
from unioda.data.series import as_column as as_column
from unioda.data.series import as_series as as_series
from unioda.errors import InputError
from unioda.forking import check_not_forked
from unioda.writing import as_path


class PandasFrame(Protocol):
    @property
    def iloc(self) -> Any: ...


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Path: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = (
    Path
    | Sequence[Path]
    | pl.DataFrame
    | pl.LazyFrame
    | PandasFrame
    | ArrowStream
    | Mapping[str, Any]
)


def is_table(data: object) -> bool:
    """Whether this is data with named columns, as opposed to one column of values."""
    named = hasattr(type(data), "columns") or hasattr(type(data), "schema")
    # A list of text is a column of categories, so a list of files has to hold paths.
    first = data[0] if isinstance(data, list | tuple) and data else None
    return named or isinstance(data, str | os.PathLike | Mapping) or isinstance(first, os.PathLike)


def scan(data: Data) -> pl.LazyFrame | None:
    """A lazy frame for data that can be read in parts, which is Parquet or lazy already."""
    if isinstance(data, pl.LazyFrame):
        check_not_forked("run a lazy frame")
        return data
    return scan_paths(data) if is_paths(data) else None


def as_frame(
    data: Data,
    columns: Iterable[str] | None = None,
    *,
    missing: Missing = None,
    named: Iterable[str] = (),
) -> pl.DataFrame:
    """The data as a polars frame: all of it, or only `columns`, each of which must exist.

    Pass `missing` as well as calling `apply_missing` afterwards: in a file, the codes that are
    missing bear on whether a column is a labelled scale or a date. When all columns are read,
    `named` lists those that the user named, which a file may spell in another letter case.
    """
    wanted = None if columns is None else tuple(dict.fromkeys(columns))
    if isinstance(data, pl.DataFrame):
        if wanted is None:
            return data
        frame, codebook = pl.DataFrame([column(data, name) for name in wanted]), codebook_of(data)
        return frame if codebook is NO_CODEBOOK else codebook.attach(frame)
    if isinstance(data, str | os.PathLike) and not is_paths(data):
        request = Request(as_path(data), wanted, missing)
        return _read_whole(request, named) if wanted is None else read_file(request)
    if isinstance(data, Mapping) or is_pandas(data, "DataFrame", "Series"):
        return _from_columns(data, wanted)
    if (lazy := scan(data)) is not None:
        return collect(lazy, wanted)
    if hasattr(data, "__arrow_c_stream__"):
        return from_arrow(data, wanted)
    raise _not_a_table(data)


def _read_whole(request: Request, named: Iterable[str]) -> pl.DataFrame:
    frame = read_file(request)
    absent = {name.casefold(): name for name in named if name not in frame.columns}
    wanted = [absent.get(heading.casefold(), heading) for heading in frame.columns]
    if wanted == frame.columns or len(set(wanted)) < len(wanted):
        return frame
    # The reader matches the letter case of the columns that it is asked for by name.
    return read_file(request._replace(columns=tuple(wanted)))


def _not_a_table(data: object) -> InputError:
    return InputError(
        "The data must be a file's path, a polars, pandas or Arrow table, or a mapping from names "
        f"to arrays, not {type(data).__name__}."
    )


def _from_columns(table: Any, wanted: Sequence[str] | None) -> pl.DataFrame:
    if is_pandas(table, "Series"):
        if not (wanted and table.index.isin(wanted).any()):
            raise _not_a_table(table)
        table = table.to_dict()  # It is one row of a frame.
    if isinstance(table, Mapping) and all(map(_is_single, table.values())):
        table = {name: [value] for name, value in table.items()}
    keys = {str(key): key for key in table}
    for name in wanted or () if is_pandas(table, "DataFrame") else ():
        if name not in keys and name in table.index.names:
            raise InputError(f"{name!r} is in the frame's index. Call reset_index() first.")
    check_columns(wanted or [], keys)
    given = {name: table[keys[name]] for name in (keys if wanted is None else wanted)}
    if isinstance(table, Mapping):
        check_aligned(*given.values())
    series = [as_column(values, name) for name, values in given.items()]
    check_lengths(series)
    return pl.DataFrame(series)


def _is_single(value: object) -> bool:
    return np.isscalar(value) or not isinstance(value, Iterable)


def check_lengths(series: Sequence[pl.Series]) -> None:
    for other in series[1:]:
        if len(other) != len(series[0]):
            raise InputError(
                f"{series[0].name!r} has {len(series[0]):,} values and {other.name!r} has "
                f"{len(other):,}. Their lengths must be equal."
            )


def check_aligned(*given: object) -> None:
    """Rows pair by position, so pandas objects must not hold the same rows in different orders."""
    tables: list[Any] = [one for one in given if is_pandas(one, "Series", "DataFrame")]
    indexes: list[Any] = []
    for table in tables:
        if not any(map(table.index.equals, indexes)):
            indexes.append(table.index)
    for first, second in itertools.combinations(indexes, 2):
        if len(first) == len(second) and first.isin(second).all():
            raise InputError(
                "Two pandas objects have the same index in different orders, and rows are paired "
                "by position. Use reindex() to pair them by index, or to_numpy() to keep the order."
            )
