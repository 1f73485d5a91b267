"""Gives a column of text cells its type: whole numbers, numbers, true and false, or text."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import polars as pl

from unioda.errors import InputError, option

NO_VALUE = ["", "NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NULL", "null", "#N/A", "#NULL!", "\\N"]
"""The words that mean a missing value in any column. "None" is not one: it is an answer."""
NO_NUMBER = [*NO_VALUE, ".", "na", "Na", "N/a", "n.a.", "N.A.", "NAN", "Null"]
"""The words that mean a missing value in a column of numbers."""
NO_NUMBER += ["#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!"]

_GROUPING = {".": ", '’", ",": ". '’"}
_FORMS = {
    mark: (
        rf"^[-+]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{grouping}][0-9]{{3}})+)(?:[{mark}][0-9]*)?"
        rf"|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?$"
    )
    for mark, grouping in _GROUPING.items()
}
"""For each decimal mark, the pattern of a number that is written with it."""
NUMBER = re.compile("|".join(_FORMS.values()))
_EITHER_WAY = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_CHOICES = r"^[1-9][0-9]?(,[1-9][0-9]?)?$"
"""Matches the way that survey tools write ticked choices, so that "1,3" need not be a decimal."""
_SPACED = r"^[1-9][0-9]{0,2}( [1-9][0-9]{2})*$"
_MOST_CHOICES = 30


class Notation(NamedTuple):
    """How a file writes its numbers."""

    decimal: str | None = "."
    """The decimal mark, if it is known."""
    separator: str = ","
    stated: bool = False
    """Whether the user gave the decimal mark. If so, a cell such as "1 888" is taken for a number,
    and not for a list of ticked answer codes."""

    @classmethod
    def of(cls, cells: Iterable[str], separator: str, decimal: str | None) -> "Notation":
        """Infers a file's notation from sample cells, unless the user gave the `decimal` mark.

        The mark is taken from the cells that can be read as a number in only one way.
        """
        words = {clean_word(cell) for cell in cells if "." in cell or "," in cell}
        words = {word for word in words if separator == ";" or not re.match(_CHOICES, word)}
        fits = [[mark for mark, form in _FORMS.items() if re.match(form, word)] for word in words]
        marks = {possible[0] for possible in fits if len(possible) == 1}
        usual = "." if separator == "," else None
        return cls(decimal or (marks.pop() if len(marks) == 1 else usual), separator, bool(decimal))

    @property
    def has_points(self) -> bool:
        """Whether the file's decimal mark is taken to be a point, so that the cell 1.234 is a
        little over one and not 1234."""
        return self.decimal == "." or (self.decimal is None and self.separator != ";")

    def plain_type(self, cells: Iterable[str | None]) -> Any:
        """Returns the polars type, Int64 or Float64, as which polars can parse a sample of a
        column's cells without help. The type is String if the cells need cleaning or are not
        numbers."""
        values = "\0".join(filter(None, set(cells).difference(NO_VALUE))) + "\0"
        if re.fullmatch(r"(?:-?[0-9]{1,18}\0)+", values):
            return pl.Int64
        real = self.has_points and re.fullmatch(r"(?:-?[0-9]+(?:\.[0-9]+)?\0)+", values)
        return pl.Float64 if real else pl.String


def clean_word(cell: str) -> str:
    """Strips a cell's padding of spaces or NULs, and gives each accent and space one spelling."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell).replace("\xa0", " ").replace("\u202f", " ")
    return cell.rstrip("\0").strip()


def cleaned(cells: pl.Series) -> pl.Series:
    """Strips and normalises every cell of a text column. A word such as "NA" becomes null."""
    if cells.str.len_bytes().sum() != cells.str.len_chars().sum():
        cells = cells.str.normalize("NFC").str.replace_all("[\xa0\u202f]", " ")
    cells = cells.str.strip_chars_end("\0").str.strip_chars()
    absent = cells.is_in(NO_VALUE)
    return cells.set(absent, None) if absent.any() else cells


def typed(cells: pl.Series, notation: Notation, codes: Collection[str] = ()) -> pl.Series:
    """Converts a text column to numbers or Booleans if all its cells allow, or else cleans the
    text.

    A word among the missing `codes` does not keep a column from being numeric.
    """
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
    """Converts a float column to integers if all its values are whole, as 3.0 is."""
    if not series.dtype.is_float():
        return series
    whole = series.cast(pl.Int64, strict=False)
    return whole if whole.eq_missing(series).all() else series


def _cast(cells: pl.Series) -> pl.Series | None:
    """Casts text to integers or floats, or returns None if a cell holds anything else."""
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
    """Converts a text column's distinct `words` to Booleans or numbers, allowing for decimal commas
    and thousands separators. The words are returned as text if they are not all of one such type.

    A word among the missing `codes` becomes null in a numeric result.
    """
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
        remedy = option("decimal", ",", python='read(path, decimal=",")')
        raise InputError(
            f"{doubtful[0]} could be a decimal or thousands. Name the decimal mark, as in {remedy}."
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
    """Tells whether a column's `distinct` cells, such as "1 888", may list the answer codes ticked
    in a multiple-choice question, instead of being numbers with spaces between thousands.

    A question has few codes. In a list of codes, a short code also stands alone in some cell, or
    else the long ones repeat a digit, as the codes for "other" and "don't know" do.
    """
    if not distinct.str.contains(_SPACED).all():
        return False
    cells = [cell.split() for cell in distinct]
    later = {code for cell in cells for code in cell[1:]}
    if not later or len({code for cell in cells for code in cell}) > _MOST_CHOICES:
        return False
    alone = any(len(cell) == 1 and (len(cell[0]) < 3 or cell[0] in later) for cell in cells)
    return alone or all(code[0] == code[1] for code in later)
