"""Compares two fitted models on the same held-out rows, with a confidence interval for their
difference."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from unioda import _core
from unioda.analyses.model import Model
from unioda.analyses.scores import ScoreLearner
from unioda.arrays import Ints
from unioda.classify.performance import Validation
from unioda.classify.search import best_rule
from unioda.data.design import Design
from unioda.data.provenance import RowOrder, reordered
from unioda.data.units import Units
from unioda.errors import InputError, option
from unioda.presentable import Presentable
from unioda.regression.comparison import compare_fitted
from unioda.regression.plain import plain_fields
from unioda.resample import budget
from unioda.resample.options import Resampling
from unioda.resample.validation import HeldOut, predict_splits, usual_splitting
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
        models = [
            plain_fields(model, "formula", "estimator") | {"validation": validation.to_dict()}
            for model, validation in zip(self.models, self.validations, strict=True)
        ]
        names = ("measure", "estimate", "lower", "upper", "better", "notes")
        return plain_fields(self, *names) | {"models": models}


@compare_fitted.register
def _(
    first: Model, models: Sequence[Any], *, threads: int | None, progress: bool | None
) -> ModelComparison:
    if len(models) != 2 or not isinstance(second := models[1], Model):
        raise InputError("compare() takes two models from fit(). Compare more of them in pairs.")
    learners = _comparable(first.learner, second.learner)
    goal = learners[0].search.goal
    outcome = first.rule.outcome
    notes = []
    validations = _as_validated(first, second, learners)
    if validations is None:
        trainings = [first.training, second.training]
        with running("Comparing", threads, progress) as runner:
            learners = _on_common_rows(learners, runner)
            held = _on_common_folds(learners, (first.validation, second.validation), runner)
            if (cases := learners[0].rows.n) < max(first.n, second.n):
                notes.append(f"Both models were refitted to the {cases:,} cases that they share.")
                trainings = [
                    best_rule(learner.search, learner.rows, outcome, runner).training
                    for learner in learners
                ]
        validations = [
            folds.validation(outcome, training)
            for folds, training in zip(held, trainings, strict=True)
        ]
    if (lead := validations[1].lead_over(validations[0], goal)) is None:
        raise InputError("The held-out rows lack a level, so the difference is undefined.")
    return ModelComparison(
        measure=goal.name,
        **vars(lead),
        models=(first, second),
        validations=tuple(validations),
        notes=tuple(notes),
    )


def _comparable(first: object, second: object) -> list[ScoreLearner]:
    """Checks that two models' learners exist and have the same outcome levels and objective, and
    returns them as a list. A loaded or streamed model has no learner, and is refused."""
    if not (isinstance(first, ScoreLearner) and isinstance(second, ScoreLearner)):
        raise InputError(
            "compare() needs the training rows, which a loaded or streamed model lacks."
        )
    if first.outcome.levels != second.outcome.levels:
        raise InputError("The two models predict different levels. Fit both to one outcome.")
    one = first.search.goal
    other = second.search.goal
    if one.name != other.name or not np.array_equal(one.gains, other.gains):  # type: ignore[arg-type]
        raise InputError("The two models have different objectives. Fit both with the same one.")
    return [first, second]


def _as_validated(
    first: Model, second: Model, learners: list[ScoreLearner]
) -> list[Validation] | None:
    """Returns the two models' existing validations if the user chose the held-out rows, after
    checking that those rows are the same for both. Returns None if neither model used hold-out data
    or given splits."""
    sides = [model.validation for model in (first, second)]
    if not any(side and side.method in ("holdout", "given") for side in sides):
        return None
    held = [side for side in sides if side and side.predictions]
    if len(held) == 2 and len({(side.method, side.folds) for side in held}) == 1:
        one, other = (side.predictions for side in held if side.predictions)
        is_paired = np.array_equal(one.index, other.index)  # type: ignore[arg-type]
        if is_paired and np.array_equal(one.actual, other.actual) and _same(one.units, other.units):
            designs = [learner.design for learner in learners]
            orders = [design.order for design in designs]
            if held[0].method == "holdout":
                orders = [first.holdout_order, second.holdout_order]
            _check_order(orders, designs, "Give both the same data, and the same validate=.")
            return held
    raise InputError(
        "The two models were not validated on the same rows. Give both the same "
        f'{option("validate")}, on rows that are complete for both, or leave it at "auto".'
    )


def _same(one: Units, other: Units) -> bool:
    """Whether two sets of rows have the same sampling design, row by row."""
    parts = ("weights", "counts", "cluster_numbers", "stratum_numbers")
    return all(np.array_equal(getattr(one, part), getattr(other, part)) for part in parts)


def _check_order(orders: list[RowOrder], designs: list[Design], remedy: str) -> None:
    """Refuses two tables whose predictors do not agree row by row. Equal outcomes would not show
    that, since the rows may be sorted by outcome."""
    predictors = [name for design in designs for name in design.spec.variables]
    if name := reordered(orders[0], orders[1], predictors):
        raise InputError(
            f"The two models differ in their rows, or in the order of them: {name!r} does not "
            f"agree row by row. {remedy}"
        )


def _row_keys(designs: list[Design]) -> list[Ints]:
    """Returns an array of integer keys for each design, one key for each row. Two rows have equal
    keys if they come from the same row of the user's data."""
    ids = [design.ids for design in designs if design.ids is not None]
    # A counted row may have been repeated for each of its cases, and its id with it.
    if len(ids) == 2 and all(
        not names.has_nulls() and names.n_unique() == len(np.unique(design.rows))
        for names, design in zip(ids, designs, strict=True)
    ):
        together = pl.concat([names.to_frame("id") for names in ids], how="vertical_relaxed")
        return np.split(together["id"].rank("dense").to_numpy().astype(np.int64), [len(ids[0])])
    remedy = "Fit both to the same data, or give both an id= that names each row once."
    _check_order([design.order for design in designs], designs, remedy)
    return [design.rows for design in designs]


def _on_common_rows(learners: list[ScoreLearner], runner: _core.Runner) -> list[ScoreLearner]:
    """Returns the two learners restricted to the rows that both have, in the same order."""
    keys = _row_keys([learner.design for learner in learners])
    shared = np.intersect1d(keys[0], keys[1])
    # A scikit-learn estimator has a row for each counted case, and its rival then needs the same.
    is_mixed = len({learner.design.counts is None for learner in learners}) == 2
    common = []
    for learner, row_keys in zip(learners, keys, strict=True):
        design = learner.design
        index = np.argsort(row_keys, kind="stable")
        index = index[np.isin(row_keys[index], shared)]
        units = design.units.take(index)
        if is_mixed and units.counts is not None:
            index = index.repeat(units.counts)
            units = replace(design.units.take(index), counts=None)
        common.append((learner, index, units))
    (first, first_rows, first_units), (second, second_rows, second_units) = common
    codes = first.rows.codes[first_rows]
    if not (
        np.array_equal(codes, second.rows.codes[second_rows]) and _same(first_units, second_units)
    ):
        raise InputError(
            "The two models differ in their rows or their sampling design. Fit both to the same "
            "data, with the same weights, counts, clusters and strata."
        )
    if len(np.unique(codes)) < len(first.outcome.levels):
        raise InputError("The rows that are complete for both models lack a level. Merge levels.")
    return [
        learner
        if np.array_equal(index, np.arange(len(learner.rows.codes)))
        and units.counts is learner.design.counts
        else learner.on_rows(index, units, runner)
        for learner, index, units in common
    ]


def _on_common_folds(
    learners: list[ScoreLearner], earlier: Sequence[Validation | None], runner: _core.Runner
) -> list[HeldOut]:
    """Cross-validates both learners on one set of folds, and returns the held-out predictions of
    each. If their `earlier` validations used the same method and number of folds, so does this
    one."""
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
