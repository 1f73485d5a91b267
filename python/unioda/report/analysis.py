"""The printed summaries and reports of an `Analysis`, of a `Model`, and of a comparison of two
models.

A model's tables set the standard rule, such as rounding, beside the optimised cuts.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from unioda.analyses.analysis import Analysis
from unioda.analyses.comparing import ModelComparison, described
from unioda.analyses.model import Model
from unioda.classify.objectives import OBJECTIVES
from unioda.classify.performance import Performance, Validation
from unioda.classify.roc import Roc
from unioda.classify.rule import Rule
from unioda.regression.ordinal import OrdinalRegression
from unioda.report import blocks, cells, classification, measures, methods, scores, verdicts
from unioda.report.blocks import Heading, Layout, Table, TableColumn, Verdict
from unioda.report.cells import floats, label, labels, percent, prose
from unioda.report.classification import confusion_table
from unioda.report.glossary import entries
from unioda.report.measures import MeasureColumn
from unioda.report.requirements import requirements_table
from unioda.report.roc import AREA, roc_section

FITTED_ATTRIBUTE = (
    "This p assumes that the attribute was not fitted to these outcomes. "
    "For the scores of a regression, use fit(), which refits it in every permutation."
)
MONOTONE = ("ascending", "descending", "monotone")
CHANCE = "ESS by chance is what the same search finds, on average, in shuffled outcomes."


@prose
def rows_used(result: Analysis, unclassified: int = 0) -> Iterator[str]:
    """Sentences on the cases that an analysis used and left out, and on its sampling design."""
    used = [cells.counted(result.n, "case"), cells.counted(len(result.training.levels), "level")]
    if unclassified:
        used.insert(1, f"of which {result.n - unclassified:,} are classified")
    elif not result.dropped:
        used.append("no cases dropped")
    yield f"{', '.join(used)}."
    yield from classification.cases_left_out(result.dropped, result.provenance)
    if design := [f"{role} ({name})" if name else role for role, name in result.sampling.items()]:
        yield f"The analysis allows for {cells.listed(design)}."


def _by_chance(result: Analysis) -> dict[str, float | None]:
    """The mean ESS of shuffled outcomes as an entry for the table of accuracy, if it is known."""
    chance = result.significance.chance_ess if result.significance else None
    return {} if chance is None else {"chance_ess": chance}


@prose
def _accuracy_note(result: Analysis) -> Iterator[str]:
    """The note under the table of overall accuracy, which explains ESS and the held-out rows."""
    yield measures.SCALE
    if _by_chance(result):
        yield CHANCE + " It ignores the requirements." * bool(result.rule.requirements)
    if result.validation:
        yield f"Held out: {classification.held_out_size(result.validation)}."
        if (share := result.held_out_share or 0) < 100:
            yield f"That covers {cells.percent(share)} of the held-out cases."
            yield "The others lack the outcome or another value."


def confusion_tables(result: Analysis) -> Iterator[Table]:
    """The confusion table of the training rows, and that of any held-out rows."""
    yield confusion_table(result.training, "confusion", "Confusion table, training rows")
    if result.validation:
        title = "Confusion table, held-out rows"
        yield confusion_table(result.validation, "validated_confusion", title)


def _samples_table(samples: dict[object, Performance]) -> Table:
    """The table of a rule's training accuracy in each of the samples that it was fitted to."""
    values = {"sample": labels(list(samples))}
    values["n"] = floats(sample.unweighted.totals.sum() for sample in samples.values())
    values["ess"] = floats(sample.ess for sample in samples.values())
    values["accuracy"] = floats(sample.accuracy for sample in samples.values())
    shown = entries(*values) | {"n": ("Cases", cells.count)}
    title = "The rule in each sample, training rows"
    return Table.of("samples", title, pl.DataFrame(values), shown)


def accuracy_table(result: Analysis) -> Table:
    """The table of a rule's overall accuracy, in training and on held-out rows."""
    names = ["ess", "esp", "d", "accuracy"]
    # Distances between levels mean something only if the levels were taken in order.
    is_ordered = result.direction in MONOTONE and len(result.training.levels) > 2
    if is_ordered or result.goal.needs_order:
        names += measures.ORDERED
    training = measures.figures(result.training, names, result.goal) | _by_chance(result)
    held_out = measures.figures(result.validation, names, result.goal)
    columns = {"training": MeasureColumn("Training", training)}
    columns["validated"] = MeasureColumn("Held out", held_out)
    return measures.table(columns, result.validation, _accuracy_note(result))


def held_out_roc(result: Analysis) -> Roc | None:
    """The diagnostic accuracy of the held-out rows, if a report should include it."""
    is_reported = result.validation and classification.reports_roc(result.validation)
    return result.roc() if is_reported else None


def opening(result: Analysis, roc: Roc | None) -> Layout:
    """The start of a result's details. What stands before their heading opens the report: with two
    levels the diagnostic accuracy, and with more a model's accuracy and its gain."""
    section = list(roc_section(roc)) if roc else []
    if len(result.training.levels) == 2:
        yield from (Verdict(verdicts.of_diagnosis(result, roc)), *section, Heading("Details"))
        return
    if isinstance(result, Model) and result.validation:
        gain = verdicts.of_gain(result, scores.wording(result).standard)
        yield Verdict(f"{verdicts.of_rule(result)} {gain}")
    yield from (Heading("Details"), *section)


@prose
def _tests(result: Analysis) -> Iterator[str]:
    """Sentences with the permutation test of a rule, and with Fisher's test of any hold-out."""
    yield verdicts.test_result(result.significance)
    if result.significance:
        yield FITTED_ATTRIBUTE
    if result.validation and result.validation.fisher_p is not None:
        p = cells.p_equals(result.validation.fisher_p)
        yield f"Fisher's exact test of the hold-out table gives {p}, one-sided."


@blocks.summary.register
def _analysis_summary(result: Analysis) -> Layout:
    outcome, attribute = map(result.provenance.label, (result.outcome, result.attribute))
    yield Heading(f"Optimal rule: {outcome} from {attribute}")
    direction = methods.DIRECTIONS[result.direction]
    yield f"{rows_used(result)} The rule {methods.goal(result)}, {direction}."
    yield classification.rule_table(result.rule, attribute)
    yield from requirements_table(result.rule, result.validation)
    yield classification.sensitivity_table(result.training, result.validation)
    if result.samples:
        yield _samples_table(result.samples)
    yield accuracy_table(result)
    yield _tests(result)
    yield from blocks.notes(result.notes)
    yield Verdict(verdicts.of_rule(result))


@blocks.details.register
def _analysis_details(result: Analysis) -> Layout:
    accuracy = held_out_roc(result)
    yield from opening(result, accuracy)
    yield from confusion_tables(result)
    yield from methods.for_analysis(result, accuracy)


def _by_level(rule: Rule, values: Sequence[Any]) -> list[Any]:
    """Takes one value for each of a rule's segments (its ranges of scores), and returns the values
    in the order of the levels that the segments predict.

    A level that the rule never predicts gets None.
    """
    return list(map(dict(zip(rule.classes, values, strict=True)).get, rule.levels))


def _model_cuts(model: Model) -> Table:
    """The table of the scores that predict each level, under the standard and optimised rules."""
    places = max(model.standard.rule.decimals, model.rule.decimals)
    values = {"level": labels(model.rule.levels)}
    columns = [TableColumn("Level", model.rule.levels, label)]
    for name, rule in ("standard", model.standard.rule), ("optimised", model.rule):
        values[f"{name}_above"] = floats(_by_level(rule, [None, *rule.cutpoints]))
        values[f"{name}_up_to"] = floats(_by_level(rule, [*rule.cutpoints, None]))
        ranges = _by_level(rule, classification.segments(rule, places))
        columns.append(TableColumn(name.title(), [text or "never" for text in ranges], label))
    note = classification.AT_A_CUT
    is_logistic = isinstance(model.regression, OrdinalRegression) and len(model.rule.levels) == 2
    if is_logistic and len(model.rule.cutpoints) == 1:
        risk = cells.percent(100 * model._chances_at(np.array(model.rule.cutpoints))[0, 1])
        note += f" The score is the log odds, and the optimised cut is a probability of {risk}."
    return Table("cuts", "Scores that predict each level", pl.DataFrame(values), columns, note)


def _fractions_with_ends(performance: Performance) -> list[str]:
    """Returns each level's correct cases over all its cases as text, such as "12/20". A last entry
    pools the levels at the two ends of the scale."""
    is_end = np.isin(performance.levels, performance.end_levels)
    cases = performance.unweighted
    ends = classification.fraction(cases.correct[is_end].sum(), cases.totals[is_end].sum())
    return [*classification.fractions_correct(performance), ends]


def _model_sensitivity(model: Model) -> Table:
    """The table of each level's sensitivity, under the standard and the optimised rule."""
    levels = model.training.levels
    values = {"level": labels(levels), "total": floats(model.training.totals)}
    columns = [TableColumn("Level", [*levels, "Ends"], label)]
    for name, result in ("standard", model.standard), ("optimised", model):
        validated = result.validation.sensitivity if result.validation else [None] * len(levels)
        values[f"{name}_correct"] = floats(result.training.correct)
        values[f"{name}_sensitivity"] = floats(result.training.sensitivity)
        values[f"{name}_validated_sensitivity"] = floats(validated)
        group = name.title()
        columns.append(TableColumn("Correct", _fractions_with_ends(result.training), group=group))
        for header, rows in ("Training", result.training), ("Held out", result.validation):
            if rows:
                columns.append(TableColumn(header, [*rows.sensitivity, rows.ends], percent, group))
    limits = classification.level_limits(model.validation, "sensitivity", len(levels))
    values["optimised_validated_lower"], values["optimised_validated_upper"] = limits
    columns += classification.limits_column(limits, "Optimised", blanks=1)
    values["cases"] = floats(model.training.unweighted.totals)
    each_side = len(model.training.end_levels) // 2
    note = f"Ends pools the {each_side} lowest and {each_side} highest levels."
    if each_side == 1:
        note = "Ends pools the lowest and the highest level."
    if model.training.cases is not None:
        note += f" {classification.WEIGHTED}"
    if len(levels) == 2:
        # The two ends are then all the cases.
        columns = [replace(column, values=column.values[:2]) for column in columns]
        note = "" if model.training.cases is None else classification.WEIGHTED
    title = "Sensitivity: the share of each level that is predicted correctly"
    return Table("sensitivity", title, pl.DataFrame(values), columns, note, main=True)


def _model_accuracy(model: Model) -> Table:
    """The table of overall accuracy, under the standard and the optimised rule."""

    def column(header: str, group: str, performance: Performance | None) -> MeasureColumn:
        figures = measures.figures(performance, ["ess", "accuracy", *measures.ORDERED], model.goal)
        chance = _by_chance(model) if performance is model.training else {}
        return MeasureColumn(header, figures | chance, group)

    columns = {
        "standard_training": column("Standard", "Training", model.standard.training),
        "optimised_training": column("Optimised", "Training", model.training),
        "standard_validated": column("Standard", "Held out", model.standard.validation),
        "optimised_validated": column("Optimised", "Held out", model.validation),
    }
    note = _accuracy_note(model)
    if measures.bounds(model.validation):
        note += " Intervals are for the optimised cuts."
    return measures.table(columns, model.validation, note)


@blocks.summary.register
def _model_summary(model: Model) -> Layout:
    wording = scores.wording(model)
    yield Heading(f"Optimised {wording.noun}: {methods.predicted_from(model)}")
    yield f"{rows_used(model)} The rule {methods.goal(model)}."
    yield from scores.in_summary(model)
    yield from (_model_cuts(model), *requirements_table(model.rule, model.validation))
    yield from (_model_sensitivity(model), _model_accuracy(model))
    test = verdicts.test_result(model.significance)
    if model.significance:
        verb = "and the choice of terms were" if model.select else "was"
        test += f" The {wording.noun} {verb} redone each time."
        test += f" This p does not test the gain over {wording.standard}. {wording.test}"
    yield test.rstrip()
    yield from blocks.notes(model.notes)
    yield Verdict(verdicts.of_gain(model, wording.standard))


@blocks.details.register
def _model_details(model: Model) -> Layout:
    accuracy = held_out_roc(model)
    yield from opening(model, accuracy)
    yield from scores.in_details(model)
    yield from confusion_tables(model)
    title = "Confusion table of the standard rule, training rows"
    standard = confusion_table(model.standard.training, "standard_confusion", title)
    yield replace(standard, reported=False)
    yield from methods.for_model(model, accuracy)


def _comparison_verdict(result: ModelComparison) -> str:
    """A sentence on which of two models does better on held-out rows, and by how much."""
    is_points = result.measure in ("ess", "accuracy")
    show = cells.points if is_points else cells.fixed(3)
    unit = " points" if is_points else ""
    name = OBJECTIVES[result.measure].label
    # The estimate is the second model's lead, so its sign turns if the first model is better.
    sign = -1 if result.better == 0 else 1
    lower, upper = sorted([sign * result.lower, sign * result.upper])
    lead = f"{show(sign * result.estimate)}{unit} (95% interval {cells.limits(lower, upper, show)})"
    if result.better is None:
        return f"Held-out rows show no clear difference in {name}: model 2's lead is {lead}."
    return f"Model {result.better + 1} does better on held-out rows: its lead in {name} is {lead}."


@blocks.summary.register
def _comparison_summary(result: ModelComparison) -> Layout:
    yield Heading("Two models" + (f" of {result.outcome}" if result.outcome else ""))
    ways = [side.description for side in result.validations if isinstance(side, Validation)]
    yield f"Both predict the same held-out rows{f': {ways[0]}' if ways else ''}."
    sides = zip(result.models, result.validations, result.aucs, strict=True)
    frame = pl.DataFrame(
        {"model": number, **described(model), "auc": auc}
        | {name: getattr(validation, name) for name in ("ess", "accuracy", "mae", "kappa")}
        for number, (model, validation, auc) in enumerate(sides, 1)
    )
    area = "AUC" if len(result.validations[0].levels) == 2 else "concordance"
    shown = entries("model", "formula", "estimator") | {"auc": (area[0].upper() + area[1:], AREA)}
    # With two levels, the mean error only repeats the accuracy.
    names = ["ess", "accuracy", *(["mae"] if area != "AUC" else []), "kappa"]
    shown |= entries(*names, accuracy="Accuracy", mae="MAE", kappa="Kappa")
    yield Table.of("models", "Held-out figures", frame, shown, main=True)
    yield from blocks.notes(result.notes)
    verdict = _comparison_verdict(result)
    if lead := result.auc_difference:
        verdict += f" Model 2's lead in {area} is {measures.with_interval(lead, show=AREA)}."
    yield Verdict(verdict)
