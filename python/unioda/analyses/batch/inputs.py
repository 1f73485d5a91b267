"""From a screen's data to one panel for each group."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from unioda.analyses.attribute import complete, read_samples
from unioda.analyses.batch.groups import listed
from unioda.analyses.batch.panel import Column, Panel
from unioda.arrays import Floats, Ints
from unioda.checks import check_flag
from unioda.classify.search import Rows, Search
from unioda.data.cases import check_counts, check_weights
from unioda.data.columns import Label, Missing, apply_missing, missing_columns
from unioda.data.frames import Data, as_frame, as_series, check_columns, check_lengths, column
from unioda.data.levels import Outcome
from unioda.data.provenance import codebook_of, index_columns
from unioda.data.strays import check_quantity
from unioda.errors import InputError


def read_columns(
    data: Data, attributes: Any, roles: Collection[str], missing: Missing
) -> tuple[pl.DataFrame, list[str]]:
    """The frame and the attributes' names. `roles` are the columns that serve another purpose."""
    names = listed("attributes", attributes)
    named = [*roles, *missing_columns(missing)]
    frame = as_frame(data, None if attributes is None else [*names, *named], missing=missing)
    check_columns(named, frame.columns)
    for name in set(names) & set(roles):
        raise InputError(f"{name!r} has another role, so it cannot be an attribute. Remove it.")
    if attributes is None:
        taken = {*roles, *index_columns(frame.columns, codebook_of(frame))}
        names = [name for name in frame.columns if name not in taken]
    if not names:
        raise InputError(
            "There are no attributes to screen. Name some, or add columns to the data."
        )
    return frame, names


@dataclass(frozen=True, eq=False)
class Target:
    """The outcome, in the rows that have one."""

    outcome: Outcome
    rows: Rows
    samples: int
    numbers: Ints
    """For each row of the data, its place among those rows, or -1."""
    cases: Floats
    """For each row of the data, the cases that are lost if it is dropped."""

    @classmethod
    def of(
        cls,
        frame: pl.DataFrame,
        roles: dict[str, Any],
        missing: Missing,
        amounts: tuple[Any, Any],
        encode: Callable[[pl.Series], Outcome],
    ) -> Self:
        """`roles` are the outcome and any samples, and `amounts` the weights and the counts."""
        if not isinstance(roles["outcome"], str):
            check_lengths([frame.to_series(), as_series(roles["outcome"], "outcome")])
        (classes, *grouping), cases = complete(roles, frame, missing, *amounts)
        outcome = encode(classes)
        names, samples = read_samples(grouping[0], outcome) if grouping else ([""], None)
        rows = Rows.of(
            np.zeros(len(classes)), outcome.codes, cases.units.weights, cases.units.counts, samples
        )
        numbers = np.full(frame.height, -1)
        numbers[slice(None) if cases.rows is None else cases.rows] = np.arange(len(classes))
        weights = check_weights(amounts[0], frame, frame.height, missing)
        counts = check_counts(amounts[1], frame, frame.height, missing)
        at_stake = np.ones(frame.height) if counts is None else np.nan_to_num(counts, nan=1)
        at_stake = at_stake if weights is None else at_stake * (weights != 0)
        return cls(outcome, rows, len(names), numbers, at_stake)

    def within(self, group: Ints) -> tuple[Rows, Ints]:
        """The group's rows that have an outcome, and their places in the data."""
        places = group[self.numbers[group] >= 0]
        own, counts = self.numbers[places], self.rows.counts
        rows = self.rows.cases(own)
        numbered = np.arange(len(own), dtype=np.float64)
        return replace(
            rows, scores=numbered, counts=None if counts is None else counts[own]
        ), places


@dataclass(frozen=True, eq=False)
class Attributes:
    columns: list[Column]
    searches: list[Search]
    search_of: list[int]
    refused: dict[str, str]
    """Why each of the others cannot be analysed in any group."""

    @classmethod
    def of(
        cls,
        frame: pl.DataFrame,
        names: Sequence[str],
        missing: Missing,
        categorical: Any,
        levels: int,
        search_for: Callable[[list[Label] | None], Search],
    ) -> Self:
        """`search_for` takes the categories of a categorical attribute."""
        if isinstance(categorical, str) or hasattr(categorical, "__iter__"):
            kinds = dict.fromkeys(listed("categorical", categorical), True)
            check_columns(kinds, names)
            usual = None
        else:
            kinds, usual = (
                {},
                None if categorical is None else check_flag("categorical", categorical),
            )
        columns, searches, search_of, refused = [], [], [], {}
        ordered = None
        for name in names:
            try:
                series = apply_missing(column(frame, name), missing)
                own = Column.of(series, kinds.get(name, usual), levels)
                if own.categories is None:
                    check_quantity(series, missing, codebook_of(frame).annotations.get(name))
                else:
                    searches.append(search_for(own.categories))
            except InputError as error:
                refused[name] = str(error)
                continue
            if own.categories is None and ordered is None:
                ordered = len(searches)
                searches.append(search_for(None))
            columns.append(own)
            search_of.append(len(searches) - 1 if own.categories is not None else ordered or 0)
        return cls(columns, searches, search_of, refused)

    def panel(self, target: Target, group: Ints) -> Panel:
        rows, places = target.within(group)
        scores = [own.scores for own in self.columns]
        return Panel(scores, self.searches, self.search_of, rows, places.astype(np.uint32))
