"""The main call: a regression, optimal cuts on its scores, and an honest account of both."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from unioda import _core
from unioda.classify.analysis import findings
from unioda.classify.performance import measure
from unioda.classify.results import Significance
from unioda.classify.rule import Rule
from unioda.classify.search import Objective, Rows, make_search, needs_order, read_found
from unioda.classify.significance import Permutations, TestOptions, permutation_test
from unioda.classify.validation import HeldOut, Validate, cross_validate, is_holdout
from unioda.data.columns import Missing
from unioda.data.design import build_design, design_from_spec
from unioda.data.frames import Data
from unioda.data.levels import Outcome, encode_outcome
from unioda.errors import InputError, named_options
from unioda.executors import Executor
from unioda.model import Model, Standard
from unioda.refitting import Recipe, Refitting
from unioda.regression.result import fitted
from unioda.runtime import running


@named_options
def fit(
    formula: str,
    data: Data,
    *,
    estimator: str = "ols",
    estimator_options: Mapping[str, Any] | None = None,
    select: str | None = None,
    force: Any = None,
    objective: Objective = "ess",
    levels: Any = None,
    missing: Missing = None,
    degenerate: bool = False,
    min_size: int = 1,
    weights: Any = None,
    counts: Any = None,
    covariance: str = "auto",
    permutations: Permutations = "auto",
    stop_after: int | None = None,
    validate: Validate = "auto",
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> Model:
    """Regresses an ordered outcome on predictors, and finds the best ascending cuts on the scores.

    The regression, and any choice of predictors, is repeated in every permutation and fold.
    """
    if not isinstance(estimator_options, Mapping | None):
        raise InputError("estimator_options must be a mapping, such as {'trim': 0.1}.")
    recipe = Recipe(estimator, dict(estimator_options or {}), select, force, covariance, seed)
    options, has_holdout = (
        TestOptions(permutations, stop_after, seed, executor),
        is_holdout(validate),
    )
    needs_order(objective, "ascending")
    design = build_design(formula, data, missing=missing, weights=weights, counts=counts)
    outcome = encode_outcome(design.response, levels)
    search = replace(
        make_search(outcome, objective, "ascending", degenerate, min_size), fitted=True
    )
    with running("Fitting", threads, progress) as runner:
        procedure = Refitting.of(search, design, outcome, recipe.methods(design), runner)
        kept_nothing = select is not None and not procedure.regression.terms
        found = _best_rule(procedure, kept_nothing, runner)
        rule, training, _ = read_found(found, outcome, design.weights is not None)
        rounding = standard_rule(outcome, rule.margin)
        rounded = measure(
            outcome,
            outcome.codes,
            rounding.classify(procedure.rows.scores),
            design.weights,
            design.counts,
        )
        held_out = None
        if has_holdout:
            held_out = _hold_out(procedure, (rule, rounding), validate, weights, counts)
        significance = permutation_test(procedure, options, runner)
        if validate is not None and not has_holdout:
            held_out = cross_validate(procedure, validate, int(seed), runner)
    if kept_nothing and significance:
        significance = _never_significant(significance)
    validation = held_out.validation(outcome) if held_out else None
    return Model(
        formula=formula,
        estimator=estimator,
        select=select,
        outcome=outcome.name,
        attribute="score",
        objective=search.objective,
        direction="ascending",
        regression=procedure.regression,
        rule=replace(rule, dropped=design.dropped),
        training=training,
        validation=validation,
        standard=Standard(
            replace(rounding, ess=rounded.ess),
            rounded,
            held_out.validation(outcome, standard=True) if held_out else None,
        ),
        gain=held_out.gain(search.classes) if held_out else None,
        significance=significance,
        n=design.n,
        dropped=design.dropped,
        notes=findings(outcome, training, validation, significance),
        procedure=procedure.release(),
    )


def standard_rule(outcome: Outcome, margin: float) -> Rule:
    """Rounds to the nearest level; a score halfway between two goes to the lower."""
    halfway = tuple(low / 2 + high / 2 for low, high in pairwise(outcome.values.tolist()))
    return Rule(outcome.take(slice(0)), halfway, outcome.levels, margin=margin)


def _best_rule(procedure: Refitting, kept_nothing: bool, runner: _core.Runner) -> _core.Found:
    search = replace(procedure.search, degenerate=True) if kept_nothing else procedure.search
    try:
        return _core.best_rule(runner, search, procedure.rows)
    except InputError as error:
        # A robust fit to a rating scale can be flat, and its notes say why.
        raise InputError(" ".join([str(error), *procedure.regression.notes])) from None


def _never_significant(significance: Significance) -> Significance:
    return replace(
        significance, p_value=1.0, p_interval=(1.0, 1.0), exceedances=significance.permutations
    )


def _hold_out(
    procedure: Refitting, rules: tuple[Rule, Rule], data: Any, weights: Any, counts: Any
) -> HeldOut:
    """Only weights and counts that are named columns carry over to the hold-out data."""
    if isinstance(data, tuple | list):
        raise InputError("Hold-out data for fit() is a file or a frame with the formula's columns.")
    regression, training = procedure.regression, procedure.chosen_design
    weights, counts = (name if isinstance(name, str) else None for name in (weights, counts))
    means = np.average(training.x, axis=0, weights=procedure.rows.masses)
    design = design_from_spec(regression.spec, data, weights=weights, counts=counts, unseen=means)
    scores = fitted(design.x, regression.estimates)
    rows = Rows.of(scores, procedure.outcome.encode(design.response), design.weights, design.counts)
    unseen = np.zeros(len(scores), np.bool_)
    for term in design.term_cells():
        unseen |= term.cells < 0
    return HeldOut.of_holdout(
        rows, rules[0].classify(scores), rules[1].classify(scores), unseen, design.dropped
    )
