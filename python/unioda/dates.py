"""Dates and times as whole seconds since 1970, which is how they are compared and exported.

A time is read in one of two ways. If it is `zoned` it is an instant, which needs a time zone or an
offset and is the same in every zone. Otherwise it is what the clock showed, in whatever zone.
"""

import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from unioda.arrays import Floats

_DAY = "^[0-9]{4}-[0-9]{2}-[0-9]{2}"
_TIME = "[ T][0-9]{2}:[0-9]{2}(:[0-9]{2}([.][0-9]+)?)?"
_OFFSET = "(Z|[-+][0-9]{2}(:?[0-9]{2})?)"
PATTERNS = {True: f"{_DAY}{_TIME}{_OFFSET}$", False: f"{_DAY}({_TIME}{_OFFSET}?)?$"}
"""Regular expressions for the ISO 8601 text that can be read: under True for a time with a zone or
offset, and under False for a clock time. Python and SQL both accept these patterns."""
SECONDS_IN_DAY = 86_400
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def is_date(series: pl.Series) -> bool:
    return isinstance(series.dtype, pl.Date | pl.Datetime)


def has_zone(series: pl.Series) -> bool:
    return getattr(series.dtype, "time_zone", None) is not None


def date_kind(series: pl.Series) -> str | None:
    """Returns "zoned" for a column of times with a time zone or offset, "local" for one of other
    dates or times, and None for any other column. Text counts if all of its values are ISO
    dates."""
    if is_date(series):
        return "zoned" if has_zone(series) else "local"
    if series.dtype != pl.String:
        return None
    cells = series.alias("").drop_nulls()
    if not len(cells) or seconds_of(cells[0], False) is None:
        return None
    for kind in "zoned", "local":
        if not np.isnan(as_seconds(cells, kind == "zoned")).any():
            return kind
    return None


def dates_as_text(series: pl.Series) -> pl.Series:
    """Converts a column of dates or times to ISO text, so that they can serve as categories. Any
    other column is returned unchanged."""
    if not is_date(series):
        return series
    layout = "%F" if series.dtype == pl.Date else "%F %T%:z" if has_zone(series) else "%F %T"
    return series.alias("").dt.to_string(layout).alias(series.name)


def seconds_of(label: object, zoned: bool) -> float | None:
    """Returns the time that an ISO 8601 string names, in whole seconds since 1970, or None if
    `label` is no such string. If `zoned`, the string needs an offset; otherwise any offset is
    ignored."""
    if not isinstance(label, str) or not re.match(PATTERNS[zoned], label):
        return None
    try:
        time = datetime.fromisoformat(label)
    except ValueError:
        return None
    return float(math.floor((time if zoned else time.replace(tzinfo=UTC)).timestamp()))


def as_seconds(series: pl.Series, zoned: bool) -> Floats:
    """Converts a column of dates or of ISO text to seconds since 1970, with NaN for a value that is
    missing or is no time. `zoned` chooses between instants and clock times."""
    series = series.alias("")
    if not is_date(series) or (zoned and not has_zone(series)):
        cells = series.cast(pl.String).to_list()
        seconds = {cell: seconds_of(cell, zoned) for cell in set(cells)}
        return np.array([seconds[cell] for cell in cells], np.float64)
    if has_zone(series) and not zoned:
        series = series.dt.replace_time_zone(None)
    times = series.to_numpy().astype("datetime64[s]")
    return np.where(np.isnat(times), np.nan, times.astype(np.int64))


def dated_levels(levels: Sequence[object]) -> tuple[list[float], bool] | None:
    """Reads labels as ISO times, and returns each one's seconds since 1970 and whether they have a
    time zone. Returns None unless every label is a time and all the times differ."""
    zoned = bool(levels) and seconds_of(levels[0], True) is not None
    seconds = []
    for level in levels:
        if (time := seconds_of(level, zoned)) is None:
            return None
        seconds.append(time)
    return (seconds, zoned) if 0 < len(set(seconds)) == len(seconds) else None


def printed_cut(cut: float, gap: tuple[float, float], zoned: bool) -> str:
    """Writes a cutpoint, given in seconds since 1970, as ISO text.

    `gap` has the training values on either side of the cut. If both are midnights without a zone,
    only the day is written, since it divides the rows in the same way.
    """
    time = _EPOCH + timedelta(seconds=math.floor(cut))
    if zoned:
        return time.isoformat(" ")
    is_daily = not any(end % SECONDS_IN_DAY for end in gap)
    return time.date().isoformat() if is_daily else time.replace(tzinfo=None).isoformat(" ")
