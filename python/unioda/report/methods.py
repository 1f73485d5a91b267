"""A methods paragraph that says what was run, to adapt for a paper."""

from unioda._core import __version__
from unioda.analyses.analysis import Analysis
from unioda.analyses.model import Model
from unioda.classify.performance import Performance, Validation
from unioda.report import cells
from unioda.report.blocks import Block, Heading, Paragraph
from unioda.report.classification import with_interval
from unioda.resample.results import Significance

GOALS = {
    "ess": "maximises ESS",
    "accuracy": "maximises overall accuracy",
    "kappa": "maximises quadratic kappa",
    "mae": "minimises the mean absolute error",
    "return": "maximises the weighted return",
    "gain matrix": "maximises the total under a given gain matrix",
}
DIRECTIONS = {
    "ascending": "with the levels in ascending order",
    "descending": "with the levels in descending order",
    "any": "with the levels in any order",
    "given": "with the levels arranged as given",
    "categorical": "with a level for each category",
}
ESTIMATORS = {
    "ols": "least squares",
    "theil_sen": "the Theil-Sen method",
    "winsorized": "Winsorized correlation",
    "lad": "least absolute values",
    "lts": "least trimmed squares",
    "lta": "least trimmed absolute values",
    "lms": "least median of squares",
    "huber": "Huber's M-estimator",
    "bisquare": "the bisquare M-estimator",
    "mm": "the MM-estimator",
    "adjusted_m": "the adjusted M-estimator",
    "deepest": "deepest regression",
}
SELECTIONS = {"best_subsets": "best subsets", "stepwise": "stepwise selection"}
ESS = (
    "Accuracy is given as the effect strength for sensitivity (ESS): the mean sensitivity over "
    "levels, scaled so that 0 is expected from guessing and 100 is perfect."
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


def goal(result: Analysis) -> str:
    return GOALS[result.objective] + (" in its worst sample" if result.samples else "")


def fitting(model: Model) -> str:
    method = ESTIMATORS.get(model.estimator, model.estimator)
    if model.select is None:
        return method
    return f"{method}, with terms chosen by {SELECTIONS.get(model.select, model.select)}"


def for_analysis(result: Analysis) -> list[Block]:
    opening = (
        f"We predicted {result.outcome} from {result.attribute} by univariate optimal discriminant "
        f"analysis (UniODA; Yarnold & Soltysik, 2005), which finds the rule that {goal(result)}, "
        f"{DIRECTIONS[result.direction]}."
    )
    findings = [f"ESS was {_ess(result.training)} in training{_chance(result)}."]
    if result.validation:
        findings.append(f"On held-out cases it was {_ess(result.validation)}.")
    return _section(result, opening, "the search for the rule", findings, [GUIDEBOOK])


def for_model(model: Model) -> list[Block]:
    opening = (
        f"We fitted the regression {model.formula} by {fitting(model)}. Standard regression "
        "assigns each fitted score to the nearest level. Following Yarnold, Bryant and Soltysik "
        "(2013), we replaced these cutpoints by univariate optimal discriminant analysis (UniODA; "
        f"Yarnold & Soltysik, 2005), which finds the ordered rule that {goal(model)}."
    )
    findings = [
        f"In training, ESS was {_ess(model.standard.training)} with standard cutpoints and "
        f"{_ess(model.training)} with optimised ones{_chance(model)}."
    ]
    if model.validation and model.standard.validation:
        gain = f", a difference of {with_interval(model.gain, ' points')}" if model.gain else ""
        findings.append(
            f"On held-out cases it was {_ess(model.standard.validation)} and "
            f"{_ess(model.validation)}{gain}."
        )
    steps = (
        f"{'the choice of terms, ' if model.select else ''}the regression and the cutpoint search"
    )
    return _section(model, opening, steps, findings, [PAPER, GUIDEBOOK])


def _section(
    result: Analysis, opening: str, steps: str, findings: list[str], sources: list[str]
) -> list[Block]:
    dropped = f", after {cells.counted(result.dropped, 'row')} with missing values had been dropped"
    weighted = "" if result.training.cases is None else " weighted"
    sentences = [
        opening,
        f"The analysis used {result.n:,}{weighted} cases in {len(result.training.levels):,} levels"
        f"{dropped if result.dropped else ''}, and treated them as independent.",
        ESS,
    ]
    if result.validation:
        sentences.append(_validation(result.validation, steps))
    if result.significance:
        sentences.append(_test(result.significance, steps))
        p = cells.p_equals(result.significance.p_value)
        findings = [*findings, f"The test of association gave {p}."]
    sentences.append(f"All computations used unioda {__version__}.")
    paragraphs = map(Paragraph, [" ".join(sentences), " ".join(findings), *sources])
    return [Heading("Methods, to adapt for a paper"), *paragraphs]


def _validation(validation: Validation, steps: str) -> str:
    if validation.method in ("holdout", "split"):
        return f"Accuracy on new cases was estimated from {validation.description}."
    repeats = f" ({validation.repeats} repeats)" if validation.repeats > 1 else ""
    kind = "leave-one-out" if validation.method == "loo" else f"stratified {validation.folds}-fold"
    return (
        f"Accuracy on new cases was estimated by {kind} cross-validation{repeats}, "
        f"with {steps} redone in every fold."
    )


def _test(test: Significance, steps: str) -> str:
    if test.exact:
        return f"Association was tested over all permutations of the outcome, each with {steps}."
    rows = f" in a random subsample of {test.subsample:,} cases" if test.subsample else ""
    stopped = " Sampling stopped early, by Besag and Clifford's rule." if test.stopped_early else ""
    return (
        f"Association was tested with {test.permutations:,} random permutations of the outcome"
        f"{rows} (seed {test.seed}), with {steps} redone in each.{stopped}"
    )


def _ess(performance: Performance) -> str:
    return "undefined" if performance.ess is None else cells.points(performance.ess)


def _chance(result: Analysis) -> str:
    chance = result.significance.chance_ess if result.significance else None
    return "" if chance is None else f", against {cells.points(chance)} for permuted outcomes"
