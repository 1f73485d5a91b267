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
    """The numbers below `count` in a random order."""
    return np.random.default_rng(seed).permutation(count)


def subsample(count: int, most: int) -> Ints:
    """Up to `most` of the numbers below `count`, chosen at random but alike on every call."""
    return np.random.default_rng(0).choice(count, min(count, most), replace=False)


def shuffled_rows(x: Floats, training: Training, seed: int) -> Ints:
    """The training rows in a random order that depends on their values and not on their places."""
    rows = np.flatnonzero(training.cases)
    keys = [training.clusters, training.cases, training.weights, training.classes, *x.T]
    rows = rows[np.lexsort([key[rows] for key in keys if key is not None])]
    return rows[permutation(len(rows), seed)]


def deal_folds(training: Training, rows: Ints, folds: int, seed: int) -> Ints:
    """The fold of each of these shuffled rows.

    Whole clusters are dealt out if there are several, and otherwise the rows of each class in turn.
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
        """For each part, how many cases of each row it holds.

        The `edges` rise from 0 to at most 1, and each gap between them is one part's share.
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
    """Each row's rank in an order that depends only on the rows' values."""
    design = sample.design
    x = design.x if sample.candidates is None else sample.candidates
    # One arbitrary combination of the columns tells rows apart, and is far quicker to sort.
    combination = x @ np.random.default_rng(0).random(x.shape[1])
    keys = [combination, design.weights, design.counts, design.units.stratum_numbers, sample.y]
    order = np.lexsort([key for key in keys if key is not None])
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order))
    return ranks
