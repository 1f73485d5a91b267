"""A screen's attributes as plain arrays, which the core reads and workers can be sent."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from unioda.analyses.attribute import read_scores
from unioda.analyses.batch.groups import listed
from unioda.arrays import Floats
from unioda.checks import check_flag
from unioda.classify.objectives import Goal
from unioda.classify.search import Direction, Search, make_search
from unioda.data.columns import Label, Missing, apply_missing, missing_columns, present
from unioda.data.files.parquet import reading as reading_files
from unioda.data.frames import Data, as_frame, check_columns, column, scan
from unioda.data.levels import Outcome
from unioda.data.provenance import Codebook, codebook_of, index_columns
from unioda.data.strays import check_quantity
from unioda.errors import InputError

VALUES_AT_ONCE = 25_000_000
"""Larger Parquet files are read a group of columns at a time."""


class Column(NamedTuple):
    """What an attribute is, apart from its scores."""

    categories: list[Label] | None
    scale: tuple[Label, ...]
    search: Search


@dataclass(frozen=True, eq=False)
class Reading:
    """How a column becomes an attribute."""

    outcome: Outcome
    objective: Goal
    direction: Direction
    degenerate: bool
    min_size: float
    samples: int
    missing: Missing
    categorical: Mapping[str, bool] | bool | None
    codebook: Codebook

    def search(self, categories: list[Label] | None, direction: Any = None) -> Search:
        direction = self.direction if direction is None else direction
        search = make_search(
            self.outcome, self.objective, direction, self.degenerate, self.min_size, categories
        )
        return replace(search, samples=self.samples)

    def read(self, frame: pl.DataFrame, names: Sequence[str]) -> "Attributes":
        columns, all_scores, ordered = list[Column | str](), list[Floats | None](), None
        for name in names:
            try:
                scores, categories, scale = self._scores(
                    apply_missing(column(frame, name), self.missing)
                )
                search = None if categories is None else self.search(categories)
            except InputError as error:
                columns.append(str(error))
                all_scores.append(None)
                continue
            if search is None:
                search = ordered = ordered or self.search(None)
            columns.append(Column(categories, scale, search))
            all_scores.append(scores)
        return Attributes(columns, all_scores)

    def _scores(self, series: pl.Series) -> tuple[Floats, list[Label] | None, tuple[Label, ...]]:
        kind = (
            self.categorical.get(series.name)
            if isinstance(self.categorical, Mapping)
            else self.categorical
        )
        scores, categories, scale = read_scores(series, kind, len(self.outcome.levels))
        if categories is None:
            check_quantity(series, self.missing, self.codebook.annotations.get(series.name))
        if (categories is not None or scale) and (known := present(series)) is not None:
            scores = np.where(known, scores, np.nan)
        return np.require(scores, requirements=("C", "A")), categories, scale


@dataclass(frozen=True, eq=False)
class Attributes:
    """Attributes in memory."""

    columns: list[Column | str]
    """Text says why one cannot be analysed."""
    scores: list[Floats | None]
    """NaN where one is missing."""

    most = 1 << 62
    """How many may be handled at once."""

    def some(self, numbers: Iterable[int]) -> Self:
        chosen = list(numbers)
        return type(self)([self.columns[at] for at in chosen], [self.scores[at] for at in chosen])

    def load(self, reading: Reading) -> "Attributes":
        return self


@dataclass(frozen=True, eq=False)
class Unread:
    """Attributes that stay in their files until a task reads them, here or on a worker."""

    files: pl.LazyFrame
    names: list[str]
    most: int

    def some(self, numbers: Iterable[int]) -> Self:
        return replace(self, names=[self.names[at] for at in numbers])

    def load(self, reading: Reading) -> Attributes:
        frame = as_frame(
            reading.codebook.attach(self.files.clone()), self.names, missing=reading.missing
        )
        return reading.read(frame, self.names)


def open_columns(
    data: Data, attributes: Any, roles: list[str], missing: Missing
) -> tuple[pl.DataFrame, list[str], Unread | None]:
    """A frame with the columns that have `roles`, and the attributes' names. The attributes are in
    that frame too, unless they are left unread."""
    names, named = listed("attributes", attributes), [*roles, *missing_columns(missing)]
    for name in set(names) & set(roles):
        raise InputError(f"{name!r} has another role, so it cannot be an attribute. Remove it.")
    files, unread = None if isinstance(data, pl.LazyFrame) else scan(data), None
    if files is not None:
        with reading_files():
            headings, height = (
                files.collect_schema().names(),
                files.select(pl.len()).collect().item(),
            )
    if files is None or height * len(names or headings) <= VALUES_AT_ONCE:
        frame, files = (
            as_frame(
                data, None if attributes is None else [*names, *named], missing=missing, named=named
            ),
            None,
        )
        headings = frame.columns
    else:
        frame = as_frame(files, roles or headings[:1], missing=missing)
    check_columns([*named, *names], headings)
    if attributes is None:
        taken = {*roles, *index_columns(headings, codebook_of(frame))}
        names = [name for name in headings if name not in taken]
    if not names:
        raise InputError(
            "There are no attributes to screen. Name some, or add columns to the data."
        )
    if files is not None:
        unread = Unread(files, names, max(1, VALUES_AT_ONCE // height))
    return frame, names, unread


def read_kinds(categorical: Any, names: list[str]) -> dict[str, bool] | bool | None:
    if isinstance(categorical, str) or hasattr(categorical, "__iter__"):
        kinds = dict.fromkeys(listed("categorical", categorical), True)
        check_columns(kinds, names)
        return kinds
    return None if categorical is None else check_flag("categorical", categorical)
