"""The layout of a `Model`: standard and optimised regression side by side."""

from typing import Any

import numpy as np
import polars as pl

from unioda.analyses.model import Model
from unioda.classify.performance import Performance
from unioda.classify.rule import Rule
from unioda.report import analysis, cells, measures, methods, roc, scoring, verdicts
from unioda.report import classification as parts
from unioda.report.blocks import (
    Block,
    Column,
    Finding,
    Heading,
    Paragraph,
    Table,
    details,
    notes,
    summary,
)

MEASURES = ("ess", "ends", "accuracy", "mae", "kappa")


def _by_level(rule: Rule, values: Any) -> list[Any]:
    """One value for each segment, rearranged as one for each level."""
    found = dict(zip(rule.classes, values, strict=True))
    return [found.get(level) for level in rule.levels]


def _cuts(model: Model) -> Table:
    levels, places = model.rule.levels, parts.decimals(model.standard.rule, model.rule)
    values, columns = {"level": parts.labels(levels)}, [Column("Level", levels, cells.label)]
    for name, rule in ("standard", model.standard.rule), ("optimised", model.rule):
        values[f"{name}_above"] = parts.floats(_by_level(rule, [None, *rule.cutpoints]))
        values[f"{name}_up_to"] = parts.floats(_by_level(rule, [*rule.cutpoints, None]))
        ranges = [text or "never" for text in _by_level(rule, parts.segments(rule, places))]
        columns.append(Column(name.title(), ranges, cells.label))
    title = "Scores that predict each level"
    return Table("cuts", title, pl.DataFrame(values), columns, parts.AT_A_CUT)


def _pooled_ends(performance: Performance) -> str:
    at_end = np.isin(performance.levels, performance.end_levels)
    cases = performance.unweighted
    return parts.hit(cases.correct[at_end].sum(), cases.totals[at_end].sum())


def _sensitivity(model: Model) -> Table:
    levels = model.training.levels
    values = {"level": parts.labels(levels), "total": parts.floats(model.training.totals)}
    columns = [Column("Level", [*levels, "Ends"], cells.label)]
    for name, side in ("standard", model.standard), ("optimised", model):
        training, held_out, group = side.training, side.validation, name.title()
        validated = held_out.sensitivity if held_out else [None] * len(levels)
        values[f"{name}_correct"] = parts.floats(training.correct)
        values[f"{name}_sensitivity"] = parts.floats(training.sensitivity)
        values[f"{name}_validated_sensitivity"] = parts.floats(validated)
        columns += [
            Column("Correct", [*parts.hits(training), _pooled_ends(training)], group=group),
            Column("Training", [*training.sensitivity, training.ends], cells.percent, group),
        ]
        if held_out:
            columns.append(Column("Held out", [*validated, held_out.ends], cells.percent, group))
    limits = parts.level_limits(model.validation, "sensitivity", len(levels))
    values["optimised_validated_lower"], values["optimised_validated_upper"] = limits
    columns += parts.limits_column(limits, "Optimised", blanks=1)
    values["cases"] = parts.floats(model.training.unweighted.totals)
    each_side = len(model.training.end_levels) // 2
    note = f"Ends pools the {each_side} lowest and {each_side} highest levels."
    if each_side == 1:
        note = "Ends pools the lowest and the highest level."
    if model.training.cases is not None:
        note += f" {parts.WEIGHTED}"
    title = "Sensitivity: the share of each level that is predicted correctly"
    return Table("sensitivity", title, pl.DataFrame(values), columns, note, main=True)


def _accuracy(model: Model) -> Table:
    def side(group: str, header: str, found: Performance | None) -> measures.Side:
        figures = measures.figures(found, MEASURES, model.goal) if found else None
        if figures and found is model.training:
            figures |= analysis.by_chance(model)
        return measures.Side(group, header, figures)

    sides = {
        "standard_training": side("Training", "Standard", model.standard.training),
        "optimised_training": side("Training", "Optimised", model.training),
        "standard_validated": side("Held out", "Standard", model.standard.validation),
        "optimised_validated": side("Held out", "Optimised", model.validation),
    }
    note = analysis.accuracy_note(model)
    if measures.bounds(model.validation):
        note += " Intervals are for the optimised cuts."
    return measures.table(sides, model.validation, note)


@summary.register
def _(model: Model) -> list[Block]:
    words, test = scoring.account(model.regression, model), verdicts.test_result(model.significance)
    if model.significance:
        repeated = f"{words.noun} {'and the choice of terms were' if model.select else 'was'}"
        test += (
            f" The {repeated} redone each time. This p does not test the gain over "
            f"{words.standard}. {words.test}"
        ).rstrip()
    return [
        Heading(f"Optimised {words.noun}: {model.formula}"),
        Paragraph(f"{analysis.rows_used(model)} The rule {methods.goal(model)}."),
        *scoring.score_summary(model.regression, model),
        _cuts(model),
        _sensitivity(model),
        _accuracy(model),
        Paragraph(test),
        *notes(model.notes),
        Finding(verdicts.of_gain(model, words.standard)),
    ]


@details.register
def _(model: Model) -> list[Block]:
    title, found = "Confusion table of the standard rule, training rows", analysis.diagnosed(model)
    return [
        Heading("Details"),
        *scoring.score_details(model.regression, model),
        *(roc.blocks(found) if found else []),
        *analysis.confusion_tables(model),
        parts.confusion_table(model.standard.training, "standard_confusion", title),
        *methods.for_model(model, found),
    ]
