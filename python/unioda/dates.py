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
"""The ISO 8601 text that can be read, zoned and not. Python and SQL both accept these patterns."""
SECONDS_IN_DAY = 86_400
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def is_date(series: pl.Series) -> bool:
    return isinstance(series.dtype, pl.Date | pl.Datetime)


def has_zone(series: pl.Series) -> bool:
    return getattr(series.dtype, "time_zone", None) is not None


def date_kind(series: pl.Series) -> str | None:
    """For dates, or text that is all ISO dates, "zoned" or "local". None for any other column."""
    if is_date(series):
        return "zoned" if has_zone(series) else "local"
    cells = series.alias("").drop_nulls()
    if series.dtype != pl.String or not len(cells) or seconds_of(cells[0], False) is None:
        return None
    for kind in "zoned", "local":
        if not np.isnan(as_seconds(cells, kind == "zoned")).any():
            return kind
    return None


def dates_as_text(series: pl.Series) -> pl.Series:
    """For dates that are wanted as categories. Any other column stays as it is."""
    if not is_date(series):
        return series
    layout = "%F" if series.dtype == pl.Date else "%F %T%:z" if has_zone(series) else "%F %T"
    return series.alias("").dt.to_string(layout).alias(series.name)


def seconds_of(label: object, zoned: bool) -> float | None:
    """The time that ISO text names, and None for anything else."""
    if not isinstance(label, str) or not re.match(PATTERNS[zoned], label):
        return None
    try:
        time = datetime.fromisoformat(label)
    except ValueError:
        return None
    return float(math.floor((time if zoned else time.replace(tzinfo=UTC)).timestamp()))


def as_seconds(series: pl.Series, zoned: bool) -> Floats:
    """The times in a column of dates or of ISO text, with NaN for any other value."""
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
    """If the levels are distinct times, the seconds of each and whether they are zoned."""
    zoned = bool(levels) and seconds_of(levels[0], True) is not None
    seconds = []
    for level in levels:
        if (time := seconds_of(level, zoned)) is None:
            return None
        seconds.append(time)
    return (seconds, zoned) if 0 < len(set(seconds)) == len(seconds) else None


def printed_cut(cut: float, gap: tuple[float, float], zoned: bool) -> str:
    """A cut as ISO text. Between two midnights, the day alone divides the rows in the same way."""
    time = _EPOCH + timedelta(seconds=math.floor(cut))
    if zoned:
        return time.isoformat(" ")
    is_daily = not any(end % SECONDS_IN_DAY for end in gap)
    return time.date().isoformat() if is_daily else time.replace(tzinfo=None).isoformat(" ")
