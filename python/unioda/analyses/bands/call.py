"""The public call `bands`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from unioda import _core
from unioda.analyses.attribute import Attribute, complete
from unioda.analyses.bands.figures import BandFigures, describe
from unioda.analyses.bands.inputs import Observations, read_band_scores, read_outcome
from unioda.analyses.bands.learner import (
    ALPHA,
    Banding,
    BandLearner,
    band_search,
    fewest_bands,
    fold_splitting,
)
from unioda.analyses.bands.result import Bands
from unioda.arrays import Ints
from unioda.classify.intervals import WIDENING
from unioda.classify.performance import describe_validation
from unioda.classify.rule import Rule
from unioda.data.frames import Data
from unioda.data.levels import Outcome
from unioda.data.missing import missing_codes
from unioda.data.strays import check_quantity
from unioda.data.units import Sampling
from unioda.interface import from_options, public
from unioda.options import ResamplingOptions, RunOptions, SamplingOptions
from unioda.regression.plain import defined
from unioda.resample import budget
from unioda.resample.holdout import check_apart
from unioda.resample.learner import Splitting
from unioda.resample.options import Resampling
from unioda.resample.pipeline import left_out_notes
from unioda.resample.significance import permutation_test
from unioda.resample.splits import given_splitting
from unioda.resample.validation import affordable
from unioda.runtime import running


class BandOptions(RunOptions, ResamplingOptions, SamplingOptions, total=False):
    """The shared options of `bands`."""

    stop_after: int | None


@public
def bands(
    score: Any,
    outcome: Any,
    *,
    data: Data | None = None,
    event: Any = None,
    n_bands: int | str = "auto",
    direction: str = "monotone",
    objective: str = "variance",
    min_size: float = 0.05,
    levels: Any = None,
    **options: Unpack[BandOptions],
) -> Bands:
    """Cuts a score into the bands, such as risk groups, that differ most in a rate, a mean or
    survival. The search is exact, the p-value allows for it, and the bands are also described on
    held-out rows.

    The p-value assumes that the score was not fitted to these outcomes.

    Parameters
    ----------
    score : array or str
        A number or an ordered category for each row, or the name of a column in `data`. Rows
        without one get a band of their own.
    outcome : array or str
        Two classes or a measurement, or with `event` the time to the event or to censoring.
    event : array or str, optional
        The column that is 1 where the time ended in the event, and 0 where it was censored. Of
        two other values, the higher marks the event.
    n_bands : "auto" or int
        The most bands. "auto" takes the fewest, up to 6, that do as well as the best on held-out
        rows, and one band if the test gives a p above 0.05.
    direction : str
        Whether the rate, mean or hazard must be "ascending" or "descending" as the score rises, or
        "monotone" for the better of the two.
    objective : str
        What the bands maximise: the "variance" that they explain or, for two classes, their
        information value ("iv").
    min_size : int or float
        The fewest cases in a band, or below 1 their least share of the cases with a score.
    levels : list, optional
        The outcome's levels from low to high, of which the second of two is counted. With `event`,
        that column's value for censoring and then its value for the event.

    Returns
    -------
    Bands
        The cuts, the bands' tables on training and held-out rows, and the test.

    Examples
    --------
    >>> result = unioda.bands("selfLR", "vote", data="examples/anes96.csv", n_bands=3)
    >>> result.cutpoints, result.table("bands")["rate"].round().to_list()
    ((3.5, 4.5), [6.0, 29.0, 72.0])
    """
    missing = options["missing"]
    sampling = from_options(Sampling, options)
    resampling = from_options(Resampling, {**options, "takes_arrays": True})
    roles = {"score": score, "outcome": outcome} | ({} if event is None else {"event": event})
    (series, *outcomes), cases = complete(roles, data, missing, sampling, optional="score")
    kind = read_outcome(outcomes, cases, levels, missing, direction)
    check_quantity(series, missing, cases.codebook.annotations.get(series.name))
    scores, scale = read_band_scores(series, cases.rows)
    observed = kind.observations(scores, outcomes, cases)
    scored = observed.scored()
    search = band_search(kind, n_bands, objective, direction, min_size, scored.rows.n)
    learner = BandLearner.of(scored, kind, search)
    splitting, notes = _splitting(resampling, observed, learner, cases.rows)

    with running("Banding", options["threads"], options["progress"]) as runner:
        test = permutation_test(learner, resampling, runner)
        learner.study(runner)  # The rows are sorted once, which is no part of a fold's work.
        fewest: int | None = search.most
        if isinstance(n_bands, str):
            fewest = fewest_bands(test.p_value, test.permutations) if test else 1
        banding, work = budget.counted(runner, lambda: learner.fit(fewest, runner))
        codes = tuple(missing_codes(missing, series.name))
        rule = _rule(banding)
        source = Attribute(
            series.name, rule.outcome, scored.rows, cases.provenance, codes, None, scale
        )
        rule = source.describe(rule)
        tables = describe(rule, observed, kind, runner)
        result = Bands(
            outcome=kind,
            rule=rule,
            search=search,
            banding=banding._replace(gaps=[]),
            is_chosen=isinstance(n_bands, str),
            training=BandFigures(kind, rule, objective, "training rows", banding.value, *tables),
            significance=test,
            provenance=cases.provenance,
            sampling=sampling.names,
            learner=learner,
        )
        validation = None
        dropped = 0
        if resampling.validation == "holdout":
            new, lost = result.read_new(resampling.validate, sampling.for_holdout(), missing)
            if len((held := new.scored()).values):
                check_apart(scored.rows, held.rows)
            validation = result.figures_of(new, lost, describe_validation("holdout"), runner)
            dropped = lost.dropped
        elif splitting is not None:
            if resampling.validation == "auto":
                splitting = affordable(splitting, len(scored.values), work)
            validation = _cross_validate(result, observed, splitting, fewest, runner)
    learner.cache.clear()
    notes = [*cases.provenance.notes, *notes, *left_out_notes(test, dropped)]
    notes += _why_fewer(result, fewest)
    return replace(result, validation=validation, notes=tuple(notes))


def _rule(banding: Banding) -> Rule:
    """Returns the rule that gives a score the number of its band. It has one level to spare, for
    missing scores."""
    numbers = tuple(range(1, len(banding.means) + 2))
    outcome = Outcome("band", numbers, np.array(numbers, np.float64))
    return Rule(outcome, tuple(banding.cuts), numbers[:-1], gaps=tuple(banding.gaps))


def _splitting(
    options: Resampling, observed: Observations, learner: BandLearner, kept: Ints | None
) -> tuple[Splitting | None, list[str]]:
    """Returns how the training rows are held out, if they are, and any notes on that. `kept` has
    the positions of the `observed` rows in the user's data."""
    rows = learner.rows
    if options.validation == "given":
        if rows is not observed.rows:
            scored = np.flatnonzero(~np.isnan(observed.rows.scores))
            kept = scored if kept is None else kept[scored]
        return given_splitting(options.validate, rows, kept)
    return fold_splitting(options, rows), []


def _cross_validate(
    result: Bands,
    observed: Observations,
    splitting: Splitting,
    fewest: int | None,
    runner: _core.Runner,
) -> BandFigures:
    """Repeats the search without each fold, and returns the bands' figures less the optimism that
    the held-out rows show. Each fold has at least `fewest` bands to choose from."""
    assert result.learner is not None
    basis = describe_validation(*splitting[:3], clustered="clusters" in result.sampling)
    if fewest is None or result.n_bands == 1:
        return replace(result.training, basis=basis, value=0.0)
    study = result.learner.study(runner)
    value, corrections, coverage = study.validate(runner, splitting, result.banding, fewest)
    widening = WIDENING / np.sqrt(min(coverage, 1))
    table, curves = describe(
        result.rule, observed, result.outcome, runner, None, np.array(corrections), widening
    )
    return replace(result.training, basis=basis, value=defined(value), bands=table, curves=curves)


def _why_fewer(result: Bands, fewest: int | None) -> Iterator[str]:
    """Yields a sentence on why there are fewer bands than were allowed, if there are."""
    if fewest is None:
        yield f"There is one band, because the test found no association (p above {ALPHA})."
    elif not result.is_chosen and result.n_bands < result.search.most:
        yield (
            f"The best division has {result.n_bands} of the {result.search.most} bands allowed. "
            "More would be too small, break the order or add nothing."
        )
