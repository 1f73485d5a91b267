"""Works on one polars column at a time: its value labels, numbers and categories.

The work is done in NumPy or by polars' single-threaded kernels, because polars' thread pool does
not survive a fork.

A column with value labels is a polars `Enum` of those labels. A polars column has no metadata, so
one last category, which no row has, lists the codes: `<codes {"No": 0, "Yes": 1}>`. It survives
filters, joins, Parquet and pandas, while the rows show and compare as plain labels.
"""

import json
import re
import sys
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unioda import _core
from unioda.arrays import Flags, Floats, Ints
from unioda.errors import InputError, nearest, option
from unioda.runtime import running
from unioda.symbolic.spellings import read_number

Label: TypeAlias = bool | int | float | str

_CODE_KEY = re.compile(r"<(codes|unordered) (\{.*\})>", re.DOTALL)


@dataclass(frozen=True)
class Scale:
    """The categories that a column declares, in order, with the codes behind any value labels."""

    labels: tuple[str, ...]
    codes: tuple[Label, ...] = ()
    """The code of each label. It is empty if the labels have no codes."""
    ordered: bool = True

    @property
    def dtype(self) -> pl.Enum:
        """The polars type that stores this scale, with its codes in one extra category."""
        if self.ordered and not self.codes:
            return pl.Enum(self.labels)
        kind = "codes" if self.ordered else "unordered"
        return pl.Enum([*self.labels, f"<{kind} {json.dumps(self.code_of, ensure_ascii=False)}>"])

    @cached_property
    def code_of(self) -> dict[str, Label]:
        return dict(zip(self.labels, self.codes, strict=False))

    @property
    def is_numeric(self) -> bool:
        """Whether the labels have codes, and all of those are numbers."""
        return bool(self.codes) and not any(isinstance(code, str) for code in self.codes)

    @property
    def is_bare(self) -> bool:
        """Whether each label merely spells its number, as in a pandas categorical of numbers."""
        return self.is_numeric and self.labels == tuple(map(str, self.codes))

    def without(self, labels: Collection[str]) -> Self:
        kept = tuple(label for label in self.labels if label not in labels)
        codes = tuple(self.code_of[label] for label in kept) if self.codes else ()
        return replace(self, labels=kept, codes=codes)

    @classmethod
    def parse(cls, categories: Collection[str], name: str) -> Self:
        """Reads the scale of the column `name` from its categories, where one may list codes."""
        key = next(filter(None, map(_CODE_KEY.fullmatch, categories)), None)
        if key is None:
            return cls(tuple(categories))
        labels = tuple(label for label in categories if label != key[0])
        try:
            code_of = json.loads(key[2])
            codes = tuple(code_of[label] for label in labels) if code_of else ()
            if not all(isinstance(code, Label) for code in codes):
                raise ValueError(codes)
        except (KeyError, ValueError, RecursionError):
            raise InputError(
                f"The labels of column {name!r} no longer match its codes. After renaming or "
                f"adding categories, remove the category that starts with '<{key[1]}'."
            ) from None
        return cls(labels, codes, key[1] == "codes")


def scale_of(series: pl.Series) -> Scale | None:
    """Returns the categories that an Enum column declares, or None for any other column."""
    dtype = series.dtype
    if not isinstance(dtype, pl.Enum):
        return None
    return Scale.parse(dtype.categories.to_list(), series.name)


def value_labels(series: pl.Series) -> dict[str, Label]:
    """Returns the code behind each of a column's value labels, or {} if it has no such labels."""
    scale = scale_of(series)
    return {} if scale is None or scale.is_bare else scale.code_of


def check_columns(names: Iterable[object], known: Iterable[str]) -> None:
    """Raises `InputError` if any of `names` is not among the `known` column names. The message
    suggests the nearest known name."""
    available = dict.fromkeys(known)
    for name in names:
        if not isinstance(name, str) or name not in available:
            raise InputError(f"The data has no column {name!r}. {nearest(name, available)}".strip())


def column(frame: pl.DataFrame, name: str) -> pl.Series:
    """Returns the frame's column of this name, or raises an `InputError` if there is none."""
    if not isinstance(name, str) or frame.get_column(name, default=None) is None:
        check_columns([name], frame.columns)
    return frame.get_column(name)


def is_pandas(value: object, *kinds: str) -> bool:
    """Tells whether the value is of one of the named pandas classes, without importing pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, tuple(getattr(pandas, kind) for kind in kinds))


def is_text(series: pl.Series) -> bool:
    return isinstance(series.dtype, pl.String | pl.Enum | pl.Categorical)


def is_unordered(series: pl.Series) -> bool:
    """Tells whether the column holds categories that have no order."""
    scale = scale_of(series)
    return is_text(series) if scale is None else not scale.ordered


def plain(series: pl.Series) -> pl.Series:
    """Removes a categorical type from a column if that type says nothing about order or codes.

    Categories that are just numbers become numbers, unless they are declared in another order.
    Unordered categories without codes become text.
    """
    scale = scale_of(series)
    if scale is None:
        return series
    if not scale.is_bare:
        return series if scale.ordered or scale.codes else series.cast(pl.String)
    if scale.ordered and list(scale.codes) != sorted(scale.codes):
        return series.cast(pl.String).cast(pl.Enum(scale.labels))
    return numbers_at(series.name, *categories(series))


def numbers_at(name: str, numbers: Sequence[Any], index: NDArray[Any]) -> pl.Series:
    """Builds the column `numbers[index]`, in which an index of -1 gives null."""
    dtype = pl.Float64 if float in map(type, numbers) else pl.Int64
    return keep(pl.Series(name, [*numbers, None], dtype), index.astype(int) % (len(numbers) + 1))


def check_labels(name: str, labels: Any) -> list[Label]:
    """Returns the value of the option `name` as a list of numbers or text, or refuses it.

    A single value counts as a list of one.
    """
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        labels = [labels]
    values = [label.item() if isinstance(label, np.generic) else label for label in labels]
    for label in values:
        if not isinstance(label, Label):
            raise InputError(f"{name} must list numbers or text, not {label!r}.")
    return values


def not_a_number(series: pl.Series, row: int, advice: str = "") -> InputError:
    return InputError(
        f"Column {series.name!r} should hold numbers, but row {row + 1:,} has "
        f"{series[row][:60]!r}. Correct it, or list it in {option('missing')} if it means no "
        f"answer.{advice}"
    )


def label_number(label: Label) -> float | None:
    try:
        return float(label)
    except (ValueError, OverflowError):
        return None


def tidy(label: Label) -> Label:
    """Turns a whole float into an int, so that a level reads 3 and not 3.0. Other labels stay."""
    whole = isinstance(label, float) and label.is_integer() and abs(label) < 2**53
    return int(label) if whole else label


def present(series: pl.Series) -> Flags | None:
    """Marks the rows of a column that are neither null nor NaN. None means that all are present."""
    if series.dtype.is_float():
        values = as_array(series)
        return ~np.isnan(values) if len(values) and np.isnan(values.min()) else None
    return ~null_rows(series) if series.null_count() else None


def unnamed(series: pl.Series) -> pl.Series:
    """Returns the column with an empty name, which makes it safe for polars' methods.

    polars takes a name such as ^b$ for a pattern, and then fails to find the column itself.
    """
    return series.alias("")


def null_rows(series: pl.Series) -> Flags:
    return unnamed(series).is_null().to_numpy()


def keep(series: pl.Series, rows: Ints | None) -> pl.Series:
    """Returns the column's values at the positions `rows`, or the whole column for None."""
    # Indexing goes straight to the kernel, whereas `Series.gather` first plans a query.
    return series if rows is None else series[rows]


def as_array(series: pl.Series) -> NDArray[Any]:
    """Converts a numeric or Boolean column to NumPy, and refuses any other column.

    The type stays if NumPy has it and there are no nulls. Otherwise the values become floats.
    """
    dtype = series.dtype
    if not (dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)):
        raise InputError(
            f"Column {series.name!r} has the type {dtype.base_type()}. "
            "Convert it to numbers or text, or leave it out."
        )
    wide = isinstance(dtype, pl.Decimal | pl.Int128 | pl.UInt128 | pl.Null)
    if wide or (series.null_count() and not dtype.is_float()):
        series = series.cast(pl.Float64)
    return series.to_numpy()


def as_floats(series: pl.Series) -> Floats:
    """Returns a column's numbers, or the codes of its labels, with NaN where one is missing.

    The array is often a read-only view of the column.
    """
    if not is_text(series):
        return as_array(series).astype(np.float64, copy=False)
    labels, index = categories(series)
    code_of = value_labels(series)
    numbers = [read_number(code_of.get(str(label), label)) for label in labels]
    if None in numbers:
        row = int(np.array([number is None for number in numbers] + [False])[index].argmax())
        raise not_a_number(series, row)
    return np.array([*numbers, None], np.float64).take(index)


def check_finite(values: Floats, name: str, rows: Ints | None = None) -> None:
    """Refuses infinite values. `rows` gives the position of each value in the user's data."""
    if (infinite := np.isinf(values)).any():
        row = int(infinite.argmax())
        raise InputError(
            f"{name!r} is infinite in row {(row if rows is None else rows[row]) + 1:,}. "
            "Correct the value or make it missing."
        )


def categories(
    series: pl.Series, threads: int | None = 1
) -> tuple[list[Label], NDArray[np.integer[Any]]]:
    """Returns a column's distinct values, and each row's position among them (-1 if missing).

    The values of an Enum come in their declared order. Any others are sorted.
    """
    labels: list[Any]
    if isinstance(series.dtype, pl.Enum):
        names = series.dtype.categories.to_list()
        scale = Scale.parse(names, series.name)
        used, index = categories(unnamed(series).to_physical(), threads)
        labels = [names[int(place)] for place in used]
        return [scale.code_of[label] for label in labels] if scale.is_bare else labels, index
    if is_text(series):
        text = unnamed(series).cast(pl.String)
        labels = sorted(text.unique().drop_nulls().to_list())
        return labels, categories(text.cast(pl.Enum(labels)).to_physical())[1]
    values = as_array(series)
    if len(series) >= 5_000 and not series.null_count():
        # Whole numbers in a narrow range need no sort. The core returns None for any others.
        numbers = np.ascontiguousarray(values.view("u1") if values.dtype == np.bool_ else values)
        with running("Levels", threads, progress=False) as runner:
            coded = _core.code_whole_numbers(runner, numbers)
        if coded is not None:
            labels, codes = coded
            return list(map(bool, labels) if series.dtype == pl.Boolean else labels), codes
    # `numpy.unique` would slow start-up by importing `numpy.ma`. NaN differs from itself.
    ordered = np.sort(values)
    is_first = ordered == ordered
    is_first[1:] &= ordered[1:] != ordered[:-1]
    distinct = ordered[is_first]
    if values.dtype.kind == "i" and len(values) and 0 <= distinct[0] <= distinct[-1] < len(values):
        # Many whole numbers, such as those of clusters, are quicker to look up than to search for.
        index = np.zeros(int(distinct[-1]) + 1, np.int32)
        index[distinct] = np.arange(len(distinct))
        index = index[values]
    else:
        index = np.searchsorted(distinct, values).astype(np.int32)
        index[index == len(distinct)] = -1
    if series.dtype == pl.Boolean:
        return distinct.astype(np.bool_).tolist(), index
    if distinct.dtype.kind == "f" and (abs(distinct) < 2**53).all() and not (distinct % 1).any():
        distinct = distinct.astype(np.int64)
    labels = distinct.tolist()
    return list(map(tidy, labels)) if distinct.dtype.kind == "f" else labels, index
