"""One column at a time: its missing values, its numbers and its categories.

The work is done in NumPy or by polars' single-threaded kernels, because polars' thread pool
does not survive a fork.
"""

import functools
import json
import re
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unioda import _core
from unioda.arrays import Codes, Flags, Floats, Ints
from unioda.dates import dated_levels, seconds_of
from unioda.dates import dates_as_text as dates_as_text
from unioda.errors import InputError, nearest
from unioda.runtime import running
from unioda.symbolic.spellings import are_numbers, level_keys, read_number

Missing: TypeAlias = Sequence[Any] | Mapping[str, Any] | None
"""Codes that mean no answer: a list for every column, or a list for each named column."""

_SEVERAL = re.compile(r"-?[0-9.]+([ ,;]+-?[0-9.]+)+|[0-9]+[-:][0-9]+")
_FIGURES = re.compile(r"^[-+(<>$€£¥ ]*[0-9][-0-9.,/: ]*[%$€£)]?$")
_WRITTEN_NUMBER = re.compile(
    r"^[-+]?(?:[0-9]{1,3}(?:[., ][0-9]{3})+|[0-9]*)[.,]?[0-9]+(?:[eE][-+]?[0-9]+)?$"
)
_AMOUNT = re.compile(
    r"^[-+(]?(?:[$€£¥] ?[0-9][0-9., ]*|[0-9][0-9., ]*[%$€£]|[0-9]+,[0-9]+|[0-9.]+"
    r"|[0-9]+(?: [0-9]{3})+|[0-9.,]+(?: ?/ ?| out of )[0-9.,]+)\)?$"
)
"""A number, perhaps with a decimal comma, spaces, a sign for its unit, or the most it could be."""


Label: TypeAlias = bool | int | float | str

_KEY = re.compile(r"<(codes|unordered) (\{.*\})>", re.DOTALL)


@dataclass(frozen=True)
class Scale:
    """A column's declared categories, in order."""

    labels: tuple[str, ...]
    codes: tuple[Label, ...] = ()
    """The code of each label, if they have codes."""
    ordered: bool = True

    @property
    def dtype(self) -> pl.Enum:
        if self.ordered and not self.codes:
            return pl.Enum(self.labels)
        kind = "codes" if self.ordered else "unordered"
        return pl.Enum([*self.labels, f"<{kind} {json.dumps(self.code_of, ensure_ascii=False)}>"])

    @functools.cached_property
    def code_of(self) -> dict[str, Label]:
        return dict(zip(self.labels, self.codes, strict=False))

    @property
    def is_numeric(self) -> bool:
        return bool(self.codes) and not any(isinstance(code, str) for code in self.codes)

    @property
    def is_bare(self) -> bool:
        """Whether the categories are just numbers, as those of a pandas categorical can be."""
        return self.is_numeric and self.labels == tuple(map(str, self.codes))

    @property
    def values(self) -> tuple[float, ...]:
        """What each category counts as: its code, or else its place from 1."""
        if self.is_numeric and list(self.codes) == sorted(self.codes):
            return tuple(map(float, self.codes))
        return tuple(map(float, range(1, len(self.labels) + 1)))

    def without(self, labels: Collection[str]) -> Self:
        kept = tuple(label for label in self.labels if label not in labels)
        codes = tuple(self.code_of[label] for label in kept) if self.codes else ()
        return replace(self, labels=kept, codes=codes)

    @classmethod
    def parse(cls, categories: Collection[str], name: str) -> Self:
        """From all the categories of the column `name`, with any key to its codes among them."""
        key = next(filter(None, map(_KEY.fullmatch, categories)), None)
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
    """The declared categories of an Enum; None for any other column."""
    dtype = series.dtype
    if not isinstance(dtype, pl.Enum):
        return None
    return Scale.parse(dtype.categories.to_list(), series.name)


def value_labels(series: pl.Series) -> dict[str, Label]:
    """The code of each label; empty unless the column is labelled."""
    scale = scale_of(series)
    return {} if scale is None or scale.is_bare else scale.code_of


def check_columns(names: Iterable[object], known: Iterable[str]) -> None:
    present = dict.fromkeys(known)
    for name in names:
        if not isinstance(name, str) or name not in present:
            raise InputError(f"The data has no column {name!r}. {nearest(name, present)}".strip())


def column(frame: pl.DataFrame, name: str) -> pl.Series:
    found: pl.Series | None = (
        frame.get_column(name, default=None) if isinstance(name, str) else None
    )
    if found is None:
        check_columns([name], frame.columns)
    assert found is not None
    return found


def is_pandas(value: object, *kinds: str) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, tuple(getattr(pandas, k) for k in kinds))


def is_text(series: pl.Series) -> bool:
    return isinstance(series.dtype, pl.String | pl.Enum | pl.Categorical)


def is_unordered(series: pl.Series) -> bool:
    """Whether the column holds categories that have no order."""
    scale = scale_of(series)
    return is_text(series) if scale is None else not scale.ordered


def plain(series: pl.Series) -> pl.Series:
    """A categorical of numbers as numbers, and an unordered one without codes as text."""
    scale = scale_of(series)
    if scale is None or (not scale.is_bare and (scale.ordered or scale.codes)):
        return series
    if not scale.is_bare:
        return series.cast(pl.String)
    if scale.ordered and list(scale.codes) != sorted(scale.codes):
        return series.cast(pl.String).cast(pl.Enum(scale.labels))
    return _gather_numbers(series.name, *categories(series))


def _gather_numbers(name: str, numbers: Sequence[Any], index: NDArray[Any]) -> pl.Series:
    dtype = pl.Float64 if float in map(type, numbers) else pl.Int64
    return keep(pl.Series(name, [*numbers, None], dtype), index.astype(int) % (len(numbers) + 1))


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
    if isinstance(codes, list | tuple):
        codes = [code for code in codes if code is not None]
    listed = [] if codes is None else check_labels("missing", codes)
    # A model saves its codes as JSON, which can hold infinity only as text.
    return [str(code) if str(code) in ("inf", "-inf") else code for code in listed if code == code]


def missing_columns(missing: Missing) -> list[str]:
    """The columns that `missing` names, which must exist like any other."""
    return list(missing) if isinstance(missing, Mapping) else []


def apply_missing(series: pl.Series, missing: Missing) -> pl.Series:
    """The column with null for its missing codes. Text that is then all numbers becomes numeric.

    Empty text is missing too, as it is in a file.
    """
    codes = missing_codes(missing, series.name)
    if series.dtype == pl.String and series.min() == "":
        series = _blank(series, unnamed(series).eq_missing("").to_numpy())
    if not codes:
        return series
    if not is_text(series):
        wanted = [number for code in codes if (number := _number(code)) is not None]
        if not series.dtype.is_numeric():
            return series
        for code in codes:
            if isinstance(code, str) and _SEVERAL.fullmatch(code):
                raise InputError(
                    f"The missing code {code!r} is not one number. List each code by itself, as in "
                    "missing=[98, 99] or --missing 98,99."
                )
        values = _array(series)
        with np.errstate(over="ignore"):
            hits = [values == number for number in wanted]
        return _blank(series, np.logical_or.reduce(hits)) if hits else series
    if (scale := scale_of(series)) is not None:
        gone = _missing_labels(scale, codes)
        return (
            series.cast(pl.String).cast(scale.without(gone).dtype, strict=False) if gone else series
        )
    words = {str(tidy(code)) for code in codes}
    labels, index = categories(series)
    if all(label in words or _number(label) is not None for label in labels):
        # In a column of numbers, the code 99 may be written 99.0.
        coded = set(map(_number, codes)) - {None}
        words |= {str(label) for label in labels if _number(label) in coded}
    hit = np.array([label in words for label in labels] + [False])
    if not hit.any():
        return series
    rest = [None if label in words else label for label in labels]
    numbers = [_number(label) for label in rest]
    if numbers.count(None) > rest.count(None) or all(hit[:-1]):
        return _blank(series, hit[index])
    return _gather_numbers(series.name, [None if n is None else tidy(n) for n in numbers], index)


def _missing_labels(scale: Scale, codes: Sequence[Label]) -> set[str]:
    """Text names a label, or failing that a code. A number names a code if the scale has any."""
    by_code = {str(code): label for label, code in scale.code_of.items()}
    gone = set()
    for code in codes:
        word = str(tidy(code))
        is_label = word in scale.labels and (isinstance(code, str) or not scale.is_numeric)
        gone.add(word if is_label else by_code.get(word))
    return {label for label in gone if label is not None}


def check_codes_can_match(frame: pl.DataFrame, missing: Missing) -> None:
    """Refuses a number named for categories that are words without codes, as in `read_spss`."""
    for name in missing_columns(missing):
        series = frame.get_column(name, default=None)
        scale, codes = None if series is None else scale_of(series), missing_codes(missing, name)
        if scale is None or scale.codes or not codes or _missing_labels(scale, codes):
            continue
        words = [label for label in scale.labels if label[:1].isalpha()]
        if not words or any(isinstance(code, str) for code in codes):
            continue
        raise InputError(
            f"missing= lists the code {codes[0]}, but column {name!r} holds labels in place of "
            f"codes: {words[-1]!r} is one. List the label, or read the file with unioda.read(), "
            "which keeps both."
        )


def check_stray_words(series: pl.Series, remedy: str, *, in_use: bool = True) -> None:
    """Refuses text that is really numbers with a word among them, lest it pass for categories.

    `remedy` says how to ask for categories all the same. A column not yet `in_use` may be a short
    scale whose words hold numbers, such as 0, 1, 2, 3+.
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
        raise InputError(
            f"Column {series.name!r} holds text such as {signed[0][:60]!r}, which may be "
            'numbers. If so, convert it, or read the file with decimal="," if that is its '
            f"decimal mark. If it holds categories, {remedy}."
        )
    if not numbers and len(words) <= 20:
        return
    some = distinct[:1000]
    if in_use and len(some) > 20 and 2 * sum(bool(_FIGURES.match(w)) for w in some) > len(some):
        numbers = len(distinct)
    if not len(words):
        if numbers > 20 and in_use:
            raise InputError(
                f"Column {series.name!r} holds numbers as text. Convert it to numbers, "
                f"or {remedy} if they are categories."
            )
        return
    labels, index = categories(cells)
    stray = np.array([not _WRITTEN_NUMBER.match(str(label)) for label in labels] + [False])[index]
    numeric = (
        numbers > max(4, len(words) - 1) or 2 * stray.sum() < len(series) - series.null_count()
    )
    if numeric and (in_use or numbers > 10 or not all(re.search("[0-9]", w) for w in words)):
        raise _not_a_number(series, int(stray.argmax()), f" If it holds categories, {remedy}.")


def _not_a_number(series: pl.Series, row: int, more: str = "") -> InputError:
    return InputError(
        f"Column {series.name!r} should hold numbers, but row {row + 1:,} has "
        f"{series[row][:60]!r}. Correct it, or list it in missing= if it means no answer.{more}"
    )


def _blank(series: pl.Series, rows: Flags) -> pl.Series:
    return unnamed(series).set(pl.Series(rows), None).alias(series.name) if rows.any() else series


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


def unnamed(series: pl.Series) -> pl.Series:
    """polars takes a name such as ^b$ for a pattern, and then fails to find the column itself."""
    return series.alias("")


def null_rows(series: pl.Series) -> Flags:
    return unnamed(series).is_null().to_numpy()


def keep(series: pl.Series, rows: Ints | None) -> pl.Series:
    """The given rows; None means all."""
    return series if rows is None else unnamed(series).gather(rows).alias(series.name)


def _array(series: pl.Series) -> NDArray[Any]:
    """A numeric or Boolean column in its own type if NumPy has it, and as floats with any null."""
    wide = isinstance(series.dtype, pl.Decimal | pl.Int128 | pl.UInt128 | pl.Null)
    if wide or (series.null_count() and not series.dtype.is_float()):
        series = series.cast(pl.Float64)
    return series.to_numpy()


def as_floats(series: pl.Series) -> Floats:
    """The column's numbers or codes, with NaN for a missing one. Often a read-only view."""
    if is_text(series):
        labels, index = categories(series)
        code_of = value_labels(series)
        numbers = [read_number(code_of.get(str(label), label)) for label in labels]
        if None in numbers:
            row = int(np.array([number is None for number in numbers] + [False])[index].argmax())
            raise _not_a_number(series, row)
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


def categories(
    series: pl.Series, threads: int | None = 1
) -> tuple[list[Label], NDArray[np.integer[Any]]]:
    """The distinct values in order, and each row's position among them (-1 if it has none).

    An Enum keeps its own order; anything else is sorted.
    """
    if isinstance(series.dtype, pl.Enum):
        names = series.dtype.categories.to_list()
        used, index = categories(unnamed(series).to_physical(), threads)
        scale, found = Scale.parse(names, series.name), [names[int(code)] for code in used]
        return [scale.code_of[name] for name in found] if scale.is_bare else found, index
    if is_text(series):
        text = unnamed(series).cast(pl.String)
        found = sorted(text.unique().drop_nulls().to_list())
        return found, categories(text.cast(pl.Enum(found)).to_physical())[1]
    _check_type(series)
    if (counted := _short_scale(series, threads)) is not None:
        return counted
    values = _array(series)
    distinct = _distinct(values)
    index = np.searchsorted(distinct, values).astype(np.int32)
    index[index == len(distinct)] = -1
    if series.dtype == pl.Boolean:
        return distinct.astype(np.bool_).tolist(), index
    if distinct.dtype.kind == "f" and (abs(distinct) < 2**53).all() and not (distinct % 1).any():
        distinct = distinct.astype(np.int64)
    labels = distinct.tolist()
    return list(map(tidy, labels)) if distinct.dtype.kind == "f" else labels, index


def _distinct(values: NDArray[Any]) -> NDArray[Any]:
    """Sorted and without NaN. `numpy.unique` would slow start-up by importing `numpy.ma`."""
    ordered = np.sort(values)
    first: Flags = ordered == ordered
    first[1:] &= ordered[1:] != ordered[:-1]
    return ordered[first]


def _short_scale(series: pl.Series, threads: int | None) -> tuple[list[Label], Codes] | None:
    """`categories` without a sort, for complete whole numbers in a narrow range."""
    if series.null_count() or len(series) < 5_000:
        return None
    values = np.ascontiguousarray(_array(series))
    with running("Levels", threads, progress=False) as runner:
        coded = _core.code_whole_numbers(
            runner, values.view("u1") if values.dtype == np.bool_ else values
        )
    if coded is None:
        return None
    found, codes = coded
    return list(map(bool, found) if series.dtype == pl.Boolean else found), codes


def positions(found: Sequence[Label], known: Sequence[Label]) -> list[int | None]:
    """Where each found label stands among the known. The number 3 matches the text "3"."""
    place: dict[object, int] = {str(tidy(label)): code for code, label in enumerate(known)}
    place |= {label: code for code, label in enumerate(known)}
    numeric = all(isinstance(label, Real) for label in known)
    return [
        place.get(label, place.get(_number(label) if numeric else str(label))) for label in found
    ]


def match(
    series: pl.Series, known: Sequence[Label], codes: Sequence[Label] = ()
) -> tuple[list[Label], NDArray[np.integer[Any]], list[int | None]]:
    """`categories` of the column, and where each stands among the `known`, whose `codes` are given.

    Labels match labels. Where either side has only the codes, those are matched.
    """
    found, index = categories(dates_as_text(series))
    places = match_labels(found, value_labels(series), known, codes)
    if None in places:
        pairs = zip(places, _variants(found, known), strict=True)
        places = [variant if place is None else place for place, variant in pairs]
    return found, index, places


def _variants(labels: Sequence[Label], known: Sequence[Label]) -> list[int | None]:
    """Where each label stands among the known, if it is one of them in another type's form."""
    if (dated := dated_levels(known)) is not None:
        seconds, zoned = dated
        places: dict[float | None, int] = {time: place for place, time in enumerate(seconds)}
        return [places.get(seconds_of(label, zoned)) for label in labels]
    keys = level_keys(known)
    return list(map(keys.get, map(read_number if are_numbers(known) else str, labels)))


def match_labels(
    found: Sequence[Label],
    code_of: Mapping[str, Label],
    known: Sequence[Label],
    codes: Sequence[Label] = (),
) -> list[int | None]:
    """`positions`, for labels that have the codes in `code_of`."""
    own = [code_of.get(str(label), label) for label in found]
    if code_of and not any(isinstance(label, str) for label in known):
        return positions(own, known)
    if codes and not any(isinstance(label, str) for label in found):
        return positions(found, codes)
    places = positions(found, known)
    if None not in places:
        return places
    by_code = positions(found, () if code_of else codes)
    ways = zip(places, positions(own, known), by_code, strict=True)
    return [next((place for place in way if place is not None), None) for way in ways]
