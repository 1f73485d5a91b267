"""A search for a tree, as a learner that can be repeated in folds and permutations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from unioda import _core
from unioda.analyses.tree.structure import Attribute, Member, Node
from unioda.arrays import Codes, Counts, Floats, Ints, Numbers
from unioda.classify.search import Rows, Search
from unioda.data.units import Units
from unioda.resample.learner import Answers
from unioda.resample.plain import PlainLearner

Columns = list[tuple[Floats, int | None]]
"""Each attribute's values, and its number of categories if they have no order."""


class Sample(NamedTuple):
    """Training rows. The core reads these fields by name."""

    columns: Columns
    levels: int
    codes: Codes
    weights: Floats | None
    counts: Counts | None
    strata: Numbers | None
    clusters: Numbers | None

    @classmethod
    def of(cls, columns: Columns, levels: int, rows: Rows) -> "Sample":
        return cls(
            columns, levels, rows.codes, rows.weights, rows.counts, rows.strata, rows.clusters
        )

    def only(self, cases: Ints) -> "Sample":
        """So many cases of each row."""
        index = np.flatnonzero(cases)

        def some(values: Any) -> Any:
            return None if values is None else values[index]

        columns = [(values[index], categories) for values, categories in self.columns]
        counts = cases[index].astype(np.uint64) if cases.max() > 1 else None
        design = some(self.weights), counts, some(self.strata), some(self.clusters)
        return Sample(columns, self.levels, self.codes[index], *design)

    @property
    def n(self) -> int:
        return len(self.codes) if self.counts is None else int(self.counts.sum())


class RootTest(NamedTuple):
    exceedances: int
    permutations: int
    cases: int


class Found(NamedTuple):
    family: list[Member]
    chosen: int
    cost: float
    """Rough nanoseconds to repeat the search, from a count of what it did."""
    stages: tuple[Node, ...] = ()
    root_test: RootTest | None = None


class Method(Protocol):
    """One of the searches, with its options settled."""

    @property
    def depth(self) -> int: ...

    def run(self, search: Search, sample: Sample, runner: _core.Runner, *, whole: bool) -> Found:
        """Unless `whole`, only the chosen tree is needed."""


def for_core(attributes: Sequence[Attribute], columns: Sequence[Floats]) -> Columns:
    pairs = zip(attributes, columns, strict=True)
    return [(values, len(own.labels) if own.categorical else None) for own, values in pairs]


def reach(root: Node, columns: Columns, rows: int, runner: _core.Runner) -> tuple[Ints, Ints]:
    """The number of the last node that each row reaches, and its level, or -1 short of a leaf."""
    reached = _core.reach_nodes(runner, root, columns, rows).astype(np.int64)
    numbers, nodes = zip(*sorted(dict(root.numbered()).items()), strict=True)
    levels = np.array([-1 if node.split else node.level for node in nodes])
    return reached, levels[np.searchsorted(numbers, reached)]


@dataclass(frozen=True, eq=False)
class TreeLearner(PlainLearner):
    columns: Columns
    method: Method
    known_cost: float | None = None

    def find(self, sample: Sample, runner: _core.Runner, *, whole: bool = True) -> Found:
        # An attribute's values are the user's own, so none of them differ by rounding alone.
        search = replace(self.search.for_cases(sample.n), fitted=False)
        return self.method.run(search, sample, runner, whole=whole)

    def train(self, rows: Rows, cases: Ints, runner: _core.Runner) -> Answers:
        sample = Sample.of(self.columns, self.search.classes, rows).only(cases)
        found = self.find(sample, runner, whole=False)
        return Answers(reach(found.family[found.chosen].root, self.columns, len(cases), runner)[1])

    def cost(self) -> float | None:
        return self.known_cost

    def on_rows(self, index: Ints, units: Units, runner: _core.Runner) -> Self:
        columns = [(values[index], categories) for values, categories in self.columns]
        return replace(super().on_rows(index, units, runner), columns=columns)
