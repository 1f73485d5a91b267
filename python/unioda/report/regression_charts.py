"""Figures that check a regression, and the curve of the best subsets."""

from functools import partial
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from unioda.arrays import Floats
from unioda.checks import check_choice
from unioda.errors import InputError
from unioda.regression import readings
from unioda.regression.diagnostics import Diagnostics
from unioda.regression.linear import Sample, fitted
from unioda.regression.readings import FITTED
from unioda.regression.residual_tests import smooth
from unioda.regression.result import Regression
from unioda.regression.robust.outliers import KINDS, LeveragePoints, RobustCheck
from unioda.regression.selection.building import ModelBuilding
from unioda.regression.selection.steps import Stepwise
from unioda.report import drawing
from unioda.report.blocks import Chart, charts
from unioda.report.drawing import BLUE, GREY, INK, ORANGE, RED
from unioda.report.interactions import interaction_charts

if TYPE_CHECKING:
    from matplotlib.axes import Axes

NUMBERED_ROWS = 8
CRITERIA = {"bic": "BIC", "aic": "AIC", "cp": "Cp", "press": "PRESS", "adjusted_r2": "Adjusted R²"}
GUIDE: dict[str, Any] = {"color": GREY, "ls": ":", "lw": 1.2}


def _residuals(result: Regression, sample: Sample, ax: "Axes", *, against: str = FITTED) -> None:
    x = sample.design.x
    numeric = [
        term for term in result.spec.terms if len(term.factors) == 1 and not term.categorical
    ]
    axes = {FITTED: fitted(x, result.estimates)} | {term.name: x[:, term.start] for term in numeric}
    along, residuals = axes[check_choice("against", against, axes)], sample.y - axes[FITTED]
    weights = sample.design.units.masses
    rows = _thinned_but_largest(np.abs(residuals))
    shown = drawing.dots(ax, along[rows], residuals[rows])
    trend = smooth(along, residuals, np.ones(len(x)) if weights is None else weights)
    (line,) = ax.plot(*trend, color=ORANGE, lw=2.2, zorder=4)
    ax.axhline(0, **GUIDE)
    drawing.name_axes(ax, "Fitted value" if against == FITTED else against, "Residual")
    name = "Rows" if len(rows) == len(x) else f"{len(rows):,} of the rows"
    drawing.legend(ax, [(shown, name), (line, "Smoother")])


def _normal(result: Regression, sample: Sample, ax: "Axes") -> None:
    residuals = sample.y - fitted(sample.design.x, result.estimates)
    order, counts = np.argsort(residuals), sample.design.counts
    cases = np.cumsum(np.ones(len(order)) if counts is None else counts[order])
    ranks = np.linspace(1, cases[-1], int(min(cases[-1], 1000))).round()
    expected = np.array([NormalDist().inv_cdf((rank - 0.5) / cases[-1]) for rank in ranks])
    observed = residuals[order[cases.searchsorted(ranks)]]
    drawing.dots(ax, expected, observed)
    quartiles, quartile = np.quantile(observed, [0.25, 0.75]), NormalDist().inv_cdf(0.75)
    ax.axline((0, quartiles.mean()), slope=np.ptp(quartiles) / (2 * quartile), color=ORANGE)
    drawing.name_axes(ax, "Normal quantile", "Residual")


def _largest(values: Floats, most: int) -> Any:
    known = np.nan_to_num(values, nan=-np.inf)
    return np.argpartition(-known, min(most, len(known)) - 1)[:most]


def _thinned_but_largest(values: Floats) -> Any:
    """The extreme rows are what a reader looks for, so thinning never drops them."""
    return np.union1d(drawing.thinned(len(values)), _largest(values, 100))


def _map(
    ax: "Axes", frame: pl.DataFrame, x: str, y: str, kinds: dict[str, Any], rank: Floats
) -> None:
    """Rows by kind, the ordinary kind first. The unusual ones highest in `rank` are numbered."""
    across, up = frame[x].to_numpy(), frame[y].to_numpy()
    styles = [(INK, "o"), (BLUE, "s"), (ORANGE, "^"), (RED, "X")]
    entries = []
    for (name, members), (colour, marker) in zip(kinds.items(), styles, strict=False):
        if len(rows := np.flatnonzero(members)):
            rows = rows[_thinned_but_largest(rank[rows])]
            shown = drawing.dots(ax, across[rows], up[rows], colour, marker)
            entries.append((shown, f"{name} ({members.sum():,})"))
    ordinary = next(iter(kinds.values()))
    leading = sorted(
        _largest(np.where(ordinary, np.nan, rank), NUMBERED_ROWS), key=rank.__getitem__
    )
    taken: list[Floats] = []
    for row in reversed(leading):
        place = np.array([across[row], up[row]])
        apart = (
            np.any(np.abs(place - other) > 0.05 * np.array(ax.dataLim.size)) for other in taken
        )
        if not ordinary[row] and np.isfinite(place).all() and all(apart):
            number = drawing.literal(str(frame["id" if "id" in frame.columns else "row"][int(row)]))
            ax.annotate(number, tuple(place), (4, 3), textcoords="offset points", fontsize=8)
            taken.append(place)
    ax.set_xlim(left=0)
    drawing.legend(ax, entries)


def _leverage(source: Regression | Diagnostics, ax: "Axes") -> None:
    checks = source if isinstance(source, Diagnostics) else source.diagnostics()
    flagged = checks.rows["flagged"].to_numpy()
    kinds = {"Ordinary": ~flagged, "Flagged": flagged}
    rows = checks.rows
    _map(ax, rows, "leverage", "studentised", kinds, rows["cooks_distance"].to_numpy())
    _limits(ax, readings.high_leverage(checks.regression), readings.LARGE_RESIDUAL)
    drawing.name_axes(ax, "Leverage", "Studentised residual")


def _robust_leverage(result: LeveragePoints, ax: "Axes") -> None:
    points = result.points
    kinds = {kind.capitalize(): (points["kind"] == kind).to_numpy() for kind in KINDS}
    rank = np.abs(points["residual"].to_numpy()) * (1 + points["distance"].to_numpy())
    _map(ax, points, "distance", "residual", kinds, rank)
    _limits(ax, result.distance_cutoff, result.residual_cutoff)
    drawing.name_axes(ax, "Robust distance of the predictors", "Standardised robust residual")


def _limits(ax: "Axes", leverage: float, residual: float) -> None:
    if np.isfinite(leverage):
        ax.axvline(leverage, **GUIDE)
    for sign in -1, 1:
        ax.axhline(sign * residual, **GUIDE)


def _subsets(frame: pl.DataFrame, ax: "Axes", *, criterion: str = "bic") -> None:
    check_choice("criterion", criterion, CRITERIA)
    sizes, values = frame["size"].to_numpy(), frame[criterion].to_numpy()
    costs = -values if criterion == "adjusted_r2" else values
    order = np.lexsort((costs, sizes))
    best = order[np.unique(sizes[order], return_index=True)[1]]
    (curve,) = ax.plot(sizes[best], values[best], "o-", color=BLUE, ms=5)
    entries = [(curve, "Best of each size")]
    if len(others := np.setdiff1d(order, best)):
        entries.append((ax.plot(sizes[others], values[others], "_", color=GREY)[0], "Runners-up"))
    if not np.isnan(costs).all():
        winner = np.nanargmin(costs)
        (ring,) = ax.plot(sizes[winner], values[winner], "o", ms=13, mfc="none", mec=RED, mew=1.8)
        entries.append((ring, "Best overall"))
    ax.locator_params(axis="x", integer=True)
    drawing.name_axes(ax, "Terms in the model", CRITERIA[criterion])
    drawing.legend(ax, entries)


def subsets_chart(frame: object) -> Chart:
    if not isinstance(frame, pl.DataFrame) or {"size", *CRITERIA} - set(frame.columns):
        raise InputError("plot_subsets() takes the frame that best_subsets() returns.")
    return Chart("The best model of each size. Lower BIC is better.", partial(_subsets, frame))


LEVERAGE_CAPTION = (
    "The leverage map. Rows to the right have unusual predictors, and rows outside the horizontal "
    "lines are far from the fit. Points are named by their id, or else by their row in the data, "
    "counted from 0."
)


@charts.register
def _(result: Regression) -> dict[str, Chart]:
    sample = result.sample
    if sample is None:
        return {}
    offered = {
        "residuals": Chart(
            "Residuals against fitted values. The smoother stays near zero if the model is linear. "
            "Each level of a rating scale forms a slanted line.",
            partial(_residuals, result, sample),
        ),
        "normal": Chart("Normal residuals lie along the line.", partial(_normal, result, sample)),
    }
    if result.geometry is not None:
        offered["leverage"] = Chart(LEVERAGE_CAPTION, partial(_leverage, result))
    return offered | interaction_charts(result)


@charts.register
def _(result: Diagnostics) -> dict[str, Chart]:
    leverage = Chart(LEVERAGE_CAPTION, partial(_leverage, result))
    return charts(result.regression) | {"leverage": leverage}


@charts.register
def _(result: Stepwise) -> dict[str, Chart]:
    return charts(result.regression)


@charts.register
def _(result: ModelBuilding) -> dict[str, Chart]:
    subsets = result.screening.subsets
    curve = {} if subsets is None else {"subsets": subsets_chart(subsets)}
    return curve | charts(result.diagnostics)


@charts.register
def _(result: LeveragePoints) -> dict[str, Chart]:
    return {"leverage": Chart(LEVERAGE_CAPTION, partial(_robust_leverage, result))}


@charts.register
def _(result: RobustCheck) -> dict[str, Chart]:
    return charts(result.leverage)
