"""Figures as plain data: for strict JSON, and in frames."""

import math
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from typing import Any

import numpy as np
import polars as pl


def plain(value: Any) -> Any:
    """A value as strict JSON holds it: lists for arrays and frames, and None for NaN."""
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
    """The named attributes of a result, as strict JSON holds them."""
    return {name: plain(getattr(result, name)) for name in names}


def defined(value: float | np.floating[Any] | None) -> float | None:
    """A figure as a Python float, or None if it is NaN or infinite."""
    return float(value) if value is not None and math.isfinite(value) else None


def number_frame(columns: Mapping[str, Any]) -> pl.DataFrame:
    """A frame with nulls for the NaNs of its arrays."""
    return pl.DataFrame(dict(columns), nan_to_null=True)
