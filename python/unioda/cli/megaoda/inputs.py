"""Finds and reads the files that a command file names."""

import operator
import os
import re
from pathlib import Path, PureWindowsPath

import numpy as np
import polars as pl

from unioda.arrays import Floats
from unioda.cli.megaoda.program import NUMBER, Settings
from unioda.data.files.encoding import decode
from unioda.errors import InputError

_COMPARISONS = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
# R writes Inf and NA, which must not spoil the columns beside them.
_NUMBER = re.compile(f"{NUMBER}|-?Inf|NaN|NA")


def read_text(path: Path) -> str:
    try:
        # DOS editors end a file with Ctrl-Z.
        return decode(path.read_bytes().rstrip(b"\x1a"))[0]
    except OSError as error:
        raise InputError(f"Cannot read {str(path)!r}: {error.strerror}.") from error


def locate(folder: Path, name: str) -> Path:
    """The path of a named file, matched as on Windows: in any letter case, with either slash."""
    written = PureWindowsPath(name)
    if written.drive and os.name != "nt":
        written = PureWindowsPath(written.name)  # A path from another machine.
    path = folder
    for part in Path(written.as_posix()).parts:
        if not os.path.lexists(path / part) and os.access(path, os.R_OK) and os.path.isdir(path):
            alike = [entry for entry in os.listdir(path) if entry.casefold() == part.casefold()]
            if len(alike) > 1:
                raise InputError(f"{name} could be any of {sorted(alike)}. Spell it exactly.")
            part = alike[0] if alike else part
        path /= part
    return path


def load(settings: Settings, folder: Path, name: str | None) -> tuple[pl.DataFrame, int]:
    """Reads the data file `name` in `folder`. Returns its rows as a frame, and the number of rows
    that INCLUDE and EXCLUDE statements removed.

    If `name` is None, the rows are those between DATA and END in the command file.
    """
    width = settings.table[1] if settings.table else len(settings.variables)
    if name:
        path = locate(folder, name)
        grid = _numbers(read_text(path), width, path.name, 1)
    else:
        assert settings.inline is not None
        grid = _numbers(settings.inline.text, width, "DATA", settings.inline.line)
    if settings.table:
        return _cells(grid, settings.table[0]), 0
    kept = np.ones(len(grid), np.bool_)
    for rule in settings.filters:
        values = grid[:, settings.place(rule.variable)]
        kept &= _COMPARISONS[rule.operator](values, rule.value) == rule.keeps
    grid = grid[kept]
    for names, code in settings.missing:
        places = list(map(settings.place, settings.expand(names)))
        grid[:, places] = np.where(grid[:, places] == code, np.nan, grid[:, places])
    frame = pl.DataFrame(dict(zip(settings.variables, grid.T, strict=True)), nan_to_null=True)
    return frame, int((~kept).sum())


def _numbers(text: str, width: int, source: str, first_line: int) -> Floats:
    """Parses text with `width` numbers on each line into a matrix. `source` and `first_line` give
    the name of the text and the number of its first line, for error messages."""
    rows = []
    for number, line in enumerate(text.splitlines(), first_line):
        words = line.replace(",", " ").split()
        if not all(map(_NUMBER.fullmatch, words)):
            word = next(word for word in words if not _NUMBER.fullmatch(word))
            raise InputError(f"{source} has {word[:40]!r} on line {number:,}, which is no number.")
        if words and len(words) != width:
            raise InputError(
                f"{source} has {len(words):,} values on line {number:,}, not {width:,}."
            )
        if words:
            rows.append(np.array([np.nan if word == "NA" else float(word) for word in words]))
    if not rows:
        raise InputError(f"{source} has no rows.")
    return np.array(rows)


def _cells(table: Floats, height: int) -> pl.DataFrame:
    """A table of counts as a frame with one row for each cell."""
    if len(table) != height:
        raise InputError(f"The table has {len(table):,} rows, not {height:,}.")
    rows, columns = np.indices(table.shape) + 1
    return pl.DataFrame({"ROW": rows.ravel(), "COL": columns.ravel(), "COUNT": table.ravel()})
