"""The random cases that a stream keeps in memory for its permutation test.

A case's chance depends on its level and its cluster but never on its predictors. If the outcome
is independent of the predictors in the data, it therefore is in the subsample too.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import polars as pl

from unioda import _core
from unioda.analyses.streaming.census import Census, ClusterValues
from unioda.analyses.streaming.chunks import Chunk, stack
from unioda.arrays import Floats
from unioda.data.design import Design
from unioda.data.spec import Spec
from unioda.data.strays import check_quantity

SAMPLE_CASES = 500_000
SAMPLE_VALUES = 4_000_000
FEWEST_SAMPLED = 30
"""Cases of each level, and clusters that have it, if there are as many."""
CLUSTER_CASES = 50
"""Clusters are thinned down to this size before any is left out."""


def sample_size(spec: Spec) -> int:
    return min(SAMPLE_CASES, SAMPLE_VALUES // len(spec.columns))


@dataclass(eq=False)
class Subsample:
    level_chances: Floats
    cluster_chances: ClusterValues | None
    """For a case of each cluster. It is zero if the cluster is left out."""
    seed: int
    designs: list[Design] = field(default_factory=list)
    extremes: list[Floats] = field(default_factory=list)
    """The least and greatest of each design column, over all the rows."""
    is_counted: bool = False
    _random: np.random.Generator | None = None

    @classmethod
    def of(cls, census: Census, wanted: int, seed: int) -> Self:
        clusters, cases, codes = census.cells.cluster_numbers, census.cells.masses, census.codes
        if clusters is None or cases is None:
            usual = wanted / census.totals.sum()
            return cls(np.maximum(usual, FEWEST_SAMPLED / census.totals), None, seed)
        sizes = np.bincount(clusters, cases)
        thinned = np.minimum(sizes, max(wanted / len(sizes), CLUSTER_CASES))
        shares = np.full(len(sizes), wanted / thinned.sum())
        np.maximum.at(shares, clusters, FEWEST_SAMPLED / np.bincount(codes)[codes])
        chosen = np.random.default_rng([seed, 2]).random(len(sizes)) < shares
        within = np.bincount(codes, cases * chosen[clusters])
        chances = census.by_cluster(chosen * thinned / sizes)
        return cls(FEWEST_SAMPLED / np.maximum(within, 1), chances, seed)

    def add(self, chunk: Chunk, runner: _core.Runner) -> None:
        design, chances = chunk.design, self.level_chances.take(chunk.codes)
        if not len(chances):
            return
        if self.cluster_chances:
            own = self.cluster_chances.of_rows(design.units)
            chances = np.maximum(own, chances * (own > 0))
        # A part's draws follow from its first row, so it does not matter where its chunks end.
        self._random = self._random or np.random.default_rng([self.seed, 0, design.rows[0]])
        if design.counts is None:
            rows = np.flatnonzero(self._random.random(len(chances)) < chances)
        else:
            times = self._random.binomial(design.counts, np.minimum(chances, 1))
            rows = np.arange(len(times)).repeat(times)
            self.is_counted = True
        self.designs.append(chunk.take(rows, None).design)
        self.extremes += [design.x.min(axis=0), design.x.max(axis=0)]

    def merge(self, other: Self) -> None:
        self.designs += other.designs
        self.extremes += other.extremes
        self.is_counted |= other.is_counted

    def design(self) -> Design:
        """The cases that were drawn. Predictors that seem to hold a missing code are refused."""
        design, extremes = stack(self.designs), np.array(self.extremes)
        for term in design.spec.terms:
            node = term.factors[0].expression
            if len(term.factors) == 1 and node.kind == "column" and not term.categorical:
                values = np.concatenate([design.x[:, term.start], extremes[:, term.start]])
                check_quantity(pl.Series(node.word, values), design.spec.missing)
        if self.is_counted and self.cluster_chances:
            # The test would take a row's copies, side by side in a cluster, for serial correlation.
            return design.take(np.random.default_rng(self.seed).permutation(len(design.x)))
        return design
