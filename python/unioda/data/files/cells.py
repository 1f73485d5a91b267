"""Gives a column of text cells its type: whole numbers, numbers, true and false, or text."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import polars as pl

from unioda.errors import InputError

NO_VALUE = ["", "NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NULL", "null", "#N/A", "#NULL!", "\\N"]
"""Missing in any column. "None" is not here: it is an answer."""
NO_NUMBER = [*NO_VALUE, ".", "na", "Na", "N/a", "n.a.", "N.A.", "NAN", "Null"]
NO_NUMBER += ["#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!"]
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
_CHOICES = r"^[1-9][0-9]?(,[1-9][0-9]?)?$"
"""Survey tools write ticked choices like this, and so "1,3" need not be a decimal."""
_SPACED = r"^[1-9][0-9]{0,2}( [1-9][0-9]{2})*$"
_MOST_CHOICES = 30


class Notation(NamedTuple):
    """How a file writes its numbers."""

    decimal: str | None = "."
    """The decimal mark, if it is known."""
    separator: str = ","
    stated: bool = False
    """Whether the user named the mark, and so said that the doubtful cells are numbers."""

    @classmethod
    def of(cls, cells: Iterable[str], separator: str, decimal: str | None) -> "Notation":
        """The mark is that of the cells that can be read in only one way, unless it is given."""
        words = {clean_word(cell) for cell in cells if "." in cell or "," in cell}
        words = {word for word in words if separator == ";" or not re.match(_CHOICES, word)}
        fits = [[mark for mark, form in _FORMS.items() if re.match(form, word)] for word in words]
        marks = {own[0] for own in fits if len(own) == 1}
        usual = "." if separator == "," else None
        return cls(decimal or (marks.pop() if len(marks) == 1 else usual), separator, bool(decimal))

    @property
    def has_points(self) -> bool:
        """Whether 1.234 is a decimal."""
        return self.decimal == "." or (self.decimal is None and self.separator != ";")

    def plain_type(self, cells: Iterable[str | None]) -> Any:
        """The type in which polars can parse these cells unaided."""
        values = "\0".join(filter(None, set(cells).difference(NO_VALUE))) + "\0"
        if re.fullmatch(r"(?:-?[0-9]{1,18}\0)+", values):
            return pl.Int64
        real = self.has_points and re.fullmatch(r"(?:-?[0-9]+(?:\.[0-9]+)?\0)+", values)
        return pl.Float64 if real else pl.String


def clean_word(cell: str) -> str:
    """Without padding of spaces or NULs, and with one spelling for each accent and space."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell).replace("\xa0", " ").replace("\u202f", " ")
    return cell.rstrip("\0").strip()


def cleaned(cells: pl.Series) -> pl.Series:
    """`clean_word` for a whole column, with null for no value."""
    if cells.str.len_bytes().sum() != cells.str.len_chars().sum():
        cells = cells.str.normalize("NFC").str.replace_all("[\xa0\u202f]", " ")
    cells = cells.str.strip_chars_end("\0").str.strip_chars()
    absent = cells.is_in(NO_VALUE)
    return cells.set(absent, None) if absent.any() else cells


def typed(cells: pl.Series, notation: Notation, codes: Collection[str] = ()) -> pl.Series:
    """Numbers if every cell is one or is among the missing `codes`, and otherwise the text."""
    if notation.has_points and (plain := _cast(cells)) is not None:
        return plain
    first = set(cells.head(1000).drop_nulls())
    if len(first) > 500 and not any(NUMBER.match(clean_word(cell)) for cell in first):
        return cleaned(cells)  # These are identifiers or comments.
    # Other text has few distinct values, so it is cheaper to study those and map the changes back.
    distinct = cells.unique().drop_nulls()
    values = _interpret(cleaned(distinct), notation, codes)
    if not len(distinct) or (values.dtype == pl.String and values.equals(distinct)):
        return cells.cast(values.dtype)
    return cells.replace_strict(distinct, values, return_dtype=values.dtype)


def narrowed(series: pl.Series) -> pl.Series:
    """Floats as integers if all are whole, for formats that store 3 as 3.0."""
    if not series.dtype.is_float():
        return series
    whole = series.cast(pl.Int64, strict=False)
    return whole if whole.eq_missing(series).all() else series


def _cast(cells: pl.Series) -> pl.Series | None:
    """The cells as numbers, if those that have a value all are."""
    head = cells.head(100)
    for dtype in (pl.Int64, pl.Float64):
        if (head.cast(dtype, strict=False).is_not_null() | head.is_in(NO_NUMBER)).all():
            numbers = cells.cast(dtype, strict=False)
            lost = numbers.null_count() - cells.null_count()
            words = cells.filter(numbers.is_null()) if lost else cells.clear()
            if numbers.count() and words.is_in(NO_NUMBER).all():
                return numbers.fill_nan(None) if numbers.is_nan().any() else numbers
    return None


def _interpret(words: pl.Series, notation: Notation, codes: Collection[str]) -> pl.Series:
    if words.count() and (lower := words.str.to_lowercase()).is_in(["true", "false"]).all():
        return lower == "true"
    absent = words.is_in([*NO_NUMBER, *(code for code in codes if not NUMBER.match(code))])
    figures = words.set(absent, None).str.normalize("NFKC").str.replace("−", "-", literal=True)
    if not figures.count():
        return figures.cast(pl.Float64)
    fits = {mark: figures.str.contains(form) for mark, form in _FORMS.items()}
    marks = [mark for mark, fit in fits.items() if fit.all()]
    doubtful = figures.filter(figures.str.contains(_EITHER_WAY)).sort()
    if len(marks) == 2 and notation.decimal is None and len(doubtful):
        raise InputError(
            f"{doubtful[0]} could be a decimal or thousands. Name the decimal mark, as in "
            'read(path, decimal=",").'
        )
    may_list = marks == [","] and notation.decimal != "," and notation.separator != ";"
    if not marks or (may_list and figures.str.contains(_CHOICES).all()):
        return words
    if not notation.stated and _may_be_ticks(figures.drop_nulls()):
        return words
    mark = notation.decimal if notation.decimal in marks else marks[0]
    numbers = _cast(figures.str.replace_all(f"[{_GROUPING[mark]}]", "").str.replace(",", "."))
    return words if numbers is None else numbers


def _may_be_ticks(distinct: pl.Series) -> bool:
    """Whether spaces may part ticked codes, as in "1 888", and not thousands.

    Codes are few. Short ones also stand alone, or else the long ones are those of "other" and
    "don't know".
    """
    if not distinct.str.contains(_SPACED).all():
        return False
    cells = [cell.split() for cell in distinct]
    later = {code for cell in cells for code in cell[1:]}
    if not later or len({code for cell in cells for code in cell}) > _MOST_CHOICES:
        return False
    alone = any(len(cell) == 1 and (len(cell[0]) < 3 or cell[0] in later) for cell in cells)
    return alone or all(code[0] == code[1] for code in later)
