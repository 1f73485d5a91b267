"""An order of a screen's rows that depends on their values and not on their places.

The attributes share their permutations, so they need one order between them. Rows are sorted by a
hash of all their values, which is a sum over the attributes. It is therefore the same however
those are divided among tasks or read from files.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from unioda.analyses.batch.attributes import Attributes
from unioda.analyses.batch.tasks import Group, Screen, Shared
from unioda.arrays import Ints

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def in_canonical_order(screen: Screen, count: int) -> Screen:
    """The same screen of `count` attributes, with the rows of each group in that order."""
    groups = screen.shared.groups
    hashes = [np.zeros(len(group.places), np.uint64) for group in groups]
    if groups[0].rows.units.clusters is None:
        work = np.array([[len(group.places) + 1.0] * count for group in groups])
        for group, _, part in screen.run(_hash_attributes, work, lambda _, numbers: numbers):
            hashes[group] += part
    ordered = list(map(_sorted, groups, hashes))
    return replace(screen, shared=replace(screen.shared, groups=ordered))


def _hash(values: Any, column: int) -> Any:
    """A hash of each value that differs between columns. All NaNs are alike, and so are ±0."""
    bits = (np.fmin(values, np.inf) + 0.0).view(np.uint64)
    bits += np.uint64(column % 2**64)
    for _ in range(2):
        bits ^= bits >> np.uint64(32)
        bits *= _MULTIPLIER
    return bits ^ (bits >> np.uint64(32))


def _hash_attributes(
    shared: Shared, attributes: Attributes, group: int, numbers: Ints, _: object
) -> Any:
    places = shared.groups[group].places.astype(np.intp)
    hashes = np.zeros(len(places), np.uint64)
    for number, scores in zip(numbers.tolist(), attributes.scores, strict=True):
        if scores is not None:
            hashes += _hash(scores[places], number)
    return hashes


def _sorted(group: Group, hashes: Any) -> Group:
    rows, units = group.rows, group.rows.units
    if units.cluster_numbers is not None:
        # The test allows for serial correlation, so each cluster keeps the order of its rows.
        order = np.argsort(units.cluster_numbers, kind="stable")
    else:
        others = [rows.codes, rows.samples, units.counts, units.stratum_numbers]
        for place, values in enumerate(others):
            if values is not None:
                hashes += _hash(values.astype(np.float64), -1 - place)
        # Weights only break ties, so that scaling them leaves the order as it is.
        order = np.argsort(hashes) if units.weights is None else np.lexsort([units.weights, hashes])
    return Group(rows.take(order, units.take(order)), group.places[order])
