"""Accuracy on held-out rows, and the gain of one rule over another there."""

import math
import os
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Literal, TypeAlias

import numpy as np

from unioda import _core
from unioda.arrays import Codes, Floats, Ints
from unioda.checks import check_choice, check_whole
from unioda.classify.fisher import fisher_p
from unioda.classify.performance import Validation, tabulate
from unioda.classify.search import Rows
from unioda.data.frames import Data
from unioda.data.levels import Outcome
from unioda.errors import InputError
from unioda.resample.procedure import Procedure
from unioda.resample.results import Z_95, Gain, Significance

FOLDS = 10
REPEATS = 10
REPEATED_CASES = 10_000
MAX_FOLDS = 10_000
BUDGET = 6e9
"""Nanoseconds of one core, by the core's count of operations. The test has its own."""

Validate: TypeAlias = Literal["auto", "loo"] | int | Data | tuple[Any, Any] | None


def is_holdout(validate: Validate) -> bool:
    """Checks the option, and says whether it is the user's own rows."""
    if validate is None:
        return False
    if isinstance(validate, Real | np.bool_):
        check_whole("validate, as a number of folds,", validate, 2, MAX_FOLDS)
        return False
    if isinstance(validate, str) and not os.path.splitext(validate)[1]:
        check_choice("validate", validate, ("auto", "loo"))
        return False
    return True


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Predictions for cases that the rule had not seen. A row may appear many times."""

    rows: Rows
    index: Ints
    cases: Floats
    predicted: Codes
    standard: Codes
    """By rounding, for a model."""
    unseen: int
    method: str
    folds: int = 1
    repeats: int = 1
    dropped: int = 0

    @classmethod
    def of_holdout(
        cls, rows: Rows, predicted: Codes, standard: Codes, unseen: Any, dropped: int
    ) -> "HeldOut":
        """One prediction for each row. `unseen` marks the rows of unknown categories."""
        index = np.arange(len(predicted))
        cases = np.ones(len(index)) if rows.counts is None else rows.counts.astype(np.float64)
        return cls(
            rows,
            index,
            cases,
            predicted,
            standard,
            int(cases[unseen].sum()),
            "holdout",
            dropped=dropped,
        )

    def validation(self, outcome: Outcome, *, standard: bool = False) -> Validation:
        actual, predicted = (
            self.rows.codes[self.index],
            self.standard if standard else self.predicted,
        )
        size, weights = len(outcome.levels), self.rows.weights
        cases = tabulate(actual, predicted, size, self.cases) / self.repeats
        confusion = cases
        if weights is not None:
            confusion = (
                tabulate(actual, predicted, size, self.cases * weights[self.index]) / self.repeats
            )
        return Validation.of(
            outcome,
            confusion,
            None if weights is None else cases,
            method=self.method,
            folds=self.folds,
            repeats=self.repeats,
            unseen=self.unseen,
            dropped=self.dropped,
            fisher_p=fisher_p(cases) if self.method == "holdout" and size == 2 else None,
        )

    def gain(self, levels: int) -> Gain | None:
        """Optimised minus standard ESS. Cases are the units of its error; repeats are not."""
        actual = self.rows.codes[self.index]
        lead = (self.predicted == actual).astype(np.float64) - (self.standard == actual)
        index, cases = self.index, self.cases
        if self.repeats > 1:
            lead = np.bincount(index, lead, len(self.rows.codes)) / self.repeats
            actual, index, cases = self.rows.codes, np.arange(len(lead)), np.ones(len(lead))
        weights = 1.0 if self.rows.weights is None else self.rows.weights[index]
        return gain_from(actual, lead, cases, weights, levels)


def gain_from(
    actual: Codes, lead: Floats, cases: Floats, weights: Floats | float, levels: int
) -> Gain | None:
    """From how much more often the optimised rule is right, for some cases of each row."""
    sizes, totals = np.bincount(actual, cases, levels), np.bincount(actual, cases * weights, levels)
    if not sizes.all():
        return None
    shares = weights / totals[actual]
    means = np.bincount(actual, cases * shares * lead, levels)
    squares = np.bincount(actual, cases * (shares * (lead - means[actual])) ** 2, levels)
    # One case shows no spread, so its level gets the largest that a lead can have.
    variances = np.where(sizes > 1, squares * sizes / np.maximum(sizes - 1, 1), 1.0)
    scale = 100 / (levels - 1)
    estimate, reach = round(scale * means.sum(), 12), Z_95 * scale * math.sqrt(variances.sum())
    return Gain(float(estimate), float(estimate - reach), float(estimate + reach))


def judged(gain: Gain, method: str, significance: Significance | None) -> Gain:
    """Folds share their training rows, which on noise leaves the interval up to half too narrow.

    So noise has to be ruled out: by the test, or else by an interval twice as wide.
    """
    if method in ("holdout", "split"):
        return gain
    if significance is not None:
        return replace(gain, trusted=significance.p_value <= 0.05)
    return replace(gain, trusted=abs(gain.estimate) > gain.upper - gain.lower)


def cross_validate(procedure: Procedure, validate: Any, seed: int, runner: _core.Runner) -> HeldOut:
    """For "auto", "loo" or a number of folds."""
    n = procedure.rows.n
    repeats = REPEATS if n <= REPEATED_CASES else 1
    if validate == "loo":
        method, folds, repeats = "loo", n, 1
        predictions = procedure.study(runner).leave_one_out(runner)
    else:
        method, folds = "folds", min(FOLDS, n) if validate == "auto" else int(validate)
        if folds > n:
            raise InputError(f'validate={folds} needs as many cases, and there are {n}. Try "loo".')
        procedure = procedure.expanded(runner) if repeats > 1 else procedure
        study, used = procedure.study(runner), folds
        if validate == "auto":
            affordable = BUDGET / (study.costs(runner)[1] + procedure.fit_cost())
            repeats = repeats if affordable >= folds * repeats else 1
            method, used = (method, used) if affordable >= folds else ("split", 1)
        predictions = study.cross_validate(runner, folds, repeats, used, seed)
    index, cases, predicted, standard, unseen = predictions
    return HeldOut(
        procedure.rows,
        index.astype(np.int64),
        cases.astype(np.float64),
        predicted,
        standard,
        int(cases[unseen].sum()),
        method,
        folds,
        repeats,
    )
