"""The layout of an `Analysis`, and the sentences that a `Model` shares with it."""

import polars as pl

from unioda.analyses.analysis import Analysis
from unioda.classify.performance import Performance
from unioda.report import cells, methods
from unioda.report import classification as parts
from unioda.report.blocks import Block, Finding, Heading, Paragraph, Table, details, notes, summary
from unioda.resample.results import Significance

FITTED_ATTRIBUTE = (
    "This p assumes that the attribute was not fitted to these outcomes. "
    "For the scores of a regression, use fit(), which refits it in every permutation."
)
CHANCE = "ESS by chance is what the same search finds, on average, in shuffled outcomes."


def rows_used(result: Analysis) -> str:
    used = [cells.counted(result.n, "case"), cells.counted(len(result.training.levels), "level")]
    used += ["no cases dropped"] * (not result.dropped)
    return " ".join([f"{', '.join(used)}.", *parts.losses(result.dropped, result.provenance)])


def test_result(test: Significance | None) -> str:
    if test is None:
        return "No permutation test was run."
    p = cells.p_equals(test.p_value)
    tally = f"{test.exceedances:,} of {test.permutations:,}"
    if test.exact:
        basis = f" ({tally} arrangements do as well)" if test.permutations else ""
        return f"Exact test of association: {p}{basis}."
    remarks = [f"{tally} permutations did as well", cells.unbroken(f"seed {test.seed}")]
    if test.stopped_early:
        remarks.append("stopped early")
    if test.subsample is not None:
        remarks.append(f"on a random {test.subsample:,} of the rows")
    return f"Test of association: {p} ({'; '.join(remarks)})."


def by_chance(result: Analysis) -> dict[str, float | None]:
    chance = result.significance.chance_ess if result.significance else None
    return {} if chance is None else {"chance_ess": chance}


def accuracy_note(result: Analysis) -> str:
    sentences = [parts.SCALE, *([CHANCE] if by_chance(result) else [])]
    if result.validation:
        sentences.append(f"Held out: {result.validation.description}.")
    return " ".join(sentences)


def all_notes(result: Analysis) -> list[str]:
    held_out = [f"Held-out {note}" for note in result.validation.notes] if result.validation else []
    return [*result.notes, *held_out, *parts.tied_cuts(result.rule)]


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
    shown |= {name: parts.MEASURES[name] for name in ("ess", "accuracy")}
    return Table.of("samples", "The rule in each sample, training rows", frame, shown)


def _accuracy(result: Analysis) -> Table:
    # Distances between levels mean something only if the levels were taken in order.
    ordered = result.direction in ("ascending", "descending") and len(result.training.levels) > 2
    names = ["ess", "esp", "d", "accuracy"]
    if ordered or result.objective in ("mae", "kappa"):
        names += parts.ORDERED_MEASURES
    training = parts.measures(result.training, names) | by_chance(result)
    held_out = parts.measures(result.validation, names) if result.validation else None
    columns = {"training": ("", "Training", training), "validated": ("", "Held out", held_out)}
    return parts.accuracy_table(columns, accuracy_note(result))


def _strength(result: Analysis) -> list[str]:
    """The label for the held-out ESS, or else for the training one."""
    judged = result.validation or result.training
    rows = "held-out" if result.validation else "training"
    if judged.ess is None:
        return []
    verdict = (
        f"the effect is {judged.strength}" if judged.ess > 0 else "the rule does not beat chance"
    )
    sentences = [f"On {rows} rows {verdict} (ESS {cells.points(judged.ess)})."]
    if result.validation and result.validation.fisher_p is not None:
        p = cells.p_equals(result.validation.fisher_p)
        sentences.append(f"Fisher's exact test of the hold-out table gives {p}, one-sided.")
    return sentences


@summary.register
def _(result: Analysis) -> list[Block]:
    search = f"The rule {methods.goal(result)}, {methods.DIRECTIONS[result.direction]}."
    test = [test_result(result.significance), *([FITTED_ATTRIBUTE] if result.significance else [])]
    directed = result.direction not in ("any", "categorical")
    hint = parts.reversed_hint(result.training.ess) if directed else []
    strength = _strength(result)
    return [
        Heading(f"Optimal rule: {result.outcome} from {result.attribute}"),
        Paragraph(f"{rows_used(result)} {search}"),
        parts.rule_table(result.rule, result.attribute),
        parts.sensitivity_table(result.training, result.validation),
        *([_samples(result.samples)] if result.samples else []),
        _accuracy(result),
        Paragraph(" ".join(test)),
        *notes([*all_notes(result), *parts.never_predicted(result.rule), *hint]),
        *([Finding(" ".join(strength))] if strength else []),
    ]


@details.register
def _(result: Analysis) -> list[Block]:
    return [Heading("Details"), *confusion_tables(result), *methods.for_analysis(result)]
