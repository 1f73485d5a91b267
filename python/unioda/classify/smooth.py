"""Steadier cuts for few cases: the exact optimum of a smoothed table of scores and levels.

The scores are smoothed as normal scores of their ranks, so that a skewed scale or one wild score
does no more harm than it does to exact cuts. The table keeps the training scores as its rows, and
only spreads each level's weight over them.
"""

from dataclasses import replace

import numpy as np

from unioda import _core
from unioda.arrays import Codes, Floats
from unioda.classify.performance import Performance
from unioda.classify.predictions import Predictions
from unioda.classify.rule import Rule
from unioda.classify.search import WEIGHT_RANGE, Rows, Search, best_rule
from unioda.data.levels import Outcome
from unioda.data.units import Units
from unioda.errors import InputError, option

BANDWIDTH = 0.6
"""The kernel's standard deviation, as a share of the pooled one within the levels."""
FEW_CASES = 300
"""Past this many cases the kernel narrows with their fifth root, towards the exact cuts."""
GRID = 400
"""The number of points on which the kernel is summed."""
MAX_CELLS = 10_000_000
"""Distinct scores times levels."""


def smooth_rule(search: Search, rows: Rows, outcome: Outcome, runner: _core.Runner) -> Rule:
    """The best rule for the smoothed rows, with its accuracy on the real ones."""
    if search.requirements or search.min_size > 1:
        limit = search.requirements[0].bound if search.requirements else "min_size"
        raise InputError(
            f"{option('smooth', True)} cannot be combined with {option(limit)}, since cuts on a "
            "smoothed table may break that limit on the real rows. Leave one of them out."
        )
    is_reversed = best_rule(search, rows, outcome, runner).rule.is_reversed
    rule = best_rule(search, _smoothed(search, rows), outcome, runner).rule
    predictions = Predictions(rows.codes, rule.classify(rows.scores.astype(float)), rows.units)
    training = Performance.of_predictions(outcome, predictions)
    rule = replace(rule, ess=training.ess, value=training.measure(search.goal))
    return replace(rule, ties=(), is_reversed=is_reversed, is_smooth=True)


def _smoothed(search: Search, rows: Rows) -> Rows:
    """One weighted row for each pair of a distinct score and a level."""
    from scipy.special import ndtr, ndtri

    scores, score_of_row = np.unique(rows.scores, return_inverse=True)
    levels = search.classes
    if len(scores) * levels > MAX_CELLS:
        raise InputError(
            f"{option('smooth', True)} is for few cases: distinct scores times levels may be at "
            f"most {MAX_CELLS:,}. Leave it out, since exact cuts are steady on so many."
        )
    counts = np.ones(len(rows.codes)) if rows.counts is None else rows.counts.astype(float)
    masses = counts if rows.weights is None else counts * rows.weights
    totals = np.bincount(rows.codes, masses).astype(float)
    shares = masses / totals[rows.codes]
    cases = np.bincount(rows.codes, counts).astype(float)
    tied = np.bincount(score_of_row, counts)
    # The clip keeps the top rank below 1 under enormous counts.
    normal = ndtri(((tied.cumsum() - tied / 2) / rows.n).clip(max=1 - 1e-15))
    centres, width = _kernels(normal[score_of_row], rows.codes, shares, cases)

    grid, step = np.linspace(normal[0], normal[-1], GRID, retstep=True)
    cells = rows.codes * np.intp(GRID) + np.rint((centres - grid[0]) / step).astype(np.intp)
    binned = np.bincount(cells, shares, levels * GRID).reshape(levels, GRID)
    cumulative = binned @ ndtr((grid - grid[:, None]) / max(width, step / 10))
    below = [np.interp((normal[:-1] + normal[1:]) / 2, grid, level) for level in cumulative]
    # Every level has equally many rows below, so a return is divided by the real cases here.
    totals = totals / cases if search.goal.weighs_outcomes else totals
    table = np.diff(below, prepend=0, append=1) * (totals / totals.max())[:, None]
    codes = np.arange(levels, dtype=np.uint16).repeat(len(scores))
    units = Units(table.ravel().clip(WEIGHT_RANGE[0]))
    return Rows.of(np.tile(scores.astype(float), levels), codes, units)


def _kernels(normal: Floats, codes: Codes, shares: Floats, cases: Floats) -> tuple[Floats, float]:
    """The centre of each row's kernel, and the standard deviation of all the kernels.

    A centre is pulled towards its level's mean by as much as keeps the pooled variance unchanged.
    `shares` has each row's share of its level's weight, and `cases` the size of each level.
    """
    means = np.bincount(codes, shares * normal)[codes]
    variance = np.average(np.bincount(codes, shares * (normal - means) ** 2), weights=cases)
    bandwidth = BANDWIDTH * min(1, FEW_CASES / cases.sum()) ** 0.2
    return means + np.sqrt(1 - bandwidth**2) * (normal - means), bandwidth * np.sqrt(variance)
