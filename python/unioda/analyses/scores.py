"""The ways to fit a score to an outcome, and the learner that repeats one in resamples."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, TypeAlias, cast

import numpy as np

from unioda import _core
from unioda.arrays import Floats, Ints
from unioda.classify.objectives import MAE, Objective
from unioda.classify.predictions import Predictions
from unioda.classify.rule import standard_rule
from unioda.classify.search import Rows, Search, best_rule, read_optimum
from unioda.data.design import Design
from unioda.data.levels import Outcome
from unioda.data.provenance import Origin
from unioda.data.units import Units
from unioda.regression.flexible import Aim, flexible_score
from unioda.regression.foreign import ForeignLearner, ForeignScore
from unioda.regression.least_squares import basis, least_squares
from unioda.regression.ordinal import ordinal_logit
from unioda.regression.result import Regression
from unioda.regression.robust.spec import RobustSpec
from unioda.regression.scorer import Scorer
from unioda.regression.selection.searches import LogitSelector, Selector
from unioda.regression.training import Training
from unioda.resample.learner import Answers, Learner, Predictors
from unioda.resample.plain import PlainLearner

Score: TypeAlias = Regression | Scorer
"""The type of `Model.regression`: a fitted model whose method `score_rows` gives a score to each
row of a design matrix."""


class ScoreMethod(Protocol):
    """A way of fitting scores to an outcome, such as least squares or an ordinal logit, with all
    its options decided."""

    def fit(self, design: Design, outcome: Outcome, runner: _core.Runner) -> Score:
        """Fits this method to the design and the outcome, and returns the fitted model that scores
        rows."""

    def core(self) -> _core.Estimator | _core.Learner | None:
        """Returns the object with which the Rust core refits this method in resamples. Returns None
        for least squares, which the core refits by projection, and for a method that runs in
        Python."""


@dataclass(frozen=True)
class LinearMethod:
    """Fits scores by least squares or by a robust regression. If there is a `selector`, it first
    chooses the terms, always by least squares."""

    covariance: str
    selector: Selector | None = None
    robust: RobustSpec | None = None
    has_intercept: bool = True

    def fit(self, design: Design, outcome: Outcome, runner: _core.Runner) -> Regression:
        y = outcome.values.take(outcome.codes)
        if self.selector:
            chosen = self.selector.fit(design, y, runner=runner)
            if not (self.robust and chosen.terms):
                return chosen
            robust = self.robust.fit(design.select(chosen.terms), y, runner=runner)
            return replace(robust, selection=chosen.selection)
        if self.robust:
            return self.robust.fit(design, y, runner=runner)
        return least_squares(design, y, covariance=self.covariance, runner=runner)

    def core(self) -> _core.Estimator | None:
        if self.selector and self.robust:
            return self.robust.core().after(self.selector.core(), self.has_intercept)
        method = self.selector or self.robust
        return method.core() if method else None


@dataclass(frozen=True)
class OrdinalMethod:
    """Fits scores by the proportional-odds (ordinal) logit, which for two levels is logistic
    regression."""

    estimator: str
    covariance: str
    selector: LogitSelector | None = None

    def fit(self, design: Design, outcome: Outcome, runner: _core.Runner) -> Regression:
        how = None
        if self.selector:
            training = Training.of(outcome, design.units)
            design = design.select(self.selector.choose(design, training, runner))
            how = self.selector.method.replace("_", " ")
        fit = ordinal_logit(design, outcome, self.covariance, runner)
        return replace(fit, estimator=self.estimator, selection=how)

    def core(self) -> _core.Learner:
        return self.selector.core() if self.selector else _core.ordinal_learner()


@dataclass(frozen=True, eq=False)
class FlexibleMethod:
    """Fits the score of `estimator="flexible"`, which finds curves and interactions by itself. The
    score is suited to the `objective` of the cuts. `values` has the number that stands for each
    outcome level."""

    objective: Objective
    values: Floats
    pools: list[dict[str, int]]

    @property
    def aim(self) -> Aim:
        """The target to which the flexible score is tuned: "balance" for an objective that averages
        over levels, "mean" for kappa, and otherwise the flattened matrix of gains."""
        if self.objective.by_level or self.objective.is_ratio:
            return "balance" if self.objective.by_level else "mean"
        gains: Any = self.objective.gains
        if self.objective is MAE:
            gains = -abs(np.subtract.outer(self.values, self.values))
        return list(map(float, (np.eye(len(self.values)) if gains is None else gains).flat))

    def fit(self, design: Design, outcome: Outcome, runner: _core.Runner) -> Scorer:
        return flexible_score(design, outcome, self.aim, runner)

    def core(self) -> _core.Learner:
        return _core.flexible_learner(self.aim, len(self.values), self.pools)


@dataclass(frozen=True)
class ScikitMethod:
    """Fits scores with a scikit-learn estimator that the user supplied."""

    estimator: ForeignLearner

    def fit(self, design: Design, outcome: Outcome, runner: _core.Runner) -> Scorer:
        return ForeignScore.of(self.estimator, design, Training.of(outcome, design.units))

    def core(self) -> None:
        return None


@dataclass(frozen=True, eq=False)
class ScoreLearner(Learner):
    """The training rows, the method that fits their scores, and the search for cuts on those
    scores. Both steps see the outcome, so both are repeated in every permutation and fold."""

    design: Design
    """The training rows, with every term that a selection could choose."""
    outcome: Outcome
    method: ScoreMethod
    score: Score

    @staticmethod
    def of(
        search: Search, design: Design, outcome: Outcome, method: ScoreMethod, runner: _core.Runner
    ) -> "ScoreLearner":
        """Fits the scores by `method`, and returns the learner that holds the fit and the scored
        training rows."""
        score = method.fit(design, outcome, runner)
        kind: type[ScoreLearner] = ScoreLearner
        if isinstance(method, ScikitMethod):
            kind = ScikitLearner
            scores = method.estimator(design.x, Training.of(outcome, design.units))
        else:
            scores = score.score_rows(_chosen_columns(score, design), runner)
        rows = Rows.of(scores, outcome.codes, design.units)
        origin = Origin(design.rows, design.order, design.spec.variables)
        return kind(search, rows, design, outcome, method, score, origin=origin)

    @property
    def chosen_columns(self) -> Floats:
        """The values of the training design matrix, in only the columns that the fitted score uses
        after any selection of terms."""
        return _chosen_columns(self.score, self.design)

    @property
    def repeats_cases(self) -> bool:
        return isinstance(self.method.core(), _core.Estimator)

    def predictors(self, runner: _core.Runner) -> Predictors:
        method: Any = self.method.core()
        if method is None and isinstance(self.score, Regression):
            method = basis(self.design, self.score, runner)
        terms = [
            (term.columns, np.unique(term.cells, return_inverse=True)[1])
            for term in self.design.term_cells()
        ]
        selector = self.method.selector if isinstance(self.method, LinearMethod) else None
        x = selector.columns(self.design) if selector else self.design.x
        return Predictors(x, method, self.outcome.values.tolist(), terms)

    def on_rows(self, index: Ints, units: Units, runner: _core.Runner) -> Self:
        design = replace(self.design.take(index), units=units)
        search = self.search.for_cases(design.n)
        return cast(Self, self.of(search, design, self.outcome.take(index), self.method, runner))


def _chosen_columns(score: Score, candidates: Design) -> Floats:
    if score.terms == tuple(term.name for term in candidates.spec.terms):
        return candidates.x
    return candidates.select(score.terms).x


@dataclass(frozen=True, eq=False)
class ScikitLearner(ScoreLearner, PlainLearner):
    """A learner that cuts the scores of a scikit-learn estimator. An estimator can overfit without
    limit, so the cuts are chosen on out-of-fold scores from inner folds, and applied to the scores
    of the fit to all the rows."""

    method: ScikitMethod

    def train(self, rows: Rows, cases: Ints, runner: _core.Runner) -> Answers:
        x = self.design.x
        estimator = self.method.estimator
        outcome = replace(self.outcome, codes=rows.codes)
        training = Training.of(outcome, replace(rows.units, counts=cases))
        scores = estimator(x, training)
        used = np.flatnonzero(cases)
        trained = Rows.of(
            scores[used], rows.codes[used], Units(training.weights[used], cases[used])
        )
        optimum, is_met = _core.eased_rule(runner, self.search, trained)
        rule = read_optimum(optimum, self.search, outcome, True).rule
        chance_ess = None
        if self.search.requirements:
            free = replace(self.search, requirements=())
            optimum, _ = _core.eased_rule(runner, free, trained)
            chance_ess = read_optimum(optimum, free, outcome, True).training.ess
        unseen = np.zeros(len(scores), np.bool_)
        for term in self.design.term_cells():
            unseen |= ~np.isin(term.cells, term.cells[used])
        deployed = scores if cases.all() else estimator.deployed_scores(x, training)
        rounded = standard_rule(outcome, rule.margin).classify(deployed)
        scores = np.where(cases, scores, deployed)
        return Answers(
            rule.classify(deployed), rounded, scores, unseen, rule.cutpoints, is_met, chance_ess
        )

    def deployed_tables(self, runner: _core.Runner) -> Floats:
        rule = best_rule(self.search, self.rows, self.outcome, runner).rule
        scores = self.score.score_rows(self.design.x)
        sides = (
            Predictions(self.rows.codes, side.classify(scores), self.rows.units)
            for side in (rule, standard_rule(self.outcome, rule.margin))
        )
        return np.array([side.tables(self.outcome.values)[:2] for side in sides])
