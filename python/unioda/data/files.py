"""Reads data files."""

import os
from pathlib import Path

import polars as pl

from unioda.data.frames import as_frame
from unioda.errors import InputError


def read_columns(path: str | os.PathLike[str], columns: list[str] | None) -> pl.DataFrame:
    file = Path(path)
    if not file.is_file():
        raise InputError(f"There is no file {str(file)!r}.")
    if file.suffix.lower() == ".parquet":
        return as_frame(pl.scan_parquet(file, glob=False), columns)
    return as_frame(pl.read_csv(file, infer_schema_length=None, glob=False), columns)
