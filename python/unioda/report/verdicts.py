"""What a result amounts to, in words that never say more than its test and its intervals do."""

from unioda.analyses.analysis import Analysis
from unioda.analyses.model import Model
from unioda.classify.intervals import Interval
from unioda.classify.objectives import ESS, OBJECTIVES
from unioda.classify.performance import STRENGTHS, Performance, Validation
from unioda.report import cells, measures
from unioda.resample.significance import Significance

ALPHA = 0.05


def test_result(test: Significance | None) -> str:
    """The p-value, how it was found, and which null hypothesis it tests on what."""
    if test is None:
        return "No permutation test was run."
    p, tally = cells.p_equals(test.p_value), f"{test.exceedances:,} of {test.permutations:,}"
    if test.exact:
        basis = f" ({tally} arrangements do as well)" if test.permutations else ""
        sentences = [f"Exact test of association: {p}{basis}."]
    elif not test.permutations:
        sentences = [f"Test of association: {p} (from Kolmogorov's limit for large samples)."]
    else:
        remarks = [f"{tally} permutations did as well", cells.unbroken(f"seed {test.seed}")]
        remarks += ["stopped early"] * test.stopped_early
        sentences = [f"Test of association: {p} ({'; '.join(remarks)})."]
    on = f", tested on {tested(test)}," if tested(test) else ""
    sentences.append(f"The null hypothesis{on} is that {test.null}.")
    return " ".join([*sentences, *out_of_reach(test)])


def tested(test: Significance) -> str:
    """Such as "310 cases in 40 clusters". A model saved by the first release may not know."""
    if (cases := test.tested or test.subsample) is None:
        return ""
    clusters = "" if test.clusters is None else f" in {cells.counted(test.clusters, 'cluster')}"
    return f"{'a random ' * bool(test.subsample)}{cells.counted(cases, 'case')}{clusters}"


def out_of_reach(test: Significance) -> list[str]:
    if test.attainable is None or test.attainable <= ALPHA:
        return []
    return [
        f"Too few arrangements exist for this test to reach {ALPHA}: no data could give a p below "
        f"{cells.p_value(test.attainable)}."
    ]


def strength(ess: Interval) -> str:
    """The labels that the interval spans, such as "moderate to relatively strong"."""
    ends = (
        next(name for below, name in STRENGTHS if end < below) for end in (ess.lower, ess.upper)
    )
    return " to ".join(dict.fromkeys(ends))


def _ess(ess: Interval) -> str:
    return f"ESS is {measures.with_interval(ess)}"


def of_predictions(performance: Performance) -> str:
    """For predictions that were made without these outcomes. Nothing if there is no interval."""
    if (ess := performance.ess_interval) is None:
        return ""
    if ess.lower > 0:
        return f"The effect is {strength(ess)}: {_ess(ess)}."
    if ess.upper < 0 and not shares_training(performance):
        return f"The predictions do worse than guessing: {_ess(ess)}."
    return f"There is no clear effect: {_ess(ess)}."


def shares_training(performance: Performance) -> bool:
    """Folds can turn a pattern that is there by chance into an effect, or into its opposite."""
    if not isinstance(performance, Validation):
        return False
    return performance.method not in ("holdout", "split") and performance.folds > 1


def of_rule(result: Analysis) -> str:
    """How well the rule does, in the objective that was asked for."""
    objective, held_out, test = (
        result.goal,
        result.validation,
        result.significance,
    )
    p = cells.p_equals(test.p_value) if test else ""
    may_be_noise = test is not None and test.p_value > ALPHA
    if held_out is None:
        figure = measures.stated(result.training, objective)
        untried = (
            f"No rows were held out, so the training {objective.label}"
            f"{figure and f' of {figure}'} is optimistic."
        )
        if test is None:
            return f"{untried} Without a test, it may be noise."
        found = "There is no clear effect" if may_be_noise else "The rule does better than chance"
        return f"{found} ({p}). {untried}"
    ess = held_out.ess_interval
    if objective.name != ESS.name or ess is None:
        figure = measures.stated(held_out, objective)
        sentences = [f"On held-out rows {objective.label} is {figure or 'not known'}."]
        return " ".join(sentences + [f"The test does not rule out noise ({p})."] * may_be_noise)
    if ess.lower > 0 and may_be_noise and shares_training(held_out):
        return (
            f"Held-out rows show no clear effect: {_ess(ess)}, but the test does not rule out "
            f"noise ({p})."
        )
    if ess.lower > 0:
        return f"On held-out rows the effect is {strength(ess)}: {_ess(ess)}."
    if ess.upper < 0 and not shares_training(held_out):
        return f"On held-out rows the rule does worse than guessing: {_ess(ess)}."
    return f"Held-out rows show no clear effect: {_ess(ess)}."


def of_gain(model: Model, standard: str) -> str:
    """Whether the optimised cuts beat the `standard` rule, such as "rounding", on held-out rows."""
    gain = model.gain
    if model.validation is None:
        return f"No rows were held out, so any gain over {standard} is untested."
    if gain is None:
        return f"The held-out rows are too few in some level to test the gain over {standard}."
    objective = OBJECTIVES[gain.measure]
    if gain.holds:
        return (
            f"The gain holds up on held-out rows: optimised cuts beat {standard} on "
            f"{objective.label} by {measures.difference(gain, objective)}."
        )
    change = f"{objective.label} changes by {measures.change(gain, objective)}"
    if gain.upper < 0 and gain.trusted:
        return f"On held-out rows optimised cuts do worse than {standard}: {change}."
    doubt = ", but the predictors may be noise, which can move it that far"
    return (
        f"Held-out rows show no clear gain over {standard}: {change}"
        f"{doubt * (gain.lower * gain.upper > 0)}."
    )
