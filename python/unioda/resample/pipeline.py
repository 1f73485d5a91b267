"""What every analysis does with its learner: test it, validate it, and say what was cut short."""

from collections.abc import Callable
from typing import Any, NamedTuple

from unioda import _core
from unioda.arrays import Ints
from unioda.classify.performance import Performance, Validation
from unioda.data.levels import Outcome
from unioda.errors import quoted
from unioda.resample.learner import Learner
from unioda.resample.options import Resampling
from unioda.resample.results import Significance
from unioda.resample.significance import permutation_test
from unioda.resample.validation import HeldOut, cross_validate


class Assessment(NamedTuple):
    significance: Significance | None
    held_out: HeldOut | None

    def validation(
        self, outcome: Outcome, training: Performance, *, standard: bool = False
    ) -> Validation | None:
        return (
            self.held_out.validation(outcome, training, standard=standard)
            if self.held_out
            else None
        )

    def notes(self, outcome: Outcome, training: Performance) -> tuple[str, ...]:
        """What a reader has to know about the levels and the resampling."""
        (test, held_out), sizes = self, training.unweighted.totals
        notes = outcome.notes(sizes)
        if held_out:
            alone = [level for level, size in zip(outcome.levels, sizes, strict=True) if size == 1]
            if alone and held_out.splitting.method != "holdout":
                notes.append(
                    f"A level with one case is always missed when it is held out: {quoted(alone)}."
                )
            if held_out.unseen:
                notes.append(
                    f"Held-out predictions for a category unseen in training: {held_out.unseen:,}."
                )
            if held_out.dropped:
                notes.append(f"Hold-out cases dropped for a missing value: {held_out.dropped:,}.")
            notes += held_out.notes
        if test and test.subsample is not None:
            notes.append(
                f"To finish in seconds, the test used a random {test.subsample:,} of the rows, and "
                "chance ESS is for that many. Give permutations a number to test them all."
            )
        return tuple(notes)


def assess(
    learner: Learner,
    options: Resampling,
    runner: _core.Runner,
    hold_out: Callable[[Any], HeldOut],
    kept: Ints | None,
) -> Assessment:
    """`hold_out` predicts the user's hold-out data, and `kept` has the place of each of the
    learner's rows in the user's training data. Whatever is likeliest to be refused goes first."""
    held_out = None
    if options.validation == "holdout":
        held_out = hold_out(options.validate)
    elif options.validation == "given":
        held_out = cross_validate(learner, options, kept, runner)
    significance = permutation_test(learner, options, runner)
    if held_out is None and options.splits_rows:
        held_out = cross_validate(learner, options, kept, runner)
    return Assessment(significance, held_out)
