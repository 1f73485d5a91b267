"""The public calls on scores that are already there: `cutpoints`, `oda` and `evaluate`."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from unioda import _core
from unioda.analyses.analysis import Analysis
from unioda.analyses.attribute import complete, hold_out, read_attribute, unstack
from unioda.classify.objectives import RETURN, Goal, return_notes
from unioda.classify.performance import Performance
from unioda.classify.predictions import Predictions
from unioda.classify.rule import Rule, as_scores, given_rule
from unioda.classify.search import Direction, Rows, Search, best_rule, make_search, needs_order
from unioda.data.columns import Missing
from unioda.data.frames import Data
from unioda.data.levels import encode_outcome, shared_levels
from unioda.data.units import Sampling
from unioda.errors import InputError
from unioda.interface import public
from unioda.resample import budget
from unioda.resample.executors import Executor
from unioda.resample.learner import Learner
from unioda.resample.options import Permutations, Resampling, Validate
from unioda.resample.pipeline import assess
from unioda.runtime import running


@public
def cutpoints(
    scores: Any,
    outcome: Any,
    *,
    data: Data | None = None,
    direction: Direction = "ascending",
    objective: Goal = "ess",
    levels: Any = None,
    missing: Missing = None,
    degenerate: bool = False,
    min_size: float = 1,
    weights: Any = None,
    counts: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Rule:
    """The exact best cuts on any model's scores, with no test and no validation.

    Parameters
    ----------
    scores : array or str
        A number for each row, or the name of a column in `data`.
    outcome : array or str
        Each row's level, or the name of a column in `data`.

    Returns
    -------
    Rule
        The cuts, and the level of each segment.

    Examples
    --------
    >>> unioda.cutpoints([0.1, 0.4, 0.5, 0.7, 0.9], [1, 1, 2, 3, 3]).cutpoints
    (0.45, 0.6)
    """
    ordered, roles = needs_order(objective, direction), {"scores": scores, "outcome": outcome}
    columns = complete(roles, data, missing, Sampling(weights, counts))
    source = read_attribute(columns, missing, levels, ordered, False, bare=True, threads=threads)
    search = make_search(source.outcome, objective, direction, degenerate, min_size)
    with running("Searching", threads, progress) as runner:
        best = best_rule(search.for_cases(source.rows.n), source.rows, source.outcome, runner)
    return source.describe(best.rule)


@public
def oda(
    attribute: Any,
    outcome: Any = None,
    *,
    data: Data | None = None,
    direction: Direction = "any",
    categorical: bool | None = None,
    samples: Any = None,
    objective: Goal = "ess",
    levels: Any = None,
    missing: Missing = None,
    degenerate: bool = False,
    min_size: float = 1,
    weights: Any = None,
    counts: Any = None,
    clusters: Any = None,
    strata: Any = None,
    permutations: Permutations = "auto",
    stop_after: int | None = None,
    validate: Validate = "auto",
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> Analysis:
    """The optimal rule for one attribute, with a permutation test and held-out accuracy.

    The p-value assumes that the attribute was not fitted to these outcomes. For a regression's
    scores, use `fit`.

    Parameters
    ----------
    attribute : array, str or table
        A score or a category for each row, or the name of a column in `data`. A table of counts,
        with a column for each class, stands for the outcome too.
    outcome : array or str, optional
        Each row's class, or the name of a column in `data`.

    Returns
    -------
    Analysis
        The rule, its accuracy on training and held-out rows, and its test.

    Examples
    --------
    >>> found = unioda.oda("selfLR", "vote", data="examples/anes96.csv")
    >>> found.rule.cutpoints, round(found.training.ess, 1)
    ((4.5,), 56.4)
    """
    ordered = needs_order(objective, direction)
    options = Resampling(permutations, stop_after, validate, seed, executor)
    sampling, roles = (
        Sampling(weights, counts, clusters, strata),
        {"attribute": attribute, "outcome": outcome},
    )
    if outcome is None:
        if sampling.given:
            raise InputError(
                f"A table of counts takes no {' or '.join(sampling.given)}. Name the outcome."
            )
        roles["attribute"], roles["outcome"], counts = unstack(attribute)
    grouping = {} if samples is None else {"samples": samples}
    columns = complete(roles | grouping, data, missing, replace(sampling, counts=counts))
    source = read_attribute(columns, missing, levels, ordered, categorical, threads=threads)
    search = make_search(
        source.outcome, objective, direction, degenerate, min_size, source.categories
    )
    search = replace(search.for_cases(source.rows.n), samples=len(source.samples or [None]))
    if search.samples > 1 and permutations == "auto":
        _check_shared_rule(search, source.rows)
    learner = Learner(search, source.rows)
    with running("Analysing", threads, progress) as runner:
        best = best_rule(search, source.rows, source.outcome, runner, source.categories)
        rule = source.describe(best.rule)
        predict = partial(hold_out, rule, missing, sampling, (source.rows, source.categories))
        assessment = assess(learner, options, runner, predict, columns.cases.rows)
    return Analysis(
        outcome=source.outcome.name,
        attribute=source.name,
        objective=search.objective,
        direction="given" if search.shape == "mapping" else search.shape,
        rule=rule,
        training=best.training,
        validation=assessment.validation(source.outcome, best.training),
        significance=assessment.significance,
        n=source.rows.n,
        dropped=source.provenance.dropped,
        provenance=source.provenance,
        sampling=sampling.names,
        samples=dict(zip(source.samples or [], best.by_sample, strict=False)) or None,
        notes=(
            *source.provenance.notes,
            *assessment.notes(source.outcome, best.training),
            *(return_notes(best.training) if search.goal is RETURN else []),
        ),
        learner=learner.release(),
    )


def _check_shared_rule(search: Search, rows: Rows) -> None:
    """The search for one rule in several samples can be too long, and that is best said first."""
    cost = _core.search_cost(search, len(np.unique(rows.scores)), len(rows.scores))
    budget.check_affordable(3 * cost, "Finding and testing one rule for several samples")


@public
def evaluate(
    actual: Any,
    predicted: Any,
    *,
    data: Data | None = None,
    cutpoints: Any = None,
    direction: str = "ascending",
    levels: Any = None,
    missing: Missing = None,
    weights: Any = None,
    counts: Any = None,
    clusters: Any = None,
    strata: Any = None,
) -> Performance:
    """The accuracy of given predictions, with 95% intervals.

    Parameters
    ----------
    actual : array or str
        Each row's level, or the name of a column in `data`.
    predicted : array or str
        Each row's predicted level, or with `cutpoints` its score.
    cutpoints : float or list of float, optional
        Your own cuts on the scores, rising, one fewer than the levels. A score equal to a cut goes
        to the lower segment.
    direction : str
        With `cutpoints`, whether the levels are "ascending" or "descending" as scores rise.

    Returns
    -------
    Performance
        Over `levels`, or else over the levels that either side has.

    Examples
    --------
    >>> unioda.evaluate([0, 0, 1, 1], [0, 1, 1, 1]).sensitivity
    (50.0, 100.0)
    >>> unioda.evaluate([0, 0, 1, 1], [3, 6, 7, 9], cutpoints=6.5).ess
    100.0
    """
    sampling = Sampling(weights, counts, clusters, strata)
    (truth, given), cases = complete(
        {"actual": actual, "predicted": predicted}, data, missing, sampling
    )
    if cutpoints is None:
        if direction != "ascending":
            raise InputError("direction says how scores are cut, so it needs cutpoints= as well.")
        outcome, scores, rule = shared_levels(truth, given, levels), None, None
        answers = outcome.encode(given)
    else:
        outcome, scores = encode_outcome(truth, levels), as_scores(given, cases.rows)
        rule = given_rule(outcome, cutpoints, direction, given.name)
        answers = rule.classify(scores)
    rows = Rows.of(np.empty(0), outcome.encode(truth), cases.units)
    predictions = Predictions(rows.codes, answers, rows.units, scores, rule=rule)
    return Performance.of_predictions(
        outcome, predictions, dropped=cases.dropped, provenance=cases.provenance
    )
