"""The outcome's levels: their order, their values and each row's code."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import polars as pl

from unioda.arrays import Codes, Flags, Floats, Ints
from unioda.data.columns import (
    Label,
    Scale,
    categories,
    check_labels,
    check_stray_words,
    is_text,
    keep,
    match,
    match_labels,
    plain,
    scale_of,
    tidy,
)
from unioda.data.series import as_series
from unioda.data.strays import detached_levels, far_levels, labelled_strays, refuse_strays
from unioda.errors import InputError, quoted

MAX_LEVELS = 2_000
RARE_SHARE = 0.1
"""A level that a gap parts from the scale gets a note if it has less than this of the cases."""

_TYPES = {
    name: getattr(pl, name)
    for name in (
        *(f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)),
        *("Float32", "Float64", "Boolean", "String", "Categorical", "Enum"),
    )
}


@dataclass(frozen=True, eq=False)
class Outcome:
    name: str
    levels: tuple[Label, ...]
    """The user's labels, low to high. Each has rows."""
    values: Floats
    """What each level counts as: its number or code, or its place in the declared scale."""
    codes: Codes = field(default_factory=lambda: np.empty(0, np.uint16), repr=False)
    unused: tuple[Label, ...] = ()
    """Declared levels that have no rows."""
    dtype: str = "Int64"
    """The polars type in which predictions come back."""
    declared: tuple[Label, ...] = ()
    """All of an Enum's categories, in order."""
    ordered: bool = True
    """False for text that was merely sorted."""
    declared_codes: tuple[Label, ...] = ()
    """The code behind each declared label, if the outcome is labelled."""
    detached: tuple[Label, ...] = ()
    """Levels that a gap parts from the scale, and that nobody declared."""

    @property
    def level_codes(self) -> tuple[Label, ...]:
        """The code behind each level, if the outcome is labelled."""
        code_of = dict(zip(self.declared, self.declared_codes, strict=False))
        return tuple(code_of[level] for level in self.levels) if code_of else ()

    def notes(self, sizes: Sequence[float] | Floats) -> list[str]:
        """What a reader has to know about the levels, given the cases of each."""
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

    def take(self, rows: Ints | Flags | slice) -> Self:
        """The same levels with some of the rows, or with none for `slice(0)`."""
        return replace(self, codes=self.codes[rows].copy())

    def encode(self, series: pl.Series) -> Codes:
        """Codes for other rows, none of them missing, such as a hold-out sample."""
        found, index, places = match(series, self.levels, self.level_codes)
        _check_complete(series.name, index)
        if None in places:
            raise InputError(
                f"Column {series.name!r} has the level {found[places.index(None)]!r}, which the "
                f"training rows lack (they have {quoted(self.levels)}). "
                "List it in missing=, or remove those rows."
            )
        return _recode(index, places)

    def decode(self, codes: Any, known: Flags | None = None) -> pl.Series:
        """The labels in their original type. A negative code, or a row not `known`, is null."""
        index = np.asarray(codes, np.int64)
        absent = index < 0 if known is None else (index < 0) | ~known
        dtype = _TYPES[self.dtype]
        if dtype is pl.Enum:
            dtype = Scale(tuple(map(str, self.declared)), self.declared_codes).dtype
        labels = pl.Series(self.name, [*self.levels, None], dtype, strict=False)
        return keep(labels, np.where(absent, len(self.levels), index))


def encode_outcome(
    series: pl.Series, levels: Any = None, *, ordered: bool = True, threads: int | None = None
) -> Outcome:
    """Finds the levels of an outcome from which missing rows have been dropped.

    With `ordered=False`, text needs no `levels` and is sorted.
    """
    series = plain(series)
    name, text, scale = series.name, is_text(series), scale_of(series) or Scale((), ordered=False)
    found, index = categories(series, threads)
    _check_complete(name, index)
    if levels is None:
        check_stray_words(series, "list them in levels=")
    _check_count(name, found)
    declared = list(scale.labels * scale.ordered) if levels is None else _check_levels(levels)
    if not text and not all(map(math.isfinite, map(float, found))):
        raise InputError(f"The outcome {name!r} has infinite values. Make them missing.")
    if not declared and not text:
        _check_scale(name, found, len(series))
    if levels is None and scale.ordered and (strays := labelled_strays(scale, found)):
        _refuse_strays(name, strays, [scale.code_of[label] for label in strays])
    if not declared and text and ordered:
        raise InputError(
            f"The outcome {name!r} is text with no order: {quoted(found)}. "
            "List its levels from low to high in levels=."
        )
    places = match_labels(found, scale.code_of, declared or found)
    if None in places:
        raise InputError(
            f"The outcome {name!r} has the value {found[places.index(None)]!r}, which is not in "
            f"levels ({quoted(declared)}). Add it there, or list it in missing=."
        )
    used = set(places)
    order = np.argsort(np.array(places), kind="stable")
    labels = tuple(found[code] for code in order)
    values = np.sort(np.array(places, np.float64)) + 1
    if scale.is_numeric or not text:
        numbers = np.array([scale.code_of.get(str(label), label) for label in labels], np.float64)
        # Numbers declared out of their own order are only names.
        values = numbers if (numbers[1:] >= numbers[:-1]).all() else values
    dtype = str(series.dtype.base_type())
    return Outcome(
        name,
        labels,
        values,
        _recode(index, np.argsort(order).tolist()),
        tuple(label for code, label in enumerate(declared) if code not in used),
        dtype if dtype in _TYPES else "Float64",
        scale.labels,
        bool(declared) or not text,
        scale.codes,
        () if declared or text else tuple(detached_levels(found)),
    )


def shared_levels(actual: pl.Series, predicted: pl.Series, levels: Any) -> Outcome:
    """For judging predictions: all of `levels`, or else the levels that either side has."""
    actual, predicted = plain(actual), plain(predicted)
    name, scale = actual.name, scale_of(actual) or scale_of(predicted)
    listed = None if levels is None else as_series(_check_levels(levels), name)
    if scale is not None and (scale.ordered or scale.codes):
        sides = [actual, predicted] if listed is None else [listed]
        places = {place for side in sides for place in match(side, scale.labels, scale.codes)[2]}
        if None not in places:
            labels = [label for place, label in enumerate(scale.labels) if place in places]
            return encode_outcome(pl.Series(name, labels, scale.dtype), levels, ordered=False)
    if listed is not None:
        return encode_outcome(listed, levels)
    own, guessed = dict.fromkeys(categories(actual)[0]), categories(predicted)[0]
    if any(isinstance(label, float) and label not in own for label in guessed):
        raise InputError(
            f"{predicted.name!r} looks like scores, not levels. Turn them into levels with "
            "predict(), or list every level in levels=."
        )
    if is_text(actual) != is_text(predicted):
        raise InputError("One of actual and predicted is text and the other is not. Pass levels=.")
    both = list(own | dict.fromkeys(guessed))
    if (declared := scale_of(actual)) is not None:
        levels = list(dict.fromkeys([*declared.labels, *both]))
    elif not is_text(actual):
        levels = sorted(both)
        if len(own) > 1:
            encode_outcome(actual)  # Refuses a stray code or a continuous outcome.
    return encode_outcome(as_series(both, name), levels, ordered=False)


def _check_complete(name: str, index: Any) -> None:
    if index.dtype.kind == "i" and len(index) and index.min() < 0:
        raise InputError(f"The outcome {name!r} has missing values. Drop those rows.")


def _recode(index: Any, places: Sequence[int | None]) -> Codes:
    same = list(places) == list(range(len(places)))
    codes: Codes = index.astype(np.uint16, copy=False) if same else np.array(places, "u2")[index]
    return codes


def _check_levels(levels: Any) -> list[Label]:
    if isinstance(levels, set | frozenset):
        raise InputError("levels must be a list from low to high; a set has no order.")
    labels = [tidy(label) for label in check_labels("levels", levels)]
    if len(labels) < 2 or len(set(labels)) < len(labels):
        raise InputError(f"levels must list two or more levels, each once, not {quoted(labels)}.")
    return labels


def _check_count(name: str, found: Sequence[Label]) -> None:
    if not found:
        raise InputError(f"The outcome {name!r} has no rows.")
    if len(found) == 1:
        raise InputError(
            f"The outcome {name!r} has only one level, {found[0]!r}. At least two are needed."
        )
    if len(found) > MAX_LEVELS:
        raise InputError(
            f"The outcome {name!r} looks continuous: it has {len(found):,} distinct values, and "
            f"the limit is {MAX_LEVELS:,} levels. Group it into levels, or use ols()."
        )


def _check_scale(name: str, found: Sequence[Label], rows: int) -> None:
    """Refuses numbers that are measurements, or a scale with a code for no answer left in it."""
    count = len(found)
    with np.errstate(over="ignore", invalid="ignore"):
        gaps = np.diff(np.array(found, np.float64))
        even = bool(np.ptp(gaps) <= 1e-6 * gaps.min())
    whole = all(isinstance(label, int) for label in found)
    sparse = not even and 2 * count > rows and count > (20 if whole else 5)
    if sparse or (not whole and count > 100):
        raise InputError(
            f"The outcome {name!r} looks continuous: it has {count:,} distinct values in "
            f"{rows:,} rows. Group it into levels, use ols(), or list its levels in levels=."
        )
    _refuse_strays(name, strays := far_levels(found), strays)


def _refuse_strays(name: str, labels: Sequence[Label], codes: Sequence[Label]) -> None:
    refuse_strays(f"The outcome {name!r}", labels, codes, "list every level in levels=")
