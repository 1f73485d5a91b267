"""What tests, validation and the bootstrap give back."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import polars as pl

from unioda.arrays import Floats
from unioda.classify.intervals import Interval
from unioda.presentable import Presentable


@dataclass(frozen=True)
class Significance:
    """A permutation test of association between the predictors and the outcome.

    Attributes
    ----------
    p_value : float
    p_interval : tuple of float
        Where the p-value of all permutations lies, with 95% confidence.
    permutations, exceedances : int
        How many were run, and how many did as well as the data. Both are 0 if p comes from a
        formula, which is `exact` or else Kolmogorov's limit.
    exact, stopped_early, seed
        How it ran.
    null : str
        The hypothesis that was tested, in words.
    tested, clusters : int or None
        The cases and the clusters that took part.
    subsample : int or None
        The number of cases tested, where the default budget did not cover them all.
    weighings : int
        2 if p is the larger of two, with the weights moved and with the weights kept in place.
    attainable : float or None
        One over the number of arrangements, below which no p can lie. None if they were not
        counted.
    chance_ess : float or None
        The mean ESS of the optimal rule under permutation. `null_ess` has the values behind it.

    Examples
    --------
    >>> test = unioda.oda([1, 2, 3, 4, 5, 6], [0, 0, 0, 1, 1, 1]).significance
    >>> test.p_value, test.exact, test.permutations
    (0.1, True, 20)
    """

    p_value: float
    p_interval: tuple[float, float]
    permutations: int
    exceedances: int
    exact: bool
    seed: int
    chance_ess: float | None
    stopped_early: bool = False
    subsample: int | None = None
    null_ess: Floats = field(default_factory=lambda: np.empty(0), compare=False, repr=False)
    tested: int | None = None
    clusters: int | None = None
    stratified: bool = False
    weighings: int = 1
    attainable: float | None = None

    @property
    def null(self) -> str:
        subject = (
            "each case's outcome is" if self.clusters is None else "each cluster's outcomes are"
        )
        return f"{'within each stratum, ' * self.stratified}{subject} independent of its predictors"

    def to_dict(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name != "null_ess"}
        return fields | {"p_interval": list(self.p_interval), "null": self.null}


@dataclass(frozen=True)
class Gain(Interval):
    """How much better the optimised rule does than the standard one on held-out rows.

    Attributes
    ----------
    measure : str
        The objective in which it is stated. Above 0 is better, also for an error.
    estimate, lower, upper : float
        The gain and its 95% limits.
    trusted : bool
        False if the interval may exclude 0 only because the predictors are noise.
    holds : bool
        Whether it is trusted and its interval lies above 0.
    """

    trusted: bool = True
    measure: str = "ess"

    @property
    def holds(self) -> bool:
        return self.trusted and self.lower > 0

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"holds": self.holds}


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Presentable):
    """How far the cuts move between samples, and how well such rules do on rows they missed.

    Attributes
    ----------
    resamples : int
    cutpoints : polars.DataFrame
        `cut` (from 1), `estimate`, `std_error`, `lower` and `upper`. Empty for a categorical rule.
    sensitivity : polars.DataFrame
        `level`, `estimate`, `lower` and `upper`, from out-of-bag rows.
    ess : Interval or None
        From out-of-bag rows. None if some level was never out of the bag.
    draws : array
        The cuts of each resample, one row each. NaN where its rule had fewer segments.
    notes : tuple of str
        What is undefined, and why.

    Examples
    --------
    >>> found = unioda.oda("selfLR", "vote", data="examples/anes96.csv").bootstrap(200)
    >>> found.cutpoints["estimate"].to_list()
    [4.5]
    """

    resamples: int
    cutpoints: pl.DataFrame
    sensitivity: pl.DataFrame
    ess: Interval | None
    draws: Floats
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
    """ESS of held-out predictions against ESS by chance, over half-size bootstrap samples.

    Attributes
    ----------
    resamples : int
    model, chance : Interval
        The mean ESS over the resamples, and the range of the middle 95% of them.
    holds : bool
        Whether the first range lies above the second.

    Examples
    --------
    >>> unioda.oda("selfLR", "vote", data="examples/anes96.csv").novometric().holds
    True
    """

    resamples: int
    model: Interval
    chance: Interval

    @property
    def holds(self) -> bool:
        return self.model.lower > self.chance.upper

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"holds": self.holds}
