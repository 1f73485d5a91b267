"""The methods section of a report, which says what was run, for a researcher to adapt."""

from collections.abc import Iterator, Sequence

import numpy as np

from unioda._core import __version__
from unioda.analyses.analysis import Analysis
from unioda.analyses.model import Model
from unioda.classify.objectives import ESS, OBJECTIVES
from unioda.classify.performance import Performance, Validation
from unioda.classify.roc import Roc
from unioda.report import cells, measures, scores, verdicts
from unioda.report.blocks import Heading, Layout
from unioda.report.classification import held_out_size
from unioda.report.roc import auc_sentence
from unioda.resample.significance import Significance

DIRECTIONS = {
    "ascending": "with the levels in ascending order",
    "descending": "with the levels in descending order",
    "monotone": "with the levels in ascending or descending order",
    "any": "with the levels in any order",
    "given": "with the levels arranged as given",
    "categorical": "with a level for each category",
}
PLAIN_TERMS = ("{}", "`{}`", "C({})", "missing({})")
UNIODA = "univariate optimal discriminant analysis (UniODA; Yarnold & Soltysik, 2005)"
GUIDEBOOK = (
    "Yarnold, P. R., & Soltysik, R. C. (2005). Optimal data analysis: A guidebook with software "
    "for Windows. Washington, DC: APA Books."
)
PAPER = (
    "Yarnold, P. R., Bryant, F. B., & Soltysik, R. C. (2013). Maximizing the accuracy of multiple "
    "regression models using UniODA: Regression away from the mean. Optimal Data Analysis, 2, "
    "19-25."
)


def goal(result: Analysis) -> str:
    """Returns a phrase for the rule's objective, such as "maximises ESS", to follow the words "The
    rule"."""
    required = [one.description for one in result.rule.requirements]
    proviso = f" among those with {cells.listed(required)}" if required else ""
    aim = result.goal.goal + measures.positive(result.goal, result.rule.levels)
    return aim + (" in its worst sample" if result.samples else proviso)


def predicted_from(result: Analysis, most: int = 8) -> str:
    """A phrase such as "pain from dose and age", which names the first `most` variables."""
    names = [result.provenance.label(name) for name in result.variables]
    outcome = result.provenance.label(result.outcome)
    return f"{outcome} from {cells.listed(names, most) or 'no predictor'}"


def stated(result: Analysis, performance: Performance) -> str:
    """Returns as text the value of the result's objective in `performance`, with any 95% interval,
    or "not known"."""
    return measures.stated(performance, result.goal) or "not known"


def for_analysis(result: Analysis, roc: Roc | None) -> Layout:
    """The methods section for a rule on one attribute."""
    opening = f"We predicted {predicted_from(result)} by {UNIODA}, which finds the rule that "
    opening += f"{goal(result)}, {DIRECTIONS[result.direction]}."
    label = OBJECTIVES[result.objective].label
    findings = [f"In training, {label} was {stated(result, result.training)}{_chance(result)}."]
    if result.validation:
        findings.append(f"On held-out cases it was {stated(result, result.validation)}.")
    yield from section(result, opening, "the search for the rule", findings, roc)
    yield GUIDEBOOK


def for_model(model: Model, roc: Roc | None) -> Layout:
    """The methods section for a fitted score with optimised cuts."""
    words = scores.wording(model)
    opening = (
        f"We predicted {predicted_from(model, 30)} by {words.method}. {_terms(model)}"
        f"{words.errors and f'{words.errors} '}{words.standard_rule} Following Yarnold, Bryant and "
        f"Soltysik (2013), we instead set the cutpoints by {UNIODA}, which finds the ordered rule "
        f"that {goal(model)}."
    )
    selection = "the choice of terms, " if model.select else ""
    steps = f"{selection}the {words.noun} and the cutpoint search"
    yield from section(model, opening, steps, list(_model_findings(model, words)), roc)
    yield from (words.source, PAPER, GUIDEBOOK)


def _terms(model: Model) -> str:
    """A sentence with a model's formula, if that says more than the list of its variables."""
    terms = {term.name for term in model.regression.spec.terms}
    is_plain = terms <= {spelling.format(x) for x in model.variables for spelling in PLAIN_TERMS}
    return "" if is_plain else f"The model's formula was {model.formula}. "


def _model_findings(model: Model, words: scores.ScoreWording) -> Iterator[str]:
    """Sentences that compare a model's standard and optimised rules, for the paper's results."""
    label = OBJECTIVES[model.objective].label
    yield f"In training, {label} was {stated(model, model.standard.training)} with {words.standard}"
    yield f"and {stated(model, model.training)} with optimised cutpoints{_chance(model)}."
    if model.validation and model.standard.validation:
        standard = stated(model, model.standard.validation)
        yield f"On held-out cases it was {standard} and {stated(model, model.validation)}."
    if model.gain:
        # A model saved by the first release has its gain in ESS, whatever its objective.
        measure = OBJECTIVES[model.gain.measure]
        yield f"The change in {measure.label} was {measures.change(model.gain, measure)}."
    if words.test:
        yield words.test


def section(
    result: Analysis, opening: str, steps: str, findings: Sequence[str], roc: Roc | None = None
) -> Layout:
    """A heading, a paragraph of methods that starts with `opening`, and one of `findings`.

    `steps` names the parts of the analysis that saw the outcome, which every fold and permutation
    repeated. Sentences on the cases, the design, the validation and the test are added here.
    """
    yield Heading("Methods, to adapt for a paper")
    yield f"{opening} {_shared_methods(result, steps, roc)}"
    if roc and roc.auc is not None:
        findings = [*findings, auc_sentence(roc, "was")]
    if test := result.significance:
        findings = [*findings, f"The test of association gave {cells.p_equals(test.p_value)}."]
    yield " ".join(findings)


@cells.prose
def _shared_methods(result: Analysis, steps: str, roc: Roc | None) -> Iterator[str]:
    """The sentences that every methods paragraph has, on the cases, design, folds and test."""
    yield _cases(result)
    if kept := result.provenance.incomplete:
        yield f"In {cells.counted(kept, 'case')} that lacked a predictor, a missing category was"
        yield f"treated as a category of its own, and a missing number was {_gaps(result)}."
    yield from _design(result)
    yield "The effect strength for sensitivity (ESS) is the mean sensitivity over levels, scaled"
    yield "so that 0 is expected from guessing and 100 is perfect."
    if result.validation:
        yield _validation(result.validation, steps)
        if result.validation.limits is not None:
            yield from _intervals(result, result.validation, roc)
    if result.significance:
        yield from test_methods(result.significance, steps)
    yield f"All computations used unioda {__version__}."


def _cases(result: Analysis) -> str:
    """A sentence on the outcome's levels, and on the cases that were used and left out."""
    fit = getattr(result, "regression", None)
    counts = [getattr(fit, name, None) for name in ("clusters", "strata")]
    if result.learner:
        units = result.learner.rows.units
        numbers = units.cluster_numbers, units.stratum_numbers
        counts = [None if ids is None else np.count_nonzero(np.bincount(ids)) for ids in numbers]
    lost = []
    if result.dropped:
        lost.append(f"{cells.counted(result.dropped, 'case')} with missing values")
    if result.provenance.zero_weight:
        lost.append(f"{cells.counted(result.provenance.zero_weight, 'case')} of weight zero")
    after = f", after {' and '.join(lost)} had been left out" if lost else ""
    used = cells.sample_size(result.n, *counts) + after
    return f"The outcome had {len(result.training.levels):,} levels, and the analysis used {used}."


def _gaps(result: Analysis) -> str:
    """What a model that kept its incomplete rows did with a missing number."""
    is_passed_on = getattr(getattr(result, "regression", None), "takes_gaps", False)
    return "left to the estimator" if is_passed_on else "set to the median and given an indicator"


def _design(result: Analysis) -> Iterator[str]:
    """Sentences on the weights, counts, clusters and strata that an analysis allowed for."""

    def named(option: str) -> str:
        column = result.sampling.get(option)
        return f" ({result.provenance.label(column)})" if column else ""

    if result.training.cases is not None:
        is_return = OBJECTIVES[result.objective].weighs_outcomes
        kind = "the return of a correct prediction" if is_return else "sampling weights"
        yield f"Cases were weighted by {kind}{named('weights')}."
    if "counts" in result.sampling:
        yield f"Each row of the data stood for a number of cases{named('counts')}."
    if design := [name + named(name) for name in ("clusters", "strata") if name in result.sampling]:
        yield f"Tests and intervals allowed for {' and '.join(design)}."
    else:
        yield "Cases were treated as independent."


def _validation(validation: Validation, steps: str) -> str:
    """A sentence on how rows were held out. `steps` names what was redone in each fold."""
    start = "Accuracy on new cases was estimated"
    if validation.method in ("holdout", "split"):
        return f"{start} from {held_out_size(validation)}."
    if validation.method == "given":
        return f"{start} from {held_out_size(validation)}, with {steps} redone in each."
    kind = validation.description
    if validation.method == "folds":
        kind = f"{'' if validation.clustered else 'stratified '}{validation.folds}-fold"
        if validation.clustered:
            steps = f"whole clusters held out and {steps}"
    repeats = f" ({validation.repeats} repeats)" if validation.repeats > 1 else ""
    return f"{start} by {kind} cross-validation{repeats}, with {steps} redone in every fold."


def _intervals(result: Analysis, held_out: Validation, roc: Roc | None) -> Iterator[str]:
    """Sentences on how the held-out figures and their 95% intervals were made."""
    if held_out.corrected:
        yield "Held-out figures describe the final rule: they are its training figures less the"
        yield "optimism that the folds showed (corrected cross-validation; Burman, 1989,"
        yield "Biometrika 76, 503–514), with ESS kept at its cross-validated value."
    is_plain = held_out.cases is None and not {"clusters", "strata"} & result.sampling.keys()
    size = "" if is_plain else ", on the effective sample size of the design"
    yield f"The 95% intervals of held-out percentages and ESS rest on Wilson's method{size}."
    has_folds = verdicts.shares_training(held_out)
    if has_folds and not held_out.corrected:
        yield "They were widened, and extended toward the training figures."
    elif has_folds:
        yield "As folds share their training cases, the intervals were widened on the worse side"
        yield "according to the relative overfitting rate (defined by Efron and Tibshirani, 1997,"
        yield "JASA 92, 548–560), and toward the training figures according to the optimism. This"
        yield "allowance is the software's own, and was checked by simulation."
    if roc and roc.auc_interval:
        if isinstance(result, Model) and has_folds:
            yield "For the AUC, each held-out score was ranked among those of its own fold's model."
        errors = "DeLong's" if is_plain and len(roc.levels) == 2 else "a linearised"
        yield f"The interval of the AUC used {errors} standard error on the logit scale, and those"
        yield "of likelihood ratios combined the limits of their two rates (MOVER)."


def test_methods(test: Significance, steps: str) -> Iterator[str]:
    """Sentences on how the permutation test was run. `steps` names what each shuffle redid."""
    yield f"The null hypothesis that {test.null} was tested"
    if cases := verdicts.cases_tested(test):
        yield f"on {cases}"
    shuffled = "whole clusters' outcomes" if test.clusters else "the outcome"
    if test.exact:
        yield f"over all permutations of {shuffled}, each with {steps}."
    elif not test.permutations:
        yield "by Kolmogorov's limit of the permutation distribution."
    else:
        yield f"with {test.permutations:,} random permutations of {shuffled} (seed {test.seed}),"
        yield f"with {steps} redone in each."
    if test.weighings > 1:
        yield "The p-value is the larger of two: one with the weights following the outcome, and"
        yield "one with the weights staying with the predictors."
    if test.stopped_early:
        yield "Sampling stopped early, by Besag and Clifford's rule."
    yield from verdicts.too_few_arrangements(test)


def _chance(result: Analysis) -> str:
    """A clause with the mean ESS of permuted outcomes, if that is known and ESS is the goal."""
    chance = result.significance.chance_ess if result.significance else None
    if chance is None or result.objective != ESS.name:
        return ""
    return f", against {cells.points(chance)} for permuted outcomes"
