"""The groups of rows that `by` asks for, and the frame of results that they head."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from unioda.arrays import Ints
from unioda.classify.objectives import Objective
from unioda.data.columns import Missing, apply_missing, categories, keep, plain
from unioda.data.frames import column
from unioda.data.provenance import codebook_of
from unioda.errors import InputError

Record = dict[str, Any]
"""One row of results, by column."""


def listed(option: str, names: Any) -> list[str]:
    """One piece of text or several, each once."""
    if names is None or isinstance(names, str):
        return [] if names is None else [names]
    found = list(names) if hasattr(names, "__iter__") and not hasattr(names, "columns") else [names]
    for name in found:
        if not isinstance(name, str):
            raise InputError(f"{option} must be text or a list of text, not {type(name).__name__}.")
    return list(dict.fromkeys(map(str, found)))


def check_by(by: Any, taken: Collection[str]) -> list[str]:
    names = listed("by", by)
    for name in set(names) & set(taken):
        raise InputError(f"The result has its own column {name!r}. Rename the one in by=.")
    return names


def with_objective(columns: Mapping[str, Any], goal: Objective) -> dict[str, Any]:
    """Beside each column of the ESS of a rule, one for another objective if that was asked for."""
    schema = {}
    for name, dtype in columns.items():
        schema[name] = dtype
        if name.split("_")[-1] == "ess" and name != "chance_ess":
            schema[name.removesuffix("ess") + goal.column] = dtype
    return schema


@dataclass(frozen=True, eq=False)
class Groups:
    """In order of their keys. Rows with a missing key form a group too, after the others."""

    keys: list[pl.Series]
    """For each column of `by`, its value in each group."""
    rows: list[Ints]

    @classmethod
    def of(cls, frame: pl.DataFrame, by: Sequence[str], missing: Missing) -> Self:
        if not frame.height:
            raise InputError("The data has no rows.")
        if not by:
            return cls([], [np.arange(frame.height)])
        series = [plain(apply_missing(column(frame, name), missing)) for name in by]
        coded = [
            categories(one.to_physical() if one.dtype.is_temporal() else one) for one in series
        ]
        codes = np.array([index.astype(np.int64) % (len(found) + 1) for found, index in coded])
        order = np.lexsort(codes[::-1])
        starts = np.flatnonzero(np.diff(codes[:, order], prepend=-1).any(axis=0))
        return cls([keep(one, order[starts]) for one in series], np.split(order, starts[1:]))

    def matching(self, frame: pl.DataFrame, missing: Missing) -> list[Ints]:
        """Each group's rows in other data, such as a hold-out sample."""
        other = self.of(frame, [key.name for key in self.keys], missing)
        found = dict(zip(other._labels(), other.rows, strict=True))
        return [found.get(label, np.arange(0)) for label in self._labels()]

    def _labels(self) -> list[tuple[Any, ...]]:
        # NaN, which differs from itself, is a missing key like None.
        columns = [[item if item == item else None for item in key] for key in self.keys]
        return list(zip(*columns, strict=True)) if columns else [()]

    def frame(self, records: Sequence[Record], schema: Mapping[str, Any]) -> pl.DataFrame:
        """The same number of records for each group in turn. A field that one lacks is null."""
        owners = np.arange(len(self.rows)).repeat(len(records) // len(self.rows))
        columns = [keep(key, owners) for key in self.keys]
        for name, dtype in schema.items():
            make: Any = _lists if isinstance(dtype, pl.List) else pl.Series
            columns.append(make(name, [record.get(name) for record in records], dtype))
        return pl.DataFrame(columns)


def _lists(name: str, lists: Sequence[Any], dtype: pl.List) -> pl.Series:
    """Polars converts lists one by one, and all those of one length at once many times faster."""
    lengths = np.array([-1 if one is None else len(one) for one in lists])
    series = pl.Series(name, [None, []], dtype)
    places = lengths + 1
    for length in set(lengths.tolist()) - {-1, 0}:
        own = np.flatnonzero(lengths == length)
        items = pl.Series(name, [item for at in own.tolist() for item in lists[at]], dtype.inner)
        places[own] = len(series) + np.arange(len(own))
        series.append(items.reshape((len(own), length)).cast(dtype))
    return series.rechunk().gather(places)


def take(frame: pl.DataFrame, rows: Ints) -> pl.DataFrame:
    """Rows in rising order. It goes column by column, which also works in a forked process."""
    if len(rows) == frame.height:
        return frame
    return codebook_of(frame).attach(pl.DataFrame([keep(series, rows) for series in frame]))
