"""`fit` on a stream."""

from dataclasses import replace
from functools import partial
from typing import Any

from unioda import _core
from unioda.analyses.model import Model
from unioda.analyses.modelling import FitOptions, assemble, fit_design, hold_out
from unioda.analyses.streaming.gatherers import scored
from unioda.analyses.streaming.passes import Passes, Steps, in_same_order, run
from unioda.analyses.streaming.reader import Reader
from unioda.analyses.streaming.sources import Stream
from unioda.analyses.streaming.subsample import Subsample, sample_size
from unioda.analyses.streaming.tenth import choose_tenth
from unioda.data.columns import Missing
from unioda.resample.pipeline import Assessment
from unioda.resample.significance import permutation_test
from unioda.resample.validation import check_apart
from unioda.runtime import Bar


def obstacle(options: FitOptions) -> str | None:
    """The first option that needs all the rows in memory."""
    recipe, resampling = options.recipe, options.resampling
    obstacles = {
        f"estimator={recipe.estimator!r}": recipe.estimator != "ols",
        f"select={recipe.select!r}": recipe.select is not None,
        **{f"An array of {option}": True for option in options.sampling.arrays},
        "Cross-validation": resampling.splits_rows and resampling.validation != "auto",
    }
    return next((option for option, applies in obstacles.items() if applies), None)


def fit_stream(
    formula: str,
    stream: Stream,
    missing: Missing,
    options: FitOptions,
    runner: _core.Runner,
    progress: bool | None,
) -> Model:
    resampling, sampling = options.resampling, options.sampling
    with Bar("Reading", progress) as bar:
        reading = _core.Runner(runner.threads, bar)
        reader = Reader(stream, formula, missing, sampling, resampling.executor, reading)
        reader.expected_passes = reader.passes + 5 + (sampling.weights is not None)
        census, wanted = reader.census(options.levels), sample_size(reader.spec)
        outcome, cells = census.outcome, census.cells
        if cells.clusters is not None:
            replace(cells, clusters=cells.clusters.alias(sampling.clusters)).check_clusters()
        few_rows = reader.collect() if census.rows <= wanted else None
        if few_rows is None:
            search = options.search(outcome, int(census.totals.sum()))
            passes = Passes(outcome, search, census.rows, _core.Runner(runner.threads))
            subsample = Subsample.of(census, wanted, resampling.seed)
            sides: list[Steps[Any]] = [passes.whole(subsample, options.recipe.covariance)]
            tenth = None
            if resampling.splits_rows:
                tenth = choose_tenth(census, resampling.seed, runner)
                sides.append(in_same_order(passes.without_tenth()))
            streamed, *validated = run(sides, partial(reader.read, outcome, tenth))
    if few_rows is not None:
        return fit_design(formula, replace(few_rows, sampling=sampling), options, runner)

    regression, best, sample = streamed.regression, streamed.best, passes.sample
    assert sample is not None
    held_out = validated[0] if validated else None
    if resampling.validation == "holdout":
        rows, held_out = hold_out(
            regression, best.rule, streamed.means, sampling, resampling.validate
        )
        # Only the subsample of the training rows is at hand, so it is looked for in the hold-out.
        check_apart(rows, scored(sample, regression.estimates, runner) or rows)
    assessment = Assessment(None, held_out)
    model = assemble(
        formula, options, regression, best, streamed.rounded, assessment, regression.provenance
    )
    notes = [
        f"The data was read in {reader.passes} passes, a chunk at a time. The regression "
        "and the cuts use every row.",
        *reader.notes,
    ]
    test = None
    if resampling.permutations != 0:
        learner = options.learner(sample.design, replace(outcome, codes=sample.codes), runner)
        test = permutation_test(learner, resampling, runner)
        assert test is not None
        test = replace(test, subsample=test.subsample or test.tested)
        notes.append(
            f"The test used a random {test.subsample:,} of the rows, and chance ESS is "
            "for that many."
        )
    return replace(model, significance=test, notes=(*model.notes, *notes))
