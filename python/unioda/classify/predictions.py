"""The predictions behind a confusion table, and the sampling error of figures made from them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from unioda import _core
from unioda.arrays import Codes, Flags, Floats, Ints
from unioda.classify.objectives import Tables
from unioda.classify.rule import Rule
from unioda.data.units import Units
from unioda.regression.linear import Z_95


class Spread(NamedTuple):
    """An estimate with its standard error."""

    estimate: float
    std_error: float
    critical: float
    """How many standard errors a 95% interval reaches to each side."""


class _Parts(NamedTuple):
    """What each sampling unit adds to the weighted mean of each group in which it has entries."""

    unit: Ints
    group: Ints
    share: Floats
    """Its part of the group's weight."""
    residual: Floats


@dataclass(frozen=True, eq=False)
class Predictions:
    """One entry for each prediction. Under folds and repeats, a row has several entries.

    Errors are linearised, with the cluster or else the case as the sampling unit. Bell and
    McCaffrey's correction keeps them honest where a few units carry much of the weight.
    """

    actual: Codes
    predicted: Codes
    units: Units
    scores: Floats | None = None
    index: Ints | None = None
    """Each entry's row of `units`. None if there is one entry for each row."""
    cases: Floats | None = None
    """How many cases each entry stands for. By default, the count of its row."""
    repeats: float = 1
    rule: Rule | None = None
    """The rule that cuts `scores`."""
    widening: float = 1.0
    """A factor on the critical value of every interval."""

    @cached_property
    def masses(self) -> Floats:
        """What each entry adds to the confusion table."""
        masses: Floats = self._cases * self._weights / self.repeats
        return masses

    @property
    def cases_by_level(self) -> Floats:
        return np.bincount(self.actual, self._cases) / self.repeats

    @cached_property
    def collapsed(self) -> "Predictions":
        """Without scores, and with one entry for each cell of the table if the design allows it."""
        if self.units.weights is not None or self.units.is_complex or self.repeats > 1:
            return self
        size = int(self.predicted.max()) + 1
        cases = _sums(self.actual.astype(np.intp) * size + self.predicted, self._cases)
        cells = np.flatnonzero(cases)
        actual, predicted = (codes.astype(np.uint16) for codes in np.divmod(cells, size))
        return Predictions(actual, predicted, Units(), cases=cases[cells], widening=self.widening)

    @cached_property
    def first_round(self) -> "Predictions":
        """The first prediction of each row. Repeated folds add no cases, so an interval takes its
        sampling error from one round of them."""
        if self.repeats == 1 or self.index is None:
            return self
        rows, first = np.unique(self.index, return_index=True)
        return replace(
            self,
            actual=self.actual[first],
            predicted=self.predicted[first],
            scores=None if self.scores is None else self.scores[first],
            index=rows,
            cases=self._cases[first],
            repeats=1,
        )

    def tables(self, values: Any, size: int = 0) -> Tables:
        """The confusion table over `size` levels, or over as many as have `values`."""
        size = size or len(values)
        cells = self.actual.astype(np.intp) * size + self.predicted
        is_counted = self.cases is not None or self.units.counts is not None
        cases = _sums(cells, self._cases if is_counted else None, size**2) / self.repeats
        weights = cases if self.units.weights is None else _sums(cells, self.masses, size**2)
        return Tables(weights.reshape(size, size), cases.reshape(size, size), values)

    def joint_reach(self, hits: Flags, groups: Any) -> tuple[float, float]:
        """The reach of the interval for the sum of the groups' shares, and what it would be if
        their own intervals were added in squares."""
        size = int(groups.max()) + 1
        variances, criticals = self._errors(self._parts(hits, groups, size)[1], size)
        apart, joint = np.sqrt(variances @ criticals**2), self.total(hits, groups)
        return joint.critical * joint.std_error, float(apart)

    def total(self, values: Floats | Flags, groups: Any = None) -> Spread:
        """The sum, over groups of entries, of each group's weighted mean of `values`.

        ESS has a group for each level, and accuracy has one in all, which is the default.
        """
        groups = np.zeros(len(values), np.int64) if groups is None else groups
        means, parts = self._parts(values, groups, int(groups.max()) + 1)
        units = np.arange(len(self._copies))
        residuals = _sums(parts.unit, parts.residual, len(units))
        shares = _sums(parts.unit, parts.share, len(units))
        variances, criticals = self._errors(_Parts(units, 0 * units, shares, residuals), 1)
        return Spread(float(np.nansum(means)), float(np.sqrt(variances[0])), float(criticals[0]))

    def shares(self, hits: Flags, groups: Any, size: int) -> Floats:
        """A row for each of `size` groups: its weighted share of `hits`, and that share's limits.

        The limits are Wilson's, on the group's effective number of cases. An empty group has NaN.
        """
        shares, effective, criticals = self._effective_cases(hits, groups, size)
        return np.column_stack([shares, *_wilson(shares, effective, criticals)])

    def table_shares(self, tables: Tables, hits: Flags, groups: Any, size: int) -> Floats:
        """Like `shares`, where `hits` and `groups` describe the cells of a confusion table.

        The shares are those of `tables`, which may have been corrected for optimism. The entries
        only say how much the sampling design lowers each group's effective number of cases.
        """
        hits, groups = np.broadcast_arrays(hits, groups, tables.weights)[:2]
        cell = self.actual, self.predicted
        _, effective, criticals = self._effective_cases(hits[cell], groups[cell], size)
        hit_weights, weights, cases = (
            _sums(groups.ravel(), table.ravel(), size)
            for table in (tables.weights * hits, tables.weights, tables.cases)
        )
        with np.errstate(all="ignore"):
            efficiency = effective * self.repeats / _sums(groups[cell], self._cases, size)
            shares = hit_weights / weights
        limits = _wilson(shares, cases * np.nan_to_num(efficiency, nan=1), criticals)
        return np.column_stack([shares, *limits])

    def _effective_cases(self, hits: Flags, groups: Any, size: int) -> tuple[Floats, ...]:
        """Each group's share of `hits`, the number of independent cases of equal weight that would
        give it as precisely, and the critical value of its interval."""
        shares, parts = self._parts(hits, groups, size)
        shares = np.clip(shares, 0, 1)
        variances, criticals = self._errors(parts, size)
        effective = _sums(groups, self._cases, size) / self.repeats
        if self.units.weights is not None or self.units.clusters is not None:
            with np.errstate(all="ignore"):
                # A share of 0 or 1 shows no spread, so each unit then counts as a single case.
                units = 1 / _sums(parts.group, self._copies[parts.unit] * parts.share**2, size)
                binomial = shares * (1 - shares)
                seen = np.where(binomial > 1e-12, binomial / variances, units)
            effective = np.fmin(effective, seen)
        return shares, effective, criticals

    def _of_entries(self, by_row: Any) -> Any:
        return by_row if self.index is None else by_row[self.index]

    @cached_property
    def _weights(self) -> Floats:
        weights = self.units.weights
        return np.ones(len(self.actual)) if weights is None else self._of_entries(weights)

    @cached_property
    def _cases(self) -> Floats:
        if self.cases is not None:
            return self.cases
        counts = self.units.counts
        return np.ones(len(self.actual)) if counts is None else self._of_entries(counts * 1.0)

    @cached_property
    def _unit(self) -> Ints:
        """Each entry's sampling unit, numbered without gaps."""
        clusters = self.units.cluster_numbers
        if clusters is None and (self.repeats == 1 or self.index is None):
            return np.arange(len(self.actual))
        labels: Any = self.index if clusters is None else self._of_entries(clusters)
        numbers: Ints = (np.cumsum(np.bincount(labels) > 0) - 1)[labels]
        return numbers

    @cached_property
    def _copies(self) -> Floats:
        """How many identical units each one stands for."""
        if self.units.clusters is None and self.repeats == 1:
            return self._cases
        cases: Floats = _sums(self._unit, self._cases) / self.repeats
        return cases if self.units.clusters is None else np.ones(len(cases))

    @cached_property
    def _stratum(self) -> Ints:
        """Each unit's stratum."""
        strata = np.zeros(len(self._copies), np.int64)
        if self.units.stratum_numbers is not None:
            strata[self._unit] = self._of_entries(self.units.stratum_numbers)
        return strata

    def _parts(self, values: Floats | Flags, groups: Any, size: int) -> tuple[Floats, _Parts]:
        totals = _sums(groups, self.masses, size)
        share = self.masses / totals[groups]
        means = np.where(totals > 0, _sums(groups, share * values, size), np.nan)
        residual = share * (values - means[groups])
        unit, group = self._unit, groups
        if len(self._copies) < len(unit):
            keys, part = np.unique(unit * size + groups, return_inverse=True)
            unit, group = np.divmod(keys, size)
            share, residual = _sums(part, share), _sums(part, residual)
        copies = self._copies[unit]
        share, residual = share / copies, residual / copies
        # A unit that is alone in its group shows no spread, so it gets the most that a share has.
        alone = share > 1 - 1e-9
        residual = np.where(alone, 0.5, residual / np.sqrt(np.where(alone, 1, 1 - share)))
        return means, _Parts(unit, group, share, residual)

    def _errors(self, parts: _Parts, size: int) -> tuple[Floats, Floats]:
        """Each group's variance, and the critical value of its interval."""
        copies, members = self._copies[parts.unit], _sums(self._stratum, self._copies)
        squares = copies * parts.residual**2
        if len(members) == 1:
            variances = _sums(parts.group, squares, size)
        else:
            keys, cell = np.unique(
                self._stratum[parts.unit] * size + parts.group, return_inverse=True
            )
            within, sums = members[keys // size], _sums(cell, copies * parts.residual)
            # A stratum's only unit is compared with the mean of all the units, which is zero.
            squares = _sums(cell, squares) - (within > 1) * sums**2 / within
            scaled = np.maximum(squares, 0) * within / np.maximum(within - 1, 1)
            variances = _sums(keys % size, scaled, size) * (1 - 1 / members.sum())
        criticals = np.full(size, Z_95)
        if self.units.weights is not None or self.units.clusters is not None:
            # Satterthwaite's degrees of freedom: units count for less as their shares differ.
            load = parts.share ** (2 if self.units.clusters is None else 1.25)
            with np.errstate(all="ignore"):
                even = _sums(parts.group, copies * load, size) ** 2
                even /= _sums(parts.group, copies * load**2, size)
            free = np.maximum(members - 1, members > 0).sum() / members.sum()
            degrees = np.fmax(np.fmin(even - 1, even * free), 1)
            criticals = np.array([_core.t_critical(0.05, df) for df in degrees.tolist()])
        return variances, self.widening * criticals


def _sums(labels: Any, amounts: Any, size: int = 0) -> Floats:
    return np.asarray(np.bincount(labels, amounts, size), np.float64)


@np.errstate(all="ignore")
def _wilson(shares: Floats, cases: Floats, criticals: Floats) -> tuple[Floats, Floats]:
    pull = criticals**2 / cases
    reach = np.sqrt(pull * (shares * (1 - shares) + pull / 4))
    lower, upper = ((shares + pull / 2 + sign * reach) / (1 + pull) for sign in (-1, 1))
    return np.clip(lower, 0, shares), np.clip(upper, shares, 1)
