"""The outcome's levels: their order, their values and each row's code."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import polars as pl

from unioda.arrays import Codes, Flags, Floats, Ints
from unioda.data.columns import (
    Label,
    categories,
    check_labels,
    check_stray_words,
    is_text,
    positions,
    tidy,
    untag,
)
from unioda.errors import InputError, quoted

MAX_LEVELS = 2_000
STRAY_GAP = 10
STRAY_LEVELS = 3
"""Codes for no answer come in short runs, such as 97, 98 and 99."""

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
    """What each level counts as: its own number, or 1 to K for text."""
    codes: Codes = field(repr=False)
    unused: tuple[Label, ...] = ()
    """Declared levels that have no rows."""
    dtype: str = "Int64"
    """The polars type in which predictions come back."""
    declared: tuple[Label, ...] = ()
    """All of an Enum's categories, in order."""
    ordered: bool = True
    """False for text that was merely sorted."""

    def take(self, rows: Ints | Flags | slice) -> Self:
        """The same levels with some of the rows, or with none for `slice(0)`."""
        return replace(self, codes=self.codes[rows].copy())

    def encode(self, series: pl.Series) -> Codes:
        """Codes for other rows, none of them missing, such as a hold-out sample."""
        found, index = _complete_categories(series)
        places = positions(found, self.levels)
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
            dtype = pl.Enum([str(label) for label in self.declared])
        labels = pl.Series(self.name, [*self.levels, None], dtype, strict=False)
        return labels.gather(np.where(absent, len(self.levels), index))

    def to_dict(self) -> dict[str, Any]:
        """Everything but the rows."""
        return {
            "name": self.name,
            "levels": list(self.levels),
            "values": self.values.tolist(),
            "unused": list(self.unused),
            "dtype": self.dtype,
            "declared": list(self.declared),
            "ordered": self.ordered,
        }

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        try:
            outcome = cls(
                str(saved["name"]),
                tuple(_check_levels(saved["levels"])),
                np.array(saved["values"], np.float64),
                np.empty(0, np.uint16),
                tuple(check_labels("unused", saved["unused"])),
                saved["dtype"],
                tuple(check_labels("declared", saved["declared"])),
                bool(saved["ordered"]),
            )
            labels = outcome.decode(np.arange(len(outcome.levels)))
            if outcome.values.shape != labels.shape or labels.to_list() != list(outcome.levels):
                raise ValueError("levels, values and type disagree")
        except (KeyError, TypeError, ValueError, OverflowError, pl.exceptions.PolarsError) as error:
            raise InputError(f"The saved outcome is damaged: {error}") from error
        return outcome


def encode_outcome(
    series: pl.Series, levels: Any = None, *, ordered: bool = True, threads: int | None = None
) -> Outcome:
    """Finds the levels of an outcome from which missing rows have been dropped.

    With `ordered=False`, text needs no `levels` and is sorted.
    """
    name, text = series.name, is_text(series)
    found, index = _complete_categories(series, threads)
    if levels is None:
        check_stray_words(series, "list them in levels=")
    _check_count(name, found)
    own = tuple(series.dtype.categories) if isinstance(series.dtype, pl.Enum) else ()
    declared = list(own) if levels is None else _check_levels(levels)
    if not text and not all(map(math.isfinite, map(float, found))):
        raise InputError(f"The outcome {name!r} has infinite values. Make them missing.")
    if not declared and not text:
        _check_scale(name, found, len(series))
    if own and levels is None:
        tagged = [label for label in found if untag(label)]
        _refuse_strays(name, tagged, [untag(label)[1] for label in tagged])
    if not declared and text and ordered:
        raise InputError(
            f"The outcome {name!r} is text with no order: {quoted(found)}. "
            "List its levels from low to high in levels=."
        )
    places = positions(found, declared or found)
    if None in places:
        raise InputError(
            f"The outcome {name!r} has the value {found[places.index(None)]!r}, which is not in "
            f"levels ({quoted(declared)}). Add it there, or list it in missing=."
        )
    used = set(places)
    order = np.argsort(np.array(places), kind="stable")
    labels = tuple(found[code] for code in order)
    values = np.arange(1.0, len(labels) + 1)
    # Numbers declared out of their own order are only names.
    if not text and (np.diff(order) > 0).all():
        values = np.array(labels, np.float64)
    dtype = str(series.dtype.base_type())
    return Outcome(
        name,
        labels,
        values,
        _recode(index, np.argsort(order).tolist()),
        tuple(label for code, label in enumerate(declared) if code not in used),
        dtype if dtype in _TYPES else "Float64",
        own,
        bool(declared) or not text,
    )


def _complete_categories(series: pl.Series, threads: int | None = 1) -> tuple[list[Label], Any]:
    found, index = categories(series, threads)
    if index.dtype.kind == "i" and len(index) and index.min() < 0:
        raise InputError(f"The outcome {series.name!r} has missing values. Drop those rows.")
    return found, index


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
    _refuse_strays(name, strays := stray_levels(found), strays)


def stray_levels(numbers: Sequence[Any]) -> list[Any]:
    """Those at either end of ascending numbers that lie far from the rest."""
    gaps = [high - low for low, high in itertools.pairwise(numbers)]
    usual = sorted(gaps)[(len(gaps) - 1) // 2] if gaps else 0
    strays: set[Any] = set()
    for place, gap in enumerate(gaps, 1):
        end = min(numbers[place:], numbers[:place], key=len) if gap >= STRAY_GAP * usual else []
        strays.update(end if len(end) <= STRAY_LEVELS else [])
    return sorted(strays)


def _refuse_strays(name: str, labels: Sequence[Label], codes: Sequence[Label]) -> None:
    if labels:
        raise InputError(
            f"The outcome {name!r} has {quoted(labels)}, far from its other levels. If that means "
            f"no answer, pass missing=[{', '.join(map(str, codes))}]; if it is real, list every "
            "level in levels=."
        )
