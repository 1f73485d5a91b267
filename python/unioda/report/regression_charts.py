"""The figures of regressions: checks on residuals and leverage, effects, and best subsets."""

from functools import partial
from statistics import NormalDist
from typing import Any

import numpy as np
import polars as pl

from unioda.arrays import Floats
from unioda.checks import check_choice
from unioda.errors import InputError
from unioda.regression.diagnostics import FITTED, LARGE_RESIDUAL, Diagnostics, high_leverage
from unioda.regression.flexible import FlexibleScore
from unioda.regression.interaction import interaction, pairs
from unioda.regression.linear import Sample, fitted
from unioda.regression.ordinal import OrdinalRegression
from unioda.regression.residual_tests import smooth
from unioda.regression.result import Regression
from unioda.regression.robust.outliers import KINDS, LeveragePoints, RobustCheck
from unioda.regression.selection.building import ModelBuilding
from unioda.regression.selection.searches import Stepwise
from unioda.report import drawing, journal
from unioda.report.blocks import Chart, Charts, charts
from unioda.report.drawing import BLUE, GREY, INK, ORANGE, RED, SKY, Axes

NUMBERED_ROWS = 8
MOST_INTERACTIONS = 6
MOST_LINES = 24
MOST_BANDS = 4
MOST_EFFECTS = 8
MOST_BARS = 20
COLOURS = (*drawing.HUES, INK)
CRITERIA = {"bic": "BIC", "aic": "AIC", "cp": "Cp", "press": "PRESS", "adjusted_r2": "Adjusted R²"}
RowKinds = dict[str, Any]
"""A mapping from the legend's name for each kind of row, such as "Flagged", to a mask of the rows
of that kind. The ordinary rows come first."""
GUIDE: dict[str, Any] = {"color": GREY, "ls": ":", "lw": 1.2}


def _residuals(result: Regression, sample: Sample, ax: Axes, *, against: str = FITTED) -> None:
    """Draws the residuals against the fitted values or one predictor, with a smoother."""
    x = sample.design.x
    axes = {FITTED: fitted(x, result.estimates)}
    for term in result.spec.terms:
        if len(term.factors) == 1 and not term.categorical:
            axes[term.name] = x[:, term.start]
    along = axes[check_choice("against", against, axes)]
    residuals = sample.y - axes[FITTED]
    weights = sample.design.units.masses
    rows = _thinned_but_largest(np.abs(residuals))
    shown = drawing.dots(ax, along[rows], residuals[rows])
    trend = smooth(along, residuals, np.ones(len(x)) if weights is None else weights)
    (line,) = ax.plot(*trend, color=ORANGE, lw=2.2, zorder=4)
    ax.axhline(0, **GUIDE)
    drawing.name_axes(ax, "Fitted value" if against == FITTED else against, "Residual")
    name = "Rows" if len(rows) == len(x) else f"{len(rows):,} of the rows"
    drawing.legend(ax, [(shown, name), (line, "Smoother")])


def _normal(result: Regression, sample: Sample, ax: Axes) -> None:
    """Draws a normal quantile plot of the residuals, with a line through their quartiles."""
    residuals = sample.y - fitted(sample.design.x, result.estimates)
    order = np.argsort(residuals)
    counts = sample.design.counts
    cases = np.cumsum(np.ones(len(order)) if counts is None else counts[order])
    ranks = np.linspace(1, cases[-1], int(min(cases[-1], 1000))).round()
    expected = np.array([NormalDist().inv_cdf((rank - 0.5) / cases[-1]) for rank in ranks])
    observed = residuals[order[cases.searchsorted(ranks)]]
    drawing.dots(ax, expected, observed)
    quartiles = np.quantile(observed, [0.25, 0.75])
    quartile = NormalDist().inv_cdf(0.75)
    ax.axline((0, quartiles.mean()), slope=np.ptp(quartiles) / (2 * quartile), color=ORANGE)
    drawing.name_axes(ax, "Normal quantile", "Residual")


def _largest(values: Floats, most: int) -> Any:
    """The indices of the `most` largest values, in no order. NaN counts as the smallest."""
    known = np.nan_to_num(values, nan=-np.inf)
    return np.argpartition(-known, min(most, len(known)) - 1)[:most]


def _thinned_but_largest(values: Floats) -> Any:
    """The indices of the rows to draw: a random few thousand, and always the 100 largest values."""
    return np.union1d(drawing.thinned(len(values)), _largest(values, 100))


def _map(ax: Axes, frame: pl.DataFrame, x: str, y: str, kinds: RowKinds, rank: Floats) -> None:
    """Draws the columns `x` and `y` of a frame as a scatter plot, with a marker for each kind.

    The unusual rows that are highest in `rank` are labelled with their ids or row numbers.
    """
    across, up = map(pl.Series.to_numpy, frame[x, y])
    styles = [(INK, "o"), (BLUE, "s"), (ORANGE, "^"), (RED, "X")]
    entries = []
    for (name, members), (colour, marker) in zip(kinds.items(), styles, strict=False):
        if len(rows := np.flatnonzero(members)):
            rows = rows[_thinned_but_largest(rank[rows])]
            shown = drawing.dots(ax, across[rows], up[rows], colour, marker)
            entries.append((shown, f"{name} ({members.sum():,})"))
    ordinary = next(iter(kinds.values()))
    leading = _largest(np.where(ordinary, np.nan, rank), NUMBERED_ROWS)
    spacing = 0.05 * np.array(ax.dataLim.size)
    taken: list[Floats] = []
    for row in sorted(leading, key=rank.__getitem__)[::-1]:
        place = np.array([across[row], up[row]])
        apart = (np.any(np.abs(place - labelled) > spacing) for labelled in taken)
        if not ordinary[row] and np.isfinite(place).all() and all(apart):
            number = drawing.literal(str(frame["id" if "id" in frame.columns else "row"][int(row)]))
            ax.annotate(number, tuple(place), (4, 3), textcoords="offset points", fontsize=8)
            taken.append(place)
    ax.set_xlim(left=0)
    drawing.legend(ax, entries)


def _leverage(source: Regression | Diagnostics, ax: Axes) -> None:
    """Draws each row's studentised residual against its leverage."""
    checks = source if isinstance(source, Diagnostics) else source.diagnostics()
    flagged = checks.rows["flagged"].to_numpy()
    kinds = {"Ordinary": ~flagged, "Flagged": flagged}
    rows = checks.rows
    _map(ax, rows, "leverage", "studentised", kinds, rows["cooks_distance"].to_numpy())
    _limits(ax, high_leverage(checks.regression), LARGE_RESIDUAL)
    drawing.name_axes(ax, "Leverage", "Studentised residual")


def _robust_leverage(result: LeveragePoints, ax: Axes) -> None:
    """Draws each row's robust residual against the robust distance of its predictors."""
    points = result.points
    kinds = {kind.capitalize(): (points["kind"] == kind).to_numpy() for kind in KINDS}
    rank = np.abs(points["residual"].to_numpy()) * (1 + points["distance"].to_numpy())
    _map(ax, points, "distance", "residual", kinds, rank)
    _limits(ax, result.distance_cutoff, result.residual_cutoff)
    drawing.name_axes(ax, "Robust distance of the predictors", "Standardised robust residual")


def _limits(ax: Axes, leverage: float, residual: float) -> None:
    """Draws dotted lines where leverage counts as high, and where residuals count as large."""
    if np.isfinite(leverage):
        ax.axvline(leverage, **GUIDE)
    for sign in -1, 1:
        ax.axhline(sign * residual, **GUIDE)


def _subsets(frame: pl.DataFrame, ax: Axes, *, criterion: str = "bic") -> None:
    """Draws the criterion of each subset of terms against its size, and rings the best."""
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
    """The chart for a frame from `best_subsets`. Anything else raises an InputError."""
    if not isinstance(frame, pl.DataFrame) or {"size", *CRITERIA} - set(frame.columns):
        raise InputError("plot_subsets() takes the frame that best_subsets() returns.")
    return Chart("The best model of each size. Lower BIC is better.", partial(_subsets, frame))


def _interaction(result: Regression, ax: Axes, *, term: str) -> None:
    """Draws the prediction along one factor of `term`, with a line for each value of the other."""
    frame = interaction(result, term)
    along, across = (result.spec.factors[frame[role][0]] for role in ("along", "across"))
    count = int((frame["x"] == frame["x"][0]).sum())
    length = frame.height // count
    entries = []
    for index in range(min(count, MOST_LINES)):
        part = frame.slice(index * length, length)
        colour = COLOURS[index % len(COLOURS)]
        x, y, lower, upper = map(pl.Series.to_numpy, part["x", "predicted", "lower", "upper"])
        # The pairs of colour and dash would repeat after twelve lines.
        dashes = drawing.DASHES[(index + index // 12) % len(drawing.DASHES)]
        (line,) = ax.plot(x, y, color=colour, ls=dashes, marker="o" if along.levels else "")
        if count <= MOST_BANDS:
            ax.fill_between(x, lower, upper, color=colour, alpha=0.12, lw=0)
        entries.append((line, drawing.literal(part["line"][0], 24)))
    if along.levels:
        drawing.label_columns(ax, along.levels)
    drawing.name_axes(ax, along.name, f"Predicted {result.spec.response.text}")
    some = f", first {MOST_LINES} levels" if count > MOST_LINES else ""
    drawing.legend(ax, entries, drawing.literal(across.name) + some)


def _odds(fit: OrdinalRegression, ax: Axes) -> None:
    """Draws an ordinal logit's odds ratios with their intervals, on a log scale."""
    frame = journal.odds_ratios(fit).frame.filter(~pl.col("reference")).reverse()
    ratios, lower, upper = (frame[f"odds_{end}"].to_numpy() for end in ("ratio", "lower", "upper"))
    ax.hlines(range(frame.height), lower, upper, color=BLUE)
    ax.plot(ratios, range(frame.height), "o", color=BLUE)
    ax.axvline(1, color=GREY, ls=":")
    ax.set_xscale("log")
    ax.xaxis.set_major_formatter("{x:.10g}")
    if ax.get_xlim()[1] < 3 * ax.get_xlim()[0]:
        # So short a range has at most one power of ten, and the minor ticks carry the scale.
        ax.xaxis.set_minor_formatter("{x:.10g}")
    drawing.label_rows(ax, frame["label"].to_list())
    drawing.name_axes(ax, "Odds ratio" + " of a higher level" * (fit.thresholds.height > 1), "")


def _ranges(fit: FlexibleScore, ax: Axes) -> None:
    """Draws the range over which each predictor moves a flexible score's expected outcome."""
    frame = fit.importance.head(MOST_BARS).reverse()
    ax.hlines(range(frame.height), frame["lowest"], frame["highest"], color=SKY, lw=2)
    for place, term in enumerate(frame["term"]):
        points = fit.effects.filter(term=term)
        sizes = 8 + 120 * points["share"].to_numpy()
        ax.scatter(points["expected"], [place] * points.height, sizes, BLUE, zorder=3)
    drawing.label_rows(ax, frame["term"].to_list())
    drawing.name_axes(ax, f"Expected {fit.spec.response.text}", "")


def _effect(fit: FlexibleScore, ax: Axes, *, term: str) -> None:
    """Draws a flexible score's expected outcome along the predictor `term`."""
    points = fit.effects.filter(term=check_choice("term", term, fit.importance["term"].to_list()))
    is_numeric = points["label"].has_nulls()
    along = points["x"].to_list() if is_numeric else list(range(points.height))
    ax.plot(along, points["expected"], "o-" if is_numeric else "o", color=BLUE, ms=4)
    if not is_numeric:
        drawing.label_columns(ax, points["label"].to_list())
    # One scale for all the predictors keeps a faint effect from looking strong.
    ax.update_datalim([(along[0], end) for end in fit.effects["expected"].sort()[[0, -1]]])
    ax.autoscale_view()
    drawing.name_axes(ax, term, f"Expected {fit.spec.response.text}")


LEVERAGE_CAPTION = (
    "The leverage map. Rows to the right have unusual predictors, and rows outside the horizontal "
    "lines are far from the fit. Points are named by their id, or else by their row in the data, "
    "counted from 0."
)


@charts.register
def _regression_charts(result: Regression) -> Charts:
    if (sample := result.sample) is None:
        return {}
    caption = "Residuals against fitted values. The smoother stays near zero if the model is "
    caption += "linear. Each level of a rating scale forms a slanted line."
    offered = {"residuals": Chart(caption, partial(_residuals, result, sample))}
    caption = "Normal residuals lie along the line."
    offered["normal"] = Chart(caption, partial(_normal, result, sample))
    if result.geometry is not None:
        offered["leverage"] = Chart(LEVERAGE_CAPTION, partial(_leverage, result))
    for index, (along, across) in enumerate(pairs(result.spec)[:MOST_INTERACTIONS]):
        caption = f"The prediction along {along.name} for values of {across.name}, averaged over "
        caption += "the other predictors. Any bands are 95% intervals."
        draw = partial(_interaction, result, term=f"{along.name}:{across.name}")
        offered[drawing.series("interaction", index)] = Chart(caption, draw)
    return offered


@charts.register
def _ordinal_charts(fit: OrdinalRegression) -> Charts:
    if not (rows := fit.coefficients.height):
        return {}
    caption = "The odds ratio for one unit of each term, with its 95% interval."
    return {"odds_ratios": Chart(caption, partial(_odds, fit), drawing.size_for_rows(rows))}


@charts.register
def _flexible_charts(fit: FlexibleScore) -> Charts:
    if not (terms := fit.importance["term"].to_list()):
        return {}
    caption = "How far each predictor moves the expected outcome. Larger dots hold more cases."
    size = drawing.size_for_rows(min(len(terms), MOST_BARS))
    offered = {"effects": Chart(caption, partial(_ranges, fit), size)}
    for index, term in enumerate(terms[:MOST_EFFECTS]):
        caption = f"The expected outcome along {term}, averaged over the other predictors."
        draw = partial(_effect, fit, term=term)
        offered[drawing.series("effect", index)] = Chart(caption, draw, (6.2, 2.8), reported=False)
    return offered


@charts.register
def _diagnostics_charts(result: Diagnostics) -> Charts:
    leverage = Chart(LEVERAGE_CAPTION, partial(_leverage, result))
    return charts(result.regression) | {"leverage": leverage}


@charts.register
def _stepwise_charts(result: Stepwise) -> Charts:
    return charts(result.regression)


@charts.register
def _building_charts(result: ModelBuilding) -> Charts:
    subsets = result.screening.subsets
    curve = {} if subsets is None else {"subsets": subsets_chart(subsets)}
    return curve | charts(result.diagnostics)


@charts.register
def _leverage_charts(result: LeveragePoints) -> Charts:
    return {"leverage": Chart(LEVERAGE_CAPTION, partial(_robust_leverage, result))}


@charts.register
def _check_charts(result: RobustCheck) -> Charts:
    return charts(result.leverage)
