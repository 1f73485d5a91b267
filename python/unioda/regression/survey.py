"""The clusters and strata of a sample that may come in chunks, and the variance of its totals."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from unioda.arrays import Flags, Floats, Numbers
from unioda.data.design import Design
from unioda.data.units import Units
from unioda.errors import InputError

_KEYS = ("strata", "clusters")


def _labels(units: Units) -> pl.DataFrame:
    given = {name: getattr(units, name) for name in _KEYS}
    return pl.DataFrame({name: labels for name, labels in given.items() if labels is not None})


def _summed(tallies: Sequence[pl.DataFrame]) -> pl.DataFrame:
    keys = [name for name in _KEYS if name in tallies[0].columns]
    return pl.concat(tallies).group_by(keys).sum()


def tally(units: Units) -> pl.DataFrame:
    """For each cluster, or stratum without clusters, the `cases` used and those `sampled`."""
    parts = []
    for part, used in (units, 1), (units.left_out, 0):
        if part is not None:
            labels = _labels(part)
            counts = np.ones(labels.height, np.int64) if part.counts is None else part.counts
            parts.append(labels.with_columns(cases=counts * used, sampled=counts))
    return _summed(parts)


def subpopulation(units: Units, whole: pl.DataFrame) -> Units:
    """The design of some rows as part of a larger sample, of which `whole` is the `tally`.

    How many of a stratum's units fall in a subpopulation is itself a matter of chance. So the units
    outside it stay in the design, as if their weights were zero.
    """
    inside = tally(replace(units, left_out=None)).with_columns(-pl.col("sampled"))
    outside = _summed([whole, inside]).filter(pl.col("sampled") > 0)
    clusters, strata = (outside.get_column(name, default=None) for name in ("clusters", "strata"))
    return replace(units, left_out=Units(None, outside["sampled"].to_numpy(), clusters, strata))


def take_subpopulation(design: Design, used: Flags) -> Design:
    """Some rows of a design, whose errors still allow for the clusters and strata of all."""
    part = design.take(used)
    if not design.units.is_complex:
        return part
    return replace(part, units=subpopulation(part.units, tally(design.units)))


@dataclass(frozen=True, eq=False)
class Survey:
    """A complex sample. Its sampling units are the clusters, or without any the cases."""

    groups: pl.DataFrame
    """The `tally` of all the chunks, in the order of the labels."""
    _latest: list[tuple[Units, Numbers]] = field(default_factory=list)

    @classmethod
    def of(cls, tallies: Sequence[pl.DataFrame]) -> Self:
        groups = _summed(tallies)
        return cls(groups.sort(groups.columns[:-2]))

    @cached_property
    def cases(self) -> Floats:
        return self.groups["cases"].to_numpy().astype(np.float64)

    @cached_property
    def stratum_numbers(self) -> Numbers:
        """The stratum of each group."""
        if "strata" not in self.groups.columns:
            return np.zeros(self.groups.height, np.uint32)
        return self.groups["strata"].rle_id().to_numpy().astype(np.uint32)

    @cached_property
    def clusters(self) -> int | None:
        return int(np.count_nonzero(self.cases)) if "clusters" in self.groups.columns else None

    @cached_property
    def strata(self) -> int | None:
        used = np.count_nonzero(np.bincount(self.stratum_numbers, self.cases))
        return int(used) if "strata" in self.groups.columns else None

    @property
    def units(self) -> int:
        return self.clusters or int(self.cases.sum())

    @property
    def df(self) -> int:
        """The design's degrees of freedom."""
        return self.units - (self.strata or 1)

    @cached_property
    def sizes(self) -> Floats:
        """The units sampled in each stratum. As in R, that counts those with no usable row."""
        sampled = None if self.clusters else self.groups["sampled"].to_numpy()
        return np.bincount(self.stratum_numbers, sampled).astype(np.float64)

    @property
    def lonely(self) -> int:
        """How many strata in use have a single sampling unit."""
        return int(np.sum((self.sizes == 1) & (np.bincount(self.stratum_numbers, self.cases) > 0)))

    def numbers(self, units: Units) -> Numbers:
        """The group of each row of a chunk. A selection asks about the same rows many times."""
        if not self._latest or self._latest[0][0] is not units:
            labels = _labels(units)
            known = self.groups.select(labels.columns).with_row_index()
            found = labels.join(known, labels.columns, "left", maintain_order="left")["index"]
            if found.has_nulls():
                raise InputError("The clusters or strata changed while the data was being read.")
            self._latest[:] = [(units, found.to_numpy().astype(np.uint32))]
        return self._latest[0][1]

    def __getstate__(self) -> dict[str, object]:
        return {"groups": self.groups, "_latest": []}


class Stratified:
    """The covariance of a sum of scores, when units are drawn with replacement within strata.

    A stratum with one unit has no variance of its own. That unit is measured from the mean of all,
    which is zero, as under `survey.lonely.psu = "adjust"` in R.
    """

    def __init__(self, sizes: Floats, width: int) -> None:
        self._sizes, self._factors = sizes, sizes / np.maximum(sizes - 1, 1)
        self._products, self._totals = np.zeros((width, width)), np.zeros((width, len(sizes)))

    def add(self, scores: Floats, strata: Numbers, counts: Floats | None = None) -> None:
        """Each row of `scores` stands for one unit, or for `counts` of them."""
        counted = scores.T if counts is None else scores.T * counts
        self._products += (counted * self._factors[strata]) @ scores
        for total, values in zip(self._totals, counted, strict=True):
            total += np.bincount(strata, values, len(total))

    def merge(self, other: Self) -> None:
        self._products += other._products
        self._totals += other._totals

    def covariance(self) -> Floats:
        shares = (self._sizes > 1) / np.maximum(self._sizes - 1, 1)
        covariance: Floats = self._products - (self._totals * shares) @ self._totals.T
        return covariance
