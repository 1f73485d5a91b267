"""A fitted tree as plain values: its attributes, its nodes, and the way that a row takes."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from unioda import symbolic
from unioda.arrays import Flags, Floats
from unioda.classify.rule import as_scores
from unioda.data.columns import Label, apply_missing, as_floats, match, null_rows
from unioda.dates import as_seconds

MAX_DEPTH = 50
"""Node numbers double at each level, and this keeps them exact in JSON."""


@dataclass(frozen=True)
class TreeAttribute:
    """A column that a tree may split on, and how its values become numbers."""

    name: str
    labels: tuple[Label, ...] = ()
    """Its categories, which count from 0, or the steps of its ordered scale, which count from 1."""
    codes: tuple[Label, ...] = ()
    """The code of each label, in a labelled column."""
    categorical: bool = False
    missing: tuple[Label, ...] = ()
    """The codes for no answer."""
    incomplete: bool = False
    """Whether any training row lacks it."""
    dates: str | None = None
    """For dates and times, which count in seconds: "zoned" with a time zone, or else "local"."""

    @property
    def category_count(self) -> int | None:
        """The number of categories if the attribute's values have no order, or else None."""
        return len(self.labels) if self.categorical else None

    def read(self, series: pl.Series, *, lenient: bool = False) -> tuple[Floats, Flags]:
        """A new column's values as numbers, with NaN where missing, and a flag for each row whose
        value cannot be read.

        Such a value is an unseen category, text that is no date or, if `lenient`, infinity.
        """
        series = apply_missing(series, self.missing)
        if self.dates:
            seconds = as_seconds(series, self.dates == "zoned")
            return seconds, np.isnan(seconds) & ~null_rows(series)
        if not self.labels:
            is_infinite = np.isinf(as_floats(series)) if lenient else np.zeros(len(series), bool)
            if is_infinite.any():
                return np.where(is_infinite, np.nan, as_floats(series)), is_infinite
            return np.require(as_scores(series), requirements=("C", "A")), is_infinite
        _, index, places = match(series, self.labels, self.codes)
        numbers = np.array([*places, None], np.float64) + (not self.categorical)
        return numbers[index], np.array([*(place is None for place in places), False])[index]


class Split(NamedTuple):
    """The question by which a node sends each row to one of its two branches.

    Values up to `cut`, or categories flagged in `among`, take the first branch. With neither, the
    split parts the rows that have a value from those that lack one.
    """

    attribute: int
    cut: float | None
    gap: tuple[float, float] | None
    """The training values on either side of the cut."""
    among: Sequence[bool] | None
    """Whether each category takes the first branch."""
    missing: int | None
    """The branch of a row without a value. None leaves that row unclassified."""


class Node(NamedTuple):
    """A node of a tree, with all that lies below it. The core relies on the order of the fields."""

    level: int
    """The position of the level that it predicts, or would as a leaf."""
    weights: Sequence[float]
    """The total weight of each level among the training rows that arrive here."""
    cases: Sequence[int]
    split: Split | None
    p_value: float | None
    branches: Sequence["Node"]

    @classmethod
    def of(cls, plain: Sequence[Any]) -> "Node":
        """A node and its descendants, from the nested tuples that the core returns."""
        level, weights, cases, split, p_value, branches = plain
        return cls(
            level, weights, cases, split and Split(*split), p_value, [*map(cls.of, branches)]
        )

    def numbered(self, number: int = 1) -> Iterator[tuple[int, "Node"]]:
        """This node and its descendants with their numbers, each before its branches. The branches
        of node k are 2k and 2k + 1."""
        yield number, self
        for side, branch in enumerate(self.branches):
            yield from branch.numbered(2 * number + side)

    @property
    def leaves(self) -> dict[int, "Node"]:
        return {number: node for number, node in self.numbered() if node.split is None}

    def confusion(self) -> tuple[Floats, Floats]:
        """Two confusion tables of the training rows that the tree classifies, one of weights and
        one of cases. Rows are actual levels, and columns are predicted ones."""
        tables = np.zeros((2, len(self.cases), len(self.cases)))
        for leaf in self.leaves.values():
            tables[:, :, leaf.level] += leaf.weights, leaf.cases
        return tables[0], tables[1]

    def symbolic(self, attributes: Sequence[TreeAttribute]) -> symbolic.Symbol:
        """The tree as an expression for SQL or polars, whose value is the position of a level."""
        values = {used: _symbols(attributes[used]) for used in self.used}

        def level(node: Node) -> symbolic.Symbol:
            if (split := node.split) is None:
                return symbolic.symbol(node.level)
            value, is_missing = values[split.attribute]
            # Each branch is written once, however many ways lead to it.
            if split.among is not None:
                is_first = symbolic.lookup(value, split.among)
            elif split.cut is not None:
                is_first = symbolic.cut(value, [split.cut], [True, False])
            else:
                is_first = symbolic.cut(value, [0.0], [split.missing == 1] * 2)
            if split.missing is not None:
                is_first = symbolic.where(is_missing, split.missing == 0, is_first)
            return symbolic.where(is_first, *map(level, node.branches))

        return level(self)

    @property
    def used(self) -> list[int]:
        """The positions of the attributes on which this node and its descendants split."""
        return sorted({node.split.attribute for _, node in self.numbered() if node.split})


def _symbols(attribute: TreeAttribute) -> tuple[symbolic.Symbol, symbolic.Symbol]:
    """Expressions for an attribute's value as a number, and for whether it is missing. A value that
    cannot be read makes the first null, but does not count as missing."""
    name = attribute.name
    if attribute.dates:
        value = symbolic.seconds(name, attribute.dates == "zoned")
    elif attribute.labels:
        value = symbolic.category(name, attribute.labels, attribute.codes)
        value = value if attribute.categorical else value + 1
    else:
        value = symbolic.number(name, attribute.missing)
    return value, symbolic.is_missing(name, attribute.missing, attribute.labels)


class Member(NamedTuple):
    """One of the trees of different sizes that a search found, with its least leaf size."""

    root: Node
    min_size: int
    tuning_ess: float | None = None
    """In a grown tree, the ESS of this size on the rows that were held out to choose it."""


@dataclass(frozen=True)
class Structure:
    """The trees that a search found and the attributes that they use. It holds no training rows."""

    attributes: tuple[TreeAttribute, ...]
    family: tuple[Member, ...]
    chosen: int
    """The position in `family` of the tree that predicts."""
    stages: tuple[Node, ...] = ()
    """Under CTA's rules: the tree as grown, as pruned and as enumerated."""

    @property
    def root(self) -> Node:
        return self.family[self.chosen].root

    def to_dict(self) -> dict[str, Any]:
        return {
            "attributes": [asdict(attribute) for attribute in self.attributes],
            "family": [tree._asdict() | {"root": _plain(tree.root)} for tree in self.family],
            "chosen": self.chosen,
            "stages": [*map(_plain, self.stages)],
        }


def _plain(node: Node) -> dict[str, Any]:
    split = node.split and node.split._asdict()
    return node._asdict() | {"split": split, "branches": [*map(_plain, node.branches)]}
