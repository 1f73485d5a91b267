"""The two bootstraps: of the whole procedure, and of held-out predictions against chance."""

import numpy as np
import polars as pl

from unioda import _core
from unioda.arrays import Floats
from unioda.checks import check_whole
from unioda.classify.performance import Validation
from unioda.classify.rule import Rule
from unioda.errors import InputError, quoted
from unioda.resample.procedure import Procedure
from unioda.resample.results import Bootstrap, Interval, Novometric
from unioda.runtime import check_seed

MAX_DRAWS = 50_000_000
"""Resamples times levels."""


def bootstrap(
    procedure: Procedure, rule: Rule, resamples: int, seed: int, runner: _core.Runner
) -> Bootstrap:
    levels = len(rule.levels)
    resamples = check_whole("resamples", resamples, 20, MAX_DRAWS // levels)
    study = procedure.release().expanded(runner).study(runner)
    cuts, shares = study.bootstrap(runner, resamples, check_seed(seed))
    draws, sensitivity = (
        cuts.reshape(resamples, levels - 1),
        100 * shares.reshape(resamples, levels),
    )
    complete = len(rule.cutpoints) == levels - 1
    draws = draws if complete else draws[:, :0]
    cutpoints = _summary(draws).with_columns(
        estimate=pl.Series(rule.cutpoints[: draws.shape[1]], dtype=pl.Float64)
    )
    by_level = _summary(sensitivity).drop("std_error")
    never = [
        level for level, mean in zip(rule.levels, by_level["estimate"], strict=True) if mean is None
    ]
    notes = []
    if never:
        notes.append(
            "A level with one case is in every resample, so it has no out-of-bag sensitivity "
            f"and ESS is undefined ({quoted(never)})."
        )
    if rule.mapping is None and not complete:
        notes.append("The rule leaves some level unpredicted, so its cuts cannot be compared.")
    return Bootstrap(
        resamples,
        cutpoints.with_row_index("cut", 1),
        by_level.insert_column(0, rule.outcome.decode(np.arange(levels)).alias("level")),
        None if never else _ess_interval(sensitivity),
        draws,
        tuple(notes),
    )


def novometric(held_out: Validation, resamples: int, seed: int) -> Novometric:
    levels = len(held_out.levels)
    resamples = check_whole("resamples", resamples, 20, MAX_DRAWS // levels)
    random, half = (
        np.random.default_rng(check_seed(seed)),
        int(held_out.unweighted.confusion.sum()) // 2,
    )
    if half < levels or held_out.ess is None:
        raise InputError(
            "This bootstrap needs held-out rows of every level, two for each on average."
        )
    sizes = held_out.unweighted.totals
    drawn = random.multinomial(half, sizes / sizes.sum(), resamples)

    def spread(hit_rates: Floats) -> Interval:
        hits = random.binomial(drawn, hit_rates)
        return _ess_interval(100 * hits / np.where(drawn > 0, drawn, np.nan))

    predicted = held_out.confusion.sum(axis=0)
    return Novometric(
        resamples, spread(held_out.correct / held_out.totals), spread(predicted / predicted.sum())
    )


def _ess_interval(sensitivity: Floats) -> Interval:
    """A level that a resample lacks borrows its sensitivity from the resamples that have it."""
    filled = sensitivity.copy()
    for column in filled.T:
        absent = np.isnan(column)
        column[absent] = np.resize(column[~absent], absent.sum())
    ess = (filled.sum(axis=1) - 100) / (filled.shape[1] - 1)
    return Interval(float(ess.mean()), *map(float, np.percentile(ess, [2.5, 97.5])))


def _summary(draws: Floats) -> pl.DataFrame:
    """A row for each column of draws, leaving out its NaNs."""
    rows = []
    for column in draws.T:
        known = column[~np.isnan(column)]
        scale = (abs(known).max() if len(known) else 0) or 1
        figures = (None,) * 4
        if len(known) > 1:
            known = known / scale
            figures = tuple(
                scale
                * np.array([known.mean(), known.std(ddof=1), *np.percentile(known, [2.5, 97.5])])
            )
        rows.append(figures)
    schema = dict.fromkeys(("estimate", "std_error", "lower", "upper"), pl.Float64)
    return pl.DataFrame(rows, schema, orient="row")
