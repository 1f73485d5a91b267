"""The summaries, reports and figures of `evaluate`: a rule's validation on new rows, beside its own
(internal) validation or group by group."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from unioda._core import __version__
from unioda.analyses.evaluation import ENDS, Evaluation, GroupEvaluation
from unioda.checks import check_choice
from unioda.classify.forecasts import WHOLE_FIGURES
from unioda.classify.intervals import Interval
from unioda.classify.performance import Performance
from unioda.classify.rule import Rule
from unioda.data.provenance import NO_PROVENANCE
from unioda.report import blocks, cells, classification, drawing, measures, roc, rule_charts
from unioda.report.blocks import Chart, Charts, Heading, Layout, Table, TableColumn, Verdict
from unioda.report.drawing import BLUE, GREY, INK, ORANGE, Axes

SHOWN: cells.Shown = {
    "concordance": ("Concordance index", roc.AREA),
    **{name: roc.MEASURES[name] for name in ("auc", "sensitivity", "specificity", "ppv", "npv")},
    "accuracy": ("Correct overall, %", cells.fixed(1)),
    "ess": ("ESS", cells.fixed(1)),
    "brier": ("Brier score", cells.fixed(3)),
    "calibration_slope": ("Calibration slope", cells.fixed(2)),
    "observed_expected": ("Observed/expected", cells.fixed(2)),
    "shift": ("Shift", cells.fixed(3)),
}
"""The measures that a validation reports, in their order."""
CALIBRATION = ("calibration_slope", "observed_expected")
OF_GROUPS = ("concordance", "auc", "accuracy", "shift", *CALIBRATION)
NOUNS = {"auc": "AUC", "concordance": "concordance index", "accuracy": "percentage correct"}
NOTE = (
    "95% intervals are in brackets. Sound probabilities have a calibration slope of 1, and as many "
    "observed cases as expected. Shift is the population stability index of the scores, which "
    "chance alone raises in a small sample."
)


def _with_limits(row: Any, show: cells.Format) -> str:
    """Writes an estimate, followed in brackets by its limits if it has any."""
    estimate, lower, upper = row
    text = cells.cell(estimate, show)
    return text if lower is None else f"{text} ({cells.limits(lower, upper, show)})"


def _event(result: Evaluation, level: Any) -> str:
    """The words for one event, such as "3 or above"."""
    has_higher = bool(result.values) and level != result.levels[-1]
    return cells.label(level) + " or above" * has_higher


def _validation_table(result: Evaluation) -> Table:
    """The table of every figure in the new rows, beside that of the rule's own validation."""
    analysis = None if isinstance(result.source, Rule) else result.source
    internal = (analysis and analysis.internal_figures) or {}
    rows = []
    for name in filter(result.external.__contains__, SHOWN):
        levels = [None] if name in WHOLE_FIGURES else result.event_levels
        before = internal.get(name, result.external[name] * np.nan)
        both = np.hstack([result.external[name], before]).tolist()
        rows += [(name, level, *figures) for level, figures in zip(levels, both, strict=True)]
    sides = [["estimate", "lower", "upper"], [f"internal{end}" for end in ENDS]]
    frame = pl.DataFrame(
        rows, ["measure", "level", *sides[0], *sides[1]], orient="row", strict=False
    )
    frame = frame.fill_nan(None).filter(
        pl.any_horizontal(pl.col("estimate", "internal").is_not_null())
    )
    names = frame["measure"].to_list()
    columns = [TableColumn("Measure", [SHOWN[name][0] for name in names], cells.label)]
    note = f"Positive is {cells.label(result.levels[-1])}. {NOTE}"
    if len(result.levels) > 2:
        events = ["" if level is None else _event(result, level) for level in frame["level"]]
        columns.append(TableColumn("Positive", events, cells.label))
        note = NOTE
    for header, keys in ("Internal validation", sides[1]), ("New rows", sides[0]):
        if frame[keys[0]].count():
            shows = (SHOWN[name][1] for name in names)
            columns.append(TableColumn(header, list(map(_with_limits, frame[keys].rows(), shows))))
    if analysis and analysis.validation:
        note += f" Internal validation: {classification.held_out_size(analysis.validation)}."
    return Table("validation", "Performance", frame, columns, note, main=True)


def _leading_measure(result: Evaluation) -> str:
    """The name of the measure of discrimination with which a finding opens."""
    name = "auc" if len(result.levels) == 2 else "concordance"
    return name if np.isfinite(result.external.get(name, np.nan)).all() else "accuracy"


def _outcome(result: Evaluation) -> str:
    return (result.provenance or NO_PROVENANCE).label(result.outcome)


@cells.prose
def _cases(result: Evaluation) -> Iterator[str]:
    """Sentences on the new cases that were used and left out, and on their sampling design."""
    assert result.provenance is not None
    assert result.predictions is not None
    used = cells.counted(result.n, "new case")
    if len(result.levels) == 2:
        events = round(result.unweighted.totals[1])
        used += f", of which {events:,} had {_outcome(result)} = {cells.label(result.levels[1])}"
    yield f"There were {used}."
    yield from classification.cases_left_out(result.dropped, result.provenance)
    units = result.predictions.units
    if design := [x for x in ("weights", "clusters", "strata") if getattr(units, x) is not None]:
        yield f"The figures allow for {cells.listed(design)}."


@cells.prose
def _methods(result: Evaluation) -> Iterator[str]:
    """The methods paragraph of a validation on new rows."""
    assert result.predictions is not None
    units = result.predictions.units
    is_plain = units.weights is None and not units.is_complex
    yield f"We applied the rule for {_outcome(result)} to the new cases without refitting it."
    yield "The 95% intervals of percentages rest on Wilson's method."
    if (name := _leading_measure(result)) != "accuracy":
        error = "DeLong's" if is_plain and name == "auc" else "a linearised"
        yield f"That of the {NOUNS[name]} used {error} standard error on the logit scale."
    if result.net_benefit is not None:
        yield "The calibration slope is that of a logistic regression of the outcome on the log"
        yield "odds of its predicted probability. Observed/expected is the number of events over"
        yield "the sum of their probabilities, and the Brier score is the mean squared error of"
        yield "the probabilities. We assessed clinical or practical use by decision curves."
    if result.shift is not None:
        parts = "leaves" if result.leaves else "up to ten ranges of the training scores"
        yield f"The population stability index compared the shares of cases in {parts}."
    if not is_plain:
        yield "Standard errors were linearised to allow for the sampling design."
    yield f"All computations used unioda {__version__}."


@cells.prose
def _verdict(result: Evaluation) -> Iterator[str]:
    """Sentences on the discrimination in the new rows and, with two levels, on the calibration."""
    name = _leading_measure(result)
    stated = measures.with_interval(Interval(*result.external[name][0]), show=SHOWN[name][1])
    yield f"In {cells.counted(result.n, 'new case')}, the {NOUNS[name]} is {stated}."
    if name == "auc":
        hits, rejections = map(cells.percent, result.sensitivity[::-1])  # type: ignore[arg-type]
        yield f"The rule has a sensitivity of {hits} and a specificity of {rejections}."
    faults = {
        "calibration_slope": ("too extreme", "too cautious"),
        "observed_expected": ("too high on average", "too low on average"),
    }
    for name, (if_below, if_above) in faults.items():
        if isinstance(figure := getattr(result, name), Interval):
            fault = if_below if figure.upper < 1 else if_above if figure.lower > 1 else ""
            stated = measures.with_interval(figure, show=SHOWN[name][1])
            yield f"{SHOWN[name][0]} is {stated}{fault and f', so the probabilities are {fault}'}."


@blocks.summary.register
def _summary(result: Evaluation) -> Layout:
    yield Heading(f"Validation on new rows: {_outcome(result)}")
    yield from (_cases(result), _validation_table(result))
    yield from blocks.notes(result.notes)
    yield Verdict(_verdict(result))


@blocks.details.register
def _details(result: Evaluation) -> Layout:
    yield Heading("Details")
    yield classification.confusion_table(result, "confusion", "Confusion table")
    by_level = classification.sensitivity_table(result, None)
    yield replace(by_level, main=False, reported=len(result.levels) > 2)
    yield from (Heading("Methods, to adapt for a paper"), _methods(result))


def _decision_curve(result: Evaluation, ax: Axes, level: Any = None) -> None:
    """Draws the net benefit of each policy against the threshold, for the event of `level`."""
    assert result.net_benefit is not None
    levels = result.event_levels.to_list()
    place = -1 if level is None else levels.index(check_choice("level", level, levels))
    curve = result.net_benefit.partition_by("level", maintain_order=True)[place]
    policies = {"net_benefit": "Probabilities", "rule": "Rule", "treat_all": "Treat all"}
    entries = []
    for (name, text), colour, dashes in zip(
        policies.items(), (BLUE, ORANGE, GREY), drawing.DASHES, strict=False
    ):
        (line,) = ax.plot(100 * curve["threshold"], curve[name], c=colour, ls=dashes)
        entries.append((line, text))
    entries.append((ax.axhline(0, c=INK, lw=0.8), "Treat none"))
    top = max(curve["net_benefit"][0], curve["treat_all"][0], 0.01)
    ax.set(xlim=(0, 100), ylim=(-0.2 * top, 1.1 * top))
    drawing.name_axes(
        ax,
        f"Threshold probability of {_outcome(result)} = {_event(result, levels[place])} (%)",
        "Net benefit",
    )
    drawing.legend(ax, entries)


@blocks.charts.register
def _charts(result: Evaluation) -> Charts:
    inherited = blocks.charts.dispatch(Performance)(result)
    offered = {kind: inherited[kind] for kind in inherited.keys() & {"roc"}}
    if result.net_benefit is not None:
        offered["calibration"] = rule_charts.calibration_chart(result, "the new")
        caption = "The decision curve: true positives per case, less false positives weighted by "
        caption += "the odds of the threshold. The highest line is the best policy."
        offered["net_benefit"] = Chart(caption, partial(_decision_curve, result), (6.2, 3.2))
    return offered | {
        kind: replace(chart, reported=False) for kind, chart in inherited.items() if kind != "roc"
    }


def _group_name(values: tuple[Any, ...]) -> str:
    return ", ".join("missing" if value is None else cells.label(value) for value in values)


def _groups_table(result: GroupEvaluation, name: str, title: str) -> Table:
    """The table with a row for each group or, if its name is "levels", for each group and event."""
    frame = result.frame(by_level=name == "levels")
    keys = [*result.by, "level"] if name == "levels" else list(result.by)
    columns = [
        TableColumn(", ".join(keys), list(map(_group_name, frame[keys].rows())), cells.label)
    ]
    columns.append(TableColumn("n", frame["n"]))
    for measure in OF_GROUPS:
        if measure in frame.columns and frame[measure].count():
            header, show = SHOWN[measure]
            rows = zip(
                *(frame.get_column(measure + end, default=[None] * len(frame)) for end in ENDS),
                strict=True,
            )
            texts = [_with_limits(row, show) for row in rows]
            group = "Probabilities" if measure in CALIBRATION else ""
            columns.append(TableColumn(header, texts, group=group))
    note = f"{NOTE} A dash marks a figure that a group's cases cannot give."
    return Table(name, title, frame, columns, note, main=name == "groups")


@blocks.summary.register
def _groups_summary(result: GroupEvaluation) -> Layout:
    yield Heading(f"Validation on new rows, by {cells.listed(result.by)}")
    yield _groups_table(result, "groups", "Performance in each group")
    yield from classification.cases_left_out(result.provenance.dropped, result.provenance)
    yield from blocks.notes(result.notes)


@blocks.details.register
def _groups_details(result: GroupEvaluation) -> Layout:
    if len(result.overall.levels) > 2:
        yield _groups_table(result, "levels", "Performance in each group, for each level or above")
    yield Heading("All the groups together")
    yield from (_cases(result.overall), replace(_validation_table(result.overall), main=False))
    yield from (_verdict(result.overall), Heading("Methods, to adapt for a paper"))
    yield f"{_methods(result.overall)} Each group was treated as a subpopulation of the sample."


def _forest(
    result: GroupEvaluation, ax: Axes, measure: str | None = None, level: Any = None
) -> None:
    """Draws one measure with its interval for each group, and a line at its overall value."""
    overall = result.overall
    known = [name for name in SHOWN if np.isfinite(overall.external.get(name, np.nan)).any()]
    measure = known[0] if measure is None else check_choice("measure", measure, known)
    levels = overall.event_levels.to_list()
    place = (
        -1
        if level is None or measure in WHOLE_FIGURES
        else levels.index(check_choice("level", level, levels))
    )
    groups = result.groups.values()
    figures = np.array([one.external[measure][place] if one else [np.nan] * 3 for one in groups])
    rows = np.arange(len(groups))
    limits = ax.hlines(rows, figures[:, 1], figures[:, 2], BLUE)
    ax.plot(figures[:, 0], rows, "s", c=BLUE, ms=np.clip(150 / len(rows), 1, 5))
    line = ax.axvline(overall.external[measure][place, 0], c=INK, ls=":")
    drawing.label_rows(ax, list(map(_group_name, result.frame()[list(result.by)].rows())))
    ax.invert_yaxis()
    event = (
        ""
        if measure in WHOLE_FIGURES or len(levels) == 1
        else f", {_event(overall, levels[place])}"
    )
    drawing.name_axes(ax, SHOWN[measure][0] + event, ", ".join(result.by))
    drawing.legend(ax, [(limits, measures.INTERVAL), (line, "All groups")])


@blocks.charts.register
def _groups_charts(result: GroupEvaluation) -> Charts:
    size = drawing.size_for_rows(len(result.groups))
    caption = "Discrimination in each group, with 95% intervals. A group of one level has none."
    overall = blocks.charts(result.overall)
    return {"forest": Chart(caption, partial(_forest, result), size)} | {
        kind: replace(chart, leads=False, reported=False) for kind, chart in overall.items()
    }
