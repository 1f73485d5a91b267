"""`search="exact"`: how large a search may be."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from unioda import _core
from unioda.analyses.tree.learner import Found, Sample
from unioda.analyses.tree.structure import Attribute, Member, Node
from unioda.classify.search import Search
from unioda.errors import InputError
from unioda.resample import budget

USUAL_DEPTH, MAX_DEPTH = 3, 6
MAX_CATEGORIES = 14
MAX_ENTRIES = 50_000_000
"""Rows times orders times gains of a row. Each takes 40 bytes."""
MAX_COST = 3.6e12
"""An hour on one core."""
PILOT_ROWS = 20_000


@dataclass(frozen=True)
class Size:
    """What a search costs if every attribute is noise, which rules out the fewest cuts."""

    cuts: float
    """That have to be tried at one node."""
    entries: float

    @classmethod
    def of(
        cls, sample: Sample, attributes: Sequence[Attribute], search: Search, *, is_stump: bool
    ) -> Self:
        rows, cuts, orders = len(sample.codes), 0.0, 0
        sorts_categories = is_stump and sample.levels == 2 and search.min_size <= 1
        for attribute, (values, categories) in zip(attributes, sample.columns, strict=True):
            if categories is None:
                # On noise, bisection tries about this many cuts, however many there are.
                pilot = np.sort(values[:: 1 + rows // PILOT_ROWS])
                distinct = 1 + int(np.count_nonzero(pilot[1:] > pilot[:-1]))
                own, tried = (
                    1 + attribute.incomplete,
                    min(distinct - 1 + attribute.incomplete, 2.5 * math.sqrt(rows)),
                )
                cuts, orders = cuts + own * tried, orders + own
            elif sorts_categories:
                cuts += categories
                orders += 1
            elif (groups := categories + attribute.incomplete) > MAX_CATEGORIES:
                raise InputError(
                    f"An exact search tries every subset of up to {MAX_CATEGORIES} categories, and "
                    f'{attribute.name!r} has {groups:,}. Merge some, or use search="grow". '
                    "Two classes with depth=1 and no min_size have no such limit."
                )
            else:
                cuts += 2 ** (groups - 1) - 1
                orders += math.comb(groups - 1, (groups - 1) // 2)
        is_diagonal = search.goal.gains is None and search.objective != "mae"
        return cls(max(cuts, 1), rows * orders * (1 if is_diagonal else sample.levels - 1))

    def cost(self, depth: int) -> float:
        """Rough nanoseconds on one core."""
        deeper = self.cuts ** (depth - 2) * (10 + self.cuts / 10) if depth > 1 else 0
        return self.entries * (60 + deeper)


@dataclass(frozen=True)
class Exact:
    depth: int
    max_leaves: int

    @classmethod
    def plan(cls, size: Size, depth: int | None, max_leaves: int) -> tuple[Self, list[str]]:
        """By default, depth 3 if the budget allows it."""
        wanted = min(depth or USUAL_DEPTH, max(1, max_leaves - 1))
        chosen = wanted
        while depth is None and chosen > 1 and size.cost(chosen) > budget.TEST_BUDGET:
            chosen -= 1
        if chosen > MAX_DEPTH or size.entries > MAX_ENTRIES or size.cost(chosen) > MAX_COST:
            raise InputError(
                f"An exact search of depth {chosen} on these rows and attributes is past the limit "
                f"of depth {MAX_DEPTH}, 2 GB and about an hour on one core. Use "
                'search="grow", or a lower depth, fewer attributes or rounded values.'
            )
        note = f"To finish in seconds, the depth was held to {chosen}. Give depth= to go deeper."
        return cls(chosen, max_leaves), [note] * (chosen < wanted)

    def run(self, search: Search, sample: Sample, runner: _core.Runner, *, whole: bool) -> Found:
        trees, passes = _core.exact_trees(runner, search, self.depth, sample)
        roots = [root for root in map(Node.of, trees) if len(root.leaves) <= self.max_leaves]
        cost = 1e6 + 100 * len(sample.codes) * len(sample.columns) + passes
        return Found([Member(root, search.min_size) for root in roots], len(roots) - 1, cost)
