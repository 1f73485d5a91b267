"""Reads Parquet and Arrow files, and folders, patterns and lists of Parquet files."""

import base64
import itertools
import math
import zlib
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

import polars as pl

from unioda.data.columns import Scale, check_columns, tidy
from unioda.data.files.folders import find_files
from unioda.data.provenance import Codebook, codebook_of, pandas_codebook
from unioda.data.series import declared_order
from unioda.errors import InputError, quoted, require
from unioda.forking import check_not_forked
from unioda.writing import as_path, protect

ARROW_SUFFIXES = (".arrow", ".feather")
_UNREADABLE = (
    OSError,
    EOFError,
    zlib.error,
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
)
_NO_PARTITION = ("__HIVE_DEFAULT_PARTITION__", "")
"""The values by which the name of a partition's folder says that its value is missing."""


@contextmanager
def reading(subject: str = "The data") -> Iterator[None]:
    """Turns any failure to read a file into an `InputError` that starts with `subject`."""
    try:
        yield
    except _UNREADABLE as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{subject} cannot be read ({cause}).") from error


def collect(frame: pl.LazyFrame, columns: Sequence[str] | None) -> pl.DataFrame:
    """Collects the named `columns` of a lazy frame, or all of them for None. The result keeps the
    lazy frame's `Codebook`, which has the file's labels and notes."""
    codebook = codebook_of(frame)
    with reading():
        if columns is not None:
            check_columns(columns, frame.collect_schema().names())
            frame = frame.select(pl.selectors.by_name(columns))
        return codebook.attach(frame.collect())


def scan_paths(data: Any) -> pl.LazyFrame:
    files = ParquetSet.of(data)
    return files.codebook.attach(files.scan())


@dataclass(frozen=True)
class ParquetSet:
    """The Parquet files that together make one table. The object holds no rows, so it can be sent
    to a worker process, which then reads its own share of the files."""

    files: tuple[Path, ...]
    partitions: pl.DataFrame
    """A frame with a row for each file and a column for each partition key. A file under the folder
    year=2020, within the set's own folder, has 2020 in the column "year"."""
    layouts: tuple[int, ...]
    """For each file, a number that identifies its schema. Files with the same columns and types
    have the same number."""
    types: pl.Schema
    """The columns of all the files together, each in a type that holds the values of all."""
    codebook: Codebook

    @classmethod
    def of(cls, data: Any) -> Self:
        """Finds the files and their common columns, given files, folders or patterns."""
        check_not_forked("read a file")
        places = list(map(as_path, data if isinstance(data, list | tuple) else [data]))
        with reading(f"{places[0]}: The file"):
            within, notes = find_files(places)
        files = tuple(within)
        distinct: dict[tuple[tuple[str, pl.DataType], ...], int] = {}
        layouts = []
        for file in files:
            with reading(f"{file}: The file"):
                protect(file)
                columns = tuple(_scan([file]).collect_schema().items())
            layouts.append(distinct.setdefault(columns, len(distinct)))
        schemas = list(map(dict, distinct))
        with reading(f"{places[0]}: The file"):
            types = _common_types(files, schemas)
            codebook = pandas_codebook(pl.read_parquet_metadata(files[0]))
        if partial := [name for name in types if not all(name in kinds for kinds in schemas)]:
            notes.append(f"Some files lack {quoted(partial)}, which is missing in their rows.")
        partitions = _partitions(within.values(), types)
        return cls(files, partitions, tuple(layouts), types, replace(codebook, notes=tuple(notes)))

    def scan(self, numbers: Iterable[int] | None = None) -> pl.LazyFrame:
        """Scans the files at the given positions, or all, with the columns and types of the whole
        set.
        """

        def kind(number: int) -> tuple[int, tuple[Any, ...]]:
            values = self.partitions.row(number) if self.partitions.width else ()
            return self.layouts[number], values

        parts = []
        chosen = range(len(self.files)) if numbers is None else numbers
        for (_, values), alike in itertools.groupby(chosen, kind):
            constants = [
                pl.lit(value, dtype).alias(name)
                for (name, dtype), value in zip(self.partitions.schema.items(), values, strict=True)
            ]
            frame = _scan([self.files[number] for number in alike])
            parts.append(_conformed(frame, self.types).with_columns(constants))
        return pl.concat(parts)


def _scan(files: Sequence[Path]) -> pl.LazyFrame:
    # polars would also take columns from the folders above the set.
    return pl.scan_parquet(list(files), glob=False, hive_partitioning=False)


def _conformed(frame: pl.LazyFrame, types: Mapping[str, pl.DataType]) -> pl.LazyFrame:
    """Returns the lazy frame with exactly the columns and types in `types`, in that order. A column
    that the frame lacks is filled with nulls."""
    present = frame.collect_schema()
    if list(present.items()) == list(types.items()):
        return frame
    # Columns are taken by position, because polars reads a name such as ^x$ as a pattern.
    columns = {name: pl.nth(place) for place, name in enumerate(present)}
    return frame.select(
        columns.get(name, pl.repeat(None, pl.len())).cast(dtype).alias(name)
        for name, dtype in types.items()
    )


def _common_types(files: Sequence[Path], schemas: Sequence[Mapping[str, pl.DataType]]) -> pl.Schema:
    """Finds, for each column in the files' `schemas`, a type that holds the values of all."""
    kinds: dict[str, list[pl.DataType]] = {}
    for schema in schemas:
        for name, dtype in schema.items():
            kinds.setdefault(name, []).append(dtype)
    loose = [name for name, dtypes in kinds.items() if pl.Categorical in dtypes]
    orders = _hidden_orders(files, loose)
    types = pl.Schema()
    for name, dtypes in kinds.items():
        types[name] = dtypes[0]
        declared = [dtype.categories.to_list() for dtype in dtypes if isinstance(dtype, pl.Enum)]
        if name in orders or (declared and len(set(dtypes)) > 1):
            types[name] = _scale([*declared, *orders.get(name, ())], name)
        elif len(set(dtypes)) > 1:
            # Types with nothing in common fail when the column is read, and only if it is.
            with suppress(pl.exceptions.PolarsError):
                empty = [pl.DataFrame(schema={"values": dtype}) for dtype in dtypes]
                types[name] = pl.concat(empty, how="vertical_relaxed").dtypes[0]
    return types


def _partitions(paths: Iterable[Path], taken: Container[str]) -> pl.DataFrame:
    """Builds a frame of partition columns, with a row for each path, from folder names such as
    year=2020. A name in `taken`, which the files already have as a column, is left out.

    polars cannot do this for a list of files: it also parses the folders above the set, and fails
    on a value that holds an equals sign.
    """
    pairs = (
        (folder.split("=", 1) for folder in path.parts[:-1] if "=" in folder) for path in paths
    )
    rows = [{unquote(name): unquote(value) for name, value in folders} for folders in pairs]
    names = dict.fromkeys(name for row in rows for name in row if name not in taken)
    return pl.DataFrame([_as_written([row.get(n) for row in rows]).alias(n) for n in names])


def _as_written(words: Sequence[str | None]) -> pl.Series:
    """Returns the values from the names of partition folders as a series. The series holds numbers
    or Booleans if writing those out would give the same words again, and otherwise text, so that
    "007" stays text."""
    text = pl.Series([None if word in _NO_PARTITION else word for word in words], dtype=pl.String)
    flags = text.str.to_lowercase().replace_strict({"true": True, "false": False}, default=None)
    for values in text.cast(pl.Int64, strict=False), text.cast(pl.Float64, strict=False), flags:
        if (values.count(), values.n_unique()) == (text.count(), text.n_unique()) and all(
            isinstance(value, bool | None)
            or (math.isfinite(value) and word in (str(value), str(tidy(value))))
            for word, value in zip(text, values, strict=True)
        ):
            return values
    return text


def scan_arrow(path: Path) -> pl.LazyFrame:
    """Scans an Arrow or Feather file, and keeps the order of its ordered categories."""
    frame = pl.scan_ipc(path.resolve(), glob=False)
    types = frame.collect_schema()
    loose = [name for name, dtype in types.items() if dtype == pl.Categorical]
    if not loose:
        return frame
    table = require("pyarrow.feather", "files").read_table(path, columns=loose)
    scales = {
        name: _scale([chunk.dictionary.to_pylist() for chunk in table[name].chunks], name)
        for name in loose
        if table[name].type.ordered
    }
    return _conformed(frame, {**types, **scales})


def _may_be_ordered(metadata: dict[str, str]) -> bool:
    """Tells from a Parquet file's metadata whether the file may declare an order of categories that
    polars would ignore.

    Reading such an order needs pyarrow, which is optional.
    """
    if "pandas" in metadata:
        return '"ordered": true' in metadata["pandas"]
    return b"_PL_CATEGORICAL" not in base64.b64decode(metadata.get("ARROW:schema", ""))


def _hidden_orders(files: Sequence[Path], names: Sequence[str]) -> dict[str, set[tuple[str, ...]]]:
    """Returns, for each of the named categorical columns that declares an order, the distinct
    orders of its categories across all the row groups of the Parquet files.

    polars alone reads these columns as unordered, unless it wrote them.
    """
    orders: dict[str, set[tuple[str, ...]]] = {}
    for file in files if names else ():
        if not _may_be_ordered(pl.read_parquet_metadata(file)):
            continue
        with require("pyarrow.parquet", "files").ParquetFile(file) as source:
            fields = (field for field in source.schema_arrow if field.name in names)
            ordered = [field.name for field in fields if getattr(field.type, "ordered", False)]
            for group in range(source.num_row_groups if ordered else 0):
                for head in itertools.islice(source.iter_batches(1024, [group], ordered), 1):
                    for name in ordered:
                        orders.setdefault(name, set()).add(tuple(head[name].dictionary.to_pylist()))
    return orders


def _scale(orders: Iterable[Sequence[str]], name: str) -> pl.Enum:
    return Scale.parse(declared_order(orders, name), name).dtype
