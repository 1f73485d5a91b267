"""A trace of the order of a table's rows, which shows whether two fits can be paired by place."""

from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from unioda.arrays import Floats
from unioda.data.columns import keep
from unioda.data.series import is_pandas

RowOrder: TypeAlias = Mapping[str, Floats]
"""For each column, the ranks of its values in some fixed rows, and NaN where one is missing."""

# The same places serve a table of any height. They are close together at its top.
PLACES = np.unique(np.geomspace(1, 2**32, 400).astype(np.int64)) - 1
MOST_COLUMNS = 50
NUMBERS = (float, int, np.floating, np.integer, np.bool_, type(None))


def row_order(*tables: Any) -> RowOrder:
    """The trace of the first columns of each table that is in memory. Others leave none."""
    order = {}
    for table in tables:
        if isinstance(table, pl.DataFrame | Mapping) or is_pandas(table, "DataFrame"):
            names = table.columns if isinstance(table, pl.DataFrame) else list(table)
            for name in names[:MOST_COLUMNS]:
                if str(name) not in order:
                    order[str(name)] = _ranks(_sampled(table[name]))
    return order


def _sampled(column: Any) -> list[Any]:
    """Nothing for a kind of column that no formula could use."""
    shape: Any = (
        (len(column),) if isinstance(column, list | tuple) else getattr(column, "shape", ())
    )
    if len(shape) != 1:
        return []
    places = PLACES[: PLACES.searchsorted(shape[0])]
    if isinstance(column, list | tuple | np.ndarray):
        return [column[place] for place in places.tolist()]
    if is_pandas(column, "Series"):
        return list(column.array.take(places).to_numpy(object, na_value=None))
    if not isinstance(column, pl.Series) or column.dtype.is_nested() or column.dtype.is_object():
        return []
    sample = keep(column, places)
    return (sample.to_physical() if column.dtype.is_temporal() else sample).to_list()


def _ranks(values: list[Any]) -> Floats:
    """Text has no order that would survive a change of its labels, so it counts as it appears."""
    if not all(issubclass(kind, NUMBERS) for kind in set(map(type, values))):
        seen: dict[str, int] = {}
        values = [None if one is None else seen.setdefault(str(one), len(seen)) for one in values]
    numbers = np.array(values, np.float64)
    return np.where(np.isnan(numbers), np.nan, np.sort(numbers).searchsorted(numbers))


def reordered(one: RowOrder, other: RowOrder, names: Collection[str]) -> str | None:
    """The first of the named columns that both tables have, but with its values in other places.

    A column that was rescaled, or whose gaps were filled, still has them in the same places.
    """
    for name in names:
        if name in one and name in other:
            height = min(len(one[name]), len(other[name]))
            pair = np.array([one[name][:height], other[name][:height]])
            first, second = pair[:, ~np.isnan(pair).any(axis=0)]
            if not np.array_equal(_ranks(first.tolist()), _ranks(second.tolist())):
                return name
    return None
