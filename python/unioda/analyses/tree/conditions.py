"""The way to each node, in words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from unioda.analyses.tree.structure import Attribute, Node, Split
from unioda.classify.rule import shortest
from unioda.dates import printed_cut


@dataclass(frozen=True)
class Region:
    """The values of one attribute that some splits let through."""

    attribute: Attribute
    places: frozenset[int]
    """Of the attribute's labels, if it has any."""
    above: str | None = None
    up_to: str | None = None
    has_values: bool = True
    has_missing: bool = True

    @classmethod
    def whole(cls, attribute: Attribute) -> Self:
        return cls(attribute, frozenset(range(len(attribute.labels))))

    def within(self, split: Split, side: int) -> Self:
        """A later cut always lies inside the earlier ones, so it replaces the bound on its side."""
        region = replace(self, has_missing=self.has_missing and split.missing == side)
        if split.among is not None:
            flags = split.among
            return replace(region, places=frozenset(p for p in self.places if flags[p] != side))
        if (cut := split.cut) is None or split.gap is None:
            return replace(region, has_values=split.missing != side)
        if self.attribute.labels:
            return replace(
                region, places=frozenset(p for p in self.places if (p + 1 > cut) == side)
            )
        dates = self.attribute.dates
        printed = (
            printed_cut(cut, split.gap, dates == "zoned") if dates else shortest(cut, split.gap)
        )
        return replace(region, above=printed) if side else replace(region, up_to=printed)

    def __str__(self) -> str:
        name = self.attribute.name
        if not self.has_values or (self.attribute.labels and not self.places):
            return f"{name} is missing"
        values = self._labels() if self.attribute.labels else self._numbers()
        if values is None:
            return f"{name} is present"
        return values + " or missing" * (self.has_missing and self.attribute.incomplete)

    def _numbers(self) -> str | None:
        name = self.attribute.name
        if self.up_to is None:
            return self.above and f"{name} > {self.above}"
        return f"{self.above} < " * (self.above is not None) + f"{name} <= {self.up_to}"

    def _labels(self) -> str | None:
        name, labels = self.attribute.name, self.attribute.labels
        own = [_text(labels[place]) for place in sorted(self.places)]
        others = [_text(label) for place, label in enumerate(labels) if place not in self.places]
        if not others:
            return None
        if len(own) == 1:
            return f"{name} = {own[0]}"
        if not self.attribute.categorical:
            return f"{name} = {own[0]} to {own[-1]}"
        if len(own) > max(4, len(others)):
            return f"{name} not in {{{', '.join(others)}}}"
        return f"{name} in {{{', '.join(own)}}}"


def _text(label: object) -> str:
    return str(label).removesuffix(".0") if isinstance(label, float) else str(label)


class Step(NamedTuple):
    number: int
    node: Node
    condition: str
    """What its parent's split asks of the rows that come here."""
    path: str
    """What all the splits above it ask."""


def steps(root: Node, attributes: Sequence[Attribute]) -> Iterator[Step]:
    """Each node before its branches."""

    def visit(number: int, node: Node, own: str, regions: dict[int, Region]) -> Iterator[Step]:
        parts = [str(region) for region in regions.values()]
        if len(parts) > 1:
            parts = [f"({part})" if part.endswith(" or missing") else part for part in parts]
        yield Step(number, node, own, " and ".join(parts) or own)
        if (split := node.split) is not None:
            before = regions.get(split.attribute) or Region.whole(attributes[split.attribute])
            for side, branch in enumerate(node.branches):
                alone = replace(before, above=None, up_to=None).within(split, side)
                narrower = regions | {split.attribute: before.within(split, side)}
                yield from visit(2 * number + side, branch, str(alone), narrower)

    return visit(1, root, "all rows", {})
