"""Figures of rules, their performance, their tests and their bootstraps."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from unioda.analyses.analysis import Analysis, Scored
from unioda.analyses.model import Model
from unioda.arrays import Floats, Ints
from unioda.classify.performance import Performance, Validation
from unioda.classify.roc import Roc, direction_of
from unioda.classify.rule import Rule
from unioda.regression.ordinal import OrdinalRegression
from unioda.regression.scorer import Scorer
from unioda.report import cells, drawing, roc
from unioda.report.blocks import Chart, charts
from unioda.report.calibration import calibration_chart
from unioda.report.classification import is_diagnosed, row_shares
from unioda.report.drawing import BLUE, GREY, INK, ORANGE, SKY
from unioda.resample.bootstrap import Bootstrap
from unioda.resample.significance import Significance

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LARGEST_ANNOTATED_CONFUSION = 12
LARGEST_SCORE = 1e300
"""Past this, the length of an axis overflows."""

Side = tuple[str, str, Performance, Validation | None]
"""The name and colour of a rule, with its performance in training and held out."""


def _bands(ax: "Axes", rule: Rule, span: Floats, **style: Any) -> Any:
    """On each level's row, the range of scores that predicts it."""
    edges = np.clip([span[0], *rule.cutpoints, span[1]], *span)
    rows = {level: row for row, level in enumerate(rule.levels)}
    seen = np.diff(edges) > 0
    places = np.array([rows[level] for level in rule.classes])[seen]
    return ax.barh(places, np.diff(edges)[seen], left=edges[:-1][seen], **style)


def _shown_rows(scored: Scored, cases: int) -> tuple[Ints, str]:
    """The row of each dot, and what to call the dots. Every dot stands for the same weight."""
    rows, dots = len(scored.scores), min(cases, drawing.MOST_POINTS)
    if scored.weights is None:
        return drawing.thinned(rows), "Cases" if dots == cases else f"{dots:,} random cases"
    running = np.cumsum(scored.weights)
    chosen = running.searchsorted((np.arange(dots) + 0.5) / dots * running[-1])
    return chosen, "Cases, by weight"


def _scores(result: Analysis, scored: Scored, ax: "Axes") -> None:
    levels = result.rule.levels
    rows, name = _shown_rows(scored, result.n)
    values, distinct = scored.scores[rows], np.unique(scored.scores[rows])
    if not isinstance(result, Model) and 1 < len(distinct) <= drawing.MOST_TICKS:
        # Cuts lie halfway between values, so this spreads the ties without crossing one.
        values = values + drawing.jitter(len(rows), seed=2) * np.diff(distinct).min()
    low, high = min(values.min(), scored.scores.min()), max(values.max(), scored.scores.max())
    span = np.array([low, high]) + np.array([-0.03, 0.03]) * ((high - low) or 1)
    width = 1.2 if len(levels) <= drawing.MOST_TICKS else 0.4
    optimised = _bands(ax, result.rule, span, height=0.9, fc=(SKY, 0.45), ec=BLUE, lw=width)
    entries = [(optimised, "Optimised cuts")]
    if isinstance(result, Model):
        style = {"height": 0.72, "fill": False, "ec": ORANGE, "lw": 1.4 * width, "ls": (0, (3, 1))}
        entries.insert(0, (_bands(ax, result.standard.rule, span, **style), "Standard cuts"))
    cases = drawing.dots(ax, values, scored.codes[rows] + drawing.jitter(len(rows)))
    entries.append((cases, name))
    if result.rule.scale:
        drawing.label_columns(ax, result.rule.scale, first=1)
    ax.set_xlim(*span)
    drawing.label_rows(ax, levels)
    score = "Score" if isinstance(result, Model) else result.attribute
    drawing.name_axes(ax, score, result.outcome)
    drawing.legend(ax, entries)


def _sensitivity(sides: list[Side], outcome: str, ax: "Axes") -> None:
    levels = sides[0][2].levels
    height = 0.8 / len(sides)
    entries, markers = [], None
    for index, (name, colour, training, held_out) in enumerate(sides):
        rows = np.arange(len(levels)) + 0.4 - height * (index + 0.5)
        lengths = np.array(training.sensitivity, np.float64)
        entries.append((ax.barh(rows, lengths, height, color=colour), name))
        if held_out:
            validated = np.array(held_out.sensitivity, np.float64)
            size = float(np.clip(80 / len(levels), 1.5, 5))
            style: dict[str, Any] = {"ms": size, "mfc": "white", "mec": INK, "clip_on": False}
            (markers,) = ax.plot(validated, rows, "D", **style, zorder=3)
    guessing = ax.axvline(100 / len(levels), color=GREY, ls=":", lw=1.2)
    ax.set_xlim(0, min(100, ax.get_xlim()[1]))
    drawing.label_rows(ax, levels)
    drawing.name_axes(ax, "Sensitivity (% of the level predicted correctly)", outcome)
    held = [(markers, "Held out")] if markers else []
    drawing.legend(ax, [*entries, *held, (guessing, "Guessing")])


def _confusion(performance: Performance, ax: "Axes") -> None:
    levels, shares = performance.levels, row_shares(performance)
    image = ax.imshow(shares, cmap="Blues", vmin=0, aspect="auto")
    if len(levels) <= LARGEST_ANNOTATED_CONFUSION:
        for (row, column), cases in np.ndenumerate(performance.unweighted.confusion):
            share = cells.cell(float(shares[row, column]), cells.percent)
            ax.text(
                column,
                row,
                cells.count(cases)
                if performance.cases is None
                else f"{share}\n({cells.count(cases)})",
                ha="center",
                va="center",
                color="white" if shares[row, column] > 0.55 * np.nanmax(shares) else INK,
                fontsize="small" if len(levels) <= 8 else "x-small",
                fontweight="bold" if row == column else "normal",
            )
    ax.figure.colorbar(image, ax=ax, label="% of the actual level", shrink=0.8)
    ax.set_yticks(*drawing.ticks(levels))
    drawing.label_columns(ax, levels)
    drawing.name_axes(ax, "Predicted", "Actual")


def _permutations(test: Significance, ess: float, ax: "Axes") -> None:
    null = test.null_ess[np.isfinite(test.null_ess)]
    bins = min(40, len(np.unique(null.round(9))))
    *_, bars = ax.hist(null, bins, color="#BBBBBB", ec="white", lw=0.3)
    entries: list[tuple[Any, str]] = [(bars, "Shuffled outcomes")]
    if test.chance_ess is not None:
        mean = ax.axvline(test.chance_ess, color=INK, ls=":")
        entries.append((mean, f"Chance, {cells.points(test.chance_ess)}"))
    entries.append((ax.axvline(ess, color=BLUE, lw=2), f"Observed, {cells.points(ess)}"))
    drawing.name_axes(ax, "Training ESS of the optimal rule", "Permutations")
    drawing.legend(ax, entries)


def _cuts(bootstrap: Bootstrap, ax: "Axes") -> None:
    cuts, rows = bootstrap.cutpoints, np.arange(bootstrap.cutpoints.height)
    draws = bootstrap.draws.ravel()
    chosen = drawing.thinned(len(draws))
    spread = drawing.dots(ax, draws[chosen], chosen % len(rows) + drawing.jitter(len(chosen)), SKY)
    limits = ax.hlines(rows, cuts["lower"].to_numpy(), cuts["upper"].to_numpy(), INK, zorder=4)
    (found,) = ax.plot(cuts["estimate"].to_numpy(), rows, "o", mfc="white", mec=INK, zorder=5)
    drawing.label_rows(ax, cuts["cut"].to_list())
    drawing.name_axes(ax, "Score", "Cut")
    drawing.legend(ax, [(spread, "Resamples"), (limits, "95% interval"), (found, "Estimate")])


def _accuracy_charts(sides: list[Side], outcome: str, rows: str) -> dict[str, Chart]:
    performance = sides[-1][2]
    count = len(performance.levels)
    diamonds = " Diamonds show it in held-out rows." if sides[-1][3] else ""
    weighted = "" if performance.cases is None else " Percentages are weighted, with cases below."
    whose = ", with optimised cuts" if len(sides) > 1 else ""
    return {
        "sensitivity": Chart(
            f"Bars show the sensitivity of each level{rows}.{diamonds}",
            partial(_sensitivity, sides, outcome),
            drawing.size_for_rows(count),
            leads=len(sides) > 1,
        ),
        "confusion": Chart(
            f"Actual against predicted levels{rows}{whose}. The diagonal is correct.{weighted}",
            partial(_confusion, performance),
            (7.0, max(drawing.size_for_rows(count)[1], 4.2)),
        ),
    }


def _roc(diagnose: Callable[[], Roc], ax: "Axes") -> None:
    roc.draw(diagnose(), ax)


def _roc_chart(
    judged: Performance, rule: Rule | None, diagnose: Callable[[], Roc]
) -> dict[str, Chart]:
    """The report of a two-class marker opens with it."""
    found, levels = judged.predictions, len(judged.levels)
    if not (found and found.scores is not None and rule and is_diagnosed(judged)):
        return {}
    if not (direction_of(rule) and (judged.values or levels == 2)) or judged.ess is None:
        return {}
    return {"roc": Chart(roc.CAPTION, partial(_roc, diagnose), roc.SIZE, leads=levels == 2)}


@charts.register
def _(performance: Performance) -> dict[str, Chart]:
    rule = performance.predictions.rule if performance.predictions else None
    offered = _accuracy_charts([("Predictions", BLUE, performance, None)], "Level", "")
    return offered | _roc_chart(performance, rule, performance.roc)


@charts.register
def _(result: Analysis) -> dict[str, Chart]:
    offered = {}
    scored = None if result.rule.mapping else result.scored
    if scored is not None and max(-scored.scores.min(), scored.scores.max()) < LARGEST_SCORE:
        offered["scores"] = Chart(
            "Training rows by level. A box spans the values that predict its level, so the rows "
            "inside it are classified correctly.",
            partial(_scores, result, scored),
            drawing.size_for_rows(len(result.rule.levels)),
        )
    sides: list[Side] = [("Optimised", BLUE, result.training, result.validation)]
    if isinstance(result, Model):
        sides.insert(0, ("Standard", ORANGE, result.standard.training, result.standard.validation))
    offered |= _accuracy_charts(sides, result.outcome, " in the training rows")
    if result.validation:
        offered |= _roc_chart(result.validation, result.rule, result.roc)
    test, ess = result.significance, result.training.ess
    # A subsample's permutations are not on the scale of the full sample's ESS.
    if test and np.isfinite(test.null_ess).any() and test.subsample is None and ess is not None:
        offered["permutations"] = Chart(
            f"The ESS that the whole analysis reaches in {len(test.null_ess):,} shuffles of the "
            "outcome, beside the observed ESS.",
            partial(_permutations, test, ess),
            (7.0, 3.2),
        )
    if isinstance(result, Model) and isinstance(result.regression, Scorer | OrdinalRegression):
        offered |= charts(result.regression)
    return offered | calibration_chart(result)


@charts.register
def _(bootstrap: Bootstrap) -> dict[str, Chart]:
    if not bootstrap.cutpoints.height:
        return {}
    size = drawing.size_for_rows(bootstrap.cutpoints.height)
    return {"cuts": Chart("Where each cut fell in the resamples.", partial(_cuts, bootstrap), size)}
