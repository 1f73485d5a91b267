"""Turns one column, in whatever form the user gave it, into a polars series."""

import contextlib
import graphlib
import itertools
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from unioda.data.columns import Scale, is_pandas, plain, tidy
from unioda.errors import InputError


def as_series(values: Any, name: str) -> pl.Series:
    """Converts one column of values, in any form, to a polars series called `name`.

    Contiguous numeric arrays are not copied. NaN stays as it is, and later counts as missing.
    """
    return plain(as_column(values, name))


def as_column(values: Any, name: str) -> pl.Series:
    """Converts values to a polars series as `as_series` does, but keeps every categorical type."""
    if isinstance(values, pl.DataFrame) and values.width == 1:
        values = values.to_series()
    if isinstance(values, pl.Series):
        return values.alias(name)
    if is_pandas(values, "Series", "Index", "Categorical"):
        return _from_pandas(values, name)
    if isinstance(values, list | tuple | range):
        return _from_objects(list(values), name)
    if isinstance(values, np.ndarray) and hasattr(values, "mask"):
        return _from_objects(values.tolist(), name)
    if hasattr(getattr(values, "type", None), "ordered"):
        return from_dictionary(values, name)
    array = np.asarray(values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        given = f"of shape {array.shape}" if array.ndim else type(values).__name__
        raise InputError(f"{name!r} must be one column of values, not {given}.")
    if array.dtype.kind == "f" and array.dtype.itemsize not in (4, 8):
        array = array.astype(np.float64)
    if array.dtype.kind in "biuf":
        return pl.Series(name, np.ascontiguousarray(array, array.dtype.newbyteorder("=")))
    if array.dtype.kind in "mM":
        return pl.Series(name, array.astype(f"{array.dtype.char}8[us]"))
    return _from_objects(array.tolist(), name)


def from_dictionary(values: Any, name: str, *, ordered: bool = False) -> pl.Series:
    """Converts a pyarrow array of dictionary type, whole or in chunks, to a categorical series."""
    parts = getattr(values, "chunks", [values])
    whole = values.combine_chunks() if hasattr(values, "chunks") else values
    items = whole.dictionary.to_pylist()
    index = whole.indices.cast("int64").fill_null(-1).to_numpy()
    ordered = ordered or whole.type.ordered
    # Arrow builds a dictionary, and joins those of chunks, in order of first appearance.
    order = items
    if not ordered:
        order = sorted({item for item in items if item is not None and item == item})
    elif len(parts) > 1:
        order = declared_order((part.dictionary.to_pylist() for part in parts), name)
    place_of = {item: place for place, item in enumerate(order)}
    index = np.array([*(place_of.get(item, -1) for item in items), -1])[index]
    return _categorical(name, order, index, ordered)


def declared_order(orders: Iterable[Sequence[Any]], name: str) -> list[Any]:
    """Merges the category `orders` that several chunks or files declare for the column `name`, and
    returns the one order that agrees with them all.

    Each of the `orders` may lack some categories. If together they allow several orders, or none,
    the column is refused.
    """
    sorter: graphlib.TopologicalSorter[Any] = graphlib.TopologicalSorter()
    neighbours: set[tuple[Any, Any]] = set()
    for order in set(map(tuple, orders)):
        known = [item for item in order if item is not None and item == item]
        for place, item in enumerate(known):
            sorter.add(item, *known[max(place - 1, 0) : place])
        neighbours.update(itertools.pairwise(known))
    with contextlib.suppress(graphlib.CycleError):
        merged = list(sorter.static_order())
        if neighbours.issuperset(itertools.pairwise(merged)):
            return merged
    raise InputError(
        f"The files or chunks order the categories of {name!r} differently, or leave their order "
        "open. Give each the whole list of categories."
    )


def _categorical(name: str, items: list[Any], index: Any, ordered: bool) -> pl.Series:
    """Builds a categorical series called `name`. `items` are its categories, and `index` has each
    row's position among them, or -1 for a missing value."""
    known = [item for item in items if item is not None and item == item]
    kinds = set(map(type, known))
    if kinds == {bool}:
        return pl.Series([*items, None]).gather(index % (len(items) + 1)).alias(name)
    names = {item: str(tidy(item)) for item in known}
    scale = Scale.parse(dict.fromkeys(names.values()), name)
    if kinds and kinds <= {int, float}:
        scale = Scale(scale.labels, tuple(map(tidy, names)))
    dtype = replace(scale, ordered=bool(ordered) and scale.ordered).dtype
    labels = pl.Series([*map(names.get, items), None], dtype=dtype, strict=False)
    return labels.gather(index % len(labels)).alias(name)


def _from_pandas(values: Any, name: str) -> pl.Series:
    dtype = values.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return as_series(values.to_numpy(), name)
    if dtype == "category":
        index = np.asarray(getattr(values, "array", values).codes, np.int64)
        return _categorical(name, dtype.categories.tolist(), index, dtype.ordered)
    if hasattr(values, "sparse"):
        return _from_pandas(values.sparse.to_dense(), name)
    if str(dtype).startswith("dictionary<"):
        return from_dictionary(values.array.__arrow_array__(), name)
    if dtype.kind == "f":
        # Python's floats would widen single precision, and 99.9 would no longer be 99.9.
        floats = as_series(values.to_numpy(dtype.numpy_dtype, na_value=np.nan), name)
        return pl.Series(name, floats.to_numpy(), nan_to_null=True)
    if dtype.kind in "iu" and not values.isna().any():
        return as_series(values.to_numpy(dtype.numpy_dtype), name)
    return _from_objects(values.to_numpy(object, na_value=None).tolist(), name)


def _from_objects(items: list[Any], name: str) -> pl.Series:
    """Builds a series from Python objects, in which None, NaN and pandas' NA are missing."""
    kinds = set(map(type, items)) - {type(None)}
    if any(issubclass(kind, list | tuple | dict | set | np.ndarray) for kind in kinds):
        raise InputError(f"{name!r} must be one column of values, not nested ones.")
    if kinds not in ({int}, {float}, {str}, {bool}):
        items = [item.item() if isinstance(item, np.generic) else item for item in items]
        if (pandas := sys.modules.get("pandas")) is not None:
            items = [None if item is pandas.NA or item is pandas.NaT else item for item in items]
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
