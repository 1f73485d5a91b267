"""Reads the user's data into the arrays that a tree learns from, or is validated on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from unioda.analyses.attribute import complete, read_scores
from unioda.analyses.batch.attributes import open_columns, read_categorical
from unioda.analyses.tree.learner import tree_answers
from unioda.analyses.tree.result import follow
from unioda.analyses.tree.searches import Columns
from unioda.analyses.tree.structure import Structure, TreeAttribute
from unioda.arrays import Floats, Ints
from unioda.classify.search import Rows
from unioda.data.cases import named_columns
from unioda.data.columns import keep, present, value_labels
from unioda.data.frames import (
    Data,
    as_frame,
    as_series,
    check_aligned,
    check_lengths,
    column,
)
from unioda.data.levels import Outcome, encode_outcome
from unioda.data.missing import Missing, apply_missing, missing_codes, missing_columns
from unioda.data.provenance import Provenance, codebook_of
from unioda.data.strays import check_quantity
from unioda.data.units import Sampling
from unioda.dates import as_seconds, date_kind
from unioda.resample.holdout import NewCases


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
    roles = [*named_columns(outcome), *sampling.columns]
    frame, names, _ = open_columns(data, attributes, roles, missing, whole=True)
    if not isinstance(outcome, str):
        check_lengths([frame.to_series(), as_series(outcome, "outcome")])
    (classes,), cases = complete({"outcome": outcome}, frame, missing, sampling)
    encoded = encode_outcome(classes, levels, ordered=ordered)
    kinds = read_categorical(categorical, names)
    codebook = codebook_of(frame)
    described = []
    columns = []
    for name in names:
        series = keep(apply_missing(column(frame, name), missing), cases.rows)
        kind = kinds.get(name) if isinstance(kinds, dict) else kinds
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
    nodes, levels, unseen = follow(structure, dict(enumerate(columns)), len(classes))
    is_unseen = np.any([np.zeros(len(classes), np.bool_), *unseen.values()], axis=0)
    answers = tree_answers(structure.root, nodes, levels)._replace(unseen=is_unseen)
    return NewCases(rows, answers, cases.dropped)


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
    whole = None
    if not (labels or dates or (np.floor(values) < values).any()):
        whole = "signed" if (values < 0).any() else "count" if (values > 1).any() else "flag"
    attribute = TreeAttribute(
        series.name,
        labels,
        codes if len(codes) == len(labels) else (),
        categorical=bool(categories),
        missing=tuple(missing_codes(missing, series.name)),
        incomplete=known is not None and not known.all(),
        dates=dates,
        whole=whole,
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
