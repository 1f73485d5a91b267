"""Estimates a rule's accuracy on held-out rows, and how much better it does there than a baseline
rule."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from unioda import _core
from unioda.arrays import Codes, Floats, Ints
from unioda.classify.intervals import WIDENING, Interval
from unioda.classify.objectives import Objective
from unioda.classify.performance import Performance, Validation
from unioda.classify.predictions import Predictions
from unioda.classify.search import Rows
from unioda.data.levels import Outcome
from unioda.errors import InputError, option
from unioda.resample import budget
from unioda.resample.learner import Answers, Learner, Splitting, Study
from unioda.resample.options import Resampling
from unioda.resample.significance import Significance
from unioda.resample.splits import given_splitting

MOST_REPEATED = 2_000_000
"""The most cases that a default validation uses when frequency counts must be expanded to one row
for each case. With more, it takes a subsample."""


@dataclass(frozen=True)
class Gain(Interval):
    """How much better the optimised cuts do on held-out rows than the standard rule, which is
    rounding the score or, for an ordinal logit, taking the most probable level.

    Attributes
    ----------
    measure : str
        The objective in which it is stated. Above 0 is better, also for an error.
    estimate, lower, upper : float
        The gain and its 95% limits.
    trusted : bool
        False if the interval may exclude 0 only because the predictors are noise.
    holds : bool
        Whether it is trusted and its interval lies above 0.
    """

    trusted: bool = True
    measure: str = "ess"

    @property
    def holds(self) -> bool:
        return self.trusted and self.lower > 0

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"holds": self.holds}


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Predictions for cases that the rule had not seen."""

    predictions: Predictions
    standard: Codes
    """For each held-out prediction, the position of the level that the baseline rule, such as
    rounding, predicts."""
    splitting: Splitting
    unseen: int = 0
    dropped: int = 0
    notes: tuple[str, ...] = ()
    on_all_rows: Floats | None = None
    """The confusion tables of the folds' rules when applied to all the rows, from which optimism is
    estimated. The first axis is the optimal and then the baseline rule, and the second is weights
    and then cases. None if no correction for optimism is made."""
    deployed: Floats | None = None
    """The confusion tables of the final rules on all the rows, laid out like `on_all_rows`. None if
    they are the training tables."""

    @classmethod
    def of_answers(
        cls, rows: Rows, answers: Answers, *, method: str = "holdout", dropped: int = 0
    ) -> Self:
        """Builds a `HeldOut` from the `answers` of a single trained model, with one prediction for
        each of the `rows`."""
        predicted = answers.predicted.astype(np.uint16)
        counts = 1 if rows.units.counts is None else rows.units.counts
        return cls(
            Predictions(rows.codes, predicted, rows.units, answers.scores, chances=answers.chances),
            predicted if answers.standard is None else answers.standard,
            Splitting(method, budget.FOLDS if method == "split" else 1),
            0 if answers.unseen is None else int(np.sum(counts * answers.unseen)),
            dropped,
        )

    def validation(
        self, outcome: Outcome, training: Performance, *, standard: bool = False
    ) -> Validation:
        """Returns the held-out accuracy of the optimal rule or, if `standard`, of the baseline rule
        such as rounding. `training` is that same rule's accuracy on all the training rows."""
        predictions = self.predictions
        if standard:
            predictions = replace(predictions, predicted=self.standard)
        method, folds, repeats = self.splitting[:3]
        units = predictions.units
        shares_training = method in ("folds", "loo") or (method == "given" and folds > 1)
        tables = np.array(predictions.tables(outcome.values)[:2])
        if self.on_all_rows is not None:
            side = int(standard)
            final = training.tables[:2] if self.deployed is None else self.deployed[side]
            parts = np.array(final), tables, self.on_all_rows[side]
            tables = _core.correct_optimism(*(part.ravel() for part in parts)).reshape(tables.shape)
        validation = Validation.of(
            outcome,
            tables[0],
            None if units.weights is None else tables[1],
            predictions=predictions,
            leaves=training.leaves,
            corrected=self.on_all_rows is not None,
            method=method,
            folds=folds,
            repeats=repeats,
            unseen=self.unseen,
            dropped=self.dropped,
            clustered=units.clusters is not None,
            training=training if shares_training else None,
        )
        # Fisher's test takes the cases as independent and equally weighted.
        if (
            method == "holdout"
            and len(outcome.levels) == 2
            and not units.is_complex
            and units.weights is None
        ):
            return replace(validation, fisher_p=_core.fisher_p(validation.confusion))
        return validation


def gain_over(
    standard: Validation, optimised: Validation, objective: Objective, test: Significance | None
) -> Gain | None:
    """Returns the held-out gain of the optimised rule over the `standard` (baseline) rule, or None
    if the objective is undefined on those rows.

    Cross-validation is least reliable on noise, so its gain is marked as trusted only if noise is
    ruled out: by the permutation `test`, or without one by a wider interval.
    """
    if (lead := optimised.lead_over(standard, objective)) is None:
        return None
    is_far_from_zero = abs(lead.estimate) > WIDENING * (lead.upper - lead.lower) / 2
    is_clear = is_far_from_zero if test is None else test.p_value <= 0.05
    return Gain(
        **vars(lead), trusted=is_clear or optimised.training is None, measure=objective.name
    )


def cross_validate(
    learner: Learner, options: Resampling, kept: Ints | None, runner: _core.Runner
) -> HeldOut:
    """Cross-validates a learner, and returns a prediction for each held-out case from a fit that
    did not see the case.

    `kept` has the position in the user's data of each of the learner's rows, since the user's own
    splits name rows by those positions. It is None if no row was dropped.
    """
    rows = learner.rows
    notes: list[str] = []
    if options.validation == "given":
        splitting, notes = given_splitting(options.validate, rows, kept)
        # The splits name single rows, so identical ones cannot stand for each other.
        study = learner.make_study(_core.Scheme(runner, rows, False), runner)
        return replace(predict_splits(learner, study, splitting, runner), notes=tuple(notes))
    is_auto = options.validation == "auto"
    if is_auto and rows.n > max(MOST_REPEATED, len(rows.codes)) and learner.repeats_cases:
        learner = learner.exchangeable(MOST_REPEATED, options.seed, runner)
        rows = learner.rows
        notes.append(f"To finish in seconds, validation used a random {rows.n:,} of the cases.")
    splitting = usual_splitting(options, rows.n, rows.cluster_count)
    if splitting.repeats > 1:
        # Each case's predictions are averaged over the repeats, so it needs a row to itself.
        learner = learner.expanded(runner)
    study = learner.study(runner)
    if is_auto:
        splitting = affordable(splitting, len(learner.rows.codes), study.fold_cost(runner))
    return replace(predict_splits(learner, study, splitting, runner), notes=tuple(notes))


def usual_splitting(options: Resampling, cases: int, clusters: int | None) -> Splitting:
    """Returns the `Splitting` that the option `validate` asks for when it is "loo", a number of
    folds or "auto". For "auto", the time budget may later choose a cheaper one."""
    units = clusters or cases
    if options.validation == "loo":
        return Splitting("loo", units)
    folds = min(budget.FOLDS, units) if options.validation == "auto" else int(options.validate)
    if folds > units:
        raise InputError(
            f"{option('validate', folds)} needs as many {'clusters' if clusters else 'cases'}, and "
            f'there are {units}. Try "loo".'
        )
    # With a cluster to each fold, every repeat would be the same.
    is_repeated = folds != clusters and cases <= budget.REPEATED_CASES
    return Splitting("folds", folds, budget.REPEATS if is_repeated else 1, options.seed)


def affordable(
    splitting: Splitting, rows: int, fold_cost: float, is_batch: bool = False
) -> Splitting:
    """Returns as much of the default `splitting` of so many `rows` as the budget allows. Training
    once takes `fold_cost` nanoseconds."""
    once = splitting.folds * fold_cost
    method, is_repeated = budget.afford_folds(rows, once, once * splitting.repeats, is_batch)
    return splitting._replace(method=method, repeats=splitting.repeats if is_repeated else 1)


def predict_splits(
    learner: Learner, study: Study, splitting: Splitting, runner: _core.Runner
) -> HeldOut:
    """Refits the learner without each fold of `splitting`, and returns the predictions for the
    held-out cases. `study` is the object that does the refitting."""
    rows = learner.rows
    numbers, held, scores, predicted, standard, unseen, tables, *chances = study.validate(
        runner, splitting
    )
    index = numbers.astype(np.int64)
    times = (
        len(index) / np.count_nonzero(np.bincount(index)) if splitting.splits else splitting.repeats
    )
    has_scores = not learner.search.is_categorical and not np.isnan(scores[:1]).any()
    predictions = Predictions(
        rows.codes[index],
        predicted,
        rows.units,
        scores if has_scores else None,
        index,
        held.astype(np.float64),
        times,
        chances=chances[0] if chances else None,
    )
    size = learner.search.classes
    on_all_rows = None if tables is None else tables.reshape(2, 2, size, size)
    return HeldOut(
        predictions,
        standard,
        splitting,
        int(held[unseen].sum()),
        on_all_rows=on_all_rows,
        deployed=learner.deployed_tables(runner),
    )
