"""Turns whatever the user passed into polars frames and series."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np
import polars as pl

from unioda.data.columns import Missing, hidden_code_error, missing_codes, missing_columns
from unioda.errors import InputError, nearest


class PandasFrame(Protocol):
    @property
    def iloc(self) -> Any: ...


Data: TypeAlias = (
    str | os.PathLike[str] | pl.DataFrame | pl.LazyFrame | PandasFrame | Mapping[str, Any]
)


def as_frame(
    data: Data, columns: Iterable[str] | None = None, *, missing: Missing = None
) -> pl.DataFrame:
    """The data as a polars frame: all of it, or only `columns`, each of which must exist.

    Pass `missing` as well as calling `apply_missing` afterwards: in a file with value labels,
    the codes must go before the labels hide them.
    """
    wanted = None if columns is None else tuple(dict.fromkeys(columns))
    if isinstance(data, str | os.PathLike):
        from unioda.data.files import Request, read_file

        return read_file(Request(Path(data), wanted, missing, in_use=wanted is not None))
    if isinstance(data, pl.LazyFrame):
        if wanted is not None:
            check_columns(wanted, data.collect_schema().names())
            data = data.select(pl.selectors.by_name(wanted))
        return data.collect()
    if isinstance(data, pl.DataFrame):
        return data if wanted is None else pl.DataFrame([column(data, name) for name in wanted])
    table: Any = data
    if _is_pandas(data, "Series") and wanted and table.index.isin(wanted).any():
        table = table.to_dict()  # one row of a frame
    if isinstance(table, Mapping) and all(v is None or np.isscalar(v) for v in table.values()):
        table = {name: [value] for name, value in table.items()}
    if not (isinstance(table, Mapping) or _is_pandas(table, "DataFrame")):
        raise InputError(
            "The data must be a file's path, a polars or pandas frame, or a mapping from names "
            f"to arrays, not {type(data).__name__}."
        )
    keys = {str(key): key for key in table}
    for name in wanted or () if _is_pandas(table, "DataFrame") else ():
        if name not in keys and name in table.index.names:
            raise InputError(f"{name!r} is in the frame's index. Call reset_index() first.")
    check_columns(wanted or [], keys)
    series = [as_series(table[keys[name]], name) for name in (keys if wanted is None else wanted)]
    check_lengths(series)
    return pl.DataFrame(series)


def check_columns(names: Iterable[object], known: Iterable[str]) -> None:
    present = dict.fromkeys(known)
    for name in names:
        if not isinstance(name, str) or name not in present:
            raise InputError(f"The data has no column {name!r}. {nearest(name, present)}".strip())


def check_lengths(series: Sequence[pl.Series]) -> None:
    for other in series[1:]:
        if len(other) != len(series[0]):
            raise InputError(
                f"{series[0].name!r} has {len(series[0]):,} values and {other.name!r} has "
                f"{len(other):,}. Their lengths must be equal."
            )


def check_aligned(*given: object) -> None:
    """Rows pair by position, so pandas objects must not hold the same rows in different orders."""
    tables: list[Any] = [one for one in given if _is_pandas(one, "Series", "DataFrame")]
    for other in tables[1:]:
        first, second = tables[0].index, other.index
        if len(first) == len(second) and not first.equals(second) and first.isin(second).all():
            raise InputError(
                "Two pandas objects have the same index in different orders, and rows are paired "
                "by position. Use reindex() to pair them by index, or to_numpy() to keep the order."
            )


def check_codes_can_match(data: Data, missing: Missing) -> None:
    """Refuses a number named for a pandas categorical of words, as `read_spss` makes of codes."""
    for name in missing_columns(missing):
        labels, codes = declared_categories(data, name) or [], missing_codes(missing, name)
        words = [label for label in labels if isinstance(label, str) and label[:1].isalpha()]
        matched = (isinstance(code, str) or {code, str(code)} & {*labels} for code in codes)
        if words and codes and not any(matched):
            raise hidden_code_error(name, codes[0], f"{words[-1]!r} is one")


def column(frame: pl.DataFrame, name: str) -> pl.Series:
    found: pl.Series | None = (
        frame.get_column(name, default=None) if isinstance(name, str) else None
    )
    if found is None:
        check_columns([name], frame.columns)
    assert found is not None
    return found


def as_series(values: Any, name: str) -> pl.Series:
    """One column of values, called `name`. Contiguous numeric arrays are not copied.

    NaN is left as it is: `columns.present` counts it as missing, like null.
    """
    if isinstance(values, pl.DataFrame) and values.width == 1:
        values = values.to_series()
    if isinstance(values, pl.Series):
        return values.alias(name)
    if _is_pandas(values, "Series", "Index", "Categorical"):
        return _from_pandas(values, name)
    if isinstance(values, list | tuple | range):
        return _from_objects(list(values), name)
    if isinstance(values, np.ndarray) and hasattr(values, "mask"):
        return _from_objects(values.tolist(), name)
    array = np.asarray(values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        found = f"of shape {array.shape}" if array.ndim else type(values).__name__
        raise InputError(f"{name!r} must be one column of values, not {found}.")
    if array.dtype.kind == "f" and array.dtype.itemsize not in (4, 8):
        array = array.astype(np.float64)
    if array.dtype.kind in "biuf":
        return pl.Series(name, np.ascontiguousarray(array, array.dtype.newbyteorder("=")))
    if array.dtype.kind in "mM":
        return pl.Series(name, array.astype(f"{array.dtype.char}8[us]"))
    return _from_objects(array.tolist(), name)


def declared_categories(data: Data, name: str) -> list[Any] | None:
    """The categories of a pandas categorical, which a polars series cannot always carry."""
    table: Any = data
    if _is_pandas(data, "DataFrame") and name in table and table[name].dtype == "category":
        return [_plain_category(item) for item in table[name].dtype.categories.tolist()]
    return None


def _plain_category(item: object) -> Any:
    return item if isinstance(item, int | float) else str(item)


def _is_pandas(value: object, *kinds: str) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, tuple(getattr(pandas, k) for k in kinds))


def _from_pandas(values: Any, name: str) -> pl.Series:
    dtype = values.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return as_series(values.to_numpy(), name)
    if dtype == "category":
        labels = [_plain_category(item) for item in dtype.categories.tolist()]
        numeric = dtype.categories.dtype.kind in "biuf"
        if numeric and (not dtype.ordered or labels == sorted(labels)):
            known = pl.Series(name, [*labels, None])
        else:
            texts = [str(label) for label in labels]
            known = pl.Series(name, [*texts, None], pl.Enum(texts) if dtype.ordered else pl.String)
        codes = np.asarray(getattr(values, "array", values).codes, np.int64)
        return known.gather(codes % len(known))
    if dtype.kind in "iuf" and not values.isna().any():
        return as_series(values.to_numpy(dtype.numpy_dtype), name)
    return _from_objects(values.to_numpy(object, na_value=None).tolist(), name)


def _from_objects(items: list[Any], name: str) -> pl.Series:
    kinds = set(map(type, items)) - {type(None)}
    if any(issubclass(kind, list | tuple | dict | set | np.ndarray) for kind in kinds):
        raise InputError(f"{name!r} must be one column of values, not nested ones.")
    if kinds not in ({int}, {float}, {str}, {bool}):
        items = [item.item() if isinstance(item, np.generic) else item for item in items]
        # NaN is the one value that differs from itself.
        items = [None if isinstance(item, float) and item != item else item for item in items]
        kinds = set(map(type, items)) - {type(None)}
    try:
        numeric = not kinds or (float in kinds and kinds <= {bool, int, float})
        return pl.Series(name, items, pl.Float64 if numeric else None)
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError) as error:
        mixed = " and ".join(sorted(kind.__name__ for kind in kinds))
        raise InputError(
            f"{name!r} holds {mixed} values that do not make one column. "
            "Make them all numbers or all text, with None for a missing value."
        ) from error
