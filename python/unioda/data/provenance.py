"""Records what a source says about its columns, what became of its rows, and their order."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np
import polars as pl

from unioda.arrays import Flags, Floats, Ints
from unioda.data.columns import Label, as_floats, is_pandas
from unioda.errors import quoted

Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)

_SAVED_INDEX = re.compile(r"__index_level_[0-9]+__|Unnamed: 0(\.[0-9]+)?|")


@dataclass(frozen=True)
class Codebook:
    """The metadata that a data file holds beside its table, such as variable labels. A frame read
    from the file carries this as its attribute `codebook`.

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
    by : tuple of str
        The columns that define a group, if an analysis is confined to one.
    in_group : array or True
        Whether each row is in that group. The other rows stay in the sampling design, and every
        row keeps its number in the file.
    """

    variable_labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, Mapping[float, str]] = field(default_factory=dict)
    weight: str | None = None
    index: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    in_group: Flags | np.bool_ = field(default=np.True_, repr=False, compare=False)

    def attach(self, frame: Frame) -> Frame:
        """Stores this codebook on the frame, in place, and returns the frame."""
        vars(frame)["codebook"] = self
        return frame


NO_CODEBOOK = Codebook()


def codebook_of(frame: object) -> Codebook:
    """Returns the codebook that was attached to a frame, or else an empty one."""
    codebook: Codebook = getattr(frame, "__dict__", {}).get("codebook", NO_CODEBOOK)
    return codebook


def pandas_codebook(metadata: Mapping[str, Any]) -> Codebook:
    """Builds a codebook from the metadata that pandas writes into an Arrow or Parquet table."""
    try:
        index = json.loads(metadata["pandas"])["index_columns"]
        return Codebook(index=tuple(name for name in index if isinstance(name, str)))
    except (KeyError, TypeError, ValueError):
        return Codebook()


def index_columns(names: Sequence[str], codebook: Codebook) -> list[str]:
    """Returns the names of the columns that hold the row names which pandas or R saved with a
    table, and of any columns that define the group under analysis.

    A request for all the other columns, such as `.` in a formula, leaves such columns out.
    """
    # A first column without a heading is read as column_1.
    headless = names[:1] if list(names[:1]) == ["column_1"] and "column_2" not in names else []
    known = {*headless, *codebook.index, *codebook.by}
    return [name for name in names if name in known or _SAVED_INDEX.fullmatch(name)]


def without_index(
    names: Sequence[str], named: Collection[str], codebook: Codebook
) -> tuple[list[str], list[str]]:
    """Returns the column names without any saved row index, and a note if there was one.

    An index that the user has `named` stays.
    """
    index = [name for name in index_columns(names, codebook) if name not in named]
    saved = [name for name in index if name not in codebook.by]
    notes = [f"The saved row index is left out: {quoted(saved)}."] if saved else []
    return [name for name in names if name not in index], notes


@dataclass(frozen=True)
class Provenance:
    """An account of how an analysis's cases came from its data: how many were dropped and why, and
    the labels that the file gave to the variables.

    The cases analysed, those dropped and those of weight zero add up to the data's rows, or to
    its cases under `counts`.

    Attributes
    ----------
    dropped_by : dict
        The number of cases dropped for a missing value, by variable. Each case counts under the
        first variable that it lacks.
    zero_weight : int
        The number of cases that took no part because their weight is zero.
    variable_labels : dict
        The file's description of each variable in use that has one.
    value_labels : dict
        For each labelled variable in use, the code of each label.
    notes : tuple of str
        Whatever was guessed or left out in reading the data.
    incomplete : int
        The cases that were kept although they lack a predictor.
    weighted : bool
        Whether the cases have weights. False in a model saved before format 3.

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
    incomplete: int = 0
    weighted: bool = False

    @property
    def dropped(self) -> int:
        return sum(self.dropped_by.values())

    def label(self, name: str) -> str:
        """Returns the file's description of the variable, or its name if it has none."""
        return self.variable_labels.get(name, name)

    def without_losses(self) -> Self:
        """Returns a copy that records no dropped or zero-weight cases. The copy suits a subset of
        the analysed rows, to which the whole sample's losses do not belong."""
        return replace(self, dropped_by={}, zero_weight=0, incomplete=0)

    @classmethod
    def total(cls, parts: Iterable[Self]) -> Self:
        """Combines the `Provenance` of one or more chunks of the same data, by adding up their
        dropped and zero-weight cases. The labels and notes are those of the first chunk."""
        first, *later = parts
        dropped_by = Counter(first.dropped_by)
        for part in later:
            dropped_by.update(part.dropped_by)
        zero_weight = sum(part.zero_weight for part in (first, *later))
        kept = sum(part.incomplete for part in (first, *later))
        return replace(first, dropped_by=dict(dropped_by), zero_weight=zero_weight, incomplete=kept)

    def to_dict(self) -> dict[str, Any]:
        return {
            "dropped_by": dict(self.dropped_by),
            "zero_weight": self.zero_weight,
            "variable_labels": dict(self.variable_labels),
            "value_labels": {name: dict(codes) for name, codes in self.value_labels.items()},
            "notes": list(self.notes),
            "incomplete": self.incomplete,
            "weighted": self.weighted,
        }


NO_PROVENANCE = Provenance()


RowOrder: TypeAlias = Mapping[str, Floats]
"""A fingerprint of the order of a table's rows, by which `compare` tells whether the rows of two
fits can be paired.

The fingerprint maps each column's name to the ranks of its values in some fixed rows, with NaN
where a value is missing. It holds no values, and no reference that would keep the table in memory.
"""


class Origin(NamedTuple):
    """Where a result's rows stood in the user's data, so that `compare` can pair them with those of
    another result."""

    kept: Ints | None
    """The position of each row in the data, or None if no row was dropped."""
    order: RowOrder
    variables: tuple[str, ...] = ()
    """The predictors, which must agree row by row wherever both results' data have them."""


# The same rows serve a table of any height. They are close together at its top.
_TRACED_ROWS = np.unique(np.geomspace(1, 2**32, 400).astype(np.int64) - 1).astype(np.uint32)
_MOST_TRACED_COLUMNS = 50
_NUMBERS = (float, int, np.floating, np.integer, np.bool_, type(None))


def row_order(*tables: Any) -> RowOrder:
    """Returns a fingerprint of the order of the rows in `tables`, as a `RowOrder`: for each column,
    the ranks of its values in some fixed rows.

    Only tables held in memory count, and only the first `_MOST_TRACED_COLUMNS` columns of each. A
    column that several tables have is taken from the first.
    """
    order = {}
    for table in tables:
        if isinstance(table, pl.DataFrame | Mapping) or is_pandas(table, "DataFrame"):
            names = table.columns if isinstance(table, pl.DataFrame) else list(table)
            for name in names[:_MOST_TRACED_COLUMNS]:
                if str(name) not in order:
                    order[str(name)] = _ranks(_traced_values(table[name]))
    return order


def _traced_values(column: Any) -> Any:
    """Returns a column's values in the fixed rows `_TRACED_ROWS`, from which the fingerprint of row
    order is made. The result is empty if no formula could use the column."""
    shape: Any = [len(column)] if isinstance(column, list | tuple) else getattr(column, "shape", ())
    if len(shape) != 1:
        return []
    rows = _TRACED_ROWS[: _TRACED_ROWS.searchsorted(shape[0])]
    if isinstance(column, pl.Series):
        if column.dtype.is_nested() or column.dtype.is_object():
            return []
        sample = column[pl.Series(rows)]
        if sample.dtype.is_numeric():
            return as_floats(sample)
        return (sample.to_physical() if sample.dtype.is_temporal() else sample).to_list()
    if isinstance(getattr(column, "dtype", None), np.dtype) and column.dtype.kind in "biuf":
        return np.asarray(column)[rows]
    if is_pandas(column, "Series"):
        return list(column.array.take(rows).to_numpy(object, na_value=None))
    return [column[row] for row in rows] if isinstance(column, list | tuple | np.ndarray) else []


def _ranks(values: Any) -> Floats:
    """Ranks a list of values or an array of numbers. A missing value gets NaN.

    Text is ranked by its first appearance, so that a change of labels leaves the ranks alone.
    """
    kinds = set(map(type, values)) if isinstance(values, list) else set()
    if not all(issubclass(kind, _NUMBERS) for kind in kinds):
        seen: dict[str, int] = {}
        values = [
            cell if cell is None else seen.setdefault(str(cell), len(seen)) for cell in values
        ]
    numbers = np.asarray(values, np.float64)
    return np.where(np.isnan(numbers), np.nan, np.sort(numbers).searchsorted(numbers))


def reordered(first: RowOrder, second: RowOrder, names: Collection[str]) -> str | None:
    """Compares two tables' fingerprints of row order. Returns the first of the column `names` whose
    values are in different rows in the two tables, or None if no column shows a difference.

    A column that was rescaled, or whose gaps were filled, still has them in the same rows.
    """
    for name in names:
        if name in first and name in second:
            height = min(len(first[name]), len(second[name]))
            pair = np.array([first[name][:height], second[name][:height]])
            before, after = pair[:, ~np.isnan(pair).any(axis=0)]
            if not np.array_equal(_ranks(before), _ranks(after)):
                return name
    return None
