"""Tests and a smoother for residuals."""

import math
from typing import NamedTuple

import numpy as np

from unioda import _core
from unioda.arrays import Floats

SHAPIRO_CASES = 5_000
EXACT_DURBIN_WATSON_ROWS = 500
SMOOTHER_BINS = 400
SMOOTHER_POINTS = 60
SMOOTHER_SPAN = 2 / 3


class Tested(NamedTuple):
    statistic: float
    df: int | None
    p_value: float


UNDEFINED = Tested(math.nan, None, math.nan)


def chi_square(statistic: float, df: int) -> Tested:
    from scipy import special

    return Tested(statistic, df, float(special.chdtrc(df, statistic))) if df else UNDEFINED


def shapiro_wilk(values: Floats) -> Tested:
    """W and its p-value by Royston's (1995) approximations, for 3 to 5,000 values."""
    from scipy import special

    n = len(values)
    if n < 3:
        return UNDEFINED
    scores = special.ndtri((np.arange(n, 0, -1) - 0.375) / (n + 0.25))
    weights = scores / np.linalg.norm(scores)
    corrections = [
        [-2.706056, 4.434685, -2.071190, -0.147981, 0.221157, 0],
        [-3.582633, 5.682633, -1.752461, -0.293762, 0.042981, 0],
    ]
    if ends := 2 if n > 5 else n > 3:
        weights[:ends] += [np.polyval(terms, n**-0.5) for terms in corrections[:ends]]
        weights[-ends:] = -weights[:ends][::-1]
        middle = weights[ends:-ends]
        middle *= math.sqrt((1 - 2 * np.sum(weights[:ends] ** 2)) / np.sum(middle**2))
    centred = np.sort(values) - values.mean()
    w = min(float((weights @ centred) ** 2 / (centred @ centred)), 1 - 1e-16)
    if n == 3:
        return Tested(w, None, max(0, 6 / math.pi * (math.asin(math.sqrt(w)) - math.pi / 3)))
    if n < 12:
        y = -math.log(max(0.459 * n - 2.273 - math.log1p(-w), 1e-300))
        mean = np.polyval([-0.0006714, 0.025054, -0.39978, 0.544], n)
        spread = np.polyval([-0.0020322, 0.062767, -0.77857, 1.3822], n)
    else:
        y = math.log1p(-w)
        mean = np.polyval([0.0038915, -0.083751, -0.31082, -1.5861], math.log(n))
        spread = np.polyval([0.0030302, -0.082676, -0.4803], math.log(n))
    return Tested(w, None, float(special.ndtr((mean - y) / math.exp(spread))))


def shape(values: Floats, counts: Floats) -> tuple[float, float]:
    """Skewness and excess kurtosis."""
    centred = values - np.average(values, weights=counts)
    z = centred / math.sqrt(np.average(centred**2, weights=counts))
    cubes = z * z * z
    return float(np.average(cubes, weights=counts)), float(
        np.average(cubes * z, weights=counts) - 3
    )


def durbin_watson(residuals: Floats, basis: Floats) -> Tested:
    """The statistic, and the chance of one as low. `basis` is orthonormal and spans the design."""
    n, rank = basis.shape
    statistic = float(np.sum(np.diff(residuals) ** 2) / (residuals @ residuals))
    if n - rank < 2:
        return Tested(statistic, None, math.nan)
    if n <= EXACT_DURBIN_WATSON_ROWS:
        steps = np.diff(np.linalg.qr(basis, mode="complete").Q[:, rank:], axis=0)
        return Tested(statistic, None, _below_zero(np.linalg.eigvalsh(steps.T @ steps) - statistic))
    # A normal curve with the statistic's exact mean and variance.
    steps = np.diff(basis, axis=0)
    inner = steps.T @ steps
    bends = np.sum(np.diff(steps, axis=0) ** 2) + np.sum(steps[[0, -1]] ** 2)
    trace = 2 * (n - 1) - np.trace(inner)
    trace_of_square = 2 * (3 * n - 4) - 2 * bends + np.sum(inner**2)
    mean = trace / (n - rank)
    variance = 2 * (trace_of_square - trace * mean) / ((n - rank) * (n - rank + 2))
    return Tested(statistic, None, math.erfc((mean - statistic) / math.sqrt(2 * variance)) / 2)


def _below_zero(weights: Floats) -> float:
    """The chance that a weighted sum of squared normals is negative, by Imhof's (1961) integral."""
    step = 0.05
    scaled = np.outer(np.exp(np.arange(-40, 35, step)), weights)
    heights = np.sin(np.arctan(scaled).sum(axis=1) / 2)
    heights *= np.exp(-np.log1p(scaled**2).sum(axis=1) / 4)
    # The integral resolves nothing smaller than its floor.
    return float(np.clip(0.5 - heights.sum() * step / math.pi, 1e-14, 1))


class Additions:
    """Tests of further columns, one set at a time, against a fitted model."""

    def __init__(self, basis: Floats, weights: Floats, residuals: Floats, df: int) -> None:
        self._basis, self._weights, self._df = basis, weights, df
        self._residuals = residuals
        self._rss = float(weights @ residuals**2)

    def _left(self, columns: Floats) -> Floats:
        """An orthonormal basis of what the model leaves of the columns."""
        lengths = np.sqrt(self._weights @ columns**2)
        left = columns / np.where(lengths > 0, lengths, 1)
        left -= self._basis @ (self._basis.T @ (left * self._weights[:, None]))
        squares, axes = np.linalg.eigh(left.T @ (left * self._weights[:, None]))
        new = squares > 1e-14
        result: Floats = left @ (axes[:, new] / np.sqrt(squares[new]))
        return result

    def partial_f(self, columns: Floats) -> Tested:
        effects = (self._weights * self._residuals) @ self._left(columns)
        gain, df = float(effects @ effects), len(effects)
        if not 0 < df < self._df:
            return UNDEFINED
        f = gain / df / max(self._rss - gain, 1e-300) * (self._df - df)
        return Tested(f, df, _core.f_tail(f, df, self._df - df))

    def robust_score(self, column: Floats, counts: Floats) -> Tested:
        """A test of one column that allows for unequal variances and sampling weights."""
        left = self._left(column[:, None])
        if not left.size:
            return UNDEFINED
        parts = self._weights * self._residuals * left[:, 0]
        return chi_square(float(parts.sum() ** 2 / np.sum(parts**2 / counts)), 1)


def smooth(x: Floats, y: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """A local linear smoother with tricube weights, at quantiles of `x`.

    Rows are first pooled into narrow bins, so the time is linear in their number.
    """
    edges = np.unique(np.quantile(x[:: len(x) // 50_000 + 1], np.linspace(0, 1, SMOOTHER_BINS)))
    bins = np.searchsorted(edges, x)
    mass, x_sum, y_sum = (np.bincount(bins, weights * part).astype(float) for part in (1, x, y))
    filled = mass > 0
    mass, x, y = mass[filled], x_sum[filled] / mass[filled], y_sum[filled] / mass[filled]
    points = x[np.unique(np.linspace(0, len(x) - 1, SMOOTHER_POINTS).round().astype(int))]
    return points, np.array([_local_line(x - point, y, mass) for point in points])


def _local_line(offsets: Floats, y: Floats, mass: Floats) -> float:
    distances = np.abs(offsets)
    order = np.argsort(distances)
    reach = distances[order[np.searchsorted(np.cumsum(mass[order]), SMOOTHER_SPAN * mass.sum())]]
    near = (
        mass * np.maximum(1 - (distances / reach) ** 3, 0) ** 3 if reach else mass * (offsets == 0)
    )
    centre, level = np.average(offsets, weights=near), np.average(y, weights=near)
    spread = near @ (offsets - centre) ** 2
    slope = near @ ((offsets - centre) * y) / spread if spread else 0
    return float(level - slope * centre)
