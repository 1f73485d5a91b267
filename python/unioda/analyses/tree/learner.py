"""A search for a tree, as a learner that can be repeated in folds and permutations."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from unioda import _core
from unioda.analyses.tree.searches import Columns, Cta, Exact, Grow, TreeFamily, TreeSample
from unioda.analyses.tree.structure import Node
from unioda.arrays import Floats, Ints
from unioda.classify.chances import Chances
from unioda.classify.search import Rows
from unioda.data.units import Units
from unioda.resample.learner import Answers
from unioda.resample.plain import PlainLearner

MOST_CHANCES = 50_000_000
"""The most rows times levels for which a tree's held-out probabilities are kept."""


def descend(root: Node, columns: Columns, runner: _core.Runner) -> tuple[Ints, Ints]:
    """Sends each row down a tree. Returns the number of the node at which it stops, and the level
    predicted there. That level is -1 for a row that a missing value stops short of a leaf."""
    last_nodes = _core.reach_nodes(runner, root, columns, len(columns[0][0])).astype(np.int64)
    numbers, nodes = zip(*sorted(dict(root.numbered()).items()), strict=True)
    levels = np.array([-1 if node.split else node.level for node in nodes])
    return last_nodes, levels[np.searchsorted(numbers, last_nodes)]


def leaf_chances(root: Node) -> Chances:
    """Returns the probability of each level in each leaf, in the order of the leaves' numbers."""
    leaves = [leaf for _, leaf in sorted(root.leaves.items())]
    table = np.array([leaf.weights for leaf in leaves])
    cases = sum(sum(leaf.cases) for leaf in leaves)
    return replace(Chances.of_confusion(table.T, cases), basis="score")


def tree_answers(root: Node, nodes: Ints, levels: Ints) -> Answers:
    """Returns a tree's predictions for rows that stop at these `nodes` with these `levels`. A row's
    score is its expected position among the levels, which for two is the chance of the second."""
    if len(nodes) * len(root.weights) > MOST_CHANCES:
        return Answers(levels)
    numbers = sorted(root.leaves)
    by_leaf = leaf_chances(root).at(np.arange(len(numbers), dtype=float))
    places = np.searchsorted(numbers, nodes).clip(max=len(numbers) - 1)
    expected = by_leaf @ np.arange(len(root.weights))
    return Answers(levels, scores=expected[places], chances=by_leaf[places])


def tree_sample(columns: Columns, levels: int, rows: Rows, cases: Ints | None = None) -> TreeSample:
    """Packs training rows into the `TreeSample` that a search for a tree takes. `cases` says how
    many cases of each row to use, and 0 leaves the row out. By default all the cases are used."""
    arrays = rows.codes, rows.weights, rows.counts, rows.strata, rows.clusters
    if cases is None:
        return TreeSample(columns, levels, *arrays)
    index = np.flatnonzero(cases)
    kept: list[Any] = [None if values is None else values[index] for values in arrays]
    counts = cases[index].astype(np.uint64) if cases.max() > 1 else None
    return TreeSample(_take(columns, index), levels, *kept)._replace(counts=counts)


def _take(columns: Columns, index: Ints) -> Columns:
    return [(values[index], categories) for values, categories in columns]


@dataclass(frozen=True, eq=False)
class TreeLearner(PlainLearner):
    """Training rows, with their attributes' `columns` and the planned search for a tree."""

    columns: Columns
    method: Grow | Exact | Cta
    known_cost: float | None = None
    """The counted work of the search on all the rows, or None until that has run."""

    @property
    def sample(self) -> TreeSample:
        return tree_sample(self.columns, self.search.classes, self.rows)

    def find(self, sample: TreeSample, runner: _core.Runner, *, whole: bool = True) -> TreeFamily:
        """Runs the search for a tree on a sample, and returns the trees found. Unless `whole`, the
        search may return only the tree that makes the predictions."""
        # Attributes come straight from the user, so no two values differ by rounding alone.
        rules = replace(self.search.for_cases(sample.n), fitted=False)
        return self.method.run(rules, sample, runner, whole)

    def train(self, rows: Rows, cases: Ints, runner: _core.Runner) -> Answers:
        sample = tree_sample(self.columns, self.search.classes, rows, cases)
        family = self.find(sample, runner, whole=False)
        return self.answers(family.members[family.chosen].root, runner)

    def answers(self, root: Node, runner: _core.Runner) -> Answers:
        """Returns the predictions of the tree at `root` for every row."""
        return tree_answers(root, *descend(root, self.columns, runner))

    @property
    def score_scale(self) -> Floats:
        # Each fold's tree has its own leaves, so a held-out score becomes its percentile there.
        return np.linspace(0, 100, len(self.rows.codes))

    def cost(self) -> float | None:
        return self.known_cost

    def on_rows(self, index: Ints, units: Units, runner: _core.Runner) -> Self:
        return replace(super().on_rows(index, units, runner), columns=_take(self.columns, index))
