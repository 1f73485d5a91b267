"""Reads the attributes of `screen` as plain arrays, which the Rust core can read and which can be
sent to workers."""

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
from unioda.data.cases import check_amounts
from unioda.data.columns import Label, present
from unioda.data.files.parquet import reading
from unioda.data.frames import Data, as_frame, check_columns, column, scan
from unioda.data.levels import Outcome
from unioda.data.missing import Missing, apply_missing, missing_columns
from unioda.data.provenance import Codebook, codebook_of, index_columns
from unioda.data.strays import check_quantity
from unioda.data.units import Sampling
from unioda.errors import InputError

VALUES_AT_ONCE = 25_000_000
"""Parquet files with more values than this are read a group of columns at a time."""


class ScreenedAttribute(NamedTuple):
    """One attribute (a candidate predictor) of `screen`, with its scores and the settings of its
    search. Until its column is read, only `name` is set."""

    name: str
    scores: Floats | None = None
    """A score for each row of the data, which is NaN where the value is missing."""
    categories: list[Label] | None = None
    scale: tuple[Label, ...] = ()
    search: Search | None = None
    error: str | None = None
    """The reason why the column cannot be analysed, or None if it can. With an error, the attribute
    has neither scores nor a search."""


@dataclass(frozen=True, eq=False)
class AttributeReader:
    """Converts data columns to `ScreenedAttribute`s under the options of `screen`, in this process
    or on a worker."""

    outcome: Outcome
    samples: int
    categorical: Mapping[str, bool] | bool | None
    codebook: Codebook
    files: pl.LazyFrame | None
    """A lazy scan of the files that hold the attributes, if they are too large to read all at once.
    Otherwise None."""
    direction: Direction
    objective: Goal
    degenerate: bool
    min_size: float
    at_least: Any
    at_most: Any
    missing: Missing

    def search(self, direction: Direction, categories: list[Label] | None = None) -> Search:
        """Returns the settings of the search for a rule on an attribute with these `categories`, or
        on an ordered attribute if `categories` is None."""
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
        """Reads the column `name` as an attribute. If the column cannot be analysed, the result has
        the reason in `error`, and nothing is raised."""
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
        """Returns the attributes with their scores, reading them now if they were left in the
        files."""
        if self.files is None:
            return attributes
        names = [attribute.name for attribute in attributes]
        frame = as_frame(self.codebook.attach(self.files.clone()), names, missing=self.missing)
        return [self.read(frame, name) for name in names]

    def most_at_once(self, rows: int) -> int:
        """Returns how many attributes one task may read into memory at once, if each has this
        number of `rows`."""
        return 2**62 if self.files is None else max(1, VALUES_AT_ONCE // rows)


def open_columns(
    data: Data, attributes: Any, roles: list[str], missing: Missing, *, whole: bool = False
) -> tuple[pl.DataFrame, list[str], pl.LazyFrame | None]:
    """Opens data with many attributes. The columns `roles` are the outcome, weights and the like.

    It returns a frame, the attributes' names, and the files if they are too large to read whole.
    In that case the frame has only the `roles`, and otherwise it has the attributes too. With
    `whole`, it always has them.
    """
    names = read_names("attributes", attributes)
    named = [*roles, *missing_columns(missing)]
    for name in set(names) & set(roles):
        raise InputError(f"{name!r} has another role, so it cannot be an attribute. Remove it.")
    files = None if whole or isinstance(data, pl.LazyFrame) else scan(data)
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
        raise InputError("There are no attributes. Name some, or add columns to the data.")
    return frame, names, files


def read_categorical(categorical: Any, names: list[str]) -> dict[str, bool] | bool | None:
    """Checks the option `categorical`. A list of names becomes a mapping from each name to True.
    True, False and None apply to all the attributes, and are returned as they are."""
    if hasattr(categorical, "__iter__"):
        kinds = dict.fromkeys(read_names("categorical", categorical), True)
        check_columns(kinds, names)
        return kinds
    return None if categorical is None else check_flag("categorical", categorical)


def cases_by_row(frame: pl.DataFrame, sampling: Sampling, missing: Missing) -> Any:
    """For each row of the data, the number of cases that are lost if it is dropped."""
    weights = check_amounts("weights", sampling.weights, frame, frame.height, missing).values
    counts = check_amounts("counts", sampling.counts, frame, frame.height, missing).values
    cases = np.ones(frame.height) if counts is None else np.nan_to_num(counts, nan=1)
    return cases if weights is None else cases * (weights != 0)
