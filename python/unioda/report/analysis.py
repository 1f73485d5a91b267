"""The layout of an `Analysis`, and the sentences that a `Model` shares with it."""

import polars as pl

from unioda.analyses.analysis import Analysis
from unioda.classify.performance import Performance
from unioda.classify.roc import Roc
from unioda.report import cells, measures, methods, roc, verdicts
from unioda.report import classification as parts
from unioda.report.blocks import Block, Finding, Heading, Paragraph, Table, details, notes, summary

FITTED_ATTRIBUTE = (
    "This p assumes that the attribute was not fitted to these outcomes. "
    "For the scores of a regression, use fit(), which refits it in every permutation."
)
MONOTONE = ("ascending", "descending", "monotone")
CHANCE = "ESS by chance is what the same search finds, on average, in shuffled outcomes."


def rows_used(result: Analysis, unclassified: int = 0) -> str:
    used = [cells.counted(result.n, "case"), cells.counted(len(result.training.levels), "level")]
    if unclassified:
        used.insert(1, f"of which {result.n - unclassified:,} are classified")
    used += ["no cases dropped"] * (not result.dropped and not unclassified)
    sentences = [f"{', '.join(used)}.", *parts.losses(result.dropped, result.provenance)]
    if design := [name + f" ({column})" * bool(column) for name, column in result.sampling.items()]:
        sentences.append(f"The analysis allows for {cells.listed(design)}.")
    return " ".join(sentences)


def by_chance(result: Analysis) -> dict[str, float | None]:
    chance = result.significance.chance_ess if result.significance else None
    return {} if chance is None else {"chance_ess": chance}


def accuracy_note(result: Analysis) -> str:
    sentences = [measures.SCALE, *([CHANCE] if by_chance(result) else [])]
    if result.validation:
        sentences.append(f"Held out: {parts.held_out_size(result.validation)}.")
    return " ".join(sentences)


def confusion_tables(result: Analysis) -> list[Block]:
    tables: list[Block] = [
        parts.confusion_table(result.training, "confusion", "Confusion table, training rows")
    ]
    if result.validation:
        title = "Confusion table, held-out rows"
        tables.append(parts.confusion_table(result.validation, "validated_confusion", title))
    return tables


def _samples(samples: dict[object, Performance]) -> Table:
    frame = pl.DataFrame(
        {
            "sample": parts.labels(list(samples)),
            "n": parts.floats(part.unweighted.totals.sum() for part in samples.values()),
            "ess": parts.floats(part.ess for part in samples.values()),
            "accuracy": parts.floats(part.accuracy for part in samples.values()),
        }
    )
    shown: cells.Shown = {"sample": ("Sample", cells.label), "n": ("Cases", cells.count)}
    shown |= {name: measures.SHOWN[name] for name in ("ess", "accuracy")}
    return Table.of("samples", "The rule in each sample, training rows", frame, shown)


def accuracy_table(result: Analysis) -> Table:
    objective = result.goal
    # Distances between levels mean something only if the levels were taken in order.
    ordered = result.direction in MONOTONE and len(result.training.levels) > 2
    names = ["ess", "esp", "d", "accuracy", *measures.ORDERED * (ordered or objective.needs_order)]
    training = measures.figures(result.training, names, objective) | by_chance(result)
    held_out = measures.figures(result.validation, names, objective) if result.validation else None
    sides = {
        "training": measures.Side("", "Training", training),
        "validated": measures.Side("", "Held out", held_out),
    }
    return measures.table(sides, result.validation, accuracy_note(result))


def diagnosed(result: Analysis) -> Roc | None:
    """The diagnostic accuracy that a report has unasked, which is that of held-out rows."""
    return result.roc() if result.validation and parts.is_diagnosed(result.validation) else None


@summary.register
def _(result: Analysis) -> list[Block]:
    search = f"The rule {methods.goal(result)}, {methods.DIRECTIONS[result.direction]}."
    test = [
        verdicts.test_result(result.significance),
        *[FITTED_ATTRIBUTE] * bool(result.significance),
    ]
    if result.validation and result.validation.fisher_p is not None:
        p = cells.p_equals(result.validation.fisher_p)
        test.append(f"Fisher's exact test of the hold-out table gives {p}, one-sided.")
    return [
        Heading(f"Optimal rule: {result.outcome} from {result.attribute}"),
        Paragraph(f"{rows_used(result)} {search}"),
        parts.rule_table(result.rule, result.attribute),
        parts.sensitivity_table(result.training, result.validation),
        *([_samples(result.samples)] if result.samples else []),
        accuracy_table(result),
        Paragraph(" ".join(test)),
        *notes(result.notes),
        Finding(verdicts.of_rule(result)),
    ]


@details.register
def _(result: Analysis) -> list[Block]:
    found = diagnosed(result)
    return [
        Heading("Details"),
        *(roc.blocks(found) if found else []),
        *confusion_tables(result),
        *methods.for_analysis(result, found),
    ]
