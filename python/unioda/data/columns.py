"""One column at a time: its missing values, its numbers and its categories.

The work is done in NumPy or by polars' single-threaded kernels, because polars' thread pool
does not survive a fork.
"""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unioda.arrays import Flags, Floats, Ints
from unioda.errors import InputError

Label: TypeAlias = bool | int | float | str
Missing: TypeAlias = Sequence[Any] | Mapping[str, Any] | None
"""Codes that mean no answer: a list for every column, or a list for each named column."""


def is_text(series: pl.Series) -> bool:
    return isinstance(series.dtype, pl.String | pl.Enum | pl.Categorical)


def check_labels(option: str, labels: Any) -> list[Label]:
    """Plain numbers or text from a list that the user gave; a lone value is a list of one."""
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        labels = [labels]
    plain = [label.item() if isinstance(label, np.generic) else label for label in labels]
    for label in plain:
        if not isinstance(label, Label):
            raise InputError(f"{option} must list numbers or text, not {label!r}.")
    return plain


def missing_codes(missing: Missing, name: str) -> list[Label]:
    """The codes that mean no answer in the column `name`."""
    codes = missing.get(name) if isinstance(missing, Mapping) else missing
    return [] if codes is None else check_labels("missing", codes)


def missing_columns(missing: Missing) -> list[str]:
    """The columns that `missing` names, which must exist like any other."""
    return list(missing) if isinstance(missing, Mapping) else []


def apply_missing(series: pl.Series, missing: Missing) -> pl.Series:
    """The column with null for its missing codes. Text that is then all numbers becomes numeric."""
    codes = missing_codes(missing, series.name)
    if not codes:
        return series
    if not is_text(series):
        wanted = [number for code in codes if (number := _number(code)) is not None]
        if not series.dtype.is_numeric():
            return series
        values = _array(series)
        precision = values.dtype if values.dtype.kind == "f" else None
        return _blank(series, np.isin(values, np.array(wanted, precision)))
    words = {str(tidy(code)) for code in codes}
    labels, index = categories(series)
    hit = np.array([label in words for label in labels] + [False])
    if not hit.any():
        return series
    if isinstance(series.dtype, pl.Enum):
        kept = [label for label in series.dtype.categories if label not in words]
        return _blank(series, hit[index]).cast(pl.String).cast(pl.Enum(kept))
    rest = [None if label in words else label for label in labels]
    numbers = [_number(label) for label in rest]
    if numbers.count(None) == rest.count(None):
        return pl.Series(series.name, np.array([*numbers, None], np.float64)[index])
    return _blank(series, hit[index])


def _blank(series: pl.Series, rows: Flags) -> pl.Series:
    return series.set(pl.Series(rows), None) if rows.any() else series


def _number(label: Label | None) -> float | None:
    try:
        return None if label is None else float(label)
    except (ValueError, OverflowError):
        return None


def tidy(label: Label) -> Label:
    """A whole number as an int, so that a level reads 3 and not 3.0."""
    whole = isinstance(label, float) and label.is_integer() and abs(label) < 2**53
    return int(label) if whole else label


def present(series: pl.Series) -> Flags | None:
    """Which rows are neither null nor NaN; None when all are."""
    if series.dtype.is_float():
        values = _array(series)
        return ~np.isnan(values) if len(values) and np.isnan(values.min()) else None
    return ~null_rows(series) if series.null_count() else None


def null_rows(series: pl.Series) -> Flags:
    return series.is_null().to_numpy()


def keep(series: pl.Series, rows: Ints | None) -> pl.Series:
    """The given rows; None means all."""
    return series if rows is None else series.gather(rows)


def _array(series: pl.Series) -> NDArray[Any]:
    """A numeric or Boolean column in its own type if NumPy has it, and as floats with any null."""
    wide = isinstance(series.dtype, pl.Decimal | pl.Int128 | pl.UInt128 | pl.Null)
    if wide or (series.null_count() and not series.dtype.is_float()):
        series = series.cast(pl.Float64)
    return series.to_numpy()


def as_floats(series: pl.Series) -> Floats:
    """The column's numbers, with NaN for a missing one. Often a read-only view."""
    if is_text(series):
        labels, index = categories(series)
        numbers = [_number(label) for label in labels]
        if None in numbers:
            word = numbers.index(None)
            raise InputError(
                f"Column {series.name!r} must hold numbers, but row "
                f"{np.argmax(index == word) + 1:,} has {labels[word]!r}. "
                "Correct it, or list it in missing= if it means no answer."
            )
        return np.array([*numbers, None], np.float64).take(index)
    _check_type(series)
    return _array(series).astype(np.float64, copy=False)


def check_finite(values: Floats, name: str, rows: Ints | None = None) -> None:
    """Refuses infinite values. `rows` are their positions in the user's data."""
    if (infinite := np.isinf(values)).any():
        row = int(infinite.argmax())
        raise InputError(
            f"{name!r} is infinite in row {(row if rows is None else rows[row]) + 1:,}. "
            "Correct the value or make it missing."
        )


def _check_type(series: pl.Series) -> None:
    if not (series.dtype.is_numeric() or series.dtype in (pl.Boolean, pl.Null)):
        raise InputError(
            f"Column {series.name!r} has the type {series.dtype.base_type()}. "
            "Convert it to numbers or text, or leave it out."
        )


def categories(series: pl.Series) -> tuple[list[Label], NDArray[np.integer[Any]]]:
    """The distinct values in order, and each row's position among them (-1 if it has none).

    An Enum keeps its own order; anything else is sorted.
    """
    if isinstance(series.dtype, pl.Enum):
        names = series.dtype.categories.to_list()
        used, index = categories(series.to_physical())
        return [names[int(code)] for code in used], index
    if is_text(series):
        texts = series.to_list()
        labels = sorted(set(texts) - {None})
        place = {None: -1} | {label: code for code, label in enumerate(labels)}
        return labels, np.fromiter(map(place.__getitem__, texts), np.int32, len(texts))
    _check_type(series)
    values = _array(series)
    distinct = np.unique(values)
    distinct = distinct[distinct == distinct]
    index = np.searchsorted(distinct, values).astype(np.int32)
    index[index == len(distinct)] = -1
    convert = bool if series.dtype == pl.Boolean else tidy
    return [convert(label) for label in distinct.tolist()], index


def positions(found: Sequence[Label], known: Sequence[Label]) -> list[int | None]:
    """Where each found label stands among the known. The number 3 matches the text "3"."""
    place: dict[object, int] = {str(tidy(label)): code for code, label in enumerate(known)}
    place |= {label: code for code, label in enumerate(known)}
    numeric = all(isinstance(label, Real) for label in known)
    return [
        place.get(label, place.get(_number(label) if numeric else str(label))) for label in found
    ]
