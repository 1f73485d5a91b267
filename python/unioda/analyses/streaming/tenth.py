"""Which cases are held out. Each part of the data can tell for its own rows, in every pass."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from unioda import _core
from unioda.analyses.streaming.census import Census, ClusterValues
from unioda.analyses.streaming.chunks import Chunk
from unioda.arrays import Ints
from unioda.classify.search import Rows
from unioda.resample.budget import FOLDS
from unioda.resample.learner import Splitting

BLOCKS = 2**12
"""The pattern of held-out cases repeats after this many runs of ten."""

HeldCases: TypeAlias = Callable[[Chunk], Ints]
"""Gives the held-out cases of each row, for the chunks of one part in turn."""


@dataclass(frozen=True, eq=False)
class LevelTenth:
    """One case of every ten in each level, so that even a rare level is on both sides."""

    held_below: Ints
    """For each place in the pattern, how many earlier places are held out."""
    starts: Ints
    """For each part and level, the place of its first case."""

    @classmethod
    def of(cls, sizes: Ints, seed: int) -> "LevelTenth":
        """`sizes` has the cases of each level, with a row for each part."""
        random, totals = np.random.default_rng([seed, 1]), sizes.sum(axis=0)
        # The last of each ten stays, so that a level of two cannot lose both.
        held = FOLDS * np.arange(BLOCKS) + random.integers(FOLDS - 1, size=BLOCKS)
        # A level too small to be sure of a held-out place starts just before one.
        near = random.choice(held[1:], len(totals)) - random.integers(np.clip(totals, 1, FOLDS))
        first = np.where(totals < 2 * FOLDS, near, random.integers(held[-1], size=len(totals)))
        first[totals == 1] = FOLDS - 1
        return cls(held.searchsorted(np.arange(FOLDS * BLOCKS)), first + sizes.cumsum(0) - sizes)

    def in_part(self, number: int) -> HeldCases:
        places = self.starts[number].copy()

        def held_cases(chunk: Chunk) -> Ints:
            counts, held = chunk.design.counts, np.empty(len(chunk.codes), np.int64)
            ends = np.bincount(chunk.codes, minlength=len(places)).cumsum()
            for level, rows in enumerate(np.split(chunk.codes.argsort(kind="stable"), ends[:-1])):
                steps = (
                    np.arange(len(rows) + 1) if counts is None else np.r_[0, counts[rows].cumsum()]
                )
                laps, within = np.divmod(places[level] + steps, FOLDS * BLOCKS)
                held[rows] = np.diff(laps * BLOCKS + self.held_below[within])
                places[level] += steps[-1]
            return held

        return held_cases


@dataclass(frozen=True, eq=False)
class ClusterTenth:
    """The clusters of one fold, chosen as they would be in memory."""

    is_held: ClusterValues

    def in_part(self, number: int) -> HeldCases:
        return self._held_cases

    def _held_cases(self, chunk: Chunk) -> Ints:
        units = chunk.design.units
        held: Ints = self.is_held.of_rows(units) * (1 if units.counts is None else units.counts)
        return held


Tenth: TypeAlias = LevelTenth | ClusterTenth


def choose_tenth(census: Census, seed: int, runner: _core.Runner) -> Tenth:
    clusters = census.cells.cluster_numbers
    if clusters is None:
        return LevelTenth.of(census.sizes, seed)
    is_held = np.zeros(int(clusters.max()) + 1, np.int64)
    scheme = _core.Scheme(
        runner, Rows.of(clusters.astype(np.float64), census.codes, census.cells), False
    )
    ((cells, _),) = scheme.folds(Splitting("split", min(FOLDS, len(is_held)), 1, seed))
    is_held[clusters[cells]] = 1
    return ClusterTenth(census.by_cluster(is_held))
