"""The printed summaries and reports of a rule, its accuracy and its bootstraps, with the tables
that the reports of analyses reuse."""

from collections.abc import Sequence
from decimal import Decimal
from itertools import chain, pairwise

import numpy as np
import polars as pl

from unioda.arrays import Floats
from unioda.classify.objectives import ESS, OBJECTIVES
from unioda.classify.performance import Performance, Validation
from unioda.classify.rule import Rule
from unioda.data.provenance import NO_PROVENANCE, Provenance
from unioda.report import blocks, cells, measures, verdicts
from unioda.report.blocks import Heading, Layout, Table, TableColumn, Verdict
from unioda.report.cells import floats, label, labels, percent
from unioda.report.glossary import MEASURES
from unioda.report.requirements import requirements_table
from unioda.report.roc import roc_section
from unioda.resample.bootstrap import Bootstrap, Novometric

AT_A_CUT = "A value equal to a cut goes to the lower segment."
WEIGHTED = "Counts are of cases, and percentages are weighted."
LARGEST_PRINTED_CONFUSION = 12
LARGEST_REPORTED_CONFUSION = 40
MOST_DIAGNOSED = 2_000_000
"""The limit on the number of predictions times the number of levels, above which a report leaves
out diagnostic accuracy because it would be slow."""


def segments(rule: Rule, places: int = 0) -> list[str]:
    """The range of each of a rule's segments in words, such as "up to 2.5", lowest first.

    Cuts are written with at least `places` decimals.
    """
    places = max(places, rule.decimals)
    cuts = [cut if "e" in cut else f"{Decimal(cut):.{places}f}" for cut in rule.printed_cutpoints]
    if rule.scale and cuts:
        # The categories count as 1, 2, 3, so a cut's whole part is the number below it.
        edges = [0, *map(int, rule.cutpoints), len(rule.scale)]
        spans = (rule.scale[low:high] for low, high in pairwise(edges))
        return [" to ".join(dict.fromkeys([label(span[0]), label(span[-1])])) for span in spans]
    first, *others = cells.ranges(cuts, rule.is_whole)
    return ["0" if rule.starts_at_zero and first == "up to 0" else first, *others]


def rule_table(rule: Rule, attribute: str) -> Table:
    """The table of the level that each segment or category of the attribute predicts."""
    if rule.mapping is not None:
        conditions = list(rule.mapping)
        classes = list(rule.mapping.values())
        values = {"category": labels(conditions)}
    else:
        conditions = list(segments(rule))
        classes = list(rule.classes)
        values = {"above": floats([None, *rule.cutpoints])}
        values["up_to"] = floats([*rule.cutpoints, None])
    columns = [TableColumn(attribute, conditions, label), TableColumn("Predicts", classes, label)]
    note = AT_A_CUT if rule.cutpoints and not (rule.scale or rule.is_whole) else ""
    return Table("rule", "Rule", pl.DataFrame(values | {"level": labels(classes)}), columns, note)


def cases_left_out(dropped: int, provenance: Provenance = NO_PROVENANCE) -> list[str]:
    """Sentences that count the cases with missing values, and those with a weight of zero."""
    sentences = []
    if dropped:
        by_variable = [f"{cases:,} for {name}" for name, cases in provenance.dropped_by.items()]
        detail = f": {cells.listed(by_variable)}" if by_variable else ""
        sentences.append(f"{cells.counted(dropped, 'case')} dropped for missing values{detail}.")
    if kept := provenance.incomplete:
        sentences.append(f"{cells.counted(kept, 'case')} kept with a missing predictor.")
    if provenance.zero_weight:
        sentences.append(f"{cells.counted(provenance.zero_weight, 'case')} with weight 0 left out.")
    return sentences


def held_out_size(validation: Validation) -> str:
    """Returns a phrase that says how rows were held out, such as "a hold-out sample of 200 cases".
    The number of cases is left out for folds and leave-one-out, where every row is held out in
    turn."""
    cases = cells.counted(round(validation.unweighted.totals.sum()), "case")
    if validation.method == "holdout":
        return f"{validation.description} of {cases}"
    size = f" ({cases})" if validation.method in ("split", "given") else ""
    return validation.description + size


def level_limits(performance: Performance | None, measure: str, levels: int) -> list[pl.Series]:
    """The lower and the upper 95% limits of a measure for each level. Unknown limits are null."""
    if performance is None or (intervals := performance.intervals) is None:
        return [floats([None] * levels)] * 2
    return intervals.filter(measure=measure).select("lower", "upper").get_columns()


def limits_column(limits: Sequence[pl.Series], group: str, blanks: int = 0) -> list[TableColumn]:
    """A list with the column that shows intervals of percentages, or an empty list if none exist.

    The column ends with `blanks` empty cells.
    """
    pairs = zip(*limits, strict=True)
    texts = ["" if low is None else cells.limits(low, high, cells.fixed(1)) for low, high in pairs]
    column = TableColumn(measures.INTERVAL, texts + [""] * blanks, group=group)
    return [column] if any(texts) else []


def fraction(correct: float, total: float) -> str:
    """Writes correct cases over all cases, such as "12/20"."""
    return f"{cells.count(correct)}/{cells.count(total)}"


def fractions_correct(performance: Performance) -> list[str]:
    """For each level, its correctly predicted cases over all its cases, such as "12/20"."""
    cases = performance.unweighted
    return list(map(fraction, cases.correct.tolist(), cases.totals.tolist()))


def sensitivity_table(training: Performance, held_out: Validation | None) -> Table:
    """The table of each level's sensitivity and predictive value.

    The intervals are those of the held-out rows. Without such rows they are those of `training`,
    which has intervals only if its predictions were given by the user.
    """
    levels = training.levels
    headers = {"sensitivity": "Sensitivity", "predictive_value": "Predictive value"}
    values = {"level": labels(levels), "total": floats(training.totals)}
    values |= {name: floats(getattr(training, name)) for name in ("correct", *headers)}
    for name in headers:
        values[f"validated_{name}"] = floats(getattr(held_out, name, [None] * len(levels)))
    values["cases"] = floats(training.unweighted.totals)
    columns = [TableColumn("Level", levels, label)]
    group = "Training" if held_out else ""
    columns.append(TableColumn("Correct", fractions_correct(training), group=group))
    if held_out:
        columns += [TableColumn(headers[name], values[name], percent, group) for name in headers]
        group = "Held out"
    for name, header in headers.items():
        limits = level_limits(held_out or training, name, len(levels))
        values[f"{name}_lower"], values[f"{name}_upper"] = limits
        estimates = values[f"validated_{name}" if held_out else name]
        columns += [TableColumn(header, estimates, percent, group), *limits_column(limits, group)]
    note = "" if training.cases is None else WEIGHTED
    return Table("sensitivity", "Accuracy by level", pl.DataFrame(values), columns, note, main=True)


def row_shares(performance: Performance) -> Floats:
    """The confusion table, with each cell as a percentage of its actual level."""
    totals = np.where(performance.totals > 0, performance.totals, np.nan)
    shares: Floats = 100 * (performance.confusion / totals[:, None])
    return shares


def _weighted_confusion(performance: Performance, show: cells.Format) -> list[TableColumn]:
    """Returns the printed columns of a confusion table for weighted data.

    Each level has a line of cases and a line of percentages, so that the table gets no wider.
    """
    names = chain(*((level, f"{cells.NO_BREAK * 2}weighted") for level in performance.levels))
    columns = [TableColumn("Actual", list(names), label)]
    tables = performance.unweighted.confusion.T.tolist(), row_shares(performance).T.tolist()
    for level, cases, shares in zip(performance.levels, *tables, strict=True):
        values = list(chain(*zip(map(show, cases), shares, strict=True)))
        columns.append(TableColumn(label(level), values, percent, "Predicted"))
    return columns


def confusion_table(performance: Performance, name: str, title: str) -> Table:
    """The table of actual against predicted levels.

    With very many levels, readers see only the prediction that each level gets most often.
    """
    levels = performance.levels
    cases = performance.unweighted.confusion
    predicted = {f"predicted {x!s}": performance.confusion[:, i] for i, x in enumerate(levels)}
    frame = pl.DataFrame({"actual": labels(levels)} | predicted)
    columns = [TableColumn("Actual", levels, label)]
    repeats = performance.repeats if isinstance(performance, Validation) else 1
    show = cells.fixed(1) if repeats > 1 else cells.count
    note = f"Counts are estimates for this rule, from {repeats} repeats." if repeats > 1 else ""
    if len(levels) > LARGEST_REPORTED_CONFUSION:
        usual = [levels[np.argmax(row)] if row.any() else None for row in cases]
        columns.append(TableColumn("Most often predicted as", usual, label))
        columns.append(TableColumn("Cases", cases.max(axis=1).tolist(), show))
    elif performance.cases is not None:
        columns = _weighted_confusion(performance, show)
        note = f"Under the cases stands their weighted percentage of the actual level. {note}"
    else:
        for level, counts in zip(levels, cases.T.tolist(), strict=True):
            columns.append(TableColumn(label(level), counts, show, "Predicted"))
    return Table(name, title, frame, columns, note.strip())


def reports_roc(performance: Performance) -> bool:
    """Whether a report includes diagnostic accuracy: only for few levels, and if it is quick."""
    levels = len(performance.levels)
    if performance.predictions is None or levels > LARGEST_PRINTED_CONFUSION:
        return False
    return len(performance.predictions.actual) * levels <= MOST_DIAGNOSED


@blocks.summary.register
def _rule_summary(rule: Rule) -> Layout:
    yield Heading(f"Rule for {cells.counted(len(rule.levels), 'level')}")
    yield rule_table(rule, "Category" if rule.mapping or rule.scale else "Score")
    yield from requirements_table(rule)
    if rule.is_smooth:
        yield "The cuts are the best for smoothed scores, and need not be for the training rows."
    if rule.ess is not None:
        yield f"ESS on the training rows is {cells.points(rule.ess)}."
    if rule.value is not None and (goal := OBJECTIVES[rule.objective or "ess"]) is not ESS:
        value = MEASURES[goal.column][1](rule.value)
        yield f"On those rows its {goal.label}{measures.positive(goal, rule.levels)} is {value}."
    yield from cases_left_out(rule.dropped)
    yield from blocks.notes(rule.notes)


@blocks.summary.register
def _performance_summary(performance: Performance) -> Layout:
    if isinstance(performance, Validation):
        yield Heading(f"Accuracy on held-out rows: {held_out_size(performance)}")
    else:
        yield Heading("Accuracy of the predictions")
    if len(performance.levels) <= LARGEST_PRINTED_CONFUSION:
        yield confusion_table(performance, "confusion", "Confusion table")
    yield sensitivity_table(performance, None)
    figures = measures.figures(performance, ["ess", "esp", "d", "accuracy", *measures.ORDERED])
    column = measures.MeasureColumn("Value", figures)
    yield measures.table({"value": column}, performance, measures.SCALE)
    yield from cases_left_out(performance.dropped, performance.provenance or NO_PROVENANCE)
    yield from blocks.notes(performance.notes)
    yield Verdict(verdicts.of_predictions(performance))


@blocks.details.register
def _performance_details(performance: Performance) -> Layout:
    if len(performance.levels) > LARGEST_PRINTED_CONFUSION:
        yield confusion_table(performance, "confusion", "Confusion table")
    if reports_roc(performance):
        yield from roc_section(performance.roc())


def _estimates(header: str, show: cells.Format, **further: str) -> cells.Shown:
    """Returns the header and number format of each column in a table of estimates: `estimate`, any
    `further` columns, and the 95% limits `lower` and `upper`. All use the format `show`."""
    headers = {"estimate": header, **further, "lower": "95% from", "upper": "to"}
    return {name: (text, show) for name, text in headers.items()}


@blocks.summary.register
def _bootstrap_summary(bootstrap: Bootstrap) -> Layout:
    yield Heading(f"Bootstrap of the rule: {bootstrap.resamples:,} resamples")
    if bootstrap.cutpoints.height:
        errors = bootstrap.cutpoints["std_error"].to_numpy()
        show = cells.fixed_for(errors[errors > 0].min(initial=np.inf))
        shown = {"cut": ("Cut", label), **_estimates("Estimate", show, std_error="Std. error")}
        yield Table.of("cuts", "Spread of the cuts", bootstrap.cutpoints, shown)
    if bootstrap.sensitivity.is_empty():
        yield from blocks.notes(bootstrap.notes)
        return
    shown = {"level": ("Level", label), **_estimates("Sensitivity", percent)}
    title = "Sensitivity on the rows that each resample left out"
    yield Table.of("sensitivity", title, bootstrap.sensitivity, shown)
    undefined = "undefined: a level was never left out"
    ess = measures.with_interval(bootstrap.ess) if bootstrap.ess else undefined
    yield f"ESS on those rows is {ess}."
    yield from blocks.notes(bootstrap.notes)


@blocks.summary.register
def _novometric_summary(result: Novometric) -> Layout:
    yield Heading(f"Model against chance: {result.resamples:,} half-size resamples")
    sources = {"model": result.model, "chance": result.chance}
    frame = pl.DataFrame([{"source": name} | ess.to_dict() for name, ess in sources.items()])
    shown = {"source": ("Predictions", label), **_estimates("ESS", cells.points)}
    yield Table.of("ess", "ESS of held-out predictions", frame, shown)
    lies = "lies" if result.holds else "does not lie"
    yield f"The model's interval {lies} wholly above that of chance."
