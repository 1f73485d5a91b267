"""Validation on the user's own hold-out rows."""

from typing import NamedTuple

import numpy as np

from unioda.arrays import Ints
from unioda.classify.search import Rows
from unioda.errors import InputError, option_name
from unioda.resample.learner import Answers
from unioda.resample.validation import HeldOut


class NewCases(NamedTuple):
    """The user's hold-out rows, with the fitted rule's predictions for them."""

    rows: Rows
    """The hold-out rows. Their `scores` are on the same scale as the training rows' scores, so that
    a repeated training row can be recognised."""
    answers: Answers
    dropped: int
    """The number of hold-out cases that were left out for a missing value."""


def hold_out(new: NewCases, training: Rows | None, *, is_subsample: bool = False) -> HeldOut:
    """Checks that the hold-out cases are not the `training` rows again, and returns their
    predictions as a `HeldOut`. Rows that a tree leaves unclassified are dropped.

    If `is_subsample`, `training` is only a subsample of the training rows, and the check looks for
    that subsample among the hold-out cases.
    """
    rows, answers, dropped = new
    if training is not None:
        check_apart(*((rows, training) if is_subsample else (training, rows)))
    classified = np.flatnonzero(answers.predicted >= 0)
    if not len(classified):
        raise InputError(
            "Every hold-out row lacks a value that the tree asks for. Check its columns."
        )
    if len(classified) < len(rows.codes):
        answers = answers.take(classified)
        kept = rows.take(classified, rows.units.take(classified))
        dropped += rows.n - kept.n
        rows = kept
    return HeldOut.of_answers(rows, answers, dropped=dropped)


def check_apart(training: Rows, held: Rows) -> None:
    """Refuses hold-out rows that are the training rows, or that repeat far more of them than new
    rows would. A new row matches about as often as a training row matches another."""

    def sorted_keys(rows: Rows) -> Ints:
        return np.sort((rows.scores + 0.0).view(np.int64) * 2003 + rows.codes)

    trained = sorted_keys(training)
    new = sorted_keys(held)
    same_counts = training.counts is None or held.counts is None or training.n == held.n
    is_repeat = np.diff(trained) == 0
    expected = 1 - np.mean(~(np.append(is_repeat, False) | np.append(False, is_repeat)))
    seen = np.mean(trained[np.minimum(trained.searchsorted(new), len(trained) - 1)] == new)
    margin = 0.1 + 3 * np.sqrt(1 / len(trained) + 1 / len(new))
    is_all = same_counts and np.array_equal(trained, new)
    if is_all or (training.counts is None and seen > expected + margin):
        raise InputError(
            f"The hold-out data {'are' if is_all else 'repeat'} the training rows, so they would "
            f"test nothing. Pass rows that the rule has not seen, or leave "
            f'{option_name("validate")} at "auto".'
        )
