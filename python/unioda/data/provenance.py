"""What a source says about its columns, and what became of its rows."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np
import polars as pl

from unioda.arrays import Floats
from unioda.data.columns import Label, is_pandas, keep
from unioda.errors import InputError, quoted

Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)

_SAVED_INDEX = re.compile(r"__index_level_[0-9]+__|Unnamed: 0(\.[0-9]+)?|")


@dataclass(frozen=True)
class Codebook:
    """What a file holds beside its table. It travels as the attribute `codebook` of a frame.

    Attributes
    ----------
    variable_labels : dict
        The description of each column that has one.
    annotations : dict
        For a column that stays numeric, the label of each code, such as 999 = Refused.
    weight : str or None
        The column by which SPSS had been told to weight the cases.
    index : tuple of str
        The columns that pandas saved as its index.
    notes : tuple of str
        Whatever had to be guessed in reading the file.
    """

    variable_labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, Mapping[float, str]] = field(default_factory=dict)
    weight: str | None = None
    index: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def attach(self, frame: Frame) -> Frame:
        vars(frame)["codebook"] = self
        return frame


NO_CODEBOOK = Codebook()


def codebook_of(frame: object) -> Codebook:
    found: Codebook = getattr(frame, "__dict__", {}).get("codebook", NO_CODEBOOK)
    return found


def index_columns(names: Sequence[str], codebook: Codebook) -> list[str]:
    """The row names that pandas or R saved with a table, which "all other columns" leaves out."""
    # A first column without a heading is read as column_1.
    headless = names[:1] if list(names[:1]) == ["column_1"] and "column_2" not in names else []
    return [n for n in names if n in headless or n in codebook.index or _SAVED_INDEX.fullmatch(n)]


def without_index(
    names: Sequence[str], named: Collection[str], codebook: Codebook
) -> tuple[list[str], list[str]]:
    """The names without a saved index that the user has not `named`, and a note on it."""
    index = [name for name in index_columns(names, codebook) if name not in named]
    notes = [f"The saved row index is left out: {quoted(index)}."] if index else []
    return [name for name in names if name not in index], notes


@dataclass(frozen=True)
class Provenance:
    """How the cases of an analysis came from its data.

    The cases analysed, those dropped and those of weight zero add up to the data's rows, or to
    its cases under `counts`.

    Attributes
    ----------
    dropped_by : dict
        The cases dropped for a missing value, each under the first variable that it lacks.
    zero_weight : int
        The cases that took no part because their weight is zero.
    variable_labels : dict
        The file's description of each variable in use that has one.
    value_labels : dict
        For each labelled variable in use, the code of each label.
    notes : tuple of str
        Whatever was guessed or left out in reading the data.

    Examples
    --------
    >>> data = {"y": [1, 2, 4, 3, None], "x": [1, None, 3, 5, 6]}
    >>> unioda.evaluate("y", "x", data=data).provenance.dropped_by
    {'y': 1, 'x': 1}
    """

    dropped_by: Mapping[str, int] = field(default_factory=dict)
    zero_weight: int = 0
    variable_labels: Mapping[str, str] = field(default_factory=dict)
    value_labels: Mapping[str, Mapping[str, Label]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @property
    def dropped(self) -> int:
        return sum(self.dropped_by.values())

    def label(self, name: str) -> str:
        """The variable's label, or else its name."""
        return self.variable_labels.get(name, name)

    def without_losses(self) -> Self:
        """For a sample of the rows, to which the losses of the whole do not apply."""
        return replace(self, dropped_by={}, zero_weight=0)

    @classmethod
    def total(cls, parts: Iterable[Self]) -> Self:
        """That of one or more chunks of the same data."""
        first, *others = parts
        dropped_by = Counter(first.dropped_by)
        for other in others:
            dropped_by.update(other.dropped_by)
        zero_weight = sum(part.zero_weight for part in (first, *others))
        return replace(first, dropped_by=dict(dropped_by), zero_weight=zero_weight)

    def to_dict(self) -> dict[str, Any]:
        return {
            "dropped_by": dict(self.dropped_by),
            "zero_weight": self.zero_weight,
            "variable_labels": dict(self.variable_labels),
            "value_labels": {name: dict(codes) for name, codes in self.value_labels.items()},
            "notes": list(self.notes),
        }

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any] | None) -> Self:
        """None gives an empty record, for a model that was saved without one."""
        if saved is None:
            return cls()
        try:
            loaded = cls(**{**saved, "notes": tuple(saved["notes"])})
            codes = [code for own in loaded.value_labels.values() for code in own.values()]
            valid = (
                all(type(n) is int for n in (*loaded.dropped_by.values(), loaded.zero_weight))
                and all(type(t) is str for t in (*loaded.variable_labels.values(), *loaded.notes))
                and all(isinstance(code, Label) for code in codes)
            )
        except (AttributeError, KeyError, TypeError):
            valid = False
        if not valid:
            raise InputError("The saved account of the data is damaged.")
        return loaded


NO_PROVENANCE = Provenance()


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
