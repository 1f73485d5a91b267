"""Chunks of a stream, and the gatherers that sum them up during a pass.

A gatherer starts empty and is small. Each part of the data fills a copy of it, wherever that part
is read, and the copies are merged in the order of the parts. The result is therefore the same
however many workers there are.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

import numpy as np
import polars as pl

from unioda import _core
from unioda.arrays import Codes, Floats, Ints
from unioda.classify.performance import Performance
from unioda.classify.predictions import Predictions
from unioda.classify.rule import Rule, standard_rule
from unioda.classify.search import Rows
from unioda.data.design import Design
from unioda.data.levels import Outcome
from unioda.data.provenance import Provenance
from unioda.data.units import Units
from unioda.regression.least_squares import SecondPass
from unioda.regression.linear import fitted
from unioda.regression.reduced import Reducer
from unioda.regression.result import Regression
from unioda.resample.learner import Answers
from unioda.resample.validation import HeldOut

WEIGHT_BITS = 44
"""The number of low bits that are dropped from a weight when held-out cases are grouped by weight.
The weights in a group then agree to within 0.4%."""


@dataclass(frozen=True, eq=False)
class DesignChunk:
    """A chunk of rows of a design matrix. `codes` has the position of each row's outcome level, and
    `y` the number that stands for that level in the regression."""

    design: Design
    codes: Codes
    y: Floats

    @classmethod
    def of(cls, design: Design, outcome: Outcome) -> Self:
        codes = outcome.encode(design.response)
        return cls(design, codes, outcome.values.take(codes))

    def take(self, rows: Ints, counts: Ints | None) -> Self:
        """Returns a chunk of the rows at the positions `rows`, with `counts` as their frequency
        counts and no record of dropped rows."""
        design = self.design.take(rows).with_units(counts=counts)
        design = replace(design, dropped=0, provenance=design.provenance.without_losses())
        return type(self)(design, self.codes[rows], self.y[rows])

    def split(self, held: Ints) -> dict[str, Self]:
        """Divides the chunk into a "training" chunk and a "held" (held-out) chunk, and returns them
        under those keys. `held` says how many cases of each row are held out.

        The training chunk keeps every row, some with a count of zero, so that little is copied.
        """
        units = self.design.units
        remaining = Units(units.weights, (1 if units.counts is None else units.counts) - held)
        training = replace(self, design=replace(self.design, units=remaining))
        rows = np.flatnonzero(held)
        return {"training": training, "held": self.take(rows, held[rows])}

    def scored(self, estimates: Floats, runner: _core.Runner) -> Rows | None:
        """Scores the chunk with the coefficients `estimates`, and returns the rows whose count is
        above zero, or None if there are no such rows."""
        units = Units(self.design.weights, self.design.counts)
        rows = Rows(fitted(self.design.x, estimates, runner), self.codes, units)
        if units.counts is not None and not units.counts.all():
            used = np.flatnonzero(units.counts)
            rows = rows.take(used, units.take(used))
        return Rows.of(rows.scores, rows.codes, rows.units) if len(rows.codes) else None


def stack(designs: Sequence[Design]) -> Design:
    """One design with the rows of all these designs, one after another."""
    first = designs[0]
    return replace(
        first,
        x=np.asfortranarray(np.concatenate([design.x for design in designs])),
        response=pl.concat([design.response for design in designs]),
        units=Units.stack([design.units for design in designs]),
        kept=np.concatenate([design.rows for design in designs]),
        provenance=Provenance.total(design.provenance for design in designs),
        dropped=sum(design.dropped for design in designs),
        codes={key: np.concatenate([part.codes[key] for part in designs]) for key in first.codes},
    )


def group_labels(units: Units) -> dict[str, pl.Series]:
    """Returns the rows' stratum and cluster labels under the keys "strata" and "clusters", as
    columns for a frame. A key is absent if the sampling design lacks it."""
    given = {"strata": units.strata, "clusters": units.clusters}
    return {name: labels for name, labels in given.items() if labels is not None}


class Gatherer(Protocol):
    """An accumulator that keeps running sums over the chunks of rows that are passed to `add`. It
    can be pickled, empty or filled."""

    def add(self, chunk: DesignChunk, runner: _core.Runner) -> None: ...


@dataclass(eq=False)
class RegressionSums:
    """Gathers the sums of least squares: those for the estimates, or those for their errors."""

    sums: Reducer | SecondPass

    def add(self, chunk: DesignChunk, runner: _core.Runner) -> None:
        self.sums.add(chunk.design, chunk.y, runner)


@dataclass(eq=False)
class SeenCategories:
    """Gathers the categories that each term has in the rows, and the sum of each design column.

    Together they let a row of an unseen category be scored as an average row.
    """

    seen: dict[str, Ints] = field(default_factory=dict)
    sums: Floats | float = 0.0
    mass: float = 0.0

    def add(self, chunk: DesignChunk, runner: _core.Runner) -> None:
        design = chunk.design
        if (terms := design.term_cells()) and len(design.x):
            masses = np.ones(len(design.x)) if design.units.masses is None else design.units.masses
            seen = {term.name: np.flatnonzero(np.bincount(term.cells, masses)) for term in terms}
            # Unlike BLAS, einsum adds in the same order however many threads a worker allows.
            sums = np.einsum("i,ij->j", masses, design.x)
            self.merge(SeenCategories(seen, sums, float(masses.sum())))

    def merge(self, part: "SeenCategories") -> None:
        self.sums = self.sums + part.sums
        self.mass += part.mass
        for name, cells in part.seen.items():
            self.seen[name] = np.union1d(self.seen.get(name, cells), cells)

    def means(self, width: int) -> Floats:
        """The weighted mean of each design column, or zeros if no term is categorical."""
        return np.zeros(width) + self.sums / (self.mass or 1)


@dataclass(eq=False)
class ScoreCounts:
    """Scores each chunk of rows with the coefficients `estimates`, and adds the scores to `tally`,
    which holds the counts that one pass of the search for cutpoints needs."""

    estimates: Floats
    tally: _core.Tally

    def add(self, chunk: DesignChunk, runner: _core.Runner) -> None:
        if rows := chunk.scored(self.estimates, runner):
            self.tally.add(runner, rows)


@dataclass(eq=False)
class ConfusionCounts:
    """Accumulates the confusion table of a rule over chunks of rows, which are scored with the
    coefficients `estimates`."""

    estimates: Floats
    rule: Rule
    tables: Floats | float = 0.0
    """The two confusion tables so far, one of summed weights and then one of cases. The value is 0
    before any rows are added."""

    def add(self, chunk: DesignChunk, runner: _core.Runner) -> None:
        if len(chunk.y):
            answers = self.rule.classify(fitted(chunk.design.x, self.estimates, runner))
            predictions = Predictions(chunk.codes, answers, chunk.design.units)
            self.tables = self.tables + np.array(predictions.tables(self.rule.outcome.values)[:2])

    def merge(self, part: Self) -> None:
        self.tables = self.tables + part.tables

    def performance(self, weighted: bool) -> Performance:
        weights, cases = np.asarray(self.tables)
        return Performance.of(self.rule.outcome, weights, cases if weighted else None)


@dataclass
class Fingerprint:
    """Gathers a checksum that tells whether two passes met the same cases, in whatever order."""

    checksum: int = 0

    def add(self, chunk: DesignChunk, runner: _core.Runner) -> None:
        bits = chunk.design.x[:, -1].view(np.uint64) + chunk.codes
        counts = chunk.design.counts
        checksum = bits.sum() if counts is None else bits @ counts.view(np.uint64)
        self.merge(Fingerprint(int(checksum)))

    def merge(self, part: "Fingerprint") -> None:
        self.checksum = (self.checksum + part.checksum) % 2**64


@dataclass(eq=False)
class HeldOutCounts:
    """Gathers held-out predictions, counted by level, prediction, stratum, cluster and weight.

    Within a cluster only the sum of the weights matters. Without clusters, weights that are all
    but equal share a group, which leaves the tables exact and the intervals good to five digits.
    """

    regression: Regression
    rule: Rule
    categories: SeenCategories
    """The categories of the training cases."""
    tables: list[pl.DataFrame] = field(default_factory=list)

    def add(self, chunk: DesignChunk, runner: _core.Runner) -> None:
        if not len(chunk.y):
            return
        design = replace(chunk.design, x=chunk.design.x.copy("F"))
        estimates = self.regression.estimates
        unseen = design.fill_unseen(self.categories.means(len(estimates)), self.categories.seen)
        scores = fitted(design.x, estimates, runner)
        columns = {
            "actual": chunk.codes,
            "predicted": self.rule.classify(scores),
            "standard": standard_rule(self.rule.outcome, self.rule.margin).classify(scores),
            "unseen": unseen | ~self.regression.estimable(design.x),
            **group_labels(design.units),
        }
        if design.weights is not None and design.units.clusters is None:
            columns["weight"] = design.weights.view(np.int64) >> WEIGHT_BITS
        elif design.weights is not None:
            columns["weight"] = np.zeros(len(scores), np.int64)
        table = pl.DataFrame(columns | {"cases": design.counts, "mass": design.units.masses})
        self.merge(replace(self, tables=[_grouped([table])]))

    def merge(self, part: Self) -> None:
        self.tables += part.tables
        if sum(map(len, self.tables)) > 3 * max(map(len, self.tables), default=0):
            self.tables = [_grouped(self.tables)]

    def held_out(self) -> HeldOut:
        """Returns the predictions gathered so far as a `HeldOut`. Each group of like cases becomes
        one row with a frequency count."""
        table = _grouped(self.tables)
        cases = table["cases"].to_numpy()
        weights = table["mass"].to_numpy() / cases if "weight" in table else None
        groups = (table.get_column(name, default=None) for name in ("clusters", "strata"))
        rows = Rows(np.empty(0), table["actual"].to_numpy(), Units(weights, cases, *groups))
        answers = {name: table[name].to_numpy() for name in ("predicted", "standard", "unseen")}
        return HeldOut.of_answers(rows, Answers(**answers), method="split")  # type: ignore[arg-type]


def _grouped(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Joins tables, and adds up `cases` and `mass` over rows that agree in every other column.

    The sums run in an order that no thread changes.
    """
    keys = tables[0].columns[:-2]
    table = pl.concat(tables).sort(keys, maintain_order=True)
    starts = np.flatnonzero(np.diff(table.select(keys).to_struct().rle_id().to_numpy(), prepend=-1))
    sums = {name: np.add.reduceat(table[name].to_numpy(), starts) for name in ("cases", "mass")}
    return table.select(keys)[starts].with_columns(**sums)
