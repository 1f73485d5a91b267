"""Parquet and Arrow files, and folders, patterns and lists of Parquet files."""

import base64
import glob
import itertools
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

import polars as pl

from unioda.data.arrow import pandas_codebook
from unioda.data.files.cells import Notation, typed
from unioda.data.labels import Scale
from unioda.data.provenance import Codebook, codebook_of
from unioda.data.series import check_columns
from unioda.errors import InputError, require
from unioda.forking import check_not_forked
from unioda.writing import as_path

SUFFIXES = (".parquet", ".pq")
ARROW_SUFFIXES = (".arrow", ".feather")
_UNREADABLE = (
    OSError,
    EOFError,
    zlib.error,
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
)
_TABLE_LOGS = {"_delta_log": "scan_delta", "metadata/*.metadata.json": "scan_iceberg"}


@contextmanager
def reading(subject: str = "The data") -> Iterator[None]:
    """Turns a failure to read into an `InputError`."""
    try:
        yield
    except _UNREADABLE as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{subject} cannot be read ({cause}).") from error


def collect(frame: pl.LazyFrame, columns: Sequence[str] | None) -> pl.DataFrame:
    codebook = codebook_of(frame)
    with reading():
        if columns is not None:
            check_columns(columns, frame.collect_schema().names())
            frame = frame.select(pl.selectors.by_name(columns))
        return codebook.attach(frame.collect())


def is_parquet(place: Path) -> bool:
    """Whether this is a Parquet file, or a folder or pattern that should hold some."""
    if place.suffix.lower() in SUFFIXES:
        return os.path.exists(place) or _is_pattern(place)
    return os.path.isdir(place) or (not os.path.exists(place) and place.name.endswith("*"))


def is_paths(data: object) -> bool:
    """Whether `data` names Parquet files."""
    if isinstance(data, list | tuple):
        return bool(data) and all(isinstance(one, str | os.PathLike) and one for one in data)
    return isinstance(data, str | os.PathLike) and data != "" and is_parquet(as_path(data))


def scan_paths(data: Any) -> pl.LazyFrame:
    files = ParquetSet.of(data)
    return files.codebook.attach(files.scan())


@dataclass(frozen=True)
class ParquetSet:
    """Files that make one table. It is small enough to send to a worker, which reads its share."""

    files: tuple[Path, ...]
    partitions: pl.DataFrame
    """For each file, the values in the names of its folders within the set, such as year=2020."""
    scales: dict[str, pl.Enum]
    """The ordered categories that polars alone would read without their order."""
    codebook: Codebook

    @classmethod
    def of(cls, data: Any) -> Self:
        """From a path or a list of them, each a file, a folder or a pattern."""
        check_not_forked("read a file")
        places = list(map(as_path, data if isinstance(data, list | tuple) else [data]))
        within = {
            file.absolute(): file.relative_to(_root(place))
            for place in places
            for file in _files(place)
        }
        files = tuple(within)
        with reading(f"{places[0]}: The file"):
            metadata = pl.read_parquet_metadata(files[0])
            types = _scan(files[:1]).collect_schema()
            loose = [name for name, dtype in types.items() if dtype == pl.Categorical]
            scales = _parquet_scales(files, loose) if _may_be_ordered(metadata) else {}
        partitions = _partitions(within.values()).drop(types.names(), strict=False)
        return cls(files, partitions, scales, pandas_codebook(metadata))

    def scan(self, numbers: Iterable[int] | None = None) -> pl.LazyFrame:
        """All the files, or those at some positions, with the columns and types of all."""

        def values(number: int) -> tuple[Any, ...]:
            return self.partitions.row(number) if self.partitions.width else ()

        parts, types = [], self.partitions.schema
        chosen = range(len(self.files)) if numbers is None else numbers
        for row, own in itertools.groupby(chosen, values):
            constants = (pl.lit(v, types[n]).alias(n) for n, v in zip(types, row, strict=True))
            parts.append(_scan([self.files[number] for number in own]).with_columns(constants))
        return pl.concat(parts).cast(dict(self.scales))  # type: ignore[arg-type]


def _scan(files: Sequence[Path]) -> pl.LazyFrame:
    # polars would also take columns from the folders above the set.
    return pl.scan_parquet(list(files), glob=False, hive_partitioning=False)


def _partitions(paths: Iterable[Path]) -> pl.DataFrame:
    pairs = (
        (folder.split("=", 1) for folder in path.parts[:-1] if "=" in folder) for path in paths
    )
    rows = [{unquote(name): unquote(value) for name, value in own} for own in pairs]
    columns = []
    for name in dict.fromkeys(name for row in rows for name in row):
        cells = pl.Series(name, [row.get(name) for row in rows])
        columns.append(typed(cells.replace("__HIVE_DEFAULT_PARTITION__", None), Notation()))
    return pl.DataFrame(columns)


def scan_arrow(path: Path) -> pl.LazyFrame:
    frame = pl.scan_ipc(path.resolve(), glob=False)
    loose = [name for name, dtype in frame.collect_schema().items() if dtype == pl.Categorical]
    if not loose:
        return frame
    table = require("pyarrow.feather", "files").read_table(path, columns=loose)
    ordered = [name for name in loose if table[name].type.ordered]
    return frame.cast({name: _scale(name, table[name].chunks) for name in ordered})


def _may_be_ordered(metadata: dict[str, str]) -> bool:
    """pyarrow is optional, so it is spared for files that are known to have no hidden order."""
    if "pandas" in metadata:
        return '"ordered": true' in metadata["pandas"]
    return b"_PL_CATEGORICAL" not in base64.b64decode(metadata.get("ARROW:schema", ""))


def _parquet_scales(files: Sequence[Path], names: Sequence[str]) -> dict[str, pl.Enum]:
    if not names:
        return {}
    parquet = require("pyarrow.parquet", "files")
    schema = parquet.read_schema(files[0])
    ordered = [name for name in names if getattr(schema.field(name).type, "ordered", False)]
    heads = [
        batch
        for file in (files if ordered else ())
        if (batch := next(parquet.ParquetFile(file).iter_batches(1024, columns=ordered), None))
    ]
    return {name: _scale(name, [batch[name] for batch in heads]) for name in ordered}


def _scale(name: str, parts: Sequence[Any]) -> pl.Enum:
    """The longest of the parts' dictionaries, with which the others must agree."""
    orders = [part.dictionary.to_pylist() for part in parts]
    longest: list[str] = max(orders, key=len, default=[])
    for order in orders:
        own = set(order)
        if order != [label for label in longest if label in own]:
            raise InputError(
                f"The files order the categories of {name!r} differently. Save them alike."
            )
    return Scale.parse(longest, name).dtype


def _is_pattern(place: Path) -> bool:
    return not os.path.exists(place) and any(sign in str(place) for sign in "*?[")


def _root(place: Path) -> Path:
    """The folder within which the set lies."""
    while _is_pattern(place):
        place = place.parent
    return place.parent if os.path.isfile(place) else place


def _files(place: Path) -> list[Path]:
    if os.path.isfile(place):
        if place.suffix.lower() not in SUFFIXES:
            raise InputError(f"{place}: A list of files must be all Parquet files.")
        return [place]
    root = _root(place)
    found = place.rglob("*") if os.path.isdir(place) else glob.glob(str(place), recursive=True)
    files = sorted(
        file
        for file in map(Path, found)
        if file.suffix.lower() in SUFFIXES and file.is_file()
        # Writers such as Spark keep unfinished parts and logs under names like these.
        if not any(part.startswith((".", "_")) for part in file.relative_to(root).parts)
    )
    if not files:
        raise InputError(f"{place}: There is no such file, and no Parquet file within it.")
    for folder in {folder for file in files for folder in file.absolute().parents}:
        for log, scanner in _TABLE_LOGS.items():
            if any(folder.glob(log)):
                raise InputError(
                    f"{folder} keeps a log of its rows, and its files include deleted ones. "
                    f"Pass polars.{scanner}(path) as the data."
                )
    return files
