"""The layout of a `Model`: standard and optimised regression side by side."""

from typing import Any

import numpy as np
import polars as pl

from unioda.analyses.model import Model
from unioda.classify.performance import Performance
from unioda.classify.rule import Rule
from unioda.data.formula import INTERCEPT
from unioda.report import analysis, cells, methods, regression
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

MOST_TERMS = 30
MEASURES = ("ess", "ends", "accuracy", "mae", "kappa")


def _equation(model: Model) -> str:
    coefficients = model.regression.coefficients
    terms = list(zip(coefficients["term"], coefficients["estimate"], strict=True))
    words = ["score ="]
    for index, (name, value) in enumerate(terms[:MOST_TERMS]):
        signed = f"{'-' if value < 0 else '+'} {cells.number(abs(value))}"
        factor = signed if index else cells.number(value)
        term = "" if name == INTERCEPT else cells.NO_BREAK + name
        words.append(cells.unbroken(factor) + term)
    if len(terms) > MOST_TERMS:
        words.append(f"+ {cells.counted(len(terms) - MOST_TERMS, 'more term')}")
    return " ".join(words if terms else ["score = 0"])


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
    def figures(performance: Performance | None) -> dict[str, float | None] | None:
        return None if performance is None else parts.measures(performance, MEASURES)

    optimised = parts.measures(model.training, MEASURES) | analysis.by_chance(model)
    columns = {
        "standard_training": ("Training", "Standard", figures(model.standard.training)),
        "optimised_training": ("Training", "Optimised", optimised),
        "standard_validated": ("Held out", "Standard", figures(model.standard.validation)),
        "optimised_validated": ("Held out", "Optimised", figures(model.validation)),
    }
    return parts.accuracy_table(columns, analysis.accuracy_note(model))


def verdict(model: Model) -> str:
    """Whether the gain over rounding holds up on held-out rows."""
    gain = model.gain
    if model.validation is None:
        return "No rows were held out, so any gain over rounding is untested."
    if gain is None:
        return "The held-out rows are too few in some level to test the gain over rounding."
    size = parts.with_interval(gain, " points")
    if gain.holds:
        return f"The gain holds up on held-out rows: optimised cuts beat rounding on ESS by {size}."
    if not gain.trusted and gain.lower * gain.upper > 0:
        return (
            f"Held-out rows show no clear gain over rounding: ESS changes by {size}, but the "
            "predictors may be noise, which can move it that far."
        )
    if gain.upper < 0:
        return f"On held-out rows optimised cuts do worse than rounding: ESS changes by {size}."
    return f"Held-out rows show no clear gain over rounding: ESS changes by {size}."


@summary.register
def _(model: Model) -> list[Block]:
    test = analysis.test_result(model.significance)
    if model.significance:
        repeated = "regression and the choice of terms were" if model.select else "regression was"
        test += f" The {repeated} redone each time. This p does not test the gain over rounding."
    fit = next(regression.fit_lines(model.regression), "")
    return [
        Heading(f"Optimised regression: {model.formula}"),
        Paragraph(f"{analysis.rows_used(model)} The rule {methods.goal(model)}."),
        Paragraph(_equation(model)),
        Paragraph(f"Fitted by {methods.fitting(model)}{f': {fit}' if fit else ''}."),
        _cuts(model),
        _sensitivity(model),
        _accuracy(model),
        Paragraph(test),
        *notes([*regression.cautions(model.regression), *analysis.all_notes(model)]),
        Finding(verdict(model)),
    ]


@details.register
def _(model: Model) -> list[Block]:
    title = "Confusion table of standard regression, training rows"
    return [
        Heading("Details"),
        regression.coefficients(model.regression),
        *map(Paragraph, regression.fit_lines(model.regression)),
        *analysis.confusion_tables(model),
        parts.confusion_table(model.standard.training, "standard_confusion", title),
        *methods.for_model(model),
    ]
