"""The layout and the figure of diagnostic accuracy."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from unioda.classify.roc import Roc, direction_of
from unioda.report import cells, drawing
from unioda.report.blocks import (
    Block,
    Chart,
    Column,
    Finding,
    Heading,
    Paragraph,
    Table,
    charts,
    summary,
)
from unioda.report.drawing import BLUE, GREEN, GREY, INK, ORANGE, PURPLE, RED, SKY
from unioda.report.measures import with_interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes

AREA = cells.fixed(3)
COLOURS = (BLUE, ORANGE, GREEN, RED, PURPLE, SKY)
DASHES = ("-", "--", ":", "-.")
CURVE_STEPS = 2000
"""A curve keeps a point for each step of this many along its way, which no eye can tell apart."""
CAPTION = (
    "The ROC curve: sensitivity against the rate of false positives, over every possible cut. "
    "A dot marks the rule's cut, and the diagonal is chance."
)
SIZE = (6.0, 5.6)


def _ratio(value: float) -> str:
    """Two decimals, unless they would print the ratio as 0 or 1 or it is large."""
    is_plain = value in (0, 1) or (0.01 <= value < 100 and abs(value - 1) >= 0.01)
    return f"{value:.2f}" if is_plain else cells.ratio(value)


MEASURES: cells.Shown = {
    "sensitivity": ("Sensitivity, %", cells.fixed(1)),
    "specificity": ("Specificity, %", cells.fixed(1)),
    "ppv": ("PPV, %", cells.fixed(1)),
    "npv": ("NPV, %", cells.fixed(1)),
    "lr_positive": ("LR+", _ratio),
    "lr_negative": ("LR-", _ratio),
    "auc": ("AUC", AREA),
}


def _positive(roc: Roc, level: Any) -> str:
    return cells.label(level) + " or above" * (roc.ordered and level != _top(roc))


def _top(roc: Roc) -> Any:
    return roc.cuts["level"][-1]


def _test(roc: Roc, cut: float | None) -> str | None:
    """The scores that count as positive, such as "above 2.5"."""
    rule = roc.rule
    if rule is None or cut is None:
        return None
    rises = direction_of(rule) > 0
    if rule.scale:
        return f"{'above' if rises else 'up to'} {cells.label(rule.scale[int(cut) - 1])}"
    return f"{'above' if rises else 'up to'} {rule.printed_cutpoints[rule.cutpoints.index(cut)]}"


def table(roc: Roc, name: str = "cuts") -> Table:
    frame = roc.cuts
    known = frame if roc.auc is not None else frame.filter(pl.col("measure") != "auc")
    rows = known.to_dicts()
    for row in rows:
        show = MEASURES[row["measure"]][1]
        row |= {key: cells.cell(row[key], show) for key in ("estimate", "training")}
        row["limits"] = (
            "" if row["lower"] is None else cells.limits(row["lower"], row["upper"], show)
        )
    remarks = [
        "PPV and NPV are the predictive values of a positive and a negative test, and LR+ and LR- "
        "their likelihood ratios."
    ]
    if len(roc.levels) == 2:
        columns = [Column("Measure", [MEASURES[row["measure"]][0] for row in rows], cells.label)]
        validated = frame["training"].count() > 0
        if validated:
            columns.append(Column("Training", [row["training"] for row in rows]))
        columns.append(Column("Held out" if validated else "Value", [r["estimate"] for r in rows]))
        if frame["lower"].count():
            columns.append(Column("95% interval", [row["limits"] for row in rows]))
        test = _test(roc, rows[0]["cut"])
        remarks.insert(
            0, f"Positive is {_positive(roc, _top(roc))}{f', at values {test}' if test else ''}."
        )
    else:
        firsts = [row for row in rows if row["measure"] == "sensitivity"]
        columns = [
            Column("Positive", [_positive(roc, row["level"]) for row in firsts], cells.label)
        ]
        if frame["cut"].count():
            columns.append(Column("Test", [_test(roc, row["cut"]) for row in firsts], cells.label))
        for measure in known["measure"].unique(maintain_order=True):
            texts = [
                row["estimate"] + (row["limits"] and f" ({row['limits']})")
                for row in rows
                if row["measure"] == measure
            ]
            columns.append(Column(MEASURES[measure][0], texts))
        remarks += ["95% intervals are in brackets."] * (frame["lower"].count() > 0)
    title = f"Diagnostic accuracy in {roc.basis}"
    return Table(name, title, frame, columns, " ".join([*remarks, *roc.notes]))


def area(roc: Roc, verb: str = "is") -> str:
    """A sentence on the AUC or its ordinal counterpart, or nothing if there is none."""
    if roc.auc is None:
        return ""
    name = "The AUC" if len(roc.levels) == 2 else "The concordance index (the ordinal AUC)"
    value = with_interval(roc.auc_interval, show=AREA) if roc.auc_interval else AREA(roc.auc)
    optimism = "" if roc.auc_interval else " in the rows that the scores were fitted to"
    return f"{name} {verb} {value}{optimism}."


def blocks(roc: Roc) -> list[Block]:
    """For the report of another result."""
    return [table(roc, "diagnostic_accuracy"), *[Paragraph(area(roc))] * bool(area(roc))]


@summary.register
def _(roc: Roc) -> list[Block]:
    return [Heading("Diagnostic accuracy"), table(roc), *[Finding(area(roc))] * bool(area(roc))]


def draw(roc: Roc, ax: "Axes") -> None:
    rule, entries = roc.rule, []
    assert rule is not None
    sign = direction_of(rule)
    ax.plot([0, 100], [0, 100], color=GREY, ls=":", lw=1)
    areas = {row["level"]: row for row in roc.cuts.filter(measure="auc").to_dicts()}
    for index, ((level,), curve) in enumerate(roc.curve.group_by("level", maintain_order=True)):
        x = np.append(100 - curve["specificity"].to_numpy(), 0)
        y = np.append(curve["sensitivity"].to_numpy(), 0)
        kept = np.unique(np.floor((x + y) / 200 * CURVE_STEPS), return_index=True)[1]
        kept = np.union1d(kept, [*np.maximum(kept - 1, 0), len(x) - 1])
        colour, dashes = COLOURS[index % len(COLOURS)], DASHES[index // len(COLOURS) % len(DASHES)]
        (line,) = ax.plot(x[kept], y[kept], color=colour, ls=dashes, lw=1.6, clip_on=False)
        label = (
            f"{drawing.literal(_positive(roc, level), 30)}: AUC {AREA(areas[level]['estimate'])}"
        )
        if (cut := areas[level]["cut"]) is not None:
            above = curve["threshold"].to_numpy() - cut > rule.margin
            place = int((~above if sign > 0 else above).sum())
            ax.plot(x[place], y[place], "o", mfc=colour, mec=INK, zorder=4, clip_on=False)
            label += f", cut {drawing.literal(_test(roc, cut), 30)}"
        entries.append((line, label))
    ax.set(xlim=(0, 100), ylim=(0, 100), aspect="equal")
    drawing.name_axes(ax, "100 - specificity (%)", "Sensitivity (%)")
    if entries:
        ax.legend(
            *zip(*entries[:12], strict=True), loc="lower right", frameon=False, fontsize="small"
        )


@charts.register
def _(roc: Roc) -> dict[str, Chart]:
    return {} if roc.auc is None else {"roc": Chart(CAPTION, partial(draw, roc), SIZE)}
