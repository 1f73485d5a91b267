"""Turns the `data` of any call into a polars frame, whatever form the user gave it in."""

import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
import polars as pl

from unioda.data.columns import check_columns as check_columns
from unioda.data.columns import column as column
from unioda.data.columns import is_pandas
from unioda.data.files import Request, read_file
from unioda.data.files.folders import is_parquet
from unioda.data.files.parquet import collect, scan_paths
from unioda.data.missing import Missing
from unioda.data.provenance import NO_CODEBOOK, codebook_of, pandas_codebook
from unioda.data.series import as_column as as_column
from unioda.data.series import as_series as as_series
from unioda.data.series import from_dictionary
from unioda.errors import InputError, require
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
    """Tells whether `data` is a table with named columns, or the path of one, as opposed to a
    single column of values."""
    named = hasattr(type(data), "columns") or hasattr(type(data), "schema")
    # A list of text is a column of categories, so a list of files has to hold paths.
    first = data[0] if isinstance(data, list | tuple) and data else None
    return named or isinstance(data, str | os.PathLike | Mapping) or isinstance(first, os.PathLike)


def is_paths(data: object) -> bool:
    """Tells whether `data` is the path of Parquet files, or a list of paths."""
    if isinstance(data, list | tuple):
        return bool(data) and all(isinstance(path, str | os.PathLike) and path for path in data)
    return isinstance(data, str | os.PathLike) and data != "" and is_parquet(as_path(data))


def scan(data: Data) -> pl.LazyFrame | None:
    """Returns a lazy frame if the data can be read in parts (Parquet or lazy), or else None."""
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
    """Returns the data as a polars frame: all of it, or only `columns`, each of which must exist.

    Pass `missing` as well as calling `apply_missing` afterwards: in a file, the codes that are
    missing bear on whether a column is a labelled scale or a date. When all columns are read,
    `named` lists those that the user named, which a file may spell in another letter case.
    """
    wanted = None if columns is None else tuple(dict.fromkeys(columns))
    if isinstance(data, pl.DataFrame):
        if wanted is None:
            return data
        frame = pl.DataFrame([column(data, name) for name in wanted])
        codebook = codebook_of(data)
        return frame if codebook is NO_CODEBOOK else codebook.attach(frame)
    if isinstance(data, str | os.PathLike) and not is_paths(data):
        request = Request(as_path(data), wanted, missing)
        return _read_whole(request, named) if wanted is None else read_file(request)
    if isinstance(data, Mapping) or is_pandas(data, "DataFrame", "Series"):
        return _from_columns(data, wanted)
    if (lazy := scan(data)) is not None:
        return collect(lazy, wanted)
    if hasattr(data, "__arrow_c_stream__"):
        return _from_arrow(data, wanted)
    raise _not_a_table(data)


def _read_whole(request: Request, named: Iterable[str]) -> pl.DataFrame:
    """Reads every column of a file, and spells the `named` ones in the user's letter case."""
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
    """Builds a polars frame from a pandas frame, one row of such a frame, or a mapping from names
    to values. Only the `wanted` columns are converted, or all for None."""
    if is_pandas(table, "Series"):
        if not (wanted and table.index.isin(wanted).any()):
            raise _not_a_table(table)
        table = table.to_dict()  # It is one row of a frame.
    if isinstance(table, Mapping) and all(map(_is_single, table.values())):
        table = {name: [value] for name, value in table.items()}
    keys = {str(key): key for key in table}
    for name in wanted or ():
        if name not in keys and is_pandas(table, "DataFrame") and name in table.index.names:
            raise InputError(f"{name!r} is in the frame's index. Call reset_index() first.")
    check_columns(wanted or [], keys)
    given = {name: table[keys[name]] for name in (keys if wanted is None else wanted)}
    if isinstance(table, Mapping):
        check_aligned(*given.values())
    series = [as_column(values, name) for name, values in given.items()]
    check_lengths(series)
    return pl.DataFrame(series)


def _from_arrow(data: Any, wanted: Sequence[str] | None) -> pl.DataFrame:
    """Converts a table that offers Arrow's C stream, such as pyarrow's or DuckDB's.

    The table goes through pyarrow, because polars alone forgets the order of a dictionary.
    """
    check_not_forked("import an Arrow table")
    pyarrow = require("pyarrow", "files")
    # DuckDB's ENUM has an order, although its Arrow export does not say so.
    kinds = zip(getattr(data, "columns", ()), getattr(data, "types", ()), strict=False)
    enums = {name for name, kind in kinds if getattr(kind, "id", None) == "enum"}
    try:
        stream = pyarrow.RecordBatchReader.from_stream(data)
        names = list(stream.schema.names if wanted is None else wanted)
        check_columns(names, stream.schema.names)
        for name in names:
            if len(stream.schema.get_all_field_indices(name)) > 1:
                raise InputError(f"The data has two columns called {name!r}. Rename one.")
        empty = stream.schema.empty_table().select(names)
        batches = (batch.select(names) for batch in stream)
        table = pyarrow.Table.from_batches(batches, empty.schema)
        columns = [
            from_dictionary(table[name], name, ordered=name in enums)
            if pyarrow.types.is_dictionary(table[name].type)
            else pl.DataFrame(table.select([name])).to_series()
            for name in names
        ]
    except (pyarrow.ArrowException, pl.exceptions.PolarsError) as error:
        raise InputError(f"The Arrow data cannot be read as a table ({error}).") from error
    metadata = {key.decode(): value for key, value in (stream.schema.metadata or {}).items()}
    return pandas_codebook(metadata).attach(pl.DataFrame(columns))


def _is_single(value: object) -> bool:
    return np.isscalar(value) or not isinstance(value, Iterable)


def check_lengths(series: Sequence[pl.Series]) -> None:
    """Refuses columns that are not all equally long."""
    for other in series[1:]:
        if len(other) != len(series[0]):
            raise InputError(
                f"{series[0].name!r} has {len(series[0]):,} values and {other.name!r} has "
                f"{len(other):,}. Their lengths must be equal."
            )


def check_aligned(*given: object) -> None:
    """Refuses pandas objects that hold the same rows in different orders.

    Rows are paired by position, whereas a user of pandas may expect them to be paired by index.
    """
    tables: list[Any] = [value for value in given if is_pandas(value, "Series", "DataFrame")]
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
