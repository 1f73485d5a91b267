"""Sentences that sum up a result, and never claim more than its test and its intervals show."""

from collections.abc import Iterator

from unioda.analyses.analysis import Analysis
from unioda.analyses.model import Model
from unioda.classify.intervals import Interval
from unioda.classify.objectives import ESS, OBJECTIVES
from unioda.classify.performance import STRENGTHS, Performance, Validation
from unioda.classify.roc import Roc
from unioda.report import cells, measures
from unioda.resample.significance import Significance

ALPHA = 0.05


@cells.prose
def test_result(test: Significance | None) -> Iterator[str]:
    """Sentences with the p-value of a test of association, its method and its null hypothesis."""
    if test is None:
        yield "No permutation test was run."
        return
    p = cells.p_equals(test.p_value)
    tally = f"{test.exceedances:,} of {test.permutations:,}"
    if test.exact:
        basis = f" ({tally} arrangements do as well)" if test.permutations else ""
        yield f"Exact test of association: {p}{basis}."
    elif not test.permutations:
        yield f"Test of association: {p} (from Kolmogorov's limit for large samples)."
    else:
        seed = cells.unbroken(f"seed {test.seed}")
        stopped = f"; stopped {stopping(test)}" if test.stopped_early else ""
        yield f"Test of association: {p} ({tally} permutations did as well; {seed}{stopped})."
    cases = cases_tested(test)
    yield f"The null hypothesis{cases and f', tested on {cases},'} is that {test.null}."
    yield from too_few_arrangements(test)


def stopping(test: Significance) -> str:
    """Why a test stopped before its last permutation, to follow the word "stopped"."""
    return "early" if test.exceedances else f"once {cells.p_equals(0)} was shown"


def cases_tested(test: Significance) -> str:
    """Returns a phrase for the cases that a test used, such as "310 cases in 40 clusters".

    The phrase is empty for a model saved by the first release, which did not record them.
    """
    if (cases := test.tested or test.subsample) is None:
        return ""
    return ("a random " if test.subsample else "") + cells.sample_size(cases, test.clusters)


def too_few_arrangements(test: Significance) -> Iterator[str]:
    """A warning, if the outcome has so few permutations that no data could be significant."""
    if test.attainable is not None and test.attainable > ALPHA:
        yield f"Too few arrangements exist for this test to reach {ALPHA}:"
        yield f"no data could give a p below {cells.p_value(test.attainable)}."


def _strength(ess: Interval) -> str:
    """The labels of effect strength that an interval spans, such as "weak to moderate"."""
    ends = (ess.lower, ess.upper)
    names = (next(name for below, name in STRENGTHS if end < below) for end in ends)
    return " to ".join(dict.fromkeys(names))


def shares_training(performance: Performance) -> bool:
    """Whether held-out figures come from several folds, whose training rows overlap.

    Such folds can turn a pattern that is there by chance into an effect, or into its opposite.
    """
    if not isinstance(performance, Validation):
        return False
    return performance.method not in ("holdout", "split") and performance.folds > 1


def of_predictions(performance: Performance) -> str:
    """Returns a sentence on how strong the effect is, for predictions that were made without seeing
    their outcomes. The text is empty if ESS has no interval."""
    if (ess := performance.ess_interval) is None:
        return ""
    figure = f"ESS is {measures.with_interval(ess)}"
    if ess.lower > 0:
        return f"The effect is {_strength(ess)}: {figure}."
    if ess.upper < 0 and not shares_training(performance):
        return f"The predictions do worse than guessing: {figure}."
    return f"There is no clear effect: {figure}."


def of_rule(result: Analysis) -> str:
    """Returns the closing sentences of a summary, which say how well the rule does in the objective
    that the user asked for."""
    objective = result.goal
    held_out = result.validation
    test = result.significance
    p = cells.p_equals(test.p_value) if test else ""
    may_be_noise = test is not None and test.p_value > ALPHA
    if held_out is None:
        figure = measures.stated(result.training, objective)
        training = f"training {objective.label}{figure and f' of {figure}'}"
        untried = f"No rows were held out, so the {training} is optimistic."
        if test is None:
            return f"{untried} Without a test, it may be noise."
        effect = "There is no clear effect" if may_be_noise else "The rule does better than chance"
        return f"{effect} ({p}). {untried}"
    ess = held_out.ess_interval
    doubt = f"test does not rule out noise ({p})"
    if objective.name != ESS.name or ess is None:
        figure = measures.stated(held_out, objective) or "not known"
        sentence = f"On held-out rows {objective.label} is {figure}."
        return f"{sentence} The {doubt}." if may_be_noise else sentence
    figure = f"ESS is {measures.with_interval(ess)}"
    if ess.lower > 0 and may_be_noise and shares_training(held_out):
        return f"Held-out rows show no clear effect: {figure}, but the {doubt}."
    if ess.lower > 0:
        return f"On held-out rows the effect is {_strength(ess)}: {figure}."
    if ess.upper < 0 and not shares_training(held_out):
        return f"On held-out rows the rule does worse than guessing: {figure}."
    return f"Held-out rows show no clear effect: {figure}."


@cells.prose
def of_diagnosis(result: Analysis, roc: Roc | None) -> Iterator[str]:
    """The finding for an outcome with two levels: the AUC, if `roc` has one, and the rule's
    sensitivity and specificity."""
    assessed = result.validation or result.training
    rows = "held-out cases" if result.validation else "the training cases, which flatter the rule,"
    if roc and roc.auc_interval:
        area = measures.with_interval(roc.auc_interval, show=cells.fixed(3))
        yield f"In {rows} the AUC is {area}. The rule"
    else:
        yield f"In {rows} the rule"
    figures = [cells.cell(share, cells.percent) for share in assessed.sensitivity]
    if (intervals := assessed.intervals) is not None:
        known = intervals.filter(measure="sensitivity").select("estimate", "lower", "upper")
        for level, row in enumerate(known.rows()):
            if None not in row:
                figures[level] = measures.with_interval(Interval(*row), show=cells.percent)
    positive = f"{result.provenance.label(result.outcome)} = {cells.label(assessed.levels[1])}"
    yield f"detects {positive} with a sensitivity of {figures[1]} and a specificity of"
    yield f"{figures[0]}."
    if (test := result.significance) and test.p_value > ALPHA:
        yield f"The test does not rule out noise ({cells.p_equals(test.p_value)})."


def of_gain(model: Model, standard: str) -> str:
    """The verdict on whether optimised cuts beat the `standard` rule, such as "rounding"."""
    if model.validation is None:
        return f"No rows were held out, so any gain over {standard} is untested."
    if (gain := model.gain) is None:
        return f"The held-out rows are too few in some level to test the gain over {standard}."
    objective = OBJECTIVES[gain.measure]
    if gain.holds:
        margin = f"on {objective.label} by {measures.difference(gain, objective)}"
        return f"The gain holds up on held-out rows: optimised cuts beat {standard} {margin}."
    change = f"{objective.label} changes by {measures.change(gain, objective)}"
    if gain.upper < 0 and gain.trusted:
        return f"On held-out rows optimised cuts do worse than {standard}: {change}."
    if gain.lower * gain.upper > 0:
        change += ", but the predictors may be noise, which can move it that far"
    return f"Held-out rows show no clear gain over {standard}: {change}."
