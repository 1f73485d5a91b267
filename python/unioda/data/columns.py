"""Works on one polars column at a time: its value labels, missing values, numbers and categories.

The work is done in NumPy or by polars' single-threaded kernels, because polars' thread pool does
not survive a fork.

A column with value labels is a polars `Enum` of those labels. A polars column has no metadata, so
one last category, which no row has, lists the codes: `<codes {"No": 0, "Yes": 1}>`. It survives
filters, joins, Parquet and pandas, while the rows show and compare as plain labels.
"""

import json
import re
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, Self, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unioda import _core
from unioda.arrays import Flags, Floats, Ints
from unioda.dates import dated_levels, seconds_of
from unioda.dates import dates_as_text as dates_as_text
from unioda.errors import InputError, nearest, option
from unioda.runtime import running
from unioda.symbolic.spellings import are_numbers, level_keys, read_number

Label: TypeAlias = bool | int | float | str
Missing: TypeAlias = Sequence[Any] | Mapping[str, Any] | None
"""The codes that mean no answer: one list for every column, or a list for each named column."""

_CODE_KEY = re.compile(r"<(codes|unordered) (\{.*\})>", re.DOTALL)
_SEVERAL_NUMBERS = re.compile(r"-?[0-9.]+([ ,;]+-?[0-9.]+)+|[0-9]+[-:][0-9]+")
_FIGURES = re.compile(r"^[-+(<>$€£¥ ]*[0-9][-0-9.,/: ]*[%$€£)]?$")
_WRITTEN_NUMBER = re.compile(
    r"^[-+]?(?:[0-9]{1,3}(?:[., ][0-9]{3})+|[0-9]*)[.,]?[0-9]+(?:[eE][-+]?[0-9]+)?$"
)
_AMOUNT = re.compile(
    r"^[-+(]?(?:[$€£¥] ?[0-9][0-9., ]*|[0-9][0-9., ]*[%$€£]|[0-9]+,[0-9]+|[0-9.]+"
    r"|[0-9]+(?: [0-9]{3})+|[0-9.,]+(?: ?/ ?| out of )[0-9.,]+)\)?$"
)
"""Matches a number that may have a decimal comma, spaces, a unit's sign or a maximum ("7/10")."""
_OPEN_BAND = re.compile(r"[<>≤≥]=? ?[0-9.]+|[0-9.]+ ?(\+|or (more|less|fewer))")
"""Matches the end of a short scale, such as "<1" or "5+", which shows that it holds categories."""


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
    return _numbers_at(series.name, *categories(series))


def _numbers_at(name: str, numbers: Sequence[Any], index: NDArray[Any]) -> pl.Series:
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


def missing_codes(missing: Missing, name: str) -> list[Label]:
    """Returns the codes that mean no answer in the column `name`."""
    codes = missing.get(name) if isinstance(missing, Mapping) else missing
    if isinstance(codes, list | tuple):
        codes = [code for code in codes if code is not None]
    listed = [] if codes is None else check_labels("missing", codes)
    # A model saves its codes as JSON, which can hold infinity only as text.
    return [str(code) if str(code) in ("inf", "-inf") else code for code in listed if code == code]


def missing_columns(missing: Missing) -> list[str]:
    """Returns the columns for which the `missing` option lists codes by name."""
    return list(missing) if isinstance(missing, Mapping) else []


def apply_missing(series: pl.Series, missing: Missing) -> pl.Series:
    """Replaces a column's missing codes with null. Text that is then all numbers becomes numeric.

    Empty text is missing too, as it is in a file.
    """
    codes = missing_codes(missing, series.name)
    if series.dtype == pl.String and (is_empty := series == "").any():
        series = _set_null(series, unnamed(is_empty).fill_null(False).to_numpy())
    if not codes:
        return series
    if series.dtype.is_numeric():
        return _without_number_codes(series, codes)
    if (scale := scale_of(series)) is None:
        return _without_text_codes(series, codes) if is_text(series) else series
    if gone := _missing_labels(scale, codes):
        return series.cast(pl.String).cast(scale.without(gone).dtype, strict=False)
    return series


def _without_number_codes(series: pl.Series, codes: Sequence[Label]) -> pl.Series:
    for code in codes:
        if isinstance(code, str) and _SEVERAL_NUMBERS.fullmatch(code):
            raise InputError(
                f"The missing code {code!r} is not one number. List each code by itself, as in "
                f"{option('missing', [98, 99])}."
            )
    values = _array(series)
    with np.errstate(over="ignore"):
        hits = [values == number for number in map(_number, codes) if number is not None]
    return _set_null(series, np.logical_or.reduce(hits)) if hits else series


def _without_text_codes(series: pl.Series, codes: Sequence[Label]) -> pl.Series:
    words = {str(tidy(code)) for code in codes}
    labels, index = categories(series)
    is_numeric = all(label in words or _number(label) is not None for label in labels)
    if is_numeric:
        # In a column of numbers, the code 99 may be written 99.0.
        numbers = set(map(_number, codes)) - {None}
        words |= {str(label) for label in labels if _number(label) in numbers}
    is_code = [label in words for label in labels]
    if not is_numeric or all(is_code) or not any(is_code):
        return _set_null(series, np.array([*is_code, False])[index])
    values = [None if label in words else tidy(float(label)) for label in labels]
    return _numbers_at(series.name, values, index)


def _missing_labels(scale: Scale, codes: Sequence[Label]) -> set[str]:
    """Returns the value labels of a labelled column's `scale` that the user's missing `codes` refer
    to.

    Text refers to a label, or failing that to a code. A number refers to a code if the scale has
    numeric codes.
    """
    label_of = {str(code): label for label, code in scale.code_of.items()}
    labels = set()
    for code in codes:
        word = str(tidy(code))
        if word in scale.labels and (isinstance(code, str) or not scale.is_numeric):
            labels.add(word)
        elif word in label_of:
            labels.add(label_of[word])
    return labels


def check_codes_can_match(series: pl.Series, codes: Sequence[Label]) -> None:
    """Refuses numeric missing codes for a column that has kept its labels and lost its codes.

    pandas' `read_spss` makes such columns. The codes would silently match no row.
    """
    scale = scale_of(series)
    if scale is None or scale.codes or not codes or _missing_labels(scale, codes):
        return
    words = [label for label in scale.labels if label[:1].isalpha()]
    if words and not any(isinstance(code, str) for code in codes):
        raise InputError(
            f"{option('missing')} lists the code {codes[0]}, but column {series.name!r} holds "
            f"labels in place of codes: {words[-1]!r} is one. List the label, or read the file "
            "with unioda.read(), which keeps both."
        )


def check_stray_words(series: pl.Series, remedy: str, *, in_use: bool = True) -> None:
    """Refuses a text column that is really numbers, which would otherwise pass for categories.

    `remedy` tells the user how to ask for categories all the same. A column that is not yet
    `in_use` by an analysis is judged more leniently: it may be a short scale such as 1, 2a, 2b.
    """
    if series.dtype != pl.String:
        return
    cells = unnamed(series)
    # In a column that nobody asked for, text at the top settles that it is not numbers.
    if not (in_use or any(map(_WRITTEN_NUMBER.match, filter(None, cells.head(10_000))))):
        return
    distinct = cells.unique().drop_nulls().to_list()
    words = [word for word in distinct if not _WRITTEN_NUMBER.match(word)]
    numbers = len(distinct) - len(words)
    amounts = in_use and len(distinct) > 2 and all(map(_AMOUNT.match, distinct))
    if amounts and (signed := sorted(word for word in distinct if re.search("[, /%$€£¥]", word))):
        decimal = option("decimal", ",", python='decimal=","')
        raise InputError(
            f"Column {series.name!r} holds text such as {signed[0][:60]!r}, which may be "
            f"numbers. If so, convert it, or read the file with {decimal} if that is its "
            f"decimal mark. If it holds categories, {remedy}."
        )
    if not words and numbers > 20 and in_use:
        raise InputError(
            f"Column {series.name!r} holds numbers as text. Convert it to numbers, "
            f"or {remedy} if they are categories."
        )
    if not words or (not numbers and len(words) <= 20):
        return
    sample = distinct[:1000]
    figures = sum(bool(_FIGURES.match(word)) for word in sample)
    if in_use and len(sample) > 20 and 2 * figures > len(sample):
        numbers = len(distinct)
    labels, index = categories(cells)
    stray = np.array([not _WRITTEN_NUMBER.match(str(label)) for label in labels] + [False])[index]
    mostly_numbers = numbers > max(4, len(words) - 1) or 2 * stray.sum() < series.count()
    may_be_scale = numbers <= 10 and all(re.search("[0-9]", word) for word in words)
    is_banded = numbers <= 10 and any(map(_OPEN_BAND.fullmatch, words))
    if mostly_numbers and not is_banded and (in_use or not may_be_scale):
        raise _not_a_number(series, int(stray.argmax()), f" If it holds categories, {remedy}.")


def _not_a_number(series: pl.Series, row: int, advice: str = "") -> InputError:
    return InputError(
        f"Column {series.name!r} should hold numbers, but row {row + 1:,} has "
        f"{series[row][:60]!r}. Correct it, or list it in {option('missing')} if it means no "
        f"answer.{advice}"
    )


def _set_null(series: pl.Series, rows: Flags) -> pl.Series:
    return unnamed(series).set(pl.Series(rows), None).alias(series.name) if rows.any() else series


def _number(label: Label) -> float | None:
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
        values = _array(series)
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


def _array(series: pl.Series) -> NDArray[Any]:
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
        return _array(series).astype(np.float64, copy=False)
    labels, index = categories(series)
    code_of = value_labels(series)
    numbers = [read_number(code_of.get(str(label), label)) for label in labels]
    if None in numbers:
        row = int(np.array([number is None for number in numbers] + [False])[index].argmax())
        raise _not_a_number(series, row)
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
    values = _array(series)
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


def positions(labels: Sequence[Label], known: Sequence[Label]) -> list[int | None]:
    """Returns the position of each of `labels` in the list `known`, or None for a label that is not
    there. The number 3 matches the text "3"."""
    place_of: dict[object, int] = {str(tidy(label)): place for place, label in enumerate(known)}
    place_of |= {label: place for place, label in enumerate(known)}
    convert = _number if all(isinstance(label, Real) for label in known) else str
    return [place_of.get(label, place_of.get(convert(label))) for label in labels]


def match(
    series: pl.Series, known: Sequence[Label], codes: Sequence[Label] = ()
) -> tuple[list[Label], NDArray[np.integer[Any]], list[int | None]]:
    """Matches the values of a new column to `known`, the categories that a model was trained on. If
    those are value labels, `codes` may give the code behind each.

    Returns the column's distinct values, each row's position among those values, and each distinct
    value's position in `known` (None if it is new). A date or number also matches as text.
    """
    labels, index = categories(dates_as_text(series))
    places = match_labels(labels, value_labels(series), known, codes)
    if None in places:
        pairs = zip(places, _positions_across_types(labels, known), strict=True)
        places = [fallback if place is None else place for place, fallback in pairs]
    return labels, index, places


def _positions_across_types(labels: Sequence[Label], known: Sequence[Label]) -> list[int | None]:
    """Returns the position of each of `labels` in the list `known`, or None if it is not there,
    allowing for other spellings of a date or a number."""
    if (dated := dated_levels(known)) is not None:
        seconds, zoned = dated
        places: dict[float | None, int] = {time: place for place, time in enumerate(seconds)}
        return [places.get(seconds_of(label, zoned)) for label in labels]
    keys = level_keys(known)
    return list(map(keys.get, map(read_number if are_numbers(known) else str, labels)))


def match_labels(
    labels: Sequence[Label],
    code_of: Mapping[str, Label],
    known: Sequence[Label],
    codes: Sequence[Label] = (),
) -> list[int | None]:
    """Returns the position of each of `labels` in the list `known`, or None if it is not there.
    Either list may hold value labels with codes behind them, as SPSS and Stata files have.

    `code_of` maps `labels` to their codes, and `codes` has the code of each entry of `known`.
    Labels are matched to labels. Where one side has only codes, the codes are matched.
    """
    coded = [code_of.get(str(label), label) for label in labels]
    if code_of and not any(isinstance(label, str) for label in known):
        return positions(coded, known)
    if codes and not any(isinstance(label, str) for label in labels):
        return positions(labels, codes)
    places = positions(labels, known)
    if None not in places:
        return places
    by_code = positions(labels, () if code_of else codes)
    ways = zip(places, positions(coded, known), by_code, strict=True)
    return [next((place for place in way if place is not None), None) for way in ways]
