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
    """The file as Windows would find it: in any letter case, with either kind of slash."""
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


def load(settings: Settings, path: Path | None) -> tuple[pl.DataFrame, int]:
    """The rows of a file, or of DATA ... END, and how many the filters removed."""
    width = settings.table[1] if settings.table else len(settings.variables)
    if path is not None:
        grid = _numbers(read_text(path), width, path.name, 1)
    else:
        assert settings.inline is not None
        grid = _numbers(settings.inline.text, width, "DATA", settings.inline.line)
    if settings.table:
        return _cells(grid, settings.table[0]), 0
    kept = np.ones(len(grid), np.bool_)
    for rule in settings.filters:
        values = grid[:, settings.places[rule.variable]]
        kept &= _COMPARISONS[rule.operator](values, rule.value) == rule.keeps
    grid = grid[kept]
    for names, code in settings.missing:
        places = [settings.places[name] for name in settings.expand(names)]
        grid[:, places] = np.where(grid[:, places] == code, np.nan, grid[:, places])
    columns = [
        pl.Series(name, values, nan_to_null=True)
        for name, values in zip(settings.variables, grid.T, strict=True)
    ]
    return pl.DataFrame(columns), int((~kept).sum())


def _numbers(text: str, width: int, source: str, first_line: int) -> Floats:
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
    if len(table) != height:
        raise InputError(f"The table has {len(table):,} rows, not {height:,}.")
    rows, columns = np.indices(table.shape) + 1
    return pl.DataFrame({"ROW": rows.ravel(), "COL": columns.ravel(), "COUNT": table.ravel()})
