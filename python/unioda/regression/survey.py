"""The clusters and strata of a sample that may come in chunks, and the variance of totals under
that design. A sampling unit is a cluster, or a case where there are no clusters."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self

import numpy as np
import polars as pl

from unioda.arrays import Flags, Floats, Numbers
from unioda.data.design import Design
from unioda.data.units import Units
from unioda.errors import InputError

if TYPE_CHECKING:
    pass


def _labels(units: Units) -> pl.DataFrame:
    """Each row's stratum and cluster, with a column for whichever of the two the design has."""
    given = {"strata": units.strata, "clusters": units.clusters}
    return pl.DataFrame({name: labels for name, labels in given.items() if labels is not None})


def _summed(tallies: Sequence[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(tallies).group_by(pl.exclude("cases", "sampled")).sum()


def tally(units: Units) -> pl.DataFrame:
    """Returns a frame with the number of cases in each cluster, or in each stratum if there are no
    clusters.

    The column `cases` counts those that the fit uses, and `sampled` includes the dropped ones too.
    """
    parts = []
    for part in units, units.left_out:
        if part is not None:
            labels = _labels(part)
            sampled = np.ones(labels.height, np.int64) if part.counts is None else part.counts
            cases = sampled if part is units else np.zeros_like(sampled)
            parts.append(labels.with_columns(cases=cases, sampled=sampled))
    return _summed(parts)


def subpopulation(units: Units, whole: pl.DataFrame) -> Units:
    """Returns the sampling design `units` of some rows, with the rest of a larger sample recorded
    in its field `left_out`. `whole` is the larger sample's count of cases, as `tally` gives it.

    How many of a stratum's clusters or cases fall in a subpopulation is itself a matter of chance.
    So those outside the subpopulation stay in the design, as if their weights were zero.
    """
    inside = tally(replace(units, left_out=None)).with_columns(-pl.col("sampled"))
    outside = _summed([whole, inside]).filter(pl.col("sampled") > 0)
    clusters, strata = (outside.get_column(name, default=None) for name in ("clusters", "strata"))
    return replace(units, left_out=Units(None, outside["sampled"].to_numpy(), clusters, strata))


def take_subpopulation(design: Design, used: Flags) -> Design:
    """Returns the design of the rows that `used` flags. The clusters and strata of the other rows
    stay on record, so that standard errors still allow for the whole sampling design."""
    part = design.take(used)
    if not design.units.is_complex:
        return part
    return replace(part, units=subpopulation(part.units, tally(design.units)))


class Survey:
    """The clusters and strata of a whole sample, with the number of cases in each. A survey is
    built from the counts that `tally` makes of each chunk of rows.

    A group is a cluster, or a stratum if there are no clusters. Groups are numbered in the order of
    their labels, so that the order of the rows changes nothing.
    """

    def __init__(self, tallies: Sequence[pl.DataFrame]) -> None:
        self.groups = groups = _summed(tallies).sort(pl.exclude("cases", "sampled"))
        self.cases: Floats = groups["cases"].to_numpy().astype(np.float64)
        """The number of cases that the fit uses in each group."""
        self.stratum_numbers: Numbers = np.zeros(groups.height, np.uint32)
        """The stratum of each group."""
        if "strata" in groups:
            self.stratum_numbers[:] = groups["strata"].rle_id().to_numpy()
        is_used = np.bincount(self.stratum_numbers, self.cases) > 0
        self.strata = int(is_used.sum()) if "strata" in groups else None
        self.clusters = int(np.count_nonzero(self.cases)) if "clusters" in groups else None
        sampled = None if self.clusters else groups["sampled"].to_numpy()
        self.sizes: Floats = np.bincount(self.stratum_numbers, sampled).astype(np.float64)
        """The number of sampling units (clusters, or else cases) in each stratum. As in R, a unit
        with no usable row counts too."""
        self.lonely = int(np.sum((self.sizes == 1) & is_used))
        """The number of strata in use that have a single sampling unit."""
        units = self.clusters or int(self.cases.sum())
        self.df = units - (self.strata or 1)
        """The design's degrees of freedom, which are its sampling units less its strata."""
        self.df_share = self.df / max(units - 1, 1)
        """The share of the sample's degrees of freedom that is left once each stratum's mean has
        taken one. The share is 1 without strata."""
        self._latest: tuple[Units, Numbers] | None = None

    def numbers(self, units: Units) -> Numbers:
        """Returns, for each row of a chunk, the position in `groups` of the row's cluster, or of
        its stratum if there are no clusters.

        The latest answer is kept, because a selection asks about the same rows many times.
        """
        if self._latest is None or self._latest[0] is not units:
            labels = _labels(units)
            known = self.groups.select(labels.columns).with_row_index()
            numbers = labels.join(known, labels.columns, "left", maintain_order="left")["index"]
            if numbers.has_nulls():
                raise InputError("The clusters or strata changed while the data was being read.")
            self._latest = units, numbers.to_numpy().astype(np.uint32)
        return self._latest[1]

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_latest": None}


class StratifiedSums:
    """Accumulates the sampling covariance of a vector of totals, in a design whose sampling units
    (clusters, or else cases) are drawn with replacement within strata.

    If `survey` is None there is one stratum, which holds `sampled` cases. A stratum with a single
    unit cannot show a variance. That unit is measured from the mean of the whole sample, which is
    zero, as under `survey.lonely.psu = "adjust"` in R.
    """

    def __init__(self, survey: Survey | None, width: int, sampled: int = 0) -> None:
        self._survey = survey
        self._sizes = survey.sizes if survey else np.array([float(sampled)])
        self._products = np.zeros((width, width))
        self._totals = np.zeros((width, len(self._sizes)))

    def add(self, values: Floats, units: Units | None, counts: Floats | None = None) -> None:
        """Adds the contributions of some sampling units to the running sums.

        `values` has a row for each cluster or, without clusters, for each row of `units`. A row
        stands for one sampling unit, or for as many equal ones as its entry in `counts`.
        """
        strata: Numbers = np.zeros(len(values), np.uint32)
        if survey := self._survey:
            strata = (
                survey.numbers(units) if units and not survey.clusters else survey.stratum_numbers
            )
        counted = values.T if counts is None else values.T * counts
        factors = self._sizes / np.maximum(self._sizes - 1, 1)
        self._products += (counted * factors[strata]) @ values
        for total, column in zip(self._totals, counted, strict=True):
            total += np.bincount(strata, column, len(total))

    def merge(self, part: Self) -> None:
        self._products += part._products
        self._totals += part._totals

    def covariance(self) -> Floats:
        shares = (self._sizes > 1) / np.maximum(self._sizes - 1, 1)
        return np.asarray(self._products - (self._totals * shares) @ self._totals.T)


def by_unit(values: Floats, design: Design, survey: Survey | None) -> tuple[Floats, Floats]:
    """Totals per-case values within each sampling unit, which is a cluster or else a single case.

    Row i of `values` holds the values of one case in row i of the design. The first result has a
    row of totals for each cluster, or is `values` unchanged if there are no clusters. The second
    says how many sampling units each of those rows stands for.
    """
    cases = np.ones(len(values)) if design.counts is None else design.counts.astype(np.float64)
    if not (survey and survey.clusters):
        return values, cases
    numbers = survey.numbers(design.units)
    totals = [np.bincount(numbers, cases * column, len(survey.cases)) for column in values.T]
    return np.column_stack(totals), np.ones(len(survey.cases))


def total_covariance(values: Floats, design: Design, survey: Survey | None) -> Floats:
    """The covariance, under the sampling design, of the total of `values` over all the cases."""
    totals, counts = by_unit(values, design, survey)
    sums = StratifiedSums(survey, totals.shape[1], design.n + design.dropped)
    sums.add(totals, design.units, counts)
    return sums.covariance()
