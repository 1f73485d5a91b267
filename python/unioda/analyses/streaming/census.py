"""The first look at a stream: how many cases each level has, in each part and each cluster."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from unioda.analyses.streaming.chunks import group_labels
from unioda.arrays import Codes, Ints
from unioda.data.cases import MAX_CASES
from unioda.data.design import Design
from unioda.data.levels import MAX_LEVELS, Outcome, encode_outcome
from unioda.data.units import Units
from unioda.errors import InputError


def count_cases(designs: Iterable[Design]) -> pl.DataFrame:
    """The `cases` and `rows` of each `level`, within each cluster if there are any."""
    tables = []
    for design in designs:
        groups = {} if design.units.clusters is None else group_labels(design.units)
        table = pl.DataFrame({"level": design.response, **groups})
        cases = pl.lit(1.0) if design.counts is None else pl.Series(design.counts, dtype=pl.Float64)
        tables.append(_summed([table.with_columns(cases=cases, rows=pl.lit(1.0))]))
        if tables[-1]["level"].n_unique() > MAX_LEVELS:
            encode_outcome(design.response)  # This refuses a continuous outcome at once.
    return _summed(tables)


def _summed(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """The sums are of whole numbers, so their order has no effect."""
    return pl.concat(tables).group_by(tables[0].columns[:-2]).sum()


@dataclass(frozen=True, eq=False)
class Census:
    outcome: Outcome
    """Without rows."""
    rows: int
    sizes: Ints
    """The cases of each level, with a row for each part."""
    codes: Codes
    """The level of each cell, which is a level within a cluster."""
    cells: Units

    @classmethod
    def of(cls, parts: Sequence[pl.DataFrame], name: str, levels: Any) -> Self:
        """From the `count_cases` of each part, and the outcome's name and declared levels."""
        table = _summed(parts)
        table = table.sort(table.columns[:-2])
        if not table.height:
            raise InputError("The data has no rows without a missing value.")
        if table["cases"].sum() > MAX_CASES:
            raise InputError(f"The counts add up to more than {MAX_CASES:,} cases.")
        seen = table["level"].unique().alias(name)
        # With each value only once, an uneven scale would look like measurements.
        outcome = encode_outcome(pl.concat([seen, seen]), levels).take(slice(0))
        sizes = [
            np.bincount(outcome.encode(part["level"]), part["cases"], len(outcome.levels))
            for part in parts
        ]
        groups = (table.get_column(column, default=None) for column in ("clusters", "strata"))
        cells = Units(None, table["cases"].cast(pl.Int64).to_numpy(), *groups)
        rows, codes = int(table["rows"].sum()), outcome.encode(table["level"])
        return cls(outcome, rows, np.array(sizes, np.int64), codes, cells)

    @property
    def totals(self) -> Ints:
        totals: Ints = self.sizes.sum(axis=0)
        return totals

    def by_cluster(self, values: Any) -> "ClusterValues":
        """From a value for each cluster, in the order of `cells.cluster_numbers`."""
        table = pl.DataFrame(group_labels(self.cells))
        return ClusterValues(table.with_columns(value=values[self.cells.cluster_numbers]).unique())


@dataclass(frozen=True, eq=False)
class ClusterValues:
    table: pl.DataFrame

    def of_rows(self, units: Units) -> Any:
        labels = pl.DataFrame(group_labels(units))
        found = labels.join(self.table, labels.columns, "left", maintain_order="left")["value"]
        if found.has_nulls():
            raise InputError("The clusters changed while the data was being read.")
        return found.to_numpy()
