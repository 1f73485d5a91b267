"""The predictions behind a confusion table, and the sampling error of figures made from them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from unioda import _core
from unioda.arrays import Codes, Flags, Floats, Ints
from unioda.classify.objectives import Objective, Tables
from unioda.classify.rule import Rule
from unioda.data.provenance import Origin
from unioda.data.units import Units


class Means(NamedTuple):
    """Weighted means with their sampling errors. Each field is one number, or an array with a
    number for each group."""

    estimate: Any
    variance: Any
    critical: Any
    """How many standard errors a 95% interval extends to each side."""
    cases: Any
    units: Any
    """Kish's effective number of sampling units."""

    @property
    def margin(self) -> Any:
        """Half the width of the 95% interval."""
        return self.critical * np.sqrt(self.variance)


@dataclass(frozen=True, eq=False)
class Predictions:
    """Actual and predicted levels, with the sampling design of their rows.

    There is one entry for each prediction, so under repeated folds a row has several entries.
    """

    actual: Codes
    predicted: Codes
    units: Units
    scores: Floats | None = None
    index: Ints | None = None
    """For each prediction, the position of its row in `units`. None if there is exactly one
    prediction for each row, in order."""
    cases: Floats | None = None
    """How many cases each prediction stands for. If None, it stands for all the cases that its row
    counts."""
    repeats: float = 1
    """How often each case was predicted."""
    rule: Rule | None = None
    """The rule that cuts `scores`."""
    widening: float = 1.0
    """The factor by which every confidence interval from these predictions is widened."""
    chances: Floats | None = None
    """The predicted probabilities, with a row for each prediction and a column for each level. If
    they are given, and the rule's levels do not run one way, `scores` must rise with the levels."""
    stratum_sizes: Floats | None = None
    """If the rows are a subpopulation of a stratified sample, the number of sampling units that
    each stratum has in the whole sample."""
    origin: Origin | None = None
    """Where the rows stood in the user's data, if they are not the training rows."""

    @property
    def weights(self) -> Floats | None:
        """The sampling weight behind each prediction, or None if the rows have no weights."""
        weights: Floats | None = self._by_entry(self.units.weights)
        return weights

    @cached_property
    def masses(self) -> Floats:
        """The amount that each prediction adds to the confusion table: its cases times its weight,
        divided by the number of repeats."""
        return (
            self._cases_per_round if self.weights is None else self._cases_per_round * self.weights
        )

    @cached_property
    def collapsed(self) -> "Predictions":
        """These predictions merged into one entry for each cell of the confusion table, without
        scores, which makes their intervals quick to compute. With weights, clusters, strata or
        repeats they are left as they are."""
        if self.units.weights is not None or self.units.is_complex or self.repeats > 1:
            return self
        size = int(self.predicted.max()) + 1
        cases = _sums(self.actual.astype(np.intp) * size + self.predicted, self._cases)
        cells = np.flatnonzero(cases)
        actual, predicted = (codes.astype(np.uint16) for codes in np.divmod(cells, size))
        return Predictions(actual, predicted, Units(), cases=cases[cells], widening=self.widening)

    @cached_property
    def first_round(self) -> "Predictions":
        """These predictions, with only the first one for each row. Repeating the cross-validation
        adds no cases, so an interval takes its sampling error from one repeat."""
        if self.repeats == 1 or self.index is None:
            return self
        rows, first = np.unique(self.index, return_index=True)
        return replace(
            self,
            actual=self.actual[first],
            predicted=self.predicted[first],
            scores=None if self.scores is None else self.scores[first],
            chances=None if self.chances is None else self.chances[first],
            index=rows,
            cases=self._cases[first],
            repeats=1,
        )

    def tables(self, values: Any, size: int = 0) -> Tables:
        """Returns the predictions' confusion tables, one of weights and one of cases. `values` has
        the number that stands for each level. There are `size` levels, or by default as many as
        there are `values`."""
        size = size or len(values)
        cells = self.actual.astype(np.intp) * size + self.predicted
        is_counted = self.cases is not None or self.units.counts is not None
        cases = _sums(cells, self._cases if is_counted else None, size**2) / self.repeats
        weights = cases if self.units.weights is None else _sums(cells, self.masses, size**2)
        return Tables(weights.reshape(size, size), cases.reshape(size, size), values)

    def means(
        self, values: Floats | Flags, groups: Any = None, size: int = 0
    ) -> tuple[Means, Means]:
        """Returns the weighted mean of `values` in each group of predictions, and the sum of those
        means, both with their sampling errors.

        `groups` has the number of each prediction's group, and by default all are in one. ESS comes
        from such a sum, with a group for each level. There are `size` groups, or by default as many
        as `groups` numbers.
        """
        groups = np.zeros(len(values), np.uint32) if groups is None else groups
        columns = self.for_core(values, groups)
        figures = _core.group_means(columns, size or int(groups.max()) + 1).reshape(-1, 5)
        figures[:, Means._fields.index("critical")] *= self.widening
        return Means(*figures[:-1].T), Means(*figures[-1].tolist())

    def for_core(self, values: Floats | Flags, groups: Any) -> tuple[Any, ...]:
        """Returns a value and a group for each prediction, with the sampling design, in the form
        that the Rust core takes."""
        clusters = self._by_entry(self.units.cluster_numbers)
        recurs = clusters is None and self.index is not None and self.repeats != 1
        return (
            np.ascontiguousarray(values, np.float64),
            np.ascontiguousarray(groups, np.uint32),
            self._cases_per_round,
            self.weights,
            np.asarray(self.index, np.uint32) if recurs else clusters,
            self._by_entry(self.units.stratum_numbers),
            clusters is not None,
            self.stratum_sizes,
        )

    def margin_of(self, objective: Objective, sides: list[tuple[Codes, Tables]]) -> float:
        """Returns half the width of the 95% interval of an objective's measure, by linearisation.

        Each item of `sides` is one rule's predicted level for every entry, with the confusion table
        of those predictions. With two items, the interval is that of the difference between the two
        rules.
        """
        first, *others = (
            objective.slopes(tables, objective.gains)[self.actual, predicted]
            for predicted, tables in sides
        )
        values = first - sum(others)
        design = self
        if objective.weighs_outcomes and self.units.weights is not None:
            values = values * self._by_entry(self.units.weights)
            design = replace(self, units=replace(self.units, weights=None))
        return float(design.means(values, self.actual if objective.by_level else None)[1].margin)

    def shares(self, hits: Flags, groups: Any, size: int) -> Floats:
        """Returns a row for each of `size` groups, with the weighted share of the group's
        predictions that are flagged in `hits`, and the 95% limits of that share.

        The limits are Wilson's, on the group's effective number of cases. An empty group has NaN.
        """
        means = self.means(hits, groups, size)[0]
        return wilson(np.clip(means.estimate, 0, 1), self._effective_cases(means), means.critical)

    def table_shares(self, tables: Tables, hits: Flags, groups: Any, size: int) -> Floats:
        """Returns a row for each of `size` groups of cells in a confusion table, with the share of
        the group's weight that lies in the cells flagged in `hits`, and the 95% limits of that
        share. `groups` has the number of each cell's group.

        The shares are those of `tables`, which may have been corrected for optimism. The entries
        only say how much the sampling design lowers each group's effective number of cases.
        """
        hits, groups = np.broadcast_arrays(hits, groups, tables.weights)[:2]
        cell = self.actual, self.predicted
        means = self.means(hits[cell], groups[cell], size)[0]
        hit_weights, weights, cases = (
            _sums(groups.ravel(), table.ravel(), size)
            for table in (tables.weights * hits, tables.weights, tables.cases)
        )
        with np.errstate(all="ignore"):
            efficiency = np.nan_to_num(self._effective_cases(means) / means.cases, nan=1)
            return wilson(hit_weights / weights, cases * efficiency, means.critical)

    def _effective_cases(self, shares: Means) -> Any:
        """Returns the effective sample size of each estimated proportion: how many independent
        cases of equal weight would estimate it as precisely."""
        if self.units.weights is None and self.units.clusters is None:
            return shares.cases
        binomial = shares.estimate * (1 - shares.estimate)
        with np.errstate(all="ignore"):
            # A share of 0 or 1 shows no spread, so each unit then counts as a single case.
            seen = np.where(binomial > 1e-12, binomial / shares.variance, shares.units)
        return np.fmin(shares.cases, seen)

    def _by_entry(self, by_row: Any) -> Any:
        if by_row is None:
            return None
        return np.ascontiguousarray(by_row if self.index is None else by_row[self.index])

    @cached_property
    def _cases_per_round(self) -> Floats:
        return self._cases if self.repeats == 1 else self._cases / self.repeats

    @cached_property
    def _cases(self) -> Floats:
        if self.cases is not None:
            return self.cases
        counts = self._by_entry(self.units.counts)
        return np.ones(len(self.actual)) if counts is None else counts * 1.0


def _sums(labels: Any, amounts: Any, size: int = 0) -> Floats:
    return np.asarray(np.bincount(labels, amounts, size), np.float64)


@np.errstate(all="ignore")
def wilson(shares: Any, cases: Any, critical: Any) -> Floats:
    """Computes Wilson's score interval for proportions (`shares`) seen among so many `cases`. The
    last axis of the result holds the proportion, its lower limit and its upper limit."""
    shrinkage = critical**2 / cases
    margin = np.sqrt(shrinkage * (shares * (1 - shares) + shrinkage / 4))
    lower, upper = ((shares + shrinkage / 2 + side * margin) / (1 + shrinkage) for side in (-1, 1))
    return np.stack([shares, np.clip(lower, 0, shares), np.clip(upper, shares, 1)], axis=-1)
