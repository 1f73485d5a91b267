"""Converts results to the plain values that strict JSON can hold, and arrays to polars frames."""

import math
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from typing import Any

import numpy as np
import polars as pl


def plain(value: Any) -> Any:
    """Converts a value to data that strict JSON can hold. Arrays and frames become lists, results
    become dicts, and NaN and infinity become None."""
    if isinstance(value, np.ndarray):
        return np.where(np.isfinite(value), value.astype(object), np.array(None)).tolist()
    if isinstance(value, pl.DataFrame):
        # An id column can hold dates or decimals, which JSON lacks.
        exotic = pl.selectors.temporal() | pl.selectors.decimal()
        return plain(value.with_columns(exotic.cast(pl.String)).to_dicts())
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "to_dict"):
        return value.to_dict()
    if is_dataclass(value) and not isinstance(value, type):
        return plain(asdict(value))
    return defined(value) if isinstance(value, float) else value


def plain_fields(result: object, *names: str) -> dict[str, Any]:
    """Returns a dict of the named attributes of a result, each converted to data that strict JSON
    can hold."""
    return {name: plain(getattr(result, name)) for name in names}


def defined(value: float | np.floating[Any] | None) -> float | None:
    """Returns a number as a Python float, or None if the number is NaN, infinite or already
    None."""
    return float(value) if value is not None and math.isfinite(value) else None


def number_frame(columns: Mapping[str, Any]) -> pl.DataFrame:
    """Builds a polars frame from a mapping of names to columns, turning each NaN of a NumPy array
    into null."""
    return pl.DataFrame(dict(columns), nan_to_null=True)
