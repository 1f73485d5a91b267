"""Reads a saved tree's structure. The core trusts what it is given, so every value is checked."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from unioda.analyses.tree.structure import MAX_DEPTH, Attribute, Member, Node, Split, Structure
from unioda.export.values import (
    choice,
    each,
    expect,
    fields,
    flag,
    label,
    optional,
    real,
    share,
    text,
    whole,
)


def read_structure(saved: Any, levels: int) -> Structure:
    attributes = each(_attribute, saved["attributes"])
    node = partial(_node, attributes=attributes, levels=levels)

    def member(own: Any) -> Member:
        return Member(node(own["root"]), whole(own["min_size"]), optional(real, own["tuning_ess"]))

    family = each(member, saved["family"])
    return Structure(
        attributes, family, _place(saved["chosen"], len(family)), each(node, saved["stages"])
    )


def _place(value: Any, count: int) -> int:
    expect(0 <= whole(value) < count, "a number in the tree is out of range")
    return int(value)


def _attribute(saved: Any) -> Attribute:
    attribute = Attribute(
        text(saved["name"]),
        **fields(saved, partial(each, label), "labels", "codes", "missing"),
        **fields(saved, flag, "categorical", "incomplete"),
        dates=optional(lambda kind: choice(kind, ("local", "zoned")), saved.get("dates")),
    )
    expect(len(attribute.codes) in (0, len(attribute.labels)), "labels and codes disagree")
    expect(bool(attribute.labels) or not attribute.categorical, "categories are missing")
    expect(not (attribute.labels and attribute.dates), "dates have categories")
    expect(len(set(attribute.labels)) == len(attribute.labels), "a category is listed twice")
    return attribute


def _split(saved: Any, attributes: Sequence[Attribute]) -> Split:
    number, cut = _place(saved["attribute"], len(attributes)), optional(real, saved["cut"])
    labels, missing = (
        attributes[number].labels,
        optional(partial(_place, count=2), saved["missing"]),
    )
    if attributes[number].categorical:
        among = each(flag, saved["among"])
        expect(len(among) == len(labels), "a split and its categories disagree")
        return Split(number, None, None, among, missing)
    if cut is None:
        return Split(number, None, None, None, _place(missing, 2))
    below, above = each(real, saved["gap"])
    expect(below <= cut < above, "a cut lies outside its gap")
    return Split(number, cut, (below, above), None, missing)


def _node(saved: Any, attributes: Sequence[Attribute], levels: int, depth: int = 0) -> Node:
    weights, cases = (
        each(real, saved["weights"]),
        each(partial(_place, count=2**53 + 1), saved["cases"]),
    )
    split = optional(partial(_split, attributes=attributes), saved["split"])
    expect(len(weights) == len(cases) == levels, "a node and the levels disagree")
    expect(
        min(weights) >= 0 and 0 < sum(weights) < 1e300 and any(cases),
        "a node has impossible counts",
    )
    expect(len(saved["branches"]) == (2 if split else 0), "a split and its branches disagree")
    expect(depth <= MAX_DEPTH, "the tree is too deep")
    branches = [_node(branch, attributes, levels, depth + 1) for branch in saved["branches"]]
    level, p_value = _place(saved["level"], levels), optional(share, saved["p_value"])
    return Node(level, weights, cases, split, p_value, branches)
