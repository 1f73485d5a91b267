"""Reads CSV, Parquet, Arrow, Excel, SPSS, Stata and SAS files, with the quirks that they have when
people save them. This module chooses the reader for a file."""

import os
from collections.abc import Iterable, Sequence

import polars as pl

from unioda.checks import check_choice, check_flag
from unioda.data.columns import check_columns
from unioda.data.files.delimited import read_delimited
from unioda.data.files.folders import is_parquet
from unioda.data.files.labelled import READERS, read_labelled
from unioda.data.files.layout import Request as Request
from unioda.data.files.parquet import ARROW_SUFFIXES, collect, reading, scan_arrow, scan_paths
from unioda.data.files.workbook import read_workbook
from unioda.data.missing import Missing, apply_missing, missing_columns
from unioda.data.number_text import check_stray_words
from unioda.data.provenance import codebook_of
from unioda.errors import InputError, option_name
from unioda.forking import check_not_forked
from unioda.interface import public
from unioda.writing import as_path, protect

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


@public
def read(
    path: str | os.PathLike[str],
    *,
    columns: Sequence[str] | None = None,
    missing: Missing = None,
    encoding: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    text: Sequence[str] = (),
    labels: bool | Sequence[str] = True,
    weighted: bool = True,
) -> pl.DataFrame:
    """Reads a CSV, TSV, Parquet, Arrow, Excel, SPSS, Stata or SAS file into a polars frame.

    Parameters
    ----------
    path : path
        A file, or a folder or pattern of Parquet files.
    columns : list of str, optional
        The names of the columns to read. By default, all of them.
    encoding : str, optional
        The text's encoding. By default it is Unicode, or else guessed and named in the notes.
    decimal : str, optional
        "." or ",", needed only where the file could be read either way.
    sheet : str, optional
        A workbook's sheet. By default, the first that holds a table.
    text : list of str, optional
        Columns to keep as text, however much they look like numbers.
    labels : bool or list of str
        Whether labelled columns show their labels, or the columns that do. Others show codes.
    weighted : bool
        False ignores the weighting under which an SPSS file was saved.

    Returns
    -------
    polars.DataFrame
        A labelled column is an `Enum` that also keeps its codes. The frame's `codebook` has the
        file's variable labels.

    Examples
    --------
    >>> unioda.read("examples/anes96.csv", columns=["PID", "age"]).shape
    (944, 2)
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"read() takes the path of a file, not {type(path).__name__}.")
    for option, value in ("encoding", encoding), ("sheet", sheet):
        if not isinstance(value, str | None):
            raise InputError(f"{option_name(option)} must be a name, not {value!r:.60}.")
    request = Request(
        as_path(path),
        None if columns is None else _names("columns", columns),
        missing,
        encoding,
        None if decimal is None else check_choice("decimal", decimal, (".", ",")),
        sheet,
        _names("text", text),
        labels if isinstance(labels, bool) else _names("labels", labels),
        check_flag("weighted", weighted),
    )
    frame = read_file(request)
    check_columns([*request.text, *missing_columns(missing)], frame.columns)
    cleaned = [apply_missing(series, missing) for series in frame]
    for series in cleaned:
        if series.name not in request.text:
            check_stray_words(series, f"pass text=[{series.name!r}]", in_use=False)
    return codebook_of(frame).attach(pl.DataFrame(cleaned))


def _names(option: str, names: object) -> tuple[str, ...]:
    """Returns the value of an option as distinct names of columns. One name is a list of one."""
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not all(isinstance(name, str) for name in listed):
        raise InputError(f"{option} must list the names of columns, not {names!r:.60}.")
    return tuple(dict.fromkeys(map(str, listed)))


def read_file(request: Request) -> pl.DataFrame:
    """Reads a file with the reader for its kind, and puts the path at the start of any error.

    The caller checks for stray words among numbers, because only it knows which columns matter.
    """
    check_not_forked("read a file")
    path = request.path
    suffix = path.suffix.lower()
    with reading(f"{path}: The file"):
        # An empty path would otherwise mean every Parquet file below the working folder.
        parquet = scan_paths(path) if path.parts and is_parquet(path) else None
    try:
        with reading("The file"):
            if parquet is not None:
                return collect(parquet, request.columns)
            if not path.exists() or path.is_dir():
                raise InputError("There is no such file.")
            if path.is_file() and not path.stat().st_size:
                raise InputError("The file is empty.")
            protect(path)
            if suffix in ARROW_SUFFIXES:
                return collect(scan_arrow(path), request.columns)
            if suffix in _WORKBOOKS:
                return read_workbook(request)
            return read_labelled(request) if suffix in READERS else read_delimited(request)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error.__cause__
