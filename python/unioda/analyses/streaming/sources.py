"""Lazy frames and sets of Parquet files, and whether to collect them or read them in chunks."""

import glob
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeAlias

import polars as pl

from unioda.data.files import is_forked
from unioda.data.formula import parse_formula
from unioda.data.frames import Data, check_columns
from unioda.errors import InputError

SUFFIXES = (".parquet", ".pq")
COLLECTED_VALUES = 25_000_000
"""Rows times columns in use. More are streamed."""
MOST_COLLECTED_VALUES = 500_000_000
"""The same, where an option needs every row in memory."""

Source: TypeAlias = Data | Sequence[str | os.PathLike[str]]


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
        frame = _scan(data)
        if frame is None:
            return data  # type: ignore[return-value]
        names, used = frame.collect_schema().names(), parse_formula(formula).variables
        if used is not None:
            check_columns([*used, *extras], names)
            names = list(dict.fromkeys([*used, *extras]))
        rows = frame.select(pl.len()).collect(engine="streaming").item()
        frame, values = frame.select(pl.selectors.by_name(names)), rows * len(names)
        if values <= (MOST_COLLECTED_VALUES if obstacle else COLLECTED_VALUES):
            return frame.collect()
    if obstacle:
        raise InputError(
            f"{obstacle} needs all the rows in memory, and {rows:,} rows of {len(names):,} "
            f"columns would take {8 * values / 1e9:,.1f} GB. Leave that option out, or collect "
            "the data yourself and pass the frame."
        )
    return Stream(frame, rows)


@contextmanager
def reading() -> Iterator[None]:
    try:
        yield
    except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"The data cannot be read ({cause}).") from error


def _scan(data: Source) -> pl.LazyFrame | None:
    if isinstance(data, pl.LazyFrame):
        return data
    given = list(data) if isinstance(data, list | tuple) else [data]
    places = [Path(os.path.expanduser(p)) for p in given if isinstance(p, str | os.PathLike)]
    if not places or len(places) < len(given) or "" in given:
        return None
    if given[0] is data and not _is_large_parquet(places[0]):
        return None
    if is_forked():
        raise InputError(
            "polars cannot read a set of files in a forked process. Start processes with the "
            '"spawn" method, or pass a frame.'
        )
    files, partitioned = [], False
    for place in places:
        found = _files(place)
        below = (file.relative_to(place) if place.exists() else file for file in found)
        partitioned |= any("=" in str(file.parent) for file in below)
        files += [file.absolute() for file in found]
    return pl.scan_parquet(list(dict.fromkeys(files)), glob=False, hive_partitioning=partitioned)


def _is_large_parquet(place: Path) -> bool:
    """Or a folder or a pattern. Any other single file goes to the usual reader."""
    if place.is_dir():
        return True
    if place.suffix.lower() not in SUFFIXES:
        return False
    if not place.exists():
        return _is_pattern(place)
    if is_forked():
        return False
    try:
        frame = pl.scan_parquet(place.absolute(), glob=False)
        rows: int = frame.select(pl.len()).collect().item()
        return rows * len(frame.collect_schema()) > COLLECTED_VALUES
    except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException):
        return False


def _is_pattern(place: Path) -> bool:
    return any(sign in str(place) for sign in "*?[")


def _files(place: Path) -> list[Path]:
    if place.is_file():
        if place.suffix.lower() not in SUFFIXES:
            raise InputError(f"{place}: A list of files must be all Parquet files.")
        return [place]
    if place.is_dir():
        # Writers such as Spark keep unfinished parts and logs under names like these.
        found = [
            file
            for file in place.rglob("*")
            if not any(part.startswith((".", "_")) for part in file.relative_to(place).parts)
        ]
    else:
        found = list(map(Path, glob.glob(str(place), recursive=True)))
    files = sorted(file for file in found if file.suffix.lower() in SUFFIXES and file.is_file())
    if not files:
        raise InputError(f"{place}: There is no such file, and no Parquet file within it.")
    return files
