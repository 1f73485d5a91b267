"""The result of a robust fit."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from unioda.arrays import Floats
from unioda.regression.plain import plain_fields
from unioda.regression.result import Regression


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RobustRegression(Regression):
    """A `Regression` by a robust estimator, with the details of how the estimate was computed.

    Attributes
    ----------
    exact, converged : bool
        Whether the fit is proven optimal or was computed directly, and whether its iterations
        settled.
    scale : float
        The scale of the residuals that an M-estimator used.
    zero_scale : bool
        Whether so many residuals are zero that they give no scale. `notes` says what was done.
    h : int
        The number of cases that a trimmed fit kept.
    depth : int
        The regression depth of the deepest lines, with one predictor.
    rank_interval : tuple of float
        Sen's 95% interval for the Theil-Sen slope, with one predictor and independent cases.
    s_estimates : numpy.ndarray
        The S-estimate that MM started from.
    excluded_rows : tuple of int
        The rows of the data, counted from 0, that the adjusted M-estimator gave no weight.
    resamples, seed : int
    draws : numpy.ndarray
        The coefficients of each bootstrap sample, and NaN where it could not estimate one.

    Examples
    --------
    >>> line = unioda.robust("PID ~ selfLR", "examples/anes96.csv", estimator="huber")
    >>> line.converged, round(line.scale, 1)
    (True, 2.0)
    """

    exact: bool = False
    converged: bool = True
    zero_scale: bool = False
    scale: float | None = None
    h: int | None = None
    depth: int | None = None
    rank_interval: tuple[float, float] | None = None
    s_estimates: Floats | None = None
    excluded_rows: tuple[int, ...] = ()
    resamples: int = 0
    seed: int = 0
    draws: Floats | None = None

    @cached_property
    def coefficients(self) -> pl.DataFrame:
        """The table of coefficients. Where intervals are bootstrap percentiles, each p-value is
        the smallest level at which the interval excludes zero."""
        frame = super().coefficients
        if self.draws is None or self.bounds is None:
            return frame
        rarer = np.minimum((self.draws <= 0).sum(axis=0), (self.draws >= 0).sum(axis=0))
        p_values = np.minimum(1, 2 * (rarer + 1) / (np.isfinite(self.draws).sum(axis=0) + 1))
        p_values[np.isnan(self.bounds[:, 0])] = np.nan
        kept = [name not in self.collinear for name in self.spec.columns]
        return frame.with_columns(pl.Series("p_value", p_values[kept], nan_to_null=True))

    def to_dict(self) -> dict[str, Any]:
        details = (name for name in RobustRegression.__annotations__ if name != "draws")
        return super().to_dict() | plain_fields(self, *details)
