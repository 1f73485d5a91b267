"""Reads data files as people save them."""

import os
import pickle
import subprocess
import sys
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from unioda.checks import check_choice
from unioda.data.columns import Missing, apply_missing, check_stray_words, missing_columns
from unioda.data.files.delimited import read_delimited
from unioda.data.files.labelled import READERS, read_labelled
from unioda.data.files.layout import Request
from unioda.data.files.workbook import read_workbook
from unioda.data.frames import as_frame, check_columns
from unioda.errors import InputError
from unioda.interface import public

__all__ = ["Request", "read", "read_file"]

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SCANNERS = {".parquet": pl.scan_parquet, ".pq": pl.scan_parquet}
_SCANNERS |= dict.fromkeys((".arrow", ".feather"), pl.scan_ipc)  # type: ignore[arg-type]
_UNREADABLE = (
    OSError,
    EOFError,
    zlib.error,
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
)
_IMPORTED_BY = os.getpid()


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
) -> pl.DataFrame:
    """Reads a CSV, TSV, Parquet, Arrow, Excel, SPSS, Stata or SAS file into a polars frame.

    Args:
        columns: Read only these.
        missing: Codes that mean no answer: a list, or a mapping from column to list.
        encoding: Needed for text that is not UTF-8, UTF-16 or Windows-1252.
        decimal: "." or ",", needed only where the file could be read either way.
        sheet: A workbook's sheet; by default the first that holds a table.
        text: Columns to keep as text, however much they look like numbers.
        labels: Whether value labels replace their codes, or the columns in which they do.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"read() takes the path of a file, not {type(path).__name__}.")
    request = Request(
        Path(path),
        None if columns is None else _names(columns),
        missing,
        encoding,
        None if decimal is None else check_choice("decimal", decimal, (".", ",")),
        sheet,
        _names(text),
        labels if isinstance(labels, bool) else _names(labels),
    )
    frame = read_file(request)
    check_columns([*request.text, *missing_columns(missing)], frame.columns)
    cleaned = [apply_missing(series, missing) for series in frame]
    for series in cleaned:
        if series.name not in request.text:
            check_stray_words(series, f"pass text=[{series.name!r}]", in_use=False)
    return pl.DataFrame(cleaned)


def _names(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(dict.fromkeys(names))


def is_forked() -> bool:
    return os.getpid() != _IMPORTED_BY


def read_file(request: Request) -> pl.DataFrame:
    """The file's table. Stray words are left for the caller, who knows which columns matter."""
    if is_forked():
        return _read_in_new_process(request)
    path = Path(os.path.expanduser(request.path))
    request = request._replace(path=path)
    suffix = path.suffix.lower()
    try:
        if not path.exists() or path.is_dir():
            raise InputError("There is no such file.")
        if path.is_file() and not path.stat().st_size:
            raise InputError("The file is empty.")
        if suffix in _SCANNERS:
            return as_frame(_SCANNERS[suffix](path.resolve(), glob=False), request.columns)
        if suffix in _WORKBOOKS:
            return read_workbook(request)
        return read_labelled(request) if suffix in READERS else read_delimited(request)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except _UNREADABLE as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path}: The file cannot be read ({cause}).") from error


def _read_in_new_process(request: Request) -> pl.DataFrame:
    """polars' threads do not survive a fork, and its readers would wait for them for ever."""
    if isinstance(request.missing, Mapping):
        request = request._replace(missing=dict(request.missing))
    program = f"from {__name__} import _answer_parent; _answer_parent()"
    done = subprocess.run(
        [sys.executable, "-P", "-c", program],
        input=pickle.dumps(request),
        stdout=subprocess.PIPE,
        check=True,
    )
    answer: pl.DataFrame | InputError = pickle.loads(done.stdout)
    if isinstance(answer, InputError):
        raise answer
    return answer


def _answer_parent() -> None:
    answer: pl.DataFrame | InputError
    try:
        answer = read_file(pickle.load(sys.stdin.buffer))
    except InputError as error:
        answer = error
    pickle.dump(answer, sys.stdout.buffer)
