"""A methods paragraph that says what was run, to adapt for a paper."""

from collections.abc import Sequence

import numpy as np

from unioda._core import __version__
from unioda.analyses.analysis import Analysis
from unioda.analyses.model import Model
from unioda.classify.intervals import OPTIMISM_SHARE, WIDENING
from unioda.classify.objectives import ESS, OBJECTIVES
from unioda.classify.performance import Performance, Validation
from unioda.classify.roc import Roc
from unioda.report import cells, measures, verdicts
from unioda.report.blocks import Block, Heading, Paragraph
from unioda.report.classification import held_out_size
from unioda.report.roc import area
from unioda.report.scoring import account
from unioda.resample.significance import Significance

DIRECTIONS = {
    "ascending": "with the levels in ascending order",
    "descending": "with the levels in descending order",
    "monotone": "with the levels in ascending or descending order",
    "any": "with the levels in any order",
    "given": "with the levels arranged as given",
    "categorical": "with a level for each category",
}
ABOUT_ESS = (
    "The effect strength for sensitivity (ESS) is the mean sensitivity over levels, scaled so "
    "that 0 is expected from guessing and 100 is perfect."
)
GUIDEBOOK = (
    "Yarnold, P. R., & Soltysik, R. C. (2005). Optimal data analysis: A guidebook with software "
    "for Windows. Washington, DC: APA Books."
)
PAPER = (
    "Yarnold, P. R., Bryant, F. B., & Soltysik, R. C. (2013). Maximizing the accuracy of multiple "
    "regression models using UniODA: Regression away from the mean. Optimal Data Analysis, 2, "
    "19-25."
)

CORRECTION = (
    "Held-out figures describe the final rule: they are its training figures less the optimism "
    "that the folds showed (corrected cross-validation; Burman, 1989, Biometrika 76, 503–514), "
    "with ESS kept at its cross-validated value."
)


def goal(result: Analysis) -> str:
    return OBJECTIVES[result.objective].goal + (" in its worst sample" if result.samples else "")


def stated(result: Analysis, performance: Performance) -> str:
    """The value of the result's objective, with any interval."""
    return measures.stated(performance, result.goal) or "not known"


def for_analysis(result: Analysis, roc: Roc | None = None) -> list[Block]:
    outcome, attribute = map(result.provenance.label, (result.outcome, result.attribute))
    opening = (
        f"We predicted {outcome} from {attribute} by univariate optimal discriminant "
        f"analysis (UniODA; Yarnold & Soltysik, 2005), which finds the rule that {goal(result)}, "
        f"{DIRECTIONS[result.direction]}."
    )
    label = OBJECTIVES[result.objective].label
    findings = [f"In training, {label} was {stated(result, result.training)}{_chance(result)}."]
    if result.validation:
        findings.append(f"On held-out cases it was {stated(result, result.validation)}.")
    return section(result, opening, "the search for the rule", findings, [GUIDEBOOK], roc)


def for_model(model: Model, roc: Roc | None = None) -> list[Block]:
    words, objective = account(model.regression, model), OBJECTIVES[model.objective]
    opening = (
        f"We fitted the {words.noun} {model.formula} by {words.method}. "
        f"{words.errors and f'{words.errors} '}{words.standard_rule} Following Yarnold, Bryant and "
        "Soltysik (2013), we instead set the cutpoints by univariate optimal discriminant analysis "
        f"(UniODA; Yarnold & Soltysik, 2005), which finds the ordered rule that {goal(model)}."
    )
    findings = [
        f"In training, {objective.label} was {stated(model, model.standard.training)} with "
        f"{words.standard} and {stated(model, model.training)} with optimised cutpoints"
        f"{_chance(model)}."
    ]
    if model.validation and model.standard.validation:
        findings.append(
            f"On held-out cases it was {stated(model, model.standard.validation)} and "
            f"{stated(model, model.validation)}."
        )
    if model.gain:
        # A model saved by the first release has its gain in ESS, whatever its objective.
        measure = OBJECTIVES[model.gain.measure]
        findings.append(
            f"The change in {measure.label} was {measures.change(model.gain, measure)}."
        )
    if words.test:
        findings.append(words.test)
    steps = (
        f"{'the choice of terms, ' * bool(model.select)}the {words.noun} and the cutpoint search"
    )
    return section(model, opening, steps, findings, [*words.sources, PAPER, GUIDEBOOK], roc)


def section(
    result: Analysis,
    opening: str,
    steps: str,
    findings: Sequence[str],
    sources: Sequence[str],
    roc: Roc | None = None,
) -> list[Block]:
    """Methods, results and references. `steps` are those that saw the outcome."""
    sentences, findings = [opening, _cases(result), *_design(result), ABOUT_ESS], list(findings)
    if result.validation:
        sentences += [_validation(result.validation, steps), *_intervals(result, roc)]
    if roc and roc.auc is not None:
        findings.append(area(roc, "was"))
    if test := result.significance:
        sentences += _test(test, steps)
        findings.append(f"The test of association gave {cells.p_equals(test.p_value)}.")
    sentences.append(f"All computations used unioda {__version__}.")
    paragraphs = map(Paragraph, [" ".join(sentences), " ".join(findings), *sources])
    return [Heading("Methods, to adapt for a paper"), *paragraphs]


def _groups(result: Analysis) -> str:
    """Such as " in 60 clusters and 6 strata", as far as the result knows."""
    fit = getattr(result, "regression", None)
    counts = [getattr(fit, name, None) for name in ("clusters", "strata")]
    if result.learner:
        units = result.learner.rows.units
        numbers = units.cluster_numbers, units.stratum_numbers
        counts = [None if one is None else np.count_nonzero(np.bincount(one)) for one in numbers]
    nouns = ("cluster", "clusters"), ("stratum", "strata")
    known = [f"{n:,} {noun[bool(n > 1)]}" for n, noun in zip(counts, nouns, strict=True) if n]
    return f" in {' and '.join(known)}" if known else ""


def _cases(result: Analysis) -> str:
    provenance, lost = result.provenance, []
    if result.dropped:
        lost.append(f"{cells.counted(result.dropped, 'case')} with missing values")
    if provenance.zero_weight:
        lost.append(f"{cells.counted(provenance.zero_weight, 'case')} of weight zero")
    after = f", after {' and '.join(lost)} had been left out" if lost else ""
    return (
        f"The outcome had {len(result.training.levels):,} levels, and the analysis used "
        f"{cells.counted(result.n, 'case')}{_groups(result)}{after}."
    )


def _design(result: Analysis) -> list[str]:
    def named(option: str) -> str:
        column = result.sampling.get(option)
        return f" ({result.provenance.label(column)})" if column else ""

    sentences = []
    if result.training.cases is not None:
        earned = OBJECTIVES[result.objective].weighs_outcomes
        kind = "the return of a correct prediction" if earned else "sampling weights"
        sentences.append(f"Cases were weighted by {kind}{named('weights')}.")
    if "counts" in result.sampling:
        sentences.append(f"Each row of the data stood for a number of cases{named('counts')}.")
    design = [name + named(name) for name in ("clusters", "strata") if name in result.sampling]
    if design:
        return [*sentences, f"Tests and intervals allowed for {' and '.join(design)}."]
    return [*sentences, "Cases were treated as independent."]


def _validation(validation: Validation, steps: str) -> str:
    start = "Accuracy on new cases was estimated"
    if validation.method in ("holdout", "split"):
        return f"{start} from {held_out_size(validation)}."
    if validation.method == "given":
        return f"{start} from {held_out_size(validation)}, with {steps} redone in each."
    kind = validation.description
    if validation.method == "folds":
        kind = f"{'' if validation.clustered else 'stratified '}{validation.folds}-fold"
    repeats = f" ({validation.repeats} repeats)" if validation.repeats > 1 else ""
    whole = "whole clusters held out and " * (validation.clustered and validation.method == "folds")
    return f"{start} by {kind} cross-validation{repeats}, with {whole}{steps} redone in every fold."


def _intervals(result: Analysis, roc: Roc | None) -> list[str]:
    held_out = result.validation
    if held_out is None or held_out.limits is None:
        return []
    is_plain = held_out.cases is None and not {"clusters", "strata"} & result.sampling.keys()
    size = "" if is_plain else ", on the effective sample size of the design"
    sentences = [CORRECTION] * held_out.corrected + [
        f"The 95% intervals of held-out percentages and ESS rest on Wilson's method{size}."
    ]
    if verdicts.shares_training(held_out):
        sentences += _allowance_for_folds(held_out)
    if roc and roc.auc_interval:
        if isinstance(result, Model) and verdicts.shares_training(held_out):
            sentences.append(
                "For the AUC, each held-out score was ranked among those of its own fold's model."
            )
        errors = "DeLong's" if is_plain and len(roc.levels) == 2 else "a linearised"
        sentences.append(
            f"The interval of the AUC used {errors} standard error on the logit scale, and those "
            "of likelihood ratios combined the limits of their two rates (MOVER)."
        )
    return sentences


def _allowance_for_folds(held_out: Validation) -> list[str]:
    """How intervals from folds differ from those of an independent sample."""
    ess = (
        f"upper limit of ESS was raised by {OPTIMISM_SHARE:.0%} of the optimism, and measured from "
        "chance if the estimate lay below that, and its lower limit was widened only near chance"
    )
    if not held_out.corrected:
        return ["They were widened, and extended toward the training figures."]
    but = "" if held_out.leaves else ", except that of ESS,"
    return [
        f"As folds share their training cases, they{but} were widened by {WIDENING}; the {ess}."
    ]


def _test(test: Significance, steps: str) -> list[str]:
    on = f" on {verdicts.tested(test)}" if verdicts.tested(test) else ""
    start = f"The null hypothesis that {test.null} was tested{on}"
    what = "whole clusters' outcomes" if test.clusters else "the outcome"
    if test.exact:
        sentences = [f"{start} over all permutations of {what}, each with {steps}."]
    elif not test.permutations:
        sentences = [f"{start} by Kolmogorov's limit of the permutation distribution."]
    else:
        sentences = [
            f"{start} with {test.permutations:,} random permutations of {what} "
            f"(seed {test.seed}), with {steps} redone in each."
        ]
    if test.weighings > 1:
        sentences.append(
            "The p-value is the larger of two: one with the weights following the outcome, and "
            "one with the weights staying with the predictors."
        )
    sentences += ["Sampling stopped early, by Besag and Clifford's rule."] * test.stopped_early
    return [*sentences, *verdicts.out_of_reach(test)]


def _chance(result: Analysis) -> str:
    chance = result.significance.chance_ess if result.significance else None
    if chance is None or result.objective != ESS.name:
        return ""
    return f", against {cells.points(chance)} for permuted outcomes"
