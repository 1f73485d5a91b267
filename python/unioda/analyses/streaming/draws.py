"""Every random draw of a streamed fit: the held-out tenth, and the subsample for the test.

The core's `Scheme` draws from rows that are all in memory. A stream is seen a chunk at a time,
perhaps on several workers, so its draws are made here. A first pass takes a `Census`, from which
each part of the data can tell the fate of its rows without seeing any other part.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias

import numpy as np
import polars as pl

from unioda import _core
from unioda.analyses.streaming.gatherers import DesignChunk, group_labels, stack
from unioda.arrays import Floats, Ints
from unioda.classify.search import Rows
from unioda.data.cases import MAX_CASES
from unioda.data.design import Design
from unioda.data.levels import MAX_LEVELS, encode_outcome
from unioda.data.strays import check_quantity
from unioda.data.units import Units
from unioda.errors import InputError
from unioda.resample.budget import FOLDS
from unioda.resample.learner import Splitting

SAMPLE_CASES = 500_000
"""The usual number of cases in the subsample that a streamed fit keeps in memory for its
permutation test."""
SAMPLE_VALUES = 4_000_000
"""The rough limit on the subsample's cases times design columns, so that a model with many columns
keeps fewer cases in memory."""
FEWEST_SAMPLED = 30
"""The rough minimum number of cases of each outcome level in the subsample, and of clusters from
which they come."""
CLUSTER_CASES = 50
"""Clusters are thinned down to this size before any is left out of the subsample."""
BLOCKS = 2**12
"""The length of the random pattern that picks held-out cases, counted in runs of ten cases. After
that many runs the pattern repeats."""

HeldCases: TypeAlias = Callable[[DesignChunk], Ints]
"""A function that is called with each chunk of one part of the data in turn, and returns how many
cases of each row are held out."""


def count_cases(designs: Iterable[Design]) -> pl.DataFrame:
    """Counts the cases and rows of each outcome level in the designs, within each cluster if there
    are clusters. Returns a frame with the columns `level`, any `strata` and `clusters`, `cases` and
    `rows`."""
    tables = []
    for design in designs:
        groups = {} if design.units.clusters is None else group_labels(design.units)
        table = pl.DataFrame({"level": design.response, **groups})
        cases = pl.lit(1.0) if design.counts is None else pl.Series(design.counts, dtype=pl.Float64)
        tables.append(_add_counts([table.with_columns(cases=cases, rows=pl.lit(1.0))]))
        if tables[-1]["level"].n_unique() > MAX_LEVELS:
            encode_outcome(design.response)  # This refuses a continuous outcome at once.
    return _add_counts(tables)


def _add_counts(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Adds up tables of `count_cases`. They hold whole numbers, so their order has no effect."""
    return pl.concat(tables).group_by(tables[0].columns[:-2]).sum()


class Census:
    """How many cases each level of a stream's outcome has, in each part and in each cluster.

    It is made from the `count_cases` of each part, and the outcome's name and declared levels.

    Attributes
    ----------
    outcome : Outcome
        The levels of the outcome, without any rows.
    rows : int
        The number of complete rows.
    sizes : array
        The cases of each level, with a row for each part.
    cells : Units
        A row for each level within each cluster, counted as often as it has cases.
    codes : array
        The position of the level in each row of `cells`.
    """

    def __init__(self, parts: Sequence[pl.DataFrame], name: str, levels: Any) -> None:
        table = _add_counts(parts)
        table = table.sort(table.columns[:-2])
        if not table.height:
            raise InputError("The data has no rows without a missing value.")
        if table["cases"].sum() > MAX_CASES:
            raise InputError(f"The counts add up to more than {MAX_CASES:,} cases.")
        seen = table["level"].unique().alias(name)
        # With each value only once, an uneven scale would look like measurements.
        self.outcome = outcome = encode_outcome(pl.concat([seen, seen]), levels).take(slice(0))
        sizes = [
            np.bincount(outcome.encode(part["level"]), part["cases"], len(outcome.levels))
            for part in parts
        ]
        self.sizes = np.array(sizes, np.int64)
        groups = (table.get_column(column, default=None) for column in ("clusters", "strata"))
        self.cells = Units(None, table["cases"].cast(pl.Int64).to_numpy(), *groups)
        self.codes = outcome.encode(table["level"])
        self.rows = int(table["rows"].sum())

    def by_cluster(self, values: Any) -> pl.DataFrame:
        """Returns a frame with a row for each cluster, which holds its labels and a `value`.
        `values` has one entry for each cluster, in the order of the clusters' numbers."""
        table = pl.DataFrame(group_labels(self.cells))
        return table.with_columns(value=values[self.cells.cluster_numbers]).unique()


def _look_up(by_cluster: pl.DataFrame, units: Units) -> Any:
    """Looks up each row's cluster in a frame that `Census.by_cluster` made, and returns the array
    of their values."""
    labels = pl.DataFrame(group_labels(units))
    values = labels.join(by_cluster, labels.columns, "left", maintain_order="left")["value"]
    if values.has_nulls():
        raise InputError("The clusters changed while the data was being read.")
    return values.to_numpy()


class LevelTenth:
    """Holds out one case of every ten in each level, so that even a rare level is on both sides.

    The cases of a level take consecutive places in a random pattern, which holds out one place in
    each run of ten. `sizes` has the cases of each level, with a row for each part of the data.
    """

    def __init__(self, sizes: Ints, seed: int) -> None:
        random = np.random.default_rng([seed, 1])
        totals = sizes.sum(axis=0)
        # The last of each ten stays, so that a level of two cannot lose both.
        held = FOLDS * np.arange(BLOCKS) + random.integers(FOLDS - 1, size=BLOCKS)
        # A level too small to be sure of a held-out place starts just before one.
        near = random.choice(held[1:], len(totals)) - random.integers(np.clip(totals, 1, FOLDS))
        first = np.where(totals < 2 * FOLDS, near, random.integers(held[-1], size=len(totals)))
        first[totals == 1] = FOLDS - 1
        self._held_before = held.searchsorted(np.arange(FOLDS * BLOCKS))
        self._first_places = first + sizes.cumsum(0) - sizes

    def in_part(self, number: int) -> HeldCases:
        """Returns a function that takes each chunk of the data's part with this `number` in turn,
        and gives the number of held-out cases in each row."""
        places = self._first_places[number].copy()

        def held_cases(chunk: DesignChunk) -> Ints:
            counts = chunk.design.counts
            held = np.empty(len(chunk.codes), np.int64)
            ends = np.bincount(chunk.codes, minlength=len(places)).cumsum()
            for level, rows in enumerate(np.split(chunk.codes.argsort(kind="stable"), ends[:-1])):
                steps = (
                    np.arange(len(rows) + 1) if counts is None else np.r_[0, counts[rows].cumsum()]
                )
                laps, within = np.divmod(places[level] + steps, FOLDS * BLOCKS)
                held[rows] = np.diff(laps * BLOCKS + self._held_before[within])
                places[level] += steps[-1]
            return held

        return held_cases


class ClusterTenth:
    """Holds out about a tenth of the clusters, each of them whole. They are the clusters of the
    first fold that the Rust core would make from the same data in memory."""

    def __init__(self, census: Census, seed: int, runner: _core.Runner) -> None:
        clusters = np.asarray(census.cells.cluster_numbers)
        is_held = np.zeros(int(clusters.max()) + 1, np.int64)
        rows = Rows.of(clusters.astype(np.float64), census.codes, census.cells)
        splitting = Splitting("split", min(FOLDS, len(is_held)), 1, seed)
        ((cells, _),) = _core.Scheme(runner, rows, False).folds(splitting)
        is_held[clusters[cells]] = 1
        self._is_held = census.by_cluster(is_held)

    def in_part(self, number: int) -> HeldCases:
        """Returns a function that takes a chunk of rows, and gives the number of held-out cases in
        each row. The function is the same for every part of the data, so `number` is unused."""
        return lambda chunk: (
            _look_up(self._is_held, chunk.design.units)
            * (1 if chunk.design.counts is None else chunk.design.counts)
        )


Tenth: TypeAlias = LevelTenth | ClusterTenth


@dataclass(eq=False)
class Subsample:
    """Gathers the random cases that a stream keeps in memory for its permutation test.

    A case's chance depends on its level and its cluster but never on its predictors. If the outcome
    is independent of the predictors in the data, it therefore is in the subsample too.
    """

    level_chances: Floats
    """For each outcome level, the least probability with which a case of that level is drawn,
    unless its cluster is left out."""
    cluster_chances: pl.DataFrame | None
    """For each cluster, the probability with which one of its cases is drawn, which is zero if the
    cluster is left out. None if there are no clusters."""
    seed: int
    designs: list[Design] = field(default_factory=list)
    extremes: list[Floats] = field(default_factory=list)
    """The least and greatest value of each design column in each chunk, drawn or not."""
    is_counted: bool = False
    _random: np.random.Generator | None = None

    @classmethod
    def of(cls, census: Census, wanted: int, seed: int) -> Self:
        """Creates an empty subsample, with probabilities of drawing that will give it about
        `wanted` cases."""
        clusters = census.cells.cluster_numbers
        cases = census.cells.masses
        if clusters is None or cases is None:
            totals = census.sizes.sum(axis=0)
            return cls(np.maximum(wanted / totals.sum(), FEWEST_SAMPLED / totals), None, seed)
        sizes = np.bincount(clusters, cases)
        thinned = np.minimum(sizes, max(wanted / len(sizes), CLUSTER_CASES))
        shares = np.full(len(sizes), wanted / thinned.sum())
        np.maximum.at(shares, clusters, FEWEST_SAMPLED / np.bincount(census.codes)[census.codes])
        chosen = np.random.default_rng([seed, 2]).random(len(sizes)) < shares
        available = np.bincount(census.codes, cases * chosen[clusters])
        chances = census.by_cluster(chosen * thinned / sizes)
        return cls(FEWEST_SAMPLED / np.maximum(available, 1), chances, seed)

    def add(self, chunk: DesignChunk, runner: _core.Runner) -> None:
        design = chunk.design
        chances = self.level_chances.take(chunk.codes)
        if not len(chances):
            return
        if self.cluster_chances is not None:
            in_cluster = _look_up(self.cluster_chances, design.units)
            chances = np.maximum(in_cluster, chances * (in_cluster > 0))
        # A part's draws follow from its first row, so it does not matter where its chunks end.
        self._random = self._random or np.random.default_rng([self.seed, 0, design.rows[0]])
        if design.counts is None:
            rows = np.flatnonzero(self._random.random(len(chances)) < chances)
        else:
            times = self._random.binomial(design.counts, np.minimum(chances, 1))
            rows = np.arange(len(times)).repeat(times)
            self.is_counted = True
        self.designs.append(chunk.take(rows, None).design)
        self.extremes += [design.x.min(axis=0), design.x.max(axis=0)]

    def merge(self, part: Self) -> None:
        self.designs += part.designs
        self.extremes += part.extremes
        self.is_counted |= part.is_counted

    def design(self) -> Design:
        """Returns the drawn cases as one `Design`. Raises an `InputError` if a numeric predictor
        seems to hold an undeclared code for a missing value."""
        design = stack(self.designs)
        extremes = np.array(self.extremes)
        for term in design.spec.terms:
            node = term.factors[0].expression
            if len(term.factors) == 1 and node.kind == "column" and not term.categorical:
                values = np.concatenate([design.x[:, term.start], extremes[:, term.start]])
                check_quantity(pl.Series(node.word, values), design.spec.missing)
        if self.is_counted and self.cluster_chances is not None:
            # The test would take a row's copies, side by side in a cluster, for serial correlation.
            return design.take(np.random.default_rng(self.seed).permutation(len(design.x)))
        return design
