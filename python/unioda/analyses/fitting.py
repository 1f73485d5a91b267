"""The public call `fit`, which fits a regression, finds the optimal cuts on its scores, and tests
and validates both steps together."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, Unpack

import numpy as np
import polars as pl

from unioda import _core
from unioda.analyses.model import Model, Standard
from unioda.analyses.scores import (
    FlexibleMethod,
    LinearMethod,
    OrdinalMethod,
    ScikitMethod,
    Score,
    ScoreLearner,
    ScoreMethod,
)
from unioda.analyses.streaming.passes import hold_out_tenth
from unioda.analyses.streaming.reader import read_stream
from unioda.analyses.streaming.sources import Stream, open_source
from unioda.arrays import Floats
from unioda.checks import check_choice
from unioda.classify.forecasts import ScoreDistribution
from unioda.classify.objectives import Goal
from unioda.classify.performance import Performance
from unioda.classify.predictions import Predictions
from unioda.classify.requirements import read_requirements
from unioda.classify.rule import Rule, standard_rule
from unioda.classify.search import Best, Rows, Search, best_rule, make_search, needs_order
from unioda.data.cases import named_columns
from unioda.data.design import Design, build_design, design_from_spec
from unioda.data.frames import Data, is_paths
from unioda.data.levels import Outcome, encode_outcome
from unioda.data.missing import Missing, missing_columns
from unioda.data.provenance import Provenance
from unioda.data.units import Sampling
from unioda.errors import InputError, option, option_name
from unioda.interface import from_options, public
from unioda.options import FitOptions
from unioda.regression.flexible import pools_of
from unioda.regression.foreign import ForeignLearner
from unioda.regression.ordinal import OrdinalRegression
from unioda.regression.result import Regression
from unioda.regression.robust.spec import ESTIMATORS, RobustSpec, check_options
from unioda.regression.sandwich import COVARIANCES
from unioda.regression.selection.searches import METHODS, LogitSelector, Selector
from unioda.resample import budget
from unioda.resample.holdout import NewCases, hold_out
from unioda.resample.learner import Answers
from unioda.resample.options import Resampling
from unioda.resample.pipeline import Assessment, assess
from unioda.resample.significance import permutation_test
from unioda.resample.validation import gain_over
from unioda.runtime import running

LOGITS = ("logistic", "ordinal", "flexible")
MAX_FOREIGN_CASES = 10_000_000
UNTESTED = (
    "No test was run, because the cost of a scikit-learn estimator cannot be planned. Give "
    "permutations a number, such as 199, to run one."
)


@public
def fit(formula: str, data: Data, *, id: Any = None, **options: Unpack[FitOptions]) -> Model:
    """Regresses an ordered outcome on predictors, and finds the best ascending cuts on the scores.

    The regression, and any choice of predictors, is repeated in every permutation and fold.
    Large lazy frames and Parquet files are read in a few passes and never held in memory.

    Returns
    -------
    Model
        The regression and its cuts, beside rounding, on training and on held-out rows.

    Examples
    --------
    >>> model = unioda.fit("PID ~ selfLR + ClinLR + DoleLR", "examples/anes96.csv")
    >>> model.validation.ess > model.standard.validation.ess, model.gain.holds
    (True, True)
    """
    plan = FitPlan.of(options)
    source: Data | Stream = data
    if isinstance(data, pl.LazyFrame) or is_paths(data):
        extras = [*plan.sampling.columns, *missing_columns(plan.missing)]
        source = open_source(data, formula, extras, _obstacle_to_streaming(plan), named_columns(id))
    with running("Fitting", options["threads"], options["progress"]) as runner:
        if isinstance(source, Stream):
            return _fit_stream(formula, source, plan, runner, options["progress"])
        settings = {"wide": plan.select == "stepwise", "keeps_incomplete": plan.keeps_incomplete}
        settings["flexible"] = plan.name == "flexible"
        design = build_design(
            formula, source, plan.sampling, missing=plan.missing, id=id, traced=True, **settings
        )
        return fit_design(formula, design, plan, runner)


@dataclass(frozen=True, eq=False, kw_only=True)
class FitPlan:
    """The options of `fit` that bear on its result, checked as far as they can be without data."""

    estimator: Any
    estimator_options: Mapping[str, Any] | None
    select: str | None
    force: Any
    incomplete: str
    covariance: str
    objective: Goal
    levels: Any
    degenerate: bool
    min_size: float
    at_least: Any
    at_most: Any
    missing: Missing
    sampling: Sampling
    resampling: Resampling

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        """Builds a `FitPlan` from the keyword options of `fit` or `fit_many`, and refuses options
        that are invalid or conflict."""
        sampling = from_options(Sampling, options)
        resampling = from_options(Resampling, options)
        plan = from_options(cls, {**options, "sampling": sampling, "resampling": resampling})
        if not isinstance(plan.estimator_options, Mapping | None):
            raise InputError("estimator_options must be a mapping, such as {'trim': 0.1}.")
        check_choice("covariance", plan.covariance, COVARIANCES)
        check_choice("incomplete", plan.incomplete, ("auto", "drop", "keep"))
        if isinstance(plan.estimator, type):
            raise InputError(
                f"{option('estimator')} takes an instance: write {plan.estimator.__name__}()."
            )
        if not plan.is_foreign:
            check_choice("estimator", plan.estimator, ("ols", *LOGITS, *ESTIMATORS))
        if plan.name in ESTIMATORS:
            check_options(plan.estimator, dict(plan.estimator_options or {}))
        elif plan.estimator_options:
            raise InputError(
                f"{option_name('estimator_options')} need a robust estimator. Name one in "
                f"{option('estimator')}."
            )
        if plan.select is not None:
            check_choice("select", plan.select, METHODS)
            if plan.is_foreign or plan.name == "flexible":
                raise InputError(
                    f"{option('select')} works with regressions and logits, and not with "
                    f"{plan.name}. Leave it out: {option('estimator', 'flexible')} shrinks weak "
                    "terms by itself."
                )
        elif plan.force is not None:
            raise InputError(
                f"{option('force')} names terms that a selection must keep, so it needs "
                f"{option('select')}."
            )
        if (plan.is_foreign or plan.name == "flexible") and plan.covariance != "auto":
            raise InputError(
                f"{plan.name} has no standard errors. Leave {option('covariance')} out."
            )
        needs_order(plan.objective, "ascending")
        return plan

    @property
    def is_foreign(self) -> bool:
        """Whether the estimator is one of scikit-learn's."""
        return hasattr(self.estimator, "__sklearn_tags__")

    @property
    def keeps_incomplete(self) -> bool:
        """Whether rows that lack a predictor stay in. By default, only without an equation."""
        if self.incomplete == "auto":
            return self.is_foreign or self.name == "flexible"
        return self.incomplete == "keep"

    @property
    def name(self) -> str:
        """The name of the estimator, or of its class."""
        return type(self.estimator).__name__ if self.is_foreign else str(self.estimator)

    def search(self, outcome: Outcome, cases: int) -> Search:
        """Returns the settings of the search for ascending cuts on the fitted scores, for a sample
        of so many `cases`."""
        search = make_search(outcome, self.objective, "ascending", self.degenerate, self.min_size)
        requirements = read_requirements(outcome, self.at_least, self.at_most)
        return replace(search.for_cases(cases), fitted=True, requirements=requirements)

    def method(self, design: Design, outcome: Outcome, search: Search) -> ScoreMethod:
        """Returns the `ScoreMethod` that fits the chosen estimator, with any selection of terms and
        robust options worked out for this design."""
        seed = self.resampling.seed
        if self.is_foreign:
            return ScikitMethod(ForeignLearner.of(self.estimator, design, outcome, seed))
        if self.estimator == "logistic" and len(outcome.levels) > 2:
            raise InputError(
                f"Logistic regression needs an outcome of two levels, and {outcome.name!r} has "
                f"{len(outcome.levels):,}. Use {option('estimator', 'ordinal')}, or merge levels."
            )
        if self.estimator in ("logistic", "ordinal"):
            chooser = LogitSelector.of(self.select, design, self.force) if self.select else None
            return OrdinalMethod(self.estimator, self.covariance, chooser)
        if self.estimator == "flexible":
            return FlexibleMethod(search.goal, outcome.values, pools_of(design.spec))
        selector = robust = None
        if self.select:
            selector = Selector.of(self.select, design, self.force, self.covariance)
        if self.estimator != "ols":
            settings: dict[str, Any] = {"seed": seed, "covariance": self.covariance}
            robust = RobustSpec.of(
                self.estimator, design, **settings, **self.estimator_options or {}
            )
        return LinearMethod(self.covariance, selector, robust, design.spec.intercept)


def fit_design(
    formula: str,
    design: Design,
    plan: FitPlan,
    runner: _core.Runner,
    method: ScoreMethod | None = None,
) -> Model:
    """Does the work of `fit` on a design matrix in memory, and returns the `Model`. `fit_many`
    passes a `method` that shares work between its fits."""
    resampling = plan.resampling
    if plan.is_foreign and design.counts is not None:
        design = _case_by_case(design, resampling)
    outcome = encode_outcome(design.response, plan.levels, ordered=plan.name != "logistic")
    if plan.name == "logistic" and not outcome.ordered:
        # Two levels need no declared order, since reversing them only turns the signs.
        outcome = encode_outcome(design.response, outcome.levels)
    search = plan.search(outcome, design.n)
    method = method or plan.method(design, outcome, search)
    learner = ScoreLearner.of(search, design, outcome, method, runner)
    score = learner.score
    scores = learner.rows.scores
    best = best_rule(search, learner.rows, outcome, runner)
    standard = _standard_rule(score, best.rule, scores)
    rounded = Predictions(outcome.codes, standard.classify(scores), design.units)

    held_out = None
    is_streamable = plan.name == "ols" and not (plan.select or design.units.is_complex)
    if resampling.validation == "auto" and is_streamable and len(scores) > budget.MOST_FOLDED_ROWS:
        # The same rows must give the same figures in memory as in a stream.
        held_out = hold_out_tenth(design, outcome, search, resampling.seed, runner)
    elif resampling.validation == "holdout":
        x = learner.chosen_columns
        means = np.average(x, axis=0, weights=design.units.masses) if x.size else np.empty(0)
        # A scikit-learn estimator's own rows hold the scores of its inner folds.
        training = replace(learner.rows, scores=score.score_rows(x)) if x.size else None
        held_out = hold_out(_new_cases(score, best.rule, means, plan), training)
    assessment = assess(learner, resampling, runner, design.kept, held_out)
    if (test := assessment.significance) and plan.select and not score.terms:
        test = replace(test, p_value=1.0, p_interval=(1.0, 1.0), exceedances=test.permutations)
        assessment = assessment._replace(significance=test)
    sides = best, standard, Performance.of_predictions(outcome, rounded)
    model = _model(formula, plan, search, score, sides, assessment, design.provenance)
    notes = model._notes
    if resampling.permutations == "auto" and not learner.states_cost:
        notes = (*notes, UNTESTED)
    return replace(model, learner=learner, _notes=notes)


def _case_by_case(design: Design, resampling: Resampling) -> Design:
    """Returns the design with its frequency counts expanded to one row for each case, so that a
    scikit-learn estimator's inner folds can separate the cases of a row."""
    if isinstance(resampling.validate, list):
        raise InputError(
            "A scikit-learn estimator takes counted cases one by one, so listed splits cannot "
            "name their rows. Give validate a number of folds or a splitter."
        )
    if design.n > MAX_FOREIGN_CASES:
        raise InputError(
            f"A scikit-learn estimator takes the cases one by one, up to {MAX_FOREIGN_CASES:,}, "
            f"and the counts add up to {design.n:,}. Use {option('estimator', 'flexible')}."
        )
    rows = design.take(np.arange(len(design.x)).repeat(np.asarray(design.counts)))
    return replace(rows.with_units(counts=None), provenance=design.provenance)


def _obstacle_to_streaming(plan: FitPlan) -> str | None:
    """Returns the first option in the plan that needs all the rows in memory, worded for an error
    message, or None if the fit can be streamed."""
    obstacles = {
        f"estimator={plan.estimator!r}": plan.estimator != "ols",
        f"select={plan.select!r}": plan.select is not None,
        **{f"An array of {name}": True for name in plan.sampling.arrays},
        "Cross-validation": plan.resampling.validation in ("loo", "folds", "given"),
    }
    return next((name for name, applies in obstacles.items() if applies), None)


def _fit_stream(
    formula: str, stream: Stream, plan: FitPlan, runner: _core.Runner, progress: bool | None
) -> Model:
    """Does the work of `fit` on data that are read in passes and never held in memory, and returns
    the `Model`. The permutation test runs on a subsample."""
    resampling = plan.resampling
    streamed = read_stream(formula, stream, plan, runner, progress)
    if isinstance(streamed, Design):
        return fit_design(formula, replace(streamed, sampling=plan.sampling), plan, runner)
    regression = streamed.regression
    best = streamed.best
    sample = streamed.sample
    outcome = replace(best.rule.outcome, codes=sample.codes)
    search = plan.search(outcome, sample.design.n)
    held_out = streamed.held_out
    if resampling.validation == "holdout":
        new_cases = _new_cases(regression, best.rule, streamed.means, plan)
        training = Rows(regression.score_rows(sample.design.x), sample.codes, sample.design.units)
        held_out = hold_out(new_cases, training, is_subsample=True)
    sides = best, _standard_rule(regression, best.rule), streamed.rounded
    assessment = Assessment(None, held_out)
    model = _model(formula, plan, search, regression, sides, assessment, regression.provenance)
    notes = [*model._notes, *streamed.notes]
    test = None
    if resampling.permutations != 0:
        method = plan.method(sample.design, outcome, search)
        learner = ScoreLearner.of(search, sample.design, outcome, method, runner)
        test = permutation_test(learner, resampling, runner)
    if test:
        test = replace(test, subsample=test.subsample or test.tested)
        notes.append(
            f"The test used a random {test.subsample:,} of the rows, and chance ESS is "
            "for that many."
        )
    rows = sample.design
    scores = ScoreDistribution.of(regression.score_rows(rows.x), rows.units.masses, rows.n)
    return replace(model, significance=test, _notes=tuple(notes), _score_distribution=scores)


def _standard_rule(score: Score, optimised: Rule, scores: Floats | None = None) -> Rule:
    """Returns the baseline rule that the optimised cuts are compared with. For an ordinal logit it
    predicts the most probable level, and otherwise the level nearest to the score.

    If the training `scores` are given, the logit's rule records the scores on either side of each
    cut, so that the cuts can be printed with few digits.
    """
    rule = standard_rule(optimised.outcome, optimised.margin)
    if not isinstance(score, OrdinalRegression):
        return rule
    cuts, places = score.standard_cuts()
    rule = replace(rule, cutpoints=tuple(cuts), classes=tuple(rule.levels[at] for at in places))
    if scores is None:
        return rule
    tops = np.add(cuts, rule.margin)
    below = (float(scores.max(initial=-np.inf, where=scores <= top)) for top in tops)
    above = (float(scores.min(initial=np.inf, where=scores > top)) for top in tops)
    return replace(rule, gaps=tuple(zip(below, above, strict=True)))


def _new_cases(score: Score, rule: Rule, means: Floats, plan: FitPlan) -> NewCases:
    """Reads the hold-out rows, and returns them with the predictions of the optimal `rule` and of
    the baseline rule, such as rounding. `means` has the training mean of each design column, which
    stands in for a category that training lacked."""
    sampling = plan.sampling.for_holdout()
    design = design_from_spec(score.spec, plan.resampling.validate, sampling, unseen=means)
    design.units.check_clusters()
    scores = score.score_rows(design.x)
    unseen = np.zeros(len(scores), np.bool_)
    for term in design.term_cells():
        unseen |= term.cells < 0
    # A row that the training data cannot speak for is scored as a fold would score it, and counted.
    if isinstance(score, Regression):
        unseen |= ~score.estimable(design.x)
    standard = _standard_rule(score, rule).classify(scores)
    rows = Rows.of(scores, rule.outcome.encode(design.response), design.units)
    return NewCases(rows, Answers(rule.classify(scores), standard, scores, unseen), design.dropped)


def _model(
    formula: str,
    plan: FitPlan,
    search: Search,
    score: Score,
    sides: tuple[Best, Rule, Performance],
    assessment: Assessment,
    provenance: Provenance,
) -> Model:
    """Builds the `Model` that `fit` returns. `sides` holds the optimal rule with its training
    accuracy, the rule that it has to beat (usually rounding), and that rule's training accuracy."""
    best, standard, rounded = sides
    fields = assessment.fields(search, best, provenance, plan.sampling)
    fields["rule"] = replace(best.rule, dropped=score.dropped)
    rival = gain = None
    if held_out := assessment.held_out:
        rival = held_out.validation(best.rule.outcome, rounded, standard=True)
        gain = gain_over(rival, fields["validation"], search.goal, assessment.significance)
    return Model(
        **fields,
        attribute="score",
        direction="ascending",
        formula=formula,
        estimator=plan.name,
        select=plan.select,
        regression=score,
        standard=Standard(replace(standard, ess=rounded.ess), rounded, rival),
        gain=gain,
    )
