"""A fitted tree as plain values: its attributes, its nodes, and the way that a row takes."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from unioda import symbolic
from unioda.arrays import Flags, Floats
from unioda.classify.rule import as_scores
from unioda.data.columns import Label, as_floats, null_rows
from unioda.data.matching import match
from unioda.data.missing import apply_missing
from unioda.dates import as_seconds

MAX_DEPTH = 50
"""The greatest depth of a tree. Node numbers double with each step down, and this limit keeps them
exact in JSON."""


@dataclass(frozen=True)
class TreeAttribute:
    """A column that a tree may split on, and how its values become numbers."""

    name: str
    labels: tuple[Label, ...] = ()
    """The attribute's categories, whose numbers count from 0, or the steps of its ordered scale,
    whose numbers count from 1. The tuple is empty for numbers and dates."""
    codes: tuple[Label, ...] = ()
    """The numeric code behind each of `labels`, if they are a data file's value labels. Otherwise
    the tuple is empty."""
    categorical: bool = False
    missing: tuple[Label, ...] = ()
    """The values of this attribute that mean no answer, and are read as missing."""
    incomplete: bool = False
    """Whether the attribute is missing in any training row."""
    dates: str | None = None
    """The kind of a date or time attribute, whose values count in seconds: "zoned" with a time
    zone, or else "local". None for any other attribute."""
    whole: str | None = None
    """The kind of whole numbers that the training values are, by which a report words its ranges:
    "flag" for 0 and 1, "count" if none is negative, or "signed". None for any other attribute."""

    @property
    def category_count(self) -> int | None:
        """The number of categories if the attribute's values have no order, or else None."""
        return len(self.labels) if self.categorical else None

    def read(self, series: pl.Series, *, lenient: bool = False) -> tuple[Floats, Flags]:
        """Converts a new column of this attribute to numbers. Returns the numbers, with NaN where
        missing, and a flag for each row whose value cannot be read.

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
    """The branch, 0 or 1, that a row takes if its value is missing. None leaves that row
    unclassified."""


class Node(NamedTuple):
    """A node of a tree, with all that lies below it. The core relies on the order of the fields."""

    level: int
    """The position of the outcome level that this node predicts, or would predict if it were a
    leaf."""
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
        """Yields (number, node) for this node and all its descendants, each before its branches.
        The branches of node k are numbered 2k and 2k + 1."""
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
    """Returns two expressions for export: an attribute's value as a number, and whether the value
    is missing. A value that cannot be read makes the first null, but does not count as missing."""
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
    """One of the trees of different sizes that a search found, with the fewest cases that its
    leaves were allowed."""

    root: Node
    min_size: int
    tuning_ess: float | None = None
    """Under `search="grow"`, the ESS that a tree of this size had on the rows that were held out to
    choose the size. None if that was not measured."""


@dataclass(frozen=True)
class Structure:
    """The trees that a search found and the attributes that they use. It holds no training rows."""

    attributes: tuple[TreeAttribute, ...]
    family: tuple[Member, ...]
    chosen: int
    """The position in `family` of the tree that predicts."""
    stages: tuple[Node, ...] = ()
    """The roots of the trees that `search="cta"` made in turn: as grown, as pruned and as
    enumerated. The tuple is empty for the other searches."""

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
