"""A screen's outcome, in the rows that have one."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from unioda.analyses.attribute import complete, read_samples
from unioda.arrays import Floats, Ints
from unioda.classify.search import Rows
from unioda.data.cases import check_amounts
from unioda.data.columns import Missing
from unioda.data.frames import as_series, check_lengths
from unioda.data.levels import Outcome, encode_outcome
from unioda.data.provenance import Provenance
from unioda.data.units import Sampling


@dataclass(frozen=True, eq=False)
class Target:
    outcome: Outcome
    rows: Rows
    samples: int
    provenance: Provenance
    numbers: Ints
    """For each row of the data, its place among those rows, or -1."""
    cases: Floats
    """For each row of the data, the cases that are lost if it is dropped."""

    @classmethod
    def of(
        cls,
        frame: pl.DataFrame,
        roles: dict[str, Any],
        missing: Missing,
        sampling: Sampling,
        levels: Any,
        ordered: bool,
    ) -> Self:
        """`roles` are the outcome and any samples."""
        if not isinstance(roles["outcome"], str):
            check_lengths([frame.to_series(), as_series(roles["outcome"], "outcome")])
        (classes, *grouping), cases = complete(roles, frame, missing, sampling)
        outcome = encode_outcome(classes, levels, ordered=ordered)
        names, samples = read_samples(grouping[0], outcome) if grouping else ([""], None)
        rows = Rows.of(np.zeros(len(classes)), outcome.codes, cases.units, samples)
        numbers = np.full(frame.height, -1)
        numbers[slice(None) if cases.rows is None else cases.rows] = np.arange(len(classes))
        weights = check_amounts("weights", sampling.weights, frame, frame.height, missing).values
        counts = check_amounts("counts", sampling.counts, frame, frame.height, missing).values
        at_stake = np.ones(frame.height) if counts is None else np.nan_to_num(counts, nan=1)
        at_stake = at_stake if weights is None else at_stake * (weights != 0)
        return cls(outcome.take(slice(0)), rows, len(names), cases.provenance, numbers, at_stake)

    def within(self, group: Ints) -> tuple[Rows, Ints]:
        """The group's rows that have an outcome, and their places in the data."""
        places = group[self.numbers[group] >= 0]
        own = self.numbers[places]
        return self.rows.take(own, self.rows.units.take(own)), places
