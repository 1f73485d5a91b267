"""The conditions that lead to each node of a tree, such as "30.5 < age <= 50.5" in a frame, or
"age 31–50" in a report."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from unioda.analyses.tree.structure import Node, Split, TreeAttribute
from unioda.classify.rule import shortest
from unioda.dates import printed_cut
from unioda.errors import label, whole_range


@dataclass(frozen=True)
class Region:
    """The set of values of one attribute that a row can have if it has passed some of a tree's
    splits. `str` gives the set in words."""

    attribute: TreeAttribute
    places: frozenset[int]
    """The positions, in `attribute.labels`, of the labels that belong to this region. The set is
    empty if the attribute has no labels."""
    name: str
    for_readers: bool
    """Whether numbers are worded as in a report, and not by the exact cuts."""
    above: str | None = None
    up_to: str | None = None
    has_values: bool = True
    has_missing: bool = True

    def within(self, split: Split, side: int) -> Self:
        """The part of this region that a split sends to branch `side`, which is 0 or 1.

        A later cut always lies inside the earlier ones, so it replaces the bound on its side.
        """
        region = replace(self, has_missing=self.has_missing and split.missing == side)
        if split.among is not None:
            flags = split.among
            return replace(region, places=frozenset(p for p in self.places if flags[p] != side))
        if (cut := split.cut) is None or split.gap is None:
            return replace(region, has_values=split.missing != side)
        if self.attribute.labels:
            places = frozenset(place for place in self.places if (place + 1 > cut) == side)
            return replace(region, places=places)
        if dates := self.attribute.dates:
            printed = printed_cut(cut, split.gap, dates == "zoned")
        else:
            printed = shortest(cut, split.gap)
        return replace(region, above=printed) if side else replace(region, up_to=printed)

    def __str__(self) -> str:
        name = self.name
        if not self.has_values or (self.attribute.labels and not self.places):
            return f"{name} is missing"
        values = self._labels() if self.attribute.labels else self._numbers()
        if values is None:
            return f"{name} is present"
        return f"{values} or missing" if self.has_missing and self.attribute.incomplete else values

    def _numbers(self) -> str | None:
        """The region of a numeric attribute as an inequality, or None if it has no bounds."""
        if self.for_readers and self.attribute.whole and (self.above or self.up_to):
            return self._whole_numbers()
        if self.up_to is None:
            return self.above and f"{self.name} > {self.above}"
        upper = f"{self.name} {'≤' if self.for_readers else '<='} {self.up_to}"
        return upper if self.above is None else f"{self.above} < {upper}"

    def _whole_numbers(self) -> str:
        """A bounded region of whole numbers, such as "age 31–50" or "smoker: yes"."""
        if self.attribute.whole == "flag":
            return f"{self.name}: {'yes' if self.above else 'no'}"
        below, top = (math.floor(float(cut or 0)) for cut in (self.above, self.up_to))
        if self.above and self.up_to:
            return f"{self.name} {whole_range(below + 1, top)}"
        if self.above:
            return f"{self.name} ≥ {below + 1}"
        return f"{self.name} {'=' if self.attribute.whole == 'count' and not top else '≤'} {top}"

    def _labels(self) -> str | None:
        """The region of an attribute with labels in words, or None if it has every label."""
        name = self.name
        labels = [label(value) for value in self.attribute.labels]
        inside = [labels[place] for place in sorted(self.places)]
        others = [text for place, text in enumerate(labels) if place not in self.places]
        if not others:
            return None
        start = f"{name}:" if self.for_readers else f"{name} ="
        if len(inside) == 1:
            return f"{start} {inside[0]}"
        if not self.attribute.categorical:
            return f"{start} {inside[0]} to {inside[-1]}"
        if len(inside) > max(4, len(others)):
            return f"{name} not in {{{', '.join(others)}}}"
        names = ", ".join(inside)
        return f"{start} {names}" if self.for_readers else f"{name} in {{{names}}}"


class Step(NamedTuple):
    """A node of a tree, with its number and the conditions that lead to it."""

    number: int
    node: Node
    condition: str
    """The condition that the parent's split puts on the rows that come here."""
    path: str
    """The conditions of all the splits above the node, joined by "and"."""


def steps(
    root: Node, attributes: Sequence[TreeAttribute], describe: Callable[[str], str] | None = None
) -> Iterator[Step]:
    """Every node of a tree with the conditions that lead to it, each before its branches.

    With `describe`, which gives the label of a column's name, they are worded for a report.
    """

    def visit(number: int, node: Node, last: str, regions: dict[int, Region]) -> Iterator[Step]:
        parts = [str(region) for region in regions.values()]
        if len(parts) > 1:
            parts = [f"({part})" if part.endswith(" or missing") else part for part in parts]
        yield Step(number, node, last, " and ".join(parts) or last)
        if (split := node.split) is not None:
            attribute = attributes[split.attribute]
            name = describe(attribute.name) if describe else attribute.name
            whole = Region(attribute, frozenset(range(len(attribute.labels))), name, bool(describe))
            before = regions.get(split.attribute, whole)
            for side, branch in enumerate(node.branches):
                alone = replace(before, above=None, up_to=None).within(split, side)
                narrower = regions | {split.attribute: before.within(split, side)}
                yield from visit(2 * number + side, branch, str(alone), narrower)

    return visit(1, root, "All cases" if describe else "all rows", {})
