"""The layout and the figure of diagnostic accuracy: the ROC curve and the measures at each cut."""

from functools import partial
from typing import Any

import numpy as np

from unioda.classify.roc import Roc, direction_of
from unioda.report import blocks, cells, drawing
from unioda.report.blocks import Chart, Heading, Layout, Table, TableColumn, Verdict
from unioda.report.drawing import GREY, INK, Axes
from unioda.report.measures import INTERVAL, with_interval

AREA = cells.fixed(3)
COLOURS = (*drawing.HUES, drawing.SKY)
DASHES = ("-", "--", ":", "-.")
CURVE_STEPS = 2000
"""The rough number of steps to which an ROC curve is thinned for drawing, which is more than the
eye can see."""
CAPTION = (
    "The ROC curve: sensitivity against the rate of false positives, over every possible cut. "
    "Any dot marks the rule's figures as tabled, which may lie off the curve if they are held out. "
    "The diagonal is chance."
)
SIZE = (3.9, 3.7)


MEASURES: cells.Shown = {
    "sensitivity": ("Sensitivity, %", cells.fixed(1)),
    "specificity": ("Specificity, %", cells.fixed(1)),
    "ppv": ("PPV, %", cells.fixed(1)),
    "npv": ("NPV, %", cells.fixed(1)),
    "lr_positive": ("LR+", cells.ratio),
    "lr_negative": ("LR-", cells.ratio),
    "auc": ("AUC", AREA),
}


def _positive_levels(roc: Roc, level: Any) -> str:
    """The levels that count as positive at one cut, such as "3 or above"."""
    includes_higher = roc.ordered and level != roc.cuts["level"][-1]
    return cells.label(level) + (" or above" if includes_higher else "")


def _positive_scores(roc: Roc, cut: float | None) -> str | None:
    """The scores that count as positive at one cut, such as "above 2.5"."""
    if (rule := roc.rule) is None or cut is None:
        return None
    printed = rule.printed_cutpoints[rule.cutpoints.index(cut)]
    if rule.scale:
        printed = cells.label(rule.scale[int(cut) - 1])
    return cells.ranges([printed], rule.is_whole and not rule.scale)[direction_of(rule) > 0]


def _table(roc: Roc, name: str) -> Table:
    """Builds the table of diagnostic accuracy. With two levels it has a row for each measure, and
    with more levels a row for each cut."""
    frame = roc.cuts
    rows = [row for row in frame.to_dicts() if roc.auc is not None or row["measure"] != "auc"]
    for row in rows:
        show = MEASURES[row["measure"]][1]
        row |= {key: cells.cell(row[key], show) for key in ("estimate", "training")}
        has_limits = row["lower"] is not None
        row["limits"] = cells.limits(row["lower"], row["upper"], show) if has_limits else ""
    note = "PPV and NPV are the predictive values of a positive and a negative test, and LR+ and "
    note += "LR- their likelihood ratios."
    if len(roc.levels) == 2:
        names = [MEASURES[row["measure"]][0] for row in rows]
        columns = [TableColumn("Measure", names, cells.label)]
        headers = {"estimate": "Value"}
        if frame["training"].count():
            headers = {"training": "Training", "estimate": "Held out"}
        if frame["lower"].count():
            headers["limits"] = INTERVAL
        columns += [TableColumn(text, [row[key] for row in rows]) for key, text in headers.items()]
        positive = _positive_levels(roc, frame["level"][-1])
        if scores := _positive_scores(roc, rows[0]["cut"]):
            positive += f", and the test is positive at values {scores}"
        note = f"Positive is {positive}. {note}"
    else:
        cuts = [row for row in rows if row["measure"] == "sensitivity"]
        levels = [_positive_levels(roc, row["level"]) for row in cuts]
        columns = [TableColumn("Positive", levels, cells.label)]
        if frame["cut"].count():
            tests = [_positive_scores(roc, row["cut"]) for row in cuts]
            columns.append(TableColumn("Test", tests, cells.label))
        for measure in dict.fromkeys(row["measure"] for row in rows):
            chosen = (row for row in rows if row["measure"] == measure)
            texts = [row["estimate"] + (row["limits"] and f" ({row['limits']})") for row in chosen]
            columns.append(TableColumn(MEASURES[measure][0], texts))
        if frame["lower"].count():
            note += " 95% intervals are in brackets."
    title = f"Diagnostic accuracy in {roc.basis}"
    return Table(name, title, frame, columns, " ".join([note, *roc.notes]))


def auc_sentence(roc: Roc, verb: str = "is") -> str:
    """A sentence that states the AUC or its ordinal counterpart. It is empty if there is none."""
    if roc.auc is None:
        return ""
    name = "The AUC" if len(roc.levels) == 2 else "The concordance index (the ordinal AUC)"
    if roc.auc_interval:
        return f"{name} {verb} {with_interval(roc.auc_interval, show=AREA)}."
    return f"{name} {verb} {AREA(roc.auc)} in the rows that the scores were fitted to."


def roc_section(roc: Roc) -> Layout:
    """The table of diagnostic accuracy and the AUC, for the report of another result."""
    yield _table(roc, "diagnostic_accuracy")
    yield auc_sentence(roc) if len(roc.levels) > 2 else ""


@blocks.summary.register
def _roc_summary(roc: Roc) -> Layout:
    yield Heading("Diagnostic accuracy")
    yield _table(roc, "cuts")
    yield Verdict(auc_sentence(roc))


def draw(roc: Roc, ax: Axes) -> None:
    """Draws an ROC curve for each cut between levels, with a dot at the rule's figures."""
    ax.plot([0, 100], [0, 100], color=GREY, ls=":", lw=1)
    table = {(row["level"], row["measure"]): row for row in roc.cuts.to_dicts()}
    entries = []
    for index, ((level,), curve) in enumerate(roc.curve.group_by("level", maintain_order=True)):
        x = np.append(100 - curve["specificity"].to_numpy(), 0)
        y = np.append(curve["sensitivity"].to_numpy(), 0)
        kept = np.unique(np.floor((x + y) / 200 * CURVE_STEPS), return_index=True)[1]
        kept = np.union1d(kept, [*np.maximum(kept - 1, 0), len(x) - 1])
        colour = COLOURS[index % len(COLOURS)]
        dashes = DASHES[index // len(COLOURS) % len(DASHES)]
        (line,) = ax.plot(x[kept], y[kept], color=colour, ls=dashes, lw=1.6, clip_on=False)
        name = drawing.literal(_positive_levels(roc, level), 30)
        label = f"{name}: AUC {AREA(table[level, 'auc']['estimate'])}"
        if (cut := table[level, "auc"]["cut"]) is not None:
            sensitivity, specificity = (
                table[level, measure]["estimate"] for measure in ("sensitivity", "specificity")
            )
            dot = 100 - specificity, sensitivity
            ax.plot(*dot, "o", mfc=colour, mec=INK, zorder=4, clip_on=False)
            label += f", {drawing.literal(_positive_scores(roc, cut), 30)}"
        entries.append((line, label))
    ax.set(xlim=(0, 100), ylim=(0, 100), aspect="equal")
    drawing.name_axes(ax, "100 - specificity (%)", "Sensitivity (%)")
    if entries:
        lines, labels = zip(*entries[:12], strict=True)
        ax.legend(lines, labels, loc="lower right", frameon=False, fontsize="small")


@blocks.charts.register
def _roc_charts(roc: Roc) -> dict[str, Chart]:
    return {} if roc.auc is None else {"roc": Chart(CAPTION, partial(draw, roc), SIZE)}
