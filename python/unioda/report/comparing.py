"""The layout of a comparison of two models."""

import polars as pl

from unioda.analyses.comparing import ModelComparison
from unioda.classify.objectives import OBJECTIVES
from unioda.report import cells
from unioda.report.blocks import Block, Finding, Heading, Paragraph, Table, notes, summary


def _verdict(result: ModelComparison) -> str:
    is_points = result.measure in ("ess", "accuracy")
    show, unit = (cells.points, " points") if is_points else (cells.fixed(3), "")
    label, sign = OBJECTIVES[result.measure].label, -1 if result.better == 0 else 1
    lower, upper = sorted([sign * result.lower, sign * result.upper])
    size = f"{show(sign * result.estimate)}{unit} (95% interval {cells.limits(lower, upper, show)})"
    if result.better is None:
        return f"Held-out rows show no clear difference in {label}: model 2's lead is {size}."
    return f"Model {result.better + 1} does better on held-out rows: its lead in {label} is {size}."


@summary.register
def _(result: ModelComparison) -> list[Block]:
    sides = enumerate(zip(result.models, result.validations, strict=True), 1)
    measures = ("ess", "accuracy", "mae", "kappa")
    frame = pl.DataFrame(
        {"model": number, "formula": model.formula, "estimator": model.estimator}
        | {name: getattr(validation, name) for name in measures}
        for number, (model, validation) in sides
    )
    shown: cells.Shown = {
        "model": ("Model", str),
        "formula": ("Formula", cells.label),
        "estimator": ("Estimator", cells.label),
        "ess": ("ESS", cells.points),
        "accuracy": ("Accuracy", cells.percent),
        "mae": ("MAE", cells.fixed(3)),
        "kappa": ("Kappa", cells.fixed(3)),
    }
    return [
        Heading(f"Two models of {result.models[0].outcome}"),
        Paragraph(f"Both predict the same held-out rows: {result.validations[0].description}."),
        Table.of("models", "Held-out figures", frame, shown, main=True),
        *notes(result.notes),
        Finding(_verdict(result)),
    ]
