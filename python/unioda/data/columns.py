"""One column at a time: its missing values, its numbers and its categories.

The work is done in NumPy or by polars' single-threaded kernels, because polars' thread pool
does not survive a fork.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unioda import _core
from unioda.arrays import Codes, Flags, Floats, Ints
from unioda.errors import InputError
from unioda.runtime import running

Label: TypeAlias = bool | int | float | str
Missing: TypeAlias = Sequence[Any] | Mapping[str, Any] | None
"""Codes that mean no answer: a list for every column, or a list for each named column."""

CODE_TAG = "{label} [code {code}]"
"""A value label keeps its code in view if that is far from the others, as 99 is from 1 to 5."""
_TAGGED = re.compile(r"(.*) \[code (-?[0-9.]+)\]", re.DOTALL)
_SEVERAL = re.compile(r"-?[0-9.]+([ ,;]+-?[0-9.]+)+|[0-9]+[-:][0-9]+")
_HIDDEN_CODES: dict[tuple[str, ...], dict[str, Mapping[str, float]]] = {}
"""The codes behind each scale of value labels that was read, by column. An Enum cannot carry them.

They serve only to refuse a code that would match nothing, so no result depends on what was read.
"""
_FIGURES = r"^[-+(<>$€£¥ ]*[0-9][-0-9.,/: ]*[%$€£)]?$"


def untag(label: Label) -> tuple[str, ...]:
    """The label and the code within a tagged label; nothing for any other."""
    found = _TAGGED.fullmatch(str(label))
    return found.groups() if found else ()


def note_hidden_codes(name: str, codes: Mapping[str, float]) -> None:
    """Records the code of each label, in order, of a column that has become an Enum."""
    _HIDDEN_CODES.setdefault(tuple(codes), {})[name] = codes


def hidden_code_error(name: str, code: Label, found: str) -> InputError:
    return InputError(
        f"missing= lists the code {code}, but column {name!r} holds labels in place of codes: "
        f"{found}. List the label, or give the code where the file is read, as in "
        f"read(path, missing={{{name!r}: [{code}]}})."
    )


def _check_hidden_codes(
    series: pl.Series, scale: Sequence[str], kept: Sequence[str], codes: Sequence[Label]
) -> None:
    columns = _HIDDEN_CODES.get(tuple(scale), {})
    numbers = set(map(_number, codes))
    # A column that has been renamed may be any of those with its scale.
    for known in [columns[series.name]] if series.name in columns else list(columns.values()):
        for label in kept:
            if known[label] in numbers and label in categories(series)[0]:
                code = tidy(known[label])
                raise hidden_code_error(series.name, code, f"{code} is {label!r}")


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
        series = series.set(series.eq_missing(""), None)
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
    words = {str(tidy(code)) for code in codes}
    if isinstance(series.dtype, pl.Enum):
        scale = series.dtype.categories.to_list()
        kept = [label for label in scale if words.isdisjoint([label, *untag(label)])]
        _check_hidden_codes(series, scale, kept, codes)
        if kept == scale:
            return series
        return series.cast(pl.String).cast(pl.Enum(kept), strict=False)
    labels, index = categories(series)
    hit = np.array([label in words for label in labels] + [False])
    if not hit.any():
        return series
    rest = [None if label in words else label for label in labels]
    numbers = [_number(label) for label in rest]
    if numbers.count(None) > rest.count(None) or all(hit[:-1]):
        return _blank(series, hit[index])
    plain = [None if number is None else tidy(number) for number in [*numbers, None]]
    dtype = pl.Float64 if float in map(type, plain) else pl.Int64
    return pl.Series(series.name, plain, dtype).gather(index % len(plain))


def check_stray_words(series: pl.Series, remedy: str, *, in_use: bool = True) -> None:
    """Refuses text that is really numbers with a word among them, lest it pass for categories.

    `remedy` says how to ask for categories all the same. A column not yet `in_use` may be a short
    scale whose words hold numbers, such as 0, 1, 2, 3+.
    """
    if series.dtype != pl.String or not (in_use or series.cast(pl.Float64, strict=False).count()):
        return
    distinct = series.unique().drop_nulls()
    is_word = distinct.cast(pl.Float64, strict=False).is_null().to_numpy()
    words = distinct.filter(pl.Series(is_word))
    numbers = len(distinct) - len(words)
    if not numbers and len(words) <= 20:
        return
    if in_use and len(distinct) > 20:
        figures = re.compile(_FIGURES)
        if 2 * sum(bool(figures.match(word)) for word in distinct[:1000]) > len(distinct[:1000]):
            numbers = len(distinct)
    if not len(words):
        if numbers > 20 and in_use:
            raise InputError(
                f"Column {series.name!r} holds numbers as text. Convert it to numbers, "
                f"or {remedy} if they are categories."
            )
        return
    stray = null_rows(series.cast(pl.Float64, strict=False)) & ~null_rows(series)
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
            row = int(np.array([number is None for number in numbers] + [False])[index].argmax())
            hint = " For the codes behind value labels, use read(path, labels=False) or --codes."
            raise _not_a_number(series, row, hint * isinstance(series.dtype, pl.Enum))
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
        used, index = categories(series.to_physical(), threads)
        return [names[int(code)] for code in used], index
    if is_text(series):
        text = series.cast(pl.String)
        return categories(text.cast(pl.Enum(sorted(text.unique().drop_nulls().to_list()))))
    _check_type(series)
    if (counted := _short_scale(series, threads)) is not None:
        return counted
    values = _array(series)
    distinct = _distinct(values)
    index = np.searchsorted(distinct, values).astype(np.int32)
    index[index == len(distinct)] = -1
    convert = bool if series.dtype == pl.Boolean else tidy
    return [convert(label) for label in distinct.tolist()], index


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
