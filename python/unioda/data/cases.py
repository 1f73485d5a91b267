"""Decides which rows take part in an analysis, and reads their weights, counts and groups."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from unioda.arrays import Flags, Floats, Ints
from unioda.data import columns
from unioda.data.columns import keep, present, value_labels
from unioda.data.missing import (
    Missing,
    apply_missing,
    check_codes_can_match,
    missing_codes,
    missing_columns,
)
from unioda.data.provenance import Codebook, Provenance, codebook_of
from unioda.data.series import as_series
from unioda.data.units import SIMPLE_RANDOM, Sampling, Units
from unioda.errors import InputError, option, option_name

MAX_CASES = 2**53


@dataclass(frozen=True)
class Cases:
    """The rows that an analysis uses: those with every value, and a weight and count above zero."""

    rows: Ints | None
    """The positions in the data of the rows that the analysis uses. None means every row."""
    units: Units
    provenance: Provenance
    codebook: Codebook

    @property
    def dropped(self) -> int:
        """The number of cases dropped for a missing value. Cases of weight zero are not counted
        here."""
        return self.provenance.dropped


def named_columns(*options: object) -> list[str]:
    """Picks the names of columns from options that may each be a name, an array or None."""
    return [value for value in options if isinstance(value, str)]


def amount_codes(missing: Missing) -> Missing:
    """Returns the missing codes that apply to weights and counts: only those given by column.

    A list for every column does not apply to them, because a code such as 99 is a likely count.
    """
    return missing if isinstance(missing, Mapping) else None


def check_source(frame: pl.DataFrame, sampling: Sampling, missing: Missing) -> None:
    """Refuses training data if its saved weighting or its missing codes would be ignored."""
    for name in missing_columns(missing):
        if (series := frame.get_column(name, default=None)) is not None:
            check_codes_can_match(series, missing_codes(missing, name))
    weight = codebook_of(frame).weight
    if weight is not None and sampling.weights is None and sampling.counts is None:
        weights = option("weights", weight, python=f"weights={weight!r}")
        counts = option("counts", weight, python=f"counts={weight!r}")
        raise InputError(
            f"The file was saved with its cases weighted by {weight!r}. Pass {weights} for "
            f"sampling weights or {counts} for frequencies, or ignore the weighting with "
            f"{option('weighted', False, python='read(path, weighted=False)')}."
        )


def complete_cases(
    variables: Sequence[pl.Series],
    frame: pl.DataFrame | None = None,
    sampling: Sampling = SIMPLE_RANDOM,
    missing: Missing = None,
    allow_empty: bool = False,
    needed: Collection[str] | None = None,
) -> Cases:
    """Finds the rows that have a value in every one of the equally long `variables` and sampling
    columns, and a weight and count above zero. The frame's codebook may confine them to a group.

    The result has those rows' positions and sampling design, and counts of the cases left out.
    `frame` holds the columns that `sampling` names. It is an error if no row is left, unless
    `allow_empty` is set. If only some variables are named as `needed`, a row may lack the others.
    """
    length = len(variables[0])
    amounts: dict[str, Amounts] = {}
    groups: dict[str, pl.Series] = {}
    for name, given in sampling.given.items():
        if name in ("weights", "counts"):
            amounts[name] = check_amounts(name, given, frame, length, missing)
        else:
            labels = option_column(name, given, frame, length, missing)
            # A date, such as a day of fieldwork, is a label too.
            groups[name] = labels.to_physical() if labels.dtype.is_temporal() else labels
    required = [series for series in variables if needed is None or series.name in needed]
    column_masks = [(series.name, present(series)) for series in (*required, *groups.values())]
    masks = list(column_masks)
    counted = None
    for name, (values, (least, _)) in amounts.items():
        # Most weights are all positive, and then need no masks.
        if values is not None and not least > 0:
            masks.append((sampling.names[name] or name, ~np.isnan(values)))
            counted = all_of([counted, values != 0])
    complete = all_of(mask for _, mask in masks)
    codebook = codebook_of(frame)
    counted = all_of([counted, codebook.in_group])
    used = all_of([complete, counted])
    rows = None if used is None else np.flatnonzero(used)
    if not allow_empty and not (length if rows is None else len(rows)):
        raise InputError(_why_empty(length, column_masks, complete))

    weights = amounts.get("weights", _NO_AMOUNTS)
    counts = amounts.get("counts", _NO_AMOUNTS).values
    described = codebook.variable_labels
    names = (*(series.name for series in variables), *dict(masks), *sampling.columns)
    whole = None if len(required) == len(variables) else all_of(map(present, variables))
    provenance = Provenance(
        {} if complete is None else _losses(masks, counted, counts),
        0 if counted is None else _count_cases(~counted & codebook.in_group, counts),
        {name: described[name] for name in names if name in described},
        {series.name: codes for series in variables if (codes := value_labels(series))},
        codebook.notes,
        0 if whole is None else _count_cases(~whole if used is None else used & ~whole, counts),
        weights.values is not None,
    )
    chosen = slice(None) if rows is None else rows
    units = Units(
        None if weights.values is None else weights.values[chosen],
        None if counts is None else counts[chosen].astype(np.int64),
        **{name: keep(labels, rows) for name, labels in groups.items()},
        left_out=None if used is None or not groups else _left_out(~used, counts, groups),
        weight_range=weights.range if rows is None and weights.values is not None else None,
    )
    return Cases(rows, units, provenance, codebook)


def _left_out(unused: Flags, counts: Floats | None, groups: dict[str, pl.Series]) -> Units | None:
    """Returns the counts, clusters and strata of the rows flagged `unused`, which design-based
    standard errors still need.

    A row is skipped if its count is 0, or its cluster or stratum is missing. The result is None if
    no row remains.
    """
    mask = all_of([unused, None if counts is None else counts != 0, *map(present, groups.values())])
    rows = np.arange(len(unused)) if mask is None else np.flatnonzero(mask)
    cases = None if counts is None else np.nan_to_num(counts, nan=1).astype(np.int64)
    units = Units(None, cases, groups.get("clusters"), groups.get("strata"))
    return units.take(rows) if len(rows) else None


_Masks = Sequence[tuple[str, Flags | None]]
"""A list of pairs, each of a column's name and flags for the rows in which that column has a value.
None in place of the flags means every row."""


def _losses(masks: _Masks, rows: Flags | None, counts: Floats | None) -> dict[str, int]:
    """Returns the number of cases dropped for a missing value, by variable. Each case counts under
    the first variable in `masks` that it lacks. Only the flagged `rows` count, or all for None."""
    losses: dict[str, int] = {}
    for name, mask in masks:
        if mask is not None:
            if lost := _count_cases(~mask if rows is None else rows & ~mask, counts):
                losses[name] = losses.get(name, 0) + lost
            rows = all_of([rows, mask])
    return losses


def _count_cases(rows: Flags, counts: Floats | None) -> int:
    """Counts the cases in the marked rows. A row whose count is missing is one case."""
    return int(rows.sum() if counts is None else np.nan_to_num(counts[rows], nan=1).sum())


def all_of(masks: Iterable[Any]) -> Flags | None:
    """Returns the logical AND of several Boolean masks over the rows. None stands for a mask that
    is true in every row, both among `masks` and as the result."""
    result = None
    for mask in masks:
        if mask is not None and not mask.all():
            result = mask if result is None else result & mask
    return result


def _why_empty(length: int, masks: _Masks, complete: Flags | None) -> str:
    """Returns the error message for data in which no row is usable. If missing values are the
    cause, the message names the column that has the most."""
    if not length:
        return "The data has no rows."
    gaps = [(name, 0 if mask is None else int((~mask).sum())) for name, mask in masks]
    name, most = max(gaps, key=lambda gap: gap[1])
    if complete is None or complete.any() or not most:
        return "No rows are left: every complete row has a weight or count of zero, or none."
    return (
        f"No rows are left once those with a missing value are dropped. {name!r} is missing in "
        f"{most:,} of {length:,} rows; check it or leave it out."
    )


def option_column(
    name: str, given: Any, frame: pl.DataFrame | None, length: int, missing: Missing = None
) -> pl.Series:
    """Returns the `length` values of an option such as weights, given as an array or a column."""
    if not isinstance(given, str):
        series = as_series(given, name)
    elif frame is None:
        raise InputError(f"{name}={given!r} names a column, so it needs data= as well.")
    else:
        series = columns.column(frame, given)
        series = columns.plain(apply_missing(series, amount_codes(missing)))
    if len(series) != length:
        raise InputError(
            f"There are {len(series):,} {name} for {length:,} rows. The lengths must be equal."
        )
    return series


class Amounts(NamedTuple):
    """The weights or the counts of all the rows, including rows that will be dropped."""

    values: Floats | None
    """Each row's amount, or NaN where it is missing. It is None if the option was not given."""
    range: tuple[float, float] = 1, 1
    """The least and the greatest amount, which are NaN if any is missing."""


_NO_AMOUNTS = Amounts(None)


def check_amounts(
    name: str, given: Any, frame: pl.DataFrame | None, length: int, missing: Missing = None
) -> Amounts:
    """Reads the weights or counts `given` for the option `name`, and returns them with their range.
    Negative or infinite values are refused, and so are counts that are not whole numbers."""
    if given is None:
        return _NO_AMOUNTS
    series = option_column(name, given, frame, length, missing)
    values = columns.as_floats(series)

    def refuse(bad: Flags, rule: str) -> None:
        if bad.any():
            row = int(bad.argmax())
            where = f" of column {given!r}" if isinstance(given, str) else ""
            raise InputError(
                f"Row {row + 1:,}{where} has {values[row]:g}, but {option_name(name)} {rule}."
            )

    least = values.min(initial=np.inf)
    most = values.max(initial=0)
    if not (least >= 0 and most < 1e100):
        columns.check_finite(values, series.name)
        refuse(values < 0, "cannot be negative")
        with np.errstate(over="ignore"):
            if np.isinf(np.nansum(values)):
                raise InputError(f"The {name} are too large to add up. Divide them by a constant.")
    if name == "counts":
        rule = f"must be whole numbers (sampling weights go in {option('weights')})"
        refuse(values > np.floor(values), rule)
        if np.nansum(values) > MAX_CASES:
            raise InputError(f"The counts add up to more than {MAX_CASES:,} cases.")
    return Amounts(values, (least, most))
