"""Reads the score and the outcome of `bands`. The outcome is two classes, a measurement, or a time
with a column that says whether it ended in the event."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from unioda.analyses.attribute import read_scores
from unioda.arrays import Codes, Floats, Ints
from unioda.classify.search import Rows
from unioda.data.cases import Cases
from unioda.data.columns import (
    Label,
    as_floats,
    categories,
    check_finite,
    is_text,
    is_unordered,
    plain,
    present,
)
from unioda.data.levels import Outcome, encode_outcome
from unioda.data.missing import Missing, missing_codes
from unioda.data.number_text import check_stray_words
from unioda.data.strays import check_quantity
from unioda.errors import InputError, option, quoted


class Observations(NamedTuple):
    """Rows with a score, which may be NaN, and a numeric outcome. The code of a row is 1 for an
    event or a measurement above the median, and otherwise 0."""

    rows: Rows
    values: Floats
    """Each row's measurement or time, or for two classes its code."""

    def take(self, index: Ints) -> "Observations":
        return Observations(self.rows.take(index, self.rows.units.take(index)), self.values[index])

    def scored(self) -> "Observations":
        """Returns the rows that have a score."""
        is_missing = np.isnan(self.rows.scores)
        return self.take(np.flatnonzero(~is_missing)) if is_missing.any() else self


@dataclass(frozen=True, eq=False)
class BandOutcome:
    """What the outcome of some bands is, and how its columns are read."""

    name: str
    kind: str
    """One of "binary", "measured" and "survival"."""
    event: str | None = None
    """For survival, the name of the column that marks the events."""
    levels: Outcome | None = None
    """The levels of two classes, of an outcome that is ordered text, or of the event column. It is
    None for a numeric measurement, and if every time ends in the event."""
    missing: dict[str, list[Label]] = field(default_factory=dict)
    """The codes for no answer in the outcome's columns."""

    @property
    def columns(self) -> list[str]:
        return [self.name] if self.event is None else [self.name, self.event]

    def observations(self, scores: Floats, columns: list[pl.Series], cases: Cases) -> Observations:
        """Pairs the scores with the outcomes in `columns`, which have no missing values."""
        if self.levels is not None:
            codes = self.levels.encode(columns[-1])
        elif self.event is not None:
            codes = _ones(columns[-1])
        if self.levels is not None and self.event is None:
            values = codes.astype(float) if self.kind == "binary" else self.levels.values[codes]
        else:
            values = np.require(as_floats(columns[0]), requirements=("C", "A"))
            check_finite(values, self.name, cases.rows)
        if self.kind == "measured":
            codes = (values > np.quantile(values, 0.5, method="lower")).astype(np.uint16)
        elif self.kind == "survival" and (least := values.min()) < 0:
            raise InputError(
                f"The time {self.name!r} is {least:g} in some row, and cannot be negative. Correct "
                f"it, or list it in {option('missing')}."
            )
        return Observations(Rows.of(scores, codes, cases.units), values)


def _ones(events: pl.Series) -> Codes:
    """Returns an event column of zeros and ones as codes, and refuses any other."""
    values = categories(events)[0]
    if not set(values) <= {0, 1}:
        raise InputError(
            f"The event column {events.name!r} has the values {quoted(values)}. It needs two: 0 "
            "for a censored time and 1 for the event, or two others in that order in "
            f"{option('levels')}. Make such a column, as with status == 2."
        )
    return as_floats(events).astype(np.uint16)


def read_outcome(
    columns: list[pl.Series], cases: Cases, levels: Any, missing: Missing, direction: str
) -> BandOutcome:
    """Finds the kind of the outcome in `columns`, which are an outcome alone or a time and its
    events, and checks that bands can be found for it."""
    first = plain(columns[0])
    last = plain(columns[-1])
    codes = {series.name: list(missing_codes(missing, series.name)) for series in columns}
    outcome = BandOutcome(first.name, "measured", missing=codes)
    if len(columns) == 2:
        outcome = replace(outcome, kind="survival", event=last.name)
        if len(categories(last)[0]) == 2:
            outcome = replace(outcome, levels=encode_outcome(last, levels).take(slice(0)))
        elif not _ones(last).any():
            raise InputError(
                f"{last.name!r} has no events, so survival cannot differ between bands. Check "
                "that it is 1 for the event and 0 for a censored time."
            )
    elif levels is not None or is_text(first) or _has_two_values(as_floats(first)):
        # With a free direction, it makes no difference which of two classes is counted.
        is_free = direction == "monotone" and is_text(first) and len(categories(first)[0]) == 2
        encoded = encode_outcome(first, levels, ordered=not is_free).take(slice(0))
        kind = "binary" if len(encoded.levels) == 2 else "measured"
        return replace(outcome, kind=kind, levels=encoded)
    check_quantity(first, missing, cases.codebook.annotations.get(first.name))
    return outcome


def _has_two_values(values: Floats) -> bool:
    """Tells whether there are at most two distinct values."""
    return bool(((values == values.min()) | (values == values.max())).all())


def read_band_scores(series: pl.Series, rows: Ints | None) -> tuple[Floats, tuple[Label, ...]]:
    """Returns a column's scores, with NaN for a missing one, and its scale if it is ordered text.
    `rows` has each value's position in the user's data."""
    if (known := present(series)) is not None and not known.any():
        raise InputError(f"{series.name!r} is missing in every row, so there is nothing to cut.")
    if is_unordered(series):
        check_stray_words(series, "declare their order")
        raise InputError(
            f"{series.name!r} has categories with no order, and bands are ranges of a score. Give "
            f"numbers or an ordered type, or group them with {option('oda', python='oda()')}."
        )
    scores, _, scale = read_scores(series, False, 2, rows)
    return scores if known is None else np.where(known, scores, np.nan), scale
