"""From a frame to the arrays that a tree learns from."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from unioda.analyses.attribute import complete, read_scores
from unioda.analyses.batch.groups import listed
from unioda.analyses.tree.structure import Attribute
from unioda.arrays import Floats, Ints
from unioda.classify.search import Rows
from unioda.data.cases import named_columns
from unioda.data.columns import (
    Missing,
    apply_missing,
    keep,
    missing_codes,
    missing_columns,
    present,
    value_labels,
)
from unioda.data.frames import (
    Data,
    as_frame,
    as_series,
    check_aligned,
    check_columns,
    check_lengths,
    column,
)
from unioda.data.levels import Outcome, encode_outcome
from unioda.data.provenance import Provenance, codebook_of, index_columns
from unioda.data.strays import check_quantity
from unioda.data.units import Sampling
from unioda.dates import as_seconds, date_kind
from unioda.errors import InputError


class Inputs(NamedTuple):
    """The rows that have an outcome. A missing attribute drops no row."""

    attributes: tuple[Attribute, ...]
    columns: list[Floats]
    outcome: Outcome
    rows: Rows
    kept: Ints | None
    """The place of each row in the user's data, unless none was left out."""
    provenance: Provenance


def read_inputs(
    data: Data,
    outcome: Any,
    attributes: Any,
    categorical: Any,
    missing: Missing,
    sampling: Sampling,
    levels: Any,
    ordered: bool,
) -> Inputs:
    check_aligned(data, outcome, *sampling.arrays.values())
    roles = [*named_columns(outcome), *sampling.columns]
    frame, names = _open(data, attributes, roles, missing)
    if not isinstance(outcome, str):
        check_lengths([frame.to_series(), as_series(outcome, "outcome")])
    (classes,), cases = complete({"outcome": outcome}, frame, missing, sampling)
    encoded, chosen = encode_outcome(classes, levels, ordered=ordered), _kinds(categorical, names)
    codebook, found, columns = codebook_of(frame), [], []
    for name in names:
        series = keep(apply_missing(column(frame, name), missing), cases.rows)
        attribute, values = _attribute(
            series, chosen.get(name), missing, len(encoded.levels), cases.rows
        )
        if not attribute.categorical:
            check_quantity(series, missing, codebook.annotations.get(name))
        found.append(attribute)
        columns.append(values)
    described = {
        name: codebook.variable_labels[name] for name in names if name in codebook.variable_labels
    }
    provenance = replace(
        cases.provenance, variable_labels={**cases.provenance.variable_labels, **described}
    )
    rows = Rows.of(row_keys(columns), encoded.codes, cases.units)
    return Inputs(tuple(found), columns, encoded, rows, cases.rows, provenance)


def _open(
    data: Data, attributes: Any, roles: list[str], missing: Missing
) -> tuple[pl.DataFrame, list[str]]:
    names, named = listed("attributes", attributes), [*roles, *missing_columns(missing)]
    for name in set(names) & set(roles):
        raise InputError(f"{name!r} has another role, so it cannot be an attribute. Remove it.")
    frame = as_frame(
        data, None if attributes is None else [*names, *named], missing=missing, named=named
    )
    check_columns([*named, *names], frame.columns)
    if attributes is None:
        taken = {*roles, *index_columns(frame.columns, codebook_of(frame))}
        names = [name for name in frame.columns if name not in taken]
    if not names:
        raise InputError("A tree needs attributes to split on. Name some, or add columns.")
    return frame, names


def _kinds(categorical: Any, names: list[str]) -> dict[str, Any]:
    """Whether each attribute is categorical, for those that the option speaks of."""
    if not hasattr(categorical, "__iter__"):
        return dict.fromkeys(names, categorical)
    chosen = listed("categorical", categorical)
    check_columns(chosen, names)
    return dict.fromkeys(chosen, True)


def _attribute(
    series: pl.Series, categorical: bool | None, missing: Missing, levels: int, rows: Ints | None
) -> tuple[Attribute, Floats]:
    dates = None if categorical else date_kind(series)
    if dates:
        series = pl.Series(series.name, as_seconds(series, dates == "zoned"))
    values, categories, scale = read_scores(series, categorical, levels, rows)
    known = present(series)
    if known is not None:
        values = np.where(known, values, np.nan)
    labels, code_of = tuple(categories or scale), value_labels(series)
    codes = tuple(code_of[str(label)] for label in labels if str(label) in code_of)
    attribute = Attribute(
        series.name,
        labels,
        codes if len(codes) == len(labels) else (),
        categorical=bool(categories),
        missing=tuple(missing_codes(missing, series.name)),
        incomplete=known is not None and not known.all(),
        dates=dates,
    )
    return attribute, np.require(values, np.float64, ("C", "A"))


def row_keys(columns: Sequence[Floats]) -> Floats:
    """A number for each row that only its values decide. It stands where a rule has its scores, so
    that folds do not depend on the order of the rows, and repeated hold-out rows are noticed."""
    keys = np.zeros(len(columns[0]), np.uint64)
    for values in columns:
        keys ^= np.where(np.isnan(values), np.nan, values + 0.0).view(np.uint64)
        keys ^= keys >> np.uint64(32)
        keys *= np.uint64(0x9E3779B97F4A7C15)
    return (keys >> np.uint64(11)).astype(np.float64)
