"""Reads a screen's attributes as plain arrays, which the core reads and workers can be sent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from unioda.analyses.attribute import read_scores
from unioda.analyses.batch.groups import read_names
from unioda.arrays import Floats
from unioda.checks import check_flag
from unioda.classify.objectives import Goal
from unioda.classify.requirements import read_requirements
from unioda.classify.search import Direction, Search, make_search
from unioda.data.columns import Label, Missing, apply_missing, missing_columns, present
from unioda.data.files.parquet import reading
from unioda.data.frames import Data, as_frame, check_columns, column, scan
from unioda.data.levels import Outcome
from unioda.data.provenance import Codebook, codebook_of, index_columns
from unioda.data.strays import check_quantity
from unioda.errors import InputError

VALUES_AT_ONCE = 25_000_000
"""Parquet files with more values than this are read a group of columns at a time."""


class ScreenedAttribute(NamedTuple):
    """One attribute of a screen. It has only its name until its column is read."""

    name: str
    scores: Floats | None = None
    """A score for each row of the data, which is NaN where the value is missing."""
    categories: list[Label] | None = None
    scale: tuple[Label, ...] = ()
    search: Search | None = None
    error: str | None = None
    """Why the column cannot be analysed. It then has neither scores nor a search."""


@dataclass(frozen=True, eq=False)
class AttributeReader:
    """Turns columns into attributes under a screen's options, here or on a worker."""

    outcome: Outcome
    samples: int
    categorical: Mapping[str, bool] | bool | None
    codebook: Codebook
    files: pl.LazyFrame | None
    """The files that hold the attributes, if they are too large to read all at once."""
    direction: Direction
    objective: Goal
    degenerate: bool
    min_size: float
    at_least: Any
    at_most: Any
    missing: Missing

    def search(self, direction: Direction, categories: list[Label] | None = None) -> Search:
        """The search for an attribute with these categories, or for an ordered one."""
        search = make_search(
            self.outcome, self.objective, direction, self.degenerate, self.min_size, categories
        )
        requirements = read_requirements(self.outcome, self.at_least, self.at_most)
        return replace(search, samples=self.samples, requirements=requirements)

    @cached_property
    def _ordered_search(self) -> Search:
        """The one search that all ordered attributes share, so that the core reads it once."""
        return self.search(self.direction)

    def read(self, frame: pl.DataFrame, name: str) -> ScreenedAttribute:
        """The attribute in this column, or the reason why it cannot be analysed."""
        kinds = self.categorical
        categorical = kinds.get(name) if isinstance(kinds, Mapping) else kinds
        try:
            series = apply_missing(column(frame, name), self.missing)
            scores, categories, scale = read_scores(series, categorical, len(self.outcome.levels))
            if categories is None:
                check_quantity(series, self.missing, self.codebook.annotations.get(name))
            search = None if categories is None else self.search(self.direction, categories)
        except InputError as error:
            return ScreenedAttribute(name, error=str(error))
        if (categories is not None or scale) and (known := present(series)) is not None:
            scores = np.where(known, scores, np.nan)
        scores = np.require(scores, requirements=("C", "A"))
        return ScreenedAttribute(name, scores, categories, scale, search or self._ordered_search)

    def load(self, attributes: Sequence[ScreenedAttribute]) -> Sequence[ScreenedAttribute]:
        """The attributes with their scores, which are read now if they were left in the files."""
        if self.files is None:
            return attributes
        names = [attribute.name for attribute in attributes]
        frame = as_frame(self.codebook.attach(self.files.clone()), names, missing=self.missing)
        return [self.read(frame, name) for name in names]

    def most_at_once(self, rows: int) -> int:
        """How many attributes of so many rows one task may load."""
        return 2**62 if self.files is None else max(1, VALUES_AT_ONCE // rows)


def open_columns(
    data: Data, attributes: Any, roles: list[str], missing: Missing
) -> tuple[pl.DataFrame, list[str], pl.LazyFrame | None]:
    """Opens a screen's data, in which the columns `roles` are the outcome, weights and the like.

    It returns a frame, the attributes' names, and the files if they are too large to read whole.
    In that case the frame has only the `roles`, and otherwise it has the attributes too.
    """
    names = read_names("attributes", attributes)
    named = [*roles, *missing_columns(missing)]
    for name in set(names) & set(roles):
        raise InputError(f"{name!r} has another role, so it cannot be an attribute. Remove it.")
    files = None if isinstance(data, pl.LazyFrame) else scan(data)
    if files is not None:
        with reading():
            headings = files.collect_schema().names()
            if files.select(pl.len()).collect().item() * len(names or headings) <= VALUES_AT_ONCE:
                files = None
    if files is None:
        wanted = None if attributes is None else [*names, *named]
        frame = as_frame(data, wanted, missing=missing, named=named)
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
    return frame, names, files


def read_categorical(categorical: Any, names: list[str]) -> dict[str, bool] | bool | None:
    """The option `categorical`, as one answer for all the attributes or as True for those named."""
    if hasattr(categorical, "__iter__"):
        kinds = dict.fromkeys(read_names("categorical", categorical), True)
        check_columns(kinds, names)
        return kinds
    return None if categorical is None else check_flag("categorical", categorical)
