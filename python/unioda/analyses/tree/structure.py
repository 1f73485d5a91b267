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
class Attribute:
    """How a column becomes the numbers that splits compare."""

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

    def read(self, series: pl.Series, *, lenient: bool = False) -> tuple[Floats, Flags]:
        """The numbers, with NaN where missing, and which rows have a value that has no number.

        That is an unseen category, text that is no date or, if `lenient`, infinity.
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
    """With neither `cut` nor `among`, it parts the rows that have a value from the others."""

    attribute: int
    cut: float | None
    gap: tuple[float, float] | None
    """The training values on either side of the cut."""
    among: Sequence[bool] | None
    """Whether each category takes the first branch."""
    missing: int | None
    """The branch of a row without a value. None leaves that row unclassified."""


class Node(NamedTuple):
    """The core makes and reads these fields in this order."""

    level: int
    """The position of the level that it predicts, or would as a leaf."""
    weights: Sequence[float]
    """Of each level, in the training rows that reach it."""
    cases: Sequence[int]
    split: Split | None
    p_value: float | None
    branches: Sequence["Node"]

    @classmethod
    def of(cls, plain: Sequence[Any]) -> "Node":
        level, weights, cases, split, p_value, branches = plain
        return cls(
            level, weights, cases, split and Split(*split), p_value, [*map(cls.of, branches)]
        )

    def numbered(self, number: int = 1) -> Iterator[tuple[int, "Node"]]:
        """Each node before its branches. The branches of k are 2k and 2k + 1."""
        yield number, self
        for side, branch in enumerate(self.branches):
            yield from branch.numbered(2 * number + side)

    @property
    def leaves(self) -> dict[int, "Node"]:
        return {number: node for number, node in self.numbered() if node.split is None}

    def confusion(self) -> tuple[Floats, Floats]:
        """The weights and the cases of the classified training rows, by actual and predicted."""
        tables = np.zeros((2, len(self.cases), len(self.cases)))
        for leaf in self.leaves.values():
            tables[:, :, leaf.level] += leaf.weights, leaf.cases
        return tables[0], tables[1]

    def symbolic(self, attributes: Sequence[Attribute]) -> symbolic.Symbol:
        """The position of each row's level."""
        values = {used: _symbols(attributes[used]) for used in self.used}

        def level(node: Node) -> symbolic.Symbol:
            if (split := node.split) is None:
                return symbolic.symbol(node.level)
            (value, is_missing), sides = values[split.attribute], [*map(level, node.branches)]
            # Each branch is written once, however many ways lead to it.
            if split.among is not None:
                is_first = symbolic.lookup(value, split.among)
            elif split.cut is not None:
                is_first = symbolic.cut(value, [split.cut], [True, False])
            else:
                is_first = symbolic.cut(value, [0.0], [split.missing == 1] * 2)
            if split.missing is not None:
                is_first = symbolic.where(is_missing, split.missing == 0, is_first)
            return symbolic.where(is_first, *sides)

        return level(self)

    @property
    def used(self) -> list[int]:
        """The attributes that it splits on."""
        return sorted({node.split.attribute for _, node in self.numbered() if node.split})


def _symbols(attribute: Attribute) -> tuple[symbolic.Symbol, symbolic.Symbol]:
    """The attribute's number, and whether it is missing. A value without a number is only null."""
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
    """One tree of a family."""

    root: Node
    min_size: int
    tuning_ess: float | None = None
    """In a grown tree, the ESS of this size on the rows that were held out to choose it."""


@dataclass(frozen=True)
class Structure:
    """All that a search found, without any rows."""

    attributes: tuple[Attribute, ...]
    family: tuple[Member, ...]
    chosen: int
    """The member that predicts."""
    stages: tuple[Node, ...] = ()
    """Under CTA's rules: the tree as grown, as pruned and as enumerated."""

    @property
    def root(self) -> Node:
        return self.family[self.chosen].root

    def to_dict(self) -> dict[str, Any]:
        return {
            "attributes": [asdict(attribute) for attribute in self.attributes],
            "family": [own._asdict() | {"root": _plain(own.root)} for own in self.family],
            "chosen": self.chosen,
            "stages": [*map(_plain, self.stages)],
        }


def _plain(node: Node) -> dict[str, Any]:
    split = node.split and node.split._asdict()
    return node._asdict() | {"split": split, "branches": [*map(_plain, node.branches)]}
