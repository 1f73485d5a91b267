"""Layouts of the searches for a model."""

from dataclasses import replace

import polars as pl

from unioda.regression.selection.building import ModelBuilding
from unioda.regression.selection.screening import Screening
from unioda.regression.selection.steps import Stepwise
from unioda.report import cells, journal
from unioda.report import regression_checks as checks
from unioda.report.blocks import Block, Heading, Paragraph, Table, details, summary
from unioda.report.regression import CRITERION, F_TEST, SHARE, cases, regression


def joined(frame: pl.DataFrame) -> pl.DataFrame:
    """Lists of terms as text, which any format can hold."""
    text = pl.col("terms").list.join(" + ")
    return frame.with_columns(text.replace("", "(none)"))


def subsets(frame: pl.DataFrame, name: str = "subsets", title: str = "Best subsets") -> Table:
    """The frame that `best_subsets` gives."""
    shown = {
        "size": ("Size", cells.number),
        "terms": ("Terms", cells.label),
        "cp": ("Cp", CRITERION),
        "aic": ("AIC", CRITERION),
        "bic": ("BIC", CRITERION),
        "adjusted_r2": ("Adj. R²", SHARE),
        "press": ("PRESS", cells.number),
    }
    return Table.of(name, title, joined(frame), shown)


@summary.register
def _(result: Stepwise) -> list[Block]:
    rule = result.criterion.upper() if result.alpha is None else f"p < {result.alpha:g}"
    way = "in both directions" if result.direction == "both" else result.direction
    forced = f" Forced in: {cells.listed(result.forced)}." if result.forced else ""
    shown = {
        "step": ("Step", cells.number),
        "action": ("Action", cells.label),
        "term": ("Term", cells.label),
        "df": ("df", cells.number),
        **F_TEST,
        "adjusted_r2": ("Adj. R²", SHARE),
        "aic": ("AIC", CRITERION),
    }
    is_classical = result.alpha is None and not result.regression.is_complex
    kind = "F is classical." if is_classical else journal.f_kind(result.regression)
    note = (
        f"{kind} Each p is the best of several, so it guides the walk and is no test of its term."
    )
    return [
        Heading(f"Stepwise selection {way}, by {rule}"),
        Paragraph(cases(result.regression) + forced),
        Table.of("path", "Path", result.path, shown, note=note, main=True),
        Paragraph(f"Chosen: {result.formula}"),
        *regression(result.regression),
    ]


@details.register
def _(result: Stepwise) -> list[Block]:
    return details(result.regression)


METHODS = {
    "cp": "Cp",
    "aic": "AIC",
    "adjusted_r2": "Adj. R²",
    "forward": "Forward",
    "backward": "Back",
    "stepwise": "Both",
    "purposeful": "Purp.",
    "chosen": "Chosen",
}


@summary.register
def _(result: ModelBuilding) -> list[Block]:
    candidates = {
        "term": ("Term", cells.label),
        "status": ("Status", cells.label),
        "missing": ("Missing", cells.number),
        "df": ("df", cells.number),
        "r2": ("R² alone", SHARE),
        "p_value": ("p alone", cells.p_value),
    }
    steps = result.steps.to_dicts()
    latest = [step for step in steps if step["round"] == steps[-1]["round"]]

    def remarks(stage: int, *actions: str) -> list[Block]:
        chosen = (step for step in latest if step["stage"] == stage and step["action"] in actions)
        return [
            Paragraph(" ".join(filter(None, [step["term"] and f"{step['term']}:", step["reason"]])))
            for step in chosen
        ]

    decisions = [
        Paragraph(f"Your decision: {step['action']} {step['term']}. {step['reason']}".strip())
        for step in steps
        if not step["stage"]
    ]
    second: list[Block] = [Paragraph("No interactions were tried.")]
    if result.interactions:
        second = [_agreement("interactions", result.interactions)]
    return [
        Heading(f"Model building: {result.formula}"),
        *decisions,
        Table.of("candidates", "Stage 1: candidates", result.candidates, candidates),
        Heading("Stage 2: data and assumptions"),
        Paragraph(cases(result.regression)),
        *(remarks(2, "concern") or [Paragraph("No check raises a concern.")]),
        Heading("Stage 3: screening"),
        _agreement("agreement", result.screening),
        *remarks(3, "skip", "keep"),
        Heading("Stage 4: two-factor interactions"),
        *second,
        *remarks(4, "shortlist", "skip", "keep"),
        Heading("Stage 5: the final model"),
        *checks.compared(result.comparison),
        Paragraph(f"Chosen: {result.formula}"),
        *regression(result.regression),
        *remarks(5, "concern"),
    ]


def _agreement(name: str, screening: Screening) -> Table:
    frame = screening.agreement
    shown: dict[str, tuple[str, cells.Format]] = {"term": ("Term", cells.label)}
    for method in (method for method in METHODS if method in frame.columns):
        shown[method] = (METHODS[method], lambda kept: "x" if kept else "")
    note = "Best subsets by three measures, three stepwise walks, and purposeful steps."
    return Table.of(name, "Where the methods agree", frame, shown, note=note)


@details.register
def _(result: ModelBuilding) -> list[Block]:
    blocks: list[Block] = [replace(checks.check_table(result.checks), title="Stage 2: checks")]
    for stage, screening in (3, result.screening), (4, result.interactions):
        if screening and screening.subsets is not None:
            name = "subsets" if stage == 3 else "interaction_subsets"
            blocks.append(subsets(screening.subsets, name, f"Stage {stage}: best subsets"))
    log = Table.of("steps", "Every step", result.steps)
    return [*blocks, *checks.shrinkage(result.stability), *details(result.regression), log]
