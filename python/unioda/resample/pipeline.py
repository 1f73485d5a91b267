"""The steps that every analysis takes after fitting: the permutation test, validation, and notes on
whatever was cut short."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from unioda import _core
from unioda.arrays import Ints
from unioda.classify.objectives import RETURN, return_notes
from unioda.classify.search import Best, Search
from unioda.data.provenance import Origin, Provenance, row_order
from unioda.data.units import Sampling
from unioda.errors import quoted
from unioda.resample.learner import Learner
from unioda.resample.options import Resampling
from unioda.resample.significance import Significance, permutation_test
from unioda.resample.validation import HeldOut, cross_validate


class Assessment(NamedTuple):
    """The permutation test and the held-out predictions of one analysis. Either is None if it was
    not run."""

    significance: Significance | None
    held_out: HeldOut | None

    def fields(
        self,
        search: Search,
        best: Best,
        provenance: Provenance,
        sampling: Sampling,
        notes: Sequence[str] = (),
    ) -> dict[str, Any]:
        """Returns the keyword arguments that every kind of `Analysis` is built with: the rule, its
        training and held-out accuracy, the test and the notes. `notes` are further notes from the
        caller."""
        test, held_out = self
        outcome = best.rule.outcome
        sizes = best.training.unweighted.totals
        notes = [*provenance.notes, *notes, *outcome.notes(sizes)]
        if held_out:
            alone = [level for level, size in zip(outcome.levels, sizes, strict=True) if size == 1]
            if alone and held_out.splitting.method != "holdout":
                notes.append(
                    f"A level with one case is always missed when it is held out: {quoted(alone)}."
                )
            if held_out.unseen:
                notes.append(
                    "Held-out predictions for a category that the rows which trained their rule "
                    f"lacked: {held_out.unseen:,}."
                )
            notes += held_out.notes
        notes += left_out_notes(test, held_out.dropped if held_out else 0)
        if search.goal is RETURN:
            notes += return_notes(best.training)
        return {
            "outcome": outcome.name,
            "objective": search.goal.name,
            "gains": search.goal.gains,
            "rule": best.rule,
            "training": best.training,
            "validation": held_out and held_out.validation(outcome, best.training),
            "significance": test,
            "n": round(sizes.sum()),
            "dropped": provenance.dropped,
            "provenance": provenance,
            "sampling": sampling.names,
            "_notes": tuple(notes),
        }


def left_out_notes(test: Significance | None, dropped: int) -> Iterator[str]:
    """Yields sentences on the hold-out cases that were `dropped`, and on a test of a subsample."""
    if dropped:
        yield f"Hold-out cases dropped for a missing value: {dropped:,}."
    if test and test.subsample is not None:
        chance = "" if test.chance_ess is None else ", and chance ESS is for that many"
        yield (
            f"To finish in seconds, the test used a random {test.subsample:,} of the rows{chance}. "
            "Give permutations a number to test them all."
        )


def assess(
    learner: Learner,
    options: Resampling,
    runner: _core.Runner,
    kept: Ints | None,
    held_out: HeldOut | None = None,
) -> Assessment:
    """Runs the learner's permutation test and cross-validation, and returns both. Cross-validation
    is skipped if `held_out` already has predictions for held-out rows.

    `kept` has the place of each of the learner's rows in the user's data. The user's own splits
    go before the test, since they may be refused.
    """
    if options.validation == "holdout" and held_out:
        origin = Origin(None, row_order(options.validate))
        held_out = replace(held_out, predictions=replace(held_out.predictions, origin=origin))
    if options.validation == "given":
        held_out = cross_validate(learner, options, kept, runner)
    significance = permutation_test(learner, options, runner)
    if held_out is None and options.splits_rows:
        held_out = cross_validate(learner, options, kept, runner)
    learner.cache.clear()
    return Assessment(significance, held_out)
