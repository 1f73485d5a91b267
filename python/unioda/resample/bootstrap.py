"""Two bootstraps. One refits the whole analysis to see how far its cuts move. The other, the
novometric bootstrap, compares held-out accuracy with chance."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np
import polars as pl

from unioda import _core
from unioda.arrays import Counts, Floats, Numbers
from unioda.checks import check_whole
from unioda.classify import intervals
from unioda.classify.intervals import Interval
from unioda.classify.objectives import above_chance
from unioda.classify.performance import Performance, Validation
from unioda.classify.predictions import Predictions
from unioda.classify.rule import Rule
from unioda.classify.search import Rows
from unioda.data.units import Units
from unioda.errors import InputError, option, quoted
from unioda.presentable import Presentable
from unioda.regression.plain import plain_fields
from unioda.resample import budget
from unioda.resample.learner import Learner
from unioda.resample.significance import MAX_EXPANDED
from unioda.runtime import check_seed

MAX_DRAWS = 50_000_000
"""The largest allowed product of the number of resamples and the number of outcome levels."""
DRAWS_AT_ONCE = 1_000_000
"""The most random numbers that are drawn in one call of NumPy, which cannot be stopped by Ctrl-C
while it draws."""


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Presentable):
    """The result of bootstrapping an analysis: how far its cutpoints move between resamples, and
    how well each resample's rule does on the rows that the resample left out (its out-of-bag rows).

    Attributes
    ----------
    resamples : int
    cutpoints : polars.DataFrame
        `cut` (from 1), `estimate`, `std_error`, `lower` and `upper`. Empty for a categorical rule.
    sensitivity : polars.DataFrame
        `level`, `estimate`, `lower` and `upper`, from out-of-bag rows. Empty for bands.
    ess : Interval or None
        The effect strength for sensitivity on out-of-bag rows, where guessing scores 0 and
        perfection 100. None if some level was never out of the bag.
    draws : array
        The cuts of each resample, one row each. NaN where its rule had fewer segments.
    notes : tuple of str
        What is undefined, and why.

    Examples
    --------
    >>> spread = unioda.oda("selfLR", "vote", data="examples/anes96.csv").bootstrap(200)
    >>> spread.cutpoints["estimate"].to_list()
    [4.5]
    """

    resamples: int
    cutpoints: pl.DataFrame
    sensitivity: pl.DataFrame
    ess: Interval | None
    draws: Floats
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return plain_fields(self, "resamples", "cutpoints", "sensitivity", "ess", "notes")


@dataclass(frozen=True, repr=False)
class Novometric(Presentable):
    """The result of the novometric bootstrap, which compares the ESS of held-out predictions with
    the ESS of chance, over resamples of half the cases. ESS is mean sensitivity, scaled so that
    guessing scores 0 and perfection 100.

    Attributes
    ----------
    resamples : int
    model, chance : Interval
        The mean ESS over the resamples, and the range of the middle 95% of them.
    holds : bool
        Whether the range of `model` lies wholly above that of `chance`.

    Examples
    --------
    >>> unioda.oda("selfLR", "vote", data="examples/anes96.csv").novometric().holds
    True
    """

    resamples: int
    model: Interval
    chance: Interval

    @property
    def holds(self) -> bool:
        return self.model.lower > self.chance.upper

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"holds": self.holds}


def bootstrap(
    learner: Learner,
    rule: Rule,
    training: Performance,
    resamples: int | Literal["auto"],
    seed: int,
    runner: _core.Runner,
) -> Bootstrap:
    """Refits the learner on bootstrap samples, and returns the spread of the cuts and the
    out-of-bag accuracy. `rule` and `training` are the rule fitted to all the rows and its accuracy
    on them."""
    levels = len(rule.levels)
    rows = learner.rows
    seed = check_seed(seed)
    cautions = check_design(rows)
    study = learner.make_study(_core.Scheme(runner, rows, False), runner)

    def cost() -> float:
        # Least squares refits only the rows that changed, so a resample costs more than a fold.
        one = budget.counted(runner, lambda: study.bootstrap(runner, 1, seed))[1]
        return max(one, study.fold_cost(runner))

    count, shortened = budget.afford_resamples(resamples, cost)
    resamples = check_whole("resamples", count, 20, MAX_DRAWS // levels)
    notes = [*shortened, *cautions]
    cuts, numbers, tallies = study.bootstrap(runner, resamples, seed)
    if not tallies.any():
        raise _nothing_to_draw()
    complete = len(rule.cutpoints) == levels - 1
    draws = cuts.reshape(resamples, levels - 1)[:, : complete * (levels - 1)]
    cutpoints = spread_of_cuts(draws, rule.cutpoints[: draws.shape[1]])

    out_of_bag = _out_of_bag(rows, numbers, tallies.reshape(-1, 2), resamples)
    hits = out_of_bag.actual == out_of_bag.predicted
    sensitivity = 100 * out_of_bag.shares(hits, out_of_bag.actual, levels)
    never = [rule.levels[place] for place in np.flatnonzero(np.isnan(sensitivity[:, 0]))]
    ess = None
    if never:
        notes.append(
            "A level with one case, or only in strata of one cluster, is in every resample, so it "
            f"has no out-of-bag sensitivity and ESS is undefined ({quoted(never)})."
        )
    else:
        estimate = float(above_chance(sensitivity[:, 0]))
        limits = intervals.ess_limits(out_of_bag, sensitivity)
        error = intervals.FoldError(limits[0], training.ess or 0)
        limits = error.added_to(limits, ["ess"], estimate, training.ess)[0]
        ess = Interval(estimate, *limits.tolist())
    # The resamples' rules have their cuts elsewhere than the fitted one.
    trained = np.array(training.sensitivity, np.float64)
    limits = intervals.extended_to_training(sensitivity[:, 1:], sensitivity[:, 0], trained)
    sensitivity[:, 1:] = limits.clip(0, 100)
    if rule.mapping is None and not complete:
        notes.append("The rule leaves some level unpredicted, so its cuts cannot be compared.")
    by_level = pl.DataFrame(sensitivity, ["estimate", "lower", "upper"], orient="row")
    by_level.insert_column(0, rule.outcome.decode(np.arange(levels)).alias("level"))
    return Bootstrap(resamples, cutpoints, by_level.fill_nan(None), ess, draws, tuple(notes))


def check_design(rows: Rows) -> list[str]:
    """Refuses rows that stand for more cases than a bootstrap can draw, or whose strata leave it no
    choice. Returns a note if only some strata do."""
    if rows.counts is not None and rows.n > MAX_EXPANDED:
        raise InputError(
            f"The bootstrap takes the cases one by one, and handles up to {MAX_EXPANDED:,}. "
            f"The counts add up to {rows.n:,}."
        )
    if rows.strata is None:
        return []
    sizes: Any = rows.units.sizes_around(np.arange(0))
    if (lone := np.count_nonzero(sizes == 1)) == len(sizes):
        raise _nothing_to_draw()
    note = (
        f"Strata with one cluster: {lone:,}. Their rows are in every resample, so the limits are "
        "too narrow. Merge each with a similar stratum."
    )
    return [note] if lone and rows.clusters is not None else []


def _nothing_to_draw() -> InputError:
    return InputError(
        "Every resample would be the data itself: the bootstrap draws within strata, or else "
        "within levels, and each has only one cluster or case. Merge similar strata, leave "
        f"{option('strata')} out, or give more rows."
    )


def _out_of_bag(rows: Rows, numbers: Numbers, tallies: Counts, resamples: int) -> Predictions:
    """Converts the bootstrap's out-of-bag counts to `Predictions`, from which intervals can be
    computed.

    `tallies` has the counts of misses and hits for the rows at the positions `numbers`. A row gets
    one entry for its misses and one for its hits, which divide its cases in proportion to those
    counts.
    """
    row, is_hit = np.nonzero(tallies)
    index = numbers[row].astype(np.int64)
    actual = rows.codes[index]
    cases = 1.0 if rows.counts is None else rows.counts[index].astype(np.float64)
    shares = cases * tallies[row, is_hit] / tallies.sum(axis=1)[row]
    # A miss may stand for any other level.
    predicted = np.where(is_hit, actual, actual == 0).astype(np.uint16)
    return Predictions(actual, predicted, rows.units, None, index, resamples * shares, resamples)


def novometric(held_out: Validation, resamples: int, seed: int) -> Novometric:
    """Runs the novometric bootstrap. It simulates the ESS of samples of half the cases, once with
    the held-out sensitivities and once with those of chance, and returns the two ranges."""
    levels = len(held_out.levels)
    resamples = check_whole("resamples", resamples, 20, MAX_DRAWS // levels)
    random = np.random.default_rng(check_seed(seed))
    if held_out.ess is None or (half := _effective_cases(held_out) // 2) < levels:
        raise InputError(
            "This bootstrap needs held-out rows of every level, two for each on average."
        )
    sizes = held_out.unweighted.totals
    shares = sizes / sizes.sum()
    step = DRAWS_AT_ONCE // levels

    def spread(hit_rates: Floats) -> Interval:
        parts = []
        for start in range(0, resamples, step):
            drawn = random.multinomial(half, shares, min(step, resamples - start))
            hits = random.binomial(drawn, hit_rates)
            # A level that a resample lacks is judged on one case.
            lone = random.random(drawn.shape) < hit_rates
            parts.append(above_chance(100 * np.where(drawn > 0, hits / np.maximum(drawn, 1), lone)))
        ess = np.concatenate(parts)
        return Interval(float(ess.mean()), *map(float, np.percentile(ess, [2.5, 97.5])))

    predicted = held_out.confusion.sum(axis=0)
    return Novometric(
        resamples, spread(held_out.correct / held_out.totals), spread(predicted / predicted.sum())
    )


def _effective_cases(held_out: Validation) -> int:
    """Returns the effective sample size of a validation: how many independent cases of equal weight
    would give its ESS as precisely."""
    cases = held_out.unweighted.totals.sum()
    predictions = held_out.predictions
    if predictions is None:
        if held_out.clustered:
            raise InputError(
                "Under clusters this bootstrap needs rows, which a loaded result lacks."
            )
        return int(cases)
    hits = predictions.actual == predictions.predicted
    by_design, if_independent = (
        replace(predictions, units=units).means(hits, predictions.actual)[1].variance
        for units in (predictions.units, Units(counts=predictions.units.counts))
    )
    return int(cases * (min(1, if_independent / by_design) if by_design else 1))


def spread_of_cuts(draws: Floats, cutpoints: Sequence[float]) -> pl.DataFrame:
    """Returns a row for each of the `cutpoints`, with the standard deviation and the middle 95% of
    its column of `draws`, leaving out the NaNs."""
    rows: list[list[Any]] = []
    for column, cutpoint in zip(draws.T, cutpoints, strict=True):
        known = column[~np.isnan(column)]
        scale = (abs(known).max() if len(known) else 0) or 1
        rows.append([cutpoint, None, None, None])
        if len(known) > 1:
            known = known / scale
            figures = [known.std(ddof=1), *np.percentile(known, [2.5, 97.5])]
            rows[-1][1:] = [scale * figure for figure in figures]
    schema = dict.fromkeys(("estimate", "std_error", "lower", "upper"), pl.Float64)
    return pl.DataFrame(rows, schema, orient="row").with_row_index("cut", 1)
