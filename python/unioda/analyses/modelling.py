"""From a design to a `Model`: the steps that `fit`, `fit_many` and a streamed fit share."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from unioda import _core
from unioda.analyses.model import Model, Standard
from unioda.analyses.refitting import LOGITS, Fitted, Recipe, Refitting
from unioda.analyses.scorers import EstimatorLearner, LogitLearner, case_by_case
from unioda.analyses.streaming.passes import hold_out_tenth
from unioda.arrays import Flags, Floats
from unioda.classify.objectives import RETURN, Goal, return_notes
from unioda.classify.performance import Performance
from unioda.classify.predictions import Predictions
from unioda.classify.rule import Rule, standard_rule
from unioda.classify.search import Best, Rows, Search, best_rule, make_search, needs_order
from unioda.data.design import Design, design_from_spec
from unioda.data.levels import Outcome, encode_outcome
from unioda.data.order import row_order
from unioda.data.provenance import Provenance
from unioda.data.units import SIMPLE_RANDOM, Sampling
from unioda.errors import InputError
from unioda.regression.foreign import ForeignLearner
from unioda.regression.linear import fitted
from unioda.regression.ordinal import OrdinalRegression
from unioda.regression.result import Regression
from unioda.regression.scorer import Scorer
from unioda.resample import budget
from unioda.resample.options import Resampling
from unioda.resample.pipeline import Assessment, assess
from unioda.resample.validation import HeldOut, check_apart, gain_over

UNTESTED = (
    "No test was run, because the cost of a scikit-learn estimator cannot be planned. Give "
    "permutations a number, such as 199, to run one."
)


@dataclass(frozen=True, eq=False, kw_only=True)
class FitOptions:
    """The options of `fit` that bear on its result, checked as far as they can be without data."""

    recipe: Recipe
    resampling: Resampling
    sampling: Sampling = SIMPLE_RANDOM
    objective: Goal = "ess"
    levels: Any = None
    degenerate: bool = False
    min_size: float = 1

    def __post_init__(self) -> None:
        needs_order(self.objective, "ascending")

    def search(self, outcome: Outcome, cases: int) -> Search:
        search = make_search(outcome, self.objective, "ascending", self.degenerate, self.min_size)
        return replace(search.for_cases(cases), fitted=True)

    def learner(self, design: Design, outcome: Outcome, runner: _core.Runner) -> Fitted:
        recipe, search = self.recipe, self.search(outcome, design.n)
        if recipe.is_foreign:
            scorer = ForeignLearner.of(
                recipe.estimator, design, outcome.levels, self.resampling.seed
            )
            return EstimatorLearner.of(search, design, outcome, scorer)
        if recipe.name in LOGITS:
            return LogitLearner.of(search, design, outcome, recipe.name, recipe.covariance, runner)
        return Refitting.of(search, design, outcome, recipe.methods(design), runner)


def fit_design(formula: str, design: Design, options: FitOptions, runner: _core.Runner) -> Model:
    """`fit`, from a design in memory."""
    if options.recipe.is_foreign:
        if design.counts is not None and isinstance(options.resampling.validate, list):
            raise InputError(
                "A scikit-learn estimator takes counted cases one by one, so listed splits cannot "
                "name their rows. Give validate a number of folds or a splitter."
            )
        design = case_by_case(design)
    outcome, resampling = encode_outcome(design.response, options.levels), options.resampling
    learner = options.learner(design, outcome, runner)
    regression = learner.regression
    kept_nothing = options.recipe.select is not None and not regression.terms
    best = best_rule(learner.search, learner.rows, outcome, runner)
    answers = _standard(regression, best.rule).classify(learner.rows.scores)
    rounded = Performance.of_training(outcome, Predictions(outcome.codes, answers, design.units))

    is_plain = options.recipe.name == "ols" and not (
        options.recipe.select or design.units.is_complex
    )
    if resampling.validation == "auto" and is_plain and len(design.x) > budget.MOST_FOLDED_ROWS:
        # The same rows must give the same figures in memory as in a stream.
        resampling = replace(resampling, validate=None)
    predict = partial(_hold_out, learner, best.rule, options.sampling)
    test, held_out = assess(learner, resampling, runner, predict, design.kept)
    if resampling is not options.resampling:
        held_out = hold_out_tenth(design, outcome, learner.search, resampling.seed, runner)
    if kept_nothing and test:
        test = replace(test, p_value=1.0, p_interval=(1.0, 1.0), exceedances=test.permutations)
    model = assemble(
        formula, options, regression, best, rounded, Assessment(test, held_out), design.provenance
    )
    if isinstance(regression, OrdinalRegression):
        rule = _with_gaps(model.standard.rule, learner.rows.scores)
        model = replace(model, standard=replace(model.standard, rule=rule))
    untested = [UNTESTED] if resampling.permutations == "auto" and not learner.states_cost else []
    model = replace(model, holdout_order=row_order(resampling.validate))
    return replace(model, learner=learner.release(), notes=(*model.notes, *untested))


def _standard(regression: Regression | Scorer, optimised: Rule) -> Rule:
    """An ordinal logit's most probable level, and otherwise the level nearest to the score."""
    rule = standard_rule(optimised.outcome, optimised.margin)
    if not isinstance(regression, OrdinalRegression):
        return rule
    cuts, places = regression.standard_cuts()
    return replace(rule, cutpoints=tuple(cuts), classes=tuple(rule.levels[at] for at in places))


def _with_gaps(rule: Rule, scores: Floats) -> Rule:
    """With the training scores on each side of its cuts, which lets it print them briefly."""
    tops = np.add(rule.cutpoints, rule.margin)
    below = (float(scores.max(initial=-np.inf, where=scores <= top)) for top in tops)
    above = (float(scores.min(initial=np.inf, where=scores > top)) for top in tops)
    return replace(rule, gaps=tuple(zip(below, above, strict=True)))


def _scores(regression: Regression | Scorer, x: Floats) -> Floats:
    if isinstance(regression, Scorer):
        return regression.score_rows(x)
    return fitted(x, regression.estimates)


def assemble(
    formula: str,
    options: FitOptions,
    regression: Regression | Scorer,
    best: Best,
    rounded: Performance,
    assessment: Assessment,
    provenance: Provenance,
) -> Model:
    """`rounded` is the training accuracy of the standard rule."""
    outcome, test = best.rule.outcome, assessment.significance
    goal = options.search(outcome, regression.n).goal
    standard = replace(_standard(regression, best.rule), ess=rounded.ess)
    optimised = assessment.validation(outcome, best.training)
    rival = assessment.validation(outcome, rounded, standard=True)
    return Model(
        formula=formula,
        estimator=options.recipe.name,
        select=options.recipe.select,
        outcome=outcome.name,
        attribute="score",
        objective=goal.name,
        gains=goal.gains,
        direction="ascending",
        regression=regression,
        rule=replace(best.rule, dropped=regression.dropped),
        training=best.training,
        validation=optimised,
        standard=Standard(standard, rounded, rival),
        gain=gain_over(rival, optimised, goal, test) if rival and optimised else None,
        significance=test,
        n=regression.n,
        dropped=regression.dropped,
        provenance=provenance,
        sampling=options.sampling.names,
        notes=(
            *provenance.notes,
            *assessment.notes(outcome, best.training),
            *(return_notes(best.training) if goal is RETURN else []),
        ),
    )


def _hold_out(learner: Fitted, rule: Rule, sampling: Sampling, data: Any) -> HeldOut:
    x, masses = learner.chosen_design.x, learner.rows.units.masses
    means = np.average(x, axis=0, weights=masses) if x.size else np.empty(0)
    rows, held_out = hold_out(learner.regression, rule, means, sampling, data)
    if x.size:
        # A scikit-learn estimator's own rows hold the scores of its inner folds.
        check_apart(replace(learner.rows, scores=_scores(learner.regression, x)), rows)
    return held_out


def hold_out(
    regression: Regression | Scorer, rule: Rule, means: Floats, sampling: Sampling, data: Any
) -> tuple[Rows, HeldOut]:
    """The user's hold-out rows and their predictions. `means` has the training mean of each design
    column, which stands in for a category that training lacked."""
    if isinstance(data, tuple):
        raise InputError("Hold-out data for fit() is a file or a frame with the formula's columns.")
    design = design_from_spec(regression.spec, data, sampling.for_holdout(), unseen=means)
    design.units.check_clusters()
    scores = _scores(regression, design.x)
    rows = Rows.of(scores, rule.outcome.encode(design.response), design.units)
    unseen: Flags = np.zeros(len(scores), np.bool_)
    for term in design.term_cells():
        unseen |= term.cells < 0
    # A row that the training data cannot speak for is scored as a fold would score it, and counted.
    if isinstance(regression, Regression):
        unseen |= ~regression.estimable(design.x)
    rounded = _standard(regression, rule).classify(scores)
    return rows, HeldOut.of_rows(
        rows, rule.classify(scores), rounded, unseen, dropped=design.dropped
    )
