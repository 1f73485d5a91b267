"""What tests, validation and the bootstrap give back."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import polars as pl

from unioda.arrays import Floats
from unioda.presentable import Presentable

Z_95 = 1.959963984540054


@dataclass(frozen=True)
class Significance:
    """A permutation test of association between the predictors and the outcome."""

    p_value: float
    p_interval: tuple[float, float]
    """Where the p-value of all permutations lies, with 95% confidence."""
    permutations: int
    """How many were drawn, or enumerated. Zero when the p-value comes from a formula."""
    exceedances: int
    """How many of them did at least as well as the data."""
    exact: bool
    seed: int
    chance_ess: float | None
    """The mean ESS of the optimal rule under permutation."""
    stopped_early: bool = False
    subsample: int | None = None
    """The number of rows tested, where the default budget did not cover them all."""
    null_ess: Floats = field(default_factory=lambda: np.empty(0), compare=False, repr=False)
    """ESS in the first few thousand permutations, for plots."""

    def to_dict(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name != "null_ess"}
        return fields | {"p_interval": list(self.p_interval)}


@dataclass(frozen=True)
class Interval:
    """An estimate with its 95% interval."""

    estimate: float
    lower: float
    upper: float

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Gain(Interval):
    """Held-out ESS of the optimised rule minus that of the standard rule, in points."""

    trusted: bool = True
    """False if the interval may exclude 0 only because the predictors are noise."""

    @property
    def holds(self) -> bool:
        return self.trusted and self.lower > 0

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"holds": self.holds}


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Presentable):
    """How far the cuts move between samples, and how well such rules do on rows they missed."""

    resamples: int
    cutpoints: pl.DataFrame
    """`cut` (from 1), `estimate`, `std_error`, `lower`, `upper`. Empty for a categorical rule."""
    sensitivity: pl.DataFrame
    """`level`, `estimate`, `lower`, `upper`, from out-of-bag rows."""
    ess: Interval | None
    """From out-of-bag rows. None if some level was never out of the bag."""
    draws: Floats
    """The cuts of each resample, one row each. NaN where its rule had fewer segments."""
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return {
            "resamples": self.resamples,
            "cutpoints": self.cutpoints.to_dicts(),
            "sensitivity": self.sensitivity.to_dicts(),
            "ess": self.ess and self.ess.to_dict(),
            "notes": list(self.notes),
        }


@dataclass(frozen=True, repr=False)
class Novometric(Presentable):
    """ESS of held-out predictions against ESS by chance, over half-size bootstrap samples."""

    resamples: int
    model: Interval
    chance: Interval

    @property
    def holds(self) -> bool:
        return self.model.lower > self.chance.upper

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"holds": self.holds}
