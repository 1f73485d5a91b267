"""Compares two results on the same held-out rows, with a confidence interval for their difference.

A result that was fitted to the rows is refitted in folds that both sides share. Given predictions,
such as those of a published cut, need no refitting, and are read off for the same held-out rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from unioda import _core
from unioda.analyses.analysis import Analysis
from unioda.analyses.evaluation import Evaluation
from unioda.analyses.model import Model
from unioda.analyses.scores import ScoreLearner
from unioda.analyses.tree.learner import TreeLearner
from unioda.analyses.tree.result import Tree
from unioda.arrays import Ints
from unioda.classify.intervals import WIDENING, Interval
from unioda.classify.objectives import ESS, Objective
from unioda.classify.performance import Performance, Validation
from unioda.classify.predictions import Predictions
from unioda.classify.roc import MOST_LEVELS, diagnostic_accuracy
from unioda.classify.rule import Rule
from unioda.classify.search import best_rule
from unioda.data.levels import Outcome
from unioda.data.provenance import Origin, reordered
from unioda.data.units import Units
from unioda.errors import InputError, option
from unioda.presentable import Presentable
from unioda.regression.comparison import compare_fitted
from unioda.regression.plain import plain_fields
from unioda.resample import budget
from unioda.resample.learner import Learner, Splitting
from unioda.resample.options import Resampling
from unioda.resample.validation import MOST_REPEATED, HeldOut, predict_splits, usual_splitting
from unioda.runtime import running

Result = Analysis | Performance


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelComparison(Presentable):
    """How much better a second result predicts held-out rows than a first.

    Attributes
    ----------
    measure : str
        The objective of the results, in which the difference is stated. It is ESS if both are
        given predictions.
    estimate, lower, upper : float
        The second result's lead and its 95% limits. Above 0 is better, also for an error.
    better : int or None
        The place in `models` of the one that the interval favours, if it excludes 0.
    aucs : tuple
        The AUC of each or, with more than two levels, its concordance index. It is None for a
        result without scores that run with the levels.
    auc_difference : Interval or None
        The second result's lead in that figure.
    models : tuple
        The two results.
    outcome : str or None
        The name of the outcome, if either result knows it.
    validations : tuple of Performance
        The figures of each on the rows and folds that they share.
    notes : tuple of str
        Sentences on any rows that only one of them had.

    Examples
    --------
    >>> plain, full = (unioda.fit(formula, "examples/anes96.csv", permutations=0)
    ...                for formula in ("PID ~ age", "PID ~ age + selfLR"))
    >>> both = unioda.compare(plain, full)
    >>> both.better, both.auc_difference.lower > 0
    (1, True)
    """

    measure: str
    estimate: float
    lower: float
    upper: float
    aucs: tuple[float | None, ...]
    auc_difference: Interval | None
    models: tuple[Result, ...]
    validations: tuple[Performance, ...]
    notes: tuple[str, ...] = ()

    @property
    def better(self) -> int | None:
        return 1 if self.lower > 0 else 0 if self.upper < 0 else None

    @property
    def outcome(self) -> str | None:
        return next((rule.outcome.name for rule in map(_rule, self.models) if rule), None)

    def to_dict(self) -> dict[str, Any]:
        models = [
            described(model) | {"validation": validation.to_dict()}
            for model, validation in zip(self.models, self.validations, strict=True)
        ]
        names = ("measure", "estimate", "lower", "upper", "better", "aucs", "auc_difference")
        return plain_fields(self, *names, "notes") | {"models": models}


def described(result: Result | Rule) -> dict[str, str]:
    """Returns what a result predicts from, as its "formula", and how, as its "estimator"."""
    if isinstance(result, Evaluation):
        return described(result.source)
    if isinstance(result, Model):
        return {"formula": result.formula, "estimator": result.estimator}
    if isinstance(result, Analysis):
        method = "tree" if isinstance(result, Tree) else "optimal rule"
        return {"formula": ", ".join(result.variables), "estimator": method}
    names = (result.attribute,) if isinstance(result, Rule) else _origin(result).variables
    return {"formula": ", ".join(names), "estimator": "given"}


@compare_fitted.register
def _(
    first: Result | Rule, models: Sequence[Any], *, threads: int | None, progress: bool | None
) -> ModelComparison:
    goal = _check_comparable(models)
    notes: list[str] = []
    if (validations := _as_validated(models)) is None:
        with running("Comparing", threads, progress) as runner:
            validations, notes = _validate_together(models, runner)
    one, other = validations
    if (lead := other.lead_over(one, goal)) is None:
        raise InputError("The held-out rows lack a level, so the difference is undefined.")
    # Either side's folds may have been lucky, so the interval spans what each one allows for.
    if one.training and (back := one.lead_over(other, goal)):
        lead = Interval(lead.estimate, min(lead.lower, -back.upper), max(lead.upper, -back.lower))
    rocs = [
        diagnostic_accuracy(validation, "", rule=_rule(result))
        for result, validation in zip(models, validations, strict=True)
        if len(validation.levels) <= MOST_LEVELS
    ]
    widening = WIDENING if one.training or other.training else 1
    return ModelComparison(
        measure=goal.name,
        **vars(lead),
        aucs=tuple(roc.auc for roc in rocs) or (None, None),
        auc_difference=rocs[1].lead_over(rocs[0], widening) if rocs else None,
        models=tuple(models),
        validations=tuple(validations),
        notes=tuple(notes),
    )


def _source(result: Any) -> Any:
    """Returns what holds a result's rows: the `Learner` of a fitted result, or else its
    `Predictions`. Returns None if the result has no rows."""
    return getattr(result, "learner", None) or getattr(result, "predictions", None)


def _origin(result: Result) -> Origin:
    origin: Origin = _source(result).origin
    return origin


def _rule(result: Result) -> Rule | None:
    return result.rule if isinstance(result, Analysis) else _source(result).rule


def _check_comparable(results: Sequence[Any]) -> Objective:
    """Checks that there are two results with rows, the same levels and no clash of objectives.
    Returns the objective in which to compare them."""
    if len(results) != 2 or not all(isinstance(result, Result | Rule) for result in results):
        raise InputError(
            "compare() takes two models, rules, trees or evaluations. Compare more in pairs."
        )
    if not all((source := _source(result)) and source.origin for result in results):
        raise InputError(
            "compare() needs the training rows, which a loaded or streamed model and a bare rule "
            "lack. Evaluate it first, as in compare(first.evaluate(data), second.evaluate(data))."
        )
    one, other = (x.rule.levels if isinstance(x, Analysis) else x.levels for x in results)
    if one != other:
        raise InputError(
            "The two models predict different levels. Fit both to one outcome, with the same "
            f"{option('levels')}."
        )
    goal, *others = [result.goal for result in results if isinstance(result, Analysis)] or [ESS]
    if any(goal.name != x.name or not np.array_equal(goal.gains, x.gains) for x in others):  # type: ignore[arg-type]
        raise InputError("The two models have different objectives. Fit both with the same one.")
    return goal


def _as_validated(results: Sequence[Result]) -> list[Performance] | None:
    """Returns the two results' existing held-out figures if the user chose the held-out rows, after
    checking that those rows are the same for both. Returns None if neither used hold-out data or
    given splits."""
    sides = [result.validation if isinstance(result, Analysis) else result for result in results]
    if not any(getattr(side, "method", None) in ("holdout", "given") for side in sides):
        return None
    held = [side for side in sides if side and side.predictions]
    ways = {
        (side.method, side.folds) if isinstance(side, Validation) else ("holdout", 1)
        for side in held
    }
    if len(held) == 2 and len(ways) == 1:
        one, other = (side.predictions for side in held if side.predictions)
        is_paired = np.array_equal(one.index, other.index)  # type: ignore[arg-type]
        if is_paired and np.array_equal(one.actual, other.actual) and _same(one.units, other.units):
            origins = [
                x.origin or _origin(result) for x, result in zip((one, other), results, strict=True)
            ]
            _check_order(origins, results, "Give both the same data, and the same validate=.")
            return held
    raise InputError(
        "The two models were not validated on the same rows. Give both the same "
        f'{option("validate")}, on rows that are complete for both, or leave it at "auto".'
    )


def _same(one: Units, other: Units) -> bool:
    """Whether two sets of rows have the same sampling design, row by row."""
    parts = ("weights", "counts", "cluster_numbers", "stratum_numbers")
    return all(np.array_equal(getattr(one, part), getattr(other, part)) for part in parts)


def _check_order(origins: list[Origin], results: Sequence[Result], remedy: str) -> None:
    """Refuses two tables whose predictors do not agree row by row. Equal outcomes would not show
    that, since the rows may be sorted by outcome."""
    predictors = [name for result in results for name in _origin(result).variables]
    if name := reordered(origins[0].order, origins[1].order, predictors):
        raise InputError(
            f"The two models differ in their rows, or in the order of them: {name!r} does not "
            f"agree row by row. {remedy}"
        )


def _row_keys(results: Sequence[Result], sizes: list[int]) -> list[Ints]:
    """Returns an array of integer keys for each result, with one key for each of its `sizes` rows.
    Two rows have equal keys if they come from the same row of the user's data."""
    designs = [one.design for one in map(_source, results) if isinstance(one, ScoreLearner)]
    ids = [design.ids for design in designs if design.ids is not None]
    # A counted row may have been repeated for each of its cases, and its id with it.
    if len(ids) == 2 and all(
        not names.has_nulls() and names.n_unique() == len(np.unique(design.rows))
        for names, design in zip(ids, designs, strict=True)
    ):
        together = pl.concat([names.to_frame("id") for names in ids], how="vertical_relaxed")
        return np.split(together["id"].rank("dense").to_numpy().astype(np.int64), [len(ids[0])])
    remedy = "Fit both to the same data, or give both an id= that names each row once."
    origins = list(map(_origin, results))
    _check_order(origins, results, remedy)
    return [
        np.arange(size) if x.kept is None else x.kept
        for x, size in zip(origins, sizes, strict=True)
    ]


def _common_rows(results: Sequence[Result]) -> list[tuple[Ints, Units]]:
    """Returns, for each result, the positions of the rows that both have, in one order, and the
    sampling design of those rows."""
    sources = list(map(_source, results))
    codes = [one.rows.codes if isinstance(one, Learner) else one.actual for one in sources]
    designs = [one.rows.units if isinstance(one, Learner) else one.units for one in sources]
    keys = _row_keys(results, list(map(len, codes)))
    shared = np.intersect1d(keys[0], keys[1])
    # A scikit-learn estimator has a row for each counted case, and its rival then needs the same.
    # So does an attribute's rule, whose folds are listed row by row.
    is_mixed = len({design.counts is None for design in designs}) == 2
    is_listed = sum(isinstance(one, Learner) for one in sources) == 2 and Learner in map(
        type, sources
    )
    common = []
    for design, row_keys in zip(designs, keys, strict=True):
        index = np.argsort(row_keys, kind="stable")
        index = index[np.isin(row_keys[index], shared)]
        units = design.take(index)
        if (is_mixed or is_listed) and units.counts is not None:
            if is_listed and units.counts.sum() > MOST_REPEATED:
                raise InputError(
                    f"compare() takes up to {MOST_REPEATED:,} counted cases for a rule from oda(). "
                    "Evaluate both results on other rows, and compare the evaluations."
                )
            index = index.repeat(units.counts)
            units = replace(design.take(index), counts=None)
        common.append((index, units))
    (first_rows, first_units), (second_rows, second_units) = common
    actual = codes[0][first_rows]
    if not (np.array_equal(actual, codes[1][second_rows]) and _same(first_units, second_units)):
        raise InputError(
            "The two models differ in their rows or their sampling design. Fit both to the same "
            "data, with the same weights, counts, clusters and strata."
        )
    if len(np.unique(actual)) < max(side.max() for side in codes) + 1:
        raise InputError("The rows that are complete for both models lack a level. Merge levels.")
    return common


def _validate_together(
    results: Sequence[Result], runner: _core.Runner
) -> tuple[list[Performance], list[str]]:
    """Returns each result's held-out figures on the rows that both have, and any note on that."""
    common = _common_rows(results)
    index, units = common[0]
    cases = len(index) if units.counts is None else int(units.counts.sum())
    sizes = [x.n if isinstance(x, Analysis) else round(x.unweighted.totals.sum()) for x in results]
    fitted = {place: x for place, x in enumerate(results) if isinstance(x, Analysis)}
    learners = [
        _on_rows(_source(result), *common[place], runner) for place, result in fitted.items()
    ]
    held = (
        _on_common_folds(learners, [x.validation for x in fitted.values()], runner)
        if fitted
        else []
    )
    validations: dict[int, Performance] = {}
    for (place, result), learner, folds in zip(fitted.items(), learners, held, strict=True):
        if (
            np.unique(np.asarray(folds.predictions.index)).size < len(learner.rows.codes)
            and folds.splitting.method != "split"
        ):
            raise InputError(
                "A tree leaves some held-out rows unclassified, so they cannot be paired. Fit it "
                f"to complete rows, or with {option('search', 'grow')}."
            )
        training = result.training
        if cases < result.n:
            training = _training(learner, result.rule.outcome, training, runner)
        validations[place] = folds.validation(result.rule.outcome, training)
    for place, given in enumerate(results):
        if isinstance(given, Performance):
            validations[place] = _given(
                given, *common[place], held[0].predictions if held else None
            )
    verb = "were refitted to" if len(fitted) == 2 else "are judged on"
    notes = [f"Both models {verb} the {cases:,} cases that they share."] * (cases < max(sizes))
    return [validations[0], validations[1]], notes


def _on_rows(learner: Learner, index: Ints, units: Units, runner: _core.Runner) -> Learner:
    """Returns the learner refitted to the rows at `index`, unless those are just its own."""
    is_whole = np.array_equal(index, np.arange(len(learner.rows.codes)))
    is_whole &= (units.counts is None) == (learner.rows.units.counts is None)
    return replace(learner) if is_whole else learner.on_rows(index, units, runner)


def _training(
    learner: Learner, outcome: Outcome, before: Performance, runner: _core.Runner
) -> Performance:
    """Returns the training accuracy of a learner that has lost rows since it had `before`."""
    rows = learner.rows
    if not isinstance(learner, TreeLearner):
        return best_rule(learner.search, rows, outcome, runner).training
    cases = np.ones(len(rows.codes), np.int64) if rows.units.counts is None else rows.units.counts
    predicted = learner.train(rows, cases, runner).predicted.astype(np.uint16)
    predictions = Predictions(rows.codes, predicted, rows.units)
    return Performance.of_predictions(outcome, predictions, leaves=before.leaves)


def _given(result: Performance, index: Ints, units: Units, held: Predictions | None) -> Performance:
    """Returns the figures of given predictions on their rows at `index`, whose design is `units`.
    If a rival has `held` some of those rows out, the predictions are laid out as its own are."""
    given = _source(result)
    if held is not None:
        index = index[held.index]
    layout = held or Predictions(given.actual[index], given.predicted[index], units)
    parts = {name: getattr(given, name) for name in ("predicted", "scores", "chances")}
    parts = {name: None if part is None else part[index] for name, part in parts.items()}
    predictions = replace(layout, **parts, rule=given.rule)
    weights, cases, *_ = predictions.tables(result.values, len(result.levels))
    counted = None if result.cases is None else cases
    return Performance(result.levels, result.values, weights, counted, predictions=predictions)


def _on_common_folds(
    learners: list[Learner], earlier: Sequence[Validation | None], runner: _core.Runner
) -> list[HeldOut]:
    """Cross-validates one or two learners on one set of folds, and returns the held-out predictions
    of each. If their `earlier` validations used the same method and number of folds, so does this
    one."""
    # Folds follow the order of the scores, so two learners get one order.
    rows = learners[0].rows
    if len(learners) == 2:
        rows = replace(rows, scores=rows.scores + learners[1].rows.scores, samples=None)
    # The scores of an attribute's rule are its data. They must stay, so the folds are listed.
    is_listed = len(learners) == 2 and Learner in map(type, learners)
    if is_listed:
        schemes = [_core.Scheme(runner, learner.rows, False) for learner in learners]
        studies = [
            x.make_study(scheme, runner) for x, scheme in zip(learners, schemes, strict=True)
        ]
    else:
        learners = [replace(learner, rows=rows) for learner in learners]
        studies = [learner.study(runner) for learner in learners]
    ways = {side and (side.method, side.folds) for side in earlier}
    method, folds = (ways.pop() if len(ways) == 1 else None) or ("auto", 0)
    validate = (
        folds if method == "folds" else "loo" if method == "loo" and not is_listed else "auto"
    )
    splitting = usual_splitting(Resampling(validate=validate), rows.n, rows.cluster_count)
    if splitting.method == "folds":
        once = splitting.folds * sum(study.fold_cost(runner) for study in studies)
        afforded, repeats = budget.afford_folds(len(rows.codes), once, once * splitting.repeats)
        splitting = splitting._replace(
            method=afforded if validate == "auto" else "folds",
            repeats=splitting.repeats if repeats else 1,
        )
    listed = splitting
    if is_listed:
        every_row = np.arange(len(rows.codes), dtype=np.uint32)
        tests = [test for test, _ in _core.Scheme(runner, rows, False).folds(splitting)]
        listed = Splitting(
            "given", len(tests), splits=tuple((np.delete(every_row, x), x) for x in tests)
        )
    return [
        replace(predict_splits(*pair, listed, runner), splitting=splitting)
        for pair in zip(learners, studies, strict=True)
    ]
