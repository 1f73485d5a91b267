"""The ordinal logit, the flexible score and scikit-learn estimators, as learners to repeat."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from unioda import _core
from unioda.analyses.refitting import Fitted, predictors_of
from unioda.arrays import Floats, Ints
from unioda.classify.objectives import KAPPA, MAE, Objective
from unioda.classify.predictions import Predictions
from unioda.classify.rule import standard_rule
from unioda.classify.search import Rows, Search, best_rule, read_found
from unioda.data.design import Design
from unioda.data.levels import Outcome
from unioda.data.units import Units
from unioda.errors import InputError
from unioda.regression.flexible import Aim, flexible_score
from unioda.regression.foreign import ForeignLearner, ForeignScore
from unioda.regression.ordinal import ordinal_logit
from unioda.regression.training import Training
from unioda.resample.learner import Predictors
from unioda.resample.plain import Answers, PlainLearner

MAX_FOREIGN_CASES = 10_000_000


@dataclass(frozen=True, eq=False)
class LogitLearner(Fitted):
    """The ordinal logit or the flexible score, which the core refits."""

    estimator: str
    covariance: str

    @classmethod
    def of(
        cls,
        search: Search,
        design: Design,
        outcome: Outcome,
        estimator: str,
        covariance: str,
        runner: _core.Runner,
    ) -> Self:
        fit = (
            ordinal_logit(design, outcome, covariance, runner)
            if estimator == "ordinal"
            else flexible_score(design, outcome, _aim(search.goal, outcome.values), runner)
        )
        rows = Rows.of(fit.score_rows(design.x, runner), outcome.codes, design.units)
        return cls(search, rows, design, outcome, fit, estimator, covariance)

    def predictors(self, runner: _core.Runner) -> Predictors:
        values = self.outcome.values
        method = (
            _core.ordinal_learner()
            if self.estimator == "ordinal"
            else _core.flexible_learner(_aim(self.search.goal, values), len(values))
        )
        return predictors_of(self.design, self.outcome, method)

    def refit(self, search: Search, design: Design, outcome: Outcome, runner: _core.Runner) -> Self:
        return self.of(search, design, outcome, self.estimator, self.covariance, runner)


def _aim(goal: Objective, values: Floats) -> Aim:
    """What the flexible score has to be good at, for this objective."""
    if goal.by_level or goal is KAPPA:
        return "balance" if goal.by_level else "mean"
    gains = -abs(np.subtract.outer(values, values)) if goal is MAE else goal.gains
    return list(map(float, (np.eye(len(values)) if gains is None else gains).flat))


def case_by_case(design: Design) -> Design:
    """A row for each case, so that an estimator's inner folds can part the cases of a row."""
    if design.counts is None:
        return design
    if design.n > MAX_FOREIGN_CASES:
        raise InputError(
            f"A scikit-learn estimator takes the cases one by one, up to {MAX_FOREIGN_CASES:,}, "
            f'and the counts add up to {design.n:,}. Use estimator="flexible".'
        )
    rows = design.take(np.arange(len(design.x)).repeat(design.counts))
    return replace(rows.with_units(counts=None), provenance=design.provenance)


@dataclass(frozen=True, eq=False)
class EstimatorLearner(Fitted, PlainLearner):
    """A scikit-learn estimator. The scores of its rows are from its inner folds."""

    regression: ForeignScore
    scorer: ForeignLearner

    @classmethod
    def of(cls, search: Search, design: Design, outcome: Outcome, scorer: ForeignLearner) -> Self:
        training = Training.of(outcome, design.units)
        rows = Rows.of(scorer(design.x, training), outcome.codes, design.units)
        return cls(search, rows, design, outcome, ForeignScore.of(scorer, design, training), scorer)

    def refit(self, search: Search, design: Design, outcome: Outcome, runner: _core.Runner) -> Self:
        return self.of(search, design, outcome, self.scorer)

    def train(self, rows: Rows, cases: Ints, runner: _core.Runner) -> Answers:
        units = replace(rows.units, counts=cases)
        training = Training.of(replace(self.outcome, codes=rows.codes), units)
        scores, used = self.scorer(self.design.x, training), np.flatnonzero(cases)
        trained = Rows.of(
            scores[used], rows.codes[used], Units(training.weights[used], cases[used])
        )
        try:
            found = _core.best_rule(runner, self.search, trained)
        except InputError:
            # A fold or a shuffle can leave too few different scores to predict every level.
            found = _core.best_rule(runner, replace(self.search, degenerate=True), trained)
        rule = read_found(found, self.outcome, weighted=False).rule
        unseen = np.zeros(len(scores), np.bool_)
        for term in self.design.term_cells():
            unseen |= ~np.isin(term.cells, term.cells[used])
        deployed = scores if cases.all() else self.scorer.deployed_scores(self.design.x, training)
        rounded = standard_rule(self.outcome, rule.margin).classify(deployed)
        scores = np.where(cases, scores, deployed)
        return Answers(rule.classify(deployed), rounded, scores, unseen, rule.cutpoints)

    def deployed_tables(self, runner: _core.Runner) -> Floats:
        rule = best_rule(self.search, self.rows, self.outcome, runner).rule
        scores = self.regression.score_rows(self.design.x)
        sides = (
            Predictions(self.rows.codes, side.classify(scores), self.rows.units)
            for side in (rule, standard_rule(self.outcome, rule.margin))
        )
        return np.array([side.tables(self.outcome.values)[:2] for side in sides])
