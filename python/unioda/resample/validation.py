"""Accuracy on held-out rows, and the gain of one rule over another there."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from unioda import _core
from unioda.arrays import Codes, Flags, Floats, Ints
from unioda.classify.fisher import fisher_p
from unioda.classify.intervals import WIDENING
from unioda.classify.objectives import Objective
from unioda.classify.performance import Performance, Validation
from unioda.classify.predictions import Predictions
from unioda.classify.search import Rows
from unioda.data.levels import Outcome
from unioda.errors import InputError
from unioda.resample import budget
from unioda.resample.learner import Learner, Splitting, Study
from unioda.resample.options import Resampling
from unioda.resample.results import Gain, Significance
from unioda.resample.splits import (
    check_positions,
    divides_a_cluster,
    given_splitting,
    usual_splitting,
)

MOST_REPEATED = 2_000_000
"""A default validation refits no more counted cases than this, if each has to become a row."""


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Predictions for cases that the rule had not seen."""

    predictions: Predictions
    standard: Codes
    """What the learner's own rule, such as rounding, predicts for each entry."""
    splitting: Splitting
    unseen: int = 0
    dropped: int = 0
    notes: tuple[str, ...] = ()
    on_all_rows: Floats | None = None
    """How the folds' rules classify all the rows: a confusion table in weights and one in cases,
    for the optimal rules and then for the standard ones. None where no correction is made."""
    deployed: Floats | None = None
    """The same tables for the final rules, where they are not the training tables."""

    @classmethod
    def of_rows(
        cls,
        rows: Rows,
        predicted: Codes,
        standard: Codes,
        unseen: Flags,
        *,
        method: str = "holdout",
        dropped: int = 0,
    ) -> Self:
        """One prediction for each row. `unseen` marks the rows of unknown categories."""
        counts = rows.units.counts
        scores = rows.scores if len(rows.scores) else None
        return cls(
            Predictions(rows.codes, predicted, rows.units, scores),
            standard,
            Splitting(method, budget.FOLDS if method == "split" else 1),
            int(unseen.sum() if counts is None else counts[unseen].sum()),
            dropped,
        )

    @property
    def shares_training(self) -> bool:
        """Whether some rows both train and are held out."""
        return self.splitting.method in ("folds", "loo") or (
            self.splitting.method == "given" and self.splitting.folds > 1
        )

    def validation(
        self, outcome: Outcome, training: Performance, *, standard: bool = False
    ) -> Validation:
        """`training` is the accuracy of the same kind of rule on all the training rows."""
        predictions = self.predictions
        if standard:
            predictions = replace(predictions, predicted=self.standard)
        method, folds, repeats = self.splitting[:3]
        units = predictions.units
        tables = np.array(predictions.tables(outcome.values)[:2])
        if self.on_all_rows is not None:
            side = int(standard)
            final = training.tables[:2] if self.deployed is None else self.deployed[side]
            parts = np.array(final), tables, self.on_all_rows[side]
            tables = _core.correct_optimism(*(part.ravel() for part in parts)).reshape(tables.shape)
        found = Validation.of(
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
            training=training if self.shares_training else None,
        )
        # Fisher's test takes the cases as independent and equally weighted.
        if (
            method == "holdout"
            and len(outcome.levels) == 2
            and not units.is_complex
            and units.weights is None
        ):
            return replace(found, fisher_p=fisher_p(found.confusion))
        return found


def gain_over(
    standard: Validation, optimised: Validation, objective: Objective, test: Significance | None
) -> Gain | None:
    """The lead of the optimised rule over the standard one. Folds are least reliable on noise, so a
    gain on them is trusted only if noise is ruled out: by the test, or else by a wider interval."""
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
    """`kept` has the place of each of the learner's rows in the user's data."""
    rows, notes = learner.rows, []
    if options.validation == "given":
        if kept is None:
            check_positions(options.validate, len(rows.codes))
        splitting = given_splitting(
            options.validate, rows, np.arange(len(rows.codes)) if kept is None else kept
        )
        if divides_a_cluster(splitting, rows.clusters):
            notes.append(
                "Some of the given splits train and test on rows of one cluster, so the "
                "held-out figures do not speak for new clusters."
            )
        # The splits name single rows, so identical ones cannot stand for each other.
        study = learner.make_study(_core.Scheme(runner, rows, False), runner)
    else:
        if (
            options.validation == "auto"
            and learner.repeats_cases
            and rows.n > max(MOST_REPEATED, len(rows.codes))
        ):
            learner = learner.exchangeable(MOST_REPEATED, options.seed, runner)
            rows = learner.rows
            notes.append(f"To finish in seconds, validation used a random {rows.n:,} of the cases.")
        splitting = usual_splitting(options, rows.n, rows.cluster_count)
        if splitting.repeats > 1:
            # Each case's own predictions are averaged over the repeats.
            learner = learner.expanded(runner)
        rows, study = learner.rows, learner.study(runner)
        if options.validation == "auto":
            once = splitting.folds * study.fold_cost(runner)
            method, repeats = budget.afford_folds(len(rows.codes), once, once * splitting.repeats)
            splitting = splitting._replace(
                method=method, repeats=splitting.repeats if repeats else 1
            )
    return replace(predict_splits(learner, study, splitting, runner), notes=tuple(notes))


def predict_splits(
    learner: Learner, study: Study, splitting: Splitting, runner: _core.Runner
) -> HeldOut:
    rows = learner.rows
    numbers, held, scores, predicted, standard, unseen, tables = study.validate(runner, splitting)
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


def check_apart(training: Rows, held: Rows) -> None:
    """Refuses hold-out rows that are the training rows, or that repeat far more of them than new
    rows would. A new row matches about as often as a training row matches another."""

    def keys(rows: Rows) -> Ints:
        return np.sort((rows.scores + 0.0).view(np.int64) * 2003 + rows.codes)

    own, other = keys(training), keys(held)
    same_counts = training.counts is None or held.counts is None or training.n == held.n
    is_repeat = np.diff(own) == 0
    expected = 1 - np.mean(~(np.append(is_repeat, False) | np.append(False, is_repeat)))
    seen = np.mean(own[np.minimum(own.searchsorted(other), len(own) - 1)] == other)
    margin = 0.1 + 3 * np.sqrt(1 / len(own) + 1 / len(other))
    is_all = same_counts and np.array_equal(own, other)
    if is_all or (training.counts is None and seen > expected + margin):
        raise InputError(
            f"The hold-out data {'are' if is_all else 'repeat'} the training rows, so they would "
            'test nothing. Pass rows that the rule has not seen, or leave validate at "auto".'
        )
