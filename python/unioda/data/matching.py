"""Matches the values of a new column to the categories or levels that a model was trained on."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unioda.data.columns import Label, categories, label_number, tidy, value_labels
from unioda.dates import dated_levels, dates_as_text, seconds_of
from unioda.symbolic.spellings import are_numbers, level_keys, read_number


def positions(labels: Sequence[Label], known: Sequence[Label]) -> list[int | None]:
    """Returns the position of each of `labels` in the list `known`, or None for a label that is not
    there. The number 3 matches the text "3"."""
    place_of: dict[object, int] = {str(tidy(label)): place for place, label in enumerate(known)}
    place_of |= {label: place for place, label in enumerate(known)}
    convert = label_number if all(isinstance(label, Real) for label in known) else str
    return [place_of.get(label, place_of.get(convert(label))) for label in labels]


def match(
    series: pl.Series, known: Sequence[Label], codes: Sequence[Label] = ()
) -> tuple[list[Label], NDArray[np.integer[Any]], list[int | None]]:
    """Matches the values of a new column to `known`, the categories that a model was trained on. If
    those are value labels, `codes` may give the code behind each.

    Returns the column's distinct values, each row's position among those values, and each distinct
    value's position in `known` (None if it is new). A date or number also matches as text.
    """
    labels, index = categories(dates_as_text(series))
    places = match_labels(labels, value_labels(series), known, codes)
    if None in places:
        pairs = zip(places, _positions_across_types(labels, known), strict=True)
        places = [fallback if place is None else place for place, fallback in pairs]
    return labels, index, places


def _positions_across_types(labels: Sequence[Label], known: Sequence[Label]) -> list[int | None]:
    """Returns the position of each of `labels` in the list `known`, or None if it is not there,
    allowing for other spellings of a date or a number."""
    if (dated := dated_levels(known)) is not None:
        seconds, zoned = dated
        places: dict[float | None, int] = {time: place for place, time in enumerate(seconds)}
        return [places.get(seconds_of(label, zoned)) for label in labels]
    keys = level_keys(known)
    return list(map(keys.get, map(read_number if are_numbers(known) else str, labels)))


def match_labels(
    labels: Sequence[Label],
    code_of: Mapping[str, Label],
    known: Sequence[Label],
    codes: Sequence[Label] = (),
) -> list[int | None]:
    """Returns the position of each of `labels` in the list `known`, or None if it is not there.
    Either list may hold value labels with codes behind them, as SPSS and Stata files have.

    `code_of` maps `labels` to their codes, and `codes` has the code of each entry of `known`.
    Labels are matched to labels. Where one side has only codes, the codes are matched.
    """
    coded = [code_of.get(str(label), label) for label in labels]
    if code_of and not any(isinstance(label, str) for label in known):
        return positions(coded, known)
    if codes and not any(isinstance(label, str) for label in labels):
        return positions(labels, codes)
    places = positions(labels, known)
    if None not in places:
        return places
    by_code = positions(labels, () if code_of else codes)
    ways = zip(places, positions(coded, known), by_code, strict=True)
    return [next((place for place in way if place is not None), None) for way in ways]
