"""Gives a column of text cells its type: whole numbers, numbers, true and false, or text."""

import re
import unicodedata
from collections.abc import Iterable

import polars as pl

from unioda.errors import InputError

NO_VALUE = ["", "NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NULL", "null", "#N/A", "#NULL!", "\\N"]
"""Missing in any column. "None" is not here: it is an answer."""
NO_NUMBER = frozenset(
    [
        *NO_VALUE,
        *(".", "na", "Na", "N/a", "n.a.", "N.A.", "NAN", "Null"),
        *("#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!"),
    ]
)
"""Missing among numbers."""

_GROUPING = {".": ", '’", ",": ". '’"}
_FORMS = {
    mark: (
        rf"^[-+]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{grouping}][0-9]{{3}})+)(?:[{mark}][0-9]*)?"
        rf"|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?$"
    )
    for mark, grouping in _GROUPING.items()
}
"""How a number is written with each decimal mark."""
NUMBER = re.compile("|".join(_FORMS.values()))
_EITHER_WAY = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"


def clean_word(cell: str) -> str:
    """Without padding, and with one spelling for each accent and space."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell).replace("\xa0", " ").replace("\u202f", " ")
    return cell.strip()


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks of those numbers that can be read in only one way."""
    point, comma = re.compile(_FORMS["."]), re.compile(_FORMS[","])
    words = {clean_word(cell) for cell in cells if "." in cell or "," in cell}
    fits = {(bool(point.match(word)), bool(comma.match(word))) for word in words}
    return {mark for mark, only in ((".", (True, False)), (",", (False, True))) if only in fits}


def blank_rows(frame: pl.DataFrame) -> pl.Series | None:
    """Which rows have nothing in any cell; None when no row is blank."""
    blank = None
    for series in sorted(frame, key=lambda series: series.dtype == pl.String):
        empty = series.is_null()
        if series.dtype == pl.String:
            empty |= series.str.strip_chars() == ""
        blank = empty if blank is None else blank & empty
        if not blank.any():
            return None
    return blank


def typed(cells: pl.Series, decimal: str | None, *, keep_text: bool = False) -> pl.Series:
    """`decimal` is the file's decimal mark, if known. It settles only numbers such as 1,234."""
    if not keep_text and decimal == "." and (plain := _cast(cells)) is not None:
        return plain
    first = set(cells.head(1000).drop_nulls())
    if keep_text or (len(first) > 500 and not any(NUMBER.match(clean_word(c)) for c in first)):
        return _cleaned(cells)  # Identifiers or comments.
    # Other text has few distinct values, so it is cheaper to study those and map the changes back.
    distinct = cells.unique().drop_nulls()
    values = _interpret(_cleaned(distinct), decimal)
    if values.dtype == pl.String and values.equals(distinct):
        return cells
    if not len(distinct):
        return cells.cast(values.dtype)
    return cells.replace_strict(distinct, values, return_dtype=values.dtype)


def _cleaned(cells: pl.Series) -> pl.Series:
    """`clean_word` for a whole column, with null for no value."""
    if cells.str.len_bytes().sum() != cells.str.len_chars().sum():
        cells = cells.str.normalize("NFC").str.replace_all("[\xa0\u202f]", " ")
    cells = cells.str.strip_chars()
    absent = cells.is_in(NO_VALUE)
    return cells.set(absent, None) if absent.any() else cells


def _cast(cells: pl.Series) -> pl.Series | None:
    """The cells as numbers, if they all are."""
    if cells.null_count() == len(cells):
        return cells.cast(pl.Float64)
    head = cells.head(100)
    for dtype in (pl.Int64, pl.Float64):
        if head.cast(dtype, strict=False).null_count() == head.null_count():
            numbers = cells.cast(dtype, strict=False)
            if numbers.null_count() == cells.null_count():
                return numbers.fill_nan(None) if dtype is pl.Float64 else numbers
    return None


def _interpret(words: pl.Series, decimal: str | None) -> pl.Series:
    lower = words.str.to_lowercase()
    if words.count() and lower.is_in(["true", "false"]).all():
        return lower == "true"
    figures = words.str.normalize("NFKC").str.replace("−", "-", literal=True)
    fits = {mark: figures.str.contains(form).fill_null(False) for mark, form in _FORMS.items()}
    if not (fits["."] | fits[","]).any():
        return words if words.count() else words.cast(pl.Float64)
    mark = _choose_mark(figures, fits, decimal)
    standard = figures.str.replace_all(f"[{_GROUPING[mark]}]", "").str.replace(",", ".")
    # Numbers beside a stray word are made standard too, so that missing= can free them later.
    values = standard.zip_with(fits[mark], words)
    numbers = _cast(values.set(values.is_in(NO_NUMBER).fill_null(False), None))
    if numbers is not None:
        return numbers
    mostly_numbers = 2 * fits[mark].sum() >= words.count()
    return values if mostly_numbers else words


def _choose_mark(figures: pl.Series, fits: dict[str, pl.Series], decimal: str | None) -> str:
    point_only, comma_only = (
        figures.filter(fits["."] & ~fits[","]),
        figures.filter(fits[","] & ~fits["."]),
    )
    if len(point_only) != len(comma_only):
        return "." if len(point_only) > len(comma_only) else ","
    doubtful = figures.filter(figures.str.contains(_EITHER_WAY))
    if decimal is None and len(doubtful) and 2 * fits["."].sum() >= figures.count():
        raise InputError(
            f"In column {figures.name!r}, {doubtful.sort()[0]} could be a decimal or thousands. "
            'Name the decimal mark, as in read(path, decimal=",") or --decimal.'
        )
    return decimal or "."
