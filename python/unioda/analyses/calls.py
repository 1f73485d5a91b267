"""The public calls that take existing scores and fit no regression: `cutpoints`, `oda` and
`evaluate`."""

from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from unioda import _core
from unioda.analyses.analysis import Analysis
from unioda.analyses.attribute import Attribute, complete, new_cases, read_attribute, unstack
from unioda.checks import check_flag
from unioda.classify.performance import Performance
from unioda.classify.predictions import Predictions
from unioda.classify.requirements import read_requirements
from unioda.classify.rule import Rule, as_scores, given_rule
from unioda.classify.search import Direction, Rows, Search, best_rule, make_search, needs_order
from unioda.classify.smooth import smooth_rule
from unioda.data.frames import Data
from unioda.data.levels import encode_outcome, shared_levels
from unioda.data.provenance import Origin, row_order
from unioda.data.units import Sampling
from unioda.errors import InputError, option, option_name
from unioda.interface import from_options, public
from unioda.options import AnalysisOptions, CutOptions, CutpointsOptions, SamplingOptions
from unioda.resample import budget
from unioda.resample.holdout import hold_out
from unioda.resample.learner import Learner
from unioda.resample.options import Resampling
from unioda.resample.pipeline import assess
from unioda.runtime import running


@public
def cutpoints(
    scores: Any,
    outcome: Any,
    *,
    data: Data | None = None,
    direction: Direction = "ascending",
    confidence: float | None = None,
    smooth: bool = False,
    **options: Unpack[CutpointsOptions],
) -> Rule:
    """Finds the exactly optimal cutpoints for turning any model's scores into outcome levels. It
    runs no test and no validation.

    Parameters
    ----------
    scores : array or str
        A number for each row, or the name of a column in `data`.
    outcome : array or str
        Each row's level, or the name of a column in `data`.
    smooth : bool
        Whether to spread each case over the neighbouring scores before the search. On a few
        hundred cases or fewer, the cuts then do a little worse on those rows and better on new
        ones. It takes no `min_size`, `at_least` or `at_most`.

    Returns
    -------
    Rule
        The cuts, and the level of each segment.

    Examples
    --------
    >>> unioda.cutpoints([0.1, 0.4, 0.5, 0.7, 0.9], [1, 1, 2, 3, 3]).cutpoints
    (0.45, 0.6)
    """
    missing = options["missing"]
    objective = options["objective"]
    ordered = needs_order(objective, direction)
    roles = {"scores": scores, "outcome": outcome}
    columns = complete(roles, data, missing, from_options(Sampling, options))
    source = read_attribute(
        columns, missing, options["levels"], ordered, False, bare=True, threads=options["threads"]
    )
    search = _search(source, direction, confidence, options)
    with running("Searching", options["threads"], options["progress"]) as runner:
        if check_flag("smooth", smooth):
            return source.describe(smooth_rule(search, source.rows, source.outcome, runner))
        return source.describe(best_rule(search, source.rows, source.outcome, runner).rule)


@public
def oda(
    attribute: Any,
    outcome: Any = None,
    *,
    data: Data | None = None,
    direction: Direction = "any",
    categorical: bool | None = None,
    confidence: float | None = None,
    samples: Any = None,
    **options: Unpack[AnalysisOptions],
) -> Analysis:
    """Finds the optimal rule for predicting an outcome from one attribute (a predictor), with a
    permutation test and held-out accuracy. This is univariate optimal discriminant analysis.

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
    >>> result = unioda.oda("selfLR", "vote", data="examples/anes96.csv")
    >>> result.rule.cutpoints, round(result.training.ess, 1)
    ((4.5,), 56.4)
    """
    missing = options["missing"]
    ordered = needs_order(options["objective"], direction)
    resampling = from_options(Resampling, {**options, "takes_arrays": True})
    sampling = counted = from_options(Sampling, options)
    roles = {"attribute": attribute, "outcome": outcome}
    if outcome is None:
        if sampling.given:
            raise InputError(
                f"A table of counts takes no {' or '.join(sampling.given)}. Name the outcome."
            )
        roles["attribute"], roles["outcome"], counts = unstack(attribute)
        counted = Sampling(counts=counts)
    grouping = {} if samples is None else {"samples": samples}
    columns = complete(roles | grouping, data, missing, counted)
    source = read_attribute(
        columns, missing, options["levels"], ordered, categorical, threads=options["threads"]
    )
    search = _search(source, direction, confidence, options)
    if search.samples > 1 and resampling.permutations == "auto":
        _check_shared_rule(search, source.rows)
    origin = Origin(columns.cases.rows, row_order(data), (source.name,))
    learner = Learner(search, source.rows, origin=origin)
    with running("Analysing", options["threads"], options["progress"]) as runner:
        best = best_rule(search, source.rows, source.outcome, runner, source.categories)
        best = best._replace(rule=source.describe(best.rule))
        held_out = None
        if resampling.validation == "holdout":
            cases = new_cases(best.rule, source.categories, resampling.validate, missing, sampling)
            held_out = hold_out(cases, source.rows)
        assessment = assess(learner, resampling, runner, columns.cases.rows, held_out)
    return Analysis(
        **assessment.fields(search, best, source.provenance, sampling),
        attribute=source.name,
        direction="given" if search.shape == "mapping" else search.shape,
        samples=dict(zip(source.samples or [], best.by_sample, strict=False)) or None,
        learner=learner,
    )


def _search(
    source: Attribute, direction: Direction, confidence: float | None, options: CutOptions
) -> Search:
    """The search that the user's options ask for, on this attribute."""
    limits = options["degenerate"], options["min_size"]
    search = make_search(
        source.outcome, options["objective"], direction, *limits, source.categories
    )
    requirements = read_requirements(
        source.outcome, options["at_least"], options["at_most"], confidence
    )
    if confidence and (source.rows.weights is not None or source.rows.clusters is not None):
        raise InputError(
            f"{option_name('confidence')} rests on a binomial count, so it cannot allow for "
            "weights or clusters. Leave it out, and raise the required percentage instead."
        )
    samples = len(source.samples or [None])
    return replace(search.for_cases(source.rows.n), samples=samples, requirements=requirements)


def _check_shared_rule(search: Search, rows: Rows) -> None:
    """Refuses, before any work is done, a default analysis of one rule for several samples if it
    would take far longer than the time budget."""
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
    **options: Unpack[SamplingOptions],
) -> Performance:
    """Measures the accuracy of given predictions, or of scores under given cutpoints, with 95%
    intervals.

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
    sampling = from_options(Sampling, options)
    (truth, given), cases = complete(
        {"actual": actual, "predicted": predicted}, data, options["missing"], sampling
    )
    if cutpoints is None:
        if direction != "ascending":
            raise InputError(
                f"direction says how scores are cut, so it needs {option('cutpoints')} as well."
            )
        outcome = shared_levels(truth, given, levels)
        scores = rule = None
        answers = outcome.encode(given)
    else:
        outcome = encode_outcome(truth, levels)
        scores = as_scores(given, cases.rows)
        rule = given_rule(outcome, cutpoints, direction, given.name)
        answers = rule.classify(scores)
    rows = Rows.of(np.empty(0), outcome.encode(truth), cases.units)
    origin = Origin(cases.rows, row_order(data), (given.name,))
    predictions = Predictions(rows.codes, answers, rows.units, scores, rule=rule, origin=origin)
    return Performance.of_predictions(
        outcome,
        predictions,
        predictions=predictions,
        dropped=cases.dropped,
        provenance=cases.provenance,
    )
