"""The folds and subsamples that the regression layer draws with NumPy.

Permutations, validation folds and bootstrap samples of an analysis come from the core's `Scheme`.
The draws here serve work that runs in Python: a regression's stability, the inner folds of a
scikit-learn estimator, and the rows over which a plot averages.
"""

import math

import numpy as np

from unioda.arrays import Floats, Ints
from unioda.regression.linear import Sample
from unioda.regression.training import Training


def permutation(count: int, seed: int = 0) -> Ints:
    """Returns the integers from 0 to `count` - 1 in a random order that `seed` fixes."""
    return np.random.default_rng(seed).permutation(count)


def subsample(count: int, most: int) -> Ints:
    """Returns up to `most` distinct random positions from 0 to `count` - 1. The seed is fixed, so
    equal arguments always give the same positions."""
    return np.random.default_rng(0).choice(count, min(count, most), replace=False)


def shuffled_rows(x: Floats, training: Training, seed: int) -> Ints:
    """Returns the positions of the rows that have training cases, in a random order. The order
    depends on `seed` and the rows' values, and not on how the data happened to be sorted."""
    rows = np.flatnonzero(training.cases)
    keys = [training.clusters, training.cases, training.weights, training.classes, *x.T]
    rows = rows[np.lexsort([key[rows] for key in keys if key is not None])]
    return rows[permutation(len(rows), seed)]


def deal_folds(training: Training, rows: Ints, folds: int, seed: int) -> Ints:
    """Assigns each of the shuffled row positions `rows` to a cross-validation fold, and returns the
    fold numbers, from 0, in the same order.

    Whole clusters are assigned if there are several. Otherwise the rows of each outcome class go to
    the folds in turn, so that every fold has a similar mix of classes.
    """
    if training.clusters is not None:
        clusters, index = np.unique(training.clusters[rows], return_inverse=True)
        if len(clusters) > 1:
            return permutation(len(clusters), seed)[index] % folds
    return np.argsort(np.argsort(training.classes[rows], kind="stable")) % folds


class SampleSplitter:
    """Divides a regression's cases into random parts, whatever the order of its rows.

    Clusters stay whole, and each stratum is dealt evenly among the parts.
    """

    def __init__(self, sample: Sample, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self._units = units = sample.design.units
        self.cases = np.ones(len(sample.y), np.int64) if units.counts is None else units.counts
        """The number of cases in each row."""
        self._unit_numbers = (
            _ranks(sample) if units.cluster_numbers is None else units.cluster_numbers
        )

    def parts(self, edges: Floats) -> list[Ints]:
        """Splits the cases at random, and returns an array for each part that says how many cases
        of each row the part holds.

        The `edges` rise from 0 to at most 1. Each gap between two edges is one part's share of the
        cases, or of the clusters if there are any.
        """
        units = self._units
        numbers = self._unit_numbers
        if units.counts is not None and units.clusters is None:
            drawn = self._random.multinomial(self.cases[np.argsort(numbers)], [*np.diff(edges), 0])
            return list(drawn[numbers].T[:-1])
        count = int(numbers.max()) + 1
        strata = np.zeros(count)
        strata[numbers] = 0 if units.stratum_numbers is None else units.stratum_numbers
        # Multiples of the golden ratio put any run of units evenly between 0 and 1.
        spread = np.argsort(np.argsort(np.arange(count) * (math.sqrt(5) - 1) / 2 % 1))
        places = np.empty(count)
        places[np.lexsort((self._random.random(count), strata))] = (spread + 0.5) / count
        parts = np.searchsorted(edges, places[numbers]) - 1
        return [self.cases * (parts == part) for part in range(len(edges) - 1)]


def _ranks(sample: Sample) -> Ints:
    """Returns a distinct rank for each row of a sample, in an arbitrary order that depends only on
    the rows' values. Random splits use the ranks so that sorting the data changes nothing."""
    design = sample.design
    x = design.x if sample.candidates is None else sample.candidates
    # One arbitrary combination of the columns tells rows apart, and is far quicker to sort.
    combination = x @ np.random.default_rng(0).random(x.shape[1])
    keys = [combination, design.weights, design.counts, design.units.stratum_numbers, sample.y]
    order = np.lexsort([key for key in keys if key is not None])
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order))
    return ranks
