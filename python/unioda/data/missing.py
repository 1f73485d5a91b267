"""Applies the `missing` option, which lists the codes that mean no answer, to a column."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from unioda.arrays import Flags
from unioda.data.columns import (
    Label,
    Scale,
    as_array,
    categories,
    check_labels,
    is_text,
    label_number,
    numbers_at,
    scale_of,
    tidy,
    unnamed,
)
from unioda.errors import InputError, option

Missing: TypeAlias = Sequence[Any] | Mapping[str, Any] | None
"""The codes that mean no answer: one list for every column, or a list for each named column."""
_SEVERAL_NUMBERS = re.compile(r"-?[0-9.]+([ ,;]+-?[0-9.]+)+|[0-9]+[-:][0-9]+")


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
    values = as_array(series)
    with np.errstate(over="ignore"):
        hits = [values == number for number in map(label_number, codes) if number is not None]
    return _set_null(series, np.logical_or.reduce(hits)) if hits else series


def _without_text_codes(series: pl.Series, codes: Sequence[Label]) -> pl.Series:
    words = {str(tidy(code)) for code in codes}
    labels, index = categories(series)
    is_numeric = all(label in words or label_number(label) is not None for label in labels)
    if is_numeric:
        # In a column of numbers, the code 99 may be written 99.0.
        numbers = set(map(label_number, codes)) - {None}
        words |= {str(label) for label in labels if label_number(label) in numbers}
    is_code = [label in words for label in labels]
    if not is_numeric or all(is_code) or not any(is_code):
        return _set_null(series, np.array([*is_code, False])[index])
    values = [None if label in words else tidy(float(label)) for label in labels]
    return numbers_at(series.name, values, index)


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


def _set_null(series: pl.Series, rows: Flags) -> pl.Series:
    return unnamed(series).set(pl.Series(rows), None).alias(series.name) if rows.any() else series
