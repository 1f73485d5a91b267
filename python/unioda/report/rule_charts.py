"""The figures of rules: their cuts, accuracy, calibration, permutation tests and bootstraps."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from unioda.analyses.analysis import Analysis, Scored
from unioda.analyses.evaluation import Evaluation
from unioda.analyses.model import Model
from unioda.arrays import Floats, Ints
from unioda.classify.performance import Performance, Validation
from unioda.classify.roc import Roc, direction_of
from unioda.classify.rule import Rule
from unioda.data.provenance import NO_PROVENANCE
from unioda.regression.ordinal import OrdinalRegression
from unioda.regression.scorer import Scorer
from unioda.report import cells, drawing, roc
from unioda.report.blocks import Chart, Charts, charts
from unioda.report.classification import reports_roc, row_shares
from unioda.report.drawing import BLUE, GREY, INK, ORANGE, SKY, Axes
from unioda.resample.bootstrap import Bootstrap
from unioda.resample.significance import Significance

LARGEST_ANNOTATED_CONFUSION = 12
LARGEST_SCORE = 1e300
"""Scores beyond this size are not plotted, because the length of their axis would overflow."""
MOST_LINES = 12
MOST_LINES_WITH_LIMITS = 4
CALIBRATION = (
    "Calibration in {} rows: how often the outcome occurred, in groups of its predicted "
    "probability. Sound probabilities lie along the diagonal. Any bars are 95% intervals."
)


class RuleBars(NamedTuple):
    """One rule in the chart of sensitivity: its name, its colour and how well it did."""

    name: str
    colour: str
    training: Performance
    held_out: Validation | None


def _bands(ax: Axes, rule: Rule, span: Floats, **style: Any) -> Any:
    """Draws a horizontal box for each level that the rule predicts, over the range of scores that
    predicts it. `span` has the two ends of the axis of scores."""
    edges = np.clip([span[0], *rule.cutpoints, span[1]], *span)
    rows = {level: row for row, level in enumerate(rule.levels)}
    seen = np.diff(edges) > 0
    places = np.array([rows[level] for level in rule.classes])[seen]
    return ax.barh(places, np.diff(edges)[seen], left=edges[:-1][seen], **style)


def _shown_rows(scored: Scored, cases: int) -> tuple[Ints, str]:
    """Returns the positions of the training rows to draw as dots, and the legend's name for the
    dots.

    Weighted rows are drawn in proportion to their weights, so every dot stands for the same weight.
    """
    rows = len(scored.scores)
    dots = min(cases, drawing.MOST_POINTS)
    if scored.weights is None:
        return drawing.thinned(rows), "Cases" if dots == cases else f"{dots:,} random cases"
    running = np.cumsum(scored.weights)
    chosen = running.searchsorted((np.arange(dots) + 0.5) / dots * running[-1])
    return chosen, "Cases, by weight"


def _scores(result: Analysis, scored: Scored, ax: Axes) -> None:
    """Draws the training scores of each level, with boxes for the ranges that predict it."""
    levels = result.rule.levels
    rows, name = _shown_rows(scored, result.n)
    values = scored.scores[rows]
    distinct = np.unique(scored.scores[rows])
    if not isinstance(result, Model) and 1 < len(distinct) <= drawing.MOST_TICKS:
        # Cuts lie halfway between values, so this spreads the ties without crossing one.
        values = values + drawing.jitter(len(rows), seed=2) * np.diff(distinct).min()
    low = min(values.min(), scored.scores.min())
    high = max(values.max(), scored.scores.max())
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
    score = "Score" if isinstance(result, Model) else result.provenance.label(result.attribute)
    drawing.name_axes(ax, score, result.provenance.label(result.outcome))
    drawing.legend(ax, entries)


def _sensitivity(rules: list[RuleBars], outcome: str, ax: Axes) -> None:
    """Draws bars for each level's training sensitivity, and diamonds for its held-out one."""
    levels = rules[0].training.levels
    height = 0.8 / len(rules)
    entries = []
    markers = None
    for index, (name, colour, training, held_out) in enumerate(rules):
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


def _confusion(performance: Performance, ax: Axes) -> None:
    """Draws a confusion table as a heat map, shaded by the percentage of each actual level."""
    levels = performance.levels
    shares = row_shares(performance)
    image = ax.imshow(shares, cmap="Blues", vmin=0, aspect="auto")
    if len(levels) <= LARGEST_ANNOTATED_CONFUSION:
        size = "small" if len(levels) <= 8 else "x-small"
        for (row, column), cases in np.ndenumerate(performance.unweighted.confusion):
            share = cells.cell(float(shares[row, column]), cells.percent)
            text = cells.count(cases)
            if performance.cases is not None:
                text = f"{share}\n({text})"
            colour = "white" if shares[row, column] > 0.55 * np.nanmax(shares) else INK
            weight = "bold" if row == column else "normal"
            ax.text(column, row, text, ha="center", va="center", c=colour, size=size, weight=weight)
    ax.figure.colorbar(image, ax=ax, label="% of the actual level", shrink=0.8)
    ax.set_yticks(*drawing.ticks(levels))
    drawing.label_columns(ax, levels)
    drawing.name_axes(ax, "Predicted", "Actual")


def _permutations(test: Significance, ess: float, ax: Axes) -> None:
    """Draws a histogram of the ESS of shuffled outcomes, with a line at the observed `ess`."""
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


def _cuts(bootstrap: Bootstrap, ax: Axes) -> None:
    """Draws where each cut fell in the bootstrap resamples, with its estimate and interval."""
    cuts = bootstrap.cutpoints
    rows = np.arange(bootstrap.cutpoints.height)
    draws = bootstrap.draws.ravel()
    chosen = drawing.thinned(len(draws))
    spread = drawing.dots(ax, draws[chosen], chosen % len(rows) + drawing.jitter(len(chosen)), SKY)
    limits = ax.hlines(rows, cuts["lower"].to_numpy(), cuts["upper"].to_numpy(), INK, zorder=4)
    (points,) = ax.plot(cuts["estimate"].to_numpy(), rows, "o", mfc="white", mec=INK, zorder=5)
    drawing.label_rows(ax, cuts["cut"].to_list())
    drawing.name_axes(ax, "Score", "Cut")
    drawing.legend(ax, [(spread, "Resamples"), (limits, "95% interval"), (points, "Estimate")])


def _accuracy_charts(rules: list[RuleBars], outcome: str, rows: str) -> Charts:
    """The chart of sensitivity for all the rules, and the confusion chart for the last one.

    `rows` is the phrase with which the captions name the rows, such as " in the training rows".
    """
    performance = rules[-1].training
    diamonds = " Diamonds show it in held-out rows." if rules[-1].held_out else ""
    weighted = "" if performance.cases is None else " Percentages are weighted, with cases below."
    whose = ", with optimised cuts" if len(rules) > 1 else ""
    width, height = drawing.size_for_rows(len(performance.levels))
    caption = f"Bars show the sensitivity of each level{rows}.{diamonds}"
    # With two levels, the bars would only repeat two figures of the first table.
    has_many = len(performance.levels) > 2
    draw = partial(_sensitivity, rules, outcome)
    bars = Chart(caption, draw, (width, height), has_many and len(rules) > 1, has_many)
    caption = f"Actual against predicted levels{rows}{whose}. The diagonal is correct.{weighted}"
    table = Chart(
        caption, partial(_confusion, performance), (width, max(height, 3.6)), reported=False
    )
    return {"sensitivity": bars, "confusion": table}


def _roc_chart(assessed: Performance, rule: Rule | None, make_roc: Callable[[], Roc]) -> Charts:
    """Returns the chart of the ROC curve under the key "roc", or an empty mapping if the scores
    allow none. With two levels the chart opens the report."""
    is_binary = len(assessed.levels) == 2
    predictions = assessed.predictions
    if not (predictions and predictions.scores is not None and rule and reports_roc(assessed)):
        return {}
    is_ranked = direction_of(rule) or predictions.chances is not None
    if not (is_ranked and (assessed.values or is_binary)) or assessed.ess is None:
        return {}
    return {
        "roc": Chart(
            roc.CAPTION, lambda ax: roc.draw(make_roc(), ax), roc.SIZE, is_binary, is_binary
        )
    }


def calibration_chart(result: Analysis | Evaluation, rows: str) -> Chart:
    """The calibration plot. `rows` is the caption's word for the rows, such as "held-out"."""
    return Chart(CALIBRATION.format(rows), partial(_calibration, result), roc.SIZE)


def _calibration(result: Analysis | Evaluation, ax: Axes) -> None:
    """Draws how often each level occurred in held-out rows, against its predicted chance."""
    curves = result.calibration().partition_by("level", maintain_order=True)
    levels = len(curves)
    # With two levels, each line mirrors the other, so one is enough.
    curves = curves[1:] if levels == 2 else curves[:MOST_LINES]
    entries = []
    styles = product(drawing.DASHES, (*drawing.HUES, INK))
    for bands, (dashes, colour) in zip(curves, styles, strict=False):
        x, y, lower, upper = 100 * bands.drop("level").to_numpy().T
        (line,) = ax.plot(x, y, color=colour, ls=dashes, marker="o", ms=4)
        if len(curves) <= MOST_LINES_WITH_LIMITS:
            ax.vlines(x, lower, upper, color=colour, alpha=0.4)
        entries.append((line, drawing.literal(bands["level"][0], 24)))
    top = min(100, max(ax.get_xlim()[1], ax.get_ylim()[1]))
    ax.plot([0, top], [0, top], color=GREY, ls=":", zorder=1)
    outcome = (result.provenance or NO_PROVENANCE).label(result.outcome)
    event = f" of {outcome} = {cells.label(curves[0]['level'][0])}" if levels == 2 else ""
    drawing.name_axes(ax, f"Predicted probability{event} (%)", "Observed (%)")
    if levels > 2:
        some = f", first {MOST_LINES} levels" if levels > MOST_LINES else ""
        drawing.legend(ax, entries, drawing.literal(outcome) + some)


@charts.register
def _performance_charts(performance: Performance) -> Charts:
    rule = performance.predictions.rule if performance.predictions else None
    offered = _accuracy_charts([RuleBars("Predictions", BLUE, performance, None)], "Level", "")
    return offered | _roc_chart(performance, rule, performance.roc)


@charts.register
def _analysis_charts(result: Analysis) -> Charts:
    offered = {}
    scored = None if result.rule.mapping else result.scored
    if scored is not None and max(-scored.scores.min(), scored.scores.max()) < LARGEST_SCORE:
        caption = "Training rows by level. A box spans the values that predict its level, so the "
        caption += "rows inside it are classified correctly."
        size = drawing.size_for_rows(len(result.rule.levels))
        offered["scores"] = Chart(caption, partial(_scores, result, scored), size)
    rules = [RuleBars("Optimised", BLUE, result.training, result.validation)]
    if isinstance(result, Model):
        standard = result.standard
        rules.insert(0, RuleBars("Standard", ORANGE, standard.training, standard.validation))
    offered |= _accuracy_charts(rules, result.outcome, " in the training rows")
    if result.validation:
        offered |= _roc_chart(result.validation, result.rule, result.roc)
    test = result.significance
    ess = result.training.ess
    # A subsample's permutations are not on the scale of the full sample's ESS.
    if test and np.isfinite(test.null_ess).any() and test.subsample is None and ess is not None:
        caption = f"The ESS that the whole analysis reaches in {len(test.null_ess):,} shuffles of "
        caption += "the outcome, beside the observed ESS."
        draw = partial(_permutations, test, ess)
        offered["permutations"] = Chart(caption, draw, (6.2, 2.8), reported=False)
    if isinstance(result, Model) and isinstance(result.regression, Scorer | OrdinalRegression):
        offered |= charts(result.regression)
    if result.held_out_scores is not None:
        offered["calibration"] = calibration_chart(result, "held-out")
    return offered


@charts.register
def _bootstrap_charts(bootstrap: Bootstrap) -> Charts:
    if not bootstrap.cutpoints.height:
        return {}
    size = drawing.size_for_rows(bootstrap.cutpoints.height)
    return {"cuts": Chart("Where each cut fell in the resamples.", partial(_cuts, bootstrap), size)}
