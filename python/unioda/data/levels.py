"""Finds the levels of an outcome, puts them in order, and gives each row the code of its level."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import polars as pl

from unioda.arrays import Codes, Flags, Floats, Ints
from unioda.data import columns
from unioda.data.columns import Label, Scale, categories, check_labels, is_text, plain, scale_of
from unioda.data.matching import match, match_labels
from unioda.data.number_text import check_stray_words
from unioda.data.series import as_series
from unioda.data.strays import detached_levels, far_levels, labelled_strays, stray_error
from unioda.errors import InputError, option, option_name, quoted

MAX_LEVELS = 2_000
RARE_SHARE = 0.1
"""An outcome level that a gap separates from the rest of the scale is noted as a possible code for
no answer if it holds less than this share of all the cases."""
ANSWERS = (("no", "yes"), ("n", "y"), ("false", "true"), ("neg", "pos"), ("negative", "positive"))
"""The pairs of words that say by themselves that the second is the positive level."""

_TYPES = {
    name: getattr(pl, name)
    for name in (
        *(f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)),
        *("Float32", "Float64", "Boolean", "String", "Categorical", "Enum"),
    )
}


@dataclass(frozen=True, eq=False)
class Outcome:
    """An outcome's levels in order, and the level of each row as a position among them."""

    name: str
    levels: tuple[Label, ...]
    """The user's labels for the levels, from low to high. Each of them has rows."""
    values: Floats
    """The number that each level counts as: itself, its code, or its place in the scale."""
    codes: Codes = field(default_factory=lambda: np.empty(0, np.uint16), repr=False)
    unused: tuple[Label, ...] = ()
    """The levels that were declared but have no rows."""
    dtype: str = "Int64"
    """The polars type in which predictions come back."""
    declared: tuple[Label, ...] = ()
    """All the categories of an outcome that came as an Enum, in order."""
    ordered: bool = True
    """Whether the levels have a real order. It is false for text that was merely sorted."""
    declared_codes: tuple[Label, ...] = ()
    """The code behind each declared label, if the outcome is labelled."""
    detached: tuple[Label, ...] = ()
    """The levels that a gap separates from the rest of the scale, as 8 is from 1 to 5, and that may
    therefore mean no answer. There are none if the user declared the levels."""

    @property
    def level_codes(self) -> tuple[Label, ...]:
        """The code that the data file gives to each level's value label, such as 1 for "Agree". The
        tuple is empty if the outcome has no value labels."""
        code_of = dict(zip(self.declared, self.declared_codes, strict=False))
        return tuple(code_of[level] for level in self.levels) if code_of else ()

    def notes(self, sizes: Sequence[float] | Floats) -> list[str]:
        """Returns notes on unused or suspect levels. `sizes` has the cases of each level."""
        notes = []
        if self.unused:
            notes.append(f"Levels without rows are left out: {quoted(self.unused)}.")
        few = RARE_SHARE * sum(sizes)
        pairs = zip(self.levels, sizes, strict=True)
        if rare := [level for level, size in pairs if level in self.detached and size < few]:
            notes.append(
                f"The outcome has a rare level after a gap in its scale: {quoted(rare)}. If that "
                "means no answer, list it in missing=."
            )
        return notes

    def check_positive(self, subject: str) -> None:
        """Refuses two levels of text that were merely sorted, where the `subject` depends on which
        of them is positive. Sorting would choose "control" over "case", and "well" over "ill"."""
        if not self.ordered and tuple(str(one).lower() for one in self.levels) not in ANSWERS:
            raise InputError(
                f"{subject} is for the positive level, and {self.name!r} is text with no order: "
                f"{quoted(self.levels)}. List both in {option('levels')}, with the positive last."
            )

    def take(self, rows: Ints | Flags | slice) -> Self:
        """Returns the outcome of some rows, with all its levels. `slice(0)` keeps no rows."""
        return replace(self, codes=self.codes[rows].copy())

    def encode(self, series: pl.Series) -> Codes:
        """Returns the position among this outcome's levels of each value in a new column, such as a
        hold-out outcome. A missing value or an unknown level is refused."""
        observed, index, places = match(series, self.levels, self.level_codes)
        _check_complete(series.name, index)
        if None in places:
            raise InputError(
                f"Column {series.name!r} has the level {observed[places.index(None)]!r}, which the "
                f"training rows lack (they have {quoted(self.levels)}). "
                f"List it in {option('missing')}, or remove those rows."
            )
        return _recode(index, places)

    def decode(self, codes: Any, known: Flags | None = None) -> pl.Series:
        """Turns `codes`, which are positions among the levels, into a series of the user's labels.
        A row gives null if its position is below 0 or its flag in `known` is false."""
        index = np.asarray(codes, np.int64)
        absent = index < 0 if known is None else (index < 0) | ~known
        dtype = _TYPES[self.dtype]
        if dtype is pl.Enum:
            dtype = Scale(tuple(map(str, self.declared)), self.declared_codes).dtype
        labels = pl.Series(self.name, [*self.levels, None], dtype, strict=False)
        return columns.keep(labels, np.where(absent, len(self.levels), index))


def encode_outcome(
    series: pl.Series, levels: Any = None, *, ordered: bool = True, threads: int | None = None
) -> Outcome:
    """Builds an `Outcome`, which has the levels in order and each row's position among them, from a
    column whose missing rows have been dropped.

    `levels` is the user's list of the levels from low to high, if there is one. With
    `ordered=False`, text needs no `levels` and is sorted.
    """
    series = plain(series)
    name = series.name
    text = is_text(series)
    scale = scale_of(series) or Scale((), ordered=False)
    observed, index = categories(series, threads)
    _check_complete(name, index)
    if levels is None and text:
        check_stray_words(series, f"list them in {option('levels')}")
    _check_count(name, observed)
    declared: Sequence[Label] = scale.labels if scale.ordered else ()
    if levels is not None:
        declared = _check_levels(levels)
    if not text and not all(map(math.isfinite, map(float, observed))):
        raise InputError(f"The outcome {name!r} has infinite values. Make them missing.")
    if levels is None:
        _check_undeclared(series, observed, scale)
    if not declared and text and ordered:
        raise InputError(
            f"The outcome {name!r} is text with no order: {quoted(observed)}. "
            f"List its levels from low to high in {option('levels')}."
        )
    places: Sequence[int | None] = range(len(observed))
    if declared:
        places = match_labels(observed, scale.code_of, declared)
    used = set(places)
    if None in used:
        raise InputError(
            f"The outcome {name!r} has the value {observed[places.index(None)]!r}, which is not "
            f"in levels ({quoted(declared)}). Add it there, or list it in {option('missing')}."
        )
    order = np.argsort(np.array(places), kind="stable")
    labels = tuple(observed[place] for place in order)
    values = np.sort(np.array(places, np.float64)) + 1
    if not text or scale.is_numeric:
        codes = [scale.code_of[str(label)] for label in labels] if text else labels
        numbers = np.array(codes, np.float64)
        # Numbers that are declared out of their numerical order are only names.
        values = numbers if (numbers[1:] >= numbers[:-1]).all() else values
    dtype = str(series.dtype.base_type())
    return Outcome(
        name,
        labels,
        values,
        _recode(index, np.argsort(order).tolist()),
        unused=tuple(label for place, label in enumerate(declared) if place not in used),
        dtype=dtype if dtype in _TYPES else "Float64",
        declared=scale.labels,
        ordered=bool(declared) or not text,
        declared_codes=scale.codes,
        detached=() if declared or text else tuple(detached_levels(observed)),
    )


def shared_levels(actual: pl.Series, predicted: pl.Series, levels: Any) -> Outcome:
    """Returns an `Outcome` with one set of levels on which actual and predicted values can be
    compared.

    The set is all of `levels` if that is given, and otherwise the levels that either column has.
    """
    actual = plain(actual)
    predicted = plain(predicted)
    name = actual.name
    scale = scale_of(actual) or scale_of(predicted)
    listed = None if levels is None else as_series(_check_levels(levels), name)
    if scale is not None and (scale.ordered or scale.codes):
        sides = [actual, predicted] if listed is None else [listed]
        matches = [match(side, scale.labels, scale.codes) for side in sides]
        places = {place for _, _, matched in matches for place in matched}
        if None not in places:
            labels = [label for place, label in enumerate(scale.labels) if place in places]
            return encode_outcome(pl.Series(name, labels, scale.dtype), levels, ordered=False)
    if listed is not None:
        return encode_outcome(listed, levels)
    observed = dict.fromkeys(categories(actual)[0])
    guessed = dict.fromkeys(categories(predicted)[0])
    if any(isinstance(label, float) and label not in observed for label in guessed):
        raise InputError(
            f"{predicted.name!r} looks like scores, not levels. Turn them into levels with "
            f"predict(), or list every level in {option('levels')}."
        )
    if is_text(actual) != is_text(predicted):
        raise InputError(
            f"One of actual and predicted is text and the other is not. Pass {option('levels')}."
        )
    both = list(observed | guessed)
    if (declared := scale_of(actual)) is not None:
        levels = list(dict.fromkeys([*declared.labels, *both]))
    elif not is_text(actual):
        levels = sorted(both)
        if len(observed) > 1:
            encode_outcome(actual)  # Refuses a stray code or a continuous outcome.
    return encode_outcome(as_series(both, name), levels, ordered=False)


def _check_complete(name: str, index: Any) -> None:
    if index.dtype.kind == "i" and len(index) and index.min() < 0:
        raise InputError(f"The outcome {name!r} has missing values. Drop those rows.")


def _recode(index: Any, places: Sequence[int | None]) -> Codes:
    """Renumbers each row's category: returns `places[index]` as 16-bit positions among the
    outcome's levels. The lookup is skipped if `places` would change nothing."""
    same = list(places) == list(range(len(places)))
    codes: Codes = index.astype(np.uint16, copy=False) if same else np.array(places, "u2")[index]
    return codes


def _check_levels(levels: Any) -> list[Label]:
    if isinstance(levels, set | frozenset):
        raise InputError("levels must be a list from low to high; a set has no order.")
    labels = [columns.tidy(label) for label in check_labels("levels", levels)]
    if len(labels) < 2 or len(set(labels)) < len(labels):
        raise InputError(
            f"{option_name('levels')} must list two or more levels, each once, "
            f"not {quoted(labels)}."
        )
    return labels


def _check_count(name: str, observed: Sequence[Label]) -> None:
    if not observed:
        raise InputError(f"The outcome {name!r} has no rows.")
    if len(observed) == 1:
        raise InputError(
            f"The outcome {name!r} has only one level, {observed[0]!r}. At least two are needed."
        )
    if len(observed) > MAX_LEVELS:
        raise InputError(
            f"The outcome {name!r} looks continuous: it has {len(observed):,} distinct values, and "
            f"the limit is {MAX_LEVELS:,} levels. Group it into levels, or use "
            f"{option('ols', python='ols()')}."
        )


def _check_undeclared(series: pl.Series, observed: Sequence[Label], scale: Scale) -> None:
    """Checks an outcome whose levels the user has not listed.

    It refuses numbers that are measurements, and a scale with a code for no answer left in it.
    """
    strays: list[Any] = labelled_strays(scale, observed) if scale.ordered else []
    codes = [scale.code_of[label] for label in strays]
    if not is_text(series):
        count = len(observed)
        with np.errstate(over="ignore", invalid="ignore"):
            gaps = np.diff(np.array(observed, np.float64))
            even = bool(np.ptp(gaps) <= 1e-6 * gaps.min())
        whole = all(isinstance(label, int) for label in observed)
        sparse = not even and 2 * count > len(series) and count > (20 if whole else 5)
        if sparse or (not whole and count > 100):
            raise InputError(
                f"The outcome {series.name!r} looks continuous: it has {count:,} distinct values "
                f"in {len(series):,} rows. Group it into levels, use "
                f"{option('ols', python='ols()')}, or list its levels in {option('levels')}."
            )
        strays = codes = far_levels(observed)
    if strays:
        remedy = f"list every level in {option('levels')}"
        raise stray_error(f"The outcome {series.name!r}", strays, codes, remedy)
