"""How the rows were sampled: weights, counts, clusters and strata."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from unioda.arrays import Floats, Ints, Numbers
from unioda.data.columns import categories, keep
from unioda.errors import InputError


@dataclass(frozen=True, eq=False)
class Sampling:
    """The four options as the user gave them: each is a column's name, an array or None."""

    weights: Any = None
    counts: Any = None
    clusters: Any = None
    strata: Any = None

    @property
    def given(self) -> dict[str, Any]:
        """The options in use, by name."""
        values = {option.name: getattr(self, option.name) for option in fields(self)}
        return {option: value for option, value in values.items() if value is not None}

    @property
    def columns(self) -> list[str]:
        """The columns that the options name."""
        return [value for value in self.given.values() if isinstance(value, str)]

    @property
    def names(self) -> dict[str, str | None]:
        """For each option in use, the column that it names, or None for an array."""
        return {
            option: value if isinstance(value, str) else None
            for option, value in self.given.items()
        }

    @property
    def arrays(self) -> dict[str, Any]:
        """The options that were given as arrays, which cannot follow to other data."""
        return {option: value for option, value in self.given.items() if not isinstance(value, str)}

    def for_holdout(self) -> Self:
        """The same design for hold-out data, which must have the columns that it names."""
        for option in self.arrays:
            raise InputError(
                f"{option} is an array, so the hold-out rows would have none. Put it in a column "
                f"of both sets of data, and give that column's name in {option}=."
            )
        return self


SIMPLE_RANDOM = Sampling()


@dataclass(frozen=True, eq=False)
class Units:
    """The sampling design of complete rows. A field is None where its option was not given."""

    weights: Floats | None = None
    counts: Ints | None = None
    clusters: pl.Series | None = None
    """The user's own labels, which may repeat across strata."""
    strata: pl.Series | None = None
    left_out: "Units | None" = None
    """The clusters and strata of rows that were dropped, which still belong to the design."""
    weight_range: tuple[float, float] | None = None
    """The least and greatest weight, where reading them has shown it already."""

    @property
    def masses(self) -> Floats | None:
        """Weights times counts, or None without either."""
        if self.counts is None:
            return self.weights
        return self.counts.astype(np.float64) * (1 if self.weights is None else self.weights)

    @property
    def is_complex(self) -> bool:
        """Whether there are clusters or strata."""
        return self.clusters is not None or self.strata is not None

    @cached_property
    def stratum_numbers(self) -> Numbers | None:
        """Each row's stratum, numbered in the order of the labels."""
        return None if self.strata is None else categories(self.strata)[1].astype(np.uint32)

    @cached_property
    def cluster_numbers(self) -> Numbers | None:
        """Each row's cluster, numbered by stratum and then by label, so row order has no effect."""
        if self.clusters is None:
            return None
        labels, numbers = categories(self.clusters)
        if self.stratum_numbers is not None:
            nested = self.stratum_numbers.astype(np.int64) * len(labels) + numbers
            numbers = categories(pl.Series(nested))[1]
        return numbers.astype(np.uint32)

    def check_clusters(self) -> None:
        """Refuses rows that are all in one cluster, which leaves nothing to compare it with."""
        if self.clusters is None:
            return
        if all(part is None or part.n_unique() <= 1 for part in (self.clusters, self.strata)):
            raise InputError(
                f"All the rows are in one cluster of {self.clusters.name!r}. At least two "
                "clusters are needed: check the column, or leave clusters= out."
            )

    def take(self, rows: Ints) -> Self:
        """The design of some of the rows."""
        return type(self)(
            None if self.weights is None else self.weights[rows],
            None if self.counts is None else self.counts[rows],
            None if self.clusters is None else keep(self.clusters, rows),
            None if self.strata is None else keep(self.strata, rows),
        )

    @classmethod
    def stack(cls, parts: Sequence[Self]) -> Self:
        """The design of several chunks of rows, one after another."""

        def joined(name: str, join: Any) -> Any:
            values = [getattr(part, name) for part in parts]
            return None if values[0] is None else join(values)

        weights, counts = (joined(name, np.concatenate) for name in ("weights", "counts"))
        clusters, strata = (joined(name, pl.concat) for name in ("clusters", "strata"))
        left_out = [part.left_out for part in parts if part.left_out is not None]
        return cls(weights, counts, clusters, strata, Units.stack(left_out) if left_out else None)
