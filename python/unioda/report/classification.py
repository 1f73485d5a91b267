"""Layouts of rules, their performance and their bootstraps."""

from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from unioda.arrays import Floats
from unioda.classify.performance import Performance, Validation
from unioda.classify.rule import Rule
from unioda.data.provenance import NO_PROVENANCE, Provenance
from unioda.report import cells, measures, roc, verdicts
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
from unioda.resample.bootstrap import Bootstrap, Novometric

AT_A_CUT = "A value equal to a cut goes to the lower segment."
WEIGHTED = "Counts are of cases, and percentages are weighted."
LARGEST_PRINTED_CONFUSION = 12
LARGEST_REPORTED_CONFUSION = 40
MOST_DIAGNOSED = 2_000_000
"""Predictions times levels."""


def labels(values: Sequence[Any]) -> pl.Series:
    """Levels in their own type, though whole and fractional numbers may be mixed."""
    return pl.Series(list(values), strict=False)


def floats(values: Any) -> pl.Series:
    return pl.Series(list(values), dtype=pl.Float64)


def decimals(*rules: Rule) -> int:
    """The most decimals that any of these rules' cuts is printed with."""
    return max(rule.decimals for rule in rules)


def segments(rule: Rule, places: int = 0) -> list[str]:
    """The range of each segment in words, lowest first, with at least `places` decimals."""
    places = max(places, decimals(rule))
    cuts = [cut if "e" in cut else f"{Decimal(cut):.{places}f}" for cut in rule.printed_cutpoints]
    if not cuts:
        return ["any value"]
    if rule.scale:
        # The categories count as 1, 2, 3, so a cut's whole part is the number below it.
        edges = [0, *map(int, rule.cutpoints), len(rule.scale)]
        spans = (rule.scale[low:high] for low, high in pairwise(edges))
        return [" to ".join(dict.fromkeys(map(cells.label, (at[0], at[-1])))) for at in spans]
    inner = (f"{low} to {high}" for low, high in pairwise(cuts))
    return [f"up to {cuts[0]}", *inner, f"above {cuts[-1]}"]


def rule_table(rule: Rule, attribute: str = "Score") -> Table:
    if rule.mapping is not None:
        categories, classes = list(rule.mapping), list(rule.mapping.values())
        frame = pl.DataFrame({"category": labels(categories), "level": labels(classes)})
        shown = [Column(attribute, categories, cells.label)]
    else:
        classes, cuts = list(rule.classes), rule.cutpoints
        bounds = {"above": floats([None, *cuts]), "up_to": floats([*cuts, None])}
        frame = pl.DataFrame(bounds | {"level": labels(classes)})
        shown = [Column(attribute, segments(rule), cells.label)]
    shown.append(Column("Predicts", classes, cells.label))
    note = AT_A_CUT if rule.cutpoints and not rule.scale else ""
    return Table("rule", "Rule", frame, shown, note)


def losses(dropped: int, provenance: Provenance | None = None) -> list[str]:
    """Sentences on the cases that took no part."""
    provenance, sentences = provenance or NO_PROVENANCE, []
    if dropped:
        by_variable = [f"{cases:,} for {name}" for name, cases in provenance.dropped_by.items()]
        detail = f": {cells.listed(by_variable)}" if by_variable else ""
        sentences.append(f"{cells.counted(dropped, 'case')} dropped for missing values{detail}.")
    if provenance.zero_weight:
        sentences.append(f"{cells.counted(provenance.zero_weight, 'case')} with weight 0 left out.")
    return sentences


def held_out_size(validation: Validation) -> str:
    """How the rows were held out, and how many unless all had their turn."""
    cases = cells.counted(round(validation.unweighted.totals.sum()), "case")
    if validation.method == "holdout":
        return f"{validation.description} of {cases}"
    return validation.description + f" ({cases})" * (validation.method in ("split", "given"))


def level_limits(performance: Performance | None, measure: str, levels: int) -> list[pl.Series]:
    """The lower and the upper limits of a measure that each level has, or nulls."""
    if performance is None or (intervals := performance.intervals) is None:
        return [floats([None] * levels)] * 2
    return intervals.filter(measure=measure).select("lower", "upper").get_columns()


def limits_column(limits: Sequence[pl.Series], group: str, blanks: int = 0) -> list[Column]:
    """The column of intervals for percentages, if there are any."""
    show = cells.fixed(1)
    pairs = zip(*limits, strict=True)
    texts = ["" if lower is None else cells.limits(lower, upper, show) for lower, upper in pairs]
    return [Column(measures.INTERVAL, texts + [""] * blanks, group=group)] * any(texts)


def hit(correct: float, total: float) -> str:
    return f"{cells.count(correct)}/{cells.count(total)}"


def hits(performance: Performance) -> list[str]:
    cases = performance.unweighted
    return list(map(hit, cases.correct.tolist(), cases.totals.tolist()))


def sensitivity_table(training: Performance, held_out: Validation | None) -> Table:
    """The intervals are those of the held-out rows, or else of predictions that were given."""
    levels, names = training.levels, ("sensitivity", "predictive_value")
    values = {"level": labels(levels), "total": floats(training.totals)}
    values["correct"] = floats(training.correct)
    values |= {name: floats(getattr(training, name)) for name in names}
    for name in names:
        values[f"validated_{name}"] = floats(getattr(held_out, name, [None] * len(levels)))
    values["cases"] = floats(training.unweighted.totals)
    group = "Training" if held_out else ""
    columns = [Column("Level", levels, cells.label), Column("Correct", hits(training), group=group)]
    judged: list[Column] = []
    for name in names:
        header = name.replace("_", " ").capitalize()
        limits = level_limits(held_out or training, name, len(levels))
        values[f"{name}_lower"], values[f"{name}_upper"] = limits
        columns.append(Column(header, values[name], cells.percent, group))
        if held_out:
            judged.append(Column(header, values[f"validated_{name}"], cells.percent, "Held out"))
            judged += limits_column(limits, "Held out")
        else:
            columns += limits_column(limits, "")
    note = "" if training.cases is None else WEIGHTED
    frame = pl.DataFrame(values)
    return Table("sensitivity", "Accuracy by level", frame, columns + judged, note, main=True)


def row_shares(performance: Performance) -> Floats:
    """Each cell as a percentage of its actual level."""
    totals = np.where(performance.totals > 0, performance.totals, np.nan)
    shares: Floats = 100 * (performance.confusion / totals[:, None])
    return shares


def _cases_over_shares(performance: Performance, show: cells.Format) -> list[Column]:
    """Two lines for each level, so that the table is no wider than one without weights."""
    names = [
        name for level in performance.levels for name in (level, f"{cells.NO_BREAK * 2}weighted")
    ]
    columns = [Column("Actual", names, cells.label)]
    tables = performance.unweighted.confusion.T.tolist(), row_shares(performance).T.tolist()
    for level, cases, shares in zip(performance.levels, *tables, strict=True):
        pairs = zip(map(show, cases), shares, strict=True)
        values = [value for pair in pairs for value in pair]
        columns.append(Column(cells.label(level), values, cells.percent, "Predicted"))
    return columns


def confusion_table(
    performance: Performance, name: str = "confusion", title: str = "Confusion table"
) -> Table:
    levels, table = performance.levels, performance.confusion
    headers = list(map(cells.label, levels))
    predicted = {f"predicted {level!s}": table[:, index] for index, level in enumerate(levels)}
    frame = pl.DataFrame({"actual": labels(levels)} | predicted)
    columns = [Column("Actual", levels, cells.label)]
    cases, remarks = performance.unweighted.confusion, []
    show: cells.Format = cells.count
    if isinstance(performance, Validation) and performance.repeats > 1:
        show = cells.fixed(1)
        remarks.append(f"Counts are averages over {performance.repeats} repeats.")
    if len(levels) > LARGEST_REPORTED_CONFUSION:
        usual = [levels[np.argmax(row)] if row.any() else None for row in cases]
        columns.append(Column("Most often predicted as", usual, cells.label))
        columns.append(Column("Cases", cases.max(axis=1).tolist(), show))
    elif performance.cases is not None:
        columns = _cases_over_shares(performance, show)
        remarks.insert(0, "Under the cases stands their weighted percentage of the actual level.")
    else:
        pairs = zip(headers, cases.T.tolist(), strict=True)
        columns += [Column(header, values, show, "Predicted") for header, values in pairs]
    return Table(name, title, frame, columns, " ".join(remarks))


def is_diagnosed(performance: Performance) -> bool:
    """Whether a report has diagnostic accuracy unasked: for few levels, and if it is quick."""
    found, levels = performance.predictions, len(performance.levels)
    if found is None or levels > LARGEST_PRINTED_CONFUSION:
        return False
    return len(found.actual) * levels <= MOST_DIAGNOSED


@summary.register
def _(rule: Rule) -> list[Block]:
    table = rule_table(rule, "Category" if rule.mapping or rule.scale else "Score")
    blocks: list[Block] = [Heading(f"Rule for {cells.counted(len(rule.levels), 'level')}"), table]
    if rule.ess is not None:
        blocks.append(Paragraph(f"ESS on the training rows is {cells.points(rule.ess)}."))
    return [*blocks, *map(Paragraph, losses(rule.dropped)), *notes(rule.notes)]


@summary.register
def _(performance: Performance) -> list[Block]:
    title = "Accuracy of the predictions"
    if isinstance(performance, Validation):
        title = f"Accuracy on held-out rows: {held_out_size(performance)}"
    figures = measures.figures(performance, ["ess", "esp", "d", "accuracy", *measures.ORDERED])
    verdict = verdicts.of_predictions(performance)
    small = len(performance.levels) <= LARGEST_PRINTED_CONFUSION
    return [
        Heading(title),
        *([confusion_table(performance)] if small else []),
        sensitivity_table(performance, None),
        measures.table({"value": measures.Side("", "Value", figures)}, performance, measures.SCALE),
        *map(Paragraph, losses(performance.dropped, performance.provenance)),
        *notes(performance.notes),
        *[Finding(verdict)] * bool(verdict),
    ]


@details.register
def _(performance: Performance) -> list[Block]:
    small = len(performance.levels) <= LARGEST_PRINTED_CONFUSION
    blocks: list[Block] = [] if small else [confusion_table(performance)]
    if is_diagnosed(performance):
        blocks += roc.blocks(performance.roc())
    return blocks


def _to_precision(errors: Floats) -> cells.Format:
    """Enough decimals for three digits of the smallest error, wherever the cuts lie."""
    smallest = errors[errors > 0].min(initial=np.inf)
    if not 1e-9 < smallest < 1e9:
        return cells.number
    return cells.fixed(max(0, 2 - int(np.floor(np.log10(smallest)))))


def _with_limits(show: cells.Format) -> cells.Shown:
    return {"lower": ("95% from", show), "upper": ("to", show)}


@summary.register
def _(bootstrap: Bootstrap) -> list[Block]:
    blocks: list[Block] = [Heading(f"Bootstrap of the rule: {bootstrap.resamples:,} resamples")]
    if bootstrap.cutpoints.height:
        show = _to_precision(bootstrap.cutpoints["std_error"].to_numpy())
        shown: cells.Shown = {
            "cut": ("Cut", cells.label),
            "estimate": ("Estimate", show),
            "std_error": ("Std. error", show),
        }
        shown |= _with_limits(show)
        blocks.append(Table.of("cuts", "Spread of the cuts", bootstrap.cutpoints, shown))
    shown = {"level": ("Level", cells.label), "estimate": ("Sensitivity", cells.percent)}
    shown |= _with_limits(cells.percent)
    title = "Sensitivity on the rows that each resample left out"
    blocks.append(Table.of("sensitivity", title, bootstrap.sensitivity, shown))
    ess = (
        measures.with_interval(bootstrap.ess)
        if bootstrap.ess
        else "undefined: a level was never left out"
    )
    return [*blocks, Paragraph(f"ESS on those rows is {ess}."), *notes(bootstrap.notes)]


@summary.register
def _(result: Novometric) -> list[Block]:
    parts = {"model": result.model, "chance": result.chance}
    frame = pl.DataFrame([{"source": name} | part.to_dict() for name, part in parts.items()])
    shown = {"source": ("Predictions", cells.label), "estimate": ("ESS", cells.points)}
    verdict = (
        "The model's interval lies wholly above that of chance."
        if result.holds
        else "The model's interval does not lie wholly above that of chance."
    )
    return [
        Heading(f"Model against chance: {result.resamples:,} half-size resamples"),
        Table.of("ess", "ESS of held-out predictions", frame, shown | _with_limits(cells.points)),
        Paragraph(verdict),
    ]
