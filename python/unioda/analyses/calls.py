"""The public calls on scores that are already there: `cutpoints`, `oda` and `evaluate`."""

from dataclasses import replace
from typing import Any

import numpy as np

from unioda import _core
from unioda.analyses.analysis import Analysis, findings
from unioda.analyses.attribute import complete, read_attribute, unstack
from unioda.classify.performance import Performance, measure
from unioda.classify.rule import UNSEEN, Rule
from unioda.classify.search import Direction, Objective, Rows, make_search, needs_order, read_found
from unioda.data.columns import Missing
from unioda.data.frames import Data, as_series
from unioda.data.levels import shared_levels
from unioda.errors import InputError
from unioda.interface import public
from unioda.resample.executors import Executor
from unioda.resample.procedure import Procedure
from unioda.resample.significance import Permutations, TestOptions, permutation_test
from unioda.resample.validation import HeldOut, Validate, cross_validate, is_holdout
from unioda.runtime import running


@public
def cutpoints(
    scores: Any,
    outcome: Any,
    *,
    data: Data | None = None,
    direction: Direction = "ascending",
    objective: Objective = "ess",
    levels: Any = None,
    missing: Missing = None,
    degenerate: bool = False,
    min_size: int = 1,
    weights: Any = None,
    counts: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Rule:
    """The exact best cuts on any model's scores, with no test and no validation."""
    ordered = needs_order(objective, direction)
    columns = complete({"scores": scores, "outcome": outcome}, data, missing, weights, counts)
    attribute = read_attribute(columns, missing, levels, ordered, False, bare=True, threads=threads)
    search = make_search(attribute.outcome, objective, direction, degenerate, min_size)
    with running("Searching", threads, progress) as runner:
        found = _core.best_rule(runner, search, attribute.rows)
    rule = attribute.dress(read_found(found, attribute.outcome, weights is not None).rule)
    return replace(rule, dropped=attribute.dropped)


@public
def oda(
    attribute: Any,
    outcome: Any = None,
    *,
    data: Data | None = None,
    direction: Direction = "any",
    categorical: bool | None = None,
    samples: Any = None,
    objective: Objective = "ess",
    levels: Any = None,
    missing: Missing = None,
    degenerate: bool = False,
    min_size: int = 1,
    weights: Any = None,
    counts: Any = None,
    permutations: Permutations = "auto",
    stop_after: int | None = None,
    validate: Validate = "auto",
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> Analysis:
    """The optimal rule for one attribute, with a permutation test and held-out accuracy.

    `attribute`, `outcome` and `samples` are arrays, or names of columns in `data`. A table of
    counts alone, with a column for each class, serves for both. The p-value assumes that the
    attribute was not fitted to these outcomes; for a regression's scores, use `fit`.
    """
    ordered, has_holdout = needs_order(objective, direction), is_holdout(validate)
    options = TestOptions(permutations, stop_after, seed, executor)
    roles = {"attribute": attribute, "outcome": outcome}
    if outcome is None:
        if weights is not None or counts is not None:
            raise InputError("A table of counts takes no weights or counts. Name the outcome.")
        roles["attribute"], roles["outcome"], counts = unstack(attribute)
    grouping = {} if samples is None else {"samples": samples}
    columns = complete(roles | grouping, data, missing, weights, counts)
    source = read_attribute(columns, missing, levels, ordered, categorical, threads=threads)
    search = make_search(
        source.outcome, objective, direction, degenerate, min_size, source.categories
    )
    procedure = Procedure(replace(search, samples=len(source.samples or [None])), source.rows)
    with running("Analysing", threads, progress) as runner:
        found = _core.best_rule(runner, procedure.search, source.rows)
        best = read_found(found, source.outcome, weights is not None, source.categories)
        rule, held_out = replace(source.dress(best.rule), dropped=source.dropped), None
        if has_holdout:
            names = [series.name for series in columns.series[:2]]
            held_out = hold_out(rule, names, validate, missing, weights, counts)
        significance = permutation_test(procedure, options, runner)
        if validate is not None and not has_holdout:
            held_out = cross_validate(procedure, validate, int(seed), runner)
    validation = held_out.validation(source.outcome) if held_out else None
    return Analysis(
        outcome=source.outcome.name,
        attribute=source.name,
        objective=search.objective,
        direction="given" if search.shape == "mapping" else search.shape,
        rule=rule,
        training=best.training,
        validation=validation,
        significance=significance,
        n=source.rows.n,
        dropped=source.dropped,
        provenance=source.provenance,
        samples=dict(zip(source.samples or [], best.by_sample, strict=False)) or None,
        notes=(
            *source.provenance.notes,
            *findings(source.outcome, best.training, validation, significance),
        ),
        procedure=procedure.release(),
    )


def hold_out(
    rule: Rule, names: list[str], rows: Any, missing: Missing, weights: Any, counts: Any
) -> HeldOut:
    """`rows` are a pair of arrays, or data with the same columns. Only named weights carry over."""
    if isinstance(rows, tuple | list) and len(rows) == 2:
        roles = dict(zip(("attribute", "outcome"), map(as_series, rows, names), strict=True))
        series, cases = complete(roles, None, missing, None, None)
    else:
        weights, counts = (name if isinstance(name, str) else None for name in (weights, counts))
        series, cases = complete(
            {"attribute": names[0], "outcome": names[1]}, rows, missing, weights, counts
        )
    codes = rule.codes(series[0])
    predicted = np.maximum(codes, 0).astype(np.uint16)
    held = Rows.of(
        np.empty(0), rule.outcome.encode(series[1]), cases.units.weights, cases.units.counts
    )
    return HeldOut.of_holdout(held, predicted, predicted, codes == UNSEEN, cases.dropped)


@public
def evaluate(
    actual: Any,
    predicted: Any,
    *,
    data: Data | None = None,
    levels: Any = None,
    missing: Missing = None,
    weights: Any = None,
    counts: Any = None,
) -> Performance:
    """The accuracy of given predictions, over `levels` or else the levels that either side has."""
    series, cases = complete(
        {"actual": actual, "predicted": predicted}, data, missing, weights, counts
    )
    outcome = shared_levels(series[0], series[1], levels)
    rows = Rows.of(np.empty(0), outcome.encode(series[0]), cases.units.weights, cases.units.counts)
    performance = measure(
        outcome,
        rows.codes,
        outcome.encode(series[1]),
        rows.weights,
        cases.units.counts,
        dropped=cases.dropped,
    )
    return replace(performance, provenance=cases.provenance)
