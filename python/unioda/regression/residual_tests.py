"""Statistical tests and a smoother for arrays of residuals. `diagnostics` applies them to a fit."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from unioda import _core
from unioda.arrays import Floats, Numbers

SHAPIRO_CASES = 5_000
EXACT_DURBIN_WATSON_ROWS = 500
SMOOTHER_BINS = 400
SMOOTHER_POINTS = 60
SMOOTHER_SPAN = 2 / 3


class Tested(NamedTuple):
    """The outcome of one statistical test. A test that could not be made has a p-value of NaN, and
    `df` is None where degrees of freedom do not apply."""

    statistic: float
    df: int | None
    p_value: float


UNDEFINED = Tested(math.nan, None, math.nan)


def chi_square(statistic: float, df: int) -> Tested:
    from scipy import special

    return Tested(statistic, df, float(special.chdtrc(df, statistic))) if df else UNDEFINED


def shapiro_wilk(values: Floats) -> Tested:
    from scipy import stats

    statistic, p_value = stats.shapiro(values / np.abs(values).max())
    return Tested(float(statistic), None, float(p_value))


def score_test(scores: Floats, counts: Floats, clusters: Numbers | None) -> Tested:
    """Tests whether every column of `scores` has mean zero, allowing for unequal variances and for
    clusters.

    A row of `scores` holds one data row's contributions to the test, already summed over that row's
    `counts` cases. `clusters` has each row's cluster number, or is None. The sum of the squared
    column totals is compared with what independent cases or clusters would give, by Box's
    approximation. The statistic is scaled so that under the hypothesis it averages its degrees of
    freedom.
    """
    totals = scores.sum(axis=0)
    count = scores.shape[1]
    if clusters is None:
        units = scores / np.sqrt(counts)[:, None]
    else:
        units = np.array([np.bincount(clusters, column) for column in scores.T], np.float64).T
    spread = units.T @ units
    if not count or not np.trace(spread) > 0:
        return UNDEFINED
    ratio = totals @ totals / np.trace(spread)
    df = np.trace(spread) ** 2 / np.sum(spread**2)
    return Tested(float(ratio * count), count, _core.f_tail(ratio, df, 1e9))


def normal_waves(z: Floats) -> Floats:
    """Returns two columns for a test of normality: an odd and an even function of the z-scores,
    each of which has mean zero if the values are normal.

    The functions show skew and heavy tails as the third and fourth powers do, but have far lighter
    tails themselves. Their terms in z make them blind to errors in the estimated mean and standard
    deviation.
    """
    mean = math.exp(-2)
    return np.column_stack([np.sin(2 * z) - 2 * mean * z, np.cos(2 * z) + mean * (2 * z * z - 3)])


def durbin_watson(residuals: Floats, basis: Floats) -> Tested:
    """Returns the Durbin-Watson statistic of the residuals, and as its p-value the chance of a
    statistic as low if the errors are independent.

    `basis` has orthonormal columns that span the design matrix.
    """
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


@dataclass(eq=False)
class Additions:
    """Tests whether further columns would improve a fitted model, one set of columns at a time."""

    basis: Floats
    """Columns that span the model's design, and are orthonormal under the weights."""
    weights: Floats
    residuals: Floats
    df: int
    """The model's residual degrees of freedom."""

    def __post_init__(self) -> None:
        self._rss = float(self.weights @ self.residuals**2)

    def _new_directions(self, columns: Floats) -> Floats:
        """Returns orthonormal columns that span what is left of the candidate predictors `columns`
        after regressing them on the model's own predictors."""
        lengths = np.sqrt(self.weights @ columns**2)
        left = columns / np.where(lengths > 0, lengths, 1)
        left -= self.basis @ (self.basis.T @ (left * self.weights[:, None]))
        squares, axes = np.linalg.eigh(left.T @ (left * self.weights[:, None]))
        new = squares > 1e-14
        return np.asarray(left @ (axes[:, new] / np.sqrt(squares[new])))

    def partial_f(self, columns: Floats) -> Tested:
        """Returns the classical F test of adding the candidate predictors `columns` to the model.
        `columns` is a matrix of values with a row for each row of the fit."""
        effects = (self.weights * self.residuals) @ self._new_directions(columns)
        gain = float(effects @ effects)
        df = len(effects)
        if not 0 < df < self.df:
            return UNDEFINED
        f = gain / df / max(self._rss - gain, 1e-300) * (self.df - df)
        return Tested(f, df, _core.f_tail(f, df, self.df - df))

    def scores(self, column: Floats) -> Floats:
        """Returns each row's contribution to the score test of adding one predictor to the model.

        A contribution is the weighted residual times the part of the predictor's value that the
        model does not explain. `score_test` can test the contributions under any sampling design.
        """
        return self._new_directions(column[:, None]) * (self.weights * self.residuals)[:, None]


def smooth(x: Floats, y: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Smooths `y` against `x` by local linear regression with tricube weights.

    Returns up to `SMOOTHER_POINTS` quantiles of `x`, and the smoothed `y` at each. Rows are first
    pooled into narrow bins, so the time is linear in their number.
    """
    edges = np.unique(np.quantile(x[:: len(x) // 50_000 + 1], np.linspace(0, 1, SMOOTHER_BINS)))
    bins = np.searchsorted(edges, x)
    mass, x_sum, y_sum = (np.bincount(bins, weights * part).astype(float) for part in (1, x, y))
    filled = mass > 0
    mass = mass[filled]
    x = x_sum[filled] / mass
    y = y_sum[filled] / mass
    points = x[np.unique(np.linspace(0, len(x) - 1, SMOOTHER_POINTS).round().astype(int))]
    return points, np.array([_local_line(x - point, y, mass) for point in points])


def _local_line(offsets: Floats, y: Floats, mass: Floats) -> float:
    """Returns the smoothed value at one point, from a line fitted to the nearest bins of rows.

    Each bin has its signed distance from the point in `offsets`, its mean in `y`, and its total
    weight in `mass`.
    """
    distances = np.abs(offsets)
    order = np.argsort(distances)
    radius = distances[order[np.searchsorted(np.cumsum(mass[order]), SMOOTHER_SPAN * mass.sum())]]
    kernel = np.maximum(1 - (distances / radius) ** 3, 0) ** 3 if radius else offsets == 0
    near = mass * kernel
    centre = np.average(offsets, weights=near)
    spread = near @ (offsets - centre) ** 2
    slope = near @ ((offsets - centre) * y) / spread if spread else 0
    return float(np.average(y, weights=near) - slope * centre)
