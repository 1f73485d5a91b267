"""Reads one attribute (a predictor) and an outcome, given as arrays or as column names, into the
rows that the search for a rule takes."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from unioda.arrays import Codes, Floats, Ints
from unioda.checks import check_flag
from unioda.classify.rule import UNSEEN, Rule, are_whole, as_scores, category_numbers
from unioda.classify.search import Rows
from unioda.data.cases import Cases, check_source, complete_cases, named_columns
from unioda.data.columns import Label, categories, check_finite, is_unordered, keep, plain, scale_of
from unioda.data.frames import (
    Data,
    as_column,
    as_frame,
    as_series,
    check_aligned,
    check_columns,
    check_lengths,
    column,
)
from unioda.data.levels import Outcome, encode_outcome
from unioda.data.missing import Missing, apply_missing, missing_codes, missing_columns
from unioda.data.number_text import check_stray_words
from unioda.data.provenance import Provenance
from unioda.data.strays import check_quantity
from unioda.data.units import Sampling
from unioda.dates import dates_as_text
from unioda.errors import InputError, option
from unioda.resample.holdout import NewCases
from unioda.resample.learner import Answers

MAX_SAMPLES = 64
MAX_CATEGORY_CELLS = 10_000_000
"""The largest allowed product of the number of an attribute's categories and the number of outcome
levels."""


class Complete(NamedTuple):
    """The columns of an analysis after the rows with a missing value were dropped. `cases` says
    which rows were kept, and holds their sampling design."""

    series: list[pl.Series]
    cases: Cases


def complete(
    roles: dict[str, Any],
    data: Data | None,
    missing: Missing,
    sampling: Sampling,
    optional: str = "",
) -> Complete:
    """Reads the columns of an analysis, and drops their incomplete rows. `roles` maps each one's
    role, such as "outcome", to an array or to the name of a column in `data`. A row is kept if
    it lacks only the `optional` role."""
    check_aligned(*roles.values(), *sampling.arrays.values(), data)
    names = [*named_columns(*roles.values()), *sampling.columns]
    if names and data is None:
        raise InputError(f"{names[0]!r} names a column, so it needs data= as well.")
    extras = [name for name in missing_columns(missing) if name not in roles]
    frame = None if data is None else as_frame(data, [*names, *extras], missing=missing)
    if frame is not None:
        check_source(frame, sampling, missing)

    def series_of(role: str, given: Any) -> pl.Series:
        if frame is not None and isinstance(given, str):
            return column(frame, given)
        name = getattr(given, "name", None)
        return as_column(
            given,
            name
            if name and isinstance(name, str) and role not in missing_columns(missing)
            else role,
        )

    series = [series_of(role, given) for role, given in roles.items()]
    if frame is None:
        check_columns(missing_columns(missing), [one.name for one in series])
    check_lengths(series)
    series = [apply_missing(one, missing) for one in series]
    needed = [one.name for role, one in zip(roles, series, strict=True) if role != optional]
    cases = complete_cases(series, frame, sampling, missing=missing, needed=needed)
    cases.units.check_clusters()
    return Complete([keep(one, cases.rows) for one in series], cases)


@dataclass(frozen=True, eq=False)
class Attribute:
    """One attribute and the outcome, read and ready for the search."""

    name: str
    outcome: Outcome
    rows: Rows
    provenance: Provenance
    missing: tuple[Label, ...]
    categories: list[Label] | None = None
    """The categories of a categorical attribute."""
    scale: tuple[Label, ...] = ()
    """The categories of an ordered text attribute, from low to high."""
    samples: list[Label] | None = None

    def describe(self, rule: Rule) -> Rule:
        """Returns a copy of the rule that can read new values of this attribute. The copy records
        the attribute's name, ordered scale, value codes and missing codes, and the number of
        dropped cases."""
        codes = self.provenance.value_labels.get(self.name, {})
        labels = [str(label) for label in self.scale or rule.mapping or ()]
        return replace(
            rule,
            attribute=self.name,
            scale=self.scale,
            scale_codes=tuple(codes[label] for label in labels)
            if codes.keys() >= {*labels}
            else (),
            missing=self.missing,
            dropped=self.provenance.dropped,
            is_whole=are_whole(self.rows.scores) and are_whole(rule.gaps),
            starts_at_zero=bool(rule.gaps and rule.gaps[0][0] == 0 == self.rows.scores.min()),
        )


def read_attribute(
    columns: Complete,
    missing: Missing,
    levels: Any,
    ordered: bool,
    categorical: bool | None,
    *,
    bare: bool = False,
    threads: int | None = None,
) -> Attribute:
    """Encodes the complete columns of an analysis: the attribute, the outcome and, if there is a
    third, the samples.

    For a `bare` search, with no resampling, single-precision scores stay as they are.
    """
    (values, classes, *grouping), cases = columns
    outcome = encode_outcome(classes, levels, ordered=ordered, threads=threads)
    if not bare and not categorical:
        check_quantity(values, missing, cases.codebook.annotations.get(values.name))
    if bare and values.dtype == pl.Float32:
        scores = values.to_numpy()
        check_finite(scores, values.name, cases.rows)
        known = None
        scale = tuple[Label, ...]()
    else:
        scores, known, scale = read_scores(values, categorical, len(outcome.levels), cases.rows)
    names, samples = read_samples(grouping[0], outcome) if grouping else (None, None)
    rows = Rows.of(scores, outcome.codes, cases.units, samples)
    codes = tuple(missing_codes(missing, values.name))
    return Attribute(values.name, outcome, rows, cases.provenance, codes, known, scale, names)


def read_scores(
    values: pl.Series, categorical: bool | None, levels: int, rows: Ints | None = None
) -> tuple[Floats, list[Label] | None, tuple[Label, ...]]:
    """Converts an attribute's column to numeric scores. Returns the scores, the categories (None
    unless the attribute is categorical), and the labels of its ordered scale (empty unless it is
    ordered text).

    A category's score is its position from 0, and an ordered label's score is its position from 1.
    """
    if categorical is None:
        categorical = is_unordered(values)
        if categorical:
            check_stray_words(values, f"pass {option('categorical', True)}")
    known = None
    scale = tuple[Label, ...]()
    if check_flag("categorical", categorical):
        known, index = categories(dates_as_text(values))
        scores = index.astype(np.float64)
        if len(known) * levels > MAX_CATEGORY_CELLS:
            raise InputError(
                f"{values.name!r} has {len(known):,} categories. Categories times levels may be "
                f"at most {MAX_CATEGORY_CELLS:,}. Merge some."
            )
    elif (declared := scale_of(values := plain(values))) is not None:
        scale = declared.labels
        scores = category_numbers(values, scale).astype(np.float64) + 1
    else:
        scores = as_scores(values, rows)
    return scores, known, scale


def read_samples(series: pl.Series, outcome: Outcome) -> tuple[list[Label], Codes]:
    """Reads the column that assigns rows to samples. Returns the samples' names, and the position
    of each row's sample among them. A sample that lacks some outcome level is refused."""
    names, index = categories(series)
    if len(names) > MAX_SAMPLES:
        raise InputError(
            f"{series.name!r} has {len(names):,} samples, and the limit is {MAX_SAMPLES}."
        )
    levels = len(outcome.levels)
    sizes = np.bincount(
        index.astype(np.int64) * levels + outcome.codes, minlength=len(names) * levels
    )
    if not sizes.all():
        sample, level = divmod(int(sizes.argmin()), levels)
        raise InputError(
            f"Sample {names[sample]!r} has no rows of level {outcome.levels[level]!r}. "
            "Every sample needs every level: merge levels, or leave the sample out."
        )
    return names, index.astype(np.uint16)


def new_cases(
    rule: Rule, categories: list[Label] | None, data: Any, missing: Missing, sampling: Sampling
) -> NewCases:
    """Reads hold-out rows, and returns them with the rule's predictions. `data` is a pair of
    arrays, or a table with the training columns. `categories` lists the training categories of a
    categorical attribute, and is otherwise None."""
    roles: dict[str, Any] = {"attribute": rule.attribute, "outcome": rule.outcome.name}
    if isinstance(data, tuple | list) and len(data) == 2:
        if sampling.given:
            raise InputError(
                f"A pair of hold-out arrays has no {' or '.join(sampling.given)}. Give the "
                "training and the hold-out rows as frames, and name those columns."
            )
        roles = dict(zip(roles, map(as_column, data, roles.values()), strict=True))
        data = None
    (values, classes), cases = complete(roles, data, missing, sampling.for_holdout())
    codes = rule.codes(values)
    known = categories or rule.scale
    scores: Any = (
        category_numbers(values, known, rule.scale_codes) + float(bool(rule.scale))
        if known
        else as_scores(values)
    )
    rows = Rows.of(scores, rule.outcome.encode(classes), cases.units)
    # A category that the rule has not seen goes to the lowest class, as it does in a fold.
    answers = Answers(np.maximum(codes, 0), None, None if rule.mapping else scores, codes == UNSEEN)
    return NewCases(rows, answers, cases.dropped)


def unstack(table: Any) -> tuple[pl.Series, pl.Series, Any]:
    """Converts a table of counts, with a row for each attribute value and a column for each class,
    to long form. Returns the attribute value, the class and the count of each cell."""
    try:
        counts = np.array(table, np.float64)
    except (TypeError, ValueError):
        counts = np.empty(0)
    if counts.ndim != 2:
        raise InputError(
            'oda() takes no formula. It needs an attribute and an outcome, as in oda("age", '
            '"vote", data=survey), or else one table of counts with a column for each class.'
        )
    height, width = counts.shape
    margins = (
        (counts[-1] == counts[:-1].sum(axis=0), counts[:, -1] == counts[:, :-1].sum(axis=1))
        if min(height, width) > 2
        else ()
    )
    if margins and all(margin.all() for margin in margins):
        raise InputError("The table's last row and column are totals. Leave them out.")
    values = as_series(table.index if hasattr(table, "iloc") else range(1, height + 1), "attribute")
    classes = as_series(getattr(table, "columns", range(1, width + 1)), "outcome")
    rows, columns = np.divmod(np.arange(counts.size), width or 1)
    return keep(values, rows), keep(classes, columns), counts.ravel()
