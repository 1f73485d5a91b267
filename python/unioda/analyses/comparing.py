"""Two fitted models on the same held-out rows, and the interval for their difference."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unioda import _core
from unioda.analyses.model import Model
from unioda.analyses.refitting import Fitted
from unioda.classify.intervals import Interval
from unioda.classify.objectives import Objective
from unioda.classify.performance import Performance, Validation
from unioda.classify.search import read_found
from unioda.data.units import Units
from unioda.errors import InputError
from unioda.presentable import Presentable
from unioda.regression.comparison import compare_fitted
from unioda.resample import budget
from unioda.resample.learner import Splitting
from unioda.resample.options import Resampling
from unioda.resample.splits import usual_splitting
from unioda.resample.validation import HeldOut, predict_splits
from unioda.runtime import running


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelComparison(Presentable):
    """How much better a second model predicts held-out rows than a first.

    Attributes
    ----------
    measure : str
        The objective of both models, in which the difference is stated.
    estimate, lower, upper : float
        The second model's lead and its 95% limits. Above 0 is better, also for an error.
    better : int or None
        The place in `models` of the one that the interval favours, if it excludes 0.
    models : tuple of Model
    validations : tuple of Validation
        The figures of each on the rows and folds that they share.
    notes : tuple of str

    Examples
    --------
    >>> plain, full = (unioda.fit(formula, "examples/anes96.csv", permutations=0)
    ...                for formula in ("PID ~ age", "PID ~ age + selfLR"))
    >>> unioda.compare(plain, full).better
    1
    """

    measure: str
    estimate: float
    lower: float
    upper: float
    models: tuple[Model, Model]
    validations: tuple[Validation, ...]
    notes: tuple[str, ...] = ()

    @property
    def better(self) -> int | None:
        return 1 if self.lower > 0 else 0 if self.upper < 0 else None

    def to_dict(self) -> dict[str, Any]:
        plain = ("measure", "estimate", "lower", "upper", "better")
        sides = zip(self.models, self.validations, strict=True)
        return {name: getattr(self, name) for name in plain} | {
            "models": [
                {"formula": one.formula, "estimator": one.estimator, "validation": own.to_dict()}
                for one, own in sides
            ],
            "notes": list(self.notes),
        }


@compare_fitted.register
def _(
    first: Model, models: Sequence[Any], *, threads: int | None, progress: bool | None
) -> ModelComparison:
    if len(models) != 2 or not isinstance(second := models[1], Model):
        raise InputError("compare() takes two models from fit(). Compare more of them in pairs.")
    learners = _comparable(first.learner, second.learner)
    goal, outcome, notes = learners[0].search.goal, first.rule.outcome, []
    held, trainings = _as_validated(first, second), [first.training, second.training]
    if held is None:
        with running("Comparing", threads, progress) as runner:
            learners = _on_common_rows(learners, runner)
            held = _on_common_folds(learners, (first.validation, second.validation), runner)
        if (cases := learners[0].rows.n) < max(first.n, second.n):
            notes.append(f"Both models were refitted to the {cases:,} cases that they share.")
            trainings = [_training(learner, threads) for learner in learners]
    return ModelComparison(
        measure=goal.name,
        **vars(_lead(held, trainings, goal)),
        models=(first, second),
        validations=tuple(
            one.validation(outcome, own) for one, own in zip(held, trainings, strict=True)
        ),
        notes=tuple(notes),
    )


def _training(learner: Fitted, threads: int | None) -> Performance:
    with running("Comparing", threads) as runner:
        found = _core.best_rule(runner, learner.search, learner.rows)
    return read_found(found, learner.outcome, learner.rows.weights is not None).training


def _lead(held: list[HeldOut], trainings: list[Performance], goal: Objective) -> Interval:
    """The engine guards a lead against chance, so it is asked about whichever model is ahead."""
    forward, backward = (
        held[own].lead(
            held[1 - own].predictions.predicted, goal, (trainings[own], trainings[1 - own])
        )
        for own in (1, 0)
    )
    if forward is None or backward is None:
        raise InputError("The held-out rows lack a level, so the difference is undefined.")
    if forward.estimate >= 0:
        return forward
    return Interval(forward.estimate, -backward.upper, -backward.lower)


def _comparable(first: object, second: object) -> list[Fitted]:
    if not (isinstance(first, Fitted) and isinstance(second, Fitted)):
        raise InputError(
            "compare() needs the training rows, which a loaded or streamed model lacks."
        )
    if first.outcome.levels != second.outcome.levels:
        raise InputError("The two models predict different levels. Fit both to one outcome.")
    one, other = first.search.goal, second.search.goal
    if one.name != other.name or not np.array_equal(one.gains, other.gains):  # type: ignore[arg-type]
        raise InputError("The two models have different objectives. Fit both with the same one.")
    return [first, second]


def _as_validated(first: Model, second: Model) -> list[HeldOut] | None:
    """The models' own held-out predictions, where the user chose the rows that were held out."""
    sides = [model.validation for model in (first, second)]
    if not any(side and side.method in ("holdout", "given") for side in sides):
        return None
    held = [
        HeldOut(own, own.predicted, Splitting(side.method, side.folds), side.unseen, side.dropped)
        for side in sides
        if side and (own := side.predictions)
    ]
    if len(held) == 2 and held[0].splitting == held[1].splitting:
        one, other = (side.predictions for side in held)
        is_paired = np.array_equal(one.index, other.index)  # type: ignore[arg-type]
        if is_paired and np.array_equal(one.actual, other.actual) and _same(one.units, other.units):
            return held
    raise InputError(
        "The two models were not validated on the same rows. Give both the same validate=, on "
        'rows that are complete for both, or leave it at "auto".'
    )


def _same(one: Units, other: Units) -> bool:
    parts = ("weights", "counts", "cluster_numbers", "stratum_numbers")
    return all(np.array_equal(getattr(one, part), getattr(other, part)) for part in parts)


def _on_common_rows(learners: list[Fitted], runner: _core.Runner) -> list[Fitted]:
    shared = np.intersect1d(learners[0].design.rows, learners[1].design.rows)
    # A scikit-learn estimator has a row for each counted case, and its rival then needs the same.
    is_mixed = len({learner.design.counts is None for learner in learners}) == 2
    common = []
    for learner in learners:
        design = learner.design
        index = np.flatnonzero(np.isin(design.rows, shared))
        units = design.units.take(index)
        if is_mixed and units.counts is not None:
            index = index.repeat(units.counts)
            units = replace(design.units.take(index), counts=None)
        common.append((learner, index, units))
    (one, here, own), (other, there, theirs) = common
    codes = one.rows.codes[here]
    if not (np.array_equal(codes, other.rows.codes[there]) and _same(own, theirs)):
        raise InputError(
            "The two models differ in their rows or their sampling design. Fit both to the same "
            "data, with the same weights, counts, clusters and strata."
        )
    if len(np.unique(codes)) < len(one.outcome.levels):
        raise InputError("The rows that are complete for both models lack a level. Merge levels.")
    return [
        learner
        if len(index) == len(learner.rows.codes) and units.counts is learner.design.counts
        else learner.on_rows(index, units, runner)
        for learner, index, units in common
    ]


def _on_common_folds(
    learners: list[Fitted], earlier: Sequence[Validation | None], runner: _core.Runner
) -> list[HeldOut]:
    # Folds follow the order of the scores, so both learners get one order.
    rows = replace(learners[0].rows, scores=learners[0].rows.scores + learners[1].rows.scores)
    learners = [replace(learner, rows=rows) for learner in learners]
    studies = [learner.study(runner) for learner in learners]
    ways = {side and (side.method, side.folds) for side in earlier}
    method, folds = (ways.pop() if len(ways) == 1 else None) or ("auto", 0)
    validate = folds if method == "folds" else "loo" if method == "loo" else "auto"
    splitting = usual_splitting(Resampling(validate=validate), rows.n, rows.cluster_count)
    if splitting.method == "folds":
        once = splitting.folds * sum(study.fold_cost(runner) for study in studies)
        afforded, repeats = budget.afford_folds(len(rows.codes), once, once * splitting.repeats)
        splitting = splitting._replace(
            method=afforded if validate == "auto" else "folds",
            repeats=splitting.repeats if repeats else 1,
        )
    return [
        predict_splits(*pair, splitting, runner) for pair in zip(learners, studies, strict=True)
    ]
