"""`fit` on a stream."""

from dataclasses import replace

from unioda import _core
from unioda.analyses.model import Model
from unioda.analyses.modelling import FitOptions, assemble, fit_design, hold_out
from unioda.analyses.streaming.chunks import Reader
from unioda.analyses.streaming.passes import Passes, sample_size
from unioda.analyses.streaming.sources import Stream
from unioda.data.columns import Missing
from unioda.data.provenance import NO_PROVENANCE
from unioda.resample.pipeline import Assessment
from unioda.resample.significance import permutation_test
from unioda.runtime import Bar


def obstacle(options: FitOptions) -> str | None:
    """The first option that needs all the rows in memory."""
    recipe, resampling = options.recipe, options.resampling
    obstacles = {
        f"estimator={recipe.estimator!r}": recipe.estimator != "ols",
        f"select={recipe.select!r}": recipe.select is not None,
        **{f"An array of {option}": True for option in options.sampling.arrays},
        **{f"{option}=": option in options.sampling.given for option in ("clusters", "strata")},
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
        reader = Reader(stream, formula, missing, sampling.weights, sampling.counts, bar)
        reader.expected_passes += 5 + resampling.splits_rows + (sampling.weights is not None)
        outcome, sizes, rows = reader.survey(options.levels)
        few_rows = reader.collect() if rows <= sample_size(reader.spec) else None
        if few_rows is None:
            passes = Passes(
                reader, outcome, options.search(outcome, int(sizes.sum())), resampling.seed, runner
            )
            streamed = passes.run(
                sizes, rows, options.recipe.covariance, split=resampling.splits_rows
            )
    if few_rows is not None:
        return fit_design(formula, few_rows, options, runner)

    regression, best, held_out, test = streamed.regression, streamed.best, streamed.held_out, None
    if resampling.validation == "holdout":
        held_out = hold_out(regression, best.rule, streamed.means, sampling, resampling.validate)[1]
    model = assemble(
        formula,
        options,
        regression,
        best,
        streamed.rounded,
        Assessment(None, held_out),
        NO_PROVENANCE,
    )
    notes = [
        f"The data was read in {reader.passes} passes, a chunk at a time. The regression "
        "and the cuts use every row."
    ]
    if resampling.permutations != 0:
        sample = streamed.sample
        test = permutation_test(
            options.learner(sample.design, replace(outcome, codes=sample.codes), runner),
            resampling,
            runner,
        )
        assert test is not None
        test = replace(test, subsample=test.subsample or sample.design.n)
        notes.append(
            f"The test used a random {test.subsample:,} of the rows, and chance ESS is "
            "for that many."
        )
    return replace(model, significance=test, notes=(*model.notes, *notes))
