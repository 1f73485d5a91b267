"""The outcome and sampling design of the training rows, in the form that the Rust core takes when
it fits a score such as the ordinal logit."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from unioda.arrays import Codes, Floats, Numbers
from unioda.data.levels import Outcome
from unioda.data.units import Units


@dataclass(frozen=True, eq=False)
class Training:
    """The outcome class, weight and cluster of each row, and how many of the row's cases a model
    may be trained on.

    The Rust core reads these fields by name. Each field but `values` has an entry for every row.
    """

    classes: Codes
    values: Floats
    """The number that stands for each class in a regression."""
    weights: Floats
    cases: NDArray[np.uint64]
    """For each row, the number of its cases that are used for training. A held-out row has 0."""
    clusters: Numbers | None = None

    @classmethod
    def of(cls, outcome: Outcome, units: Units) -> Self:
        """Builds the training set in which nothing is held out, so that every case of every row is
        used."""
        ones = np.ones(len(outcome.codes))
        weights = ones if units.weights is None else np.ascontiguousarray(units.weights)
        cases = (ones if units.counts is None else units.counts).astype(np.uint64)
        return cls(outcome.codes, outcome.values, weights, cases, units.cluster_numbers)

    @property
    def masses(self) -> Floats:
        """The total weight of each row's training cases."""
        return self.weights * self.cases
