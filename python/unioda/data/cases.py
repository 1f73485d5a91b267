"""Which rows take part, and with what weight or count."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl

from unioda.arrays import Flags, Floats, Ints
from unioda.data.columns import (
    Missing,
    apply_missing,
    as_floats,
    check_codes_can_match,
    check_finite,
    column,
    keep,
    plain,
    present,
    value_labels,
)
from unioda.data.provenance import Codebook, Provenance, codebook_of
from unioda.data.series import as_series
from unioda.data.units import SIMPLE_RANDOM, Sampling, Units
from unioda.errors import InputError

MAX_CASES = 2**53


@dataclass(frozen=True)
class Cases:
    """The rows that have every value, and a weight and count above zero."""

    rows: Ints | None
    """Their positions; None when every row takes part."""
    units: Units
    provenance: Provenance
    codebook: Codebook

    @property
    def dropped(self) -> int:
        """Cases lost to a missing value. Those of weight zero are not among them."""
        return self.provenance.dropped


def named_columns(*options: object) -> list[str]:
    """Those of the options, such as weights and counts, that are names of columns."""
    return [option for option in options if isinstance(option, str)]


def amount_codes(missing: Missing) -> Missing:
    """Codes hold for weights and counts only where they name the column: 99 is a likely count."""
    return missing if isinstance(missing, Mapping) else None


def check_source(frame: pl.DataFrame, sampling: Sampling, missing: Missing) -> None:
    """Refuses training data whose own weighting, or whose codes in `missing`, would be ignored."""
    check_codes_can_match(frame, missing)
    weight = codebook_of(frame).weight
    if weight is not None and sampling.weights is None and sampling.counts is None:
        raise InputError(
            f"The file was saved with its cases weighted by {weight!r}. Pass weights={weight!r} "
            f"for sampling weights or counts={weight!r} for frequencies, or ignore the weighting "
            "with read(path, weighted=False)."
        )


def complete_cases(
    series: Sequence[pl.Series],
    frame: pl.DataFrame | None = None,
    sampling: Sampling = SIMPLE_RANDOM,
    *,
    missing: Missing = None,
    allow_empty: bool = False,
) -> Cases:
    """The usable rows of equally long columns. Columns that `sampling` names are in `frame`."""
    length = len(series[0])
    weights = check_amounts("weights", sampling.weights, frame, length, missing)
    counts = check_amounts("counts", sampling.counts, frame, length, missing)
    weight, count = weights.values, counts.values
    # Most weights are all positive, and then need no masks.
    amounts = {
        option: own.values
        for option, own in (("weights", weights), ("counts", counts))
        if own.values is not None and not own.range[0] > 0
    }
    clusters = _groups(sampling.clusters, frame, length, missing, "clusters")
    strata = _groups(sampling.strata, frame, length, missing, "strata")
    groups = [labels for labels in (clusters, strata) if labels is not None]
    variables, series = series, [*series, *groups]
    masks = [present(one) for one in series]
    masks += [~np.isnan(values) for values in amounts.values()]
    complete = all_of(masks)
    counted = all_of(values != 0 for values in amounts.values())
    used = all_of([complete, counted])
    rows = None if used is None else np.flatnonzero(used)
    if not allow_empty and not (length if rows is None else len(rows)):
        raise InputError(_why_empty(series, masks[: len(series)], complete))
    names = [one.name for one in series]
    names += [(named_columns(sampling.given[option]) or [option])[0] for option in amounts]
    codebook = codebook_of(frame)
    described = codebook.variable_labels
    provenance = Provenance(
        {} if complete is None else _losses(names, masks, counted, count),
        0 if counted is None else _total(~counted, count),
        {name: described[name] for name in (*names, *sampling.columns) if name in described},
        {one.name: codes for one in variables if (codes := value_labels(one))},
        codebook.notes,
    )
    chosen = slice(None) if rows is None else rows
    units = Units(
        None if weight is None else weight[chosen],
        None if count is None else count[chosen].astype(np.int64),
        None if clusters is None else keep(clusters, rows),
        None if strata is None else keep(strata, rows),
        None if used is None or not groups else _left_out(~used, count, clusters, strata),
        weights.range if rows is None and weight is not None else None,
    )
    return Cases(rows, units, provenance, codebook)


def _left_out(
    unused: Flags, count: Floats | None, clusters: pl.Series | None, strata: pl.Series | None
) -> Units | None:
    """The unused rows that have cases, and whose cluster and stratum are known."""
    known = (present(labels) for labels in (clusters, strata) if labels is not None)
    mask = all_of([unused, None if count is None else count != 0, *known])
    rows = np.arange(len(unused)) if mask is None else np.flatnonzero(mask)
    counts = None if count is None else np.nan_to_num(count, nan=1).astype(np.int64)
    return Units(None, counts, clusters, strata).take(rows) if len(rows) else None


def row_ids(given: Any, frame: pl.DataFrame, rows: Ints | None) -> pl.Series | None:
    """The user's own names for the rows in use, from a column's name or an array."""
    return (
        None
        if given is None
        else keep(_option_column(given, frame, frame.height, None, "id"), rows)
    )


def _losses(
    names: Sequence[str], masks: Sequence[Flags | None], counted: Flags | None, count: Floats | None
) -> dict[str, int]:
    """The cases that each variable is the first to lack."""
    losses: dict[str, int] = {}
    remaining = counted
    for name, mask in zip(names, masks, strict=True):
        if mask is not None:
            if lost := _total(~mask if remaining is None else remaining & ~mask, count):
                losses[name] = losses.get(name, 0) + lost
            remaining = all_of([remaining, mask])
    return losses


def _total(rows: Flags, count: Floats | None) -> int:
    """The cases in these rows. A row whose count is missing is one case."""
    return int(rows.sum() if count is None else np.nan_to_num(count[rows], nan=1).sum())


def all_of(masks: Iterable[Flags | None]) -> Flags | None:
    """The rows that pass every mask, where None passes all."""
    result = None
    for mask in masks:
        if mask is not None and not mask.all():
            result = mask if result is None else result & mask
    return result


def _why_empty(
    series: Sequence[pl.Series], masks: Sequence[Flags | None], complete: Flags | None
) -> str:
    if not len(series[0]):
        return "The data has no rows."
    gaps = [0 if mask is None else int((~mask).sum()) for mask in masks]
    if complete is None or complete.any() or not max(gaps):
        return "No rows are left: every complete row has a weight or count of zero, or none."
    return (
        f"No rows are left once those with a missing value are dropped. "
        f"{series[gaps.index(max(gaps))].name!r} is missing in {max(gaps):,} of "
        f"{len(series[0]):,} rows; check it or leave it out."
    )


def _option_column(
    given: Any, frame: pl.DataFrame | None, length: int, missing: Missing, option: str
) -> pl.Series:
    if not isinstance(given, str):
        series = as_series(given, option)
    elif frame is None:
        raise InputError(f"{option}={given!r} names a column, so it needs data= as well.")
    else:
        series = plain(apply_missing(column(frame, given), amount_codes(missing)))
    if len(series) != length:
        raise InputError(
            f"There are {len(series):,} {option} for {length:,} rows. The lengths must be equal."
        )
    return series


def _groups(
    given: Any, frame: pl.DataFrame | None, length: int, missing: Missing, option: str
) -> pl.Series | None:
    """The labels of clusters or strata. A date, such as a day of fieldwork, is a label too."""
    if given is None:
        return None
    series = _option_column(given, frame, length, missing, option)
    return series.to_physical() if series.dtype.is_temporal() else series


class Amounts(NamedTuple):
    values: Floats | None
    """NaN where missing."""
    range: tuple[float, float] = 1, 1
    """The least and the greatest, which are NaN if any is missing."""


def check_amounts(
    option: Literal["weights", "counts"],
    given: Any,
    frame: pl.DataFrame | None,
    length: int,
    missing: Missing = None,
) -> Amounts:
    """Weights or counts for all `length` rows, from a column's name or an array."""
    if given is None:
        return Amounts(None)
    series = _option_column(given, frame, length, missing, option)
    values = as_floats(series)
    least, most = values.min(initial=np.inf), values.max(initial=0)
    if not (least >= 0 and most < 1e100):
        check_finite(values, series.name)
        _refuse(values < 0, values, given, f"{option} cannot be negative")
        with np.errstate(over="ignore"):
            if np.isinf(np.nansum(values)):
                raise InputError(
                    f"The {option} are too large to add up. Divide them by a constant."
                )
    if option == "counts":
        rule = "counts must be whole numbers (sampling weights go in weights=)"
        _refuse(values > np.floor(values), values, given, rule)
        if np.nansum(values) > MAX_CASES:
            raise InputError(f"The counts add up to more than {MAX_CASES:,} cases.")
    return Amounts(values, (least, most))


def _refuse(bad: Flags, values: Floats, source: object, rule: str) -> None:
    if bad.any():
        row = int(bad.argmax())
        where = f" of column {source!r}" if isinstance(source, str) else ""
        raise InputError(f"Row {row + 1:,}{where} has {values[row]:g}, but {rule}.")
