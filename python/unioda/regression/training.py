"""The outcome of the training rows, in the form that the core's learners take."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from unioda.arrays import Codes, Floats, Numbers
from unioda.data.levels import Outcome
from unioda.data.units import Units


@dataclass(frozen=True, eq=False)
class Training:
    """What a learner may see of the outcome and of the sampling design.

    The core reads these fields by name. Each but `values` has an entry for every row.
    """

    classes: Codes
    values: Floats
    """The number that stands for each class in a regression."""
    weights: Floats
    cases: NDArray[np.uint64]
    """How many of the row's cases train. A held-out row has none."""
    clusters: Numbers | None = None

    @classmethod
    def of(cls, outcome: Outcome, units: Units) -> Self:
        """The training set that has every case of every row."""
        ones = np.ones(len(outcome.codes))
        weights = ones if units.weights is None else np.ascontiguousarray(units.weights)
        cases = (ones if units.counts is None else units.counts).astype(np.uint64)
        return cls(outcome.codes, outcome.values, weights, cases, units.cluster_numbers)

    @property
    def masses(self) -> Floats:
        """The total weight of each row's training cases."""
        return self.weights * self.cases
