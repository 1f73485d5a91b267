"""Describes how the rows were sampled: their weights, counts, clusters and strata."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from unioda.arrays import Floats, Ints, Numbers
from unioda.data.columns import categories, keep
from unioda.errors import InputError, option


@dataclass(frozen=True, eq=False)
class Sampling:
    """The options `weights`, `counts`, `clusters` and `strata` as the user gave them. Each is a
    column's name, an array or None."""

    weights: Any = None
    counts: Any = None
    clusters: Any = None
    strata: Any = None

    @property
    def given(self) -> dict[str, Any]:
        """The sampling options that the user gave, by name."""
        return {name: value for name, value in vars(self).items() if value is not None}

    @property
    def columns(self) -> list[str]:
        """The names of the columns that hold weights, counts, clusters or strata."""
        return [value for value in self.given.values() if isinstance(value, str)]

    @property
    def names(self) -> dict[str, str | None]:
        """For each sampling option in use, the column that it names, or None for an array."""
        given = self.given.items()
        return {name: value if isinstance(value, str) else None for name, value in given}

    @property
    def arrays(self) -> dict[str, Any]:
        """The sampling options that were given as arrays, and so cannot apply to other data."""
        return {name: value for name, value in self.given.items() if not isinstance(value, str)}

    def for_holdout(self) -> Self:
        """Returns the sampling options unchanged, after checking that they can apply to hold-out
        data. An option given as an array is refused, since it describes only the training rows."""
        for name in self.arrays:
            raise InputError(
                f"{name} is an array, so the hold-out rows would have none. Put it in a column "
                f"of both sets of data, and give that column's name in {name}=."
            )
        return self


SIMPLE_RANDOM = Sampling()


@dataclass(frozen=True, eq=False)
class Units:
    """The sampling design of the rows in use: each row's weight, count, cluster and stratum. A
    field is None if the user did not give that option."""

    weights: Floats | None = None
    counts: Ints | None = None
    clusters: pl.Series | None = None
    """Each row's cluster by the user's label. The same label may occur in several strata."""
    strata: pl.Series | None = None
    left_out: "Units | None" = None
    """The clusters and strata of rows that were dropped, which still belong to the design."""
    weight_range: tuple[float, float] | None = None
    """The least and the greatest weight, or None if they have not been computed. Keeping the pair
    saves a later pass over the weights."""

    @property
    def masses(self) -> Floats | None:
        """Each row's weight times its count. It is None if there are neither weights nor counts."""
        if self.counts is None:
            return self.weights
        return self.counts.astype(np.float64) * (1 if self.weights is None else self.weights)

    @property
    def is_complex(self) -> bool:
        """Whether the sample has clusters or strata."""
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
        """Raises `InputError` if all the rows are in one cluster, since variation between clusters
        cannot then be estimated."""
        if self.clusters is None:
            return
        if all(part is None or part.n_unique() <= 1 for part in (self.clusters, self.strata)):
            raise InputError(
                f"All the rows are in one cluster of {self.clusters.name!r}. At least two "
                f"clusters are needed: check the column, or leave {option('clusters')} out."
            )

    def sizes_around(self, rows: Ints) -> Floats | None:
        """Returns the number of sampling units in each stratum, in the order in which `take(rows)`
        numbers the strata, and then for the strata that those rows lack. None without strata."""
        if (strata := self.stratum_numbers) is None:
            return None
        is_absent = np.bincount(strata[rows], minlength=len(self._stratum_sizes)) == 0
        return self._stratum_sizes[np.argsort(is_absent, kind="stable")]

    @cached_property
    def _stratum_sizes(self) -> Floats:
        strata: Any = self.stratum_numbers
        if self.cluster_numbers is None:
            return np.bincount(strata, self.counts).astype(np.float64)
        first_rows = np.unique(self.cluster_numbers, return_index=True)[1]
        return np.bincount(strata[first_rows]).astype(np.float64)

    def take(self, rows: Ints) -> Self:
        """Returns the weights, counts, clusters and strata of the rows at these positions."""
        return type(self)(
            None if self.weights is None else self.weights[rows],
            None if self.counts is None else self.counts[rows],
            None if self.clusters is None else keep(self.clusters, rows),
            None if self.strata is None else keep(self.strata, rows),
        )

    @classmethod
    def stack(cls, parts: Sequence[Self]) -> Self:
        """Concatenates the weights, counts, clusters and strata of several chunks of rows, in the
        order of the chunks."""

        def joined(name: str, join: Any) -> Any:
            values = [getattr(part, name) for part in parts]
            return None if values[0] is None else join(values)

        left_out = [part.left_out for part in parts if part.left_out is not None]
        return cls(
            joined("weights", np.concatenate),
            joined("counts", np.concatenate),
            joined("clusters", pl.concat),
            joined("strata", pl.concat),
            Units.stack(left_out) if left_out else None,
        )
