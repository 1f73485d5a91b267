"""Reads the user's data into the arrays that a tree learns from, or is validated on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from unioda.analyses.attribute import complete, read_scores
from unioda.analyses.batch.groups import read_names
from unioda.analyses.tree.result import follow
from unioda.analyses.tree.searches import Columns
from unioda.analyses.tree.structure import Structure, TreeAttribute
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
from unioda.resample.holdout import NewCases
from unioda.resample.learner import Answers


class TreeInputs(NamedTuple):
    """The training rows of a tree: all that have an outcome, even with missing attributes."""

    attributes: tuple[TreeAttribute, ...]
    columns: Columns
    outcome: Outcome
    rows: Rows
    kept: Ints | None
    """The position of each row in the user's data, or None if no row was left out."""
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
) -> TreeInputs:
    """Reads the outcome and attributes that `tree` was given. If `ordered`, the outcome's levels
    must have an order."""
    check_aligned(data, outcome, *sampling.arrays.values())
    frame, names = _open(data, attributes, [*named_columns(outcome), *sampling.columns], missing)
    if not isinstance(outcome, str):
        check_lengths([frame.to_series(), as_series(outcome, "outcome")])
    (classes,), cases = complete({"outcome": outcome}, frame, missing, sampling)
    encoded = encode_outcome(classes, levels, ordered=ordered)
    is_categorical = _categorical_by_name(categorical, names)
    codebook = codebook_of(frame)
    described = []
    columns = []
    for name in names:
        series = keep(apply_missing(column(frame, name), missing), cases.rows)
        kind = is_categorical.get(name)
        attribute, values = _read_attribute(series, kind, missing, len(encoded.levels), cases.rows)
        if not attribute.categorical:
            check_quantity(series, missing, codebook.annotations.get(name))
        described.append(attribute)
        columns.append((values, attribute.category_count))
    labels = dict(cases.provenance.variable_labels)
    labels |= {
        name: text for name in names if (text := codebook.variable_labels.get(name)) is not None
    }
    provenance = replace(cases.provenance, variable_labels=labels)
    rows = Rows.of(_row_keys(columns), encoded.codes, cases.units)
    return TreeInputs(tuple(described), columns, encoded, rows, cases.rows, provenance)


def read_holdout(
    data: Any, structure: Structure, outcome: Outcome, missing: Missing, sampling: Sampling
) -> NewCases:
    """Reads the user's hold-out rows, and predicts their levels with the fitted tree."""
    names = [outcome.name, *(attribute.name for attribute in structure.attributes)]
    names += [*sampling.for_holdout().columns, *missing_columns(missing)]
    frame = as_frame(data, names, missing=missing)
    (classes,), cases = complete({"outcome": outcome.name}, frame, missing, sampling)
    columns = [
        attribute.read(keep(column(frame, attribute.name), cases.rows))
        for attribute in structure.attributes
    ]
    rows = Rows.of(_row_keys(columns), outcome.encode(classes), cases.units)
    _, levels, unseen = follow(structure, dict(enumerate(columns)), len(classes))
    is_unseen = np.any([np.zeros(len(classes), np.bool_), *unseen.values()], axis=0)
    return NewCases(rows, Answers(levels, unseen=is_unseen), cases.dropped)


def _open(
    data: Data, attributes: Any, roles: list[str], missing: Missing
) -> tuple[pl.DataFrame, list[str]]:
    """Reads the data for a tree, and returns the frame and the names of the attributes. By default
    the attributes are all the columns that are not in `roles`, which names the outcome, the weights
    and the like."""
    names = read_names("attributes", attributes)
    named = [*roles, *missing_columns(missing)]
    for name in set(names) & set(roles):
        raise InputError(f"{name!r} has another role, so it cannot be an attribute. Remove it.")
    wanted = None if attributes is None else [*names, *named]
    frame = as_frame(data, wanted, missing=missing, named=named)
    check_columns([*named, *names], frame.columns)
    if attributes is None:
        taken = {*roles, *index_columns(frame.columns, codebook_of(frame))}
        names = [name for name in frame.columns if name not in taken]
    if not names:
        raise InputError("A tree needs attributes to split on. Name some, or add columns.")
    return frame, names


def _categorical_by_name(categorical: Any, names: list[str]) -> dict[str, Any]:
    """Converts the option `categorical` to a mapping from an attribute's name to whether it is
    categorical. An attribute that is absent from the mapping, or has None, is judged by its data
    type."""
    if not hasattr(categorical, "__iter__"):
        return dict.fromkeys(names, categorical)
    chosen = read_names("categorical", categorical)
    check_columns(chosen, names)
    return dict.fromkeys(chosen, True)


def _read_attribute(
    series: pl.Series, categorical: bool | None, missing: Missing, levels: int, rows: Ints | None
) -> tuple[TreeAttribute, Floats]:
    """Reads one training column. Returns the `TreeAttribute` that describes it, and its values as
    numbers with NaN where missing."""
    dates = None if categorical else date_kind(series)
    if dates:
        series = pl.Series(series.name, as_seconds(series, dates == "zoned"))
    values, categories, scale = read_scores(series, categorical, levels, rows)
    known = present(series)
    if known is not None:
        values = np.where(known, values, np.nan)
    labels = tuple(categories or scale)
    code_of = value_labels(series)
    codes = tuple(code_of[str(label)] for label in labels if str(label) in code_of)
    attribute = TreeAttribute(
        series.name,
        labels,
        codes if len(codes) == len(labels) else (),
        categorical=bool(categories),
        missing=tuple(missing_codes(missing, series.name)),
        incomplete=known is not None and not known.all(),
        dates=dates,
    )
    return attribute, np.require(values, np.float64, ("C", "A"))


def _row_keys(columns: Sequence[tuple[Floats, Any]]) -> Floats:
    """A hash of each row's attribute values, as a float.

    It takes the place that a single attribute's values have in other analyses. So folds do not
    depend on the order of the rows, and hold-out rows that repeat training rows are noticed.
    """
    keys = np.zeros(len(columns[0][0]), np.uint64)
    for values, _ in columns:
        keys ^= np.where(np.isnan(values), np.nan, values + 0.0).view(np.uint64)
        keys ^= keys >> np.uint64(32)
        keys *= np.uint64(0x9E3779B97F4A7C15)
    return (keys >> np.uint64(11)).astype(np.float64)
