"""What a pass sums up about the chunks that it is shown."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import polars as pl

from unioda import _core
from unioda.analyses.streaming.chunks import Chunk, group_labels
from unioda.arrays import Floats, Ints
from unioda.classify.performance import Performance
from unioda.classify.predictions import Predictions
from unioda.classify.rule import Rule, standard_rule
from unioda.classify.search import Rows
from unioda.data.units import Units
from unioda.regression.least_squares import SecondPass
from unioda.regression.linear import fitted
from unioda.regression.reduced import Reducer
from unioda.regression.result import Regression
from unioda.resample.learner import Answers
from unioda.resample.validation import HeldOut

WEIGHT_BITS = 44
"""Held-out cases are grouped by their weights without this many last bits: to within 0.4%."""


@dataclass(eq=False)
class Regressing:
    """Either pass of least squares."""

    sums: Reducer | SecondPass

    def add(self, chunk: Chunk, runner: _core.Runner) -> None:
        self.sums.add(chunk.design, chunk.y, runner)


@dataclass(eq=False)
class Exposure:
    """The categories that the rows have, and the mean of each design column."""

    seen: dict[str, Ints] = field(default_factory=dict)
    sums: Floats | float = 0.0
    total: float = 0.0

    def add(self, chunk: Chunk, runner: _core.Runner) -> None:
        design = chunk.design
        if (terms := design.term_cells()) and len(design.x):
            masses = np.ones(len(design.x)) if design.units.masses is None else design.units.masses
            seen = {term.name: np.flatnonzero(np.bincount(term.cells, masses)) for term in terms}
            # Unlike BLAS, einsum adds in the same order however many threads a worker allows.
            self.merge(Exposure(seen, np.einsum("i,ij->j", masses, design.x), float(masses.sum())))

    def merge(self, other: "Exposure") -> None:
        self.sums, self.total = self.sums + other.sums, self.total + other.total
        for name, cells in other.seen.items():
            self.seen[name] = np.union1d(self.seen.get(name, cells), cells)

    def means(self, width: int) -> Floats:
        """They matter only with categorical terms, and are zero without."""
        return np.zeros(width) + self.sums / (self.total or 1)


def scored(chunk: Chunk, estimates: Floats, runner: _core.Runner) -> Rows | None:
    """The rows that have cases, for the search. None if there are none."""
    scores, units = fitted(chunk.design.x, estimates, runner), chunk.design.units
    rows = Rows(scores, chunk.codes, Units(units.weights, units.counts))
    if units.counts is not None and not units.counts.all():
        used = np.flatnonzero(units.counts)
        rows = rows.take(used, rows.units.take(used))
    return Rows.of(rows.scores, rows.codes, rows.units) if len(rows.codes) else None


@dataclass(eq=False)
class Searching:
    """One pass of the search for the cuts."""

    estimates: Floats
    tally: _core.Tally

    def add(self, chunk: Chunk, runner: _core.Runner) -> None:
        if rows := scored(chunk, self.estimates, runner):
            self.tally.add(runner, rows)


@dataclass(eq=False)
class Accuracy:
    """A rule's confusion table."""

    estimates: Floats
    rule: Rule
    found: Performance | None = None

    def add(self, chunk: Chunk, runner: _core.Runner) -> None:
        if len(chunk.y):
            answers = self.rule.classify(fitted(chunk.design.x, self.estimates, runner))
            predictions = Predictions(chunk.codes, answers, chunk.design.units)
            self.merge(
                replace(self, found=Performance.of_predictions(self.rule.outcome, predictions))
            )

    def merge(self, other: Self) -> None:
        own, more = self.found, other.found
        if own and more:
            cases = None if own.cases is None or more.cases is None else own.cases + more.cases
            more = replace(own, confusion=own.confusion + more.confusion, cases=cases)
        self.found = more or own


@dataclass
class Fingerprint:
    """Tells whether two passes met the same cases, in whatever order."""

    value: int = 0

    def add(self, chunk: Chunk, runner: _core.Runner) -> None:
        bits = chunk.design.x[:, -1].view(np.uint64) + chunk.codes
        counts = chunk.design.counts
        self.merge(
            Fingerprint(int(bits.sum() if counts is None else bits @ counts.view(np.uint64)))
        )

    def merge(self, other: "Fingerprint") -> None:
        self.value = (self.value + other.value) % 2**64


@dataclass(eq=False)
class Predicting:
    """Held-out predictions, counted by level, prediction, stratum, cluster and weight.

    Within a cluster only the sum of the weights matters. Without clusters, weights that are all
    but equal share a group, which leaves the tables exact and the intervals good to five digits.
    """

    regression: Regression
    rule: Rule
    exposure: Exposure
    tables: list[pl.DataFrame] = field(default_factory=list)

    def add(self, chunk: Chunk, runner: _core.Runner) -> None:
        if not len(chunk.y):
            return
        design, estimates = (
            replace(chunk.design, x=chunk.design.x.copy("F")),
            self.regression.estimates,
        )
        unseen = design.fill_unseen(self.exposure.means(len(estimates)), self.exposure.seen)
        scores = fitted(design.x, estimates, runner)
        columns = {
            "actual": chunk.codes,
            "predicted": self.rule.classify(scores),
            "standard": standard_rule(self.rule.outcome, self.rule.margin).classify(scores),
            "unseen": unseen | ~self.regression.estimable(design.x),
            **group_labels(design.units),
        }
        if design.weights is not None:
            columns["weight"] = (design.weights.view(np.int64) >> WEIGHT_BITS) * (
                design.units.clusters is None
            )
        table = pl.DataFrame(columns | {"cases": design.counts, "mass": design.units.masses})
        self.merge(replace(self, tables=[_grouped([table])]))

    def merge(self, other: Self) -> None:
        self.tables += other.tables
        if sum(map(len, self.tables)) > 3 * max(map(len, self.tables), default=0):
            self.tables = [_grouped(self.tables)]

    def held_out(self) -> HeldOut:
        table = _grouped(self.tables)
        cases = table["cases"].to_numpy()
        weights = table["mass"].to_numpy() / cases if "weight" in table else None
        groups = (table.get_column(name, default=None) for name in ("clusters", "strata"))
        rows = Rows(np.empty(0), table["actual"].to_numpy(), Units(weights, cases, *groups))
        predicted, standard, unseen = (
            table[n].to_numpy() for n in ("predicted", "standard", "unseen")
        )
        return HeldOut.of_answers(rows, Answers(predicted, standard, None, unseen), method="split")


def _grouped(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Adds up the last two columns where the others agree, in an order that no thread changes."""
    keys = tables[0].columns[:-2]
    table = pl.concat(tables).sort(keys, maintain_order=True)
    starts = np.flatnonzero(np.diff(table.select(keys).to_struct().rle_id().to_numpy(), prepend=-1))
    sums = {name: np.add.reduceat(table[name].to_numpy(), starts) for name in ("cases", "mass")}
    return table.select(keys)[starts].with_columns(**sums)
