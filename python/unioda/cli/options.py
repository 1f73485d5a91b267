"""Options that several commands share, and their translation into Python arguments."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter, Token

from unioda.data.columns import Label, tidy
from unioda.data.files import Request, read_file
from unioda.data.files.folders import is_pattern
from unioda.data.frames import Data
from unioda.errors import InputError
from unioda.writing import as_path

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")


def _whole(_: object, tokens: Sequence[Token]) -> int:
    """cyclopts alone would round 1.5."""
    text = tokens[0].value
    if not re.fullmatch(r"-?[0-9_]{1,30}|[0-9]{1,9}e[0-9]", text):
        raise InputError(f"{tokens[0].keyword} must be a whole number, not {text[:40]!r}.")
    return int(float(text)) if "e" in text else int(text)


def _refuse_flag(_: object, value: str | tuple[str, ...] | None) -> None:
    """A list may start with a minus sign, and so would swallow the flag that follows it."""
    for text in [value] if isinstance(value, str) else value or ():
        if re.fullmatch(r"--[a-z].*|-[oh]", text):
            raise ValueError(f"It needs a value before {text}.")


Whole = Annotated[int | None, Parameter(converter=_whole)]
_SIGNED = Parameter(allow_leading_hyphen=True, validator=_refuse_flag)
Codes = Annotated[str | None, _SIGNED]


def words(text: str) -> list[str]:
    """A list with commas between its items. An item that holds a comma goes in double quotes."""
    try:
        return [word.strip() for word in next(csv.reader([text], skipinitialspace=True))]
    except csv.Error as error:
        raise InputError(f"{text[:80]!r} is not a list with commas between its items.") from error


def names(lists: Sequence[str]) -> list[str] | None:
    """The items of an option that may be repeated."""
    return [word for text in lists for word in words(text)] or None


def labels(text: str) -> list[Label]:
    return [tidy(float(word)) if _NUMBER.fullmatch(word) else word for word in words(text)]


def numbers(text: str, flag: str) -> list[float]:
    try:
        return list(map(float, words(text)))
    except ValueError:
        raise InputError(
            f"{flag} must be numbers with commas between, not {text[:80]!r}."
        ) from None


def number_or_word(text: str) -> int | str:
    return int(text) if re.fullmatch(r"-?[0-9]{1,30}", text) else text


def given(**options: Any) -> dict[str, Any]:
    """Only the options that were set, so that the defaults stay with the Python calls."""
    return {name: value for name, value in options.items() if value is not None}


@Parameter(name="*", group="Reading the file")
@dataclass(frozen=True, kw_only=True)
class Reading:
    encoding: str | None = None
    """The text's encoding, such as cp1251. By default it is Unicode, or else guessed."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, where the file could be read either way."""
    sheet: str | None = None
    """A workbook's sheet. By default, the first that holds a table."""
    codes: bool = False
    """Use the numeric codes of an SPSS, Stata or SAS file in place of its value labels."""
    unweighted: bool = False
    """Ignore the weighting under which an SPSS file was saved."""

    def request(self, file: Path, missing: Any = None) -> Request:
        return Request(
            as_path(file),
            None,
            missing,
            self.encoding,
            self.decimal,
            self.sheet,
            labels=not self.codes,
            weighted=not self.unweighted,
        )

    def data(self, file: Path, missing: Any = None) -> Data:
        """The path itself where possible, so that only the columns in use are read."""
        return file if self == Reading() else read_file(self.request(file, missing))


@Parameter(name="*", group="Rows")
@dataclass(frozen=True, kw_only=True)
class Rows:
    missing: Annotated[tuple[str, ...], _SIGNED, Parameter(n_tokens=1)] = ()
    """Codes that mean no answer: -9,99 for every column, or age=98,99 for one. May be repeated.
    With age= alone, every value of that column is real."""
    weights: str | None = None
    """The column of sampling weights."""
    counts: str | None = None
    """The column that says how many cases each row stands for."""
    clusters: str | None = None
    """The column that labels rows that are not independent, such as a person or a site."""
    strata: str | None = None
    """The column that labels the groups within which sampling or assignment happened."""

    def missing_codes(self) -> list[Label] | dict[str, list[Label]] | None:
        by_column: dict[str, list[Label]] = {}
        for text in self.missing:
            column, _, codes = text.rpartition("=")
            by_column.setdefault(column, []).extend(labels(codes))
        if "" in by_column and len(by_column) > 1:
            raise InputError("Name a column in every --missing, or in none.")
        return by_column.get("", by_column) or None

    def arguments(self) -> dict[str, Any]:
        return given(
            missing=self.missing_codes(),
            weights=self.weights,
            counts=self.counts,
            clusters=self.clusters,
            strata=self.strata,
        )


@Parameter(name="*", group="The rule and its tests")
@dataclass(frozen=True, kw_only=True)
class TreeSearch:
    levels: Codes = None
    """The outcome's levels from low to high, such as None,Mild,Severe."""
    objective: str | None = None
    """What to maximise: ess (the default), accuracy, kappa, mae or return."""
    min_size: float | None = None
    """The fewest cases in a segment, or below 1 their least share."""
    permutations: str | None = None
    """How many permutations to draw: a number, 0 for no test, or auto (the default)."""
    validate: str | None = None
    """auto (the default), loo, a number of folds, none, or a file of hold-out rows."""
    seed: Whole = None
    """Seeds the permutations and folds. The default is 0."""

    @property
    def holdout(self) -> Path | None:
        value = number_or_word(self.validate or "auto")
        return None if isinstance(value, int) or value in ("auto", "loo", "none") else Path(value)

    def arguments(self, reading: Reading, rows: Rows) -> dict[str, Any]:
        options = given(
            levels=self.levels and labels(self.levels),
            objective=self.objective,
            min_size=self.min_size and tidy(self.min_size),
            permutations=self.permutations and number_or_word(self.permutations),
            seed=self.seed,
        )
        if self.holdout is not None:
            if not (as_path(self.holdout).exists() or is_pattern(self.holdout)):
                raise InputError(
                    f"--validate {self.validate!r} is not auto, loo, none, a number or a file."
                )
            options["validate"] = reading.data(self.holdout, rows.missing_codes())
        elif self.validate:
            options["validate"] = None if self.validate == "none" else number_or_word(self.validate)
        return options | rows.arguments()


@Parameter(name="*", group="The rule and its tests")
@dataclass(frozen=True, kw_only=True)
class Search(TreeSearch):
    degenerate: bool = False
    """Allow a level to go unpredicted."""
    stop_after: Whole = None
    """End the test once this many permutations have done as well as the data."""

    def arguments(self, reading: Reading, rows: Rows) -> dict[str, Any]:
        own = given(degenerate=self.degenerate or None, stop_after=self.stop_after)
        return super().arguments(reading, rows) | own


@Parameter(name="*", group="Running")
@dataclass(frozen=True, kw_only=True)
class Running:
    threads: Whole = None
    """The default is every core."""
    progress: Annotated[bool | None, Parameter(negative="--no-progress")] = None
    """Show a progress bar. By default only a terminal gets one."""

    def arguments(self) -> dict[str, Any]:
        return given(threads=self.threads, progress=self.progress)


def direction_argument(text: str | None) -> Any:
    """A word, or the classes in order."""
    return labels(text) if text and "," in text else text
